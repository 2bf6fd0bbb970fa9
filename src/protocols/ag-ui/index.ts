// AG-UI: its route, and how the object serves it.

import { ignoring, TurnlogError } from "../../common/error.ts";
import { MAX_ANSWERS } from "../../common/limits.ts";
import type { ErrorInfo, User } from "../../kernel/events/values.ts";
import type { Receipt } from "../../kernel/log/result.ts";
import { findQueued, pendingOf } from "../../kernel/log/state.ts";
import {
  answerAll,
  framesOf,
  frontendEncoder,
  isKnown,
  isSameMessage,
  judgeAnswers,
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
import { AgUiInput, bringsNews, decisionOf, type RunIntent, readRequest } from "./request.ts";
import { RunWriter } from "./run.ts";

type RunOp = { op: "ag-ui"; intent: RunIntent; user: User } & Streaming;
/** The rest of a run whose turn slept or was queued. */
type FollowOp = { op: "ag-ui-follow"; turn: string; threadId: string; runId: string; reader: string } & Streaming;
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
      // One more than may be new, so that too many are seen to be.
      keptMessages: MAX_ANSWERS + 1,
      stream: "an AG-UI event",
      read(request) {
        const intent = readRequest(request.json, request.limits);
        const { threadId: conversationId, runId, message, resume } = intent;
        const streaming = { limits: request.streamOptions.limits, links: wantsLinks(request) };
        const again = (turn: string): FollowOp => ({
          op: "ag-ui-follow",
          turn,
          threadId: conversationId,
          runId,
          reader: request.user.id,
          breaksIfCut: true,
          ...streaming,
        });
        // Any run may be given the history.
        const needs: Access[] = [{ action: "read", conversationId }];
        if (message) needs.push(writing(conversationId, message));
        if (resume.length > 0) needs.push({ action: "answer", conversationId });
        const run = async (): Promise<Response> => {
          if (resume.length === 0) await judgeAnswers(request, conversationId, intent);
          return request
            .remote(conversationId)
            .wait({ op: "ag-ui", intent, user: request.user, breaksIfCut: true, ...streaming }, again);
        };
        return { needs, isLimited: bringsNews(intent), run };
      },
    },
  ],
  schemas: () => ({ AgUiInput }),
  ops: ["ag-ui", "ag-ui-follow"],
  async serve(conversation, request) {
    if (request.op === "ag-ui-follow") return follow(conversation, request);
    if (bringsNews(request.intent)) return conversation.asSender(request.limits, () => startRun(conversation, request));
    // A run that brings nothing new gets the history, and then the running turn or what the conversation waits for.
    const run = await startRun(conversation, request);
    return run instanceof Response ? run : conversation.follow(run);
  },
};

function wholeStream(files: ShownFiles, events: object[]): Response {
  return files.respond(framesOf(events), SSE_HEADERS);
}

/** It is made apart from the request, since a closure would keep that, and its files, for as long as the stream. */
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
  // Without `after`, the turn was asleep from the first, and the client has nothing yet.
  const stores = after === undefined ? await conversation.initialStores() : {};
  const writer = new RunWriter(conversation, files, { threadId, runId, reader }, stores, []);
  const opening = after === undefined ? writer.start(turn, findQueued(conversation.state, turn) ? "later" : "now") : [];
  if (after !== undefined) writer.goOn();
  await conversation.durable();
  return conversation.follow({ ...request, encoder: encoderOf(conversation, files, writer, opening) });
}

