// Telling the model that a message which it scheduled will not come.

import { cutWithMark } from "../../common/text.ts";
import { describeTime } from "../../common/time.ts";
import type { PlacedEvent } from "../log/log.ts";
import { startsTurn } from "../log/messages.ts";
import type { Queued } from "../log/state.ts";

const QUOTED_CHARS = 200;

/**
 * The notice for a withdrawn schedule. There is none for a message that a client scheduled, because the model has
 * never heard of that message.
 */
export function endOfSchedule(schedule: Queued, why: string): { content: string; aboutSeq: number }[] {
  const { scheduledBy, at, timeZone, content, seq } = schedule;
  if (scheduledBy === undefined) return [];
  // A notice has the environment's authority, so the quoted text must not be able to open or close a tag.
  const quoted = JSON.stringify(cutWithMark(content, QUOTED_CHARS)).replace(/[<＜﹤]/g, "&lt;");
  const when = at === undefined ? "" : ` for ${describeTime(at, timeZone)}`;
  const subject = startsTurn(schedule)
    ? `The message ${quoted} that was scheduled${when}`
    : `The recurring message ${quoted}`;
  return [{ content: `${subject} is no longer set: ${why}.`, aboutSeq: seq }];
}

/** Queues that notice for the model's next step. */
export function queuedNotice(schedule: Queued, why: string): PlacedEvent[] {
  return endOfSchedule(schedule, why).map((notice) => ({
    turn: undefined,
    desc: { type: "MessageQueued", messageId: crypto.randomUUID(), kind: "diagnostics", ...notice },
  }));
}
