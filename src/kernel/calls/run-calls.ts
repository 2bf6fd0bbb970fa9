// The loop over the calls of the latest reply. They run in the model's order, and neighbouring read-only calls run together.

import type { Tool } from "../definition/tool.ts";
import type { Desc } from "../events/schema.ts";
import { isWoken } from "../log/nested.ts";
import { awaitedJobs, type CallState, findJob, hasReports, openCalls } from "../log/state.ts";
import type { Turn } from "../turn/turn.ts";
import { afterCalls } from "./after-hook.ts";
import { announceCalls, executeCall } from "./execute.ts";
import { pendingFrom } from "./pending.ts";
import { type Plan, planCall, toolOf } from "./plan.ts";

type Tools = ReadonlyMap<string, Tool>;

/** Runs calls up to the first that needs an answer, and returns all that need one. A suspended call holds up no other. */
export async function runCalls(turn: Turn): Promise<Desc<"ToolCallPending">[]> {
  const { state } = turn.log;
  if (state.calls.length === 0 || turn.stop) return [];
  const tools = turn.tools ?? (await loadTools(turn));
  await afterCalls(turn, tools);
  /** Calls whose store writes conflicted with a neighbour's. They are read-only, so they simply run again, alone. */
  const clashed = new Set<CallState>();
  const mayShare = (call: CallState | undefined): boolean =>
    call !== undefined && toolOf(call, tools)?.readOnly === true && !clashed.has(call);

  const ready = (): CallState[] => {
    const suspended = new Set(awaitedJobs(state).map(({ toolCall }) => toolCall.id));
    const open = openCalls(state).filter(({ toolCall }) => !suspended.has(toolCall.id));
    // A handler that waits for its nested calls holds up the calls that have not started.
    if (!open.some(({ released }) => released)) return open;
    return open.filter((call) => (call.released ? isWoken(call) : call.started));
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
    await announceCalls(turn, group);
    await Promise.all(group.map((plan) => executeCall(turn, plan, group.length > 1)));
    const lost = group.filter(
      ({ call }) => call.resultSeq === undefined && !call.released && !findJob(state, call.toolCall.id),
    );
    for (const { call } of lost) clashed.add(call);
    await afterCalls(turn, tools, group);
    if (!held) continue;
    // Nobody is asked until the suspended calls before it have their results.
    const isFirst = lost.length === 0 && !hasReports(state);
    const hasSuspendedCalls = awaitedJobs(state).length > 0 || openCalls(state).some(({ released }) => released);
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
