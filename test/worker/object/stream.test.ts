// How a stream treats its reader over time, which needs a clock that the test sets.
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { HTTP_LIMITS } from "../../../src/common/limits.ts";
import { openStream } from "../../../src/hosts/cloudflare/object/streams.ts";
import { publicView } from "../../../src/kernel/events/privacy.ts";
import { DeltaStream } from "../../../src/kernel/log/feed.ts";
import { Follower } from "../../../src/kernel/log/follower.ts";
import { MemoryJournal } from "../../../src/kernel/log/journal.ts";
import { Log } from "../../../src/kernel/log/log.ts";
import { nativeEncoder } from "../../../src/protocols/native/index.ts";

const logged = vi.fn();

beforeEach(() => {
  vi.useFakeTimers();
  vi.stubGlobal("IdentityTransformStream", TransformStream);
  vi.spyOn(console, "error").mockImplementation(logged.mockReset());
});
afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllGlobals();
  vi.restoreAllMocks();
});

async function streamOf(
  content: string,
  encoder = nativeEncoder({ publicEvent: publicView, linked: (holder) => holder }),
) {
  const log = new Log(new MemoryJournal(), { committed() {}, broke() {} });
  log.append([{ type: "UserMessage", content }]);
  await log.commit();
  return openStream(new Follower(log, {}), encoder, HTTP_LIMITS, () => true);
}

test("a slow but steady reader gets a large event whole", async () => {
  const content = "a😀".repeat(300_000);
  const { response, done } = await streamOf(content);
  const chunks = [];
  for await (const chunk of response.body) {
    chunks.push(chunk);
    await vi.advanceTimersByTimeAsync(HTTP_LIMITS.stalledFollowerMs / 2);
  }
  expect(await done).toBe(true);
  expect(Math.max(...chunks.map(({ length }) => length))).toBeLessThan(200_000);
  expect(Buffer.concat(chunks).toString().includes(content)).toBe(true);
});

test("a reader that stalls or hangs up is dropped without a log line", async () => {
  const [stalled, gone] = [await streamOf("Hi"), await streamOf("Hi")];
  await gone.response.body.cancel();
  await vi.advanceTimersByTimeAsync(2 * HTTP_LIMITS.stalledFollowerMs);
  expect([await stalled.done, await gone.done]).toEqual([false, false]);
  expect(logged).not.toHaveBeenCalled();
});

test("a fault in making the frames is logged", async () => {
  const { done } = await streamOf("Hi", { frame: () => JSON.parse("{") });
  expect(await done).toBe(false);
  expect(JSON.parse(logged.mock.lastCall[0])).toEqual({
    event: "turnlog.stream_failed",
    cause: expect.stringContaining("SyntaxError"),
  });
});

async function streamingReply() {
  const log = new Log(new MemoryJournal(), { committed() {}, broke() {} });
  const encoder = { frame: ({ event: { desc } }) => `${desc.type}(${desc.content ?? ""})` };
  const writes = [];
  const { response } = openStream(new Follower(log, {}), encoder, HTTP_LIMITS);
  void response.body.pipeTo(new WritableStream({ write: (chunk) => void writes.push(Buffer.from(chunk).toString()) }));
  await vi.advanceTimersByTimeAsync(0);
  const after = async (ms: number) => {
    await vi.advanceTimersByTimeAsync(ms);
    return writes.splice(0);
  };
  writes.length = 0;
  return { log, after, deltas: new DeltaStream(log.feed, { id: "reply", turn: "turn" }, 50) };
}

test("a reply's first text leaves at once, and its last text leaves in one write with the next commit", async () => {
  const { log, deltas, after } = await streamingReply();
  for (const content of "abc") deltas.add({ kind: "text", content }, undefined);
  expect(await after(0)).toEqual(["AssistantMessageDelta(a)"]);
  log.append([{ type: "Paused" }]);
  expect(await after(0)).toEqual(["AssistantMessageDelta(bc)Paused()"]);
  expect(await after(50)).toEqual([]);
});

test("a call that stalls after its name is shown within deltaMergeMs", async () => {
  const { deltas, after } = await streamingReply();
  deltas.add({ kind: "toolCall", content: "" }, { id: "call", name: "add", arguments: "" });
  expect(await after(49)).toEqual([]);
  expect(await after(1)).toEqual(["ToolCallDelta()"]);
});

test("a call whose name comes in pieces is shown with its latest name", async () => {
  const { log, deltas, after } = await streamingReply();
  for (const name of ["get_", "get_weather"])
    deltas.add({ kind: "toolCall", content: "{}" }, { id: "call", name, arguments: "" });
  await after(50);
  expect(log.feed.reply.deltas.map(({ desc }) => desc.name)).toEqual(["get_weather"]);
});
