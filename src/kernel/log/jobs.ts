// The part of the fold that holds jobs, which are suspended calls.

import { LATEST_AT } from "../../common/limits.ts";
import type { StoredEvent } from "../events/schema.ts";
import { findOpenCall, suspensionOf } from "./calls.ts";
import { findCall, findJob, type Job, pendingInside, type State } from "./state.ts";

export function applyToJobs(state: State, { desc, seq, created, turn: turnId = "" }: StoredEvent): void {
  const { turn } = state;
  const wakeFor = (job: Job): void => {
    if (turn && !job.background) turn.asleep = undefined;
  };
  switch (desc.type) {
    case "ToolCallSuspended": {
      const call = findCall(state, desc.toolCallId);
      if (!call?.started) return;
      const { started: toolCall, parent, onCancel, early } = call;
      const user = turn?.user;
      state.jobs.push({
        toolCall,
        parent,
        seq,
        turn: turnId,
        user,
        ...suspensionOf(desc),
        onCancel,
        ...early,
      });
      return;
    }
    case "TurnSlept":
      if (turn) turn.asleep = true;
      return;
    case "ToolProgress":
    case "ToolCallReported": {
      const report = desc.type === "ToolProgress" ? {} : { reportSeq: seq };
      const [job, call] = [findJob(state, desc.toolCallId), findCall(state, desc.toolCallId)];
      if (job) Object.assign(job, report);
      else if (call) call.early = { ...call.early, ...report };
      if (!job || desc.type === "ToolProgress") return;
      wakeFor(job);
      return;
    }
    case "ToolCallPending": {
      const job = desc.via === undefined ? undefined : findJob(state, desc.via);
      if (!job) return;
      pauseOrResume(state, job, created);
      wakeFor(job);
      return;
    }
    case "ToolCallAnswered":
      if (turn && findCall(state, desc.toolCallId)) turn.asleep = undefined;
      for (const job of state.jobs) pauseOrResume(state, job, created);
      return;
    case "PostToolCall":
    case "ToolCallFinished":
      state.jobs = state.jobs.filter(({ toolCall }) => findOpenCall(state.open, toolCall.id));
      return;
    default:
  }
}

/** A job's deadline stands still while a call inside the job waits for an approval. */
function pauseOrResume(state: State, job: Job, now: number): void {
  if (pendingInside(state, job.toolCall.id).some(({ kind }) => kind === "approval")) job.pausedAt ??= now;
  else if (job.pausedAt !== undefined) {
    job.deadline = Math.min(job.deadline + now - job.pausedAt, LATEST_AT);
    job.pausedAt = undefined;
  }
}
