// The rules that every log keeps. Each append asserts them, and `checkLog` does for a whole log.

import type { StoredEvent } from "../events/schema.ts";
import { type CallState, findCall, type State } from "./state.ts";

/** Throws unless `event` may follow `previous`, the last event that `state` has folded. */
export function assertRules(state: State, event: StoredEvent, previous: StoredEvent | undefined): void {
  const { desc, turn } = event;
  const must = (holds: boolean, rule: string): void => assertRule(event, holds, rule);
  const isRunning = turn !== undefined && turn === state.turn?.id;
  const isQueued = (id: string): boolean => state.queue.some(({ messageId }) => messageId === id);
  const isOpen = (call: CallState | undefined): boolean => call !== undefined && call.resultSeq === undefined;
  switch (desc.type) {
    case "MessageQueued":
      must(!isQueued(desc.messageId), "a message is queued once");
      return;
    case "MessageUnqueued":
      must(isQueued(desc.messageId), "only a queued message is unqueued");
      return;
    case "PreConversation":
      must(!state.turn, "one turn runs at a time");
      must(!state.calls.some(({ pending }) => pending), "no turn starts while a call waits");
      return;
    case "AssistantMessage":
    case "TokenCounted":
      must(isRunning, "a reply belongs to the running turn");
      must(!state.calls.some(isOpen), "every call has its result first");
      return;
    case "UserMessage":
    case "Diagnostics":
    case "Rewound":
      must(!state.calls.some(isOpen), "every call has its result first");
      return;
    case "PreToolCall":
    case "ToolCallPending":
      must(isRunning && isOpen(findCall(state, desc.toolCall.id)), "only an open call starts or waits");
      return;
    case "ToolCallAnswered":
      must(findCall(state, desc.toolCallId)?.pending !== undefined, "only a call that waits is answered");
      return;
    case "PostToolCall":
      must(isOpen(findCall(state, desc.toolCall.id)), "a call has one result");
      return;
    case "PostConversation":
    case "Failed": {
      const isWithdrawn = previous?.desc.type === "MessageUnqueued" && previous.desc.messageId === turn;
      must(isRunning || isWithdrawn, "a stopping event ends the running turn, or a message that is withdrawn");
      const waits = desc.type === "PostConversation" && desc.reason === "waiting";
      must(
        !isRunning || waits === state.calls.some(isOpen),
        "a turn leaves calls open exactly when it ends as waiting",
      );
      return;
    }
    default:
  }
}

export function assertRule({ seq, desc }: StoredEvent, holds: boolean, rule: string): void {
  if (!holds) throw new Error(`Event ${seq} (${desc.type}) breaks a rule of the log: ${rule}.`);
}
