// The events that close a turn and its calls, whichever way the turn ends.

import { describeCause, isErrorCode, report, TurnlogError } from "../common/error.ts";
import type { Lifetime } from "../common/lifetime.ts";
import { ModelError } from "../models/model.ts";
import type { Desc } from "./events/schema.ts";
import { NO_USAGE, type ToolCall, type Usage } from "./events/values.ts";
import type { PlacedEvent } from "./log/log.ts";
import { callsInside } from "./log/nested.ts";
import { type CallState, findJob, findPending, openCalls, type Queued, type State } from "./log/state.ts";

export type TurnEnd =
  | (Omit<Desc<"PostConversation">, "type" | "usage"> & { pending?: Desc<"ToolCallPending">[] })
  | ({ reason: "failed" } & Omit<Desc<"Failed">, "type" | "usage">);

/** What `context.signal` aborts with, and what is thrown at code that goes on after its turn was cut short. */
export class Interrupt extends Error {
  override readonly name = "AbortError";
  readonly ending: TurnEnd;

  constructor(ending: TurnEnd) {
    super(`The turn ${ending.reason === "failed" ? "failed" : `was ${ending.reason}`}.`);
    this.ending = ending;
  }
}

/** The ending that cut a lifetime short. There is none if the lifetime ended because the whole conversation closed. */
export function interruptionOf({ reason }: Lifetime): TurnEnd | undefined {
  return reason instanceof Interrupt ? reason.ending : undefined;
}

export type CallError = Required<Pick<Desc<"PostToolCall">, "error" | "code">> & { cause?: string };

export const MAY_HAVE_HAPPENED = "It may or may not have taken effect.";
/** The `detail` of a turn that ends because the conversation is paused. */
export const PAUSED = "The conversation is paused.";

export const OUTCOME_UNKNOWN: CallError = {
  code: "outcome_unknown",
  error: "The call was interrupted, outcome unknown: it may or may not have taken effect.",
};

/** The ending for a thrown error. Only errors that were written for users are shown, and any other's text stays private. */
export function failure(error: unknown): TurnEnd {
  if (error instanceof ModelError || error instanceof TurnlogError) {
    const cause = error instanceof ModelError ? error.detail : undefined;
    return { reason: "failed", error: { code: `${error.code}`, message: `${error.message}` }, cause };
  }
  const message = "The agent's code threw an exception. The server's log has the cause.";
  return { reason: "failed", error: { code: "internal", message }, cause: describeCause(error) };
}

/** The error to throw for a failure in a request that has no turn. */
export function errorOf({ error, cause }: Extract<TurnEnd, { reason: "failed" }>): TurnlogError {
  report("request_failed", { ...error, cause });
  return new TurnlogError(isErrorCode(error.code) ? error.code : "internal", error.message);
}

export function errorResult(toolCall: ToolCall, failed: CallError): Desc<"PostToolCall"> {
  return { type: "PostToolCall", toolCall, ...failed, rendered: `Error: ${failed.error}` };
}

/** A call's result with its `parent`. If the call failed, the model also reads which side effects its nested calls had. */
export function resultIn({ parent, nesting }: CallState, result: Desc<"PostToolCall">): Desc<"PostToolCall"> {
  if (result.error === undefined || !nesting?.effects.length) return { ...result, parent };
  const lines = nesting.effects.map(({ text, outcome }) => `- ${text}: ${outcome ?? "outcome unknown"}`);
  if (nesting.unlistedEffects > 0) lines.push(`- and ${nesting.unlistedEffects} more`);
  const rendered = [result.rendered, "It had already made these calls with side effects:", ...lines].join("\n");
  return { ...result, parent, rendered };
}

/**
 * A result for every open call or, with `parentId`, for those inside that call. A provider refuses a history in which a
 * call has no result. A nested call ends before the call that made it.
 */
export function closedCallEvents(state: State, why: string, parentId?: string): Desc<"PostToolCall">[] {
  return (parentId === undefined ? openCalls(state) : callsInside(state, parentId)).flatMap((call) => [
    ...(call.nesting ? closedCallEvents(state, why, call.toolCall.id) : []),
    resultIn(call, errorResult(call.started ?? call.toolCall, closedAs(state, call, why))),
  ]);
}

function closedAs(state: State, { toolCall, started, supplied, released }: CallState, why: string): CallError {
  if (released) return { code: "cancelled", error: `The call was given up while it waited: ${why}.` };
  const job = findJob(state, toolCall.id);
  const pending = findPending(state, toolCall.id);
  if (job && job.reportSeq === undefined)
    return { code: "cancelled", error: `The call was given up: ${why}. ${MAY_HAVE_HAPPENED}` };
  if (started && !job) return OUTCOME_UNKNOWN;
  // The answer has not passed `onToolCall`, so the model may not read it.
  if (supplied || job)
    return { code: "outcome_unknown", error: `The call was answered, but the answer was not used: ${why}.` };
  return { code: "not_run", error: `The call ${pending ? "went unanswered and " : ""}was not run: ${why}.` };
}

export function stoppingEvents(turn: string, ending: TurnEnd, usage: Usage): PlacedEvent[] {
  if (ending.reason === "failed") {
    const { reason: _reason, ...failed } = ending;
    return [{ turn, desc: { type: "Failed", ...failed, usage } }];
  }
  const { pending = [], ...fields } = ending;
  const waiting = pending.map((desc) => ({ turn, desc }));
  return [...waiting, { turn, desc: { type: "PostConversation", ...fields, usage } }];
}

/**
 * Takes a message out of the queue, and ends its turn before that has started. A notice has no turn to end.
 * With `isUndone`, the agent may schedule a message with the same id again.
 */
export function withdrawalEvents(
  { messageId, kind }: Pick<Queued, "messageId" | "kind">,
  ending: TurnEnd,
  isUndone?: boolean,
): PlacedEvent[] {
  const desc = { type: "MessageUnqueued", messageId, withdrawn: true, undone: isUndone || undefined } as const;
  if (kind === "diagnostics") return [{ turn: undefined, desc }];
  return [{ turn: messageId, desc }, ...stoppingEvents(messageId, ending, NO_USAGE)];
}

/** A `catch` handler for hooks that run after their turn has ended. There `stopSync` only leaves the hook, and is no failure. */
export function unlessStopped(life: Lifetime): (error: unknown) => void {
  return (error) => {
    if (interruptionOf(life)?.reason !== "stopped") throw error;
  };
}
