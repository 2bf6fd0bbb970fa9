// `follow` from a Worker and inside the object.
import { afterEach, describe, expect, test } from "vitest";
import { descsOf, streamedText, typesOf } from "../../support/events.ts";
import { startWorker } from "../../support/workerd.ts";
import { type Chat, say, until } from "./harness.ts";
import { useProduct } from "./product.ts";

const product = useProduct((options) => startWorker({ ...options, entry: "test/worker/object/follow-worker.ts" }));
const opened: Chat[] = [];
const open = (model?) => opened[opened.push(product.open("plain", model && { model })) - 1];
afterEach(() => Promise.all(opened.splice(0).map((chat) => chat.verb("erase"))));

const follow = (chat: Chat, options: object) => product.post(`/follow/${chat.id}`, options);
const loopOf = (chat: Chat, change = {}) => product.post(`/loop/${chat.id}`, change);
const hasSeen = (chat: Chat, type: string) => until(async () => typesOf((await loopOf(chat)).events).includes(type));
const stored = (events) => events.filter(({ seq }) => seq);
const callOf = (chat: Chat) => until(async () => (await chat.state()).suspendedCalls?.[0]?.id);
const isParked = (chat: Chat) =>
  until(async () => (await chat.probe("waits")).parked === 1 && (await chat.probe("openStreams")) === 0);
const isFreed = (chat: Chat) =>
  expect
    .poll(async () => [await chat.probe("waits"), await chat.probe("timers")], { timeout: 8_000 })
    .toEqual([{ parked: 0, sockets: 0, serving: 0 }, []]);
/** An eviction waits for the object's open responses, so it shows that there is none. */
const evict = (chat: Chat, webSockets: "close" | "hibernate") =>
  product.worker.miniflare.unsafeEvictDurableObject("product", "Conversation", {
    name: JSON.stringify(["owner", chat.id]),
    webSockets,
  });

describe.each([
  ["a turn", { turn: "mine" }],
  ["the conversation", { leaveAt: "PostConversation" }],
])("following %s from a Worker", (_, options) => {
  test("resumes after a crash in mid-reply, with nothing lost or repeated", async () => {
    const whole = Promise.withResolvers<void>();
    const chat = open(async ({ index }, reply) => {
      reply.text(index === 0 ? "Half" : "Whole 🌊\n\ndata: x");
      if (index > 0) await whole.promise.then(() => reply.finish());
    });
    await chat.post({ id: "mine", content: "Hi" });
    const loop = follow(chat, options);
    await hasSeen(chat, "AssistantMessageDelta");
    await chat.crash();
    await until(async () => streamedText((await loopOf(chat)).events).includes("Whole"));
    whole.resolve();
    const { events } = await loop;

    expect(stored(events)).toEqual((await chat.verb("readEvents")).events);
    const retried = typesOf(events).indexOf("StepRetried");
    expect(streamedText(events.slice(0, retried))).toBe("Half");
    expect(streamedText(events.slice(retried))).toBe("Whole 🌊\n\ndata: x");
  });

  test("lets the object sleep during a job, and outlasts evictions", async () => {
    const chat = open();
    await chat.post({ id: "mine", content: "use job" });
    const loop = follow(chat, options);
    const call = await callOf(chat);
    for (const sockets of ["hibernate", "close"] as const) {
      await until(async () => (await chat.probe("waits")).parked === 1);
      await evict(chat, sockets);
    }
    await chat.verb("report", call, { result: "rendered" });
    expect(stored((await loop).events)).toEqual((await chat.verb("readEvents")).events);
  });

  test("throws `gone` when the conversation is erased", async () => {
    const chat = open();
    await chat.post({ id: "mine", content: "use job" });
    await callOf(chat);
    const loop = follow(chat, { ...options, leaveAt: undefined });
    await hasSeen(chat, "ToolCallSuspended");
    await chat.verb("erase");
    expect((await loop).thrown).toBe("gone");
  });
});

