import { createHmac } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { longTest } from "../support/long.ts";
import { type Provider, type ProviderHandler, startProvider } from "../support/provider.ts";
import { say, until } from "../worker/object/harness.ts";
import { startKillable } from "../worker/object/killable.ts";
import { configured } from "./configured.ts";
import { BOT_TOKEN, startSlack } from "./slack.ts";

const SECRET = "a secret for this test";
let slack: Awaited<ReturnType<typeof startSlack>>;
let provider: Provider;
let worker: Awaited<ReturnType<typeof startKillable>>;
let model: ProviderHandler;

/** The bot with its shipped pace, or else with almost none. */
function start({ isPaced = false } = {}) {
  const options = configured("examples/slack-bot/wrangler.toml", {
    SLACK: slack.url,
    SLACK_SIGNING_SECRET: SECRET,
    SLACK_BOT_TOKEN: BOT_TOKEN,
    APPROVERS: ["UBOSS", "UCHIEF"],
    OPENAI_BASE_URL: provider.baseURL,
    OPENAI_MODEL: "test",
    ...(!isPaced && { PAUSE_MS: 20 }),
  });
  if (!isPaced) options.miniflare.ratelimits.DRAFTS.simple.limit = 10_000;
  return startKillable({ ...options, entry: "test/examples/slack-worker.ts" });
}

beforeAll(async () => {
  slack = await startSlack();
  provider = await startProvider((request, reply) => model(request, reply));
  worker = await start();
});
afterAll(async () => {
  await worker.close();
  slack.close();
  await provider.close();
});

function signed(path: string, body: string, { secret = SECRET, ageSeconds = 0, url = worker.url } = {}) {
  const timestamp = `${Math.floor(Date.now() / 1_000) - ageSeconds}`;
  const signature = `v0=${createHmac("sha256", secret).update(`v0:${timestamp}:${body}`).digest("hex")}`;
  const headers = { "x-slack-request-timestamp": timestamp, "x-slack-signature": signature };
  return fetch(`${url}/slack/${path}`, { method: "POST", headers, body });
}

/** A new thread, whose requests to the model `script` answers. Slack must refuse none of the bot's calls in it. */
function open(script: ProviderHandler, url = worker.url) {
  const channel = slack.channel();
  const root = slack.nextTs();
  const requests = [];
  model = (request, reply) => script({ ...request, index: requests.push(request.body.messages) - 1 }, reply);
  onTestFinished(() => expect(channel.refused).toEqual([]));
  const deliver = async (fields = {}) => {
    const event = { type: "app_mention", channel: channel.id, user: "U1", ts: root, text: "<@UBOT> Hi", ...fields };
    return (await signed("events", JSON.stringify({ type: "event_callback", event }), { url })).status;
  };
  const texts = () => channel.messages.map(({ blocks }) => blocks[0].text.text);
  return Object.assign(channel, {
    root,
    requests,
    deliver,
    texts,
    followUp: (text: string, fields = {}) =>
      deliver({ type: "message", channel_type: "channel", ts: slack.nextTs(), thread_ts: root, text, ...fields }),
    shows: (...wanted: string[]) => expect.poll(texts, { timeout: 30_000, interval: 10 }).toEqual(wanted),
    async click(message, label: string, user: string, typed = {}) {
      const values = Object.entries(typed).map(([name, value]) => [name, { field: { value } }]);
      const action = message.blocks.at(-1).elements.find(({ text }) => text.text === label);
      const payload = {
        type: "block_actions",
        user: { id: user },
        channel: { id: channel.id },
        message,
        actions: [action],
        state: { values: Object.fromEntries(values) },
      };
      return (await signed("actions", `${new URLSearchParams({ payload: JSON.stringify(payload) })}`)).status;
    },
  });
}
const callsTo = (thread, name: string) => thread.calls.filter(({ method }) => method === name);

test("only a request with a fresh and valid signature is read", async () => {
  const body = JSON.stringify({ type: "url_verification", challenge: "a challenge" });
  expect(await (await signed("events", body)).text()).toBe("a challenge");
  for (const path of ["events", "actions"]) {
    expect((await signed(path, body, { secret: "another secret" })).status).toBe(401);
    expect((await signed(path, body, { ageSeconds: 310 })).status).toBe(401);
    const malformed = { "x-slack-request-timestamp": `${Date.now()}`, "x-slack-signature": "v0=xyz" };
    for (const headers of [{}, malformed])
      expect((await fetch(`${worker.url}/slack/${path}`, { method: "POST", headers, body })).status).toBe(401);
  }
});

