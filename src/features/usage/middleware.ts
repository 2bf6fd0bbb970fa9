// Asks `onBeforeRequest` for permission before each request to a model, and records the request in the log, so that
// its cost is reported even after a cancel or a restart.

import { sleep } from "../../common/async.ts";
import { clone } from "../../common/json.ts";
import type { Context } from "../../kernel/definition/context.ts";
import type { PlannedRequest } from "../../kernel/definition/hooks.ts";
import { PAUSED } from "../../kernel/ending.ts";
import type { Desc } from "../../kernel/events/schema.ts";
import { attachmentsOf, type Usage } from "../../kernel/events/values.ts";
import { type State, usageSoFar } from "../../kernel/log/state.ts";
import { type OutgoingRequest, type RequestMiddleware, RequestRefused } from "../../kernel/model-request.ts";
import type { Phase } from "../../kernel/phase/phase.ts";
import type { Runtime } from "../../kernel/runtime.ts";
import { billedOutputOf } from "../../models/model.ts";
import { outputBoundOf } from "../../models/tally.ts";
import { callConversation } from "../sub-agents/children.ts";
import { isOfUnknownLength, maxInputTokens } from "./input-bound.ts";

declare module "../../kernel/definition/hooks.ts" {
  interface PlannedRequest {
    /** Set if a sub-agent makes the request, and a `spendCap` below this agent has already reserved money for it. */
    isReserved?: boolean;
    /** If a sub-agent makes the request: the id of this conversation's call that started it, or started its ancestor. */
    toolCallId?: string;
  }
}

/** What a spend cap is told when it has to release a request's reservation. */
export interface Released {
  requestId: string;
  usage: Usage | undefined;
  context: Context;
  /** The request is not over: it has to wait, and every cap will be asked about it again. */
  isWaiting?: boolean;
}

export const REFUSED = "A request to the model was not allowed.";
const HELD_BY_REPLY = "The reply that is being written has reserved the rest of the spending limit.";

/** Why a request to a model may not be made or, if it may, the lower limit on output that it has been given. */
export interface Permit {
  refusal?: string;
  /** Ask about the request again after this long. */
  waitMs?: number;
  maxOutputTokens?: number;
}

type Call = NonNullable<OutgoingRequest["call"]>;

/**
 * The phases whose reply is streaming. A request from such a phase's hook would deadlock if it waited for the reply.
 */
const streaming = new WeakSet<Phase>();

export const meter: RequestMiddleware = async (outgoing, next) => {
  const { id: requestId, kind, runtime, phase } = outgoing;
  const { log } = runtime;
  const isRecorded = log.state.recordsRequests;
  const needsPermission = runtime.agent.hooks.has("before:request") || log.state.lineage?.asks === true;
  const record = async (sent?: Pick<Desc<"RequestOpened">, "estimate" | "output">): Promise<void> => {
    log.append([{ type: "RequestOpened", requestId, kind, turnId: phase.scope.id, user: phase.user, ...sent }]);
    await log.commit();
    outgoing.signal().throwIfAborted();
  };
  // A paused conversation still stores messages, and may need a model to check them first.
  if (outgoing.call && log.state.paused && !phase.scope.isArrival) throw new RequestRefused(requestId, PAUSED);
  if (!isRecorded && !needsPermission) return next(outgoing);
  try {
    let { call } = outgoing;
    /** The input to count if the reply ends and the provider has reported no usage. */
    let unreportedTokens: number | undefined;
    if (call) {
      const planned = plan(outgoing, call);
      const hasUnknownLength = call.request.messages.some((message) => attachmentsOf(message).some(isOfUnknownLength));
      // An estimate can be far too low, and a user who can choose such an input must not get around a cap with it.
      if (hasUnknownLength || isCapped(log.state)) call.tally.worstInputTokens = planned.maxInputTokens;
      if (hasUnknownLength && isCapped(log.state)) unreportedTokens = planned.maxInputTokens;
      // The record comes first, so that whatever `onBeforeRequest` reserves is released after a restart.
      if (needsPermission && isRecorded) await record();
      if (needsPermission) call = await awaitPermission(outgoing, call, planned);
    }
    // Only from here on does a restart count the request as one that may be billed.
    if (isRecorded) await record(costIfCutOff(outgoing, call));
    if (kind === "reply") streaming.add(phase);
    await next({ ...outgoing, call });
    if (call && unreportedTokens && !call.tally.reported?.inputTokens)
      call.tally.report({ outputTokens: 0, ...call.tally.reported, inputTokens: unreportedTokens, estimated: true });
  } finally {
    if (kind === "reply") streaming.delete(phase);
    if (!log.life.ended && log.state.requests.some((open) => open.requestId === requestId))
      log.append([{ type: "RequestClosed", requestId, usage: outgoing.spent() }]);
  }
};

