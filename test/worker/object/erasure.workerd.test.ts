import { expect, onTestFinished, test, vi } from "vitest";
import { longTest, sized } from "../../support/long.ts";
import { startWorker } from "../../support/workerd.ts";
import {
  type Driver,
  EVERYTHING,
  expectErased,
  isThorough,
  killAtEveryWrite,
  prepare,
  repeatIfNotBegun,
  SETUPS,
  writesOf,
} from "./erasure-kills.ts";
import { startKillable } from "./killable.ts";

const OPTIONS = {
  entry: "test/worker/object/erasure-worker.ts",
  objects: { CONVERSATION: "Conversation", INDEX: "Index", WITNESS: "Witness" },
  miniflare: { r2Buckets: ["FILES"] },
};
const timeout = isThorough ? 900_000 : 180_000;

const driverOf = ({ url }): Driver => ({
  async step(...args) {
    const response = await fetch(url, { method: "POST", body: JSON.stringify(args) });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  },
  eventually: (check) => vi.waitFor(check, { timeout: 40_000, interval: 20 }),
});

test.each(isThorough ? SETUPS : sized(["plain"], ["plain", EVERYTHING]))(
  "an erasure finishes by itself after a reset at any write: %s",
  { timeout },
  async (setup) => {
    const worker = await startWorker(OPTIONS);
    onTestFinished(() => worker.close());
    const kills = await killAtEveryWrite(driverOf(worker), setup);
    console.log(`${setup}: ${kills} kills`);
    expect(kills).toBeGreaterThanOrEqual(2);
  },
);

longTest("an erasure finishes by itself after the process is killed at a write", { timeout }, async () => {
  const worker = await startKillable(OPTIONS);
  onTestFinished(() => worker.close());
  const driver = driverOf(worker);
  const writes = await writesOf(driver, EVERYTHING);
  const chosen = [...writes.keys()].filter((at) => isThorough || /deleteAll|DROP TABLE turnlog/.test(writes[at]));
  let kills = 0;
  for (const at of chosen) {
    const owner = `${EVERYTHING} process ${at}`;
    await prepare(driver, owner);
    const killed = worker.killAtLine(`kill ${owner}`);
    const erasing = driver.step("erase", owner, at, "process").catch(() => false);
    // The order of concurrent deliveries varies, so an erasure may have fewer writes than the first one had.
    const ended = erasing.then(() => expectErased(driver, owner)).then(() => false);
    if (!(await Promise.race([killed.then(() => true), ended.catch(() => killed.then(() => true))]))) continue;
    kills++;
    await worker.start();
    await repeatIfNotBegun(driver, owner, await erasing);
  }
  for (const at of chosen) await expectErased(driver, `${EVERYTHING} process ${at}`);
  console.log(`${kills} kills of the process, in ${writes.length} writes`);
  expect(kills).toBeGreaterThan(chosen.length / 2);
});
