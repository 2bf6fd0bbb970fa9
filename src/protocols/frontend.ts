// The code that the AI SDK and AG-UI protocols share. Both clients send their whole history, and only the new part
// becomes a command.
import { ignoring, TurnlogError } from "../common/error.ts";
import { type HttpLimits, MAX_ANSWERS } from "../common/limits.ts";
import type { Input } from "../kernel/commands/command.ts";
import { type MessageInput, StepInput } from "../kernel/events/inputs.ts";
import { parseInput } from "../kernel/events/parse.ts";
import { REDACTED } from "../kernel/events/redaction.ts";
import type { AgentEvent, Desc } from "../kernel/events/schema.ts";
import type { User } from "../kernel/events/values.ts";
import type { PendingCall } from "../kernel/log/calls.ts";
import { isDue } from "../kernel/log/messages.ts";
import { pendingCallsOf } from "../kernel/log/pages.ts";
import type { Receipt } from "../kernel/log/result.ts";
import type { State } from "../kernel/log/state.ts";
import type { ConversationPort, Encoder, StreamOptions } from "./port.ts";
import { notAllowed, type RouteRequest } from "./route.ts";
import type { ShownFiles } from "./shown-files.ts";
import { hasFailed, type Span, shownEvent, spansBefore } from "./spans.ts";

export type Answer = Input<"answer">;

/** What is new in a request, checked as on the native routes. */
export interface Intent {
  /** The id for a turn that does not take its id from a message. It makes the Worker's retries safe. */
  turn: string;
  message?: MessageInput & { id: string };
  /** Answer `message` again, as it is stored or as it is given. */
  again?: "regenerate" | "edit";
  /** Set if the request does not show whether it is an edit, or a message that is resent because no reply arrived. */
  mayBeRepeat?: boolean;
  answers: Answer[];
  /** The app's own fields, for `context.turn.body`. */
  body?: Body;
  /**
   * Set if `authorize` refused the action `answer`. Clients also resend old answers, so only the Durable Object knows
   * whether the refusal matters.
   */
  mayNotAnswer?: boolean;
}

type Body = StepInput["body"];

/** With `links`, files are given by their addresses. `reader` is the id of the user who gets the response. */
export type Streaming = StreamOptions & { links?: boolean; reader: string };

export function bodyOf(fields: Record<string, unknown>, limits: HttpLimits): Body {
  return Object.keys(fields).length > 0 ? parseInput(StepInput, { body: fields }, limits).body : undefined;
}

/** Asks `authorize` whether the user may answer. A refusal is only recorded, because the answers may be old ones. */
export async function authorizeAnswers(
  { conversations }: Pick<RouteRequest, "conversations">,
  conversationId: string,
  intent: Intent,
): Promise<void> {
  if (intent.answers.length > 0 && (await conversations.allows({ action: "answer", conversationId })) === false)
    intent.mayNotAnswer = true;
}

/** The calls that wait for an answer, by id. Those inside a handler or a sub-agent are included. */
export function waitingCalls(state: State): Map<string, PendingCall> {
  return new Map(pendingCallsOf(state).map((call) => [call.id, call]));
}

/** The pending calls that a client is asked to answer now: no more than one request can answer. */
export function callsToAsk(state: State, reader: string): PendingCall[] {
  return pendingCallsOf(state, reader).slice(0, MAX_ANSWERS);
}

export function isKnown(conversation: ConversationPort, messageId: string): boolean {
  return conversation.seqOfTurn(messageId) !== undefined;
}

/** Frontends retry by regenerating, so a message that never arrived is sent for the first time. */
export function submit(
  conversation: ConversationPort,
  message: NonNullable<Intent["message"]>,
  { turn, again, body, mayBeRepeat }: Intent,
  user: User,
): Promise<Receipt> {
  if (!again || !isKnown(conversation, message.id)) return conversation.run("send", { ...message, body }, user);
  // A page that has not reloaded since a redaction resends the old text, which would be stored again as an edit.
  if (mayBeRepeat && !message.content.includes(REDACTED) && isRedacted(conversation, message.id))
    throw new TurnlogError("conflict", "messages: this message has been redacted. Load the history again.");
  const edit = again === "edit" && { attachments: [], ...message };
  return conversation.run("regenerate", { ...edit, id: turn, messageId: message.id, body }, user);
}

function isRedacted(conversation: ConversationPort, messageId: string): boolean {
  for (const { events } of conversation.commitsBefore(conversation.state.seq)) {
    for (const { desc } of events)
      if (desc.type === "UserMessage" && desc.messageId === messageId) return desc.content.includes(REDACTED);
  }
  return false;
}

