// Where a conversation is kept, how its events stand there, and how they are read back a commit at a time.

import { applyDelta, createDelta } from "fossil-delta";
import { TurnlogError } from "../common/error.ts";
import { byteLength, toBase64 } from "../common/text.ts";
import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { type Attachment, attachmentsOf, payloadChars, payloadOf } from "../events/values.ts";

/** The version of the commits that this code writes. It refuses to read a later one. */
export const FORMAT_VERSION = 2;

/** The version of the fold. A snapshot of any other is passed over, and the log is folded again. */
export const SNAPSHOT_VERSION = 2;

/** Below this, a second copy of a message costs less than the read that would find the first. */
const SHARED_PAYLOAD_CHARS = 4_096;

/** Text as a journal keeps it, with the version that wrote it. */
export interface Stored {
  version: number;
  text: string;
}

/** One transaction. */
export interface Commit {
  /** The `seq` of its last event. */
  lastSeq: number;
  /** Its events, as a JSON array. */
  text: string;
  /** Ids that lead to a position in this commit. */
  keys: ReadonlyMap<string, number>;
  /** The fold after these events. It replaces the one before. */
  snapshot?: string;
}

export interface Commits {
  /** The start of the `url` of the conversation's files. Without it, files that stand in an event are left there. */
  readonly filesPath?: string;
  /** The commit that holds event `seq`, if the log is that long. */
  commitAt(seq: number): Stored | undefined;
}

/** It stores text and knows nothing of events. Reading never writes. */
export interface Journal extends Commits {
  /** Writes all of the commit or, by throwing, none. */
  append(commit: Commit): void;
  /** Resolves when everything appended so far is durable. */
  sync(): Promise<void>;
  find(key: string): number | undefined;
  snapshot(): Stored | undefined;
}

/** A journal that lasts as long as it is referenced. */
export class MemoryJournal implements Journal {
  /** One entry for each event, so that a commit is found at once. */
  readonly #commits: Stored[] = [];
  readonly #keys = new Map<string, number>();
  #snapshot: Stored | undefined;

