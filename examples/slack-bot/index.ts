// A Slack bot. Each thread is a conversation. The Worker only stores what Slack sends. The conversation's object writes the
// replies, because a turn can outlast a Worker's `waitUntil`.
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { type AnyMessageBlock, RatelimitRetryHandler, SlackAPIClient, verifySlackRequest } from "slack-edge";
import {
  Agent,
  type Bundle,
  chatCompletionsModel,
  type Json,
  type PendingCall,
  store,
  TurnlogError,
  tool,
  type Verbs,
} from "turnlog";
import { type ConversationBinding, type ConversationInfo, ConversationObject, conversation } from "turnlog/worker";
import * as z from "zod";

interface Env {
  CONVERSATION: ConversationBinding;
  SLACK_SIGNING_SECRET?: string;
  SLACK_BOT_TOKEN: string;
  APPROVERS: string[];
  PAUSE_MS: number;
  DRAFTS: RateLimit;
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL: string;
}

export class Conversation extends ConversationObject<Env> {
  createAgent({ conversationId }: ConversationInfo): Agent {
    const { APPROVERS, OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: model } = this.env;
    const refund = tool({
      name: "refund",
      description: "Refunds an order.",
      schema: z.object({ order: z.string() }),
      needsApproval: true,
      canAnswer: (user) => APPROVERS.includes(user.id),
      // By default, any new message in the thread would cancel the call.
      whileWaiting: "queue",
      approvalTimeout: 3_600_000,
      handler: ({ order }) => `Order ${order} is refunded.`,
    });
    const sendFile = tool({
      name: "send_file",
      description: "Sends a text file to the thread.",
      schema: z.object({ name: z.string(), text: z.string().min(1) }),
      async handler({ name, text }, context) {
        await context.attach({ name, mediaType: "text/plain", data: text, forModel: false });
        return "The file will follow your reply.";
      },
    });
    return new Agent({
      model: chatCompletionsModel({ model, baseURL, apiKey, contextWindow: 128_000 }),
      instructions: "You help a team in Slack, briefly. Write Slack's mrkdwn: *bold*, `code`, bare URLs, no headings.",
      tools: [refund, sendFile],
    })
      .use(receiveFiles(this.env))
      .use(replyIn(new Thread(this.env, conversationId), this.env.DRAFTS));
  }
}

const SlackFiles = z.array(z.object({ name: z.string().catch("file"), url_private: z.string().catch("") })).catch([]);

/** Downloads a message's files. The hook does not run for a message that is already stored, so a repeat costs nothing. */
const receiveFiles =
  (env: Env): Bundle =>
  (agent) => {
    agent.onUserMessage(async ({ message, context }) => {
      for (const { name, url_private: url } of SlackFiles.parse(context.turn.body?.files)) {
        try {
          // A shared file can live on any host, and the token must not go there, not even by a redirect.
          if (new URL(url).origin !== "https://files.slack.com") throw new Error("The file is not stored in Slack.");
          const headers = { Authorization: `Bearer ${env.SLACK_BOT_TOKEN}` };
          const response = await fetch(url, { headers, redirect: "manual", signal: context.signal });
          if (!response.ok || !response.body) throw new Error(`The download got status ${response.status}.`);
          const file = { name, mediaType: response.headers.get("Content-Type") ?? "", data: response.body };
          message.attachments = [...(message.attachments ?? []), await agent.as(context.user).upload(file)];
        } catch (error) {
          console.error(error);
          const why = error instanceof TurnlogError ? ` ${error.message}` : "";
          message.content += `\n[The file ${JSON.stringify(name)} could not be read.${why}]`;
        }
      }
    });
  };

const sentFiles = store<string[]>({ name: "sentFiles", initial: [] });

