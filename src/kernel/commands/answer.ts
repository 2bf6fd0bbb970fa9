// Answering a call that waits.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { clone, digest, toJson } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { applyChildStatus, callConversation } from "../../features/sub-agents/status.ts";
import { parseParams } from "../calls/call.ts";
import { expired, receiptOf, reportJob } from "../calls/jobs.ts";
import type { Conversation } from "../conversation.ts";
import type { CallAnswer } from "../definition/hooks.ts";
import type { Tool } from "../definition/tool.ts";
import { AnswerInput } from "../events/inputs.ts";
import { REDACTED } from "../events/redaction.ts";
import type { Desc } from "../events/schema.ts";
import type { ToolCall, User } from "../events/values.ts";
import { assertUnused } from "../inbox/ids.ts";
import { bytesOf } from "../inbox/inbox.ts";
import { checkArrival } from "../inbox/message.ts";
import { callKey, jobKey, reportKey, turnKey } from "../log/journal.ts";
import type { Log } from "../log/log.ts";
import { pendingCallsOf } from "../log/pages.ts";
import { descAt, eventsAfter, visibleEventsBefore } from "../log/read.ts";
import type { Receipt } from "../log/result.ts";
import { findCall, pendingOf, takesReport } from "../log/state.ts";
import { currentMessage } from "../log/window.ts";
import type { Phase } from "../phase/phase.ts";
import type { Caller, Input } from "./command.ts";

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
    if (isJob && given.approved === undefined)
      return conversation.files.duringArrival((arrival) => reportJob(conversation, toolCallId, given, caller, arrival));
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
    const scope = { ...waiting, step, message: currentMessage(window), life };
    const checked = await refusalOr(() =>
      checkArrival(conversation, scope, (phase) => checkAnswer(conversation, phase, pending, given, user)),
    );
    const refusal = checked instanceof TurnlogError ? checked : !checked.ending && checked.value;
    if (isFromParent && refusal instanceof TurnlogError) {
      // With the tool gone there is no `canAnswer` to ask.
      const mayEnd = caller.isAdmin || [conversation.host.owner, waiting.user?.id].includes(user.id);
      if (mayEnd && (await endLostCalls(conversation)).includes(toolCallId)) return receiptOf(log.state);
    }
    if (checked instanceof TurnlogError) throw checked;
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
    conversation.turns.continueWaiting(id, { before: [answered], phase, body });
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
  const news = await callConversation(conversation, child, "answerChild", given, user);
  const { toolCallId, approved, comment } = given;
  applyChildStatus(log, news, { type: "ToolCallAnswered", toolCallId, approved, comment, by: user.id });
  if (log.state.waiting && pendingOf(log.state).length === 0 && !log.find(turnKey(id)))
    conversation.turns.continueWaiting(id);
  conversation.advance();
  return log.find(turnKey(id)) ? { turn: id } : receiptOf(log.state);
}

/**
 * In a sub-agent: gives up the calls that can never be answered, because a deploy has taken away the agent or their
 * tool, and returns their ids. Its turn then goes on or fails, and its parent is told as usual.
 */
export async function endLostCalls(child: Conversation): Promise<string[]> {
  const { log } = child;
  const { waiting, lastReplyStep: step, window } = log.state;
  const ownPending = (): Desc<"ToolCallPending">[] => log.state.calls.flatMap(({ pending }) => pending ?? []);
  const suspects = ownPending();
  if (!waiting || suspects.length === 0) return [];
  const answerable = new Set<Desc<"ToolCallPending">>();
  const life = new Lifetime(log.life);
  // If the agent cannot be made, no call is answerable.
  await refusalOr(() =>
    checkArrival(child, { ...waiting, step, message: currentMessage(window), life }, async (phase) => {
      for (const pending of suspects) if (await toolAsCalled(child, phase, pending.toolCall)) answerable.add(pending);
    }),
  ).finally(() => life.end());
  const lost = ownPending().filter((pending) => suspects.includes(pending) && !answerable.has(pending));
  log.append(lost.map(expired));
  child.advance();
  return lost.map(({ toolCall }) => toolCall.id);
}

/** Today's tool for a call with its parameters, unless the tool is gone or no longer takes them. */
async function toolAsCalled(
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
