// A mock of the parts of Slack's Web API and file hosts that the bot uses. A path starts with the host that it stands for.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import manifest from "../../examples/slack-bot/manifest.json" with { type: "json" };

export const BOT_TOKEN = "xoxb-test";
/** Slack may give fewer messages than were asked for. A small page makes every test follow cursors. */
const PAGE = 2;
const SCOPES = { chat: "chat:write", files: "files:write", conversations: "channels:history" };

/** What a test does to a call. It can wait, refuse the call, or lose the answer of a call that took effect. */
type Fault = { retryAfter: number } | { status: number } | "loseAnswer" | undefined;

/** Who a message would notify: by Slack's own syntax anywhere, and by a bare `@name` where parsing is automatic. */
function mentionsOf({ text = "", blocks = [], parse, link_names }, parsesByDefault: boolean): string[] {
  const isAutomatic = link_names === "true" || (parse ? parse !== "none" : parsesByDefault);
  const objects = blocks.flatMap((block) => [block.text ?? [], block.elements ?? []].flat());
  return [{ text, verbatim: !isAutomatic }, ...objects.filter(({ type }) => type === "mrkdwn")].flatMap(
    (object) => object.text.match(object.verbatim ? /<[!@][^>]*>/g : /<[!@][^>]*>|(?<![\w<])@\w+/g) ?? [],
  );
}

function problemOf({ text = "", blocks = [] }): string | undefined {
  if (text.length > 4_000) return "msg_too_long";
  const isBad = ({ type, text, block_id = "" }) =>
    block_id.length > 255 || (type === "section" && (!text.text || text.text.length > 3_000));
  return blocks.some(isBad) ? "invalid_blocks" : undefined;
}

export async function startSlack() {
  let count = 0;
  const nextTs = () => `1800000000.${`${++count}`.padStart(6, "0")}`;
  const channels = new Map();
  const uploads = new Map();
  const files = new Map();
  const downloads: { url: string; authorization?: string }[] = [];

  /** Each test has a channel of its own. */
  function channel(id = `C${++count}`) {
    const fault: (method: string, args) => Fault | Promise<Fault> = () => undefined;
    if (!channels.has(id))
      channels.set(id, { id, fault, messages: [], ephemerals: [], shared: [], calls: [], mentions: [], refused: [] });
    return channels.get(id);
  }

  function call(method: string, args, place) {
    const { messages } = place;
    const message = messages.find(({ ts }) => ts === args.ts);
    const problem = problemOf(args);
    if (problem) return { error: problem };
    if (/^chat\.(update|delete)/.test(method) && !message) return { error: "message_not_found" };
    if (method.startsWith("chat.")) place.mentions.push(...mentionsOf(args, method === "chat.update"));
    const { text, blocks, thread_ts } = args;
    switch (method) {
      case "chat.postMessage":
        messages.push({ ts: nextTs(), bot_id: "B1", thread_ts, text, blocks });
        return { ts: messages.at(-1).ts };
      case "chat.update":
        return { ts: Object.assign(message, { text, blocks }).ts };
      case "chat.delete":
        return { ts: messages.splice(messages.indexOf(message), 1)[0].ts };
      case "chat.postEphemeral":
        place.ephemerals.push({ user: args.user, text });
        return {};
      case "conversations.replies": {
        const thread = [{ ts: args.ts, user: "U1" }, ...messages.filter((reply) => reply.thread_ts === args.ts)];
        const end = Number(args.cursor ?? 0) + PAGE;
        const next_cursor = end < thread.length ? `${end}` : "";
        return { messages: thread.slice(end - PAGE, end), response_metadata: { next_cursor } };
      }
      case "files.getUploadURLExternal": {
        const id = `F${++count}`;
        uploads.set(id, { name: args.filename, length: Number(args.length) });
        return { file_id: id, upload_url: `https://files.slack.com/upload/v1/${id}` };
      }
      case "files.completeUploadExternal": {
        const [{ id }] = args.files;
        const { name, length, bytes } = uploads.get(id) ?? {};
        if (!uploads.delete(id) || bytes?.length !== length) return { error: "file_not_found" };
        place.shared.push({ name, text: `${bytes}`, thread_ts });
        return { files: [{ id }] };
      }
      default:
        return { error: "unknown_method" };
    }
  }

  const server = createServer(async (request, response) => {
    const { url = "", headers } = request;
    const bytes = await buffer(request);
    const [, upload] = /^\/files\.slack\.com\/upload\/v1\/(\w+)$/.exec(url) ?? [];
    if (upload) return void response.end(`OK - ${Object.assign(uploads.get(upload), { bytes }).length}`);
    const [, method] = /^\/slack\.com\/api\/(.+)$/.exec(url) ?? [];
    const isAuthed = headers.authorization === `Bearer ${BOT_TOKEN}`;
    if (!method) {
      downloads.push({ url: `https:/${url}`, authorization: headers.authorization });
      const serve = isAuthed && files.get(`https:/${url}`);
      return void (serve ? serve(response) : response.writeHead(404).end());
    }

    const args = Object.fromEntries(new URLSearchParams(`${bytes}`));
    for (const name of ["blocks", "files"]) args[name] &&= JSON.parse(args[name]);
    const place = channel(args.channel ?? args.channel_id ?? "none");
    place.calls.push({ method, at: Date.now(), text: args.text });
    const fault = await place.fault(method, args);
    if (fault?.retryAfter)
      return void response
        .writeHead(429, { "retry-after": fault.retryAfter })
        .end('{"ok":false,"error":"ratelimited"}');
    if (fault?.status) return void response.writeHead(fault.status).end();
    const hasScope = manifest.oauth_config.scopes.bot.includes(SCOPES[method.split(".")[0]]);
    const result =
      isAuthed && hasScope ? call(method, args, place) : { error: isAuthed ? "missing_scope" : "not_authed" };
    if (result.error) place.refused.push(result.error);
    if (fault === "loseAnswer") return void response.destroy();
    response
      .writeHead(200, { "content-type": "application/json" })
      .end(JSON.stringify({ ok: !result.error, ...result }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    nextTs,
    channel,
    /** The handler of each file's address. It is reached only with the bot's token. */
    files,
    downloads,
    close() {
      server.closeAllConnections();
      server.close();
    },
  };
}
