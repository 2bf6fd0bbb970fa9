// The part of the fold that holds suspended calls.

import { LATEST_AT } from "../../common/limits.ts";
import type { StoredEvent } from "../events/schema.ts";
import { findCall, findJob, type Job, type State } from "./state.ts";

export function applyToJobs(state: State, event: StoredEvent): void {
  const paused = state.jobs.filter(isPaused);
  updateJobs(state, event);
  // An approval stops a sub-agent's time-out, but a deploy may have left nobody who could act on the answer. So the
  // sub-agent is asked to start again when its time would have run out, and then gives up such calls.
  for (const job of state.jobs) {
    const { child, toolCall, deadline: dueAt } = job;
    if (child === undefined || !isPaused(job) || paused.includes(job)) continue;
    const errand = { kind: "child", op: "start", child, toolCallId: toolCall.id } as const;
    state.outbox.push({ ...errand, id: checkId(job), seq: event.seq, attempts: 0, dueAt });
  }
  for (const job of paused) {
    if (!isPaused(job) || !state.jobs.includes(job))
      state.outbox = state.outbox.filter(({ id }) => id !== checkId(job));
  }
}

function isPaused({ pausedAt, reportSeq }: Job): boolean {
  return pausedAt !== undefined && reportSeq === undefined;
}

function checkId({ toolCall }: Job): string {
  return `check:${toolCall.id}`;
}

function updateJobs(state: State, { desc, seq, created, turn: turnId = "" }: StoredEvent): void {
  const { turn } = state;
  const wakeFor = (job: Job): void => {
    if (turn && !job.background) turn.asleep = undefined;
  };
  switch (desc.type) {
    case "ToolCallSuspended": {
      const { toolCallId, deadline, background, child } = desc;
      const call = findCall(state, toolCallId);
      if (!call?.started) return;
      const { started: toolCall, onCancel, early } = call;
      const user = turn?.user;
      state.jobs.push({
        toolCall,
        seq,
        turn: turnId,
        user,
        deadline,
        background,
        child,
        onCancel,
        pending: [],
        ...early,
      });
      if (child !== undefined) state.hasChildren = true;
      return;
    }
    case "TurnSlept":
      if (turn) turn.asleep = true;
      return;
    case "ToolProgress":
    case "ToolCallReported": {
      const news = desc.type === "ToolProgress" ? { progress: desc.data } : { reportSeq: seq };
      const [job, call] = [findJob(state, desc.toolCallId), findCall(state, desc.toolCallId)];
      if (job) Object.assign(job, news);
      else if (call) call.early = { ...call.early, ...news };
      if (!job || desc.type === "ToolProgress") return;
      job.pending = [];
      wakeFor(job);
      return;
    }
    case "ToolCallPending": {
      const job = desc.via === undefined ? undefined : findJob(state, desc.via);
      if (!job) return;
      setPending(job, [...job.pending, desc], created);
      wakeFor(job);
      return;
    }
    case "ToolCallAnswered":
      for (const job of state.jobs)
        setPending(
          job,
          job.pending.filter(({ toolCall }) => toolCall.id !== desc.toolCallId),
          created,
        );
      return;
    case "PostToolCall":
    case "ToolCallFinished":
      // A background call's result is only its receipt.
      state.jobs = state.jobs.filter(
        ({ toolCall, background }) => toolCall.id !== desc.toolCall.id || (background && desc.type === "PostToolCall"),
      );
      return;
    default:
  }
}

function setPending(job: Job, pending: Job["pending"], now: number): void {
  job.pending = pending;
  if (pending.some(({ kind }) => kind === "approval")) job.pausedAt ??= now;
  else if (job.pausedAt !== undefined) {
    job.deadline = Math.min(job.deadline + now - job.pausedAt, LATEST_AT);
    job.pausedAt = undefined;
  }
}
