// The AI SDK's `useChat`: its routes, and how the object serves them.

import * as z from "zod";
import { TurnlogError } from "../../common/error.ts";
import type { Input } from "../../conversation/commands.ts";
import { parsePart, StateQuery } from "../../events/inputs.ts";
import { JsonValue, type User } from "../../events/values.ts";
import { formatCursor, parseCursor } from "../../log/feed.ts";
import { pendingCallsOf } from "../../log/pages.ts";
import { statusOf } from "../../log/state.ts";
import { answerAll, framesOf, type Intent, ignoreConflict, runningTurn, submit } from "../frontend.ts";
import { type ConversationPort, jsonResponse, SSE_HEADERS, type StreamLimits } from "../port.ts";
import { AFTER, BEFORE, LIMIT, type Protocol, writing } from "../route.ts";
import { FILES, ShownFiles, wantsLinks } from "../shown-files.ts";
import {
  answerChunk,
  type Chunk,
  DONE,
  MessageWriter,
  replyId,
  storeChunk,
  turnEncoder,
  UI_HEADERS,
} from "./chunks.ts";
import { latestReply, readHistory } from "./history.ts";
import { AiSdkInput, PostedMessage, readRequest, StopInput } from "./request.ts";

type AiSdkOp =
  | { op: "ai-sdk"; intent: Intent; user: User; limits: StreamLimits; links?: boolean }
  | { op: "ai-sdk-resume"; after?: string; limits: StreamLimits; links?: boolean }
  | { op: "ai-sdk-history"; query: Input<"state">; links?: boolean }
  | { op: "ai-sdk-stop"; messageId: string; user: User };
type OpOf<Name extends AiSdkOp["op"]> = Extract<AiSdkOp, { op: Name }>;

const FRAME = "a chunk of the AI SDK's UI message stream";

export const aiSdk: Protocol<AiSdkOp, "AiSdkInput" | "StopInput" | "UiMessage" | "UiHistory"> = {
  routes: [
    {
      method: "POST",
      path: "/ai-sdk",
      operationId: "aiSdkSend",
      summary: "Run a turn for useChat",
      parameters: [FILES],
      body: "AiSdkInput",
      keptMessages: 2,
      stream: FRAME,
      read(request) {
        const { conversationId, intent } = readRequest(request.json, request.limits);
        const op: AiSdkOp = {
          op: "ai-sdk",
          intent,
          user: request.user,
          limits: request.streamOptions.limits,
          links: wantsLinks(request),
        };
        return {
          needs: [intent.message ? writing(conversationId, intent.message) : { action: "answer", conversationId }],
          isLimited: true,
          run: () => request.remote(conversationId).fetch(op),
        };
      },
    },
    {
      method: "GET",
      path: "/ai-sdk/:id",
      operationId: "aiSdkHistory",
      summary: "Read UIMessages",
      parameters: [LIMIT, BEFORE, FILES],
      json: "UiHistory",
      read(request) {
        const query = request.query(StateQuery, "before");
        return {
          needs: request.needs("read"),
          run: () => request.remote().fetch({ op: "ai-sdk-history", query, links: wantsLinks(request) }),
        };
      },
    },
    {
      method: "GET",
      path: "/ai-sdk/:id/stream",
      operationId: "aiSdkResume",
      summary: "Replay and follow the newest reply",
      parameters: [AFTER, FILES],
      stream: FRAME,
      empty: "There is nothing to resume.",
      read(request) {
        const { after, limits } = request.streamOptions;
        return {
          needs: request.needs("read"),
          run: () => request.remote().fetch({ op: "ai-sdk-resume", after, limits, links: wantsLinks(request) }),
        };
      },
    },
    {
      method: "POST",
      path: "/ai-sdk/:id/stop",
      operationId: "aiSdkStop",
      summary: "Cancel one reply",
      body: "StopInput",
      json: "Cancelled",
      read(request) {
        const { messageId } = parsePart(StopInput, request.json ?? {});
        return {
          needs: request.needs("write"),
          run: () => request.remote().fetch({ op: "ai-sdk-stop", messageId, user: request.user }),
        };
      },
    },
  ],
  schemas() {
    const values = z.record(z.string(), JsonValue);
    const UiMessage = PostedMessage.unwrap().extend({ metadata: values.optional() });
    const UiHistory = z.object({
      status: z.enum(["idle", "running", "waiting"]),
      messages: z.array(UiMessage),
      before: z.string().optional(),
      stores: values,
      cursor: z.string(),
    });
    return { AiSdkInput, StopInput, UiMessage, UiHistory };
  },
  ops: ["ai-sdk", "ai-sdk-resume", "ai-sdk-history", "ai-sdk-stop"],
  serve(conversation, request) {
    switch (request.op) {
      case "ai-sdk":
        return send(conversation, request);
      case "ai-sdk-resume":
        return resume(conversation, request);
      case "ai-sdk-history":
        return history(conversation, request);
      case "ai-sdk-stop":
        return stop(conversation, request);
    }
  },
};

function wholeStream(files: ShownFiles, chunks: Chunk[]): Response {
  return files.respond(framesOf(chunks) + DONE, { ...SSE_HEADERS, ...UI_HEADERS });
}

