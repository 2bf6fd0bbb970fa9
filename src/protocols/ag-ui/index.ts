// AG-UI: its route, and how the object serves it.

import { TurnlogError } from "../../common/error.ts";
import type { ErrorInfo, User } from "../../events/values.ts";
import type { Receipt } from "../../log/pages.ts";
import {
  answerAll,
  framesOf,
  frontendEncoder,
  ignoreConflict,
  isKnown,
  MAX_ANSWERS,
  runningTurn,
  submit,
} from "../frontend.ts";
import { type ConversationPort, type Following, SSE_HEADERS, type StreamLimits } from "../port.ts";
import { type Protocol, writing } from "../route.ts";
import { FILES, ShownFiles, wantsLinks } from "../shown-files.ts";
import { AgUiInput, approvalOf, bringsNews, type RunIntent, readRequest } from "./request.ts";
import { RunWriter } from "./run.ts";

interface AgUiOp {
  op: "ag-ui";
  intent: RunIntent;
  user: User;
  limits: StreamLimits;
  links?: boolean;
}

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
        const op: AgUiOp = {
          op: "ag-ui",
          intent,
          user: request.user,
          limits: request.streamOptions.limits,
          links: wantsLinks(request),
        };
        const conversationId = intent.threadId;
        return {
          needs: [
            { action: "read", conversationId },
            ...(intent.message ? [writing(conversationId, intent.message)] : []),
          ],
          isLimited: bringsNews(intent),
          run: () => request.remote(intent.threadId).fetch(op),
        };
      },
    },
  ],
  schemas: () => ({ AgUiInput }),
  ops: ["ag-ui"],
  async serve(conversation, request) {
    if (bringsNews(request.intent)) return conversation.asSender(request.limits, () => startRun(conversation, request));
    // A run that brings nothing new gets the history, and then the running turn or what the conversation waits for.
    const run = await startRun(conversation, request);
    return run instanceof Response ? run : conversation.follow(run);
  },
};

function wholeStream(files: ShownFiles, events: object[]): Response {
  return files.respond(framesOf(events), SSE_HEADERS);
}

/** Carries out what the run brings, and gives its whole response or the turn to stream. */
async function startRun(
  conversation: ConversationPort,
  { intent, user, limits, links }: AgUiOp,
): Promise<Response | Following> {
  const { threadId, runId, message } = intent;
  const files = new ShownFiles(conversation, links);
  await conversation.catchUp();
  const startSeq = conversation.state.seq;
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
  const continued = receipt?.pendingCalls ? undefined : receipt?.turn;
  conversation.assertOpen();
  const isBehind = cancelled || runningTurn(conversation.state) !== undefined;
  const isRepeat = message && !intent.again && isKnown(conversation, message.id);
  const refusals: object[] = [];
  const refused = (error: unknown): undefined => {
    // What the client sends back may be our own snapshot of a message, as a hook or an edit left it.
    if (isRepeat) return ignoreConflict(error);
    if (!receipt && !cancelled) throw error;
    // The answers are stored, so the run has to tell what comes of them.
    refusals.push({ type: "CUSTOM", name: "MessageRefused", value: refusalOf(error) });
    return undefined;
  };
  const isNews = message && !((receipt || cancelled) && isKnown(conversation, message.id));
  const sent = isNews ? await submit(conversation, message, intent, user).catch(refused) : undefined;

  const writer = new RunWriter(conversation, files, { threadId, runId }, await conversation.initialStores(), supplied);
  conversation.assertOpen();
  const turn = sent?.turn ?? continued ?? runningTurn(conversation.state);
  if (turn === undefined) {
    const ending = cancelled ? ({ reason: "cancelled" } as const) : undefined;
    const events = [...writer.start(turn, receipt ? undefined : "now"), ...refusals, ...writer.end(ending)];
    await conversation.durable();
    return wholeStream(files, events);
  }
  const joins = !(sent || continued) || refusals.length > 0 || (conversation.seqOfTurn(turn) ?? 0) <= startSeq;
  const opening = writer.start(turn, joins ? "now" : sent && isBehind ? "later" : undefined);
  const encoder = frontendEncoder(conversation, files, [...opening, ...refusals], (event) =>
    framesOf(writer.add(event)),
  );
  await conversation.durable();
  return { turn, encoder, limits };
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

async function answer(
  conversation: ConversationPort,
  { resume, answers, turn, tooLarge = [] }: RunIntent,
  user: User,
): Promise<Answered> {
  const { calls, waiting } = conversation.state;
  const callOf = (id: string): (typeof calls)[number] | undefined => calls.find(({ toolCall }) => toolCall.id === id);
  if (tooLarge.some((id) => callOf(id)?.pending?.kind === "dynamic"))
    throw new TurnlogError(
      "too_large",
      "messages: the tools' results are over maxBodyBytes. Upload a large file, and send its url.",
    );
  // Cancelling an interrupt that is already closed is allowed: it is a client's only way to be rid of one.
  const entries = resume.filter(({ status, interruptId }) => status === "resolved" || callOf(interruptId)?.pending);
  if (waiting && entries.length > 0 && resume.every(({ status }) => status === "cancelled")) {
    await conversation.run("cancel", { turn: waiting.id }, user);
    return { cancelled: true };
  }
  // An approved frontend call waits again, for its result. Its approval may come a second time.
  const approvals = entries.map(approvalOf).filter(({ toolCallId, approved }) => {
    const call = callOf(toolCallId);
    return !(approved && call?.pending && call.approval);
  });
  // A client also sends back the results that the server gave it.
  const results = answers.filter(({ toolCallId }) => callOf(toolCallId)?.pending?.kind === "dynamic");
  const earlier = answers.filter(({ toolCallId }) => callOf(toolCallId)?.supplied);
  const receipt = await answerAll(conversation, [...approvals, ...results], turn, user);
  return { receipt, supplied: [...earlier, ...results].map(({ toolCallId }) => toolCallId) };
}
