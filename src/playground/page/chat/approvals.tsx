// The buttons that approve or deny one call, or all the calls that wait.
import type { VNode } from "preact";
import type { PendingCall } from "turnlog/client";
import { oncePerClick } from "../controls.tsx";
import { formatCount, formatList } from "../format.ts";
import type { Scope } from "./scope.tsx";

export function ApprovalButtons({ callId, scope: { chat, attempt } }: { callId: string; scope: Scope }): VNode {
  return <Decision decide={(approved) => attempt(() => chat.answer(callId, { approved }))} />;
}

/** It answers the calls that are on the page at the click, so "Try again" approves no call that has come since. */
export function ApproveAll({ pendingCalls, scope }: { pendingCalls: PendingCall[]; scope: Scope }): VNode | null {
  const calls = pendingCalls.filter(({ kind }) => kind === "approval");
  if (calls.length < 2 || !scope.commands) return null;
  const counts = Array.from(
    Map.groupBy(calls, ({ name }) => name),
    ([name, { length }]) => `${formatCount(length)} × ${name}`,
  );
  const decide = (approved: boolean): unknown =>
    scope.attempt(() => scope.chat.answerAll(Object.fromEntries(calls.map(({ id }) => [id, { approved }]))));
  return (
    <div class="answer all waiting">
      <span>To approve: {formatList(counts)}</span>
      <Decision decide={decide} suffix=" all" />
    </div>
  );
}

function Decision({ decide, suffix }: { decide(approved: boolean): unknown; suffix?: string }): VNode {
  return (
    <div class="decision">
      <button type="button" onClick={oncePerClick(() => decide(false))}>
        Deny{suffix}
      </button>
      <button type="button" class="primary" onClick={oncePerClick(() => decide(true))}>
        Approve{suffix}
      </button>
    </div>
  );
}
