// Answers to the calls that wait in a child. Clients send them to the parent, which passes them down.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { Lifetime } from "../../common/lifetime.ts";
import type { Middleware } from "../../common/middleware.ts";
import { expiredAnswerEvent, receiptOf } from "../../kernel/calls/jobs.ts";
import { applyAnswer, type IncomingAnswer, toolAsCalled } from "../../kernel/commands/answer.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import type { Desc } from "../../kernel/events/schema.ts";
import { checkArrival } from "../../kernel/inbox/message.ts";
import { callKey, turnKey } from "../../kernel/log/journal.ts";
import { descAt } from "../../kernel/log/read.ts";
import type { Receipt } from "../../kernel/log/result.ts";
import { findJob, findPending, pendingInside, pendingOf } from "../../kernel/log/state.ts";
import { currentMessage } from "../../kernel/log/window.ts";
import { callConversation } from "./children.ts";
import { applyChildStatus } from "./status.ts";

/** The child checks and stores the answer first. If the parent then crashes, the child's next status tells it. */
export const passAnswerDown: Middleware<IncomingAnswer, Receipt> = async (answer, next) => {
  const { conversation, caller, toolCallId, id, given, isReport } = answer;
  const { log, turns } = conversation;
  if (!log.state.hasChildren) return next(answer);
  if (isReport && caller.isAdmin && findJob(log.state, toolCallId)?.child !== undefined)
    throw new TurnlogError("conflict", "This call is a sub-agent's, which reports by itself.");
  const child = !isReport && descAt(log, log.find(callKey(toolCallId)), "ToolCallPending")?.child;
  if (!child) return next(answer);
  const status = await callConversation(conversation, child, "answerChild", { toolCallId, ...given }, caller.user);
  const { approved, comment } = given;
  applyChildStatus(log, status, { type: "ToolCallAnswered", toolCallId, approved, comment, by: caller.user.id });
  if (log.state.waiting && pendingOf(log.state).length === 0 && !log.find(turnKey(id))) turns.continueWaiting(id);
  conversation.advance();
  return log.find(turnKey(id)) ? { turn: id } : receiptOf(log.state);
};

/** In a child: applies an answer from its parent. If a deploy has taken the call's tool away, the call is given up. */
export async function applyParentsAnswer(answer: IncomingAnswer): Promise<Receipt> {
  const { conversation: child, caller, toolCallId } = answer;
  const { state } = child.log;
  const receipt = await refusalOr(() => applyAnswer(answer));
  if (!(receipt instanceof TurnlogError)) return receipt;
  // With the tool gone there is no `canAnswer` to ask, so the default rule applies.
  const mayEnd = caller.isAdmin || [child.host.owner, state.waiting?.user?.id].includes(caller.user.id);
  if (mayEnd && findPending(state, toolCallId) && (await endLostCalls(child)).includes(toolCallId))
    return receiptOf(state);
  throw receipt;
}

/**
 * In a child: gives up the calls that can never be answered, because a deploy has taken away the agent or their tool,
 * and returns their ids. The child's turn then goes on or fails, and its parent is told as usual.
 */
export async function endLostCalls(child: Conversation): Promise<string[]> {
  const { log } = child;
  const { waiting, lastReplyStep: step, window } = log.state;
  const ownPending = (): Desc<"ToolCallPending">[] => pendingInside(log.state, undefined);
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
  log.append(lost.map(expiredAnswerEvent));
  return lost.map(({ toolCall }) => toolCall.id);
}