/** Shows a draft while the model writes, and then the reply, its approval buttons and its files. */
const replyIn =
  (thread: Thread, rate: RateLimit): Bundle =>
  (agent) => {
    const drafts = new Map<string, Promise<void>>();
    agent.addStore(sentFiles);

    // This hook runs again after a restart, so the draft carries on in the same Slack message.
    agent.onBeforeModelInvocation(({ context: { turn } }) => {
      if (!drafts.has(turn.id)) drafts.set(turn.id, showDraft(agent, turn.id, thread, rate).catch(console.error));
    });

    // This hook is retried until it succeeds, so every step in it is safe to repeat.
    agent.onTurnEnd(async ({ result, context }) => {
      const { turn, reason, finishReason, pendingCalls, attachments = [] } = result;
      await drafts.get(turn);
      drafts.delete(turn);
      let text = "";
      for await (text of textsOf(agent, turn));
      const isWhole = ["completed", "waiting"].includes(reason) && finishReason !== "length";
      await thread.show(turn, isWhole ? text : `${text}\n\nSorry, I could not finish that.`);
      for (const call of pendingCalls) {
        const text = call.message ?? `May I run ${call.name}? ${asCode(call.arguments)}`;
        // A question can be put again under the same id, so each turn posts it anew.
        await thread.ask(call.kind === "question" ? `${call.id}:${turn}` : call.id, text, controlsOf(call));
      }
      for (const [index, file] of attachments.entries()) {
        context.signal.throwIfAborted();
        const sent = await agent.getStore(sentFiles);
        if (sent.includes(`${turn}/${index}`)) continue;
        await thread.upload(file.name ?? "file", await agent.readFile(file));
        await agent.setStore(sentFiles, [...sent, `${turn}/${index}`]);
      }
    });
  };

/** Gives a turn's text each time it changes. What the model wrote before it called a tool stays. */
async function* textsOf(chat: Verbs<unknown>, turn: string): AsyncGenerator<string> {
  const texts = [""];
  for await (const { desc } of chat.follow({ turn })) {
    if (desc.type === "AssistantMessageDelta") texts.push(texts.pop() + desc.content);
    else if (desc.type === "AssistantMessage") texts.splice(-1, 1, desc.content, "");
    else if (desc.type === "StepRetried") texts.splice(-1, 1, "");
    else continue;
    yield texts.filter(Boolean).join("\n\n");
  }
}

/** Writes the newest text whenever Slack is ready for more, and skips the texts in between. */
async function showDraft(chat: Verbs<unknown>, turn: string, thread: Thread, rate: RateLimit): Promise<void> {
  let text = "";
  let writes = Promise.resolve();
  let isQueued = false;
  const write = async (): Promise<void> => {
    isQueued = false;
    if (!text) return;
    // Slack counts the updates of all threads together, so their drafts share one limit. A finished reply is exempt.
    const { success } = await rate.limit({ key: "drafts" });
    await (success && text ? thread.show(turn, `${text} …`) : thread.pause());
  };
  for await (text of textsOf(chat, turn)) {
    if (!isQueued) writes = writes.then(write).catch(console.error);
    isQueued = true;
  }
  // The finished reply takes the place of a draft that is still queued.
  text = "";
  await writes;
}

/** Shows JSON as it will run: Slack formats nothing in a code block, and no character can end the block or be invisible. */
function asCode(json: string): string {
  const hex = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return `\`\`\`${json.replace(/[`\p{Cf}]/gu, (char) => char.split("").map(hex).join(""))}\`\`\``;
}

