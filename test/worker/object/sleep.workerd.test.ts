// A turn that only waits for suspended calls.
import { request } from "node:http";
import { describe, expect, test } from "vitest";
import { descsOf } from "../../support/events.ts";
import { AUTH, type Chat, HOUR_MS, until } from "./harness.ts";
import { useProduct } from "./product.ts";

const product = useProduct();

const callOf = (chat: Chat) => until(async () => (await chat.state()).suspendedCalls?.[0]?.id);
const parked = (chat: Chat, count = 1) =>
  until(async () => {
    const { parked, serving } = await chat.probe("waits");
    // The isolate's timers include the heartbeat of each stream that the Worker holds.
    return parked === count && serving === 0 && (await chat.probe("timers")).length <= count;
  });
/** An eviction waits for the object's open responses, so it shows that there is none. */
const evict = (chat: Chat, webSockets: "close" | "hibernate") =>
  product.worker.miniflare.unsafeEvictDurableObject("product", "Conversation", {
    name: JSON.stringify(["owner", chat.id]),
    webSockets,
  });
async function framesOf(path: string, body: object) {
  const headers = { ...AUTH, "content-type": "application/json" };
  const response = await fetch(product.worker.url + path, { method: "POST", headers, body: JSON.stringify(body) });
  expect(response.headers.has("Turnlog-Handover")).toBe(false);
  const lines = (await response.text()).split("\n").filter((line) => line.startsWith("data: {"));
  return lines.map((line) => JSON.parse(line.slice("data: ".length)));
}
const countOf = (frames: { type: string }[], type: string) => frames.filter((frame) => frame.type === type).length;
const textOf = (frames: { type: string; delta?: string }[], type: string) =>
  frames.map((frame) => (frame.type === type ? frame.delta : "")).join("");

/** Each sends a message, and gives the reply that its turn ends with. */
const WAITS: Record<string, (chat: Chat, content: string) => Promise<string>> = {
  JSON: async (chat, content) => (await chat.ask(content)).content,
  "server code": async (chat, content) => (await chat.verb("userMessage", content)).content,
  async "the message's stream"(chat, content) {
    const events = await (await chat.stream({ id: "mine", content })).all();
    const stored = await (await chat.follow("?turn=mine")).all();
    expect(events.filter(({ seq }) => seq)).toEqual(stored);
    return descsOf(events, "AssistantMessage").at(-1).content;
  },
  async useChat({ id }, text) {
    const messages = [{ id: "mine", role: "user", parts: [{ type: "text", text }] }];
    const frames = await framesOf("/ai-sdk", { id, messages });
    expect([countOf(frames, "start"), countOf(frames, "finish")]).toEqual([1, 1]);
    return textOf(frames, "text-delta");
  },
  async "AG-UI"({ id }, content) {
    const frames = await framesOf("/ag-ui", {
      threadId: id,
      runId: "r",
      messages: [{ id: "mine", role: "user", content }],
    });
    expect([countOf(frames, "RUN_STARTED"), countOf(frames, "RUN_FINISHED")]).toEqual([1, 1]);
    return textOf(frames, "TEXT_MESSAGE_CONTENT");
  },
};

describe.each(Object.entries(WAITS))("a wait by %s", (_, wait) => {
  test("lets the object sleep with no watchdog, outlasts progress and restarts, and ends with the answer", async () => {
    const chat = product.open();
    const reply = wait(chat, "use job");
    const call = await callOf(chat);
    await parked(chat);
    expect(await chat.probe("alarmAt")).toBeGreaterThan(Date.now() + HOUR_MS);
    await evict(chat, "hibernate");
    await chat.verb("report", call, { progress: "half" });
    await parked(chat);
    await evict(chat, "close");
    await parked(chat);
    await chat.verb("report", call, { result: "rendered" });
    expect(await reply).toBe("Done.");
    expect(chat.requests).toHaveLength(2);
  });

  test("sleeps too for a message that is queued behind the turn", async () => {
    const chat = product.open();
    await chat.post("use job");
    const call = await callOf(chat);
    const reply = wait(chat, "Next");
    await parked(chat);
    await evict(chat, "hibernate");
    await chat.verb("report", call, { result: "rendered" });
    expect(await reply).toContain("Done.");
    expect(chat.requests).toHaveLength(3);
  });
});

