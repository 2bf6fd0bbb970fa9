// The part of the fold that links a sub-agent's conversation, the child, with its parent.

import type { Lineage, StoredEvent } from "../../kernel/events/schema.ts";
import { abandonedJob, enqueueEffect, removeEffects } from "../../kernel/log/outbox.ts";
import { findPending, type Job, pendingInside, type State } from "../../kernel/log/state.ts";

declare module "../../kernel/log/state.ts" {
  interface State {
    /** Set in a child. */
    lineage?: Lineage;
    /** Set once the conversation has started a child. */
    hasChildren?: boolean;
  }
}

export function isChild({ lineage }: State): boolean {
  return lineage !== undefined;
}

export function childrenAtWork({ jobs }: State): Job[] {
  return jobs.filter(({ child, reportSeq }) => child !== undefined && reportSeq === undefined);
}

export function reduceSubAgents(state: State, event: StoredEvent): void {
  const { desc, seq } = event;
  if (desc.type === "ChildStarted") {
    const { type: _type, ...lineage } = desc;
    Object.assign(state, { lineage, agent: { name: lineage.agent, output: lineage.output } });
  }
  if (desc.type === "Forked") Object.assign(state, { lineage: undefined, agent: undefined });
  if (desc.type === "ToolCallSuspended" && desc.child !== undefined) {
    const { toolCallId, child } = desc;
    state.hasChildren = true;
    enqueueEffect(state, event, `start:${toolCallId}`, { kind: "child", op: "start", child, toolCallId });
  }
  if (state.hasChildren) controlChildren(state, event);
  // The status is read from the state when it is sent, so one effect that has not been attempted yet is enough.
  if (
    state.lineage &&
    changesStatus(state, event) &&
    !state.outbox.some(({ kind, attempts }) => kind === "news" && attempts === 0)
  )
    enqueueEffect(state, event, `news:${seq}`, { kind: "news" });
}

/** In a child: whether `event` may change the status that its parent has to know. */
function changesStatus(state: State, { desc }: StoredEvent): boolean {
  switch (desc.type) {
    case "PostConversation":
    case "Failed":
    case "ToolCallFinished":
      return true;
    case "UsageCounted":
      return !state.turn;
    case "ToolCallPending":
    case "ToolCallAnswered":
      // A handler may stay in memory with its question, and a sign-in is not answered through the parent.
      return (
        state.jobs.length > 0 ||
        "expired" in desc ||
        ("kind" in desc ? desc.kind === "question" : findPending(state, desc.toolCallId)?.kind === "signIn")
      );
    case "ToolCallReported":
      return pendingInside(state, desc.toolCallId).length > 0;
    default:
      return false;
  }
}

/**
 * In a parent: cancels a child whose call is given up, and checks on a child that waits for an approval. An approval
 * stops the child's timeout, but a deploy may have left nobody who could act on the answer. So the child is asked to
 * start again when its time would have run out, and it then gives up such calls.
 */
function controlChildren(state: State, event: StoredEvent): void {
  const { desc } = event;
  const abandoned = abandonedJob(state, event);
  for (const job of childrenAtWork(state)) {
    const { child = "", deadline: dueAt, pausedAt } = job;
    const { id: toolCallId } = job.toolCall;
    if (job === abandoned)
      enqueueEffect(state, event, `cancel:${toolCallId}`, { kind: "child", op: "cancel", child, toolCallId });
    const checkId = `check:${toolCallId}`;
    if (
      pausedAt === undefined &&
      desc.type === "ToolCallPending" &&
      desc.via === toolCallId &&
      desc.kind === "approval"
    )
      enqueueEffect(state, event, checkId, { kind: "child", op: "start", child, toolCallId }, undefined, { dueAt });
    if (pausedAt !== undefined && (job === abandoned || endsApprovals(state, job, event)))
      removeEffects(state, ({ id }) => id === checkId);
  }
}

function endsApprovals(state: State, { toolCall }: Job, { desc }: StoredEvent): boolean {
  if (desc.type === "ToolCallReported") return desc.toolCallId === toolCall.id;
  if (desc.type !== "ToolCallAnswered") return false;
  return pendingInside(state, toolCall.id).every(
    (call) => call.kind !== "approval" || call.toolCall.id === desc.toolCallId,
  );
}
