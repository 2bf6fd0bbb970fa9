import { createId, historyOf } from "turnlog/client";
import { expect, onTestFinished, test } from "vitest";
import { callTools, say } from "./manual-provider.ts";
import { echo, PATIENT, textsOf, until, useWorker } from "./setup.ts";

const app = useWorker();
const ADMIN = { "X-Admin": "1" };

const linesOf = (chat) =>
  historyOf(chat.getSnapshot()).map((entry) => (entry.role === "job" ? "job" : (entry.reason ?? entry.content)));

async function asAdmin(chat, route, body = {}) {
  const headers = { ...ADMIN, "Content-Type": "application/json", Prefer: "respond-async" };
  const response = await fetch(`${app.worker.url}/chat/${chat.id}${route}`, {
    method: "POST",
    headers,
    body: JSON.stringify(body),
  });
  expect(response.ok, await response.text()).toBe(true);
}

test("each ending stands at its turn, live, after a reload and in older pages", async () => {
  const chat = await app.open();
  await chat.send("A");
  const first = await app.provider.next();
  await chat.send("B");
  await chat.withdraw((await chat.send("Withdrawn")).turn);
  first.fail(401);
  await app.provider.next();
  await until(chat).toMatchObject({ activity: "thinking", texts: ["A", "B"] });
  await chat.stop();
  await until(chat).toMatchObject({ status: "idle", activity: undefined, canRetry: true });
  expect(linesOf(chat)).toEqual(["A", "failed", "B", "cancelled"]);
  await app.expectSameAsLoaded(chat);

  await asAdmin(chat, "/messages", {
    messages: Array.from({ length: 50 }, (_, n) => ({ role: n % 2 ? "assistant" : "user", content: `${n}` })),
  });
  await until(chat).toMatchObject({ canRetry: false });
  const later = await app.open({}, chat.id);
  while (later.getSnapshot().before) await later.loadOlder(1);
  expect(historyOf(later.getSnapshot())).toEqual(historyOf(chat.getSnapshot()));
  await chat.regenerate({ messageId: chat.getSnapshot().messages[1].id, content: "echo C" });
  await until(chat).toMatchObject({ status: "idle", texts: ["A", "echo C", "C"] });
  expect(linesOf(chat)).toEqual(["A", "failed", "echo C", "C"]);
  await app.expectSameAsLoaded(chat);
});

test("`retry` goes on from a tool's result, with its own body", async () => {
  const chat = await app.open();
  await chat.send("Count");
  callTools(await app.provider.next(), "count");
  (await app.provider.next()).fail(401);
  await until(chat).toMatchObject({ canRetry: true });
  await chat.retry({ body: { model: "large" } });
  callTools(await app.provider.next(), "body");
  say(await app.provider.next(), "Done");
  await until(chat).toMatchObject({ status: "idle", canRetry: false, failure: undefined, stores: { shown: 1 } });
  expect(linesOf(chat)).toEqual(["Count", "", "counted", "failed", "", '{"model":"large"}', "Done"]);
});

test("`retry` goes on after a reply that was stopped halfway", async () => {
  const chat = await app.open();
  await chat.send("Tell");
  (await app.provider.next()).text("Once");
  await until(chat).toMatchObject({ activity: "writing" });
  await chat.stop();
  await until(chat).toMatchObject({ canRetry: true });
  await chat.retry();
  say(await app.provider.next(), "upon a time");
  await until(chat).toMatchObject({ status: "idle", texts: ["Tell", "Once", "upon a time"] });
});

test("the view says until when the model is being retried, also after a reload", async () => {
  const chat = await app.open();
  await chat.send("Hello");
  const asked = Date.now();
  (await app.provider.next()).fail(429, undefined, { "Retry-After": "2" });
  await until(chat).toMatchObject({ activity: "retrying", retrying: { attempt: 1 } });
  expect(chat.getSnapshot().retrying.retryAt).toBeGreaterThanOrEqual(asked + 2_000);
  await app.expectSameAsLoaded(chat);
  (await app.provider.next()).text("Hi");
  await until(chat).toMatchObject({ activity: "writing", retrying: undefined });
  await app.expectSameAsLoaded(chat);
  await chat.stop();
});

