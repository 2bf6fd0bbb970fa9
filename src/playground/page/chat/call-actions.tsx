// What a person can do about an open call: answer it, or cancel it.
import type { VNode } from "preact";
import type { CallEntry, PendingCall, SuspendedCall } from "turnlog/client";
import { oncePerClick } from "../controls.tsx";
import { formatTime, parseOrKeep } from "../format.ts";
import { ApprovalButtons } from "./approvals.tsx";
import { needsPerson } from "./call-looks.tsx";
import { Question } from "./question.tsx";
import type { Scope } from "./scope.tsx";
import { SignInPrompt } from "./sign-in.tsx";

export function CallActions({ call, scope }: { call: CallEntry; scope: Scope }): VNode | null {
  const { pending, suspended } = call;
  if (pending) return <AnswerForm call={pending} scope={scope} />;
  return suspended ? <Job call={suspended} isHeld={needsPerson(call)} scope={scope} /> : null;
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

function AnswerForm({ call, scope }: { call: PendingCall; scope: Scope }): VNode | null {
  const { chat, account } = scope;
  // A sub-agent's calls are answered in the conversation that called it.
  if (!account) return call.message === undefined ? null : <p class="tag">{call.message}</p>;
  switch (call.kind) {
    case "approval":
      return (
        <div class="answer">
          <span>{call.child ? "A sub-agent is waiting" : "Waiting"} for your approval</span>
          <ApprovalButtons callId={call.id} scope={scope} />
        </div>
      );
    case "question":
      return <Question call={call} chat={chat} />;
    case "signIn":
      return <SignInPrompt call={call} chat={chat} account={account} />;
    case "dynamic":
      return <ResultForm call={call} scope={scope} />;
  }
}

function ResultForm({ call, scope: { chat, attempt } }: { call: PendingCall; scope: Scope }): VNode {
  return (
    <form
      class="answer"
      onSubmit={(event) => {
        event.preventDefault();
        const result = parseOrKeep(`${new FormData(event.currentTarget).get("result")}`);
        void attempt(() => chat.answer(call.id, { result }));
      }}
    >
      <input name="result" aria-label={`Result of ${call.name}`} placeholder="The result, as JSON or text" />
      <button type="submit" class="primary">
        Answer
      </button>
    </form>
  );
}
