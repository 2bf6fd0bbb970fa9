// How events are written into a commit's text, and how they are read back.

import { fromBase64, toBase64 } from "@exodus/bytes/base64.js";
import { applyDelta, createDelta } from "fossil-delta";
import { TurnlogError } from "../../common/error.ts";
import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { payloadChars, payloadOf } from "../events/values.ts";
import { type Commits, FORMAT_VERSION, type Rewritten, type Stored } from "./journal.ts";
import { findInlineFile, type InlineFile, upcast } from "./upcast.ts";

/** For a shorter message, a second copy costs less than the read that would find the first copy. */
const SHARED_PAYLOAD_CHARS = 4_096;

/** Events read together, and the length of their JSON. */
export interface Batch {
  events: StoredEvent[];
  chars: number;
}

/**
 * An event as it is stored. A `UserMessage` may have its payload in the `MessageQueued` at `payloadAt`, and a
 * `StoreChanged` its value as a `patch` of an earlier one.
 */
type StoredForm = StoredEvent & { payloadAt?: number; patch?: Patch };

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

/** Gives the text to store for an event, and the event's size once it is read. `lastSeq` is a store's previous write. */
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
  const last = storedFormAt(journal, lastSeq);
  const baseSeq = last?.patch?.baseSeq ?? lastSeq;
  const base = last?.patch ? storedFormAt(journal, baseSeq) : last;
  return { ...plain, text: patchText(event, whole.length, base) ?? whole };
}

/** The text of a store's write as a patch of `base`, unless that would save too little of its `chars`. */
function patchText(event: StoredEvent, chars: number, base: StoredForm | undefined): string | undefined {
  const bytes = createDelta(valueBytes(base), valueBytes(event));
  if (!base || bytes.length > chars * PATCH_SHARE) return undefined;
  const patch: Patch = { baseSeq: base.seq, delta: toBase64(bytes), chars };
  return JSON.stringify({ ...event, desc: { ...event.desc, value: null }, patch });
}

function storedFormAt(journal: Commits, seq: number): StoredForm | undefined {
  const events: StoredForm[] = JSON.parse(journal.commitAt(seq)?.text ?? "[]");
  return events.find((event) => event.seq === seq);
}

function valueBytes(event: StoredForm | undefined): Uint8Array {
  if (event?.desc.type !== "StoreChanged") throw new Error("A store's value has lost the write that it builds on.");
  return new TextEncoder().encode(JSON.stringify(event.desc.value));
}

/** Most readers pass over a store's value, so it is put together only for one that looks. */
function linkPatch(journal: Commits, desc: EventDesc, { baseSeq, delta }: Patch): void {
  const settle = (value: unknown): unknown => {
    Object.defineProperty(desc, "value", { value, writable: true });
    return value;
  };
  const get = (): unknown => {
    const bytes = applyDelta(valueBytes(storedFormAt(journal, baseSeq)), fromBase64(delta));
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
  // The text is our own writing, so it is not validated.
  const events: StoredForm[] = JSON.parse(stored.text);
  let chars = stored.text.length;
  for (const event of events) {
    chars -= upcast(event, journal.filesPath);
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

/** The same commits, read without replacing format 1's inline files by references. */
export function withInlineFilesLeft(journal: Commits): Commits {
  return { commitAt: (seq) => journal.commitAt(seq) };
}

/** Finds a file that format 1 stored inside an event, by the id that `upcast` gave it. */
export function inlineFile(journal: Commits, id: string): InlineFile | undefined {
  return findInlineFile(id, (seq) => readEvent(withInlineFilesLeft(journal), seq));
}

/**
 * Returns a new `desc` for an event, or the event's own `desc` to leave it as it is. An edit may be called for an event
 * several times, in any order. It sees inline files, and does not see a payload that is stored in another event.
 */
export type Edit = (event: StoredEvent) => EventDesc;

/** Earlier commits as an edit leaves them. It holds one commit in memory at a time, and writes nothing. */
export class EditedCommits implements Commits {
  readonly filesPath: string | undefined;
  readonly #source: Commits;
  readonly #edit: Edit;
  /** The `lastSeq` of each commit that has been read and differs. */
  readonly #changedCommits = new Set<number>();
  /** The writes of stores that differ. A patch of one has to be made again, even if its own value stays. */
  readonly #changedWrites = new Set<number>();

  constructor(source: Commits, edit: Edit) {
    this.filesPath = source.filesPath;
    this.#source = source;
    this.#edit = edit;
  }

  /** The first reading has to go through the commits in order. */
  commitAt(seq: number): Stored | undefined {
    const stored = this.#source.commitAt(seq);
    if (!stored || stored.version > FORMAT_VERSION) return stored;
    const events: StoredForm[] = JSON.parse(stored.text);
    const edited = events.map((event) => this.#edited(event));
    if (edited.every((event, index) => event === events[index])) return stored;
    this.#changedCommits.add(events.at(-1)?.seq ?? 0);
    return { version: FORMAT_VERSION, text: JSON.stringify(edited) };
  }

  /** The text to store for the commit that holds event `seq`, once all have been read. */
  textAt(seq: number): string {
    const events: StoredForm[] = JSON.parse(this.#source.commitAt(seq)?.text ?? "[]");
    return `[${events.map((event) => this.#textOf(event)).join()}]`;
  }

  /**
   * The commits that differ and end before `seq`. They come newest first, so that each can be written at once: an event
   * only refers to earlier ones, which are then still as they were.
   */
  *changesBefore(seq: number): Generator<Rewritten> {
    for (const lastSeq of [...this.#changedCommits].sort((a, b) => b - a))
      if (lastSeq < seq) yield { lastSeq, text: this.textAt(lastSeq) };
  }

  #textOf(stored: StoredForm): string {
    const event = this.#edited(stored);
    const whole = JSON.stringify(event);
    if (!stored.patch || event === stored) return whole;
    const base = storedFormAt(this.#source, stored.patch.baseSeq);
    return patchText(event, whole.length, base && this.#edited(base)) ?? whole;
  }

  /** Returns `stored` itself if it is unchanged. A changed event holds its store's whole value, and no patch. */
  #edited(stored: StoredForm): StoredForm {
    const { patch, ...event } = stored;
    if (patch) {
      event.desc = { ...event.desc };
      linkPatch(this.#source, event.desc, patch);
    }
    upcast(event);
    const desc = this.#edit(event);
    if (desc === event.desc && !(patch && this.#changedWrites.has(patch.baseSeq))) return stored;
    if (desc.type === "StoreChanged") this.#changedWrites.add(event.seq);
    return { ...event, desc };
  }
}

export function readEvent(journal: Commits, seq: number): StoredEvent | undefined {
  return readCommit(journal, seq)?.events.find((event) => event.seq === seq);
}
