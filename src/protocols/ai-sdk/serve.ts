// The Durable Object's handlers for the `useChat` routes.

import { ignoring, TurnlogError } from "../../common/error.ts";
import type { Input } from "../../kernel/commands/command.ts";
import { isStopping } from "../../kernel/events/event.ts";
import type { AgentEvent } from "../../kernel/events/schema.ts";
import type { User } from "../../kernel/events/values.ts";
import { formatCursor, parseCursor } from "../../kernel/log/feed.ts";
import { pendingCallsOf, suspendedCallsOf } from "../../kernel/log/pages.ts";
import type { Receipt } from "../../kernel/log/result.ts";
import { findQueued, statusOf } from "../../kernel/log/state.ts";
import {
  answerAll,
  framesOf,
  frontendEncoder,
  isKnown,
  isSameMessage,
  retry,
  runningTurn,
  type Streaming,
  submit,
  turnAfter,
  waitingCalls,
} from "../frontend.ts";
import { type ConversationPort, type Encoder, type Following, jsonResponse, SSE_HEADERS } from "../port.ts";
import { ShownFiles } from "../shown-files.ts";
import { hasFailed, hasTurn, latestReply, type Span, spansBefore } from "../spans.ts";
import { answerChunk, type Chunk, DONE, messageIdOf, replyId, storeChunk, UI_HEADERS } from "./chunks.ts";
import { readHistory } from "./history.ts";
import type { ChatIntent } from "./request.ts";
import { MessageWriter } from "./writer.ts";

/**
 * What the client needs: the `whole` message, a `replay` of the message and the stores, or only the `rest` that the
 * turn adds.
 */
type Opening = "whole" | "replay" | "rest";

export type AiSdkOp =
  | ({ op: "ai-sdk"; intent: ChatIntent; user: User } & Streaming)
  | ({ op: "ai-sdk-resume" } & Streaming)
  | ({ op: "ai-sdk-follow"; turn: string; opening: Opening } & Streaming)
  | { op: "ai-sdk-history"; query: Input<"state">; links?: boolean; reader: string }
  | { op: "ai-sdk-stop"; messageId: string; user: User };
export type OpOf<Name extends AiSdkOp["op"]> = Extract<AiSdkOp, { op: Name }>;

function completeStream(files: ShownFiles, chunks: Chunk[]): Response {
  return files.respond(framesOf(chunks) + DONE, { ...SSE_HEADERS, ...UI_HEADERS });
}

/**
 * The stream of one turn, as a part of its message. With `after`, the client already has everything up to that cursor.
 */
function followingOf(conversation: ConversationPort, turn: string, opening: Opening, request: Streaming): Following {
  const { links, reader, limits, after, mayPark, watcher } = request;
  const { state } = conversation;
  const files = new ShownFiles(conversation, links);
  const writer = new MessageWriter(conversation, () => files.page());
  const beforeSeq = (conversation.seqOfTurn(turn) ?? 1) - 1;
  const seenSeq = after === undefined ? undefined : parseCursor(after, state).seq;
  const continues = opening === "rest";
  const found = findQueued(state, turn)
    ? undefined
    : latestReply(conversation, seenSeq ?? (continues ? beforeSeq : state.seq));
  const reply = found && (continues || hasTurn(found, turn)) ? found : undefined;
  const events = reply?.events ?? [];
  const earlier = events.flatMap((event) => (event.seq <= beforeSeq ? writer.add(event) : []));
  // Without an id, the client continues the message that it has. It merges metadata, so an earlier error has to be
  // cleared.
  const chunks: Chunk[] = continues
    ? [
        { type: "start", messageMetadata: reply && hasFailed(reply) ? { error: null } : undefined },
        ...(writer.waitedForInnerCalls ? [writer.dropInnerCalls()] : []),
      ]
    : [
        { type: "start", messageId: replyId(reply?.first.turn ?? turn) },
        ...(opening === "replay" ? storeChunks(conversation) : []),
        ...earlier,
      ];
  if (seenSeq !== undefined) for (const event of events) if (event.seq > beforeSeq) writer.add(event);
  const encoder = encoderOf(conversation, files, writer, reader, seenSeq === undefined ? chunks : []);
  return { turn, encoder, limits, after, mayPark, watcher };
}

