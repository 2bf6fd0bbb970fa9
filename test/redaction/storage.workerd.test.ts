import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { descsOf } from "../support/events.ts";
import { longTest } from "../support/long.ts";
import { startWorker } from "../support/workerd.ts";
import { AUTH, say, until } from "../worker/object/harness.ts";
import { obeys, useProduct } from "../worker/object/product.ts";
import { expectGone, holds } from "./support.ts";

const product = useProduct((options) => startWorker({ ...options, entry: "test/redaction/worker.ts" }));
const { post } = product;
const fixture = (name: string) => JSON.parse(readFileSync(`test/fixtures/${name}.json`, "utf8"));
const SECRET = 'pa"ss\\🔑word';

const childrenOf = async (chat) => descsOf(await chat.log(), "ToolCallSuspended").flatMap(({ child }) => child ?? []);

/** All that is stored of a conversation and its children, in SQLite, the bucket and the index. */
async function storageOf(id: string, children: string[] = []) {
  const rows = await Promise.all([id, ...children].map((each) => post(`/probe/${each}/rows`)));
  return [...rows, JSON.stringify([await post("/bucket-texts"), await product.entry(id)])].join("\n");
}

/** The secret is in the first message, a file and a sub-agent or, with `isBelow`, in that sub-agent alone. */
async function withSecret(kind: string, secret: string, isBelow = false) {
  const chat = product.open(kind, {
    model(request, reply) {
      const { content, role } = request.body.messages.at(-1);
      if (content === "Look") reply.reasoning(`It is ${secret}`);
      if (content !== "Ask" || role !== "user") return say(reply);
      reply.toolCall("ask", { task: isBelow ? "Look" : `Check ${secret}` });
      reply.finish();
    },
  });
  if (!isBelow) {
    const file = await chat.verb("upload", { mediaType: "text/plain", name: "a.txt", data: `Key: ${secret}` });
    await chat.ask({ content: `${secret} is my key`, attachments: [file] });
  }
  await chat.ask("Ask");
  await until(async () => (await chat.probe("alarmAt")) === null);
  return { chat, children: await childrenOf(chat) };
}

test.each(["sqlite", "bucket"])("with files in %s, no route, row or later request holds the text", async (kind) => {
  const { chat, children } = await withSecret(kind, SECRET);
  const [{ attachments }] = (await chat.state()).messages;
  const stream = await chat.follow(`?after=${(await chat.state()).cursor}`);
  expect(holds(await product.entry(chat.id), SECRET)).toBe(true);

  expect(await chat.json("POST", "/redact", { text: SECRET })).toEqual({ found: true });
  expectGone(await storageOf(chat.id, children), SECRET);
  expect((await product.entry(chat.id)).title).toBe("[redacted] is my key");
  expect(await stream.until("Redacted")).toMatchObject({ desc: { by: expect.any(String) } });
  await stream.hangUp();
  const get = (path: string) => fetch(product.worker.url + path, { headers: { ...AUTH, accept: "application/json" } });
  expect((await get(attachments[0].url)).status).toBe(404);
  for (const id of [chat.id, ...children]) {
    const replies = (await product.at(id).log()).filter(({ desc }) => desc.type === "AssistantMessage");
    const own = ["", "/events", "/export", ...replies.map(({ seq }) => `/requests/${seq}`)];
    for (const path of [...own.map((each) => `/chat/${id}${each}?private=1`), `/ai-sdk/${id}`, "/chat"]) {
      const response = await get(path);
      expect([path, response.status]).toEqual([path, 200]);
      expectGone(await response.text(), SECRET);
    }
  }
  expect(await chat.ask("And now?")).toMatchObject({ reason: "completed" });
  expectGone([chat.requests.at(-1).body, product.worker.logs], SECRET);
});

longTest("twenty sub-agents lose it, the last of which is still at work", async () => {
  const chat = product.open();
  for (let n = 0; n < 19; n++) await chat.ask(`use ask:PIN-9876-${n}`);
  await chat.post("use ask:use_job:PIN-9876");
  await until(async () => (await childrenOf(chat)).length === 20);
  await chat.verb("redact", { text: "PIN-9876" });
  expectGone(await storageOf(chat.id, await childrenOf(chat)), "PIN-9876");
  expect((await chat.state()).suspendedCalls).toHaveLength(1);
});

test("the list loses a title that is only the start of the text, or that is the conversation's own", async () => {
  const chat = product.open();
  await chat.ask({ id: "m", content: `${"x".repeat(72)} 4111 1111 1111 9876` });
  await chat.verb("redact", { text: "4111 1111 1111 9876" });
  expect((await product.entry(chat.id)).title).toBe(`${"x".repeat(72)} [redact`);
  await chat.verb("redact", { messageId: "m" });
  expect((await product.entry(chat.id)).title).toBe("[redacted]");
  await chat.json("PATCH", "", { title: "PIN 9876" });
  await chat.verb("redact", { text: "9876" });
  expect((await product.entry(chat.id)).title).toBe("PIN [redacted]");
});

test("while the index is down the caller is told so, and the title follows by itself", async () => {
  const chat = product.open();
  await chat.ask("My PIN is 9876");
  await post("/faults", { index: "down" });
  expect((await chat.request("POST", "/redact", { text: "9876" })).status).toBe(503);
  expectGone((await chat.state()).messages, "is 9876");
  await post("/faults", { index: "" });
  await until(async () => (await product.entry(chat.id)).title === "My PIN is [redacted]");
}, 60_000);

