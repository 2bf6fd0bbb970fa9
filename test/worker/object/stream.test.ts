// How a stream treats its reader over time, which needs a clock that the test sets.
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { HTTP_LIMITS } from "../../../src/common/limits.ts";
import { openStream } from "../../../src/hosts/cloudflare/object/streams.ts";
import { publicView } from "../../../src/kernel/events/privacy.ts";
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
