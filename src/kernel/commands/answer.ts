// Answering the calls that wait, or reporting on a suspended one.

import { describeLimit } from "../../common/amounts.ts";
import { TurnlogError } from "../../common/error.ts";
import { digest } from "../../common/json.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { chain } from "../../common/middleware.ts";
import { reportJob } from "../calls/jobs.ts";
import type { Conversation } from "../conversation.ts";
import { type AnswerInput, AnswersInput, CallAnswerInput } from "../events/inputs.ts";
import { withId } from "../events/parse.ts";
import { REDACTED } from "../events/redaction.ts";
import type { Desc } from "../events/schema.ts";
import { duringArrival } from "../files.ts";
import { assertUnused } from "../inbox/ids.ts";
import { bytesOf } from "../inbox/inbox.ts";
import { checkArrival } from "../inbox/message.ts";
import { callKey, jobKey, reportKey } from "../log/journal.ts";
import type { Log } from "../log/log.ts";
import { outerCallsOf } from "../log/nested.ts";
import { pendingCallsOf } from "../log/pages.ts";
import { descAt, eventsAfter, visibleEventsBefore } from "../log/read.ts";
import type { Receipt } from "../log/result.ts";
import { findCall, findPending, pendingInside, pendingOf, takesReport } from "../log/state.ts";
import { currentMessage } from "../log/window.ts";
import type { Phase } from "../phase/phase.ts";
import { checkAnswer } from "./check-answer.ts";
import type { Caller, Input } from "./command.ts";
import type { CommandDefinitions } from "./definition.ts";

export interface GivenAnswer {
  toolCallId: string;
  given: Omit<AnswerInput, "id" | "body">;
}

/** One or more answers that the inbox has admitted. They are stored together, or not at all. */
export interface IncomingAnswers extends Pick<AnswerInput, "body"> {
  conversation: Conversation;
  caller: Caller;
  answers: GivenAnswer[];
  /** The id of the turn that continues, if these answers start one. */
  id: string;
  /** There is one answer, which is a report on a suspended call. */
  isReport?: boolean;
  /** The answers are only checked. */
  isTrial?: boolean;
  life: Lifetime;
}

export const ANSWER_COMMANDS: CommandDefinitions<"answer" | "answerAll"> = {
  answer: {
    schema: CallAnswerInput,
    withIds: withId,
    access: "answer",
    run: (conversation, input, caller) => admitAnswer(conversation, input, caller, applyIfAllowed),
  },
  answerAll: {
    schema: AnswersInput,
    withIds: withId,
    access: "answer",
    run: (conversation, input, caller) => admitAnswers(conversation, input, caller, applyIfAllowed),
  },
};

type Apply = (incoming: IncomingAnswers) => Promise<Receipt>;

function applyIfAllowed(incoming: IncomingAnswers): Promise<Receipt> {
  // The server says that a user has signed in to the conversation that asked, even if that one takes no other writes.
  if (!incoming.isReport && !completesSignIn(incoming)) incoming.conversation.assertAllowed("write");
  return applyAnswers(incoming);
}

/** The event at which a call waits, or last waited. */
export function lastWaitOf(log: Log, toolCallId: string): Desc<"ToolCallPending"> | undefined {
  return findPending(log.state, toolCallId) ?? descAt(log, log.find(callKey(toolCallId)), "ToolCallPending");
}

function completesSignIn({ conversation: { log }, caller, answers }: IncomingAnswers): boolean {
  const isSignIn = ({ toolCallId }: GivenAnswer): boolean => lastWaitOf(log, toolCallId)?.kind === "signIn";
  return caller.isAdmin && answers.every(isSignIn);
}