longTest.each([
  ["its own log, a file, the list and a sub-agent", false],
  ["a sub-agent alone", true],
])(
  "a kill at any write leaves a text in %s redacted, or untouched",
  async (_, isBelow) => {
    const killed = [];
    for (const isAfter of [false, true]) {
      for (let writes = 0, hasBlown = true; hasBlown; writes++) {
        const secret = `${SECRET}-${crypto.randomUUID()}`;
        const { chat, children } = await withSecret("bucket", secret, isBelow);
        await post("/fuse", { writes, isAfter });
        // A stub that does not repeat the call, so that only the objects themselves can finish it.
        const url = `${product.worker.url}/once/${chat.id}`;
        await fetch(url, { method: "POST", body: JSON.stringify({ text: secret }) });
        ({ hasBlown } = await post("/fuse", {}));
        killed.push({ id: chat.id, children, secret });
      }
    }
    let finished = 0;
    for (const { id, children, secret } of killed) {
      // Reading rows does not wake a log, so it is the alarm that does the rest.
      if (/"Redacted"|"pointer"/.test(await storageOf(id, children))) {
        await until(async () => !holds(await storageOf(id, children), secret));
        finished++;
      } else expect(holds(await storageOf(id, children), secret)).toBe(true);
      for (const each of [id, ...children]) await product.at(each).log();
      expect(await product.at(id).ask("Go on")).toMatchObject({ reason: "completed" });
      expect((await product.entry(id)).title).not.toBe("");
    }
    expect(finished).toBeGreaterThan(Math.max(20, killed.length - 8));
  },
  300_000,
);

async function restored({ id, schema, log, keys, files = [] }) {
  const chat = product.open("plain", { id, model: obeys });
  for (const statement of schema) await chat.probe("sql", statement);
  for (const row of log) await chat.probe("sql", "INSERT INTO turnlog_log VALUES (?, ?, ?, ?)", ...row);
  for (const row of keys) await chat.probe("sql", "INSERT INTO turnlog_keys VALUES (?, ?)", ...row);
  for (const [file, part, hex] of files)
    await chat.probe("sql", `INSERT INTO turnlog_files VALUES (?, ?, x'${hex}')`, file, part);
  return chat;
}

test.each([
  ["format-1", ["A long message", "emoji 😀", "note 3", "value 48"]],
  ["format-2", ["old question", "The file.", "row 144", "néw 😀", "Hello"]],
])("a conversation stored in %s is redacted, and keeps all else", async (name, texts) => {
  const { state, ...rows } = fixture(name);
  // A job's deadline must not have passed.
  await post("/clock", state.messages.at(-1).created - Date.now());
  const chat = await restored(rows);
  let expected = JSON.stringify({ ...state, cursor: undefined });
  for (const text of texts) {
    expect(await chat.verb("redact", { text })).toEqual({ found: true });
    expectGone([await chat.probe("rows"), await chat.log()], text);
    expected = expected.replaceAll(text, "[redacted]");
  }
  const { messages, ...rest } = JSON.parse(expected);
  await chat.probe("reset");
  expect(await chat.json("GET", "?private=1&limit=1000")).toMatchObject({
    ...rest,
    messages: messages.map(({ attachments: _, ...message }) => message),
  });
  for (const { id } of state.suspendedCalls ?? []) await chat.verb("report", id, { result: "Rendered" });
  expect(await chat.ask("Go on")).toMatchObject({ reason: "completed" });
});

test("a file that stands in an event of format 1 goes too", async () => {
  const rows = fixture("format-1");
  const file = (text: string) => ({ mediaType: "text/plain", url: `data:text/plain;base64,${btoa(text)}` });
  const attachments = JSON.stringify([file("PIN 9876"), file("Kept")]);
  const log = rows.log
    .filter(([id]) => id > 0)
    .map(([id, version, parts, text]) => [
      ...[id, version, parts],
      text.replaceAll('"content":"Hello"', `"content":"Hello","attachments":${attachments}`),
    ]);
  const chat = await restored({ ...rows, log });
  await chat.verb("redact", { text: "PIN 9876" });
  const [first] = (await chat.json("GET", "?limit=1000")).messages;
  const read = async ({ url }) => (await fetch(product.worker.url + url, { headers: AUTH })).text();
  expect(await Promise.all(first.attachments.map(read))).toEqual(["[redacted]", "Kept"]);
  expectGone(await chat.probe("rows"), btoa("PIN 9876"));
  await chat.verb("redact", { messageId: first.id });
  expectGone(await chat.probe("rows"), btoa("Kept"));
});

test("an AG-UI run gets the redacted history, and a page that missed it cannot send the text back", async () => {
  const chat = product.open();
  const run = (message: object, forwardedProps = {}) =>
    fetch(`${product.worker.url}/ag-ui`, {
      method: "POST",
      headers: { ...AUTH, "content-type": "application/json" },
      body: JSON.stringify({ threadId: chat.id, runId: crypto.randomUUID(), messages: [message], forwardedProps }),
    });
  const first = { id: "m", role: "user", content: "PIN 9876" };
  await (await run(first)).text();
  const frames = (await run({ id: "n", role: "user", content: "use job" })).text();
  const job = await until(async () => (await chat.state()).suspendedCalls[0]);
  await chat.verb("redact", { text: "PIN 9876" });
  await chat.verb("report", job.id, { result: "Ready" });
  expect(await frames).toMatch(/MESSAGES_SNAPSHOT.*"id":"m","role":"user","content":"\[redacted\]"/);
  expect((await run(first, { regenerate: true })).status).toBe(409);
  await (await run(first)).text();
  expectGone(await chat.probe("rows"), "PIN 9876");
  expect((await run({ ...first, content: "[redacted]" }, { regenerate: true })).status).toBe(200);
});
