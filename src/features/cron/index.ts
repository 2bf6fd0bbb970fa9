// Recurring messages. A message with `cron` stays in the queue, and queues each of its runs as a message of its own.
// In events, `series` is the id of the recurring message that a run belongs to.

import { TurnlogError } from "../../common/error.ts";
import { assertAdmin } from "../../kernel/commands/command.ts";
import type { Due } from "../../kernel/due.ts";
import type { Feature } from "../../kernel/feature.ts";
import { overdueAt } from "../../kernel/inbox/queue.ts";
import { findQueued } from "../../kernel/log/state.ts";
import { assertInterval, firstRun, nextRun } from "./series.ts";

export const cron: Feature = {
  reduce(state, { desc }) {
    if (desc.type === "PreConversation" && (desc.series !== undefined || !state.waiting))
      state.lastSeries = desc.series;
    if (desc.type === "MessageRescheduled")
      state.queue = state.queue.map((queued) =>
        queued.messageId === desc.messageId ? { ...queued, at: desc.at } : queued,
      );
  },

  readMessage(message, { cron, timeZone }) {
    if (cron === undefined) return message;
    const fields = { cron, timeZone };
    return {
      ...message,
      at: firstRun(fields),
      fields,
      timing: [cron, timeZone ?? null],
      assertWithin: (limits) => assertInterval(fields, limits),
    };
  },

  openTurn: ({ series }) => ({ series }),

  due(list, { log, turns }) {
    const { state } = log;
    const own = state.queue.flatMap((message): Due | [] => {
      if (message.cron !== undefined)
        return { at: message.at ?? 0, start: () => log.append(nextRun(state, message)), leadsToTurn: true };
      // If the previous run's calls are waiting, this run counts as held up from the time when those calls began to wait.
      const at = message.series !== undefined && message.series === state.lastSeries ? overdueAt(state) : undefined;
      return at === undefined ? [] : { at, start: () => turns.startFromQueue(message), leadsToTurn: true };
    });
    return own.length > 0 ? [...list, ...own] : list;
  },

  aroundCommands: {
    send(_, input, caller, next) {
      if (input.cron !== undefined) assertAdmin(caller, "send a recurring message");
      return next(input);
    },
    /** Ending a recurring message also withdraws its run, if that is still in the queue. */
    cancel({ log, host }, input, { user, isAdmin }, next) {
      const { turn: id } = input;
      if (id === undefined) return next(input);
      const named = findQueued(log.state, id);
      if (named?.cron !== undefined && !isAdmin && ![named.user?.id, host.owner].includes(user.id))
        throw new TurnlogError("forbidden", "Only its user, the owner or an admin may end a recurring message.");
      const runs = log.state.queue.filter(({ series }) => series === id);
      if (runs.length === 0) return next(input);
      const cancelling = [id, ...runs.map(({ messageId }) => messageId)].map((turn) => next({ turn }));
      return Promise.all(cancelling).then((all) => ({ cancelled: all.flatMap(({ cancelled }) => cancelled) }));
    },
  },
};
