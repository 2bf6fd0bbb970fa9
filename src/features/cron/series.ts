// When a recurring message runs, and the events that queue each run.

import { Cron } from "croner";
import { TurnlogError } from "../../common/error.ts";
import { type AgentLimits, LATEST_AT } from "../../common/limits.ts";
import { withdrawalEvents } from "../../kernel/ending.ts";
import { payloadOf } from "../../kernel/events/values.ts";
import { overdueAt } from "../../kernel/inbox/queue.ts";
import { queuedNotice } from "../../kernel/inbox/schedule-notices.ts";
import type { PlacedEvent } from "../../kernel/log/log.ts";
import type { Queued, State } from "../../kernel/log/state.ts";

declare module "../../kernel/log/state.ts" {
  interface State {
    /** If the latest turn is a run of a recurring message, or continues one: the id of that message. */
    lastSeries?: string;
  }
}

type Series = Pick<Queued, "cron" | "timeZone">;

/** Enough runs to meet the shortest gap of any expression that a person would write. */
const RUNS_CHECKED = 64;

function runsOf({ cron = "", timeZone = "UTC" }: Series, count: number): number[] {
  return new Cron(cron, { timezone: timeZone }).nextRuns(count, new Date(Date.now())).map((run) => run.getTime());
}

/** When a new recurring message first runs. It throws if the expression or the time zone is not valid. */
export function firstRun(series: Series): number {
  const { cron = "", timeZone } = series;
  const refusal = (field: keyof Series, why: string): TurnlogError =>
    new TurnlogError("invalid_request", `${field}: ${JSON.stringify(series[field])} ${why}.`);
  try {
    new Intl.DateTimeFormat("en", { timeZone });
  } catch {
    throw refusal("timeZone", 'is not a time zone. Use a name such as "Europe/Paris"');
  }
  let at: number | undefined;
  try {
    // croner would take a time for an expression.
    if (!cron.includes(":")) [at = Infinity] = runsOf(series, 1);
  } catch {}
  if (at === undefined) throw refusal("cron", 'is not a cron expression. "30 9 * * 1-5" is 9:30 on weekdays');
  if (at > LATEST_AT) throw refusal("cron", "names no time to come");
  return at;
}

export function assertInterval(series: Series, { minCronIntervalMs }: AgentLimits): void {
  const runs = runsOf(series, RUNS_CHECKED);
  if (runs.some((at, index) => (runs[index + 1] ?? Infinity) - at < minCronIntervalMs))
    throw new TurnlogError(
      "invalid_request",
      `cron: ${JSON.stringify(series.cron)} runs more often than minCronIntervalMs (${minCronIntervalMs}) allows.`,
    );
}

/** Queues the run that is due, unless that is skipped, and moves `series` to its next time. Missed runs are not made up. */
export function nextRun(state: State, series: Queued): PlacedEvent[] {
  const { messageId, user, stop, body, timeZone } = series;
  const [at = Infinity] = runsOf(series, 1);
  const skipped = isSkipped(state, messageId, at) || undefined;
  const id = crypto.randomUUID();
  const run = {
    type: "MessageQueued",
    messageId: id,
    kind: "turn",
    ...payloadOf(series),
    user,
    stop,
    body,
    series: messageId,
    timeZone,
    dueAt: series.at,
  } as const;
  return [
    ...(skipped ? [] : [{ desc: run, turn: id }]),
    ...(at > LATEST_AT
      ? [...withdrawalEvents(series, { reason: "completed" }), ...queuedNotice(series, "it has no more times to come")]
      : [{ desc: { type: "MessageRescheduled", messageId, at, skipped } as const, turn: undefined }]),
  ];
}

/** A run is skipped during a pause, and while the previous run is unfinished, unless that has waited too long for an answer. */
function isSkipped(state: State, id: string, nextAt: number): boolean {
  const { turn, waiting, queue, paused, lastSeries } = state;
  if (paused || (turn && lastSeries === id) || queue.some(({ series }) => series === id)) return true;
  // If the calls become overdue before the next run, this run is queued and closes them then.
  return waiting !== undefined && lastSeries === id && (overdueAt(state) ?? Infinity) >= nextAt;
}