test("a reply grows in one message, and retries and a mention's two events run one turn", async () => {
  const thread = open(async ({ index }, reply) => {
    if (index > 0) return say(reply, "Again.");
    reply.text("One");
    await thread.shows("One …");
    reply.text(" two");
    await thread.shows("One two …");
    say(reply, " three.");
  });
  const text = "<@UBOT> Is 1 &lt; 2 &amp;&amp; 3?";
  const twin = { type: "message", channel_type: "channel", text };
  expect(await Promise.all([{ text }, twin, { text }].map(thread.deliver))).toEqual([200, 200, 200]);
  await thread.shows("One two three.");
  await thread.deliver({ text });

  const ts = slack.nextTs();
  const mention = { ts, user: "U2", files: [] };
  await Promise.all([
    thread.followUp("<@UBOT> More", mention),
    thread.followUp("<@UBOT> More", { ts, user: "U2", type: "app_mention" }),
  ]);
  await thread.shows("One two three.", "Again.");
  await thread.followUp("No mention");
  await thread.shows("One two three.", "Again.", "Again.");
  expect(thread.requests).toHaveLength(3);
  const asked = thread.requests[2].filter(({ role }) => role === "user").map(({ content }) => content);
  expect(asked).toEqual([
    "<@UBOT> Is 1 < 2 && 3?",
    expect.stringMatching(/^<message from="U2".*\n<@UBOT> More$/),
    expect.stringMatching(/^<message from="U1".*\nNo mention$/),
  ]);
  expect(thread.messages.map(({ thread_ts }) => thread_ts)).toEqual(Array(3).fill(thread.root));
  expect(thread.ephemerals).toEqual([]);
});

test("bots, edits and other people's threads are ignored, and a direct message needs no mention", async () => {
  const thread = open((_, reply) => say(reply));
  const ignored = [
    { bot_id: "B2" },
    { type: "message", channel_type: "im", bot_id: "B1" },
    { type: "message", channel_type: "im", subtype: "message_changed" },
    { edited: { user: "U1", ts: slack.nextTs() } },
    { type: "message", channel_type: "channel" },
    { type: "message", channel_type: "channel", thread_ts: thread.root },
    { type: "reaction_added" },
  ];
  for (const fields of ignored) expect(await thread.deliver({ ...fields, text: "Ignored" })).toBe(200);
  await thread.deliver({ type: "message", channel_type: "im", text: "Direct" });
  await thread.shows("Done.");
  expect(thread.requests.map((messages) => messages.slice(1))).toEqual([[{ role: "user", content: "Direct" }]]);
});

test("a question has a form, and a sign-in's link goes only to its user", async () => {
  const thread = open(({ index }, reply) => {
    if (index > 0) return say(reply);
    reply.toolCall("book");
    reply.finish();
  });
  await thread.deliver();
  await thread.shows("Which seat?");
  await thread.click(thread.messages[0], "Answer", "U1", { row: "two", side: "7" });
  await thread.click(thread.messages[0], "Answer", "U2", { row: "3", side: "7" });
  await thread.click(thread.messages[0], "Answer", "U1", { row: "2", side: "7" });
  await thread.shows("Which seat?", "Sign in to Air");
  for (const user of ["U2", "U1"]) await thread.click(thread.messages[1], "Sign in", user);
  expect(thread.ephemerals).toEqual([
    { user: "U1", text: expect.stringContaining("row") },
    { user: "U2", text: "You may not answer this." },
    { user: "U2", text: expect.stringContaining("another person's") },
    { user: "U1", text: "<https://air.example/link|Sign in>" },
  ]);
  expect(JSON.stringify(thread.messages)).not.toContain("air.example");
  await thread.click(thread.messages[1], "Decline", "U1");
  await thread.shows("Which seat?", "Sign in to Air", "Done.");
  expect(JSON.parse(thread.requests[1].at(-1).content)).toEqual({ row: 2, side: "7" });
});