  append({ lastSeq, text, keys, snapshot }: Commit): void {
    const stored = { version: FORMAT_VERSION, text };
    while (this.#commits.length < lastSeq) this.#commits.push(stored);
    for (const [key, seq] of keys) this.#keys.set(key, seq);
    if (snapshot !== undefined) this.#snapshot = { version: SNAPSHOT_VERSION, text: snapshot };
  }

  sync(): Promise<void> {
    return Promise.resolve();
  }

  commitAt(seq: number): Stored | undefined {
    return this.#commits[seq - 1];
  }

  find(key: string): number | undefined {
    return this.#keys.get(key);
  }

  snapshot(): Stored | undefined {
    return this.#snapshot;
  }
}

/** Events read together, and the length of their JSON. */
export interface Batch {
  events: StoredEvent[];
  chars: number;
}

/**
 * An event as it is stored. A `UserMessage` may have its payload in the `MessageQueued` at `payloadAt`, and a
 * `StoreChanged` its value as a `patch` of an earlier one.
 */
type Row = StoredEvent & { payloadAt?: number; patch?: Patch };

/** `delta` is base64, and turns the JSON of the whole value at `baseSeq` into one of `chars`. */
interface Patch {
  baseSeq: number;
  delta: string;
  chars: number;
}

/** A smaller value takes a page of storage either way. */
const PATCHED_VALUE_CHARS = 16_384;
/** Patches of one value grow as it drifts. Past this share of its size, it is written whole again. */
const PATCH_SHARE = 1 / 16;

export const turnKey = (id: string): string => `t:${id}`;
/** A schedule that went with the turn that made it. */
export const undoneKey = (id: string): string => `u:${id}`;
export const fileKey = (id: string): string => `f:${id}`;
export const callKey = (toolCallId: string): string => `c:${toolCallId}`;

export const jobKey = (toolCallId: string): string => `j:${toolCallId}`;
export const reportKey = (toolCallId: string): string => `r:${toolCallId}`;
export const childKey = (toolCallId: string): string => `h:${toolCallId}`;

/** The id under which an event can be found again, where that follows from the event alone. */
export function keyOf({ id, desc }: StoredEvent): string | undefined {
  switch (desc.type) {
    case "MessageQueued":
      return turnKey(desc.messageId);
    case "UserMessage":
    case "AssistantMessage":
      return desc.appended ? turnKey(id) : undefined;
    case "ToolCallPending":
      return callKey(desc.toolCall.id);
    case "ToolCallSuspended":
      return jobKey(desc.toolCallId);
    case "PostToolCall":
      // Its work may still report.
      return desc.code === "timeout" || desc.code === "outcome_unknown" ? jobKey(desc.toolCall.id) : undefined;
    case "ToolCallReported":
      return reportKey(desc.toolCallId);
    case "ChildHeard":
      return childKey(desc.toolCallId);
    case "FileStored":
      return fileKey(desc.fileId);
    default:
      return undefined;
  }
}

/** The event's text, and the length that it has once it is read. `lastSeq` is a store's write before this one. */
export function encodeEvent(
  journal: Commits,
  event: StoredEvent,
  payloadAt?: number,
  lastSeq = 0,
): { text: string; chars: number } {
  const whole = withoutPayload(event, payloadAt);
  const { desc } = event;
  const plain = { text: whole, chars: whole.length };
  if (desc.type !== "StoreChanged" || whole.length < PATCHED_VALUE_CHARS || lastSeq === 0) return plain;
  const last = rowAt(journal, lastSeq);
  const baseSeq = last?.patch?.baseSeq ?? lastSeq;
  const bytes = createDelta(valueBytes(last?.patch ? rowAt(journal, baseSeq) : last), valueBytes(event));
  if (bytes.length > whole.length * PATCH_SHARE) return plain;
  const patch = {
    baseSeq,
    delta: toBase64(bytes),
    chars: whole.length,
  };
  return { ...plain, text: JSON.stringify({ ...event, desc: { ...desc, value: null }, patch }) };
}

function rowAt(journal: Commits, seq: number): Row | undefined {
  const rows: Row[] = JSON.parse(journal.commitAt(seq)?.text ?? "[]");
  return rows.find((row) => row.seq === seq);
}

function valueBytes(row: Row | undefined): Uint8Array {
  if (row?.desc.type !== "StoreChanged") throw new Error("A store's value has lost the write that it builds on.");
  return new TextEncoder().encode(JSON.stringify(row.desc.value));
}

/** Most readers pass over a store's value, so it is put together only for one that looks. */
function linkPatch(journal: Commits, desc: EventDesc, { baseSeq, delta }: Patch): void {
  const settle = (value: unknown): unknown => {
    Object.defineProperty(desc, "value", { value, writable: true });
    return value;
  };
  const get = (): unknown => {
    const bytes = applyDelta(
      valueBytes(rowAt(journal, baseSeq)),
      Uint8Array.from(atob(delta), (char) => char.charCodeAt(0)),
    );
    return settle(JSON.parse(new TextDecoder().decode(bytes)));
  };
  Object.defineProperty(desc, "value", { get, set: settle });
}

function withoutPayload(event: StoredEvent, payloadAt: number | undefined): string {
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

/** The commit that holds event `seq`. */
export function readCommit(journal: Commits, seq: number): Batch | undefined {
  const stored = seq > 0 && journal.commitAt(seq);
  if (!stored) return undefined;
  if (stored.version > FORMAT_VERSION) {
    throw new TurnlogError(
      "unavailable",
      `This conversation is stored in format ${stored.version} and this code reads up to ${FORMAT_VERSION}: deploy a newer turnlog.`,
    );
  }
  // It is our own writing, so nothing else is checked.
  const events: Row[] = JSON.parse(stored.text);
  let chars = stored.text.length;
  for (const event of events) {
    if (journal.filesPath !== undefined) chars -= linkInlineFiles(event, journal.filesPath);
    if (event.patch) {
      linkPatch(journal, event.desc, event.patch);
      chars += event.patch.chars;
      delete event.patch;
    }
    if (event.payloadAt === undefined) continue;
    const queued = events.find(({ seq }) => seq === event.payloadAt) ?? readEvent(journal, event.payloadAt);
    if (queued?.desc.type !== "MessageQueued") throw new Error(`Event ${event.seq} has lost its payload.`);
    Object.assign(event.desc, payloadOf(queued.desc));
    chars += payloadChars(queued.desc);
    delete event.payloadAt;
  }
  return { events, chars };
}

/**
 * Format 1 allows a message's files in its event, as `data:` URLs. Readers get them as stored files, whose id is their
 * place in the log. This gives the characters that are saved.
 */
function linkInlineFiles({ seq, desc }: StoredEvent, filesPath: string): number {
  let saved = 0;
  if ((desc.type !== "MessageQueued" && desc.type !== "UserMessage") || !desc.attachments) return saved;
  desc.attachments = desc.attachments.map((file, index) => {
    if (!file.url.startsWith("data:")) return file;
    saved += file.url.length;
    return { ...asStored(file), url: `${filesPath}${seq}.${index}` };
  });
  return saved;
}

function asStored({ mediaType, name, url }: Attachment): { mediaType: string; name?: string; size: number } {
  const comma = url.indexOf(",");
  const [head, data] = [url.slice(0, comma), url.slice(comma + 1)];
  const size = /;base64$/i.test(head)
    ? Math.floor((data.length - (data.match(/[\s=]/g)?.length ?? 0)) * 0.75)
    : byteLength(data) - 2 * (data.match(/%[\da-f]{2}/gi)?.length ?? 0);
  // A slice would keep the whole URL in memory.
  const charset = structuredClone(/;\s*charset=[^;]+/i.exec(head)?.[0]);
  return { mediaType: charset ? mediaType.replace(/;.*|$/, charset) : mediaType, name, size };
}

/** The same commits, with the files that stand in an event left there. */
export function withInlineFilesLeft(journal: Commits): Commits {
  return { commitAt: (seq) => journal.commitAt(seq) };
}

/** The file that such an id stands for, as it was given and as readers are told of it. */
export function inlineFile(
  journal: Commits,
  id: string,
): { given: Attachment; stored: ReturnType<typeof asStored> } | undefined {
  const [, seq, index] = /^(\d{1,15})\.(\d+)$/.exec(id) ?? [];
  const desc = readEvent(withInlineFilesLeft(journal), Number(seq))?.desc;
  const given = desc && attachmentsOf(desc)[Number(index)];
  return given?.url.startsWith("data:") ? { given, stored: asStored(given) } : undefined;
}

export function readEvent(journal: Commits, seq: number): StoredEvent | undefined {
  return readCommit(journal, seq)?.events.find((event) => event.seq === seq);
}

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

/** The events from `fromSeq` back to the start, newest first, also those that a `Rewound` hides. */
export function* eventsBefore(journal: Commits, fromSeq: number): Generator<StoredEvent> {
  for (let seq = fromSeq; seq > 0; ) {
    const events = readCommit(journal, seq)?.events.filter((event) => event.seq <= seq);
    if (!events) return;
    seq -= events.length;
    yield* events.reverse();
  }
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
