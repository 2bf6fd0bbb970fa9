import assert from "node:assert/strict";
import * as fc from "fast-check";
import { checkWorld } from "./checks.ts";
import { inVirtualTime } from "./clock.ts";
import { checkFamily } from "./family-checks.ts";
import type { Crash } from "./place.ts";
import { type Script, scripts } from "./script.ts";
import { World } from "./world.ts";

/** Plays a script to its end and checks the history. Gives the number of commits. */
function playHistory(script: Script, crashes: Crash[], check?: (world: World) => unknown): Promise<number> {
  return inVirtualTime(async (runUntilQuiet) => {
    const world = new World(script, crashes);
    let outcome: unknown = "a request was never answered";
    world.play().then(
      () => (outcome = undefined),
      (error) => (outcome = error),
    );
    await runUntilQuiet();
    // Nobody is left to answer, so calls that wait are cancelled. Nothing else may need a push.
    for (
      let round = 0;
      (world.wake().log.state.waiting || world.wake().log.state.jobs.length > 0) && round < 20;
      round++
    ) {
      const { waiting, jobs } = world.wake().log.state;
      void world.request(() => world.chat.cancel(waiting ? { turn: waiting.id } : { call: jobs[0].toolCall.id }));
      await runUntilQuiet();
    }
    // The followers catch up with what the last wake found.
    await runUntilQuiet();
    try {
      assert.ifError(outcome);
      checkWorld(world);
      checkFamily(world);
    } catch (cause) {
      throw new Error(`With crashes at ${JSON.stringify(crashes)}: ${cause.message}`, { cause });
    }
    let isChecked = false;
    let failure: unknown;
    void (async () => check?.(world))().then(
      () => (isChecked = true),
      (error) => (failure = error),
    );
    await runUntilQuiet();
    if (!isChecked)
      throw new Error(`With crashes at ${JSON.stringify(crashes)}: ${failure?.message}`, { cause: failure });
    return world.commits;
  });
}

/** Plays each script whole, and again with each kind of crash at every commit. Gives the number of histories. */
export async function simulate(
  seed: number,
  numRuns: number,
  { crashes = true, kind = scripts, check = undefined } = {},
): Promise<number> {
  let histories = 0;
  const property = fc.asyncProperty(kind, async (script) => {
    const commits = await playHistory(script, [], check);
    for (let commit = 0; crashes && commit < commits; commit++) {
      // Every third history crashes again while it recovers.
      const again = commit % 3 === 0 ? [{ commit: commit + 1 + (commit % 4), written: commit % 2 === 0 }] : [];
      await playHistory(script, [{ commit, written: false }, ...again]);
      await playHistory(script, [{ commit, written: true }], commit % 5 === 0 ? check : undefined);
      await playHistory(script, [{ commit, written: "unconfirmed" }], commit % 5 === 1 ? check : undefined);
    }
    histories += 1 + 3 * commits;
  });
  await fc.assert(property, { seed, numRuns, includeErrorInReport: true });
  return histories;
}