test("the model can mention nobody: not in a draft, a reply, a link or an approval", async () => {
  const spellings =
    "<!channel> <!here|here> <!everyone> <!subteam^S1|@ops> <@U2> @channel @here @ops &lt;!channel&gt; " +
    "<<!here>> https://example.org/a?b=1&c=2|<!here> https://example.org/><!channel> ```<!here>``` <";
  const thread = open(async ({ index }, reply) => {
    if (index > 0) return say(reply);
    reply.text(spellings);
    await until(() => thread.messages.length === 1);
    reply.text("!channel>");
    reply.toolCall("refund", { order: spellings });
    reply.finish();
  });
  await thread.deliver();
  await until(() => thread.messages.length === 2);
  expect(thread.mentions).toEqual([]);
  expect(thread.texts()[0]).toContain("&lt;!channel&gt; &lt;!here|here&gt;");
  expect(thread.texts()[0]).toContain("&amp;lt;!channel&amp;gt;");
  expect(thread.texts()[0]).toContain("<https://example.org/a?b=1&amp;c=2>|&lt;!here&gt;");
  await thread.click(thread.messages[1], "Deny", "UBOSS");
  expect(new Set(thread.mentions)).toEqual(new Set(["<@UBOSS>"]));
  await until(() => thread.texts().at(-1) === "Done.");
});

test.each([
  ["words", "word ".repeat(1_500).trim(), " "],
  ["escapes", `a${"<&".repeat(1_000)}`, ""],
  ["emoji", `a${"🌊".repeat(2_000)}`, ""],
  ["links", `${"a".repeat(2_940)}(https://example.org/long/path?a& https://example.org/ü_(b)`, ""],
  ["one link", `https://example.org/?${"a&".repeat(1_000)}`, ""],
])("a long reply of %s continues in further messages, and loses nothing", async (_, text, gap) => {
  const thread = open((_, reply) => say(reply, text));
  await thread.deliver();
  const read = (part: string) =>
    part
      .replace(/<([^>]*)>/g, "$1")
      .replaceAll("&lt;", "<")
      .replaceAll("&amp;", "&");
  await expect.poll(() => thread.texts().map(read).join(gap), { timeout: 10_000 }).toBe(text);
  expect(thread.messages.length).toBeGreaterThan(1);
  expect(thread.texts().join("\n")).not.toMatch(/&(?!amp;|lt;|gt;)/);
});

test("a link keeps its own brackets, and not those of the sentence", async () => {
  const thread = open((_, reply) => say(reply, "https://example.org/A_(b), (https://example.org/c)."));
  await thread.deliver();
  await thread.shows("<https://example.org/A_(b)>, (<https://example.org/c>).");
});

test("a long code block is a code block in each message, with whole lines", async () => {
  const lines = (count: number) => Array(count).fill("    an indented line").join("\n");
  const thread = open((_, reply) => say(reply, `\`\`\`\n${lines(150)}\n\`\`\`\nAfter`));
  await thread.deliver();
  await thread.shows(`\`\`\`\n${lines(140)}\`\`\``, `\`\`\`${lines(10)}\n\`\`\`\nAfter`);
});

test("an approver sees the arguments as they will run", async () => {
  const thread = open((_, reply) => {
    reply.toolCall("refund", { order: "```~1~ \u202e23" });
    reply.finish();
  });
  await thread.deliver();
  await thread.shows('May I run refund? ```{"order":"\\u0060\\u0060\\u0060~1~ \\u202e23"}```');
});

test("the text before a tool call stays, and a reply that was cut off says so", async () => {
  const thread = open(({ index }, reply) => {
    reply.text(index === 0 ? "The total is 42." : "It is ma");
    if (index === 0) reply.toolCall("send_file", { name: "a.txt", text: "42" });
    reply.finish(index === 0 ? {} : { reason: "length" });
  });
  await thread.deliver();
  await thread.shows("The total is 42.\n\nIt is ma\n\nSorry, I could not finish that.");
});

test("a reply that starts again replaces its draft, and a failed turn says so", async () => {
  const thread = open(async ({ index }, reply) => {
    if (index > 0) return index === 1 ? say(reply, "Short.") : reply.fail(401);
    reply.text("long ".repeat(700));
    await until(() => thread.messages.length === 2);
    reply.cut();
  });
  await thread.deliver();
  await thread.shows("Short.");
  await thread.followUp("More");
  await thread.shows("Short.", "Sorry, I could not finish that.");
});

