// Iterates over a log, with one commit in memory at a time.

import { MAX_PAGE_CHARS } from "../../common/limits.ts";
import { isOfType } from "../events/event.ts";
import type { Desc, EventDesc, StoredEvent } from "../events/schema.ts";
import { type Batch, readCommit, readEvent } from "./format.ts";
import { beforeGap, type Gaps } from "./gaps.ts";
import type { Commits } from "./journal.ts";

/** The `desc` of the event at `seq`, if the event has this type. */
export function descAt<Type extends EventDesc["type"]>(
  journal: Commits,
  seq: number | undefined,
  type: Type,
): Desc<Type> | undefined {
  const desc = readEvent(journal, seq ?? 0)?.desc;
  return desc && isOfType(desc, type) ? desc : undefined;
}

/** The events after `afterSeq` and up to `untilSeq`, oldest first, in one batch for each commit. */
export function* commitsAfter(journal: Commits, afterSeq: number, untilSeq = Infinity): Generator<Batch> {
  for (let seq = afterSeq; seq < untilSeq; ) {
    const commit = readCommit(journal, seq + 1);
    if (!commit) return;
    const events = commit.events.filter((event) => event.seq > seq && event.seq <= untilSeq);
    seq += events.length;
    yield { events, chars: commit.chars };
  }
}

export function* eventsAfter(journal: Commits, afterSeq: number, untilSeq?: number): Generator<StoredEvent> {
  for (const { events } of commitsAfter(journal, afterSeq, untilSeq)) yield* events;
}

/** Like `eventsAfter`, but stops after the commit that takes the total over `MAX_PAGE_CHARS`. */
export function* pageAfter(journal: Commits, afterSeq: number, untilSeq?: number): Generator<StoredEvent> {
  let chars = 0;
  for (const commit of commitsAfter(journal, afterSeq, untilSeq)) {
    yield* commit.events;
    chars += commit.chars;
    if (chars > MAX_PAGE_CHARS) return;
  }
}

/** The events from `fromSeq` back to the start, newest first, including those that a `Rewound` hides. */
export function* eventsBefore(journal: Commits, fromSeq: number): Generator<StoredEvent> {
  for (let seq = fromSeq; seq > 0; ) {
    const events = readCommit(journal, seq)?.events.filter((event) => event.seq <= seq);
    if (!events) return;
    seq -= events.length;
    yield* events.reverse();
  }
}

/** The events from `fromSeq` back to the start, newest first, leaving out those that a `Rewound` hides. */
export function* visibleCommitsBefore(journal: Commits, fromSeq: number, gaps?: Gaps): Generator<Batch> {
  const next = (seq: number): number => (gaps ? beforeGap(gaps, seq) : seq);
  for (let seq = next(fromSeq); seq > 0; seq = next(seq)) {
    const commit = readCommit(journal, seq);
    if (!commit) return;
    const events: StoredEvent[] = [];
    for (const event of commit.events.reverse()) {
      if (event.seq !== seq) continue;
      events.push(event);
      seq = event.desc.type === "Rewound" ? event.desc.toSeq : seq - 1;
    }
    yield { events, chars: commit.chars };
  }
}

/**
 * Like `visibleCommitsBefore`, but skips long runs of events that no history shows, such as progress and store writes.
 */
export function historyCommitsBefore(log: Commits & { state: { gaps?: Gaps } }, fromSeq: number): Generator<Batch> {
  return visibleCommitsBefore(log, fromSeq, log.state.gaps);
}

export function* visibleEventsBefore(journal: Commits, fromSeq: number): Generator<StoredEvent> {
  for (const { events } of visibleCommitsBefore(journal, fromSeq)) yield* events;
}
