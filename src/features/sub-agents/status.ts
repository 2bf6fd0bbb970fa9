// The status that a child sends its parent while it works, and how the parent applies that.

import { turnOfJob } from "../../kernel/calls/jobs.ts";
import type { Desc, EventDesc, Lineage } from "../../kernel/events/schema.ts";
import { NO_USAGE, type Usage, usageSince } from "../../kernel/events/values.ts";
import { childKey, jobKey, turnKey } from "../../kernel/log/journal.ts";
import type { Log } from "../../kernel/log/log.ts";
import { descAt, eventsBefore } from "../../kernel/log/read.ts";
import { resultOf, type TurnResult } from "../../kernel/log/result.ts";
import { findJob, isAtRest, jobAtWork, pendingInside, pendingOf, usageSoFar } from "../../kernel/log/state.ts";

/** The id of a child's first turn. */
export const TASK = "task";

/** A status describes the child as it is, and not a change, so a parent can safely receive one twice or late. */
export interface ChildStatus {
  toolCallId: string;
  childSeq: number;
  /** The usage of the child and of all its descendants. */
  total: Usage;
  pending: Desc<"ToolCallPending">[];
  outcome?: Pick<Desc<"ToolCallReported">, "result" | "error" | "sources">;
}

/** A child's status. This resolves when all that the status reports is durable. */
export async function childStatusOf(log: Log, { toolCallId }: Lineage): Promise<ChildStatus> {
  const { state } = log;
  const status = { toolCallId, childSeq: state.seq, total: usageSoFar(state), pending: pendingOf(state, true) };
  const ended = isAtRest(state) && log.find(turnKey(TASK)) ? (state.lastTurn ?? TASK) : undefined;
  await log.durable();
  if (ended === undefined) return status;
  return { ...status, outcome: outcomeOfTurn(await resultOf(log, ended)) };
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

/** Appends what is new in a child's status. `answered` are the answers that have just been passed to the child. */
export function applyChildStatus(log: Log, status: ChildStatus, answered: Desc<"ToolCallAnswered">[] = []): void {
  const { toolCallId, outcome } = status;
  const job = jobAtWork(log.state, toolCallId);
  if (!countChild(log, status) || !job) return;
  const lacks = (list: ChildStatus["pending"], { toolCall, kind }: ChildStatus["pending"][number]): boolean =>
    !list.some((other) => other.toolCall.id === toolCall.id && other.kind === kind);
  const batch: EventDesc[] = [];
  const known = pendingInside(log.state, toolCallId);
  for (const { toolCall } of known.filter((pending) => lacks(status.pending, pending)))
    batch.push({
      type: "ToolCallAnswered",
      toolCallId: toolCall.id,
      parent: toolCallId,
      by: "",
      ...answered.find((answer) => answer.toolCallId === toolCall.id),
    });
  for (const pending of status.pending.filter((one) => lacks(known, one)))
    batch.push({ ...pending, child: job.child, parent: toolCallId, via: toolCallId });
  if (outcome) batch.push({ type: "ToolCallReported", toolCallId, parent: job.parent, ...outcome });
  log.append(batch, turnOfJob(log.state, job));
}

/** Counts what a child has used since its last status. Returns whether this status is newer than that one. */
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

/** The key of a call that was given up leads to its result, which comes later in the same step. */
function suspensionIn(log: Log, toolCallId: string): Desc<"ToolCallSuspended"> | undefined {
  for (const { desc } of eventsBefore(log, log.find(jobKey(toolCallId)) ?? 0)) {
    if (desc.type === "ToolCallSuspended" && desc.toolCallId === toolCallId) return desc;
    if (desc.type === "AssistantMessage") break;
  }
  return undefined;
}
