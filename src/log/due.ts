// The one list of what is due. What starts next and when the alarm rings both follow from it.

import { LATEST_AT } from "../common/limits.ts";
import type { Desc } from "../events/schema.ts";
import { type Delivery, isAtRest, type Job, pendingOf, type Queued, type State, type TurnState } from "./state.ts";

/** Work that needs no request, and the time from which it can be done. */
export type Due = { at: number } & (
  | { kind: "turn"; turn: TurnState }
  | { kind: "message" | "series"; message: Queued }
  | { kind: "deadline"; job: Job }
  | { kind: "expiry"; pending: Desc<"ToolCallPending"> }
  /** The turn that waited has nothing left to wait for. */
  | { kind: "continuation" }
  /** It is under way, or a restart has cut it off. */
  | { kind: "request"; request: Desc<"RequestOpened"> }
  | { kind: "delivery"; delivery: Delivery }
  /** The conversation has been idle for too long, or its log is only a remnant. */
  | { kind: "retention" | "remnant" }
);

/** All such work, in the order to take it up. */
export function dueList(state: State): Due[] {
  const { turn, waiting, queue, outbox, requests } = state;
  if (state.copying || (state.erased && outbox.length === 0)) return [{ at: 0, kind: "remnant" }];
  const list: Due[] = [];
  for (const job of state.jobs) {
    if (job.reportSeq === undefined && job.pausedAt === undefined)
      list.push({ at: job.deadline, kind: "deadline", job });
  }
  for (const { pending } of state.calls) {
    if (pending?.deadline !== undefined) list.push({ at: pending.deadline, kind: "expiry", pending });
  }
  if (turn && !turn.asleep) list.push({ at: 0, kind: "turn", turn });
  if (waiting && !state.paused && pendingOf(state).length === 0) list.push({ at: 0, kind: "continuation" });
  for (const message of queue) {
    if (message.cron !== undefined) list.push({ at: message.at ?? 0, kind: "series", message });
    else if (message.kind !== "diagnostics" && !waiting && !turn?.asleep)
      list.push({ at: message.at ?? 0, kind: "message", message });
  }
  // A reply's request is counted with its turn's restart.
  for (const request of requests) if (request.kind !== "reply") list.push({ at: 0, kind: "request", request });
  for (const delivery of outbox) list.push({ at: delivery.dueAt, kind: "delivery", delivery });
  const { idleMs } = state.loaded.watched;
  if (idleMs !== undefined && isAtRest(state))
    list.push({ at: Math.min(state.activeAt + idleMs, LATEST_AT), kind: "retention" });
  return list;
}

/** What a conversation needs of a clock: whether work is under way, and when more falls due. */
export interface Agenda {
  busy: boolean;
  nextAt: number | undefined;
}

export function agendaOf(state: State, now: number): Agenda {
  const agenda: Agenda = { busy: false, nextAt: undefined };
  for (const { at } of dueList(state)) {
    if (at <= now) agenda.busy = true;
    else agenda.nextAt = Math.min(at, agenda.nextAt ?? at);
  }
  return agenda;
}
