// The events that make calls wait for an answer.

import { LATEST_AT } from "../../common/limits.ts";
import type { Tool } from "../definition/tool.ts";
import type { Desc } from "../events/schema.ts";
import { openCalls } from "../log/state.ts";
import type { Turn } from "../turn/turn.ts";
import { type Plan, planCall } from "./plan.ts";

/** Plans the open calls from `first`, which needs an answer. The phases of those that wait are stored with the turn's end. */
export async function pendingFrom(
  turn: Turn,
  first: Plan,
  tools: ReadonlyMap<string, Tool>,
): Promise<Desc<"ToolCallPending">[]> {
  const pending: Desc<"ToolCallPending">[] = [];
  for (const call of openCalls(turn.log.state)) {
    const plan = call === first.call ? first : await planCall(turn, call, tools);
    const event = pendingEvent(plan);
    if (plan.phase.stop) turn.requestStop(plan.phase.stop);
    else if (event) pending.push(event);
    // This call is planned again when its time comes.
    else plan.phase.discard();
  }
  return pending;
}

/** The event that makes a call wait for an answer, if that is its verdict. */
export function pendingEvent({
  call,
  tool,
  toolCall,
  verdict,
  whileWaiting,
}: Plan): Desc<"ToolCallPending"> | undefined {
  if (!("wait" in verdict) || verdict.wait === "room") return undefined;
  const { wait: kind, fields, timeout = kind === "approval" ? tool?.approvalTimeout : tool?.timeout } = verdict;
  const deadline = timeout === undefined ? undefined : deadlineIn(timeout);
  return { type: "ToolCallPending", toolCall, parent: call.parent, kind, whileWaiting, deadline, ...fields };
}

export function deadlineIn(timeoutMs: number): number {
  return Math.min(Math.ceil(Date.now() + timeoutMs), LATEST_AT);
}
