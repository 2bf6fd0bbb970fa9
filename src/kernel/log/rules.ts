// The rules that every log keeps. Each append asserts them, and `checkLog` does for a whole log.

import type { StoredEvent } from "../events/schema.ts";
import { callsInside, canContinue } from "./nested.ts";
import {
  type CallState,
  findCall,
  findJob,
  findPending,
  findQueued,
  jobAtWork,
  type State,
  takesReport,
} from "./state.ts";

/** Throws unless `event` may follow `previous`, the last event that `state` has folded. */
export function assertRules(state: State, event: StoredEvent, previous: StoredEvent | undefined): void {
  const { desc, turn } = event;
  const must = (holds: boolean, rule: string): void => assertRule(event, holds, rule);
  const isRunning = turn !== undefined && turn === state.turn?.id;
  const isQueued = (id: string): boolean => findQueued(state, id) !== undefined;
  const isOpen = (call: CallState | undefined): boolean => call !== undefined && call.resultSeq === undefined;
  const isInMemory = (call: CallState | undefined): boolean => isOpen(call) && !!call?.started && !call.released;
  switch (desc.type) {
    case "MessageQueued":
      must(!isQueued(desc.messageId), "a message is queued once");
      return;
    case "MessageUnqueued":
    case "MessageRescheduled":
      must(isQueued(desc.messageId), "only a queued message is unqueued or moved");
      return;
    case "PreConversation":
      must(!state.turn, "one turn runs at a time");
      must(canContinue(state), "no turn starts while a call waits, unless a nested call can go on");
      return;
    case "AssistantMessage":
    case "TokenCounted":
      must(
        "appended" in desc ? !state.turn : isRunning,
        "a reply belongs to the running turn, or is appended between turns",
      );
      must(!state.calls.some(isOpen), "every call has its result first");
      return;
    case "UserMessage":
    case "Diagnostics":
    case "Rewound":
      must(!state.calls.some(isOpen), "every call has its result first");
      return;
    case "PreToolCall":
    case "ToolCallPending":
      if ("via" in desc && desc.via)
        must(jobAtWork(state, desc.via) !== undefined, "only a job that is at work has calls that wait inside it");
      else must(isRunning && isOpen(findCall(state, desc.toolCall.id)), "only an open call starts or waits");
      return;
    case "ToolCallRequested":
      must(!findCall(state, desc.toolCall.id), "a nested call is requested once");
      must(isRunning && isInMemory(findCall(state, desc.parent)), "only a running handler makes a nested call");
      return;
    case "HandlerReleased":
      must(isRunning && isInMemory(findCall(state, desc.toolCallId)), "only a running handler is released");
      return;
    case "HandlerResumed":
      must(isRunning && findCall(state, desc.toolCallId)?.released !== undefined, "only a released handler resumes");
      return;
    case "ToolCallSuspended":
      must(isRunning && isOpen(findCall(state, desc.toolCallId)), "only an open call is suspended");
      must(!findJob(state, desc.toolCallId), "a call is suspended once");
      return;
    case "ToolCallReported":
      must(takesReport(state, desc.toolCallId), "a call that is at work has one report");
      return;
    case "ToolCallFinished":
      must(findJob(state, desc.toolCall.id)?.background === true, "a background call has one outcome");
      return;
    case "ToolCallAnswered":
      must(findPending(state, desc.toolCallId) !== undefined, "only a call that waits is answered");
      return;
    case "PostToolCall":
      must(isOpen(findCall(state, desc.toolCall.id)), "a call has one result");
      must(findCall(state, desc.toolCall.id)?.parent === desc.parent, "a result names the call's parent");
      must(
        !findCall(state, desc.toolCall.id)?.nesting || callsInside(state, desc.toolCall.id).length === 0,
        "nested calls end before their parent",
      );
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
