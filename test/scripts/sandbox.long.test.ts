import * as fc from "fast-check";
import { expect, test } from "vitest";
import { sleep } from "../../src/common/async.ts";
import { runScript } from "../../src/scripts/sandbox/index.ts";
import { bundle } from "../support/workerd.ts";
import { testBehaviour } from "./behaviour.ts";
import { NOW, run, testHost } from "./host.ts";

testBehaviour(run);

/** Each call's arguments hold everything that has happened so far, so any change of order shows in them. */
const RACING = `const seen = [];
  const call = async (name) => seen.push(await tools.echo([name, seen.join(), Math.random()]));
  await Promise.all([
    (async () => { for (const name of "abc") await call(name); })(),
    (async () => { seen.push(await Promise.race([call("d"), files.text("1")])); await call("e"); })(),
    (async () => { await call("f"); let n = 0; for await (const _ of files.lines("6000")) if (++n % 2000 === 0) await call(n); })(),
    (async () => { await call("g"); seen.push((await results.get("r")).id); await call("h"); })(),
  ]);
  return seen;`;

/** Gives the calls in the order of asking and of settling. With `recorded`, calls settle in that order, at once. */
async function race(delays: number[], recorded?: number[]) {
  const { host } = testHost();
  const [asked, order, waiting] = [[], [], new Map()];
  let turn = 0;
  const delay = () => sleep(delays[turn++ % delays.length]);
  const delivered = [];
  const take = (index: number) => () => delivered[delivered.push(index) - 1];
  const settle = (index: number) => waiting.get(order[order.push(index) - 1])(take(index));
  host.tools.call = (_, params, index) =>
    new Promise((resolve) => {
      asked.push(params);
      waiting.set(index, resolve);
      if (!recorded) void delay().then(() => settle(index));
      else
        queueMicrotask(() => {
          while (waiting.has(recorded[order.length])) settle(recorded[order.length]);
        });
    });
  const { text, lines } = host.files;
  host.files.text = async function* (name) {
    await delay();
    yield* text(name);
  };
  host.results.get = (id) => delay().then(() => ({ id }));
  host.files.lines = async function* (name) {
    for await (const line of lines(name)) yield line.endsWith("000") ? delay().then(() => line) : line;
  };
  const { value, fuelUsed } = await runScript({ code: RACING, host, now: NOW, seed: "seed" });
  expect(delivered).toEqual(order);
  return { asked, order, value, fuelUsed };
}

test("a script that gets its tools' results in the same order does the same, however fast its files are", async () => {
  const delays = fc.array(fc.nat(12), { minLength: 3 });
  const orders = new Set();
  const property = fc.asyncProperty(delays, delays, async (first, second) => {
    const live = await race(first);
    orders.add(live.order.join());
    expect(live.asked).toHaveLength(11);
    expect(await race(second, live.order)).toEqual(live);
  });
  await fc.assert(property, { seed: 1, numRuns: 8 });
  expect(orders.size).toBeGreaterThan(2);
});

test("calls that are asked for together start in one batch, although the engine pauses between them", async () => {
  const { host } = testHost();
  const startedByNextMicrotask = [];
  let started = 0;
  host.tools.call = async () => {
    started++;
    queueMicrotask(() => startedByNextMicrotask.push(started));
    return () => {};
  };
  await run("await Promise.all([1, 2].map(() => { for (let n = 0; n < 2e5; n++); return tools.echo(); }));", { host });
  expect(startedByNextMicrotask).toEqual([2, 2]);
});

test("idle scripts make way for a script that waits for a place", async () => {
  const stop = new AbortController();
  const options = { limits: { idleMs: 1e9 }, signal: stop.signal };
  const idle = [1, 2].map(() => run("await tools.never();", options));
  expect(await run("return 1")).toMatchObject({ value: 1 });
  expect(await Promise.race(idle)).toMatchObject({ status: "dropped" });
  stop.abort();
  await Promise.allSettled(idle);
});

test.each([[[""]], [["", "é😀\0\ud800", ""]], [["a\x1fb", "c"]], [["a".repeat(300_000), "b"]]])(
  "lines keep their text (%#)",
  async (lines) => {
    const { host } = testHost();
    host.files.lines = async function* () {
      yield* lines;
    };
    const outcome = await run("return Array.fromAsync(files.lines('a'))", { host, limits: { outputChars: 1e6 } });
    expect(outcome.value).toEqual(lines);
  },
);

test("only one script at a time is large", async () => {
  const { host } = testHost();
  const order = [];
  host.results.get = (event) => sleep(20).then(() => order.push(event));
  const code = `const big = new ArrayBuffer(3e7); await results.get("in"); await results.get("out"); return big.byteLength;`;
  const outcomes = await Promise.all([1, 2, 3].map(() => run(code, { host })));
  expect(outcomes.map(({ value }) => value)).toEqual([3e7, 3e7, 3e7]);
  expect(order.join()).toBe("in,out,in,out,in,out");
});

test("a signal stops a script that computes, waits, reads or is queued", async () => {
  const { host } = testHost();
  host.files.list = () => new Promise(() => {});
  for (const codes of [["for (;;);", "await files.list()", "return 1"], ["await tools.never()"]]) {
    const signal = AbortSignal.timeout(200);
    const outcomes = await Promise.allSettled(codes.map((code) => run(code, { host, signal })));
    expect(outcomes.map(({ reason }) => reason)).toEqual(codes.map(() => signal.reason));
  }
});

test("an error that is not a HostError rejects the run, and the script cannot catch it", async () => {
  const { host } = testHost();
  const error = new Error("A secret.");
  host.tools.call = host.files.list = () => Promise.reject(error);
  for (const call of ["tools.echo()", "files.list()"])
    await expect(run(`try { await ${call} } catch {}`, { host })).rejects.toBe(error);
});

test("timers run while one built-in computes", async () => {
  let ticks = 0;
  const timer = setInterval(() => ticks++, 1);
  await run('"a".repeat(400000).indexOf("a".repeat(200000) + "b")', { limits: { fuel: 2_000 } });
  clearInterval(timer);
  expect(ticks).toBeGreaterThan(15);
});

test("a wrong limit is refused, and so is code that is too long", async () => {
  await expect(run("", { limits: { fuel: Number.NaN } })).rejects.toThrow("fuel must be a finite number");
  await expect(run("", { limits: { memoryBytes: 1 } })).rejects.toThrow("at least");
  await expect(run("", { limits: { time: 1 } })).rejects.toThrow("no limit named time");
  expect((await run("return 1", { limits: { codeChars: 7 } })).error.limit).toBe("codeChars");
  expect((await run("return 1", { limits: { memoryBytes: 4 * 1024 * 1024 } })).value).toBe(1);
});

test("a bundle that does not import the sandbox has nothing of it", async () => {
  expect(await bundle("src/worker/index.ts")).not.toMatch(/quickjs|\.wasm/i);
});