const LINK_OR_MARKUP = /(https?:\/\/(?:\([^\s<>|`()]*\)|[^\s<>|`*"\\()])+(?<=[\p{L}\d/=_)-]))|[&<>]/gu;
/** A part ends at a line's end if it can, or else at a word's, and never inside a link, an escape or a character. */
const PART =
  /(?:(?<=\n)[ \t]{1,40})?\S(?:.{0,2950}$|.{2000,2950}(?=\n)|.{0,2950}(?=\s)|.{0,2950}(?<!&\w{0,3}|[\ud800-\udbff]|<[^>]*))/gs;

/** Escapes text, and cuts it to the 3,000 characters of a block. With `<` escaped and `verbatim` set, it mentions nobody. */
function partsOf(text: string): string[] {
  const escaped = text.replace(LINK_OR_MARKUP, (match, url) => {
    const safe = match.replaceAll("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;");
    return url && safe.length < 2_900 ? `<${safe}>` : safe;
  });
  // A code block that a part leaves open is closed there, and opened again in the next part.
  let fence = "";
  return (escaped.match(PART) ?? []).map((part) => {
    const opened = fence + part;
    fence = opened.split("```").length % 2 ? "" : "```";
    return opened + fence;
  });
}

const BUTTONS = {
  approval: ["Approve", "Deny"],
  question: ["Answer", "Decline"],
  signIn: ["Sign in", "Decline"],
  dynamic: ["Decline"],
} as const;

const Field = z.object({ type: z.unknown().optional(), enum: z.array(z.unknown()).optional() });

/** The fields of a question's form. A schema that is not an object has the one field `answer`. */
function fieldsOf({ schema }: PendingCall): [string, z.infer<typeof Field>][] {
  return schema ? Object.entries(z.record(z.string(), Field).parse(schema.properties ?? { answer: schema })) : [];
}

function controlsOf(call: PendingCall): AnyMessageBlock[] {
  const plain = (text: string) => ({ type: "plain_text", text }) as const;
  const inputs = fieldsOf(call).map(([name, { type, enum: choices }]): AnyMessageBlock => {
    const label = plain(`${name} (${choices?.join(", ") ?? (type === "boolean" ? "true, false" : (type ?? "JSON"))})`);
    return { type: "input", block_id: name, label, element: { type: "plain_text_input", action_id: "field" } };
  });
  const elements = BUTTONS[call.kind].map(
    (label) => ({ type: "button", action_id: label, value: call.id, text: plain(label) }) as const,
  );
  return [...inputs, { type: "actions", elements }];
}

/** What the user has typed into a question's form. The conversation checks it against the schema. */
function resultOf(call: PendingCall, typed: z.infer<typeof Click>["state"]): Json {
  const result: Record<string, Json> = {};
  for (const [name, { type }] of fieldsOf(call)) {
    const text = typed?.values[name]?.field?.value;
    try {
      if (text) result[name] = type === "string" ? text : JSON.parse(text);
    } catch {
      result[name] = text ?? null;
    }
  }
  return call.schema?.properties ? result : (result.answer ?? null);
}

function slackOf(env: Env): SlackAPIClient {
  return new SlackAPIClient(env.SLACK_BOT_TOKEN, { retryHandlers: [new RatelimitRetryHandler({ maxAttempts: 10 })] });
}

/** The bot's messages in a thread, by the `block_id` of their first block. */
type Posted = Map<string, { ts: string; text?: string }>;

/** Writes to one Slack thread. Slack has no idempotency keys, so a message is found again by its `block_id`. */
class Thread {
  readonly #slack: SlackAPIClient;
  readonly #pauseMs: number;
  readonly #to: { channel: string; thread_ts: string };
  #posted: Posted | undefined;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(env: Env, conversationId: string) {
    const [channel = "", thread_ts = ""] = conversationId.split("-");
    this.#slack = slackOf(env);
    this.#pauseMs = env.PAUSE_MS;
    this.#to = { channel, thread_ts };
  }

  /** Makes the messages under `key` read `text`, by posting, updating and deleting them. */
  show(key: string, text: string): Promise<void> {
    return this.#inOrder(async (posted) => {
      const parts = partsOf(text);
      for (const [index, part] of parts.entries()) await this.#write(posted, `${key}/${index}`, part);
      for (const [id, { ts }] of [...posted].reverse()) {
        if (!id.startsWith(`${key}/`) || Number(id.slice(key.length + 1)) < parts.length) continue;
        await this.#slack.chat.delete({ channel: this.#to.channel, ts });
        posted.delete(id);
      }
    });
  }

  /** Posts a text with fields and buttons, unless it is there already. It may have been answered since. */
  ask(key: string, text: string, controls: AnyMessageBlock[]): Promise<void> {
    const parts = partsOf(text);
    return this.#inOrder(async (posted) => {
      for (const [index, part] of parts.entries()) {
        const id = `${key}/${index}`;
        if (!posted.has(id)) await this.#write(posted, id, part, index === parts.length - 1 ? controls : []);
      }
    });
  }

  pause(): Promise<void> {
    return scheduler.wait(this.#pauseMs);
  }

  async upload(filename: string, file: Blob): Promise<void> {
    await this.#slack.files.uploadV2({ channel_id: this.#to.channel, thread_ts: this.#to.thread_ts, filename, file });
  }

  async #write(posted: Posted, id: string, text: string, more: AnyMessageBlock[] = []): Promise<void> {
    const old = posted.get(id);
    if (old?.text === text) return;
    const section: AnyMessageBlock = { type: "section", block_id: id, text: { type: "mrkdwn", text, verbatim: true } };
    const message = { channel: this.#to.channel, text, parse: "none" as const, blocks: [section, ...more] };
    const { ts = "" } = old
      ? await this.#slack.chat.update({ ...message, ts: old.ts })
      : await this.#slack.chat.postMessage({ ...message, ...this.#to, unfurl_links: false, unfurl_media: false });
    posted.set(id, { ts, text });
    await this.pause();
  }

  #inOrder(work: (posted: Posted) => Promise<void>): Promise<void> {
    const done = this.#queue.then(async () => {
      this.#posted ??= await this.#read();
      await work(this.#posted);
    });
    this.#queue = done.catch(() => {
      // A request that failed may still have posted its message, so the thread has to be read again.
      this.#posted = undefined;
      return this.pause();
    });
    return done;
  }

  async #read(): Promise<Posted> {
    const posted: Posted = new Map();
    let cursor: string | undefined;
    do {
      const page = await this.#slack.conversations.replies({
        channel: this.#to.channel,
        ts: this.#to.thread_ts,
        cursor,
      });
      for (const { bot_id, ts, text, blocks } of page.messages ?? [])
        if (bot_id && ts && blocks?.[0]?.block_id) posted.set(blocks[0].block_id, { ts, text });
      cursor = page.response_metadata?.next_cursor;
    } while (cursor);
    return posted;
  }
}

