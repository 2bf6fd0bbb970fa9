// The one way out for every request to a model: replies, summaries, titles, and what user code asks.

import { TurnlogError } from "../common/error.ts";
import { chain, type Middleware } from "../common/middleware.ts";
import type { Model, ModelRequest } from "../models/model.ts";
import { type Completion, completeWatched, requestTokens } from "../models/request.ts";
import { cutOffUsage, type Tally } from "../models/tally.ts";
import { agentConfigEvents } from "./agent-config.ts";
import type { Context } from "./definition/context.ts";
import type { RequestKind } from "./events/effects.ts";
import type { Desc } from "./events/schema.ts";
import type { Usage } from "./events/values.ts";
import type { OpenedRequest } from "./log/state.ts";
import type { Phase, Runtime } from "./phase/phase.ts";

/** The record of one request, from before it is allowed until its cost is counted. */
export interface OutgoingRequest {
  id: string;
  kind: RequestKind;
  runtime: Runtime;
  phase: Phase;
  /** Aborts when nobody waits for the reply any more. */
  signal(): AbortSignal;
  /** An estimate. */
  inputTokens: number;
  /** Absent if user code asks its model by itself, as a `summarize` of its own may. */
  call?: { model: Model; request: ModelRequest; tally: Tally };
  /** What it has cost so far. That is nothing if it has not been sent, or if the provider turned it away. */
  spent(): Usage | undefined;
}

export type RequestMiddleware = Middleware<OutgoingRequest>;

/** A conversation, as far as its requests need it. */
export interface Sender extends Runtime {
  readonly features: { readonly aroundRequest: readonly RequestMiddleware[] };
}

/** Thrown by middleware for a request that may not be made. Its message is for the user. */
export class RequestRefused extends TurnlogError {
  readonly requestId: string;

  constructor(requestId: string, message: string) {
    super("rate_limited", message);
    this.requestId = requestId;
  }
}

/** Passes a request through the middleware to `send`. Whoever calls this appends the event that counts its cost. */
export function sendRequest(
  sender: Sender,
  outgoing: Omit<OutgoingRequest, "runtime">,
  send: (outgoing: OutgoingRequest) => Promise<void>,
): Promise<void> {
  return chain(sender.features.aroundRequest, send)({ ...outgoing, runtime: sender });
}

/** The same for a request that is no reply. Its cost is counted when it ends, or when its turn does. */
export async function sendSideRequest(...[sender, outgoing, send]: Parameters<typeof sendRequest>): Promise<void> {
  const { log, liveRequests } = sender;
  const { id: requestId, phase } = outgoing;
  const count = (): void => {
    phase.requests.delete(count);
    if (!liveRequests.delete(requestId) || log.life.ended) return;
    const usage = outgoing.spent();
    const { id } = phase.scope;
    if (usage || log.state.requests.some((open) => open.requestId === requestId))
      log.append([{ type: "UsageCounted", requestId, usage }], log.state.turn?.id === id ? id : undefined);
  };
  liveRequests.add(requestId);
  phase.requests.add(count);
  try {
    await sendRequest(sender, outgoing, send);
  } finally {
    count();
  }
}

/** What a request has cost if nobody has seen it counted, as after a restart. */
export function costOf({ estimate, output, at, isClosed }: OpenedRequest): Usage | undefined {
  return estimate && output && !isClosed ? cutOffUsage(estimate, output, Date.now() - at) : estimate;
}

/** The event that counts such a request. */
export function cutOff(request: OpenedRequest): Desc<"UsageCounted"> {
  return { type: "UsageCounted", requestId: request.requestId, usage: costOf(request) };
}

/** `context.complete`. */
export function completeFor(
  sender: Sender,
  phase: Phase,
  signal: AbortSignal,
  ...[model, given, kind = "other"]: Parameters<Context["complete"]>
): Promise<Completion> {
  const whole: ModelRequest = { tools: [], settings: {}, openFile: sender.files.openFile, ...given };
  const inputTokens = requestTokens(whole);
  return completeWatched(model, whole, signal, async (call, send) => {
    await sender.register();
    sender.log.append(agentConfigEvents(sender.log.state, sender.agent));
    const outgoing = { id: crypto.randomUUID(), kind, phase, signal: () => signal, inputTokens, call };
    await sendSideRequest(sender, { ...outgoing, spent: () => call.tally.spent }, (allowed) =>
      send(allowed.call ?? call),
    );
  });
}
