// The object's side of the AG-UI route.

import { TurnlogError } from "../../common/error.ts";
import { type Json, toJson } from "../../common/json.ts";
import { execute } from "../../conversation/commands.ts";
import type { Runner } from "../../conversation/runner.ts";
import type { ErrorInfo, User } from "../../events/values.ts";
import { turnKey } from "../../log/history.ts";
import type { Receipt } from "../../log/pages.ts";
import type { Call } from "../../log/state.ts";
import { approvalOf, bringsNews, type RunIntent } from "../../protocols/ag-ui/request.ts";
import { RunWriter } from "../../protocols/ag-ui/run.ts";
import type { Encoder } from "../../protocols/encoder.ts";
import {
  answerAll,
  framesOf,
  frontendEncoder,
  ignoreConflict,
  isKnown,
  runningTurn,
  submit,
} from "../../protocols/frontend.ts";
import { type RequestOf, SSE_HEADERS } from "../wire.ts";
import { type Followers, streamTurn } from "./followers.ts";

function wholeStream(events: object[]): Response {
  return new Response(framesOf(events), { headers: SSE_HEADERS });
}

/** A run that brings nothing new gets the history, and then the running turn or what the conversation waits for. */
export function runAgUi(runner: Runner, followers: Followers, request: RequestOf<"ag-ui">): Promise<Response> {
  const { log } = runner;
  const { intent, user, limits } = request;
  if (bringsNews(intent)) {
    return followers.asSender(limits, async () => {
      const run = await startRun(runner, intent, user);
      return run instanceof Response ? run : streamTurn(log, run.turn, run.encoder, { limits });
    });
  }
  return startRun(runner, intent, user).then((run) =>
    run instanceof Response ? run : followers.followTurn(log, run.turn, run.encoder, { limits }),
  );
}

/** Carries out what the run brings, and gives its whole response or the turn to stream. */
async function startRun(
  runner: Runner,
  intent: RunIntent,
  user: User,
): Promise<Response | { turn: string; encoder: Encoder }> {
  const { log } = runner;
  const { threadId, runId, message } = intent;
  runner.advance();
  const startSeq = log.state.seq;
  let answered: Answered;
  try {
    answered = await answer(runner, intent, user);
  } catch (error) {
    // The protocol wants a bad resume refused inside a run.
    return wholeStream([
      { type: "RUN_STARTED", threadId, runId },
      { type: "RUN_ERROR", ...refusalOf(error) },
    ]);
  }
  const { receipt, cancelled, supplied = [] } = answered;
  const continued = receipt?.pendingCalls ? undefined : receipt?.turn;
  log.closed.throwIfAborted();
  const isBehind = cancelled || runningTurn(log.state) !== undefined;
  const isRepeat = message && !intent.again && isKnown(runner, message.id);
  const refusals: object[] = [];
  const refused = (error: unknown): undefined => {
    // What the client sends back may be our own snapshot of a message, as a hook or an edit left it.
    if (isRepeat) return ignoreConflict(error);
    if (!receipt && !cancelled) throw error;
    // The answers are stored, so the run has to tell what comes of them.
    refusals.push({ type: "CUSTOM", name: "MessageRefused", value: refusalOf(error) });
    return undefined;
  };
  const isNews = message && !((receipt || cancelled) && isKnown(runner, message.id));
  const sent = isNews ? await submit(runner, message, intent, user).catch(refused) : undefined;

  const writer = new RunWriter(log, { threadId, runId }, await initialStores(runner), supplied);
  log.closed.throwIfAborted();
  const turn = sent?.turn ?? continued ?? runningTurn(log.state);
  if (turn === undefined) {
    const ending = cancelled ? ({ reason: "cancelled" } as const) : undefined;
    return wholeStream([...writer.start(turn, receipt ? undefined : "now"), ...refusals, ...writer.end(ending)]);
  }
  const joins = !(sent || continued) || refusals.length > 0 || (log.find(turnKey(turn)) ?? 0) <= startSeq;
  const opening = writer.start(turn, joins ? "now" : sent && isBehind ? "later" : undefined);
  return { turn, encoder: frontendEncoder([...opening, ...refusals], (event) => framesOf(writer.add(event))) };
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

async function answer(runner: Runner, { resume, answers, turn }: RunIntent, user: User): Promise<Answered> {
  const { calls, waiting } = runner.log.state;
  const callOf = (id: string): Call | undefined => calls.find(({ toolCall }) => toolCall.id === id);
  // Cancelling an interrupt that is already closed is allowed: it is a client's only way to be rid of one.
  const entries = resume.filter(({ status, interruptId }) => status === "resolved" || callOf(interruptId)?.pending);
  if (waiting && entries.length > 0 && resume.every(({ status }) => status === "cancelled")) {
    await execute(runner, "cancel", { turn: waiting.id }, user);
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
  const receipt = await answerAll(runner, [...approvals, ...results], turn, user);
  return { receipt, supplied: [...earlier, ...results].map(({ toolCallId }) => toolCallId) };
}

/** If the agent cannot be made, the turn says so. */
async function initialStores(runner: Runner): Promise<Record<string, Json>> {
  const agent = await runner.loadAgent().catch(() => undefined);
  const stores = [...(agent?.stores.values() ?? [])].filter((store) => store.public);
  return Object.fromEntries(stores.map(({ name, initial }) => [name, toJson(initial)]));
}
