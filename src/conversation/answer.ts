// Answering a call that waits.

import { refusalOr, TurnlogError } from "../common/error.ts";
import { clone, digest, toJson } from "../common/json.ts";
import type { CallAnswer } from "../definition/hooks.ts";
import { AnswerInput } from "../events/inputs.ts";
import type { Desc } from "../events/schema.ts";
import type { User } from "../events/values.ts";
import { callKey, jobKey, reportKey, turnKey } from "../log/journal.ts";
import type { Log } from "../log/log.ts";
import { pendingCallsOf } from "../log/pages.ts";
import { descAt, eventsAfter, visibleEventsBefore } from "../log/read.ts";
import type { Receipt } from "../log/result.ts";
import { findCall, pendingOf, takesReport } from "../log/state.ts";
import { currentMessage } from "../log/window.ts";
import { parseParams } from "./call.ts";
import type { Caller, Input } from "./commands.ts";
import type { Conversation } from "./conversation.ts";
import { errorOf } from "./ending.ts";
import { assertUnused } from "./ids.ts";
import { bytesOf } from "./inbox.ts";
import { receiptOf, reportJob } from "./jobs.ts";
import { checkArrival } from "./message.ts";
import { hear, reach } from "./news.ts";
import type { Phase } from "./phase.ts";

export function answer(
  conversation: Conversation,
  { toolCallId, id = crypto.randomUUID(), body, ...given }: AnswerInput & { toolCallId: string },
  caller: Caller,
  isFromParent = false,
): Promise<Receipt> {
  const { log } = conversation;
  const { user } = caller;
  return conversation.inbox.admit({ kind: "command", user, held: given }, async (life) => {
    const waitedAt = log.find(callKey(toolCallId));
    const isJob =
      takesReport(log.state, toolCallId) ||
      log.find(reportKey(toolCallId)) ||
      (!waitedAt && log.find(jobKey(toolCallId)));
    if (isJob && given.approved === undefined) return reportJob(conversation, toolCallId, given, caller);
    if (!isFromParent) conversation.assertWritable();
    if (waitedAt && given.progress !== undefined)
      throw new TurnlogError("invalid_request", "progress: only a suspended call takes it.");
    const child = log.state.hasChildren && descAt(log, waitedAt, "ToolCallPending")?.child;
    if (child) return answerInChild(conversation, child, { toolCallId, id, ...given }, user);
    const answerDigest = await digest(given);
    const { waiting, lastReplyStep: step, window } = log.state;
    const call = findCall(log.state, toolCallId);
    // An approved dynamic call waits again, for its result.
    const pending = call?.approval?.digest === answerDigest ? undefined : call?.pending;
    if (!waiting || !pending) return repeated(log, toolCallId, answerDigest);
    // The tools are those of the user who asked, whoever answers.
    const purpose = { ...waiting, step, message: currentMessage(window), life };
    const checked = await checkArrival(conversation, purpose, (phase) =>
      checkAnswer(conversation, phase, pending, given, user),
    );
    if (checked.ending?.reason === "failed") throw errorOf(checked.ending);
    // A cancel may have closed the call while user code ran.
    if (checked.ending || call?.pending !== pending) return repeated(log, toolCallId, answerDigest);
    const { value, phase } = checked;
    if (value instanceof TurnlogError) throw value;
    const answered = { type: "ToolCallAnswered", toolCallId, ...value, by: user.id, digest: answerDigest } as const;
    // While it is paused, the agent does nothing behind the back of whoever has taken over.
    if (pendingOf(log.state).length > 1 || (log.state.paused && !caller.isAdmin)) {
      assertRoom(conversation, answered);
      phase.finish([answered], undefined);
      return { turn: waiting.id, pendingCalls: pendingCallsOf(log.state) };
    }
    assertUnused(log, id);
    conversation.turns.goOn(id, { before: [answered], phase, body });
    return { turn: id };
  });
}

/** The child judges the answer and stores it first. If this conversation then dies, the child's news tells it. */
async function answerInChild(
  conversation: Conversation,
  child: string,
  { id, ...given }: Input<"answer"> & { id: string },
  user: User,
): Promise<Receipt> {
  const { log } = conversation;
  const news = await reach(conversation, child, "answerChild", given, user);
  const { toolCallId, approved, comment } = given;
  hear(log, news, { type: "ToolCallAnswered", toolCallId, approved, comment, by: user.id });
  if (log.state.waiting && pendingOf(log.state).length === 0 && !log.find(turnKey(id))) conversation.turns.goOn(id);
  conversation.advance();
  return log.find(turnKey(id)) ? { turn: id } : receiptOf(log.state);
}

/** The answer as `onAnswer` leaves it, or why it is refused. */
async function checkAnswer(
  { agent, host, files }: Conversation,
  phase: Phase,
  { toolCall, kind }: Desc<"ToolCallPending">,
  given: CallAnswer,
  user: User,
): Promise<CallAnswer | TurnlogError> {
  const tool = (await agent.tools(phase)).get(toolCall.name);
  const params = tool && (await parseParams(phase, tool, toolCall.arguments)).params;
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
      attachments: await files.move(files.check(attachments, user), user, seen),
    }));
  if (!answered.params) return answered;
  if (!tool.editable) return new TurnlogError("invalid_request", `params: the tool "${tool.name}" is not editable.`);
  const edited = await parseParams(phase, tool, JSON.stringify(answered.params));
  if (!edited.params) return new TurnlogError("invalid_request", `params: ${edited.problem}`);
  return (await mayAnswer(edited.params)) ? answered : forbidden();
}

/** Answers are held in memory until the last has come. */
function assertRoom({ log, limits }: Conversation, answered: Desc<"ToolCallAnswered">): void {
  const held = log.state.calls.flatMap(({ approval, supplied }) => [approval ?? [], supplied ?? []].flat());
  if (held.reduce((sum, earlier) => sum + bytesOf(earlier), bytesOf(answered)) <= limits.maxQueuedBytes) return;
  throw new TurnlogError(
    "too_large",
    `The answers to one reply's calls would be over maxQueuedBytes (${limits.maxQueuedBytes}).`,
  );
}

/** For a call that no longer waits: the same answer again attaches to what it led to, and any other is refused. */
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
      isSame ||= desc.digest === answerDigest;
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