/**
 * A frontend's "Try again" sends a regenerate request. If the latest reply failed after a tool had run, and it follows
 * the message that `isTarget` accepts, this continues from the tool's result. Otherwise it returns nothing.
 */
export async function retry(
  conversation: ConversationPort,
  { turn: id, body }: Intent,
  user: User,
  isTarget: (before: Span | undefined) => boolean,
): Promise<Receipt | undefined> {
  // The request is a repeat. If the first one was not handled as a retry, its id belongs to another command.
  if (isKnown(conversation, id)) return conversation.run("step", { id, body }, user).catch(ignoring("conflict"));
  const spans = spansBefore(conversation, conversation.state.seq);
  const reply = spans.next().value;
  const hasRunTool = reply?.events.some(({ desc }) => desc.type === "PostToolCall");
  if (!reply || !hasFailed(reply) || !hasRunTool || !isTarget(spans.next().value)) return undefined;
  return conversation.run("step", { id, body }, user);
}

/**
 * Whether a posted message equals the stored one. Files are only counted, because their addresses change in transit.
 */
export function isSameMessage(
  stored: Span | undefined,
  { id, content, attachments = [] }: NonNullable<Intent["message"]>,
): boolean {
  const desc = stored?.first.desc;
  return (
    desc?.type === "UserMessage" &&
    desc.messageId === id &&
    desc.content === content &&
    (desc.attachments ?? []).length === attachments.length
  );
}

/** The outcome of the background call that the message `messageId` reports to the model. */
export function jobOutcome(
  conversation: ConversationPort,
  messageId: string,
  { toolCallId, name }: Pick<JobOutcome, "toolCallId" | "name">,
): JobOutcome {
  // The outcome and the message are in the same commit.
  const [commit] = conversation.commitsBefore(conversation.seqOfTurn(messageId) ?? 0);
  const { desc } =
    commit?.events.find(({ desc }) => desc.type === "ToolCallFinished" && desc.toolCall.id === toolCallId) ?? {};
  if (desc?.type !== "ToolCallFinished") return { toolCallId, name };
  return { toolCallId, name, result: desc.result, error: desc.error, code: desc.code };
}

/** A client keeps its user's messages without an author, so only other users' messages get one. */
export function otherAuthor(author: string | undefined, reader: string | undefined): string | undefined {
  return author === reader ? undefined : author;
}

export type JobOutcome = Pick<Desc<"ToolCallFinished">, "result" | "error" | "code"> & {
  toolCallId: string;
  name: string;
};

/** Stores the answers in one commit. The receipt shows whether a turn has started. */
export async function answerAll(
  conversation: ConversationPort,
  answers: Answer[],
  { turn, body, mayNotAnswer }: Intent,
  user: User,
): Promise<Receipt | undefined> {
  if (answers.length === 0) return undefined;
  if (mayNotAnswer) throw notAllowed("answer");
  const byId = Object.fromEntries(answers.map(({ toolCallId, ...answer }) => [toolCallId, answer]));
  return conversation.run("answerAll", { answers: byId, id: turn, body }, user);
}

/** The turn that the answers started, if any. */
export function turnAfter(receipt: Receipt | undefined): string | undefined {
  return receipt?.pendingCalls || receipt?.startedNoTurn ? undefined : receipt?.turn;
}

/** The turn that runs, or is about to. */
export function runningTurn({ turn, waiting, queue }: State): string | undefined {
  return waiting ? undefined : (turn?.id ?? queue.find((message) => isDue(message, Date.now()))?.messageId);
}

/** JSON has no raw line break, so no text can end its frame or start another. */
export function framesOf(items: readonly object[]): string {
  return items.map((item) => `data: ${JSON.stringify(item)}\n\n`).join("");
}

/** An encoder for one follower. `encode` gets only shown events, and `opening` is sent before the first event. */
export function frontendEncoder(
  conversation: ConversationPort,
  { expand }: ShownFiles,
  opening: readonly object[],
  encode: (event: AgentEvent) => string,
  headers?: Record<string, string>,
): Encoder {
  let unsent = framesOf(opening);
  return {
    headers,
    breaksIfCut: true,
    expand,
    frame({ event }) {
      const shown = shownEvent(conversation, event);
      const text = unsent + (shown ? encode(shown) : "");
      unsent = "";
      return text;
    },
  };
}