test("after a 429 nothing is written until Retry-After has passed", async () => {
  const thread = open(async (_, reply) => {
    reply.text("One");
    await thread.shows("One …");
    reply.text(" two");
    await until(() => callsTo(thread, "chat.update").length === 1);
    say(reply, " three.");
  });
  thread.fault = (method) =>
    method === "chat.update" && callsTo(thread, method).length === 1 ? { retryAfter: 1 } : undefined;
  await thread.deliver();
  await thread.shows("One two three.");
  const [refused, next] = callsTo(thread, "chat.update");
  expect(next.at - refused.at).toBeGreaterThanOrEqual(990);
});

test("a post whose answer is lost is found again, and not repeated", async () => {
  const thread = open(async (_, reply) => {
    reply.text("One");
    await thread.shows("One …");
    say(reply, " two.");
  });
  thread.fault = (method) => (method === "chat.postMessage" ? "loseAnswer" : undefined);
  await thread.deliver();
  await thread.shows("One two.");
  expect(callsTo(thread, "chat.postMessage")).toHaveLength(1);
});

test.each([
  ["Approve", "Approved", "Order 7 is refunded.", "Deny"],
  ["Deny", "Denied", "denied", "Approve"],
])("%s counts only from an approver, and only once", async (label, outcome, result, other) => {
  const thread = open(({ index }, reply) => {
    if (index > 0) return say(reply, `Reply ${index}.`);
    reply.toolCall("refund", { order: "7" });
    reply.finish();
  });
  const question = 'May I run refund? ```{"order":"7"}```';
  await thread.deliver();
  await thread.shows(question);
  const message = structuredClone(thread.messages[0]);
  await thread.followUp("Is anyone there?");
  expect(await thread.click(message, label, "U1")).toBe(200);
  expect(thread.ephemerals).toEqual([{ user: "U1", text: "You may not answer this." }]);
  expect(thread.messages).toEqual([message]);

  for (const clicked of [label, label, other]) expect(await thread.click(message, clicked, "UBOSS")).toBe(200);
  await thread.click(message, label, "UCHIEF");
  await thread.shows(question, "Reply 1.", "Reply 2.");
  expect(thread.messages[0].blocks[1].elements).toEqual([{ type: "mrkdwn", text: `${outcome} by <@UBOSS>` }]);
  expect(thread.requests[1].at(-1).content).toContain(result);
  const text = "This call already has another answer.";
  expect(thread.ephemerals.slice(1)).toEqual(["UBOSS", "UCHIEF"].map((user) => ({ user, text })));
});

test("files go both ways, and the token goes only to Slack's file host", async () => {
  const thread = open(({ index }, reply) => {
    if (index > 0) return say(reply);
    reply.toolCall("send_file", { name: "total.csv", text: "total\n3 €\n" });
    reply.finish();
  });
  const [good, moved, missing] = ["good", "moved", "missing"].map(
    (name) => `https://files.slack.com/files-pri/${name}`,
  );
  slack.files.set(good, (response) => response.writeHead(200, { "content-type": "text/csv" }).end("tea,3\n"));
  slack.files.set(moved, (response) => response.writeHead(302, { location: `${slack.url}/elsewhere.test/` }).end());
  const foreign = [
    "https://drive.test/a",
    "https://files.slack.com.drive.test/a",
    "https://files.slack.com@drive.test/a",
  ];
  const urls = [good, moved, missing, ...foreign, "http://files.slack.com/a", undefined];
  const files = urls.map((url_private, index) => ({ name: `${index}.csv`, url_private }));
  const event = { type: "message", subtype: "file_share", channel_type: "im", text: "", files };
  expect(await Promise.all([event, event].map(thread.deliver))).toEqual([200, 200]);

  await until(() => thread.shared.length > 0);
  expect(thread.shared).toEqual([{ name: "total.csv", text: "total\n3 €\n", thread_ts: thread.root }]);
  expect(slack.downloads.map(({ url }) => url)).toEqual([good, moved, missing]);
  const asked = JSON.stringify(thread.requests[0]);
  expect(asked).toContain("tea,3");
  expect(asked.match(/could not be read/g)).toHaveLength(urls.length - 1);
});

test("the model is told why a file was refused", async () => {
  const thread = open((_, reply) => say(reply));
  const url_private = "https://files.slack.com/files-pri/latin1";
  const latin1 = Buffer.from("café", "latin1");
  slack.files.set(url_private, (response) => response.writeHead(200, { "content-type": "text/csv" }).end(latin1));
  await thread.deliver({ files: [{ name: "a.csv", url_private }] });
  await thread.shows("Done.");
  expect(thread.requests[0].at(-1).content).toMatch(/could not be read.*UTF-8/);
});