/** Carries out what the run brings, and gives its whole response or the turn to stream. */
async function startRun(
  conversation: ConversationPort,
  { intent, user, limits, links, mayPark }: RunOp,
): Promise<Response | Following> {
  const { threadId, runId, message } = intent;
  const files = new ShownFiles(conversation, links);
  await conversation.catchUp();
  const startSeq = conversation.state.seq;
  const waiting = waitingCalls(conversation.state);
  if (intent.mayNotAnswer && intent.answers.some(({ toolCallId }) => waiting.has(toolCallId)))
    throw notAllowed("answer");
  let answered: Answered;
  try {
    answered = await answer(conversation, intent, user);
  } catch (error) {
    // The protocol wants a bad resume refused inside a run.
    return wholeStream(files, [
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
    // What the client sends back may be our own snapshot of a message, as a hook or an edit left it.
    if (isRepeat) return ignoring("conflict")(error);
    if (!receipt && !cancelled) throw error;
    // The answers are stored, so the run has to tell what comes of them.
    refusals.push({ type: "CUSTOM", name: "MessageRefused", value: refusalOf(error) });
    return undefined;
  };
  const isNews = message && !((receipt || cancelled) && isKnown(conversation, message.id));
  const retried =
    isNews && intent.again && (await retry(conversation, intent, user, (before) => isSameMessage(before, message)));
  const sent = retried || (isNews ? await submit(conversation, message, intent, user).catch(refused) : undefined);

  const writer = new RunWriter(
    conversation,
    files,
    { threadId, runId, reader: user.id },
    await conversation.initialStores(),
    supplied,
  );
  conversation.assertOpen();
  const turn = sent?.turn ?? continued ?? runningTurn(conversation.state);
  if (turn === undefined) {
    const ending = cancelled ? ({ reason: "cancelled" } as const) : undefined;
    const events = [...writer.start(turn, receipt ? undefined : "now"), ...refusals, ...writer.end(ending)];
    await conversation.durable();
    return wholeStream(files, events);
  }
  const joins =
    !(sent || continued) || retried || refusals.length > 0 || (conversation.seqOfTurn(turn) ?? 0) <= startSeq;
  const opening = writer.start(turn, joins ? "now" : sent && isBehind ? "later" : undefined);
  const encoder = encoderOf(conversation, files, writer, [...opening, ...refusals]);
  await conversation.durable();
  // A run that the Worker takes up from the first would not tell of the refusal.
  return { turn, encoder, limits, mayPark: mayPark && refusals.length === 0 };
}

/** A refusal of what the client sent. Any other error goes on. */
function refusalOf(error: unknown): ErrorInfo {
  if (!(error instanceof TurnlogError) || error.status >= 500) throw error;
  return { code: error.code, message: error.message };
}

interface Answered {
  receipt?: Receipt;
  cancelled?: boolean;
  /** The calls whose result is the client's, from this run or an earlier one. */
  supplied?: string[];
}

async function answer(conversation: ConversationPort, intent: RunIntent, user: User): Promise<Answered> {
  const { resume, answers, tooLarge = [] } = intent;
  const open = waitingCalls(conversation.state);
  const { calls, waiting } = conversation.state;
  const callOf = (id: string): (typeof calls)[number] | undefined => calls.find(({ toolCall }) => toolCall.id === id);
  if (tooLarge.some((id) => open.get(id)?.kind === "dynamic"))
    throw new TurnlogError(
      "too_large",
      "messages: the tools' results are over maxBodyBytes. Upload a large file, and send its url.",
    );
  // Cancelling an interrupt that is already closed is allowed: it is a client's only way to be rid of one.
  const entries = resume.filter(({ status, interruptId }) => status === "resolved" || open.has(interruptId));
  const holdsTurn = pendingOf(conversation.state).some(({ toolCall }) =>
    entries.some(({ interruptId }) => interruptId === toolCall.id),
  );
  if (waiting && holdsTurn && resume.every(({ status }) => status === "cancelled")) {
    await conversation.run("cancel", { turn: waiting.id }, user);
    return { cancelled: true };
  }
  // An approved frontend call waits again, for its result. Its approval may come a second time.
  const approvals = entries.map(decisionOf).filter(({ toolCallId, approved }) => {
    const call = callOf(toolCallId);
    return !(approved && call?.pending && call.approval);
  });
  // A client also sends back the results that the server gave it.
  const results = answers.filter(({ toolCallId }) => open.get(toolCallId)?.kind === "dynamic");
  const earlier = answers.filter(({ toolCallId }) => callOf(toolCallId)?.supplied);
  const receipt = await answerAll(conversation, [...approvals, ...results], intent, user);
  return { receipt, supplied: [...earlier, ...results].map(({ toolCallId }) => toolCallId) };
}
