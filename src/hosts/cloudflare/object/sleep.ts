// Decides when a turn will produce no events for a while, so that a request for it can wait in its Worker.

import type { Subscriber } from "../../../kernel/log/feed.ts";
import { TurnFilter } from "../../../kernel/log/follower.ts";
import type { Log } from "../../../kernel/log/log.ts";
import { isDue } from "../../../kernel/log/messages.ts";
import { findQueued, type Queued, type State, statusOf } from "../../../kernel/log/state.ts";

/** The queued message that will start `turn`. Notices are excluded, because they are queued but never get a turn. */
export function queuedOf(state: State, turn: string): Queued | undefined {
  const queued = findQueued(state, turn);
  return queued?.kind === "diagnostics" ? undefined : queued;
}

/**
 * The turn id that the events of `id` will have, unless it has ended. A steering message has the id of the turn it
 * joined.
 */
export function openTurn(log: Log, id: string): string | undefined {
  const { state } = log;
  if (state.turn?.id === id || queuedOf(state, id)) return id;
  return state.turn && !new TurnFilter(log, id, state.seq).ended ? state.turn.id : undefined;
}

/** Whether nothing will happen in an open turn, or in the whole conversation, until an alarm or a request arrives. */
export function isAsleep(state: State, turn: string | undefined): boolean {
  const now = Date.now();
  if (state.turn?.asleep || statusOf(state, now) !== "running") return true;
  const queued = turn === undefined ? undefined : queuedOf(state, turn);
  return queued !== undefined && !isDue(queued, now);
}

/** Resolves when the next commit is durable. */
export function nextCommit(log: Log): Promise<void> {
  log.life.check();
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const subscriber: Subscriber = {
    push([event]) {
      if (event?.seq !== undefined) resolve();
    },
    close: reject,
  };
  log.feed.subscribers.add(subscriber);
  return promise.finally(() => log.feed.subscribers.delete(subscriber));
}
