// Recurring messages, and the end of any schedule. A series stays in the queue, and each of its runs is a message of its own.

import { Cron } from "croner";
import { TurnlogError } from "../../common/error.ts";
import { type AgentLimits, LATEST_AT } from "../../common/limits.ts";
import { cutWithMark } from "../../common/text.ts";
import { describeTime } from "../../common/time.ts";
import { withdrawalEvents } from "../../kernel/ending.ts";
import { payloadOf } from "../../kernel/events/values.ts";
import { overdueAt } from "../../kernel/log/due.ts";
import type { PlacedEvent } from "../../kernel/log/log.ts";
import type { Queued, State } from "../../kernel/log/state.ts";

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

/** The run that is due, unless it is skipped, and the series' next time. Runs that were missed are not made up. */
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

/** A run is skipped during a pause, and while the last one is unfinished, unless that has waited too long for an answer. */
function isSkipped(state: State, id: string, nextAt: number): boolean {
  const { turn, waiting, queue, paused } = state;
  if (paused || [turn, ...queue].some((other) => other?.series === id)) return true;
  // If the calls become overdue before the next run, this one is queued and closes them then.
  return waiting?.series === id && (overdueAt(state, { series: id }) ?? Infinity) >= nextAt;
}

const QUOTED_CHARS = 200;

/**
 * Tells the model that a message which the agent scheduled will not come. Of a client's schedule the model has never
 * heard, so that gets no notice.
 */
export function endOfSchedule(
  { scheduledBy, cron, at, timeZone, content, seq }: Queued,
  why: string,
): { content: string; aboutSeq: number }[] {
  if (scheduledBy === undefined) return [];
  // A notice has the environment's authority, so the quoted text must not be able to open or close a tag.
  const quoted = JSON.stringify(cutWithMark(content, QUOTED_CHARS)).replace(/[<＜﹤]/g, "&lt;");
  const when = at === undefined ? "" : ` for ${describeTime(at, timeZone)}`;
  const subject =
    cron === undefined ? `The message ${quoted} that was scheduled${when}` : `The recurring message ${quoted}`;
  return [{ content: `${subject} is no longer set: ${why}.`, aboutSeq: seq }];
}

/** `endOfSchedule` for the model's next step. */
export function queuedNotice(schedule: Queued, why: string): PlacedEvent[] {
  return endOfSchedule(schedule, why).map((notice) => ({
    turn: undefined,
    desc: { type: "MessageQueued", messageId: crypto.randomUUID(), kind: "diagnostics", ...notice },
  }));
}