test("messages show as being sent, arrive in order, and one that is withdrawn twice goes alone", async () => {
  const line = Promise.withResolvers<void>();
  let posts = 0;
  const chat = await app.open({
    async fetch(url, init) {
      if (init.method === "POST" && ++posts === 1) await line.promise.then(() => Promise.reject(new TypeError("down")));
      return fetch(url, init);
    },
  });
  const shown = [];
  onTestFinished(
    chat.subscribe(() => {
      const { messages, queued, sending } = chat.getSnapshot();
      shown.push([...messages, ...queued, ...sending].filter(({ id }) => id === "1").length);
    }),
  );
  const sent = ["1", "2", "3", "4"].map((id) => chat.send({ id, content: id }));
  const withdrawn = [chat.withdraw("2"), chat.withdraw("2")];
  expect(chat.getSnapshot().sending.map(({ content }) => content)).toEqual(["1", "2", "3", "4"]);
  line.resolve();
  await Promise.all(sent);
  expect((await Promise.all(withdrawn)).flatMap(({ cancelled }) => cancelled)).toEqual(["2"]);
  await until(chat).toMatchObject({ sending: [], texts: ["1"], queued: [{ id: "3" }, { id: "4" }] });
  expect(new Set(shown)).toEqual(new Set([1]));
  await chat.stop();
  await until(chat).toMatchObject({ turn: "3", queued: [{ id: "4" }] });
  await chat.cancel();
});

test("a refused message, and the repeat of one that has left the view, do not stay pending", async () => {
  const chat = await app.open();
  await expect(chat.send(" ")).rejects.toMatchObject({ status: 400 });
  expect(chat.getSnapshot().sending).toEqual([]);
  const message = { id: createId(), content: "Later", at: Date.now() + 3_600_000 };
  await chat.withdraw((await chat.send(message)).turn);
  await until(chat).toMatchObject({ queued: [], endings: [{}] });
  await chat.send(message);
  await until(chat).toMatchObject({ sending: [] });
});

test("`stop` needs no subscriber, and closes calls that wait", async () => {
  const chat = await app.open();
  const { turn } = await chat.send("Refund");
  callTools(await app.provider.next(), "refund");
  await until(chat).toMatchObject({ status: "waiting", waitingTurn: turn });
  expect(await app.client().chat(chat.id).stop()).toEqual({ cancelled: [turn] });
  await until(chat).toMatchObject({ status: "idle", pendingCalls: [] });
  await app.expectSameAsLoaded(chat);
  expect(await chat.stop()).toEqual({ cancelled: [] });
});

test("jobs show their progress, can be cancelled, and a background outcome is not the user's words", async () => {
  const chat = await app.open();
  await chat.send("Go");
  callTools(await app.provider.next(), "errand", "job");
  await until(chat).toMatchObject({
    activity: "tools",
    suspendedCalls: [{ name: "errand", background: true }, { name: "job" }],
  });
  const [errand, job] = chat.getSnapshot().suspendedCalls;
  await asAdmin(chat, `/calls/${errand.id}`, { progress: 0.5 });
  await until(chat).toMatchObject({ progress: { [errand.id]: 0.5 }, suspendedCalls: [{ progress: 0.5 }, {}] });
  await app.expectSameAsLoaded(chat);
  expect(await chat.cancel({ call: job.id })).toEqual({ cancelled: [job.id] });
  say(await app.provider.next(), "Started");
  await until(chat).toMatchObject({ status: "idle", suspendedCalls: [{ id: errand.id }] });
  await app.expectSameAsLoaded(chat);
  await asAdmin(chat, `/calls/${errand.id}`, { result: "ok" });
  say(await app.provider.next(), "Finished");
  await until(chat).toMatchObject({ status: "idle", suspendedCalls: [] });
  expect(linesOf(chat).slice(-3)).toEqual(["Started", "job", "Finished"]);
  await app.expectSameAsLoaded(chat);
});

test("a sub-agent's approval is answered in the parent, and its conversation is found afterwards", async () => {
  const chat = await app.open();
  await chat.send("Go");
  callTools(await app.provider.next(), ["ask", { task: "Refund it" }]);
  callTools(await app.provider.next(), "refund");
  await until(chat).toMatchObject({ status: "waiting", pendingCalls: [{ name: "refund" }] });
  await app.expectSameAsLoaded(chat);
  const [{ id, via, child }] = chat.getSnapshot().pendingCalls;
  expect(await chat.childOf(via)).toBe(child);
  await chat.answer(id, { approved: true });
  say(await app.provider.next(), "Refunded");
  say(await app.provider.next(), "Done");
  await until(chat).toMatchObject({ status: "idle", suspendedCalls: [], texts: ["Go", "", "Refunded", "Done"] });
  expect(await (await app.open({}, chat.id)).childOf(via)).toBe(child);
  await until(await app.open({}, child)).toMatchObject({
    parent: chat.id,
    texts: ["Refund it", "", "refunded", "Refunded"],
  });
});

