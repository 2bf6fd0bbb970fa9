import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { startWorker } from "../support/workerd.ts";
import { testBehaviour } from "./behaviour.ts";
import { SUM_ROWS } from "./host.ts";

let worker: Awaited<ReturnType<typeof startWorker>>;
beforeAll(async () => {
  worker = await startWorker({ entry: "test/scripts/worker.ts", objects: { RUNNER: "Runner" } });
});
afterAll(() => worker.close());

async function run(code: string, options = {}, object = "first") {
  const body = JSON.stringify({ code, options });
  return (await fetch(`${worker.url}/run?object=${object}`, { method: "POST", body })).json();
}

const get = async (path: string) => (await fetch(worker.url + path)).text();

testBehaviour(run);

test("a column of 500,000 rows is summed with a quarter of the default fuel", async () => {
  expect(await run(SUM_ROWS)).toMatchObject({ value: 24_875_000, fuelUsed: expect.toSatisfy((fuel) => fuel < 50_000) });
});

test("another object answers while one built-in computes", async () => {
  let isRunning = true;
  const code = '"a".repeat(400000).indexOf("a".repeat(200000) + "b")';
  const running = run(code, { limits: { fuel: 15_000 } }).finally(() => {
    isRunning = false;
  });
  let answers = 0;
  while (isRunning) if ((await get("/ping?object=other")) === "pong") answers++;
  expect((await running).error.limit).toBe("fuel");
  expect(answers).toBeGreaterThan(10);
});

test("twenty objects share the isolate's places", async () => {
  const code = (n: number) =>
    `const big = new ArrayBuffer(${n % 2} * 2e7); for (let n = 0; n < 2e5; n++); return tools.echo(${n});`;
  const numbers = Array.from({ length: 20 }, (_, n) => n);
  const outcomes = await Promise.all(numbers.map((n) => run(code(n), {}, `object-${n}`)));
  expect(outcomes.map(({ value }) => value)).toEqual(numbers);
});

test("the place of an object that is reset becomes free", async () => {
  const large = "const big = new ArrayBuffer(2e7);";
  const holder = run(`${large} for (;;);`, { limits: { fuel: 1e9 } }, "holder");
  // A script that gets no answer in time shows that the holder has the place.
  let queued;
  await vi.waitFor(
    async () => {
      queued = run(`${large} return 1;`, {}, "next");
      expect(await Promise.race([queued, new Promise((resolve) => setTimeout(resolve, 300))])).toBeUndefined();
    },
    { timeout: 20_000 },
  );
  await get("/reset?object=holder");
  expect(await holder).toEqual({ status: "reset" });
  expect(await queued).toMatchObject({ value: 1 });
});