/** A person's new message. Edits, joins and bots' messages do not fit. */
const MessageEvent = z.object({
  type: z.enum(["app_mention", "message"]),
  subtype: z.enum(["file_share", "thread_broadcast"]).optional(),
  bot_id: z.null().optional(),
  edited: z.null().optional(),
  channel_type: z.string().optional(),
  channel: z.string(),
  ts: z.string(),
  thread_ts: z.string().optional(),
  user: z.string(),
  text: z.string().default(""),
  files: SlackFiles,
});

const Click = z.object({
  user: z.object({ id: z.string() }),
  channel: z.object({ id: z.string() }),
  message: z.object({ ts: z.string(), thread_ts: z.string(), blocks: z.array(z.custom<AnyMessageBlock>()) }),
  actions: z.tuple([z.object({ action_id: z.enum(Object.values(BUTTONS).flat()), value: z.string() })]),
  state: z
    .object({ values: z.record(z.string(), z.record(z.string(), z.object({ value: z.string().nullish() }))) })
    .optional(),
});

/** Runs `work` as a Slack user in a thread's conversation. If the conversation refuses, only that user is told why. */
async function asUser(
  env: Env,
  where: { user: string; channel: string; thread_ts: string },
  work: (chat: Verbs) => Promise<void>,
): Promise<void> {
  const chat = conversation(env.CONVERSATION, { owner: "slack", id: `${where.channel}-${where.thread_ts}` });
  await work(chat.as({ id: where.user })).catch(async (error: unknown) => {
    if (!(error instanceof TurnlogError) || error.status >= 500) throw error;
    const text = error.code === "forbidden" ? "You may not answer this." : error.message;
    await slackOf(env).chat.postEphemeral({ ...where, text });
  });
}

