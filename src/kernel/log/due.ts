// The one list of what is due. What starts next and when the alarm rings both follow from it.

import { DAY_MS, LATEST_AT } from "../../common/limits.ts";
import type { Desc } from "../events/schema.ts";
import {
  type Delivery,
  type Job,
  type OpenedRequest,
  pendingOf,
  type Queued,
  type State,
  type TurnState,
} from "./state.ts";

/** Work that needs no request, and the time from which it can be done. */
export type Due = { at: number } & (
  | { kind: "turn"; turn: TurnState }
  | { kind: "message" | "series"; message: Queued }
  | { kind: "deadline"; job: Job }
  | { kind: "expiry"; pending: Desc<"ToolCallPending"> }
  /** The turn that waited has nothing left to wait for. */
  | { kind: "continuation" }
  /** It is under way, or a restart has cut it off. */
  | { kind: "request"; request: OpenedRequest }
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
    else if (message.kind !== "diagnostics" && !turn?.asleep) {
      const at = waiting ? overdueAt(state, message) : (message.at ?? 0);
      if (at !== undefined) list.push({ at, kind: "message", message });
    }
  }
  // A reply's request is counted with its turn's restart.
  for (const request of requests) if (request.kind !== "reply") list.push({ at: 0, kind: "request", request });
  for (const delivery of outbox) list.push({ at: delivery.dueAt, kind: "delivery", delivery });
  const { idleMs } = state.loaded.watched;
  if (idleMs !== undefined && !turn && !list.some(keepsConversation))
    list.push({ at: Math.min(idleSince(state) + idleMs, LATEST_AT), kind: "retention" });
  return list;
}

/**
 * When a queued message stops waiting behind calls that nobody answers, and closes them: once it has been held up for
 * a day. It never does during a pause, or if a tool has `whileWaiting: "queue"`.
 */
export function overdueAt(state: State, message: Pick<Queued, "at" | "dueAt" | "series">): number | undefined {
  const { waiting, paused, activeAt } = state;
  const pending = pendingOf(state);
  if (!waiting || paused || pending.length === 0 || pending.some(({ whileWaiting }) => whileWaiting)) return undefined;
  // A series whose own run is the one that waits has been held up from the start.
  const isOwnRun = message.series !== undefined && message.series === waiting.series;
  const dueAt = isOwnRun ? 0 : (message.at ?? message.dueAt ?? 0);
  return Math.min(Math.max(dueAt, waiting.since ?? activeAt) + DAY_MS, LATEST_AT);
}

/** Whether this is work that is still to come. A call that waits for a person is not, since nobody may ever answer. */
function keepsConversation(due: Due): boolean {
  if (due.kind === "delivery") return due.delivery.kind === "outcome";
  return due.kind !== "expiry" && due.kind !== "request";
}

/** The last activity. A sub-agent's question counts, and so does the time of a message that cannot start. */
function idleSince({ activeAt, jobs, queue }: State): number {
  return Math.max(activeAt, ...jobs.map(({ pausedAt = 0 }) => pausedAt), ...queue.map(({ at = 0 }) => at));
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
