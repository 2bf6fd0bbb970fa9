// Running the calls of the latest reply, in the model's order.

import { MAX_ROW_BYTES } from "../../common/limits.ts";
import type { Tool } from "../../definition/tool.ts";
import type { Desc } from "../../events/schema.ts";
import { readEvent } from "../../log/journal.ts";
import { type CallState, openCalls } from "../../log/state.ts";
import { errorResult } from "../ending.ts";
import { StoreConflict } from "../stores.ts";
import { approvalOf, type Outcome, outcomeOf, type Plan, parseParams, planCall } from "./call-plan.ts";
import { resultOfCall, runHandler } from "./handler.ts";
import type { Turn } from "./turn.ts";

type Tools = ReadonlyMap<string, Tool>;

/** Runs calls up to the first that must wait, and gives all that must. */
export async function runCalls(turn: Turn): Promise<Desc<"ToolCallPending">[]> {
  const { state } = turn.log;
  if (state.calls.length === 0 || turn.stop) return [];
  const tools = turn.tools ?? (await loadTools(turn));
  await afterCalls(turn, tools);
  /** Calls whose writes clashed with a neighbour's. They are read-only, so they simply run again, alone. */
  const clashed = new Set<CallState>();
  const mayShare = (call: CallState | undefined): boolean =>
    call !== undefined && tools.get(call.toolCall.name)?.readOnly === true && !clashed.has(call);

  for (let calls = openCalls(state); calls.length > 0 && !turn.stop; calls = openCalls(state)) {
    const group: Plan[] = [];
    let held: Plan | undefined;
    for (const [index, call] of calls.entries()) {
      const plan = await planCall(turn, call, tools);
      if (plan.phase.stop || "wait" in plan.verdict) held = plan;
      else group.push(plan);
      if (held || !mayShare(call) || !mayShare(calls[index + 1])) break;
    }
    await runTogether(turn, group);
    const lost = group.filter(({ call }) => call.resultSeq === undefined);
    for (const { call } of lost) clashed.add(call);
    await afterCalls(turn, tools, group);
    if (held?.phase.stop) turn.requestStop(held.phase.stop);
    else if (held && lost.length === 0 && held.phase.writes.isCurrent) return pendingFrom(turn, held, tools);
    else held?.phase.discard();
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
  if (running.length > 0) await turn.commit();
  await Promise.all(
    group.map(async (plan) => {
      const { verdict } = plan;
      if ("wait" in verdict) return;
      const outcome = "run" in verdict ? await runHandler(turn, plan, verdict.run) : verdict.outcome;
      const reviewed = await review(turn, plan, outcome);
      storeResult(turn, plan, resultOfCall(plan, reviewed, turn.agent.limits), group.length > 1);
      // Several large results in one commit would all have to be in memory at once.
      if (turn.log.stagedChars > MAX_ROW_BYTES) await turn.commit();
    }),
  );
}

function announcement({ call, toolCall }: Plan): Desc<"PreToolCall">[] {
  return call.started ? [] : [{ type: "PreToolCall", toolCall }];
}

/** If the call's writes are refused, its result says so or, with `mayRepeat`, it gets none. */
function storeResult(turn: Turn, plan: Plan, desc: Desc<"PostToolCall">, mayRepeat: boolean): void {
  try {
    // A call that ran no handler is announced only now, so that a restart does not take it for an interrupted one.
    turn.finish(plan.phase, [...announcement(plan), desc], mayRepeat);
  } catch (error) {
    if (!(error instanceof StoreConflict)) throw error;
    const told = `The call ran, but none of its changes to stores was kept. ${error.message}`;
    if (mayRepeat) plan.phase.discard();
    else storeResult(turn, plan, errorResult(plan.toolCall, { code: "failed", error: told }), false);
  }
}

/** The outcome as `onToolCall` leaves it. */
async function review(turn: Turn, { phase, tool, toolCall, params, approval }: Plan, given: Outcome): Promise<Outcome> {
  if (!turn.agent.hooks.has("toolCall")) return given;
  const shown = "error" in given ? { error: given.error } : given;
  const fields = { toolCall: { ...toolCall }, params, tool, approval, ...shown };
  const left = await phase.hook("toolCall", fields, (returned, payload) => {
    if (returned.error !== undefined) Object.assign(payload, { result: undefined, error: returned.error });
    else if ("result" in returned) Object.assign(payload, { result: returned.result, error: undefined });
  });
  return "error" in given && left.error !== undefined ? { ...given, error: `${left.error}` } : outcomeOf(left);
}

/** Runs `onAfterToolCall` for each stored result that it has not seen, one at a time so that their writes cannot clash. */
async function afterCalls(turn: Turn, tools: Tools, plans: Plan[] = []): Promise<void> {
  if (!turn.agent.hooks.has("after:toolCall")) return;
  for (const call of turn.log.state.calls) {
    if (call.resultSeq === undefined || call.afterHookRan) continue;
    // The result is durable before a hook can act on it.
    await turn.commit();
    const desc = readEvent(turn.log, call.resultSeq)?.desc;
    if (desc?.type !== "PostToolCall") continue;
    const { toolCall, result, error } = desc;
    const tool = tools.get(toolCall.name);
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
    if (phase.stop) turn.requestStop(phase.stop);
    else if ("wait" in verdict) pending.push({ type: "ToolCallPending", toolCall, kind: verdict.wait, whileWaiting });
    // This call is planned again when its time comes.
    else phase.discard();
  }
  return pending;
}
