import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { ByteSemaphore, type Permit } from "../../src/common/semaphore.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** A semaphore of 16 bytes. The first letter of a caller's name is its owner. */
function setUp() {
  const semaphore = new ByteSemaphore(16, "Busy.");
  const permits = new Map<string, Permit>();
  const refused: string[] = [];
  const acquire = async (name: string, bytes = 8, signal?: AbortSignal) => {
    semaphore.acquire(name[0], bytes, signal).then(
      (permit) => permits.set(name, permit),
      (error) => refused.push(`${name} ${error.code} ${error.message}`),
    );
    await vi.advanceTimersByTimeAsync(0);
  };
  return { acquire, permits, refused, granted: () => [...permits.keys()] };
}

test("callers wait in order, and one owner holds at most half of the capacity", async () => {
  const { acquire, permits, granted } = setUp();
  for (const name of ["a1", "a2", "a3", "b", "c", "d", "e"]) await acquire(name, 4);
  expect(granted()).toEqual(["a1", "a2", "b", "c"]);
  permits.get("b").release();
  permits.get("b").release();
  await vi.advanceTimersByTimeAsync(0);
  expect(granted().slice(4)).toEqual(["d"]);
});

test("a permit is contended only if releasing it would help a caller that waits", async () => {
  const { acquire, permits } = setUp();
  for (const name of ["a1", "b", "a2"]) await acquire(name);
  expect([...permits.values()].map((permit) => permit.isContended())).toEqual([true, false]);
  await acquire("c");
  expect(permits.get("b").isContended()).toBe(true);
});

test("a wait ends when its signal aborts, or after two minutes", async () => {
  const { acquire, refused } = setUp();
  await acquire("all", 100);
  const client = new AbortController();
  await acquire("gone", 1, client.signal);
  await acquire("patient");
  client.abort();
  await vi.advanceTimersByTimeAsync(60_000);
  expect(refused).toEqual(["gone unavailable Busy."]);
  await vi.advanceTimersByTimeAsync(62_000);
  expect(refused).toEqual(["gone unavailable Busy.", "patient unavailable Busy."]);
});

test("the permit of a request that the runtime has dropped is freed", async () => {
  const { acquire, granted } = setUp();
  await acquire("dropped", 16);
  vi.clearAllTimers();
  await acquire("next");
  expect(granted()).toEqual(["dropped"]);
  await vi.advanceTimersByTimeAsync(12_000);
  expect(granted()).toEqual(["dropped", "next"]);
});
