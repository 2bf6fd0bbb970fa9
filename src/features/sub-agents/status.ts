// What passes between a child and its parent while it works: how it is told, and how it is taken in.

import { TurnlogError } from "../../common/error.ts";
import { digest } from "../../common/json.ts";
import { turnOfJob } from "../../kernel/calls/jobs.ts";
import type { ChildStatus, CommandName, Input, Output } from "../../kernel/commands/command.ts";
import type { Desc, EventDesc, Lineage } from "../../kernel/events/schema.ts";
import { NO_USAGE, type User, usageSince } from "../../kernel/events/values.ts";
import type { Host } from "../../kernel/host.ts";
import { childKey, jobKey, turnKey } from "../../kernel/log/journal.ts";
import type { Log } from "../../kernel/log/log.ts";
import { descAt, eventsAfter, eventsBefore } from "../../kernel/log/read.ts";
import { resultOf, type TurnResult } from "../../kernel/log/result.ts";
import { findJob, isAtRest, jobAtWork, pendingOf, usageSoFar } from "../../kernel/log/state.ts";
import type { Runtime } from "../../kernel/phase/phase.ts";

const CHILD_ID = /^sub~[\w-]{24}$/;
/** The id of a child's first turn. */
export const TASK = "task";
/** Longer than a child may take to admit its task. */
const REACH_TIMEOUT_MS = 150_000;

/** The same after a restart, and not to be guessed. */
export async function childIdOf({ host, log }: Runtime, toolCallId: string): Promise<string> {
  const hash = await digest([host.conversationId, log.state.mark, toolCallId]);
  return `sub~${hash.replaceAll("+", "-").replaceAll("/", "_")}`;
}

export function isChildId(conversationId: string): boolean {
  return CHILD_ID.test(conversationId);
}

/** Every child that the log names, also of replies that were discarded. */
export function childrenOf(log: Log): { child: string; toolCallId: string }[] {
  const children: ReturnType<typeof childrenOf> = [];
  for (const { desc } of log.state.hasChildren ? eventsAfter(log, 0) : []) {
    if (desc.type === "ToolCallSuspended" && desc.child !== undefined)
      children.push({ child: desc.child, toolCallId: desc.toolCallId });
  }
  return children;
}

export function conversationsOf({ conversations }: Host): NonNullable<Host["conversations"]> {
  if (conversations) return conversations;
  throw new TurnlogError(
    "misconfigured",
    "agentTool needs `conversations` on your ConversationObject, set to that class's own binding (in a test, use testConversation).",
  );
}

/** Runs a command in another conversation of the same owner. */
export function callConversation<V extends CommandName>(
  { host, log }: Runtime,
  id: string,
  verb: V,
  input: Input<V>,
  user?: User,
): Promise<Output<V>> {
  const error = (): Error =>
    new TurnlogError("unavailable", "A sub-agent's conversation, or its parent, did not answer.");
  return log.life.race(conversationsOf(host)(id)(verb, input, user), { timeoutMs: REACH_TIMEOUT_MS, error });
}

/** How things stand in a child. It resolves when that is durable. */
export async function childStatusOf(log: Log, { toolCallId }: Lineage): Promise<ChildStatus> {
  const { state } = log;
  const news = { toolCallId, childSeq: state.seq, total: usageSoFar(state), pending: pendingOf(state, true) };
  const ended = isAtRest(state) && log.find(turnKey(TASK)) ? (state.lastTurn ?? TASK) : undefined;
  await log.durable();
  if (ended === undefined) return news;
  return { ...news, outcome: outcomeOfTurn(await resultOf(log, ended)) };
}

/** What the parent's model reads of a sub-agent's last turn. Only a whole answer is a result. */
function outcomeOfTurn(result: TurnResult): ChildStatus["outcome"] {
  const { reason, output, content, finishReason, error, detail, sources } = result;
  if (output !== undefined) return { result: output, sources };
  const failed = (why: string): ChildStatus["outcome"] => ({
    error: `${why}${content && `\nIts last words: ${content}`}`.trim(),
  });
  if (reason !== "completed") {
    const why = reason === "maxStep" ? "It used all its steps." : (error?.message ?? detail ?? "");
    return failed(`The agent did not finish (${reason}). ${why}`);
  }
  if (finishReason === "length" || finishReason === "content_filter" || finishReason === "error")
    return failed("The agent's reply was cut off before its end, so its last words are incomplete.");
  if (content.trim() === "")
    return failed("The agent ended without a reply. The calls that it made may have taken effect.");
  return { result: content, sources };
}

/** Takes in a child's news. `answered` is the answer that has just been passed to it, if one has. */
export function applyChildStatus(log: Log, news: ChildStatus, answered?: Desc<"ToolCallAnswered">): void {
  const { toolCallId, outcome } = news;
  const job = jobAtWork(log.state, toolCallId);
  if (!countChild(log, news) || !job) return;
  const lacks = (list: ChildStatus["pending"], { toolCall, kind }: ChildStatus["pending"][number]): boolean =>
    !list.some((other) => other.toolCall.id === toolCall.id && other.kind === kind);
  const batch: EventDesc[] = [];
  for (const { toolCall } of job.pending.filter((pending) => lacks(news.pending, pending)))
    batch.push(
      answered?.toolCallId === toolCall.id ? answered : { type: "ToolCallAnswered", toolCallId: toolCall.id, by: "" },
    );
  for (const pending of news.pending.filter((one) => lacks(job.pending, one)))
    batch.push({ ...pending, child: job.child, via: toolCallId });
  if (outcome) batch.push({ type: "ToolCallReported", toolCallId, ...outcome });
  log.append(batch, turnOfJob(log.state, job));
}

/** Adds what a child has used since it was last heard. It says whether the rest of the news is new too. */
export function countChild(
  log: Log,
  { toolCallId, total, childSeq = 0 }: Pick<ChildStatus, "toolCallId" | "total"> & Partial<ChildStatus>,
): boolean {
  const suspended = suspensionIn(log, toolCallId);
  if (!suspended) return false;
  const last = descAt(log, log.find(childKey(toolCallId)), "ChildHeard") ?? { childSeq: 0, total: NO_USAGE };
  const usage = usageSince(total, last.total);
  const job = findJob(log.state, toolCallId);
  const batch: EventDesc[] = usage ? [{ type: "UsageCounted", usage, child: suspended.child }] : [];
  const isNew = childSeq > last.childSeq;
  if (usage || isNew)
    batch.push({
      type: "ChildHeard",
      toolCallId,
      childSeq: Math.max(childSeq, last.childSeq),
      total: usage ? total : last.total,
    });
  log.append(batch, job && turnOfJob(log.state, job));
  return isNew;
}

/** The key of a call that was given up leads to its result, which stands later in the same step. */
function suspensionIn(log: Log, toolCallId: string): Desc<"ToolCallSuspended"> | undefined {
  for (const { desc } of eventsBefore(log, log.find(jobKey(toolCallId)) ?? 0)) {
    if (desc.type === "ToolCallSuspended" && desc.toolCallId === toolCallId) return desc;
    if (desc.type === "AssistantMessage") break;
  }
  return undefined;
}