export function admitAnswer(
  conversation: Conversation,
  { toolCallId, id = crypto.randomUUID(), body, ...given }: Input<"answer">,
  caller: Caller,
  apply: Apply,
): Promise<Receipt> {
  const { log, inbox } = conversation;
  return inbox.admit({ kind: "command", user: caller.user, held: given }, async (life) => {
    const hasWaited = log.find(callKey(toolCallId)) !== undefined;
    const isJob =
      takesReport(log.state, toolCallId) ||
      log.find(reportKey(toolCallId)) ||
      (!hasWaited && log.find(jobKey(toolCallId)));
    const isReport = Boolean(isJob) && given.approved === undefined;
    if (!isReport && hasWaited && given.progress !== undefined)
      throw new TurnlogError("invalid_request", "progress: only a suspended call takes it.");
    return apply({ conversation, caller, answers: [{ toolCallId, given }], id, body, isReport, life });
  });
}

export function admitAnswers(
  conversation: Conversation,
  { id = crypto.randomUUID(), body, answers: byId }: Input<"answerAll">,
  caller: Caller,
  apply: Apply,
): Promise<Receipt> {
  const answers = Object.entries(byId).map(([toolCallId, given]) => ({ toolCallId, given }));
  return conversation.inbox.admit({ kind: "command", user: caller.user, held: { result: byId } }, (life) =>
    apply({ conversation, caller, answers, id, body, life }),
  );
}

export function applyAnswers(incoming: IncomingAnswers): Promise<Receipt> {
  return chain(incoming.conversation.features.aroundAnswer, storeAnswers)(incoming);
}

/** An answer with its digest and, unless the answer comes too late or is a repeat, what its call waits for. */
type Digested = GivenAnswer & { digest: string; pending: Desc<"ToolCallPending"> | undefined };

async function storeAnswers(incoming: IncomingAnswers): Promise<Receipt> {
  const { conversation, caller, id, body, isReport, isTrial, life } = incoming;
  const { log } = conversation;
  const [first] = incoming.answers;
  if (isReport && first)
    return duringArrival((arrival) => reportJob(conversation, first.toolCallId, first.given, caller, arrival));
  const digests = await Promise.all(incoming.answers.map(({ given }) => digest(given)));
  const answers = incoming.answers.map((answer, index): Digested => {
    const own = digests[index] ?? "";
    // An approved dynamic call waits a second time, for its result. The same approval again is then a repeat.
    const isRepeat = findCall(log.state, answer.toolCallId)?.approval?.digest === own;
    return { ...answer, digest: own, pending: isRepeat ? undefined : findPending(log.state, answer.toolCallId) };
  });
  const fresh = answers.filter(({ pending }) => pending);
  const repeats = answers.filter(({ pending }) => !pending);
  // A nested call may be answered while its turn still runs.
  const asking = log.state.waiting ?? log.state.turn;
  if (!asking || fresh.length === 0) return repeated(log, answers, caller);
  if (repeats.length > 0) repeated(log, repeats, caller);
  // The tools are those of the user whose turn made the call, whoever answers it.
  const { lastReplyStep: step, window } = log.state;
  const scope = { id: asking.id, user: asking.user, body: asking.body, step, message: currentMessage(window), life };
  const checked = await checkArrival(conversation, scope, (phase) => answerEvents(incoming, phase, fresh));
  // A cancel may have closed the calls while user code ran.
  if (checked.ending || fresh.some(({ toolCallId, pending }) => findPending(log.state, toolCallId) !== pending))
    return repeated(log, answers, caller);
  const { value: events, phase } = checked;
  if (events instanceof TurnlogError) throw events;
  const { turn, paused } = log.state;
  // During a pause, the agent must do nothing behind the back of the person who has taken over.
  const startsTurn =
    !turn && (!paused || (caller.isAdmin && !completesSignIn(incoming))) && letsTurnContinue(log, events);
  if (startsTurn) assertUnused(log, id);
  else assertRoom(conversation, events);
  if (isTrial) phase.discard();
  else if (startsTurn) conversation.turns.continueWaiting(id, { before: events, phase, body });
  else phase.finish(events, turn?.id);
  return startsTurn ? { turn: id } : receiptWithoutTurn(log, caller);
}

