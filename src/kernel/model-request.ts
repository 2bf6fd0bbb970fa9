// Every request to a model passes through here: replies, summaries, and the requests that user code makes.

import { TurnlogError } from "../common/error.ts";
import { chain, type Middleware } from "../common/middleware.ts";
import type { Model, ModelRequest } from "../models/model.ts";
import { type Completion, completeWatched, requestTokens } from "../models/request.ts";
import { cutOffUsage, type Tally } from "../models/tally.ts";
import { syncAgentConfig } from "./agent-config.ts";
import type { Context } from "./definition/context.ts";
import type { RequestKind } from "./events/effects.ts";
import type { Usage } from "./events/values.ts";
import type { OpenedRequest } from "./log/state.ts";
import type { Phase, PhaseRuntime } from "./phase/phase.ts";

/** The record of one request, from before it is allowed until its cost is counted. */
export interface OutgoingRequest {
  id: string;
  kind: RequestKind;
  runtime: PhaseRuntime;
  phase: Phase;
  /** Aborts when nobody waits for the reply any more. */
  signal(): AbortSignal;
  /** An estimate. */
  inputTokens: number;
  /** Absent if user code asks its model by itself, as a `summarize` of its own may. */
  call?: { model: Model; request: ModelRequest; tally: Tally };
  /** The cost so far. It is undefined if the request has not been sent, or if the provider refused it. */
  spent(): Usage | undefined;
}

export type RequestMiddleware = Middleware<OutgoingRequest>;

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
  runtime: PhaseRuntime,
  outgoing: Omit<OutgoingRequest, "runtime">,
  send: (outgoing: OutgoingRequest) => Promise<void>,
): Promise<void> {
  return chain(runtime.features.aroundRequest, send)({ ...outgoing, runtime });
}

/** Sends a request that is not for a reply. Its cost is counted when the request ends, or when its turn does. */
export async function sendSideRequest(...[runtime, outgoing, send]: Parameters<typeof sendRequest>): Promise<void> {
  const { log, liveRequests } = runtime;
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
    await sendRequest(runtime, outgoing, send);
  } finally {
    count();
  }
}

/** The estimated cost of a recorded request whose end was never seen, as after a restart. */
export function costOf({ estimate, output, at, isClosed }: OpenedRequest): Usage | undefined {
  return estimate && output && !isClosed ? cutOffUsage(estimate, output, Date.now() - at) : estimate;
}

/** Implements `context.complete`. */
export function completeFor(
  runtime: PhaseRuntime,
  phase: Phase,
  signal: AbortSignal,
  ...[model, given, kind = "other"]: Parameters<Context["complete"]>
): Promise<Completion> {
  const whole: ModelRequest = { tools: [], settings: {}, openFile: runtime.files.openFile, ...given };
  const inputTokens = requestTokens(whole);
  return completeWatched(model, whole, signal, async (call, send) => {
    syncAgentConfig(runtime);
    const outgoing = { id: crypto.randomUUID(), kind, phase, signal: () => signal, inputTokens, call };
    await sendSideRequest(runtime, { ...outgoing, spent: () => call.tally.spent }, (allowed) =>
      send(allowed.call ?? call),
    );
  });
}
