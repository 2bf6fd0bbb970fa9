// Walking a log in either direction, with one commit in memory at a time.

import type { StoredEvent } from "../events/schema.ts";
import type { Batch, Commits } from "./journal.ts";
import { readCommit } from "./journal.ts";

/** The events after `afterSeq` up to `untilSeq`, oldest first. */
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

/** The events from `fromSeq` back to the start, newest first, leaving out those that a `Rewound` hides. */
export function* visibleCommitsBefore(journal: Commits, fromSeq: number): Generator<Batch> {
  for (let seq = fromSeq; seq > 0; ) {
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

export function* visibleEventsBefore(journal: Commits, fromSeq: number): Generator<StoredEvent> {
  for (const { events } of visibleCommitsBefore(journal, fromSeq)) yield* events;
}
