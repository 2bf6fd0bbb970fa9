// What every request to a model passes: it is allowed before it is made, and owed to `onUsage` from then on.

import { clone } from "../common/json.ts";
import type { PlannedRequest } from "../definition/hooks.ts";
import { type State, usageSoFar } from "../log/state.ts";
import { usageOf } from "../models/tokens.ts";
import { PAUSED } from "./ending.ts";
import { reach } from "./news.ts";
import type { Home, Phase } from "./phase.ts";

export const REFUSED = "A request to the model was not allowed.";

/** Whether anybody is to be told of each request. */
export function isMetered({ loaded, lineage }: State): boolean {
  return loaded.watched.usage === true || lineage?.tells === true;
}

/**
 * Call it before the commit that precedes a request, and make none if it gives a reason against. The next event that
 * has the request's usage closes it.
 */
export function openRequest(
  home: Home,
  phase: Phase,
  { model, ...planned }: PlannedRequest,
): Promise<string | undefined> {
  const { requestId, kind, inputTokens } = planned;
  const { name, prices } = model;
  if (isMetered(home.log.state)) {
    // If a restart cuts it off, nothing is known of its output.
    const estimate = usageOf({
      model: name,
      prices,
      reported: undefined,
      isCurrent: false,
      estimateInput: () => inputTokens,
      estimateOutput: () => 1,
    });
    home.log.append([{ type: "RequestOpened", requestId, kind, estimate, turnId: phase.purpose.id, user: phase.user }]);
  }
  return permit(home, phase, { ...planned, model: { name, prices } });
}

/** Why the request may not be made, if this agent or one above it says so. */
export async function permit(home: Home, phase: Phase, request: PlannedRequest): Promise<string | undefined> {
  const { state } = home.log;
  let refusal = state.paused ? PAUSED : undefined;
  if (refusal === undefined && home.agent.hooks.has("before:request"))
    await phase.hook("before:request", clone(request), ({ refuse }) => {
      refusal = refuse === undefined ? refuse : `${refuse}`;
      return refusal === undefined ? undefined : "last";
    });
  refusal ??= phase.stop && (phase.stop.detail ?? REFUSED);
  if (refusal !== undefined || !state.lineage?.asks) return refusal;
  const { parent, toolCallId } = state.lineage;
  const input = { toolCallId, total: usageSoFar(state), request: { child: home.host.conversationId, ...request } };
  await home.log.commit();
  return (await phase.purpose.life.race(reach(home, parent, "permit", input))).refusal;
}
