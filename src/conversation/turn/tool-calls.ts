// Running the calls of the latest reply, in the model's order.
import { clone } from "../../common/json.ts";
import { MAX_ROW_BYTES } from "../../common/limits.ts";
import type { CallPayload } from "../../definition/hooks.ts";
import type { Tool } from "../../definition/tool.ts";
import type { Desc } from "../../events/schema.ts";
import { readEvent } from "../../log/history.ts";
import { type Call, openCalls } from "../../log/state.ts";
import { approvalOf, type Outcome, outcomeOf, type Plan, parseParams, planCall } from "./call-plan.ts";
import { resultDesc, runHandler } from "./call-result.ts";
import { Phase } from "./phase.ts";
import type { Run } from "./run.ts";

type Tools = ReadonlyMap<string, Tool>;

/** Runs calls up to the first that must wait, and gives all that must. */
export async function runCalls(run: Run): Promise<Desc<"ToolCallPending">[]> {
  const { state } = run.log;
  if (state.calls.length === 0 || run.turn.stop) return [];
  const tools = run.tools ?? (await loadTools(run));
  await repeatAfterHooks(run, tools);

  const isReadOnly = (call: Call | undefined): boolean => tools.get(call?.toolCall.name ?? "")?.readOnly === true;
  const calls = openCalls(state);
  let group: Plan[] = [];
  for (const [index, call] of calls.entries()) {
    if (run.turn.stop) break;
    const plan = await planCall(run, call, tools);
    const held = plan.phase.stop !== undefined || "wait" in plan.verdict;
    if (!held) group.push(plan);
    if (!held && isReadOnly(call) && isReadOnly(calls[index + 1])) continue;

    await runTogether(run, group);
    group = [];
    if (plan.phase.stop) plan.phase.end();
    else if (held && !run.turn.stop) return pendingFrom(run, plan, calls.slice(index + 1), tools);
  }
  return [];
}

/** After a restart or a wait, the tools of the step that made the calls are evaluated again. */
async function loadTools(run: Run): Promise<Tools> {
  const phase = new Phase(run);
  const { step } = run;
  run.step = run.log.state.lastReplyStep;
  const tools = await run.agent.tools(phase.context);
  run.step = step;
  phase.discard();
  return tools;
}

async function runTogether(run: Run, group: Plan[]): Promise<void> {
  const running = group.filter(({ verdict }) => "run" in verdict);
  for (const plan of running) announce(run, plan);
  if (running.length > 0) await run.commit();
  await Promise.all(
    group.map(async (plan) => {
      const { verdict } = plan;
      if ("wait" in verdict) return;
      await finishCall(run, plan, "run" in verdict ? await runHandler(run, plan, verdict.run) : verdict.outcome);
    }),
  );
}

function announce(run: Run, { call, toolCall }: Plan): void {
  if (!call.started) run.stage({ type: "PreToolCall", toolCall });
}

async function finishCall(run: Run, plan: Plan, given: Outcome): Promise<void> {
  run.check();
  const desc = resultDesc(plan, await review(run, plan, given), run.agent.limits);
  // A call that ran no handler is announced only now, so that a restart does not take it for an interrupted one.
  announce(run, plan);
  run.stage(desc);
  plan.phase.end();
  // Several large results in one commit would all have to be in memory at once.
  if (run.log.stagedChars > MAX_ROW_BYTES) await run.commit();
  await afterCall(run, plan, desc);
}

/** The outcome as `onToolCall` leaves it. */
async function review(run: Run, { phase, tool, toolCall, params, approval }: Plan, given: Outcome): Promise<Outcome> {
  if (!run.agent.hooks.has("toolCall")) return given;
  const shown = "error" in given ? { error: given.error } : given;
  const fields = { toolCall: { ...toolCall }, params, tool, approval, ...shown };
  const left = await run.agent.hooks.run("toolCall", phase, fields, (returned, payload) => {
    if (returned.error !== undefined) Object.assign(payload, { result: undefined, error: returned.error });
    else if ("result" in returned) Object.assign(payload, { result: returned.result, error: undefined });
  });
  return "error" in given && left.error !== undefined ? { ...given, error: `${left.error}` } : outcomeOf(left);
}

async function afterCall(
  run: Run,
  { tool, params, approval }: CallPayload & { tool: Tool | undefined },
  desc: Desc<"PostToolCall">,
): Promise<void> {
  if (!run.agent.hooks.has("after:toolCall")) return;
  const { toolCall, result, error } = clone(desc);
  // The result is durable before a hook can act on it.
  await run.commit();
  const phase = new Phase(run);
  await run.agent.hooks.run("after:toolCall", phase, { toolCall, params, tool, approval, result, error });
  run.stage({ type: "HookRan", hook: "after:toolCall", toolCallId: desc.toolCall.id });
  phase.end();
}

/** Runs `onAfterToolCall` for results that a restart separated from it. */
async function repeatAfterHooks(run: Run, tools: Tools): Promise<void> {
  if (!run.agent.hooks.has("after:toolCall")) return;
  for (const call of run.log.state.calls) {
    const stored =
      call.resultSeq === undefined || call.afterHookRan ? undefined : readEvent(run.log.journal, call.resultSeq);
    if (stored?.desc.type !== "PostToolCall") continue;
    const { toolCall } = stored.desc;
    const tool = tools.get(toolCall.name);
    const params = (tool && (await parseParams(tool, toolCall.arguments)).params) ?? {};
    await afterCall(run, { toolCall, tool, params, approval: approvalOf(call) }, stored.desc);
  }
}

/** `first` must wait. The phases of the calls that do stay open, and are stored with the turn's end. */
async function pendingFrom(run: Run, first: Plan, rest: Call[], tools: Tools): Promise<Desc<"ToolCallPending">[]> {
  const plans = [first];
  for (const call of rest) plans.push(await planCall(run, call, tools));
  return plans.flatMap(({ verdict, phase, toolCall, tool }) => {
    if (phase.stop) phase.end();
    if ("wait" in verdict) {
      const whileWaiting = tool?.whileWaiting === "queue" ? "queue" : undefined;
      return [{ type: "ToolCallPending", toolCall, kind: verdict.wait, whileWaiting }];
    }
    // This call is planned again when its time comes.
    phase.discard();
    return [];
  });
}
