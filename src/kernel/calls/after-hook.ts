// Running `onAfterToolCall`, at least once for each stored result.

import { clone } from "../../common/json.ts";
import type { Tool } from "../definition/tool.ts";
import type { Desc } from "../events/schema.ts";
import { descAt } from "../log/read.ts";
import type { Turn } from "../turn/turn.ts";
import { parseParams } from "./call.ts";
import { approvalOf, type Plan, toolOf } from "./plan.ts";

/** Runs `onAfterToolCall` for each stored result that it has not seen, one at a time so that their writes cannot clash. */
export async function afterCalls(turn: Turn, tools: ReadonlyMap<string, Tool>, plans: Plan[] = []): Promise<void> {
  if (!turn.agent.hooks.has("after:toolCall")) return;
  for (const call of turn.log.state.calls) {
    if (call.resultSeq === undefined || call.afterHookRan) continue;
    // The result is durable before a hook can act on it.
    await turn.commit();
    const desc = descAt(turn.log, call.resultSeq, "PostToolCall");
    const known = plans.find((plan) => plan.call === call) ?? { tool: toolOf(call, tools), approval: approvalOf(call) };
    if (desc) await runAfterHook(turn, desc, known);
  }
}

/** Runs `onAfterToolCall` for a stored result. The parameters are worked out again unless they are given. */
export async function runAfterHook(
  turn: Turn,
  { toolCall, parent, result, error }: Desc<"PostToolCall">,
  { tool, approval, params: given, commitDelayMs }: Partial<Plan>,
): Promise<void> {
  const phase = turn.phase();
  const params = given ?? (tool && (await parseParams(phase, tool, toolCall.arguments)).params) ?? {};
  await phase.hook("after:toolCall", { ...clone({ toolCall, result }), params, tool, approval, error });
  const ran = { type: "HookRan", hook: "after:toolCall", toolCallId: toolCall.id, parent } as const;
  turn.log.postponing(commitDelayMs, () => turn.finish(phase, [ran]));
}
