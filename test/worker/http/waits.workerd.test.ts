// Requests that wait for a turn which cannot start yet.
import { describe, expect, test } from "vitest";
import { streamedText, typesOf } from "../../support/events.ts";
import { ADMIN, callTools, eventually, expectRefusal, say, useServer } from "./support.ts";

const server = useServer();
const FAR = "2100-01-01T00:00:00Z";
const WANTS_JSON = { accept: "application/json" };

const inside = async (chat) => (await server.send("GET", `/inside/${chat.id}`)).json();
const parked = (chat, count) =>
  eventually(async () => expect(await inside(chat)).toMatchObject({ parked: count, open: 0, timers: 0 }));
/** An eviction waits for the object's open requests, so it would hang on a response that the object still serves. */
const evict = (chat, webSockets) =>
  server.worker.miniflare.unsafeEvictDurableObject("http", "Conversation", {
    name: JSON.stringify([ADMIN.id, chat.id]),
    webSockets,
  });
const byServerCode = async (chat, message) => (await server.send("POST", `/server/${chat.id}`, {}, message)).json();
const endOf = async (stream) => (await (await stream).all()).at(-1)?.desc;

/** Each sends a message and gives how its turn ended, or its refusal. */
const WAITS = {
  JSON: (chat, message) => chat.ask(message),
  "server code": byServerCode,
  "the message's stream": (chat, message) => endOf(chat.stream(message)),
  "a stream of the turn": (chat, message) => chat.post(message).then(() => endOf(chat.follow(`?turn=${message.id}`))),
};

describe.each(Object.keys(WAITS))("a wait by %s", (kind) => {
  test("lets the object sleep, outlasts its restart, and ends at a cancel", async () => {
    const chat = server.chat();
    const ending = WAITS[kind](chat, { content: "Later", id: "later", at: FAR });
    await parked(chat, 1);
    await evict(chat, "close");
    await parked(chat, 1);
    await evict(chat, "hibernate");
    await chat.cancel({ turn: "later" });
    expect(await ending).toMatchObject({ reason: "cancelled" });
    await eventually(async () => expect(await inside(chat)).toMatchObject({ parked: 0 }));
  });

  test("ends with the turn, when its time has come", async () => {
    const ending = WAITS[kind](server.chat(), { content: "Soon", id: "soon", at: Date.now() + 500 });
    expect(await ending).toMatchObject({ reason: "completed" });
  });

  test("ends at an erasure", async () => {
    const chat = server.chat();
    const ending = WAITS[kind](chat, { content: "Later", id: "later", at: FAR });
    await parked(chat, 1);
    await chat.json("DELETE");
    expect(await ending).toMatchObject(
      kind.includes("stream") ? { type: "MessageQueued" } : { error: { code: "gone" } },
    );
  });
});

test("a parked stream gets each event once, live, whatever runs and restarts before its turn", async () => {
  const chat = server.scripted();
  await chat.post({ content: "Go", id: "go" });
  callTools(await chat.model(), "hold");
  const { desc } = await (await chat.follow("?turn=go")).until("ToolCallPending");
  const stream = await chat.stream({ content: "Next", id: "next" });
  await parked(chat, 1);
  await evict(chat, "close");
  await parked(chat, 1);
  await chat.request("POST", `/calls/${desc.toolCall.id}`, { result: "Done" }, { prefer: "respond-async" });
  say(await chat.model(), "First");
  const reply = await chat.model();
  reply.text("one ");
  await stream.until("AssistantMessageDelta");
  say(reply, "two");
  const events = await stream.all();
  expect(streamedText(events)).toBe("one two");
  expect(typesOf(events.filter(({ seq }) => seq))).toEqual(
    typesOf((await chat.json("GET", "/events?turn=next")).events),
  );
});

test("a request for a result is let go when the turn ahead of it ends in calls that wait", async () => {
  const chat = server.scripted();
  await chat.post("Go");
  const reply = await chat.model();
  const result = chat.ask("Next");
  await eventually(async () => expect((await chat.state()).queued).toHaveLength(1));
  callTools(reply, "hold");
  await parked(chat, 1);
  chat.release();
  await chat.json("POST", `/calls/${(await chat.state()).pendingCalls[0].id}`, { result: "Done" });
  expect(await result).toMatchObject({ reason: "completed", content: "Re: Next" });
});

test("200 abandoned requests for a distant turn keep no sender or follower out, and nothing open", async () => {
  const chat = server.chat();
  const client = new AbortController();
  const message = { content: "Later", id: "later", at: FAR };
  const headers = { ...WANTS_JSON, "content-type": "application/json", "x-test-user": JSON.stringify(ADMIN) };
  const init = { method: "POST", headers, body: JSON.stringify(message), signal: client.signal };
  const abandoned = Promise.allSettled(Array.from({ length: 200 }, () => fetch(chat.url, init)));
  await parked(chat, 200);
  const { served } = await inside(chat);
  expect(await chat.ask("Now")).toMatchObject({ content: "Re: Now" });
  expect(await inside(chat)).toMatchObject({ served: served + 1 });
  client.abort();
  await abandoned;
  await evict(chat, "hibernate");
  expect(await chat.ask("Again")).toMatchObject({ content: "Re: Again" });
  expect((await (await chat.follow()).until("UserMessage")).desc.content).toBe("Now");
});

test("past maxWaits, a message gets its receipt and an onlooker is refused", async () => {
  const chat = server.chat({ app: "impatient" });
  const first = chat.ask({ content: "One", id: "one", at: FAR });
  await parked(chat, 1);
  for (const headers of [WANTS_JSON, {}]) {
    const response = await chat.request("POST", "", { content: "Two", id: "two", at: FAR }, headers);
    expect([response.status, await response.json()]).toEqual([202, { turn: "two" }]);
  }
  await expectRefusal(chat.request("GET", "/events?turn=two"), 429, "(maxWaits)");
  await chat.cancel({ turn: "one" });
  expect(await first).toMatchObject({ reason: "cancelled" });
});
