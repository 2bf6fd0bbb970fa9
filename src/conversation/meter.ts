// What every request to a model passes: it is allowed before it is made, and owed to `onUsage` from then on.

import { TurnlogError } from "../common/error.ts";
import { clone } from "../common/json.ts";
import type { Context } from "../definition/context.ts";
import type { PlannedRequest } from "../definition/hooks.ts";
import type { Desc } from "../events/schema.ts";
import type { Usage } from "../events/values.ts";
import { type State, usageSoFar } from "../log/state.ts";
import type { ModelRequest } from "../models/model.ts";
import { type Completion, completeWatched, requestTokens } from "../models/request.ts";
import { usageOf } from "../models/tokens.ts";
import { PAUSED } from "./ending.ts";
import { reach } from "./news.ts";
import type { Home, Phase } from "./phase.ts";
import { watches } from "./watches.ts";

export const REFUSED = "A request to the model was not allowed.";

/** Whether anybody is to be told of each request. */
export function isMetered({ loaded, lineage }: State): boolean {
  return loaded.watched.usage === true || lineage?.tells === true;
}

/** If a restart cuts a request off, nothing is known of its output. */
export function estimateOf({ name, prices }: PlannedRequest["model"], inputTokens: number): Usage {
  const estimates = { estimateInput: () => inputTokens, estimateOutput: () => 1 };
  return usageOf({ model: name, prices, reported: undefined, isCurrent: false, ...estimates });
}

/** Call it before the commit that precedes a request. The next event that has the request's usage closes it. */
export function openRequest(
  { log }: Home,
  phase: Phase,
  opened: Pick<Desc<"RequestOpened">, "requestId" | "kind" | "estimate">,
): void {
  if (isMetered(log.state))
    log.append([{ type: "RequestOpened", ...opened, turnId: phase.purpose.id, user: phase.user }]);
}

/** Opens a request that user code makes, and gives the way to close it. The end of its turn does that too. */
export function openOwnRequest(
  home: Home,
  phase: Phase,
  opened: Parameters<typeof openRequest>[2],
  spent: () => Usage | undefined,
): () => void {
  const { log, liveRequests } = home;
  const { requestId } = opened;
  const close = (): void => {
    phase.requests.delete(close);
    if (!liveRequests.delete(requestId) || log.life.ended) return;
    const usage = spent();
    const { id } = phase.purpose;
    if (usage || isMetered(log.state))
      log.append([{ type: "UsageCounted", requestId, usage }], log.state.turn?.id === id ? id : undefined);
  };
  liveRequests.add(requestId);
  phase.requests.add(close);
  openRequest(home, phase, opened);
  return close;
}

/** `context.complete`. */
export function completeFor(
  home: Home,
  phase: Phase,
  signal: AbortSignal,
  ...[model, request, kind = "other"]: Parameters<Context["complete"]>
): Promise<Completion> {
  const { openFile } = home.files;
  const whole: ModelRequest = { tools: [], settings: {}, openFile, ...request };
  const inputTokens = requestTokens(whole);
  return completeWatched(model, whole, signal, async (asked, spent) => {
    const requestId = crypto.randomUUID();
    let isMade = false;
    await home.register();
    home.log.append(watches(home.log.state, home.agent));
    const close = openOwnRequest(home, phase, { requestId, kind, estimate: estimateOf(asked, inputTokens) }, () =>
      isMade ? spent() : undefined,
    );
    try {
      const maxOutputTokens = whole.settings.maxOutputTokens ?? asked.settings?.maxOutputTokens;
      const refusal = await permit(home, phase, { requestId, kind, model: asked, inputTokens, maxOutputTokens });
      if (refusal !== undefined) throw new TurnlogError("rate_limited", refusal);
      if (isMetered(home.log.state)) await home.log.commit();
      signal.throwIfAborted();
    } catch (error) {
      close();
      throw error;
    }
    isMade = true;
    return close;
  });
}

/** Why the request may not be made, if this agent or one above it says so. */
export async function permit(
  home: Home,
  phase: Phase,
  { model: { name, prices }, ...planned }: PlannedRequest,
): Promise<string | undefined> {
  const { state } = home.log;
  const request = { ...planned, model: { name, prices } };
  // A paused conversation still stores messages, and may need a model to check them first.
  let refusal = state.paused && phase.purpose.deadline !== "admissionTimeoutMs" ? PAUSED : undefined;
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
