// What a person can do about an open call: answer it, or cancel it.
import type { VNode } from "preact";
import type { Answer, CallEntry, PendingCall, SuspendedCall } from "turnlog/client";
import { oncePerClick } from "../controls.tsx";
import { formatTime, parseOrKeep } from "../format.ts";
import type { Scope } from "./scope.tsx";

export function CallActions({ call, scope }: { call: CallEntry; scope: Scope }): VNode | null {
  const { pending, suspended, calls } = call;
  const isHeld = calls.some(({ state }) => state === "waiting");
  if (pending) return scope.commands ? <AnswerForm call={pending} scope={scope} /> : null;
  return suspended ? <Job call={suspended} isHeld={isHeld} scope={scope} /> : null;
}

/** A job or a sub-agent that has not finished. `isHeld` says that a call inside it waits for an answer. */
function Job({ call, isHeld, scope }: { call: SuspendedCall; isHeld: boolean; scope: Scope }): VNode {
  const { chat, attempt, commands } = scope;
  return (
    <div class="answer">
      <span title={`It is given up at ${formatTime(call.deadline)}`}>
        {isHeld ? "On hold" : call.child ? "A sub-agent is working" : "Working"}
        {call.background && " in the background"}
      </span>
      {commands && (
        <button type="button" onClick={oncePerClick(() => attempt(() => chat.cancel({ call: call.id })))}>
          Cancel
        </button>
      )}
    </div>
  );
}

function AnswerForm({ call, scope }: { call: PendingCall; scope: Scope }): VNode {
  const answer = (given: Answer): unknown => scope.attempt(() => scope.chat.answer(call.id, given));
  if (call.kind === "approval") {
    return (
      <div class="answer">
        <span>{call.child ? "A sub-agent is waiting" : "Waiting"} for your approval</span>
        <button type="button" onClick={oncePerClick(() => answer({ approved: false }))}>
          Deny
        </button>
        <button type="button" class="primary" onClick={oncePerClick(() => answer({ approved: true }))}>
          Approve
        </button>
      </div>
    );
  }
  return (
    <form
      class="answer"
      onSubmit={(event) => {
        event.preventDefault();
        answer({ result: parseOrKeep(`${new FormData(event.currentTarget).get("result")}`) });
      }}
    >
      <input name="result" aria-label={`Result of ${call.name}`} placeholder="The result, as JSON or text" />
      <button type="submit" class="primary">
        Answer
      </button>
    </form>
  );
}
