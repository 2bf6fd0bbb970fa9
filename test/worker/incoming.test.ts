import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { bodySemaphore, Incoming } from "../../src/hosts/cloudflare/incoming.ts";

const MiB = 1024 * 1024;
beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function setUp() {
  const semaphore = bodySemaphore();
  const dropped: string[] = [];
  /** Reads a body that takes half of the memory. Its permit is never released, so a third body keeps waiting. */
  const receive = async (name: string, source: UnderlyingDefaultSource = {}) => {
    const body = new Incoming(new ReadableStream(source));
    body.hold(await semaphore.acquire(name, 8 * MiB));
    try {
      while (await body.next());
    } catch (error) {
      dropped.push(`${name}: ${error.message}`);
    }
  };
  return { receive, dropped };
}

const tooSlow = (name: string) => `${name}: The body came too slowly. Send the request again.`;

test("a stalled client is dropped once another waits, and a steady one then has half a minute", async () => {
  const { receive, dropped } = setUp();
  void receive("stalled");
  await vi.advanceTimersByTimeAsync(20_000);
  void receive("steady", { start: (stream) => void setInterval(() => stream.enqueue(new Uint8Array(100_000)), 1_000) });
  expect(dropped).toEqual([]);
  void receive("waiting");
  await vi.advanceTimersByTimeAsync(29_000);
  expect(dropped).toEqual([tooSlow("stalled")]);
  await vi.advanceTimersByTimeAsync(3_000);
  expect(dropped).toEqual([tooSlow("stalled"), tooSlow("steady")]);
});

test("with nobody waiting, a client is dropped after about a minute of silence", async () => {
  const { receive, dropped } = setUp();
  void receive("silent");
  await vi.advanceTimersByTimeAsync(64_000);
  expect(dropped).toEqual([]);
  await vi.advanceTimersByTimeAsync(3_000);
  expect(dropped).toEqual([tooSlow("silent")]);
});