test("a follower of the conversation, and waits for a steering message that has joined the turn, sleep too", async () => {
  const steered = Promise.withResolvers<void>();
  const chat = product.open("plain", {
    async model({ index }, reply) {
      await steered.promise;
      if (index < 2) reply.toolCall(index === 0 ? "look" : "job");
      else reply.text("Done.");
      reply.finish();
    },
  });
  await chat.post("Go");
  await until(() => chat.requests.length === 1);
  await chat.verb("steer", { id: "steer", content: "Faster" });
  const waits = [
    chat.verb("result", "steer"),
    (await chat.follow("?turn=steer")).until("PostConversation").then(({ desc }) => desc),
    (await chat.follow()).until("PostConversation").then(({ desc }) => desc),
  ];
  steered.resolve();
  const call = await callOf(chat);
  await until(async () => (await chat.probe("waits")).parked === 3);
  await evict(chat, "hibernate");
  await chat.verb("report", call, { result: "rendered" });
  expect(await Promise.all(waits)).toMatchObject(Array(3).fill({ reason: "completed" }));
  await chat.verb("erase");
});

test("a stream that outlasts the opening of its socket, and never sleeps, just ends", async () => {
  const chat: Chat = product.open("plain", {
    async model(_, reply) {
      reply.text("Slow");
      await until(async () => (await chat.probe("waits")).sockets === 1);
      reply.finish();
    },
  });
  expect((await (await chat.stream("Hello")).all()).at(-1)?.desc.reason).toBe("completed");
  await until(async () => (await chat.probe("waits")).sockets === 0);
});

test("a job writes the same rows however long it sleeps under its stream", async () => {
  const rowsOf = async (sleep: (chat: Chat) => Promise<unknown>) => {
    const chat = product.open();
    await chat.ask("Hello");
    await chat.probe("used");
    const stream = await chat.stream("use job");
    const { desc } = await stream.until("ToolCallSuspended");
    await until(async () => (await chat.probe("alarmAt")) === desc.deadline);
    await sleep(chat);
    await chat.verb("report", desc.toolCallId, { result: "rendered" });
    await stream.all();
    const { written, rearmed } = await chat.probe("used");
    return written - rearmed;
  };
  const brief = await rowsOf(async () => {});
  const long = await rowsOf((chat) => parked(chat).then(() => product.post("/clock", 30_000)));
  expect(long).toBe(brief);
});

// A client that only closes its side may still be reading, so workerd tells nothing of that.
test("a JSON wait whose connection is reset gives up its place", async () => {
  const chat = product.open();
  const headers = { ...AUTH, accept: "application/json", "content-type": "application/json" };
  const client = request(`${product.worker.url}/chat/${chat.id}`, { method: "POST", headers, agent: false });
  client.on("error", () => {}).end('{"content":"use job"}');
  await parked(chat);
  client.socket?.resetAndDestroy();
  await parked(chat, 0);
});

test("a recurring message has no result to wait for", async () => {
  const chat = product.open();
  expect(await chat.ask({ id: "daily", content: "Report", cron: "0 9 * * *" })).toEqual({ turn: "daily" });
  expect(await chat.verb("result", "daily")).toMatchObject({ thrown: "invalid_request" });
});

test("a recurring message runs by the alarm alone, also after an eviction, until it is cancelled", async () => {
  const chat = product.open();
  await chat.ask({ id: "often", content: "Report", cron: "*/2 * * * * *" });
  await until(() => chat.requests.length === 1);
  await evict(chat, "close");
  const before = chat.requests.length;
  await until(() => chat.requests.length > before);
  expect((await chat.verb("cancel", { turn: "often" })).cancelled).toContain("often");
  await until(async () => (await product.post(`/probe/${chat.id}/alarmAt`)) === null);
  expect(await chat.state()).toMatchObject({ status: "idle", queued: [] });
});