function onMessage(env: Env, event: z.infer<typeof MessageEvent>): Promise<void> {
  const { user, channel, ts, thread_ts = ts, files } = event;
  const isAddressed = event.type === "app_mention" || event.channel_type === "im";
  if (!isAddressed && !event.thread_ts) return Promise.resolve();
  const text = event.text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
  return asUser(env, { user, channel, thread_ts }, async (chat) => {
    if (!isAddressed && (await chat.state({ limit: 1 })).messages.length === 0) return;
    // A retry has the same `ts`, and so have the two events of one mention, so the message runs once.
    await chat.send({ id: ts, content: text.trim() || "(No text.)", body: { files } });
  });
}

function onClick(env: Env, { user, channel, message, state, actions: [action] }: z.infer<typeof Click>): Promise<void> {
  return asUser(env, { user: user.id, channel: channel.id, thread_ts: message.thread_ts }, async (chat) => {
    const { action_id: button, value: id } = action;
    const call = (await chat.state({ limit: 1 })).pendingCalls.find((pending) => pending.id === id);
    if (button === "Sign in") {
      // The state has the link only for the user whose call it is, and only that user sees an ephemeral message.
      const text = call?.url ? `<${call.url}|Sign in>` : "This sign-in is another person's, or it is over.";
      await slackOf(env).chat.postEphemeral({ user: user.id, channel: channel.id, thread_ts: message.thread_ts, text });
      return;
    }
    const text = `${{ Approve: "Approved", Deny: "Denied", Answer: "Answered", Decline: "Declined" }[button]} by <@${user.id}>`;
    if (button === "Answer") await chat.sendAnswer(id, { result: call ? resultOf(call, state) : null });
    else if (button === "Decline") await chat.sendAnswer(id, { error: "The user declined." });
    // With the comment, a second approver's click is another answer, and does not replace the first one's name.
    else await chat.sendAnswer(id, { approved: button === "Approve", comment: text });
    const outcome: AnyMessageBlock = { type: "context", elements: [{ type: "mrkdwn", text }] };
    const blocks = [...message.blocks.slice(0, 1), outcome];
    await slackOf(env).chat.update({ channel: channel.id, ts: message.ts, text, blocks });
  });
}

/** Slack waits three seconds. If `work` takes longer it goes on, and the 503 makes Slack retry an event in case it is lost. */
function acknowledge(context: Pick<ExecutionContext, "waitUntil">, work: Promise<void> | undefined): Promise<Response> {
  const done = Promise.resolve(work).then(() => new Response());
  context.waitUntil(done);
  return Promise.race([done, scheduler.wait(2_500).then(() => new Response(null, { status: 503 }))]);
}

const app = new Hono<{ Bindings: Env }>();

app.use(bodyLimit({ maxSize: 1_000_000 }), async (c, next) => {
  const secret = c.env.SLACK_SIGNING_SECRET;
  // This also refuses a request that is over five minutes old.
  const isSigned = secret && (await verifySlackRequest(secret, c.req.raw.headers, await c.req.text()));
  return isSigned ? next() : c.text("The signature is not valid.", 401);
});

app.post("/slack/events", async (c) => {
  const { type, challenge, event } = await c.req.json<{ type: string; challenge: string; event?: unknown }>();
  if (type === "url_verification") return c.text(challenge);
  const { data } = MessageEvent.safeParse(event);
  return acknowledge(c.executionCtx, data && onMessage(c.env, data));
});

app.post("/slack/actions", async (c) => {
  const { data } = Click.safeParse(JSON.parse(new URLSearchParams(await c.req.text()).get("payload") ?? "{}"));
  return acknowledge(c.executionCtx, data && onClick(c.env, data));
});

export default app;