/** The events that store the answers, or the first refusal. */
async function answerEvents(
  { conversation, caller, answers: { length } }: IncomingAnswers,
  phase: Phase,
  answers: Digested[],
): Promise<Desc<"ToolCallAnswered">[] | TurnlogError> {
  const tools = await conversation.agent.tools(phase);
  const events: Desc<"ToolCallAnswered">[] = [];
  for (const { toolCallId, given, digest, pending } of answers) {
    const value = pending && (await checkAnswer(conversation, phase, tools, pending, given, caller));
    if (value instanceof TurnlogError)
      return length > 1 ? new TurnlogError(value.code, `answers.${toolCallId}: ${value.message}`) : value;
    events.push({
      type: "ToolCallAnswered",
      toolCallId,
      parent: pending?.parent,
      ...value,
      by: caller.user.id,
      digest,
    });
  }
  return events;
}

/** What `canContinue` will say once the answers are stored. */
function letsTurnContinue({ state }: Log, answers: Desc<"ToolCallAnswered">[]): boolean {
  if (pendingOf(state).length === answers.length) return true;
  const calls = answers.flatMap(({ toolCallId }) => findCall(state, toolCallId) ?? []);
  const wakes = calls.some((call) => outerCallsOf(state, call).at(-1)?.released);
  return wakes && pendingInside(state, undefined).length === calls.filter(({ parent }) => !parent).length;
}

/** The running turn, which takes the answers up, or else the turn that goes on waiting. */
function receiptWithoutTurn({ state }: Log, { user }: Caller): Receipt {
  if (state.turn) return { turn: state.turn.id };
  return { turn: state.waiting?.id ?? "", pendingCalls: pendingCallsOf(state, user.id) };
}

/** Answers are held in memory until their calls go on, so their size is bounded. */
function assertRoom({ log: { state }, limits }: Conversation, answers: Desc<"ToolCallAnswered">[]): void {
  const calls = [...state.calls, ...(state.nested ?? [])];
  const held = calls.flatMap(({ approval, supplied }) => [approval ?? [], supplied ?? []].flat());
  if ([...held, ...answers].reduce((sum, answer) => sum + bytesOf(answer), 0) <= limits.maxQueuedBytes) return;
  const limit = describeLimit("maxQueuedBytes", limits.maxQueuedBytes);
  throw new TurnlogError("too_large", `Together, the answers to one reply's calls would be larger than ${limit}.`);
}

/** For calls that no longer wait: a repeat of their answers gets the turn that those led to, and anything else is refused. */
function repeated(log: Log, answers: Digested[], caller: Caller): Receipt {
  const waitedAt = answers.map(({ toolCallId }) => log.find(callKey(toolCallId)) ?? 0);
  if (waitedAt.includes(0))
    throw new TurnlogError(
      "not_found",
      "toolCallId: no call with this id has waited for an answer or a report, or its conversation was erased.",
    );
  // A dynamic call may have waited twice, and the key leads to the second time.
  let madeAt = Math.min(...waitedAt);
  for (const { seq, desc } of visibleEventsBefore(log, madeAt)) {
    madeAt = seq;
    if (desc.type === "AssistantMessage") break;
  }
  const unmatched = new Map(answers.map(({ toolCallId, digest }) => [toolCallId, digest]));
  const open = new Set(unmatched.keys());
  const answered = new Set<string>();
  for (const { desc, turn } of eventsAfter(log, madeAt)) {
    if (desc.type === "ToolCallAnswered") {
      answered.add(desc.toolCallId);
      if (desc.digest === REDACTED || desc.digest === unmatched.get(desc.toolCallId)) unmatched.delete(desc.toolCallId);
    }
    const leadsToTurn = desc.type === "PreConversation" || desc.type === "ToolCallAnswered";
    if (unmatched.size === 0 && leadsToTurn && turn !== undefined) return { turn };
    if (desc.type === "PostToolCall" && open.delete(desc.toolCall.id) && open.size === 0) break;
  }
  if (unmatched.size === 0 && open.size > 0 && log.state.waiting) return receiptWithoutTurn(log, caller);
  const isAnswered = [...unmatched.keys()].some((toolCallId) => answered.has(toolCallId));
  throw new TurnlogError(
    "conflict",
    isAnswered ? "This call already has another answer." : "This call was closed before it could run.",
  );
}