test("an ended turn, private events and refusals are as they are in memory", async () => {
  const chat = open();
  const { turn } = await chat.ask("Hi");
  const { events, cursor } = await chat.verb("readEvents", { turn, private: true });
  expect((await follow(chat, { turn, private: true })).events).toEqual(events);
  expect(typesOf((await follow(chat, { turn, user: { id: "member" } })).events)).not.toContain("ToolAdded");
  expect(await follow(chat, { turn, after: cursor })).toMatchObject({ events: [], isOver: true });
  expect((await follow(chat, { turn, private: true, user: { id: "member" } })).thrown).toBe("forbidden");
  expect((await follow(chat, { turn: "unknown" })).thrown).toBe("not_found");
  expect((await follow(chat, { after: "yesterday" })).thrown).toBe("invalid_request");
});

test("inside the object, a loop gets the deltas and opens no stream", async () => {
  const rest = Promise.withResolvers<void>();
  const chat = open(async (_, reply) => {
    reply.text("Half");
    await rest.promise.then(() => say(reply, " and whole."));
  });
  await chat.post({ id: "mine", content: "Hi" });
  await chat.probe("followInside", chat.id, { turn: "mine" });
  await hasSeen(chat, "AssistantMessageDelta");
  expect(await chat.probe("waits")).toMatchObject({ sockets: 0, serving: 0 });
  rest.resolve();
  await until(async () => (await loopOf(chat)).isOver);
  const { events } = await loopOf(chat);
  expect(streamedText(events)).toBe("Half and whole.");
  expect(stored(events)).toEqual((await chat.verb("readEvents")).events);
});

describe("in a fresh isolate", () => {
  // The timers of an object that has crashed are never cleared, so they would count as left behind.
  const restart = () => product.worker.restart();

  test.each([{ turn: "mine" }, {}])(
    "leaving the loop of %j frees the socket, the stream and all timers",
    async (options) => {
      await restart();
      const chat = open();
      await chat.post({ id: "mine", content: "use job" });
      await callOf(chat);
      await follow(chat, { ...options, leaveAt: "ToolCallSuspended" });
      await isFreed(chat);

      const loop = follow(chat, { ...options, abort: true });
      await isParked(chat);
      await loopOf(chat, { mustAbort: true });
      expect((await loop).thrown).toBe("timeout");
      await isFreed(chat);
    },
  );

  test("leaving the loop in mid-reply frees the stream, and the turn goes on", async () => {
    let isFree = false;
    const chat = open(async (_, reply) => {
      await until(() => {
        reply.text("word ");
        return isFree;
      });
      reply.finish();
    });
    await chat.post({ id: "mine", content: "Hi" });
    await follow(chat, { turn: "mine", leaveAt: "AssistantMessageDelta" });
    await until(async () => (await chat.probe("openStreams")) === 0);
    isFree = true;
    expect(await chat.verb("result", "mine")).toMatchObject({ reason: "completed" });
    await isFreed(chat);
  });

  test("following a turn that sleeps costs the rows and requests that its stream over HTTP costs", async () => {
    const costOf = async (read: (chat: Chat) => Promise<unknown[]>) => {
      const chat = open();
      await chat.post({ id: "mine", content: "use job" });
      const call = await callOf(chat);
      await until(async () => (await chat.probe("alarmAt")) > Date.now() + 60_000);
      await chat.probe("cost");
      const events = read(chat);
      await isParked(chat);
      const untilParked = await chat.probe("cost");
      await chat.verb("report", call, { result: "rendered" });
      expect(descsOf(await events, "AssistantMessage").at(-1).content).toBe("Done.");
      await isFreed(chat);
      const { written, requests } = await chat.probe("cost");
      return [untilParked.read, untilParked.written, untilParked.requests, written, requests];
    };
    const overHttp = await costOf(async (chat) => (await chat.follow("?turn=mine")).all());
    expect(await costOf(async (chat) => (await follow(chat, { turn: "mine" })).events)).toEqual(overHttp);
  });
});
