// The AG-UI route, and the Durable Object's handlers for it.

import { ignoring, TurnlogError } from "../../common/error.ts";
import { MAX_ANSWERS } from "../../common/limits.ts";
import type { ErrorInfo, User } from "../../kernel/events/values.ts";
import type { Receipt } from "../../kernel/log/result.ts";
import { findCall, findQueued, pendingOf } from "../../kernel/log/state.ts";
import {
  answerAll,
  authorizeAnswers,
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
import { type ConversationPort, type Encoder, type Following, SSE_HEADERS } from "../port.ts";
import { type Access, notAllowed, type Protocol, writing } from "../route.ts";
import { FILES, ShownFiles, wantsLinks } from "../shown-files.ts";
import { bodyWith, withoutStores } from "./client-data.ts";
import { AgUiInput, answerOf, hasNewInput, type RunIntent, readRequest } from "./request.ts";
import { RunWriter } from "./run.ts";

type RunOp = { op: "ag-ui"; intent: RunIntent; user: User } & Streaming;
/** The rest of a run whose turn slept or was queued. */
type FollowOp = { op: "ag-ui-follow"; turn: string; threadId: string; runId: string } & Streaming;
type AgUiOp = RunOp | FollowOp;

export const agUi: Protocol<AgUiOp, "AgUiInput"> = {
  routes: [
    {
      method: "POST",
      path: "/ag-ui",
      operationId: "agUiRun",
      summary: "Run a turn for an AG-UI client",
      parameters: [FILES],
      body: "AgUiInput",
      // Keep one message more than the limit, so that a request with too many new messages can be detected.
      keptMessages: MAX_ANSWERS + 1,
      stream: "an AG-UI event",
      read(request) {
        const intent = readRequest(request.json, request.limits);
        const { threadId: conversationId, runId, message, resume } = intent;
        const streaming = { limits: request.streamOptions.limits, links: wantsLinks(request), reader: request.user.id };
        const again = (turn: string): FollowOp => ({
          op: "ag-ui-follow",
          turn,
          threadId: conversationId,
          runId,
          breaksIfCut: true,
          ...streaming,
        });
        // Any run's response may include the history, so every run needs read access.
        const needs: Access[] = [{ action: "read", conversationId }];
        if (message) needs.push(writing(conversationId, message));
        if (resume.length > 0) needs.push({ action: "answer", conversationId });
        const run = async (): Promise<Response> => {
          if (resume.length === 0) await authorizeAnswers(request, conversationId, intent);
          return request
            .remote(conversationId)
            .wait({ op: "ag-ui", intent, user: request.user, breaksIfCut: true, ...streaming }, again);
        };
        return { needs, isLimited: hasNewInput(intent), run };
      },
    },
  ],
  schemas: () => ({ AgUiInput }),
  ops: ["ag-ui", "ag-ui-follow"],
  async serve(conversation, request) {
    if (request.op === "ag-ui-follow") return follow(conversation, request);
    if (hasNewInput(request.intent))
      return conversation.asSender(request.limits, () => startRun(conversation, request));
    // A run with no new input gets the history, and then the running turn or the pending calls.
    const run = await startRun(conversation, request);
    return run instanceof Response ? run : conversation.follow(run);
  },
};

function completeStream(files: ShownFiles, events: object[]): Response {
  return files.respond(framesOf(events), SSE_HEADERS);
}

/**
 * This is a separate function, because a closure in the handler would keep the request and its files in memory for the
 * whole stream.
 */
function encoderOf(conversation: ConversationPort, files: ShownFiles, writer: RunWriter, opening: object[]): Encoder {
  return frontendEncoder(conversation, files, opening, (event) => framesOf(writer.add(event)));
}

async function follow(
  conversation: ConversationPort,
  { threadId, runId, reader, links, ...request }: FollowOp,
): Promise<Response> {
  const files = new ShownFiles(conversation, links);
  await conversation.catchUp();
  const { turn, after } = request;
  // Without `after`, the turn was already asleep when the run began, and the client has received nothing yet.
  const stores = after === undefined ? await conversation.initialStores() : {};
  const writer = new RunWriter(conversation, files, { threadId, runId, reader }, stores, []);
  const opening = after === undefined ? writer.start(turn, findQueued(conversation.state, turn) ? "later" : "now") : [];
  if (after !== undefined) writer.resume();
  await conversation.durable();
  return conversation.follow({ ...request, encoder: encoderOf(conversation, files, writer, opening) });
}

/** Executes the run's answers and message. Returns the whole response, or the turn to stream. */
async function startRun(
  conversation: ConversationPort,
  { intent: posted, user, limits, links, mayPark }: RunOp,
): Promise<Response | Following> {
  const { threadId, runId, message } = posted;
  const files = new ShownFiles(conversation, links);
  await conversation.catchUp();
  const initialStores = await conversation.initialStores();
  const data = posted.data && withoutStores(posted.data, { ...initialStores, ...conversation.publicStores() });
  const intent = data ? { ...posted, body: bodyWith(posted.body, data) } : posted;
  // Answers that bring no `forwardedProps` keep those of the turn that waits.
  const answerBody = data && !posted.body ? bodyWith(conversation.state.waiting?.body, data) : intent.body;
  const startSeq = conversation.state.seq;
  const waiting = waitingCalls(conversation.state);
  if (intent.mayNotAnswer && intent.answers.some(({ toolCallId }) => waiting.has(toolCallId)))
    throw notAllowed("answer");
  let answered: Answered;
  try {
    answered = await answer(conversation, { ...intent, body: answerBody }, user);
  } catch (error) {
    // The protocol requires an invalid `resume` to be reported inside a run.
    return completeStream(files, [
      { type: "RUN_STARTED", threadId, runId },
      { type: "RUN_ERROR", ...refusalOf(error) },
    ]);
  }
  const { receipt, cancelled, supplied = [] } = answered;
  const continued = turnAfter(receipt);
  conversation.assertOpen();
  const isBehind = cancelled || runningTurn(conversation.state) !== undefined;
  const isRepeat = message && !intent.again && isKnown(conversation, message.id);
  const refusals: object[] = [];
  const refused = (error: unknown): undefined => {
    // The client may be resending a message from our snapshot, which a hook or an edit has changed since it was first
    // sent.
    if (isRepeat) return ignoring("conflict")(error);
    if (!receipt && !cancelled) throw error;
    // The answers are already stored, so the run has to continue and report their outcome.
    refusals.push({ type: "CUSTOM", name: "MessageRefused", value: refusalOf(error) });
    return undefined;
  };
  const isNewMessage = message && !((receipt || cancelled) && isKnown(conversation, message.id));
  const retried =
    isNewMessage &&
    intent.again &&
    (await retry(conversation, intent, user, (before) => isSameMessage(before, message)));
  const sent = retried || (isNewMessage ? await submit(conversation, message, intent, user).catch(refused) : undefined);

  const writer = new RunWriter(conversation, files, { threadId, runId, reader: user.id }, initialStores, supplied);
  // The client has an inner call in a message that is not in the history. Once it has run, a snapshot removes it.
  const hasRunInner = supplied.some((id) => waiting.get(id)?.parent !== undefined);
  conversation.assertOpen();
  const turn = sent?.turn ?? continued ?? runningTurn(conversation.state);
  if (turn === undefined) {
    const ending = cancelled ? ({ reason: "cancelled" } as const) : undefined;
    const events = [
      ...writer.start(turn, receipt && !hasRunInner ? undefined : "now"),
      ...refusals,
      ...writer.end(ending),
    ];
    await conversation.durable();
    return completeStream(files, events);
  }
  const joins =
    !(sent || continued) || retried || refusals.length > 0 || (conversation.seqOfTurn(turn) ?? 0) <= startSeq;
  const opening = writer.start(turn, joins || hasRunInner ? "now" : sent && isBehind ? "later" : undefined);
  const encoder = encoderOf(conversation, files, writer, [...opening, ...refusals]);
  await conversation.durable();
  // If the Worker restarted the run from its beginning, the refusal would be lost, so such a run is not parked.
  return { turn, encoder, limits, mayPark: mayPark && refusals.length === 0 };
}

/** Describes an error that the client's input caused, and rethrows any other error. */
function refusalOf(error: unknown): ErrorInfo {
  if (!(error instanceof TurnlogError) || error.status >= 500) throw error;
  return { code: error.code, message: error.message };
}

interface Answered {
  receipt?: Receipt;
  cancelled?: boolean;
  /** The ids of the calls whose result the client supplied, in this run or an earlier one. */
  supplied?: string[];
}

async function answer(conversation: ConversationPort, intent: RunIntent, user: User): Promise<Answered> {
  const { resume, answers, tooLarge = [] } = intent;
  const open = waitingCalls(conversation.state);
  const { state } = conversation;
  const { waiting } = state;
  if (tooLarge.some((id) => open.get(id)?.kind === "dynamic"))
    throw new TurnlogError(
      "too_large",
      "The tools' results are larger than a request may be (maxBodyBytes). Upload a large file, and send its url.",
    );
  // Cancelling an interrupt that is already closed is allowed, because a client has no other way to dismiss one.
  const entries = resume.filter(({ status, interruptId }) => status === "resolved" || open.has(interruptId));
  const holdsTurn = pendingOf(conversation.state).some(({ toolCall }) =>
    entries.some(({ interruptId }) => interruptId === toolCall.id),
  );
  if (waiting && holdsTurn && resume.every(({ status }) => status === "cancelled")) {
    await conversation.run("cancel", { turn: waiting.id }, user);
    return { cancelled: true };
  }
  // An approved client-side call waits again, for its result, and the client may resend its approval meanwhile.
  const resumed = entries
    .flatMap((entry) => answerOf(entry, conversation.kindOfWait(entry.interruptId)) ?? [])
    .filter(({ toolCallId, approved }) => !(approved && open.has(toolCallId) && findCall(state, toolCallId)?.approval));
  // A client also sends back the results that the server gave it.
  const results = answers.filter(({ toolCallId }) => open.get(toolCallId)?.kind === "dynamic");
  const earlier = answers.filter(({ toolCallId }) => findCall(state, toolCallId)?.supplied);
  const receipt = await answerAll(conversation, [...resumed, ...results], intent, user);
  return { receipt, supplied: [...earlier, ...results].map(({ toolCallId }) => toolCallId) };
}
