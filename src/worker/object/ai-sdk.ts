// The object's side of the AI SDK routes.

import { TurnlogError } from "../../common/error.ts";
import { execute } from "../../conversation/commands.ts";
import type { Runner } from "../../conversation/runner.ts";
import { formatCursor, parseCursor } from "../../log/feed.ts";
import { callKey, turnKey } from "../../log/history.ts";
import type { Log } from "../../log/log.ts";
import { pendingCallsOf, storesOf } from "../../log/pages.ts";
import { statusOf } from "../../log/state.ts";
import {
  answerChunk,
  type Chunk,
  DONE,
  MessageWriter,
  replyId,
  storeChunk,
  turnEncoder,
  UI_HEADERS,
} from "../../protocols/ai-sdk/chunks.ts";
import { latestReply, readHistory } from "../../protocols/ai-sdk/history.ts";
import { answerAll, framesOf, ignoreConflict, runningTurn, submit } from "../../protocols/frontend.ts";
import { jsonResponse, type RequestOf, SSE_HEADERS } from "../wire.ts";
import { type Followers, streamTurn } from "./followers.ts";

function wholeStream(chunks: Chunk[]): Response {
  return new Response(framesOf(chunks) + DONE, { headers: { ...SSE_HEADERS, ...UI_HEADERS } });
}

export function runAiSdk(runner: Runner, followers: Followers, request: RequestOf<"ai-sdk">): Promise<Response> {
  const { log } = runner;
  const { intent, user, limits } = request;
  return followers.asSender(limits, async () => {
    if (intent.message) {
      // What the client has answered but not yet sent would otherwise be closed as unanswered.
      const waiting = new Set(pendingCallsOf(log.state).map(({ id }) => id));
      const owed = intent.answers.filter(({ toolCallId }) => waiting.has(toolCallId));
      await answerAll(runner, owed, intent.turn, user).catch(ignoreConflict);
      const isRepeat = intent.mayBeRepeat && hasReplyToGive(log, intent.message.id);
      const attached = isRepeat ? await execute(runner, "send", intent.message, user).catch(ignoreConflict) : undefined;
      const { turn } = attached ?? (await submit(runner, intent.message, intent, user));
      return streamTurn(log, turn, turnEncoder([{ type: "start", messageId: replyId(turn) }]), { limits });
    }
    const answers = intent.answers.filter(({ toolCallId }) => log.find(callKey(toolCallId)) !== undefined);
    const receipt = await answerAll(runner, answers, intent.turn, user);
    if (!receipt) {
      throw new TurnlogError(
        "invalid_request",
        "messages: the last is neither the user's nor the answer to a call that has waited.",
      );
    }
    // With no id, the client goes on with the message that it has.
    if (!receipt.pendingCalls) return streamTurn(log, receipt.turn, turnEncoder([{ type: "start" }]), { limits });
    // Other calls still wait. The answers are marked as taken, or the client would send them again at once.
    return wholeStream([
      { type: "start" },
      ...answers.map(answerChunk),
      { type: "finish", finishReason: "tool-calls" },
    ]);
  });
}

/** Whether the message's own turn is still to come, or is the latest and has not failed or been cancelled. */
function hasReplyToGive(log: Log, messageId: string): boolean {
  if (log.state.queue.some((queued) => queued.messageId === messageId)) return true;
  const reply = latestReply(log);
  return (
    reply?.first.turn === messageId &&
    !reply.events.some(({ desc }) => desc.type === "Failed" || desc.type === "Cancelled")
  );
}

/** The client clears its message and sends no cursor, so the message is replayed from its first turn. */
export async function resumeAiSdk(
  runner: Runner,
  followers: Followers,
  { after, limits }: RequestOf<"ai-sdk-resume">,
): Promise<Response> {
  const { log } = runner;
  runner.advance();
  const seenSeq = after === undefined ? Infinity : parseCursor(after, log.state).seq;
  const turn = runningTurn(log.state);
  const isOwed = turn !== undefined || pendingCallsOf(log.state).some(({ kind }) => kind === "dynamic");
  // A message that is only about to start has no reply yet.
  const mayReplay = turn === log.state.turn?.id && (isOwed || seenSeq < log.state.seq);
  const reply = mayReplay ? latestReply(log) : undefined;
  const firstTurn = reply?.first.turn ?? turn;
  if (firstTurn === undefined) return new Response(null, { status: 204 });

  const writer = new MessageWriter();
  const liveSeq = (turn !== undefined && log.find(turnKey(turn))) || Infinity;
  const opening: Chunk[] = [
    { type: "start", messageId: replyId(firstTurn) },
    ...Object.entries(storesOf(log.state)).map(([name, value]) => storeChunk(name, value)),
    ...(reply?.events ?? []).flatMap((event) => (event.seq < liveSeq ? writer.add(event) : [])),
  ];
  await log.durable();
  if (turn === undefined) return wholeStream([...opening, ...writer.end()]);
  return followers.followTurn(log, turn, turnEncoder(opening, writer), { limits });
}

export async function aiSdkHistory(runner: Runner, { query }: RequestOf<"ai-sdk-history">): Promise<Response> {
  const { log } = runner;
  runner.advance();
  const { state } = log;
  const status = statusOf(state, Date.now());
  const page = { status, ...readHistory(log, query), stores: storesOf(state), cursor: formatCursor(state, state) };
  await log.durable();
  return jsonResponse(page);
}

/** Cancels the reply that `messageId` is or is answered by, in whichever of its turns, and never a later reply. */
export async function stopAiSdk(runner: Runner, { messageId, user }: RequestOf<"ai-sdk-stop">): Promise<Response> {
  const { log } = runner;
  const current = log.state.turn ?? log.state.waiting;
  const firstTurn = current && latestReply(log)?.first.turn;
  const named = log.state.queue.find((queued) => replyId(queued.messageId) === messageId)?.messageId ?? messageId;
  const isCurrent = firstTurn !== undefined && [firstTurn, replyId(firstTurn)].includes(messageId);
  return jsonResponse(await execute(runner, "cancel", { turn: current && isCurrent ? current.id : named }, user));
}
