// Running the calls of the latest reply, in the model's order.

import { LATEST_AT, MAX_ROW_BYTES } from "../../common/limits.ts";
import type { Tool } from "../definition/tool.ts";
import { errorResult } from "../ending.ts";
import type { Desc, EventDesc } from "../events/schema.ts";
import { descAt } from "../log/read.ts";
import { awaitedJobs, type CallState, findJob, hasReports, openCalls } from "../log/state.ts";
import { StoreConflict } from "../phase/stores.ts";
import type { Turn } from "../turn/turn.ts";
import { parseParams, resultOfCall, review } from "./call.ts";
import { runHandler } from "./handler.ts";
import { receiptFor } from "./jobs.ts";
import { approvalOf, type Plan, planCall, toolOf } from "./plan.ts";

type Tools = ReadonlyMap<string, Tool>;

/** Runs calls up to the first that must wait for a person, and gives all that must. One that suspends holds up no other. */
export async function runCalls(turn: Turn): Promise<Desc<"ToolCallPending">[]> {
  const { state } = turn.log;
  if (state.calls.length === 0 || turn.stop) return [];
  const tools = turn.tools ?? (await loadTools(turn));
  await afterCalls(turn, tools);
  /** Calls whose writes clashed with a neighbour's. They are read-only, so they simply run again, alone. */
  const clashed = new Set<CallState>();
  const mayShare = (call: CallState | undefined): boolean =>
    call !== undefined && toolOf(call, tools)?.readOnly === true && !clashed.has(call);

  const ready = (): CallState[] => {
    const away = new Set(awaitedJobs(state).map(({ toolCall }) => toolCall.id));
    return openCalls(state).filter(({ toolCall }) => !away.has(toolCall.id));
  };

  for (let calls = ready(); calls.length > 0 && !turn.stop; calls = ready()) {
    const group: Plan[] = [];
    let held: Plan | undefined;
    for (const [index, call] of calls.entries()) {
      const plan = await planCall(turn, call, tools);
      if (plan.phase.stop || "wait" in plan.verdict) held = plan;
      else group.push(plan);
      if (held || !mayShare(call) || !mayShare(calls[index + 1])) break;
    }
    await runTogether(turn, group);
    const lost = group.filter(({ call }) => call.resultSeq === undefined && !findJob(state, call.toolCall.id));
    for (const { call } of lost) clashed.add(call);
    await afterCalls(turn, tools, group);
    if (!held) continue;
    // Nobody is asked until the suspended calls before it have their results.
    const isFirst = lost.length === 0 && !hasReports(state);
    const hasSuspendedCalls = awaitedJobs(state).length > 0;
    const needsRoom = "wait" in held.verdict && held.verdict.wait === "room";
    if (held.phase.stop) turn.requestStop(held.phase.stop);
    else if (isFirst && !hasSuspendedCalls && !needsRoom && held.phase.writes.isCurrent)
      return pendingFrom(turn, held, tools);
    else held.phase.discard();
    if (isFirst && hasSuspendedCalls) break;
  }
  return [];
}

/** After a restart or a wait, the tools of the step that made the calls are evaluated again. */
async function loadTools(turn: Turn): Promise<Tools> {
  const phase = turn.phase();
  const { step } = turn;
  turn.step = turn.log.state.lastReplyStep;
  const tools = await turn.agent.tools(phase);
  turn.step = step;
  phase.discard();
  return tools;
}

async function runTogether(turn: Turn, group: Plan[]): Promise<void> {
  const running = group.filter(({ verdict }) => "run" in verdict);
  turn.append(...running.flatMap(announcement));
  // A read-only tool may run again, so it need not wait. If it is slow, its start is stored while it runs.
  if (running.some(({ tool }) => !tool?.readOnly || tool.onCancel)) await turn.commit();
  await Promise.all(
    group.map(async (plan) => {
      const { verdict, call } = plan;
      if ("wait" in verdict) return;
      const ran =
        "run" in verdict
          ? await runHandler(turn, plan, verdict.run)
          : "outcome" in verdict
            ? verdict.outcome
            : { suspended: [] };
      const events =
        "suspended" in ran
          ? suspension(turn, plan, ran.suspended)
          : [resultOfCall(plan, await review(turn.runtime, plan, ran), turn.agent.limits)];
      // A restart cut its handler off, and its work has reported while the hooks ran. So it is planned again.
      const isOvertaken =
        "outcome" in verdict && call.early?.reportSeq !== undefined && !findJob(turn.log.state, call.toolCall.id);
      if (isOvertaken) plan.phase.discard();
      else storeResult(turn, plan, events, group.length > 1);
      // Several large results in one commit would all have to be in memory at once.
      if (turn.log.stagedChars > MAX_ROW_BYTES) await turn.commit();
    }),
  );
}

