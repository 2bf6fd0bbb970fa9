// The rules of the queue in which messages and notices wait for their turn.

import { DAY_MS, LATEST_AT } from "../../common/limits.ts";
import { describeTime } from "../../common/time.ts";
import type { Desc } from "../events/schema.ts";
import { payloadOf, type User } from "../events/values.ts";
import { turnKey } from "../log/journal.ts";
import type { NewEvent, PlacedEvent } from "../log/log.ts";
import { isDue } from "../log/messages.ts";
import { pendingOf, type Queued, type State } from "../log/state.ts";

/**
 * When a message that fell due at `dueAt` stops waiting behind calls that nobody answers, and closes them: once it has
 * been held up for a day. That never happens during a pause, or if one of the tools has `whileWaiting: "queue"`.
 */
export function overdueAt(state: State, dueAt = 0): number | undefined {
  const { waiting, paused, activeAt } = state;
  const pending = pendingOf(state);
  if (!waiting || paused || pending.length === 0 || pending.some(({ whileWaiting }) => whileWaiting)) return undefined;
  return Math.min(Math.max(dueAt, waiting.since ?? activeAt) + DAY_MS, LATEST_AT);
}

/** Whether a new message closes the calls that wait, as unanswered. */
export function closesCalls(state: State, message: Pick<Queued, "kind" | "at">): boolean {
  return (
    state.waiting !== undefined &&
    isDue(message, Date.now()) &&
    !pendingOf(state).some(({ whileWaiting }) => whileWaiting)
  );
}

/** Whether a queued message joins a turn that runs as `user`. No message may run with rights that its sender lacks. */
export function joins(
  { kind, user: sender, byAdmin }: Pick<Queued, "user" | "byAdmin"> & { kind: string },
  user: User | undefined,
): boolean {
  if (kind !== "steer") return kind === "diagnostics";
  return sender?.id === user?.id && (byAdmin || sender?.admin || user?.admin !== true);
}

/** Moves a message or a notice from the queue into `turn`, where the model reads it. */
export function dequeueEvents(queued: Queued, turn: string): NewEvent[] {
  const { messageId, kind, content, seq, at, job, user } = queued;
  // Any number of turns may stand between a schedule and its start, so from now on the id's key leads to the start.
  const left: PlacedEvent = {
    desc: { type: "MessageUnqueued", messageId },
    key: at === undefined ? undefined : turnKey(messageId),
  };
  if (kind === "diagnostics") return [left, { type: "Diagnostics", content, aboutSeq: aboutSeqOf(queued) }];
  const steered = messageId === turn ? undefined : true;
  return [
    left,
    ...timeNotice(queued),
    {
      desc: { type: "UserMessage", ...payloadOf(queued), messageId, steered, job, author: job ? undefined : user?.id },
      payloadAt: seq,
    },
  ];
}

/** If a message reports on a job or a schedule, the `seq` at which that began. */
export function aboutSeqOf({ aboutSeq, job }: Partial<Pick<Queued, "aboutSeq" | "job">>): number | undefined {
  return aboutSeq ?? job?.seq;
}

/** A scheduled message that starts less than this after its time is not called late. */
const ON_TIME_MS = 60_000;

/** A scheduled message was written at another time, so words such as "yesterday" need today's date beside them. */
function timeNotice({ at, job, dueAt = at, timeZone }: Queued): Desc<"Diagnostics">[] {
  if (dueAt === undefined || job) return [];
  const now = Date.now();
  const late = now - dueAt >= ON_TIME_MS && ` It is late: it was due ${describeTime(dueAt, timeZone)}.`;
  const content = `It is now ${describeTime(now, timeZone)}. The next message was scheduled earlier.${late || ""}`;
  return [{ type: "Diagnostics", content, scheduled: true }];
}
