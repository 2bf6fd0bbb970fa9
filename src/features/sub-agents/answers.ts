// Answers to the calls that wait in a child. Clients send them to the parent, which passes them down.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { Lifetime } from "../../common/lifetime.ts";
import type { Middleware } from "../../common/middleware.ts";
import { expiredAnswerEvent, receiptOf } from "../../kernel/calls/jobs.ts";
import { applyAnswers, type GivenAnswer, type IncomingAnswers, lastWaitOf } from "../../kernel/commands/answer.ts";
import { toolAsCalled } from "../../kernel/commands/check-answer.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import type { Desc } from "../../kernel/events/schema.ts";
import { checkArrival } from "../../kernel/inbox/message.ts";
import { turnKey } from "../../kernel/log/journal.ts";
import { canContinue } from "../../kernel/log/nested.ts";
import type { Receipt } from "../../kernel/log/result.ts";
import { findJob, findPending, ownPending } from "../../kernel/log/state.ts";
import { currentMessage } from "../../kernel/log/window.ts";
import { callConversation } from "./children.ts";
import { applyChildStatus, type ChildStatus } from "./status.ts";

/**
 * The child checks and stores an answer first. If the parent then crashes, the child's next status tells it. Answers
 * for several conversations are all checked before any is stored.
 */
export const passAnswersDown: Middleware<IncomingAnswers, Receipt> = async (incoming, next) => {
  const { conversation, caller, answers, id, isReport, isTrial } = incoming;
  const { log, turns } = conversation;
  if (!log.state.hasChildren) return next(incoming);
  if (isReport && caller.isAdmin && answers.some(({ toolCallId }) => findJob(log.state, toolCallId)?.child))
    throw new TurnlogError("conflict", "This call is a sub-agent's, which reports by itself.");
  if (isReport) return next(incoming);
  const groups = Map.groupBy(answers, ({ toolCallId }) => lastWaitOf(log, toolCallId)?.child);
  const own = groups.get(undefined);
  const children = [...groups].flatMap(([child, group]) => (child === undefined ? [] : { child, group }));
  if (children.length === 0) return next(incoming);
  if (groups.size > 1 || isTrial) {
    if (own) await next({ ...incoming, answers: own, isTrial: true });
    for (const { child, group } of children) await sendDown(incoming, child, group, true);
  }
  for (const { child, group } of isTrial ? [] : children) {
    const answered = group.map(({ toolCallId, given: { approved, comment } }) => {
      return { type: "ToolCallAnswered", toolCallId, approved, comment, by: caller.user.id } as const;
    });
    applyChildStatus(log, await sendDown(incoming, child, group, false), answered);
  }
  if (isTrial) return receiptOf(log.state, caller);
  if (own) return next({ ...incoming, answers: own });
  if (log.state.waiting && canContinue(log.state) && !log.find(turnKey(id))) turns.continueWaiting(id);
  conversation.advance();
  return log.find(turnKey(id)) ? { turn: id } : receiptOf(log.state, caller);
};

function sendDown(
  { conversation, caller: { user, isAdmin } }: IncomingAnswers,
  child: string,
  group: GivenAnswer[],
  isTrial: boolean,
): Promise<ChildStatus> {
  // The server's own code has an admin's rights in the child too.
  const sender = isAdmin && !user.admin ? undefined : user;
  const [only, other] = group;
  if (only && !other && !isTrial)
    return callConversation(conversation, child, "answerChild", { toolCallId: only.toolCallId, ...only.given }, sender);
  const answers = Object.fromEntries(group.map(({ toolCallId, given }) => [toolCallId, given]));
  return callConversation(conversation, child, "answerChildAll", { answers, isTrial }, sender);
}

/** In a child: applies an answer from its parent. If a deploy has taken the call's tool away, the call is given up. */
export async function applyParentsAnswer(incoming: IncomingAnswers): Promise<Receipt> {
  const { conversation: child, caller, answers } = incoming;
  const toolCallId = answers[0]?.toolCallId ?? "";
  const { state } = child.log;
  const receipt = await refusalOr(() => applyAnswers(incoming));
  if (!(receipt instanceof TurnlogError)) return receipt;
  // With the tool gone there is no `canAnswer` to ask, so the default rule applies.
  const mayEnd = caller.isAdmin || [child.host.owner, state.waiting?.user?.id].includes(caller.user.id);
  if (mayEnd && findPending(state, toolCallId) && (await endLostCalls(child)).includes(toolCallId))
    return receiptOf(state, caller);
  throw receipt;
}

/**
 * In a child: gives up the calls that can never be answered, because a deploy has taken away the agent or their tool,
 * and returns their ids. The child's turn then goes on or fails, and its parent is told as usual.
 */
export async function endLostCalls(child: Conversation): Promise<string[]> {
  const { log } = child;
  const { waiting, lastReplyStep: step, window } = log.state;
  const suspects = ownPending(log.state);
  if (!waiting || suspects.length === 0) return [];
  const answerable = new Set<Desc<"ToolCallPending">>();
  const life = new Lifetime(log.life);
  // If the agent cannot be made, no call is answerable.
  await refusalOr(() =>
    checkArrival(child, { ...waiting, step, message: currentMessage(window), life }, async (phase) => {
      const tools = await child.agent.tools(phase);
      for (const pending of suspects) if (await toolAsCalled(log.state, phase, tools, pending)) answerable.add(pending);
    }),
  ).finally(() => life.end());
  const lost = ownPending(log.state).filter((pending) => suspects.includes(pending) && !answerable.has(pending));
  log.append(lost.map(expiredAnswerEvent));
  return lost.map(({ toolCall }) => toolCall.id);
}