test("a kill in mid-reply leaves one message, with the whole reply", async () => {
  const thread = open(({ index }, reply) => (index === 0 ? reply.text("Half") : say(reply, "Whole.")));
  await thread.deliver();
  await thread.shows("Half …");
  await worker.kill();
  await worker.start();
  // Slack's retry wakes the conversation. The long tests wait for its alarm instead.
  await thread.deliver();
  await thread.shows("Whole.");
  expect(callsTo(thread, "chat.postMessage")).toHaveLength(1);
  expect(thread.requests).toHaveLength(2);
});

longTest("after a kill in mid-reply, the whole reply arrives once with no further request", async () => {
  const thread = open(({ index }, reply) => (index === 0 ? reply.text("half ".repeat(700)) : say(reply, "Whole.")));
  await thread.deliver();
  await until(() => thread.messages.length === 2);
  await worker.kill();
  await worker.start();
  await thread.shows("Whole.");
  expect(callsTo(thread, "chat.postMessage")).toHaveLength(2);
});

longTest("a kill while Slack posts the end of the reply, with no request after it, repeats nothing", async () => {
  const thread = open(({ index }, reply) => {
    if (index > 0) return say(reply, "Here.");
    for (const name of ["a.txt", "b.txt"]) reply.toolCall("send_file", { name, text: name });
    reply.finish();
  });
  const kills = ["chat.postMessage 1", "files.completeUploadExternal 2"];
  thread.fault = async (method) => {
    if (!kills.includes(`${method} ${callsTo(thread, method).length}`)) return undefined;
    await worker.kill();
    await worker.start();
    return method === "chat.postMessage" ? "loseAnswer" : { status: 500 };
  };
  await thread.deliver();
  await until(() => thread.shared.length === 2);
  expect(thread.texts()).toEqual(["Here."]);
  expect(thread.shared.map(({ name }) => name)).toEqual(["a.txt", "b.txt"]);
});

longTest("the reply arrives after an outage of Slack", async () => {
  const thread = open((_, reply) => say(reply));
  thread.fault = () => (thread.calls.length < 4 ? { status: 503 } : undefined);
  await thread.deliver();
  await thread.shows("Done.");
});

longTest("a slow download is answered within three seconds, and Slack's retry runs nothing more", async () => {
  const thread = open((_, reply) => say(reply));
  const url_private = "https://files.slack.com/files-pri/slow";
  const arrived = Promise.withResolvers<void>();
  slack.files.set(url_private, (response) => arrived.promise.then(() => response.end("Late.")));
  const event = { files: [{ name: "slow.txt", url_private }] };
  const startedAt = Date.now();
  expect(await thread.deliver(event)).toBe(503);
  expect(Date.now() - startedAt).toBeLessThan(3_000);
  arrived.resolve();
  await thread.shows("Done.");
  expect(await thread.deliver(event)).toBe(200);
  expect(thread.requests).toHaveLength(1);
  expect(JSON.stringify(thread.requests)).toContain("Late.");
});

longTest("as configured, three turns that outlast `waitUntil` share 50 updates a minute, and end whole", async () => {
  const shipped = await start({ isPaced: true });
  onTestFinished(() => shipped.close());
  const script = async (_, reply) => {
    for (let words = 0; words < 330; words++) await sleep(100, reply.text("word "));
    say(reply, "end.");
  };
  const threads = [1, 2, 3].map(() => open(script, shipped.url));
  for (const thread of threads) await thread.deliver();
  for (const thread of threads)
    await expect.poll(thread.texts, { timeout: 60_000 }).toEqual([`${"word ".repeat(330)}end.`]);
  const times = threads.flatMap((thread) => callsTo(thread, "chat.update")).map(({ at }) => at);
  expect(times.length).toBeGreaterThan(10);
  // Slack tolerates a burst, so the rate is counted over whole periods of the limiter.
  const seconds = Math.ceil((Math.max(...times) - Math.min(...times)) / 10_000) * 10;
  expect((times.length / seconds) * 60).toBeLessThanOrEqual(50);
  for (const { calls } of threads) {
    const writes = calls.filter(({ method }) => method.startsWith("chat.")).map(({ at }) => at);
    expect(Math.min(...writes.slice(1).map((at, index) => at - writes[index]))).toBeGreaterThan(1_000);
  }
});