function send(conversation: ConversationPort, request: OpOf<"ai-sdk">): Promise<Response> {
  const { intent, user, limits, links } = request;
  const files = new ShownFiles(conversation, links);
  return conversation.asSender(limits, async () => {
    if (intent.message) {
      // What the client has answered but not yet sent would otherwise be closed as unanswered.
      const waiting = new Set(pendingCallsOf(conversation.state).map(({ id }) => id));
      const owed = intent.answers.filter(({ toolCallId }) => waiting.has(toolCallId));
      await answerAll(conversation, owed, intent.turn, user).catch(ignoreConflict);
      const isRepeat = intent.mayBeRepeat && hasReplyToGive(conversation, intent.message.id);
      const attached = isRepeat
        ? await conversation.run("send", intent.message, user).catch(ignoreConflict)
        : undefined;
      const { turn } = attached ?? (await submit(conversation, intent.message, intent, user));
      return { turn, encoder: turnEncoder(conversation, files, [{ type: "start", messageId: replyId(turn) }]), limits };
    }
    const answers = intent.answers.filter(({ toolCallId }) => conversation.hasWaited(toolCallId));
    const receipt = await answerAll(conversation, answers, intent.turn, user);
    if (!receipt) {
      throw new TurnlogError(
        "invalid_request",
        "messages: the last is neither the user's nor the answer to a call that has waited.",
      );
    }
    // With no id, the client goes on with the message that it has.
    if (!receipt.pendingCalls)
      return { turn: receipt.turn, encoder: turnEncoder(conversation, files, [{ type: "start" }]), limits };
    // Other calls still wait. The answers are marked as taken, or the client would send them again at once.
    return wholeStream(files, [
      { type: "start" },
      ...answers.map(answerChunk),
      { type: "finish", finishReason: "tool-calls" },
    ]);
  });
}

/** Whether the message's own turn is still to come, or is the latest and has not failed or been cancelled. */
function hasReplyToGive(conversation: ConversationPort, messageId: string): boolean {
  if (conversation.state.queue.some((queued) => queued.messageId === messageId)) return true;
  const reply = latestReply(conversation);
  return (
    reply?.first.turn === messageId &&
    !reply.events.some(({ desc }) => desc.type === "Failed" || desc.type === "Cancelled")
  );
}

/** The client clears its message and sends no cursor, so the message is replayed from its first turn. */
async function resume(
  conversation: ConversationPort,
  { after, limits, links }: OpOf<"ai-sdk-resume">,
): Promise<Response> {
  await conversation.catchUp();
  const seenSeq = after === undefined ? Infinity : parseCursor(after, conversation.state).seq;
  const turn = runningTurn(conversation.state);
  const isOwed = turn !== undefined || pendingCallsOf(conversation.state).some(({ kind }) => kind === "dynamic");
  // A message that is only about to start has no reply yet.
  const mayReplay = turn === conversation.state.turn?.id && (isOwed || seenSeq < conversation.state.seq);
  const reply = mayReplay ? latestReply(conversation) : undefined;
  const firstTurn = reply?.first.turn ?? turn;
  if (firstTurn === undefined) return new Response(null, { status: 204 });

  const files = new ShownFiles(conversation, links);
  const writer = new MessageWriter(() => files.page());
  const liveSeq = (turn !== undefined && conversation.seqOfTurn(turn)) || Infinity;
  const opening: Chunk[] = [
    { type: "start", messageId: replyId(firstTurn) },
    ...Object.entries(conversation.publicStores()).map(([name, value]) => storeChunk(name, value)),
    ...(reply?.events ?? []).flatMap((event) => (event.seq < liveSeq ? writer.add(event) : [])),
  ];
  await conversation.durable();
  if (turn === undefined) return wholeStream(files, [...opening, ...writer.end()]);
  return conversation.follow({ turn, encoder: turnEncoder(conversation, files, opening, writer), limits });
}

async function history(conversation: ConversationPort, { query, links }: OpOf<"ai-sdk-history">): Promise<Response> {
  await conversation.catchUp();
  const { state } = conversation;
  const status = statusOf(state, Date.now());
  const files = new ShownFiles(conversation, links);
  const page = {
    status,
    ...readHistory(conversation, query, files.page()),
    stores: conversation.publicStores(),
    cursor: formatCursor(state, state),
  };
  await conversation.durable();
  return files.respond(JSON.stringify(page), { "Content-Type": "application/json", "Cache-Control": "no-store" });
}

/** Cancels the reply that `messageId` is or is answered by, in whichever of its turns, and never a later reply. */
async function stop(conversation: ConversationPort, { messageId, user }: OpOf<"ai-sdk-stop">): Promise<Response> {
  const current = conversation.state.turn ?? conversation.state.waiting;
  const firstTurn = current && latestReply(conversation)?.first.turn;
  const named =
    conversation.state.queue.find((queued) => replyId(queued.messageId) === messageId)?.messageId ?? messageId;
  const isCurrent = firstTurn !== undefined && [firstTurn, replyId(firstTurn)].includes(messageId);
  return jsonResponse(await conversation.run("cancel", { turn: current && isCurrent ? current.id : named }, user));
}
