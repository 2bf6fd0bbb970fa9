// Executing one planned call: its start, its handler, and the event that stores its result or its suspension.

import { MAX_ROW_BYTES } from "../../common/limits.ts";
import { closedCallEvents, errorResult, resultIn } from "../ending.ts";
import type { Desc, EventDesc } from "../events/schema.ts";
import { findJob } from "../log/state.ts";
import { StoreConflict } from "../phase/stores.ts";
import type { Turn } from "../turn/turn.ts";
import { type Outcome, resultOfCall, review } from "./call.ts";
import { runHandler } from "./handler.ts";
import { receiptFor } from "./jobs.ts";
import { deadlineIn } from "./pending.ts";
import type { Plan } from "./plan.ts";

/** Logs the start of the calls whose handlers are about to run, and resolves when they may. */
export async function announceCalls(turn: Turn, plans: readonly Plan[]): Promise<void> {
  const running = plans.filter(({ verdict }) => "run" in verdict);
  turn.append(...running.flatMap(startEvent));
  // A read-only tool may run twice, so it need not wait. If it is slow, its start is stored while it runs.
  if (running.some(needsDurableStart)) await turn.commit();
}

function needsDurableStart({ tool }: Plan): boolean {
  return !tool?.readOnly || tool.onCancel !== undefined;
}

/** Announces and carries out a call that a handler has made. Calls that start in the same tick share a commit. */
async function executeNested(turn: Turn, plan: Plan, mayRepeat: boolean): Promise<void> {
  if ("run" in plan.verdict) {
    turn.log.postponing(plan.commitDelayMs, () => turn.append(...startEvent(plan)));
    if (needsDurableStart(plan)) await turn.log.durable();
  }
  await executeCall(turn, plan, mayRepeat);
}

/**
 * Carries out the plan of an announced call. With `mayRepeat`, a call whose store writes conflict with another call's
 * gets no result, and has to be planned again.
 */
export async function executeCall(turn: Turn, plan: Plan, mayRepeat: boolean): Promise<void> {
  // `runAndAppend` is a separate function, so that the call's result can be freed during the wait for storage.
  await runAndAppend(turn, plan, mayRepeat);
  // Several large results in one commit would all have to be in memory at once.
  if (turn.log.stagedChars > MAX_ROW_BYTES) await turn.commit();
}

async function runAndAppend(turn: Turn, plan: Plan, mayRepeat: boolean): Promise<void> {
  const { verdict, call } = plan;
  if ("wait" in verdict) return;
  const ran =
    "run" in verdict
      ? await runHandler(turn, plan, verdict.run, executeNested)
      : "outcome" in verdict
        ? verdict.outcome
        : { suspended: [] };
  // The handler runs again later, and repeats what it did after its last nested call.
  if ("released" in ran || ("isConflict" in ran && mayRepeat && !call.nesting)) return plan.phase.discard();
  const events =
    "suspended" in ran ? suspensionEvents(turn, plan, ran.suspended) : [await resultEvent(turn, plan, ran)];
  // A restart cut the handler off, and its work has reported while the hooks ran. So the call is planned again.
  const isOvertaken =
    "outcome" in verdict && call.early?.reportSeq !== undefined && !findJob(turn.log.state, call.toolCall.id);
  if (isOvertaken) plan.phase.discard();
  else storeResult(turn, plan, events, mayRepeat);
}

async function resultEvent({ runtime, agent }: Turn, plan: Plan, outcome: Outcome): Promise<EventDesc> {
  const { call } = plan;
  const reviewed = call.prompt ? outcome : await review(runtime, plan, outcome);
  return resultIn(call, resultOfCall(plan, reviewed, agent, call.parent !== undefined));
}

function startEvent({ call, toolCall, tool, verdict }: Plan): EventDesc[] {
  const { parent } = call;
  if (call.released && "run" in verdict) return [{ type: "HandlerResumed", toolCallId: toolCall.id, parent }];
  const marks = "outcome" in verdict ? { skipped: true } : { onCancel: tool?.onCancel && true };
  return call.started ? [] : [{ type: "PreToolCall", toolCall, parent, ...marks }];
}

function suspensionEvents(
  { agent }: Turn,
  { call, tool, toolCall, verdict, extras }: Plan,
  progress: Desc<"ToolProgress">[],
): EventDesc[] {
  const { attachments, sources } = extras;
  const background = tool?.background || undefined;
  const deadline = deadlineIn(tool?.timeout ?? agent.limits.suspendTimeoutMs);
  const fields = "suspend" in verdict ? verdict.suspend : {};
  const { parent } = call;
  return [
    {
      type: "ToolCallSuspended",
      toolCallId: toolCall.id,
      parent,
      deadline,
      background,
      ...fields,
      attachments,
      sources,
    },
    ...(call.early ? [] : progress),
    ...(background ? [{ ...receiptFor(toolCall), parent }] : []),
  ];
}

/** If the call's store writes are refused, its result says so or, with `mayRepeat`, it gets no result. */
function storeResult(turn: Turn, plan: Plan, events: EventDesc[], mayRepeat: boolean): void {
  try {
    // A call that ran no handler gets its start event only now, so that a restart does not take it for an interrupted call.
    const left = closedCallEvents(turn.log.state, "the call that made it has ended", plan.toolCall.id);
    const batch = [...startEvent(plan), ...left, ...events];
    turn.log.postponing(plan.commitDelayMs, () => turn.finish(plan.phase, batch, mayRepeat));
  } catch (error) {
    if (!(error instanceof StoreConflict)) throw error;
    const message = `The call ran, but none of its changes to stores was kept. ${error.message}`;
    // The code `outcome_unknown` queues `onCancel`, which stops the work that a suspending handler has started.
    const code = events[0]?.type === "ToolCallSuspended" ? "outcome_unknown" : "failed";
    if (mayRepeat) plan.phase.discard();
    else storeResult(turn, plan, [resultIn(plan.call, errorResult(plan.toolCall, { code, error: message }))], false);
  }
}
