// The part of the fold that holds the outbox. A delivery follows from its cause, so the two are stored together.

import type { Effect } from "../events/effects.ts";
import type { StoredEvent } from "../events/schema.ts";
import { type Attachment, fileIdOf, type User } from "../events/values.ts";
import { fileKey, turnKey } from "./journal.ts";
import { type Delivery, findCall, findJob, findQueued, type Job, jobAtWork, type State } from "./state.ts";

type Carried = Pick<Delivery, "outlives" | "body">;

/** Adds an entry to the outbox because of `event`, unless one with this id is there. Call it from a reducer. */
export function enqueueEffect(
  { outbox }: State,
  { seq, created }: StoredEvent,
  id: string,
  errand: Effect,
  user?: User,
  carried?: Carried,
): void {
  if (!outbox.some((owed) => owed.id === id))
    outbox.push({ ...errand, id, seq, user, ...carried, attempts: 0, dueAt: created });
}

/** It reads the state as it was before `event`. */
export function applyToOutbox(state: State, event: StoredEvent): void {
  const { desc, seq } = event;
  const { turn, loaded, lineage } = state;
  const owe = (id: string, errand: Effect, user?: User, carried?: Carried): void =>
    enqueueEffect(state, event, id, errand, user, carried);
  const oweTurnEnd = (id: string, user: User | undefined): void => {
    if (loaded.turnEndRetry) owe(turnKey(id), { kind: "turnEnd", turn: id }, user);
  };
  const oweNews = (): void => {
    // News is read from the state when it is sent, so one that has not yet left will do.
    if (lineage && !state.outbox.some(({ kind, attempts }) => kind === "news" && attempts === 0))
      owe(`news:${seq}`, { kind: "news" });
  };
  const oweCancel = (work: Pick<Job, "toolCall" | "turn" | "user" | "child" | "onCancel">): void => {
    const { toolCall, child } = work;
    const { id: toolCallId } = toolCall;
    if (work.onCancel) owe(`onCancel:${toolCallId}`, { kind: "onCancel", turn: work.turn, toolCall }, work.user);
    if (child !== undefined) owe(`cancel:${toolCallId}`, { kind: "child", op: "cancel", child, toolCallId });
  };

  if ("attachments" in desc && desc.attachments) keepFiles(state, desc.attachments);
  switch (desc.type) {
    case "MessageUnqueued": {
      const message = findQueued(state, desc.messageId);
      if (desc.withdrawn && message?.kind !== "diagnostics") oweTurnEnd(desc.messageId, message?.user);
      return;
    }
    case "PostConversation":
    case "Failed":
      oweNews();
      if (!turn || turn.id !== event.turn) return;
      oweTurnEnd(turn.id, turn.user);
      if (loaded.watched.title && state.title === undefined && desc.type !== "Failed" && desc.reason === "completed")
        owe("title", { kind: "title", turn: turn.id }, turn.user);
      return;
    case "TitleSet":
      owe(`index:${seq}`, { kind: "index" });
      return;

    case "UsageCounted":
      if (!turn) oweNews();
      return;

    case "ToolCallSuspended": {
      const { toolCallId, child } = desc;
      if (child !== undefined) owe(`start:${toolCallId}`, { kind: "child", op: "start", child, toolCallId });
      if (desc.background && findCall(state, toolCallId)?.early?.reportSeq)
        owe(`outcome:${toolCallId}`, { kind: "outcome", toolCallId });
      return;
    }
    case "ToolCallPending":
    case "ToolCallAnswered":
      if (state.jobs.length > 0 || "expired" in desc) oweNews();
      return;
    case "ToolCallReported": {
      const { toolCallId, code } = desc;
      const job = findJob(state, toolCallId);
      if (job && (code === "timeout" || code === "cancelled")) oweCancel(job);
      if (job?.background) owe(`outcome:${toolCallId}`, { kind: "outcome", toolCallId });
      if (job?.pending.length) oweNews();
      return;
    }
    case "PostToolCall": {
      const [job, call] = [findJob(state, desc.toolCall.id), findCall(state, desc.toolCall.id)];
      if (job && !job.background && job.reportSeq === undefined) oweCancel(job);
      // Its handler was cut short, and may have set the work going by then.
      if (!job && turn && call?.started && (desc.code === "timeout" || desc.code === "outcome_unknown"))
        oweCancel({ toolCall: call.started, turn: turn.id, user: turn.user, onCancel: call.onCancel });
      return;
    }
    case "ToolCallFinished": {
      const job = jobAtWork(state, desc.toolCall.id);
      if (job) oweCancel(job);
      oweNews();
      return;
    }

    case "FileExpires":
      owe(fileKey(desc.fileId), { kind: "file", fileId: desc.fileId });
      update(state, fileKey(desc.fileId), { dueAt: desc.at });
      return;
    case "FileStored":
      state.fileBytes += desc.size;
      update(state, fileKey(desc.fileId), { bytes: desc.size });
      return;

    case "DeliveryOwed":
      owe(desc.id, desc.errand, desc.user, { outlives: desc.outlives, body: desc.body });
      if (desc.outlives) state.remnantSeq = seq;
      return;
    case "TurnEndAttempted":
    case "DeliveryAttempted":
      update(state, "id" in desc ? desc.id : turnKey(desc.turnId), { attempts: desc.attempt, dueAt: desc.retryAt });
      return;
    case "TurnEndSettled":
    case "DeliverySettled":
      settle(state, ({ id }) => id === ("id" in desc ? desc.id : turnKey(desc.turnId)));
      return;
    case "Forked":
      // What the source owed, the source delivers.
      settle(state, () => true);
      return;
    default:
  }
}

function keepFiles(state: State, attachments: Attachment[]): void {
  const keys = new Set(attachments.map((file) => fileKey(fileIdOf(file))));
  state.outbox = state.outbox.filter(({ id }) => !keys.has(id));
}

function update(state: State, id: string, change: { attempts?: number; dueAt?: number; bytes?: number }): void {
  state.outbox = state.outbox.map((owed) => (owed.id === id ? { ...owed, ...change } : owed));
}

function settle(state: State, isIt: (owed: Delivery) => boolean): void {
  for (const owed of state.outbox) if (owed.kind === "file" && isIt(owed)) state.fileBytes -= owed.bytes ?? 0;
  state.outbox = state.outbox.filter((owed) => !isIt(owed));
  if (!state.outbox.some(({ outlives }) => outlives)) state.remnantSeq = undefined;
}
