// The parts of the AI SDK's message types that this package reads. They are redeclared so that `ai` stays optional.

import type { PendingCall } from "../kernel/log/calls.ts";

export interface UiPart {
  type: string;
  toolCallId?: string;
  state?: string;
  providerExecuted?: boolean;
  approval?: unknown;
  output?: unknown;
  errorText?: string;
  url?: string;
  mediaType?: string;
  filename?: string;
}

export interface UiMessage {
  id: string;
  role: string;
  metadata?: unknown;
  parts: UiPart[];
}

/**
 * Whether the part has an approval decision, or the outcome of a client-side tool. The server sets `providerExecuted`
 * on an outcome that it has stored.
 */
export function isAnswer({ state, providerExecuted }: UiPart): boolean {
  return state === "approval-responded" || (!providerExecuted && /^output-(available|error)$/.test(state ?? ""));
}

export function isAsking({ state, providerExecuted }: UiPart): boolean {
  return state === "approval-requested" || (state === "input-available" && !providerExecuted);
}

/** Whether a person gave the answer, and so can give another if the server refuses it. */
export function isFromPerson({ type, state }: UiPart): boolean {
  return state === "approval-responded" || type === "tool-question";
}

/** Whether the part is an answer that one of the `pending` calls still waits for. */
export function isAwaited({ toolCallId, state }: UiPart, pending: PendingCall[]): boolean {
  return pending.some(
    ({ id, kind }) => id === toolCallId && (kind === "approval") === (state === "approval-responded"),
  );
}

/** Names an answer. A call can take two: an approval, and then its result. */
export function answerKey({ toolCallId, state }: Omit<UiPart, "type">): string {
  return `${state} ${toolCallId}`;
}

/** Reduces a reply to the answers in its last step. */
export function answersOf({ id, role, parts }: UiMessage): UiMessage {
  const step = parts.slice(parts.findLastIndex(({ type }) => type === "step-start") + 1);
  const answers = step.filter(isAnswer).map(({ type, toolCallId, state, approval, output, errorText }) => ({
    type,
    toolCallId,
    state,
    approval,
    output,
    errorText,
  }));
  return { id, role, parts: answers };
}

/**
 * Replaces the messages from index `from` on with the server's. It keeps the answers that the server does not have yet,
 * and the `late` ones, except those whose keys are in `refused`.
 */
export function withNewest<Message extends UiMessage>(
  shown: Message[],
  from: number,
  newest: Message[],
  refused?: ReadonlyMap<string, UiPart>,
  late: Iterable<UiPart> = [],
): Message[] {
  const given = [...shown.slice(from).flatMap(({ parts }) => parts), ...late].filter(
    (part) => isAnswer(part) && !refused?.has(answerKey(part)),
  );
  const kept = (part: UiPart): UiPart =>
    (isAsking(part) && given.find(({ toolCallId }) => toolCallId === part.toolCallId)) || part;
  return [...shown.slice(0, from), ...newest.map((message) => ({ ...message, parts: message.parts.map(kept) }))];
}
