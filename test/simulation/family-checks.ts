import assert from "node:assert/strict";
import { eventsAfter } from "../../src/kernel/log/read.ts";
import { isAtRest } from "../../src/kernel/log/state.ts";
import { checkLog } from "../../src/testing/index.ts";
import { descsOf } from "../support/events.ts";
import type { World } from "./world.ts";

/** Time enough for every delivery that is lost to be made again, and far less than a job's deadline. */
const GRACE_MS = 1_200_000;

const tokens = (usages) => usages.reduce((sum, usage) => sum + (usage ? usage.inputTokens + usage.outputTokens : 0), 0);

/** What must hold of jobs, sub-agents and the bill, once a history has come to rest. */
export function checkFamily(world: World): void {
  const { lasting } = world;
  const living = new Set<string>();
  const finished = new Set<string>();

  /** Checks a conversation and those under it, and gives the tokens of their own requests. */
  function check(place): number {
    living.add(place.id);
    const events = [...eventsAfter(place.journal, 0)];
    const { state } = place.wake().log;
    checkLog(events);
    assert.ok(isAtRest(state) && state.outbox.length + state.requests.length === 0, `${place.id} is at rest`);
    const own = events.filter(({ desc }) => /AssistantMessage|StepRetried|UsageCounted/.test(desc.type) && !desc.child);
    // What a failed or cancelled request cost may stand only in its turn's total.
    let used = tokens(own.map(({ desc }) => desc.usage));
    for (const { desc, turn } of events.filter((event) => /PostConversation|Failed/.test(event.desc.type)))
      used +=
        tokens([desc.usage]) -
        tokens(events.filter((event) => event.turn === turn && event.desc !== desc).map((event) => event.desc.usage));
    for (const { toolCallId, child, background } of descsOf(events, "ToolCallSuspended")) {
      const ends = events.filter(
        ({ desc }) =>
          desc.type === (background ? "ToolCallFinished" : "PostToolCall") && desc.toolCall.id === toolCallId,
      );
      assert.equal(ends.length, 1, "a suspended call has one outcome");
      if (!["timeout", "cancelled"].includes(ends[0].desc.code)) finished.add(toolCallId);
      const told = descsOf(events, "MessageQueued").filter(({ job }) => job?.toolCallId === toolCallId);
      assert.ok(
        background && ends[0].desc.code !== "cancelled" ? told.length === 1 : told.length <= 1,
        "the model is told once",
      );
      if (!world.children.has(child)) continue;
      const childEvents = [...eventsAfter(world.children.get(child).journal, 0)];
      assert.ok(
        descsOf(childEvents, "MessageQueued").filter(({ job }) => !job).length <= 1,
        "a child gets its task once",
      );
      assert.ok(
        childEvents.every(({ created }) => created < ends[0].created + GRACE_MS),
        "no child outlives its call",
      );
      used += check(world.children.get(child));
    }
    for (const { toolCallId, result } of descsOf(events, "ToolCallReported")) if (result) finished.add(toolCallId);
    assert.equal(tokens([state.usage]), used, "usage adds up");
    return used;
  }
  const used = check(world.root);

  for (const { id, journal } of world.children.values())
    assert.ok(living.has(id) || !journal.commitAt(1), "no child outlives an erasure");
  assert.ok(!world.wake().log.state.erased, "no remnant stays");
  const started = [...lasting.childEffects, ...lasting.jobs.map(({ toolCallId }) => toolCallId)];
  assert.equal(new Set(started).size, started.length, "no side effect happens twice");
  for (const { toolCallId } of lasting.jobs)
    assert.ok(
      finished.has(toolCallId) || lasting.reported.has(toolCallId) || lasting.stopped.has(toolCallId),
      "work that is given up is stopped",
    );
  if (!world.script.metered || world.script.hookFaults.some(({ hook }) => /after:request/.test(hook))) return;
  assert.ok(lasting.billed.size >= lasting.requests, "every request is billed");
  if (world.eras.length === 1)
    assert.equal(tokens([...lasting.billed.values()]), used, "the bill is the sum of the logs");
}
