// The one list of work that needs no request. What starts next, and when the alarm rings, both follow from this list.

import { abandonedJobEvent, expiredAnswerEvent, turnOfJob } from "./calls/jobs.ts";
import type { Eraser } from "./erasure.ts";
import type { Agenda } from "./host.ts";
import { overdueAt } from "./inbox/queue.ts";
import { startsTurn } from "./log/messages.ts";
import { canContinue } from "./log/nested.ts";
import { ownPending } from "./log/state.ts";
import type { Outbox } from "./outbox/outbox.ts";
import type { Runtime } from "./runtime.ts";
import type { Turns } from "./turn/turns.ts";

export interface Due {
  /** The time from which the work can be done, in epoch milliseconds. */
  at: number;
  /** Starts the work. `advance` calls this each time it finds the work due, so it must be safe to call twice. */
  start(): void;
  /** The work is a turn, or leads to one, so the conversation is not idle. */
  leadsToTurn?: boolean;
  /** The work only frees storage, so a process need not stay alive for it. */
  isCleanup?: boolean;
}

/** The kernel's own work, in the order in which to start it. */
export function kernelDueList(conversation: Runtime & { turns: Turns; outbox: Outbox; eraser: Eraser }): Due[] {
  const { log, turns, outbox, eraser, features } = conversation;
  const { state } = log;
  const { turn, waiting } = state;
  if (state.erased && state.outbox.length === 0) return [{ at: 0, start: () => eraser.discardWhenIdle() }];

  const list: Due[] = [];
  const addTurnWork = (at: number, start: () => void): void => void list.push({ at, start, leadsToTurn: true });
  for (const job of state.jobs) {
    if (job.reportSeq === undefined && job.pausedAt === undefined)
      addTurnWork(job.deadline, () => log.append([abandonedJobEvent(job, "timeout")], turnOfJob(state, job)));
  }
  for (const pending of ownPending(state)) {
    if (pending.deadline !== undefined)
      list.push({ at: pending.deadline, start: () => log.append([expiredAnswerEvent(pending)], turn?.id) });
  }
  if (turn && !turn.asleep) addTurnWork(0, () => turns.resume(turn));
  // No person has moved this turn on, so it still counts as unattended if it did before.
  if (waiting && !state.paused && canContinue(state))
    addTurnWork(0, () => turns.continueWaiting(crypto.randomUUID(), { byJob: waiting.byJob }));
  for (const message of turn?.asleep ? [] : state.queue.filter(startsTurn)) {
    const at = waiting ? overdueAt(state, message.at ?? message.dueAt) : (message.at ?? 0);
    if (at !== undefined) addTurnWork(at, () => turns.startFromQueue(message));
  }
  for (const delivery of state.outbox) {
    const { leadsToTurn, isCleanup } = features.effects[delivery.kind] ?? {};
    list.push({ at: delivery.dueAt, start: () => outbox.start(delivery), leadsToTurn, isCleanup });
  }
  return list;
}

export function agendaOf(list: readonly Due[], now: number): Agenda {
  const agenda: Agenda = { busy: false, nextAt: undefined };
  for (const { at } of list) {
    if (at <= now) agenda.busy = true;
    else agenda.nextAt = Math.min(at, agenda.nextAt ?? at);
  }
  return agenda;
}
