// Answering a call that waits, or reporting on a suspended one.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { clone, digest, toJson } from "../../common/json.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { chain } from "../../common/middleware.ts";
import { parseParams } from "../calls/call.ts";
import { reportJob } from "../calls/jobs.ts";
import type { Conversation } from "../conversation.ts";
import type { CallAnswer } from "../definition/hooks.ts";
import type { Tool } from "../definition/tool.ts";
import { AnswerInput, CallAnswerInput } from "../events/inputs.ts";
import { withId } from "../events/parse.ts";
import { REDACTED } from "../events/redaction.ts";
import type { Desc } from "../events/schema.ts";
import type { ToolCall, User } from "../events/values.ts";
import { duringArrival } from "../files.ts";
import { assertUnused } from "../inbox/ids.ts";
import { bytesOf } from "../inbox/inbox.ts";
import { checkArrival } from "../inbox/message.ts";
import { callKey, jobKey, reportKey } from "../log/journal.ts";
import type { Log } from "../log/log.ts";
import { pendingCallsOf } from "../log/pages.ts";
import { eventsAfter, visibleEventsBefore } from "../log/read.ts";
import type { Receipt } from "../log/result.ts";
import { findCall, findPending, pendingOf, takesReport } from "../log/state.ts";
import { currentMessage } from "../log/window.ts";
import type { Phase } from "../phase/phase.ts";
import type { Caller, Input } from "./command.ts";
import type { CommandDefinitions } from "./definition.ts";

/** An answer that the inbox has admitted. */
export interface IncomingAnswer extends Pick<AnswerInput, "body"> {
  conversation: Conversation;
  caller: Caller;
  toolCallId: string;
  /** The id of the turn that continues, if this is the last answer. */
  id: string;
  given: Omit<AnswerInput, "id" | "body">;
  /** The answer is a report on a suspended call. */
  isReport: boolean;
  life: Lifetime;
}

export const answerCommand: CommandDefinitions["answer"] = {
  schema: CallAnswerInput,
  withIds: withId,
  access: "answer",
  run: (conversation, input, caller) =>
    admitAnswer(conversation, input, caller, (answer) => {
      if (!answer.isReport) conversation.assertAllowed("write");
      return applyAnswer(answer);
    }),
};

export function admitAnswer(
  conversation: Conversation,
  { toolCallId, id = crypto.randomUUID(), body, ...given }: Input<"answer">,
  caller: Caller,
  apply: (answer: IncomingAnswer) => Promise<Receipt>,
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
    return apply({ conversation, caller, toolCallId, id, body, given, isReport, life });
  });
}

export function applyAnswer(answer: IncomingAnswer): Promise<Receipt> {
  return chain(answer.conversation.features.aroundAnswer, storeAnswer)(answer);
}

async function storeAnswer({
  conversation,
  caller,
  toolCallId,
  id,
  body,
  given,
  isReport,
  life,
}: IncomingAnswer): Promise<Receipt> {
  if (isReport) return duringArrival((arrival) => reportJob(conversation, toolCallId, given, caller, arrival));
  const { log } = conversation;
  const { user } = caller;
  const answerDigest = await digest(given);
  const { waiting, lastReplyStep: step, window } = log.state;
  const call = findCall(log.state, toolCallId);
  // An approved dynamic call waits a second time, for its result. The same approval again is then a repeat.
  const pending = call?.approval?.digest === answerDigest ? undefined : findPending(log.state, toolCallId);
  if (!waiting || !pending) return repeated(log, toolCallId, answerDigest);
  // The tools are those of the user whose turn made the call, whoever answers it.
  const scope = { ...waiting, step, message: currentMessage(window), life };
  const checked = await checkArrival(conversation, scope, (phase) =>
    checkAnswer(conversation, phase, pending, given, user),
  );
  // A cancel may have closed the call while user code ran.
  if (checked.ending || findPending(log.state, toolCallId) !== pending) return repeated(log, toolCallId, answerDigest);
  const { value, phase } = checked;
  if (value instanceof TurnlogError) throw value;
  const answered = { type: "ToolCallAnswered", toolCallId, ...value, by: user.id, digest: answerDigest } as const;
  // During a pause, the agent must do nothing behind the back of the person who has taken over.
  if (pendingOf(log.state).length > 1 || (log.state.paused && !caller.isAdmin)) {
    assertRoom(conversation, answered);
    phase.finish([answered], undefined);
    return { turn: waiting.id, pendingCalls: pendingCallsOf(log.state) };
  }
  assertUnused(log, id);
  conversation.turns.continueWaiting(id, { before: [answered], phase, body });
  return { turn: id };
}

/** Today's tool for a call with its parameters, unless the tool is gone or no longer takes them. */
export async function toolAsCalled(
  { agent }: Conversation,
  phase: Phase,
  toolCall: ToolCall,
): Promise<{ tool: Tool; params: Record<string, unknown> } | undefined> {
  const tool = (await agent.tools(phase)).get(toolCall.name);
  const params = tool && (await parseParams(phase, tool, toolCall.arguments)).params;
  return tool && params && { tool, params };
}

