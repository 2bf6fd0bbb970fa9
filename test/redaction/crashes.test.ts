// A redaction in a family of three levels, at every moment of its work and with a crash at every commit.
import assert from "node:assert/strict";
import { expect, test } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { FEATURES } from "../../src/features/index.ts";
import { Agent, agentTool, store, tool } from "../../src/index.ts";
import { apply } from "../../src/kernel/log/fold.ts";
import { eventsAfter } from "../../src/kernel/log/read.ts";
import { emptyState, isAtRest } from "../../src/kernel/log/state.ts";
import { checkLog, scriptedModel } from "../../src/testing/index.ts";
import { inVirtualTime, wait } from "../simulation/clock.ts";
import { World } from "../simulation/world.ts";
import { longTest, sized } from "../support/long.ts";
import { holds, rowsOf } from "./support.ts";

const SECRET = 'pa"ss\\wörd 🔑';
const notes = store({ name: "notes", initial: "" });

/** The secret comes in once, at the top or at the bottom, and every model passes on what it has read. */
class Family extends World {
  origin = "message";
  isTold = false;

  agentFor(_, conversation, name) {
    const next = { child: "grandchild", grandchild: undefined }[name] ?? (name ? undefined : "child");
    const model = scriptedModel(async ({ messages }) => {
      await wait(4);
      const results = messages.filter(({ role }) => role === "tool");
      const read = messages.flatMap(({ role, content }) => (role === "assistant" ? [] : content)).join(" ");
      if (results.length >= (name ? 1 : 2)) return this.origin === "hidden" ? "Done." : read;
      return { toolCalls: [{ name: "work", arguments: { task: read } }] };
    });
    const look = tool({
      name: "work",
      description: "",
      handler: () => {
        const isFirst = !this.isTold && this.origin !== "message";
        this.isTold = true;
        return isFirst ? SECRET : "Nothing.";
      },
    });
    const tools = [next ? agentTool({ name: "work", description: "", agent: next }) : look];
    const agent = new Agent({ model, tools, stores: [notes] });
    agent.onTurnEnd(async ({ context, result }) => {
      await wait(6);
      context.getStore(notes).set(result.content);
    });
    return attach(agent, conversation);
  }

  get places() {
    return [this.root, ...this.children.values()];
  }

  get rows() {
    return this.places.map(({ journal }) => rowsOf(journal)).join("\n");
  }
}

/** Redacts `afterMs` after the secret is first stored. `crash.commit` counts from there. It gives the commits since. */
function play(origin: string, afterMs: number, crash?, mishaps: string[] = []) {
  return inVirtualTime(async (runUntilQuiet) => {
    const world = new Family({ snapshotEvery: 1, hookDelayMs: 1, mishaps: [] }, []);
    world.origin = origin;
    let [before, isAcknowledged, rowsThen] = [0, false, ""];
    const act = async () => {
      await world.chat.send(origin === "message" ? `It is ${SECRET}.` : "Find it.");
      while (!holds(world.rows, SECRET)) await wait(1);
      await wait(afterMs);
      before = world.commits;
      if (crash) world.crashes.push({ ...crash, commit: before + crash.commit });
      world.script.mishaps = new Proxy([], { get: () => mishaps.shift() });
      await world.chat.redact({ text: SECRET });
      [isAcknowledged, rowsThen] = [true, world.rows];
    };
    act().catch((error) => error.code === "unavailable" || world.faults.push(error));
    await runUntilQuiet();

    const where = JSON.stringify({ origin, afterMs, crash });
    assert.ifError(world.faults[0]);
    const hasBegun = /"Redacted"|"pointer"/.test(world.rows);
    assert.ok(hasBegun || !isAcknowledged, where);
    assert.ok(!holds(rowsThen, SECRET), `it is gone when the call returns: ${where}`);
    assert.equal(holds(world.rows, SECRET), !hasBegun, `it is done, or was never begun: ${where}`);
    for (const place of world.places) {
      const events = [...eventsAfter(place.journal, 0)];
      checkLog(events);
      const folded = emptyState();
      for (const event of events) apply(folded, event, place.journal, FEATURES.reduce);
      const { state } = place.wake().log;
      assert.deepEqual(JSON.parse(JSON.stringify(state)), JSON.parse(JSON.stringify(folded)), where);
      assert.ok(isAtRest(state) && state.outbox.length === 0 && !state.error, `all goes on to its end: ${where}`);
    }
    return { commits: world.commits - before, finishedByItself: hasBegun && !isAcknowledged };
  });
}

const ORIGINS = ["message", "tool", "hidden"];

test.each(ORIGINS)(
  "a text from a %s goes from the whole family, whenever it is redacted",
  async (origin) => {
    for (let afterMs = 0; afterMs < 130; afterMs += sized(26, 1)) await play(origin, afterMs);
  },
  120_000,
);

longTest.each(ORIGINS)(
  "a crash at any commit leaves the redaction of a text from a %s done or finishing",
  async (origin) => {
    let finishedByItself = 0;
    for (const afterMs of [0, 9, 30, 1_000]) {
      const { commits } = await play(origin, afterMs);
      for (let commit = 0; commit < commits; commit++)
        for (const written of [false, true, "unconfirmed"])
          if ((await play(origin, afterMs, { commit, written })).finishedByItself) finishedByItself++;
    }
    expect(finishedByItself).toBeGreaterThan(20);
  },
  240_000,
);

test("two redactions whose texts overlap both finish, wherever the first is interrupted", async () => {
  for (let commit = 0; commit < 12; commit++) {
    await inVirtualTime(async (runUntilQuiet) => {
      const world = new Family({ snapshotEvery: 1, hookDelayMs: 1, mishaps: [] }, []);
      void world.chat.send(`Before ${SECRET} after.`);
      await runUntilQuiet();
      world.crashes.push({ commit: world.commits + commit, written: true });
      const redact = (text: string) => world.chat.redact({ text });
      void redact(SECRET)
        .catch(() => {})
        .then(() => redact("Before").catch(() => redact("Before")));
      await runUntilQuiet();
      expect([holds(world.rows, SECRET), holds(world.rows, "Before")]).toEqual([false, false]);
      expect(world.rows).toContain("[redacted] [redacted] after.");
    });
  }
});

longTest.each(ORIGINS)(
  "a redaction survives any message in the family being lost, repeated or late: from a %s",
  async (origin) => {
    for (const afterMs of [2, 20])
      for (const mishap of ["lost", "unanswered", "again", "overtaken", "slow"])
        for (let nth = 0; nth < 14; nth++) await play(origin, afterMs, undefined, [...Array(nth).fill(""), mishap]);
  },
  240_000,
);