function announcement({ call, toolCall, tool, verdict }: Plan): Desc<"PreToolCall">[] {
  const marks = "outcome" in verdict ? { skipped: true } : { onCancel: tool?.onCancel && true };
  return call.started ? [] : [{ type: "PreToolCall", toolCall, ...marks }];
}

function suspension(
  { agent }: Turn,
  { call, tool, toolCall, verdict, extras }: Plan,
  progress: Desc<"ToolProgress">[],
): EventDesc[] {
  const { attachments, sources } = extras;
  const background = tool?.background || undefined;
  const deadline = deadlineIn(tool?.timeout ?? agent.limits.suspendTimeoutMs);
  const child = "suspend" in verdict ? verdict.suspend : {};
  return [
    { type: "ToolCallSuspended", toolCallId: toolCall.id, deadline, background, ...child, attachments, sources },
    ...(call.early ? [] : progress),
    ...(background ? [receiptFor(toolCall)] : []),
  ];
}

function deadlineIn(timeoutMs: number): number {
  return Math.min(Math.ceil(Date.now() + timeoutMs), LATEST_AT);
}

/** If the call's writes are refused, its result says so or, with `mayRepeat`, it gets none. */
function storeResult(turn: Turn, plan: Plan, events: EventDesc[], mayRepeat: boolean): void {
  try {
    // A call that ran no handler is announced only now, so that a restart does not take it for an interrupted one.
    turn.finish(plan.phase, [...announcement(plan), ...events], mayRepeat);
  } catch (error) {
    if (!(error instanceof StoreConflict)) throw error;
    const told = `The call ran, but none of its changes to stores was kept. ${error.message}`;
    // Work that it has set going is stopped.
    const code = events[0]?.type === "ToolCallSuspended" ? "outcome_unknown" : "failed";
    if (mayRepeat) plan.phase.discard();
    else storeResult(turn, plan, [errorResult(plan.toolCall, { code, error: told })], false);
  }
}

/** Runs `onAfterToolCall` for each stored result that it has not seen, one at a time so that their writes cannot clash. */
async function afterCalls(turn: Turn, tools: Tools, plans: Plan[] = []): Promise<void> {
  if (!turn.agent.hooks.has("after:toolCall")) return;
  for (const call of turn.log.state.calls) {
    if (call.resultSeq === undefined || call.afterHookRan) continue;
    // The result is durable before a hook can act on it.
    await turn.commit();
    const desc = descAt(turn.log, call.resultSeq, "PostToolCall");
    if (!desc) continue;
    const { toolCall, result, error } = desc;
    const tool = toolOf(call, tools);
    const phase = turn.phase();
    const known =
      plans.find((plan) => plan.call === call) ?? (tool && (await parseParams(phase, tool, toolCall.arguments)));
    await phase.hook("after:toolCall", {
      toolCall,
      params: known?.params ?? {},
      tool,
      approval: approvalOf(call),
      result,
      error,
    });
    turn.finish(phase, [{ type: "HookRan", hook: "after:toolCall", toolCallId: toolCall.id }]);
  }
}

/** `first` must wait. The phases of the calls that do stay open, and are stored with the turn's end. */
async function pendingFrom(turn: Turn, first: Plan, tools: Tools): Promise<Desc<"ToolCallPending">[]> {
  const pending: Desc<"ToolCallPending">[] = [];
  for (const call of openCalls(turn.log.state)) {
    const { verdict, phase, toolCall, tool } = call === first.call ? first : await planCall(turn, call, tools);
    const whileWaiting = tool?.whileWaiting === "queue" ? "queue" : undefined;
    const kind = "wait" in verdict && verdict.wait !== "room" && verdict.wait;
    const timeoutMs = kind === "approval" ? tool?.approvalTimeout : tool?.timeout;
    const deadline = timeoutMs === undefined ? undefined : deadlineIn(timeoutMs);
    if (phase.stop) turn.requestStop(phase.stop);
    else if (kind) pending.push({ type: "ToolCallPending", toolCall, kind, whileWaiting, deadline });
    // This call is planned again when its time comes.
    else phase.discard();
  }
  return pending;
}