/** The answer as `onAnswer` leaves it, or why it is refused. */
async function checkAnswer(
  conversation: Conversation,
  phase: Phase,
  { toolCall, kind }: Desc<"ToolCallPending">,
  given: CallAnswer,
  user: User,
): Promise<CallAnswer | TurnlogError> {
  const { agent, host, files } = conversation;
  const { tool, params } = (await toolAsCalled(conversation, phase, toolCall)) ?? {};
  if (!tool || !params)
    return new TurnlogError(
      "conflict",
      `The agent no longer has the tool "${toolCall.name}" as it was called. Cancel the turn.`,
    );
  const mayAnswer = (checked: unknown): Promise<boolean> =>
    phase.run(`\`canAnswer\` of "${tool.name}"`, () =>
      tool.canAnswer ? tool.canAnswer(user, checked) : [host.owner, phase.user.id].includes(user.id),
    );
  const forbidden = (): TurnlogError =>
    new TurnlogError(
      "forbidden",
      "This user may not answer this call. Unless its tool has `canAnswer`, only the user who asked, or the owner, may.",
    );
  if (!(await mayAnswer(params))) return forbidden();
  const seen = await refusalOr(() => given.attachments && files.check(given.attachments, user));
  if (seen instanceof TurnlogError) return seen;
  const left = await phase.hook(
    "answer",
    { answer: clone({ ...given, attachments: seen }), toolCall: { ...toolCall }, by: clone(user) },
    (returned, fields) => {
      fields.answer = returned;
    },
  );
  const { id: _id, ...answered } = agent.hooks.has("answer")
    ? AnswerInput.parse(toJson(left.answer))
    : { id: "", ...left.answer };
  if ((kind === "approval") !== (answered.approved !== undefined)) {
    const expected = kind === "approval" ? "an approval: send `approved`" : "a result: send `result` or `error`";
    return new TurnlogError("invalid_request", `This call waits for ${expected}.`);
  }
  const { attachments } = answered;
  if (attachments)
    return refusalOr(async () => ({
      ...answered,
      attachments: await files.move(files.check(attachments, user), user, {
        before: seen,
        arrival: phase.scope.life,
      }),
    }));
  if (!answered.params) return answered;
  if (!tool.editable) return new TurnlogError("invalid_request", `params: the tool "${tool.name}" is not editable.`);
  const edited = await parseParams(phase, tool, JSON.stringify(answered.params));
  if (!edited.params) return new TurnlogError("invalid_request", `params: ${edited.problem}`);
  return (await mayAnswer(edited.params)) ? answered : forbidden();
}

/** Answers are held in memory until the last one has come, so their size is bounded. */
function assertRoom({ log, limits }: Conversation, answered: Desc<"ToolCallAnswered">): void {
  const held = log.state.calls.flatMap(({ approval, supplied }) => [approval ?? [], supplied ?? []].flat());
  if (held.reduce((sum, earlier) => sum + bytesOf(earlier), bytesOf(answered)) <= limits.maxQueuedBytes) return;
  throw new TurnlogError(
    "too_large",
    `The answers to one reply's calls would be over maxQueuedBytes (${limits.maxQueuedBytes}).`,
  );
}

/** For a call that no longer waits: a repeat of its answer gets the turn that the answer led to, and any other is refused. */
function repeated(log: Log, toolCallId: string, answerDigest: string): Receipt {
  const waitedAt = log.find(callKey(toolCallId));
  if (waitedAt === undefined)
    throw new TurnlogError(
      "not_found",
      "toolCallId: no call with this id has waited for an answer or a report, or its conversation was erased.",
    );
  // A dynamic call may have waited twice, and the key leads to the second time.
  let madeAt = waitedAt;
  for (const { seq, desc } of visibleEventsBefore(log, waitedAt)) {
    madeAt = seq;
    if (desc.type === "AssistantMessage") break;
  }
  let isSame = false;
  let isAnswered = false;
  for (const { desc, turn } of eventsAfter(log, madeAt)) {
    if (desc.type === "ToolCallAnswered" && desc.toolCallId === toolCallId) {
      isSame ||= desc.digest === answerDigest || desc.digest === REDACTED;
      isAnswered = true;
    }
    if (isSame && desc.type === "PreConversation" && turn !== undefined) return { turn };
    if (desc.type === "PostToolCall" && desc.toolCall.id === toolCallId) break;
  }
  const { waiting } = log.state;
  if (isSame && waiting && findCall(log.state, toolCallId))
    return { turn: waiting.id, pendingCalls: pendingCallsOf(log.state) };
  throw new TurnlogError(
    "conflict",
    isAnswered && !isSame ? "This call already has another answer." : "This call was closed before it could run.",
  );
}
