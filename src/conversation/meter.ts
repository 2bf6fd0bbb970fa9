// What every request to a model passes: it is allowed before it is made, and owed to `onUsage` from then on.

import { TurnlogError } from "../common/error.ts";
import { clone } from "../common/json.ts";
import type { Context } from "../definition/context.ts";
import type { PlannedRequest } from "../definition/hooks.ts";
import type { RequestKind } from "../events/effects.ts";
import type { Desc } from "../events/schema.ts";
import type { Usage } from "../events/values.ts";
import { type State, usageSoFar } from "../log/state.ts";
import { billedOutputOf, type Model, type ModelRequest } from "../models/model.ts";
import { type Completion, completeWatched, requestTokens } from "../models/request.ts";
import { Tally } from "../models/tally.ts";
import type { Permit } from "./commands.ts";
import { PAUSED } from "./ending.ts";
import { reach } from "./news.ts";
import type { Home, Phase } from "./phase.ts";
import { watches } from "./watches.ts";

export const REFUSED = "A request to the model was not allowed.";

/** Whether anybody is to be told of each request. */
export function isMetered({ loaded, lineage }: State): boolean {
  return loaded.watched.usage === true || lineage?.tells === true;
}

type Opened = Pick<PlannedRequest, "requestId" | "kind" | "inputTokens"> & Partial<Pick<PlannedRequest, "model">>;

/** What a request has cost if a restart cuts it off, when nothing is known of its output. */
export function estimateOf({ model, inputTokens }: Pick<Opened, "model" | "inputTokens">): Usage {
  if (!model) return { inputTokens, outputTokens: 1, estimated: true };
  return new Tally(model, { input: () => inputTokens, output: () => 1 }).usage;
}

export function planRequest(
  kind: RequestKind,
  model: Model,
  { settings }: ModelRequest,
  inputTokens: number,
): PlannedRequest {
  const { name, prices, contextWindow } = model;
  const output = billedOutputOf(model, settings);
  return { requestId: crypto.randomUUID(), kind, model: { name, prices, contextWindow }, inputTokens, ...output };
}

/** Call it before the commit that precedes a request. The next event that has the request's usage closes it. */
export function openRequest({ log }: Home, { purpose, user }: Phase, opened: Opened): void {
  if (!isMetered(log.state)) return;
  const { requestId, kind } = opened;
  log.append([{ type: "RequestOpened", requestId, kind, estimate: estimateOf(opened), turnId: purpose.id, user }]);
}

/** Opens a request that user code makes, and gives the way to close it. The end of its turn does that too. */
export function openOwnRequest(home: Home, phase: Phase, opened: Opened, spent: () => Usage | undefined): () => void {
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

/** Counts a request whose end nobody has seen. */
export function cutOff({ requestId, estimate }: Desc<"RequestOpened">): Desc<"UsageCounted"> {
  return { type: "UsageCounted", requestId, usage: estimate };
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
    const planned = planRequest(kind, asked, whole, inputTokens);
    let isMade = false;
    await home.register();
    home.log.append(watches(home.log.state, home.agent));
    const close = openOwnRequest(home, phase, planned, () => (isMade ? spent() : undefined));
    try {
      const given = await permit(home, phase, planned);
      if (given.refusal !== undefined) throw new TurnlogError("rate_limited", given.refusal);
      if (isMetered(home.log.state)) await home.log.commit();
      signal.throwIfAborted();
      isMade = true;
      return { request: permitted(whole, given), close };
    } catch (error) {
      close();
      throw error;
    }
  });
}

/** What this agent, and each above it, says of a request. */
export async function permit(home: Home, phase: Phase, request: PlannedRequest): Promise<Permit> {
  const { state } = home.log;
  // A paused conversation still stores messages, and may need a model to check them first.
  if (state.paused && !phase.purpose.isArrival) return { refusal: PAUSED };
  const given: Permit = {};
  const take = ({ refusal, maxOutputTokens }: Permit): void => {
    given.refusal = refusal;
    if (maxOutputTokens === undefined) return;
    if (!(maxOutputTokens >= 1)) throw new TypeError("onBeforeRequest must give a `maxOutputTokens` of at least 1.");
    if (maxOutputTokens < (given.maxOutputTokens ?? request.maxOutputTokens ?? Infinity))
      given.maxOutputTokens = Math.floor(maxOutputTokens);
  };
  if (home.agent.hooks.has("before:request"))
    await phase.hook("before:request", clone(request), ({ refuse, maxOutputTokens }) => {
      take(refuse === undefined ? { maxOutputTokens } : { refusal: `${refuse}` });
      return refuse === undefined ? undefined : "last";
    });
  given.refusal ??= phase.stop && (phase.stop.detail ?? REFUSED);
  if (given.refusal !== undefined || !state.lineage?.asks) return given;
  const { parent, toolCallId } = state.lineage;
  const input = { toolCallId, total: usageSoFar(state), request: { child: home.host.conversationId, ...request } };
  await home.log.commit();
  take(await phase.purpose.life.race(reach(home, parent, "permit", input)));
  return given;
}

/** The request, within the limit that it has been given. */
export function permitted(request: ModelRequest, { maxOutputTokens }: Permit): ModelRequest {
  return maxOutputTokens === undefined
    ? request
    : { ...request, settings: { ...request.settings, maxOutputTokens }, isLimitImposed: true };
}