test("a background sub-agent's approval leaves the conversation idle, and goes with its call", async () => {
  const chat = await app.open();
  await chat.send("Go");
  callTools(await app.provider.next(), ["delegate", { task: "Refund it" }]);
  const replies = [await app.provider.next(), await app.provider.next()];
  for (const [at, { body }] of app.provider.requests.slice(-2).entries()) {
    if (body.messages.at(-1).role === "tool") say(replies[at], "Started");
    else callTools(replies[at], "refund");
  }
  await until(chat).toMatchObject({ status: "idle", pendingCalls: [{ name: "refund" }] });
  await app.expectSameAsLoaded(chat);
  await chat.cancel({ call: chat.getSnapshot().pendingCalls[0].via });
  await until(chat).toMatchObject({ pendingCalls: [], suspendedCalls: [] });
  await app.expectSameAsLoaded(chat);
});

test("a series, a pause and a title reach the view", async () => {
  const chat = await app.open();
  await asAdmin(chat, "", { id: "daily", content: "Report", cron: "0 9 1 1 *" });
  await asAdmin(chat, "/pause");
  await chat.setTitle("Reports");
  await chat.send("Anyone?");
  await until(chat).toMatchObject({
    status: "idle",
    paused: true,
    canRetry: false,
    title: "Reports",
    queued: [{ cron: "0 9 1 1 *" }],
  });
  expect(chat.getSnapshot().messages).toMatchObject([{ content: "Anyone?", author: "user" }]);
  await app.expectSameAsLoaded(chat);
  await asAdmin(chat, "/resume");
  await chat.withdraw("daily");
  await until(chat).toMatchObject({ paused: undefined, queued: [] });
});

test("a conversation is forked, exported and found in the list, and a past request is read", async () => {
  const options = { headers: { ...ADMIN, "X-User-Id": createId() } };
  const client = app.client(options);
  const chat = await app.open(options);
  await echo(chat, "one", "two");
  const [first, reply] = chat.getSnapshot().messages;
  const { id } = await chat.fork({ messageId: first.id });
  expect(id.startsWith(chat.id)).toBe(true);
  expect(textsOf(await app.open(options, id))).toEqual(["echo one", "one"]);
  const lines = (await (await chat.export()).text()).trim().split("\n");
  expect(lines.map((line) => JSON.parse(line))).toEqual((await chat.readEvents()).events);
  expect((await chat.readRequest(reply.seq)).messages).toMatchObject([{ content: "echo one" }]);
  await expect.poll(async () => (await client.list({ order: "updated" })).conversations, PATIENT).toHaveLength(2);
  expect([await client.get(chat.id), await client.get("none")]).toMatchObject([{ title: "echo one" }, undefined]);
});

test("private events are read and exported only when an admin asks for them", async () => {
  const chat = await app.open({ headers: ADMIN });
  await chat.send("Count");
  callTools(await app.provider.next(), "count");
  say(await app.provider.next(), "Done");
  await until(chat).toMatchObject({ status: "idle", texts: ["Count", "", "counted", "Done"] });
  for (const query of [{ private: true }, { private: false }, {}]) {
    const texts = [JSON.stringify(await chat.readEvents(query)), await (await chat.export(query)).text()];
    for (const text of texts) expect(text.includes('"name":"hidden"')).toBe(query.private === true);
  }
  const member = app.client().chat(chat.id);
  await expect(member.readEvents({ private: true })).rejects.toMatchObject({ code: "forbidden" });
  expect((await member.readEvents({ private: false })).events).toEqual((await chat.readEvents()).events);
});

test("a read that hangs is an error, and a send that hangs is sent again", async () => {
  let hangs = 2;
  const hanging = (url, init) =>
    hangs-- > 0
      ? new Promise((_, reject) => init.signal.addEventListener("abort", () => reject(init.signal.reason)))
      : fetch(url, init);
  const client = app.client({ fetch: hanging, timeoutMs: 500 });
  await expect(client.list()).rejects.toMatchObject({ code: "network", message: expect.stringContaining("in time") });
  const chat = client.chat();
  const errors = [];
  onTestFinished(chat.subscribe(() => errors.push(chat.getSnapshot().error?.message)));
  await until(chat).toMatchObject({ loaded: true, connection: "open", error: undefined });
  expect(errors).toContain("The server did not answer in time.");
  hangs = 1;
  await echo(chat, "once");
  expect(textsOf(chat)).toEqual(["echo once", "once"]);
});
