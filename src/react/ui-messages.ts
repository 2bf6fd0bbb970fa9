// As much of the AI SDK's messages as is read here. They are described, and not imported, so that `ai` stays optional.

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

/** A decision, or the outcome of a tool that ran in the page. The server marks an outcome once it has it. */
function isAnswer({ state, providerExecuted }: UiPart): boolean {
  return state === "approval-responded" || (!providerExecuted && /^output-(available|error)$/.test(state ?? ""));
}

function isAsking({ state, providerExecuted }: UiPart): boolean {
  return state === "approval-requested" || (state === "input-available" && !providerExecuted);
}

/** A reply with nothing but the answers of its last step. */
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

/** The server's messages in place of those from `from` on, keeping the answers that are still to be sent. */
export function withNewest<Message extends UiMessage>(shown: Message[], from: number, newest: Message[]): Message[] {
  const given = shown.slice(from).flatMap(({ parts }) => parts.filter(isAnswer));
  const kept = (part: UiPart): UiPart =>
    (isAsking(part) && given.find(({ toolCallId }) => toolCallId === part.toolCallId)) || part;
  return [...shown.slice(0, from), ...newest.map((message) => ({ ...message, parts: message.parts.map(kept) }))];
}