/**
 * This is a separate function, because a closure in `followingOf` would keep the earlier events in memory for the whole
 * stream.
 */
function encoderOf(
  conversation: ConversationPort,
  files: ShownFiles,
  writer: MessageWriter,
  reader: string,
  opening: Chunk[],
): Encoder {
  const ending = ({ turn }: AgentEvent): string =>
    framesOf(writer.end(conversation.state.lastTurn === turn, reader)) + DONE;
  const encode = (event: AgentEvent): string => framesOf(writer.add(event)) + (isStopping(event) ? ending(event) : "");
  return frontendEncoder(conversation, files, opening, encode, UI_HEADERS);
}

function storeChunks(conversation: ConversationPort): Chunk[] {
  return Object.entries(conversation.publicStores()).map(([name, value]) => storeChunk(name, value));
}

export function send(conversation: ConversationPort, request: OpOf<"ai-sdk">): Promise<Response> {
  const { intent, user, limits } = request;
  return conversation.asSender(limits, async () => {
    if (intent.answers.length > 0 && !intent.message) return answer(conversation, request);
    const { turn } = await begin(conversation, intent, user);
    return followingOf(conversation, turn, intent.replyId === undefined ? "whole" : "rest", request);
  });
}

/** Starts the turn for any request except one that has only answers. */
async function begin(conversation: ConversationPort, intent: ChatIntent, user: User): Promise<Receipt> {
  const { message, redo, turn: id, body } = intent;
  const follows = (messageId: string | undefined) => (before: Span | undefined) =>
    (before && messageIdOf(before.first)) === messageId;
  if (redo) {
    const retried = await retry(conversation, intent, user, follows(redo.after));
    return retried ?? conversation.run("regenerate", { id, messageId: turnToRedo(conversation, redo), body }, user);
  }
  if (!message) {
    // `sendMessage()` with nothing new is a retry too.
    const reply = latestReply(conversation);
    if (!isKnown(conversation, id) && !(reply && hasFailed(reply) && messageIdOf(reply.first) === intent.replyId))
      throw nothingNew();
    return conversation.run("step", { id, body }, user);
  }
  // Submit the answers that came with the message first, or the message would close their calls as unanswered.
  const waiting = waitingCalls(conversation.state);
  const unsent = intent.answers.filter(({ toolCallId }) => waiting.has(toolCallId));
  await answerAll(conversation, unsent, intent, user).catch(ignoring("conflict"));
  const isRepeat = intent.mayBeRepeat && hasReplyToGive(conversation, message.id);
  const repeated = isRepeat && (await conversation.run("send", { ...message, body }, user).catch(ignoring("conflict")));
  const isUnchanged = (before: Span | undefined): boolean =>
    intent.again === "regenerate" ? follows(message.id)(before) : isSameMessage(before, message);
  const retried = !repeated && intent.again && (await retry(conversation, intent, user, isUnchanged));
  return repeated || retried || submit(conversation, message, intent, user);
}

function nothingNew(): TurnlogError {
  return new TurnlogError(
    "invalid_request",
    "messages: the last is neither the user's nor the answer to a call that has waited.",
  );
}

function turnToRedo(conversation: ConversationPort, { after, messageId }: NonNullable<ChatIntent["redo"]>): string {
  if (messageId !== undefined)
    return messageId.startsWith(replyId("")) ? messageId.slice(replyId("").length) : messageId;
  const [reply, before] = spansBefore(conversation, conversation.state.seq);
  if (reply && (before && messageIdOf(before.first)) === after) return reply.first.turn ?? reply.first.id;
  throw new TurnlogError(
    "conflict",
    "messages: the newest reply does not follow the last of these. Load the history again.",
  );
}

