// The events that close a turn or its calls, whichever way it ends.
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import type { Desc } from "../../events/schema.ts";
import type { ErrorInfo, ToolCall, Usage } from "../../events/values.ts";
import { callKey } from "../../log/history.ts";
import type { Log } from "../../log/log.ts";
import { type Call, openCalls } from "../../log/state.ts";
import { ModelError } from "../../models/model.ts";
import type { Runner } from "../runner.ts";

export type Ending =
  | (Omit<Desc<"PostConversation">, "type" | "usage"> & { pending?: Desc<"ToolCallPending">[] })
  | { reason: "failed"; error: ErrorInfo; cause?: string };

export type CallError = Required<Pick<Desc<"PostToolCall">, "error" | "code">> & { cause?: string };

export const OUTCOME_UNKNOWN: CallError = {
  code: "outcome_unknown",
  error: "The call was interrupted, outcome unknown: it may or may not have taken effect.",
};

/** Only errors that were written to be shown are shown. Any other exception's text stays private. */
export function failure(error: unknown): Ending {
  if (error instanceof ModelError || error instanceof TurnlogError) {
    const cause = error instanceof ModelError ? error.detail : undefined;
    return { reason: "failed", error: { code: error.code, message: error.message }, cause };
  }
  const message = "The agent's code threw an exception. The server's log has the cause.";
  return { reason: "failed", error: { code: "internal", message }, cause: describeCause(error) };
}

export function errorResult(toolCall: ToolCall, failed: CallError): Desc<"PostToolCall"> {
  return { type: "PostToolCall", toolCall, ...failed, rendered: `Error: ${failed.error}` };
}

/** Gives every open call its result, without which a provider refuses the history for good. */
export function closeCalls(log: Log, turn: string | undefined, why: string): void {
  for (const call of openCalls(log.state)) {
    log.stage(errorResult(call.started ?? call.toolCall, closedAs(call, why)), { turn });
  }
}

function closedAs({ started, pending, supplied }: Call, why: string): CallError {
  if (started) return OUTCOME_UNKNOWN;
  // The answer has not passed `onToolCall`, so the model may not read it.
  if (supplied)
    return { code: "outcome_unknown", error: `The call was answered, but the answer was not used: ${why}.` };
  return { code: "not_run", error: `The call ${pending ? "went unanswered and " : ""}was not run: ${why}.` };
}

export function stageStopping({ log, host }: Runner, turn: string, ending: Ending, usage: Usage): void {
  if (ending.reason === "failed") {
    const { error, cause } = ending;
    const { seq } = log.stage({ type: "Failed", error, usage, cause }, { turn });
    report("turn_failed", { owner: host.owner, conversationId: host.conversationId, turn, seq, ...error, cause });
    return;
  }
  const { pending = [], ...fields } = ending;
  for (const desc of pending) log.stage(desc, { turn, key: callKey(desc.toolCall.id) });
  log.stage({ type: "PostConversation", ...fields, usage }, { turn });
}