function isCapped({ loaded, lineage }: State): boolean {
  return Boolean(loaded.features.release || lineage?.caps?.length);
}

function plan({ id, kind, runtime, inputTokens }: OutgoingRequest, { model, request }: Call): PlannedRequest {
  const { name, prices, contextWindow } = model;
  const bound = maxInputTokens(request, kind === "reply" ? runtime.log.state : undefined);
  const upperBound = Math.max(inputTokens, Math.min(bound, contextWindow));
  const output = billedOutputOf(model, request.settings);
  return {
    requestId: id,
    kind,
    model: { name, prices, contextWindow },
    inputTokens,
    maxInputTokens: upperBound,
    ...output,
  };
}

function costIfCutOff(
  { inputTokens }: OutgoingRequest,
  call: Call | undefined,
): Pick<Desc<"RequestOpened">, "estimate" | "output"> {
  if (!call) return { estimate: { inputTokens, outputTokens: 1, estimated: true } };
  return { estimate: call.tally.seen, output: outputBoundOf(call.model, call.request.settings) };
}

/** Waits until the request is allowed, and returns the call with any lower output limit. Throws if it is refused. */
async function awaitPermission(
  { runtime, phase, signal }: OutgoingRequest,
  call: Call,
  planned: PlannedRequest,
): Promise<Call> {
  for (;;) {
    const { refusal, waitMs, maxOutputTokens } = await permit(runtime, phase, planned);
    signal().throwIfAborted();
    if (refusal !== undefined) throw new RequestRefused(planned.requestId, refusal);
    if (waitMs === undefined) {
      if (maxOutputTokens === undefined) return call;
      const settings = { ...call.request.settings, maxOutputTokens };
      return { ...call, request: { ...call.request, settings, isLimitImposed: true } };
    }
    if (streaming.has(phase)) throw new RequestRefused(planned.requestId, HELD_BY_REPLY);
    await sleep(waitMs, signal());
  }
}

/** Asks this agent's `onBeforeRequest` about a request and then, for a sub-agent, the hooks of each parent. */
export async function permit(runtime: Runtime, phase: Phase, request: PlannedRequest): Promise<Permit> {
  const { state } = runtime.log;
  if (state.paused && !phase.scope.isArrival) return { refusal: PAUSED };
  const given: Permit = {};
  const merge = ({ refusal, waitMs, maxOutputTokens }: Permit): void => {
    if (waitMs !== undefined && !(waitMs >= 0))
      throw new TypeError("onBeforeRequest must give milliseconds as `waitMs`.");
    Object.assign(given, { refusal, waitMs });
    if (maxOutputTokens === undefined) return;
    if (!(maxOutputTokens >= 1)) throw new TypeError("onBeforeRequest must give a `maxOutputTokens` of at least 1.");
    if (maxOutputTokens < (given.maxOutputTokens ?? request.maxOutputTokens ?? Infinity))
      given.maxOutputTokens = Math.floor(maxOutputTokens);
  };
  const isDecided = (): boolean => given.refusal !== undefined || given.waitMs !== undefined;
  await phase.hook("before:request", clone(request), ({ refuse, waitMs, maxOutputTokens }) => {
    merge(refuse === undefined ? { waitMs, maxOutputTokens } : { refusal: `${refuse}` });
    return isDecided() ? "last" : undefined;
  });
  given.refusal ??= phase.stop && (phase.stop.detail ?? REFUSED);
  if (!isDecided() && state.lineage?.asks) {
    const { parent, toolCallId } = state.lineage;
    const asked = { child: runtime.host.conversationId, ...request };
    if (runtime.agent.releases.length > 0) asked.isReserved = true;
    const input = { toolCallId, total: usageSoFar(state), request: asked };
    await runtime.log.commit();
    merge(await phase.scope.life.race(callConversation(runtime, parent, "permit", input)));
  }
  // If a request kept one cap's money while it waited for another's, two requests could wait for each other for ever.
  if (given.waitMs !== undefined) await release(runtime, phase, { ...request, usage: undefined, isWaiting: true });
  return given;
}

/** Has each of the agent's spend caps release what it has reserved for a request. */
export async function release(
  runtime: Runtime,
  phase: Phase,
  { requestId, usage, isWaiting }: Omit<Released, "context">,
): Promise<void> {
  for (const releaseCap of runtime.agent.releases) {
    await phase.run("The release of a reservation", (context) => {
      const released: Released = { requestId, usage, context, isWaiting };
      return releaseCap(released);
    });
  }
}
