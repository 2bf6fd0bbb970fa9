// Kills an erasure at each of its writes, and checks what is left. It drives erasure-worker.ts, wherever that runs.
import assert from "node:assert/strict";

const PARTS = ["index", "bucket", "children", "running", "hooks"];
export const EVERYTHING = PARTS.join(" ");

/** With EVERY_KILL=1, every choice of parts is tried, which takes minutes. */
export const isThorough = process.env.EVERY_KILL === "1";
export const SETUPS = isThorough
  ? PARTS.reduce<string[]>((setups, part) => setups.flatMap((setup) => [setup, `${setup} ${part}`]), ["plain"])
  : ["plain", ...PARTS, EVERYTHING];

export interface Driver {
  step(name: string, ...args: unknown[]);
  /** Lets time pass, with no request to a conversation, until `check` stops throwing. */
  eventually(check: () => Promise<unknown>): Promise<unknown>;
}

export async function prepare({ step, eventually }: Driver, owner: string): Promise<void> {
  await step("prepare", owner);
  await eventually(async () => {
    const { told, children, index, files } = await step("inspect", owner);
    assert.equal(told.includes("hanging"), owner.includes("running"));
    assert.equal(children.length >= 2, owner.includes("children"));
    assert.equal(index.length > 0, owner.includes("index"));
    assert.equal(files > 0, owner.includes("bucket"));
  });
}

/** A kill before the first commit leaves the conversation whole. Nobody has been told otherwise, so it is asked again. */
export async function repeatIfNotBegun({ step, eventually }: Driver, owner: string, isAcknowledged: boolean) {
  let seen;
  await eventually(async () => (seen = await step("inspect", owner)));
  if (isAcknowledged || !seen.root.includes("own_key") || seen.root.includes("turnlog_erasure")) return false;
  assert.ok(seen.root.includes("turnlog_log") && seen.children.every((child) => child.includes("turnlog_log")));
  assert.deepEqual([seen.index.length > 0, seen.files > 0], [owner.includes("index"), owner.includes("bucket")]);
  assert.ok(await step("erase", owner));
  return true;
}

export function expectErased({ step, eventually }: Driver, owner: string): Promise<unknown> {
  return eventually(async () => {
    const { told, root, children, index, files } = await step("inspect", owner);
    const owed = told.filter((what) => what.startsWith("request ")).map((what) => what.replace("request", "billed"));
    if (owner.includes("hooks")) owed.push("onErase", "onCancel");
    const left = { root, children: children.flat(), index, files, untold: owed.filter((what) => !told.includes(what)) };
    assert.deepEqual({ owner, ...left }, { owner, root: [], children: [], index: [], files: 0, untold: [] });
  });
}

/** The writes of an erasure that nothing disturbs. */
export async function writesOf(driver: Driver, setup: string): Promise<string[]> {
  const owner = `${setup} whole`;
  await prepare(driver, owner);
  assert.ok(await driver.step("erase", owner));
  await expectErased(driver, owner);
  return driver.step("writes", owner);
}

/** Resets the object at each write, before it is committed and just after. Gives the number of kills. */
export async function killAtEveryWrite(driver: Driver, setup: string): Promise<number> {
  const writes = await writesOf(driver, setup);
  const cases = [...writes.keys()].flatMap((at) =>
    ["uncommitted", "committed"].map((how) => ({ at, how, owner: `${setup} ${how} ${at}` })),
  );
  for (const { at, how, owner } of cases) {
    await prepare(driver, owner);
    const isAcknowledged = await driver.step("erase", owner, at, how);
    if (await repeatIfNotBegun(driver, owner, isAcknowledged))
      assert.equal(how, "uncommitted", `${owner}: once anything is committed, the erasure needs no second request`);
  }
  let kills = 0;
  for (const { owner } of cases) {
    await expectErased(driver, owner);
    // The order of concurrent deliveries varies, so an erasure may have fewer writes than the first one had.
    if (await driver.step("wasKilled", owner)) kills++;
  }
  assert.ok(kills > writes.length);
  return kills;
}
