// Replays the calls that handlers made. No handler runs in a replay, so nothing asks for these calls again. Each one is
// taken from the log, and put through today's tools and hooks by itself.

import { runAfterHook } from "../../kernel/calls/after-hook.ts";
import { announceCalls, executeCall } from "../../kernel/calls/execute.ts";
import { offeredTool, planNested } from "../../kernel/calls/nested-plan.ts";
import { approvalOf, type Plan, planCall } from "../../kernel/calls/plan.ts";
import { failure } from "../../kernel/ending.ts";
import type { Desc, StoredEvent } from "../../kernel/events/schema.ts";
import { isNested } from "../../kernel/log/calls.ts";
import { findCall, findJob, type State } from "../../kernel/log/state.ts";
import { Turn } from "../../kernel/turn/turn.ts";
import { callDifferences, type Difference, difference, storeDifferences } from "./compare.ts";
import { recordedOutcome, type Sandbox, type Trial } from "./sandbox.ts";
import { descsOf, isInterrupted, settledCallId } from "./segments.ts";

/** A point in the log at which the agent decided on a nested call, or ran `onAfterToolCall` for it. */
export interface NestedStep {
  kind: "nested";
  turn: string;
  /** The event that holds the decision, and the store writes that were committed with it. */
  events: StoredEvent[];
  request: Desc<"ToolCallRequested">;
  /** All the events of the call. */
  history: StoredEvent[];
}

/** Questions, sign-ins and tools that the agent does not list are defined inside a handler, so they have no steps. */
export function nestedStepsOf(events: readonly StoredEvent[]): NestedStep[] {
  const calls = new Map<string | undefined, Pick<NestedStep, "request" | "history">>();
  const steps: NestedStep[] = [];
  let writes: StoredEvent[] | undefined;
  for (const event of events) {
    const { desc, turn = "" } = event;
    if (desc.type === "StoreChanged" && desc.by === undefined && !desc.alone) writes?.push(event);
    else writes = undefined;
    if (!isNested(desc)) continue;
    if (desc.type === "ToolCallRequested" && !desc.prompt && !desc.unlisted)
      calls.set(desc.toolCall.id, { request: desc, history: [] });
    const call = calls.get("toolCall" in desc ? desc.toolCall.id : "toolCallId" in desc ? desc.toolCallId : undefined);
    call?.history.push(event);
    if (!call || !["ToolCallPending", "PreToolCall", "HookRan"].includes(desc.type)) continue;
    writes = [event];
    steps.push({ kind: "nested", turn, events: writes, ...call });
  }
  return steps;
}

/**
 * Prepares a trial whose stubs stand in for handlers that had made nested calls. A stub gives the recorded outcome at
 * once, so it must not be expected to make those calls again.
 */
export function forgetNestedCalls(state: State): void {
  for (const call of state.calls) {
    if (!call.nesting || call.resultSeq !== undefined || findJob(state, call.toolCall.id)) continue;
    // The handler was in memory at this point, so the trial has to start it.
    call.released ??= { isWoken: true };
    // When a handler runs again, `onBeforeToolCall` reads the stores as they were before the nested calls.
    if (call.released.isWoken) state.stores = call.nesting.stores;
    call.nesting = undefined;
  }
}

export async function rerunNestedStep(sandbox: Sandbox, step: NestedStep): Promise<Difference[]> {
  const settled = step.history.find(({ desc }) => settledCallId(desc));
  const handled = new Set<string>();
  const trial = sandbox.startTrial(step.events[0]?.seq ?? 0, {
    call({ id }, context) {
      handled.add(id);
      if (settled?.desc.type === "ToolCallSuspended") return context.suspend();
      return settled?.desc.type === "PostToolCall" ? recordedOutcome(settled.desc) : null;
    },
  });
  const differences = await compareStep(sandbox, trial, step, { settled, handled }).catch((error: unknown) =>
    difference("hook", `The nested call of ${step.request.toolCall.name}`, "no failure", failure(error)),
  );
  trial.end();
  return trial.neededUnrecordedData ? [] : differences;
}

async function compareStep(
  sandbox: Sandbox,
  { conversation, events: today }: Trial,
  { events, request, history }: NestedStep,
  { settled, handled }: { settled: StoredEvent | undefined; handled: Set<string> },
): Promise<Difference[]> {
  const { state } = conversation.log;
  const outerCall = findCall(state, request.parent);
  const recorded = events[0]?.desc;
  if (!state.turn || !outerCall) return [];
  const turn = new Turn(conversation, state.turn);
  turn.step = state.lastReplyStep;
  const tools = await turn.agent.tools(turn.phase());
  // Only the outer call's tools are needed, so it is given a verdict and its hooks do not run.
  const outer = await planCall(turn, outerCall, tools, {
    tool: tools.get(outerCall.toolCall.name),
    verdict: { suspend: {} },
  });
  outer.phase.discard();
  const { id, name } = request.toolCall;
  const tool = offeredTool(turn, outer, name);

  const [result] = descsOf(history, "PostToolCall");
  if (recorded?.type === "HookRan" && result) {
    const approval = descsOf(history, "ToolCallAnswered").find(({ approved }) => approved !== undefined);
    await runAfterHook(turn, result, { tool, approval: approvalOf({ toolCall: request.toolCall, approval }) });
    return storeDifferences(events, today, []);
  }

  const call = findCall(state, id);
  if (!call || !(recorded?.type === "PreToolCall" || recorded?.type === "ToolCallPending")) return [];
  const plan = await planNested(turn, outer, call, { ...request.toolCall, tool });
  const was =
    recorded.type === "ToolCallPending" ? `waits: ${recorded.kind}` : recorded.skipped ? "is skipped" : "runs";
  const [expected, got] = [
    { verdict: was, arguments: recorded.toolCall.arguments },
    { verdict: verdictOf(plan), arguments: plan.toolCall.arguments },
  ];
  const differences = difference("hook", `The verdict on the nested call of ${name}`, expected, got);
  const hasOutcome = settled && !(settled.desc.type === "PostToolCall" && isInterrupted(settled.desc));
  if (differences.length > 0 || "wait" in plan.verdict || !hasOutcome) return differences;
  await announceCalls(turn, [plan]);
  await executeCall(turn, plan, false);
  return callDifferences(sandbox.agent, [settled], today, handled);
}

function verdictOf({ verdict, phase }: Plan): string {
  if (phase.stop) return "stops the turn";
  return "wait" in verdict ? `waits: ${verdict.wait}` : "outcome" in verdict ? "is skipped" : "runs";
}
