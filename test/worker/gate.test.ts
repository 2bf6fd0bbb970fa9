import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Gate, type Place } from "../../src/hosts/cloudflare/gate.ts";

const MiB = 1024 * 1024;
beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function crowd() {
  const gate = new Gate();
  const inside = new Map<string, Place>();
  const refused: string[] = [];
  const enter = async (name: string, mib = 8, gone?: AbortSignal) => {
    gate.enter(name[0], mib * MiB, gone).then(
      (place) => inside.set(name, place),
      () => refused.push(name),
    );
    await vi.advanceTimersByTimeAsync(0);
  };
  return { enter, inside, refused, names: () => [...inside.keys()] };
}

test("bodies wait in order for room, and one sender takes half of it at most", async () => {
  const { enter, inside, names } = crowd();
  for (const name of ["a1", "a2", "a3", "b", "c", "d", "e"]) await enter(name, 4);
  expect(names()).toEqual(["a1", "a2", "b", "c"]);
  inside.get("b").leave();
  await vi.advanceTimersByTimeAsync(0);
  expect(names().slice(4)).toEqual(["d"]);
});

test("a stalled sender loses its place only once it is wanted, and one that keeps pace has half a minute", async () => {
  const { enter, inside } = crowd();
  await enter("stalled");
  await vi.advanceTimersByTimeAsync(20_000);
  await enter("busy");
  setInterval(() => inside.get("busy").received(100_000), 1_000);
  const lost = () => [...inside].flatMap(([name, { signal }]) => (signal.aborted ? name : []));
  expect(lost()).toEqual([]);
  await enter("waiting");
  await vi.advanceTimersByTimeAsync(29_000);
  expect(lost()).toEqual(["stalled"]);
  await vi.advanceTimersByTimeAsync(3_000);
  expect(lost()).toEqual(["stalled", "busy"]);
});

test("a wait ends when its client goes, or after two minutes", async () => {
  const { enter, inside, refused } = crowd();
  await enter("all", 100);
  inside.get("all").state = "arrived";
  const client = new AbortController();
  await enter("gone", 1, client.signal);
  await enter("patient");
  client.abort();
  await vi.advanceTimersByTimeAsync(60_000);
  expect(refused).toEqual(["gone"]);
  await vi.advanceTimersByTimeAsync(62_000);
  expect(refused).toEqual(["gone", "patient"]);
});

test("the place of a request that the runtime has dropped is freed", async () => {
  const { enter, names } = crowd();
  await enter("dropped", 16);
  vi.clearAllTimers();
  await enter("next");
  expect(names()).toEqual(["dropped"]);
  await vi.advanceTimersByTimeAsync(12_000);
  expect(names()).toEqual(["dropped", "next"]);
});
