// The part of the fold that remembers long runs of events with nothing for the history in them, such as progress
// reports and store writes, so that a reader of messages can jump over them.

import type { EventDesc, StoredEvent } from "../events/schema.ts";

/** The first and the last `seq` of a run. */
export type Gap = [from: number, to: number];

export interface Gaps {
  /** The latest long runs that have ended, oldest first. */
  closed: Gap[];
  /** Where the run at the end of the log began, if the log ends in one. */
  openFrom?: number;
}

/** A shorter run is read through, so ordinary turns add nothing to the state. */
const MIN_GAP_EVENTS = 32;
/** More than a default page of messages can have between them. It bounds the snapshot. */
const MAX_GAPS = 256;

/** The events that can come in any number between two messages, and that no history shows. */
const SKIPPED = new Set<EventDesc["type"]>([
  "ToolProgress",
  "StoreChanged",
  "MessageQueued",
  "MessageUnqueued",
  "MessageRescheduled",
  "FileExpires",
  "FileStored",
  "TitleSet",
  "Paused",
  "Resumed",
  "ChildHeard",
  "RequestOpened",
  "RequestClosed",
  "UsageCounted",
  "Watched",
  "DeliveryOwed",
  "DeliveryAttempted",
  "DeliverySettled",
  "TurnEndAttempted",
  "TurnEndSettled",
]);

export function applyToGaps(state: { gaps?: Gaps }, { seq, desc }: StoredEvent): void {
  state.gaps ??= { closed: [] };
  const { gaps } = state;
  if (SKIPPED.has(desc.type)) {
    gaps.openFrom ??= seq;
    return;
  }
  if (gaps.openFrom !== undefined && seq - gaps.openFrom >= MIN_GAP_EVENTS)
    gaps.closed = [...gaps.closed.slice(1 - MAX_GAPS), [gaps.openFrom, seq - 1]];
  gaps.openFrom = undefined;
}

/** The place just before the run that holds `seq`, or `seq` itself if no known run does. */
export function beforeGap({ closed, openFrom = Infinity }: Gaps, seq: number): number {
  if (seq >= openFrom) return openFrom - 1;
  const gap = closed.findLast(([from, to]) => from <= seq && seq <= to);
  return gap ? gap[0] - 1 : seq;
}
