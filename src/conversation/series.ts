// Recurring messages. A series stays in the queue, and each of its runs is a message of its own.

import { Cron } from "croner";
import { TurnlogError } from "../common/error.ts";
import { type AgentLimits, LATEST_AT } from "../common/limits.ts";
import { payloadOf } from "../events/values.ts";
import type { Placed } from "../log/log.ts";
import type { Queued, State } from "../log/state.ts";
import { withdrawal } from "./ending.ts";

type Series = Pick<Queued, "cron" | "timeZone">;

/** Enough runs to meet the shortest gap of any expression that a person would write. */
const RUNS_CHECKED = 64;

function runsOf({ cron = "", timeZone = "UTC" }: Series, count: number): number[] {
  return new Cron(cron, { timezone: timeZone }).nextRuns(count, new Date(Date.now())).map((run) => run.getTime());
}

/** When a new series first runs. It throws for an expression or a zone that is not one. */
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

/** The run that is due, unless the last is unfinished or the conversation is paused, and the series' next time. Runs that were missed are not made up. */
export function nextRun({ turn, waiting, queue, paused }: State, series: Queued): Placed[] {
  const { messageId, user, stop, body } = series;
  const skipped = paused || [turn, waiting, ...queue].some((other) => other?.series === messageId) || undefined;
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
  } as const;
  const [at = Infinity] = runsOf(series, 1);
  return [
    ...(skipped ? [] : [{ desc: run, turn: id }]),
    ...(at > LATEST_AT
      ? withdrawal(series, { reason: "completed" })
      : [{ desc: { type: "MessageRescheduled", messageId, at, skipped } as const, turn: undefined }]),
  ];
}
