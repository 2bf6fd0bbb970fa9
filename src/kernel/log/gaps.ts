// The part of the fold that records gaps: long runs of events that no history shows, such as progress reports and store
// writes. Code that reads messages can skip them.

import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { isNested } from "./calls.ts";

/** The first and the last `seq` of a gap. */
export type Gap = [from: number, to: number];

export interface Gaps {
  /** The most recent gaps that have ended, oldest first. */
  closed: Gap[];
  /** The first `seq` of the run of skippable events at the end of the log, if the log ends in one. */
  openFrom?: number;
}

/** A shorter run is not recorded, so ordinary turns add nothing to the state. */
const MIN_GAP_EVENTS = 32;
/** Bounds the size of the snapshot. It is more gaps than a default page of messages can span. */
const MAX_GAPS = 256;

/** The event types that no history shows, and of which there can be any number between two messages. */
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
  "AgentConfigured",
  "DeliveryOwed",
  "DeliveryAttempted",
  "DeliverySettled",
]);

export function applyToGaps(state: { gaps?: Gaps }, { seq, desc }: StoredEvent): void {
  state.gaps ??= { closed: [] };
  const { gaps } = state;
  if (SKIPPED.has(desc.type) || (isNested(desc) && desc.type !== "ToolCallFinished")) {
    gaps.openFrom ??= seq;
    return;
  }
  if (gaps.openFrom !== undefined && seq - gaps.openFrom >= MIN_GAP_EVENTS)
    gaps.closed = [...gaps.closed.slice(1 - MAX_GAPS), [gaps.openFrom, seq - 1]];
  gaps.openFrom = undefined;
}

/** The `seq` just before the gap that contains `seq`, or `seq` itself if it is not in a known gap. */
export function beforeGap({ closed, openFrom = Infinity }: Gaps, seq: number): number {
  if (seq >= openFrom) return openFrom - 1;
  const gap = closed.findLast(([from, to]) => from <= seq && seq <= to);
  return gap ? gap[0] - 1 : seq;
}
