// How events stand in a journal, and how they are read back.

import { TurnlogError } from "../common/error.ts";
import type { StoredEvent } from "../events/schema.ts";
import { payloadChars, payloadOf } from "../events/values.ts";
import { FORMAT_VERSION, type Journal, type Stored } from "./journal.ts";

/** Below this, a second copy of a message costs less than the read that would find the first. */
const SHARED_PAYLOAD_CHARS = 4_096;

/** Events read together, and the length of their JSON. */
export interface Batch {
  events: StoredEvent[];
  chars: number;
}

/** A `UserMessage` whose payload stands in the `MessageQueued` at `payloadAt`. */
type Row = StoredEvent & { payloadAt?: number };

export const turnKey = (id: string): string => `t:${id}`;
export const callKey = (toolCallId: string): string => `c:${toolCallId}`;

export function encodeEvent(event: StoredEvent, payloadAt: number | undefined): string {
  const { desc } = event;
  if (payloadAt === undefined || desc.type !== "UserMessage" || payloadChars(desc) < SHARED_PAYLOAD_CHARS) {
    return JSON.stringify(event);
  }
  return JSON.stringify({
    ...event,
    desc: { ...desc, content: "", attachments: undefined, meta: undefined },
    payloadAt,
  });
}

/** Parses what a journal gave. It is our own writing, so only the version is checked. */
export function decode<T>({ version, text }: Stored): T {
  if (version > FORMAT_VERSION) {
    throw new TurnlogError(
      "unavailable",
      `This conversation is stored in format ${version} and this code reads up to ${FORMAT_VERSION}: deploy a newer turnlog.`,
    );
  }
  return JSON.parse(text);
}

/** The commit that holds event `seq`. */
function readCommit(journal: Journal, seq: number): Batch | undefined {
  const stored = journal.commitAt(seq);
  if (!stored) return undefined;
  const events = decode<Row[]>(stored);
  let chars = stored.text.length;
  for (const event of events) {
    if (event.payloadAt === undefined) continue;
    const queued = events.find(({ seq }) => seq === event.payloadAt) ?? readEvent(journal, event.payloadAt);
    if (queued?.desc.type !== "MessageQueued") throw new Error(`Event ${event.seq} has lost its payload.`);
    Object.assign(event.desc, payloadOf(queued.desc));
    chars += payloadChars(queued.desc);
    delete event.payloadAt;
  }
  return { events, chars };
}

export function readEvent(journal: Journal, seq: number): StoredEvent | undefined {
  return readCommit(journal, seq)?.events.find((event) => event.seq === seq);
}

/** The events after `afterSeq` up to `untilSeq`, oldest first, holding one commit in memory at a time. */
export function* commitsAfter(journal: Journal, afterSeq: number, untilSeq = Infinity): Generator<Batch> {
  for (let seq = afterSeq; seq < untilSeq; ) {
    const commit = readCommit(journal, seq + 1);
    if (!commit) return;
    const events = commit.events.filter((event) => event.seq > seq && event.seq <= untilSeq);
    seq += events.length;
    yield { events, chars: commit.chars };
  }
}

export function* eventsAfter(journal: Journal, afterSeq: number, untilSeq?: number): Generator<StoredEvent> {
  for (const { events } of commitsAfter(journal, afterSeq, untilSeq)) yield* events;
}

/** The events from `fromSeq` back to the start, newest first, leaving out those that a `Rewound` hides. */
export function* visibleCommitsBefore(journal: Journal, fromSeq: number): Generator<Batch> {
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

export function* visibleEventsBefore(journal: Journal, fromSeq: number): Generator<StoredEvent> {
  for (const { events } of visibleCommitsBefore(journal, fromSeq)) yield* events;
}