async function answer(conversation: ConversationPort, request: OpOf<"ai-sdk">): Promise<Response | Following> {
  const { intent, user, links } = request;
  const answers = intent.answers.filter(({ toolCallId }) => conversation.kindOfWait(toolCallId));
  const receipt = await answerAll(conversation, answers, intent, user);
  if (!receipt) throw nothingNew();
  const turn = turnAfter(receipt);
  if (turn !== undefined) return followingOf(conversation, turn, "rest", request);
  // No turn has started yet. The answers are marked as received, or the client would resend them at once.
  const files = new ShownFiles(conversation, links);
  const writer = new MessageWriter(conversation, () => files.page());
  const ids = new Set(answers.map(({ toolCallId }) => toolCallId));
  const areInner = !conversation.state.calls.some(({ toolCall }) => ids.has(toolCall.id));
  const taken: Chunk[] = areInner
    ? [writer.dropInnerCalls(), ...writer.end(true, user.id)]
    : [...answers.map(answerChunk), { type: "finish", finishReason: "tool-calls" }];
  return completeStream(files, [{ type: "start" }, ...taken]);
}

/** Whether the message's own turn is still to come, or is the latest and has not failed or been cancelled. */
function hasReplyToGive(conversation: ConversationPort, messageId: string): boolean {
  if (findQueued(conversation.state, messageId)) return true;
  const reply = latestReply(conversation);
  return (
    reply?.first.turn === messageId &&
    !reply.events.some(({ desc }) => desc.type === "Failed" || desc.type === "Cancelled")
  );
}

/** The client clears its message and sends no cursor, so the message is replayed from its first turn. */
export async function resume(
  conversation: ConversationPort,
  { after, ...request }: OpOf<"ai-sdk-resume">,
): Promise<Response> {
  await conversation.catchUp();
  const { state } = conversation;
  const seenSeq = after === undefined ? Infinity : parseCursor(after, state).seq;
  const turn = runningTurn(state);
  if (turn !== undefined) return follow(conversation, { ...request, turn, opening: "replay" });
  const needsClientResult = pendingCallsOf(state).some(({ kind }) => kind === "dynamic" || kind === "question");
  const reply = needsClientResult || seenSeq < state.seq ? latestReply(conversation) : undefined;
  if (!reply) return new Response(null, { status: 204 });
  const files = new ShownFiles(conversation, request.links);
  const writer = new MessageWriter(conversation, () => files.page());
  const chunks: Chunk[] = [
    { type: "start", messageId: messageIdOf(reply.first) },
    ...storeChunks(conversation),
    ...reply.events.flatMap((event) => writer.add(event)),
    ...writer.end(true, request.reader),
  ];
  await conversation.durable();
  return completeStream(files, chunks);
}

export async function follow(
  conversation: ConversationPort,
  request: Omit<OpOf<"ai-sdk-follow">, "op">,
): Promise<Response> {
  await conversation.catchUp();
  const following = followingOf(conversation, request.turn, request.opening, request);
  await conversation.durable();
  return conversation.follow(following);
}

export async function history(
  conversation: ConversationPort,
  { query, links, reader }: OpOf<"ai-sdk-history">,
): Promise<Response> {
  await conversation.catchUp();
  const { state } = conversation;
  const status = statusOf(state, Date.now());
  const files = new ShownFiles(conversation, links);
  const page = {
    status,
    ...readHistory(conversation, query, files.page(), reader),
    paused: state.paused,
    title: state.title,
    pendingCalls: pendingCallsOf(state, reader),
    suspendedCalls: suspendedCallsOf(state),
    stores: conversation.publicStores(),
    cursor: formatCursor(state, state),
  };
  await conversation.durable();
  return files.respond(JSON.stringify(page), { "Content-Type": "application/json", "Cache-Control": "no-store" });
}

/**
 * Cancels the reply that has the id `messageId` or that answers that message, whichever of its turns is active. It
 * never cancels a later reply.
 */
export async function stop(
  conversation: ConversationPort,
  { messageId, user }: OpOf<"ai-sdk-stop">,
): Promise<Response> {
  const current = conversation.state.turn ?? conversation.state.waiting;
  const firstTurn = current && latestReply(conversation)?.first.turn;
  const named =
    conversation.state.queue.find((queued) => replyId(queued.messageId) === messageId)?.messageId ?? messageId;
  const isCurrent = firstTurn !== undefined && [firstTurn, replyId(firstTurn)].includes(messageId);
  return jsonResponse(await conversation.run("cancel", { turn: current && isCurrent ? current.id : named }, user));
}
