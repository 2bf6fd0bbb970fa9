// How events stand in a commit's text, in every format, and how they are made whole again.

import { fromBase64, toBase64 } from "@exodus/bytes/base64.js";
import { applyDelta, createDelta } from "fossil-delta";
import { TurnlogError } from "../common/error.ts";
import { byteLength } from "../common/text.ts";
import { privateView } from "../events/privacy.ts";
import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { type Attachment, attachmentsOf, isInline, payloadChars, payloadOf } from "../events/values.ts";
import { type Commits, FORMAT_VERSION } from "./journal.ts";

/** Below this, a second copy of a message costs less than the read that would find the first. */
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
  const last = storedFormAt(journal, lastSeq);
  const baseSeq = last?.patch?.baseSeq ?? lastSeq;
  const bytes = createDelta(valueBytes(last?.patch ? storedFormAt(journal, baseSeq) : last), valueBytes(event));
  if (bytes.length > whole.length * PATCH_SHARE) return plain;
  const patch = { baseSeq, delta: toBase64(bytes), chars: whole.length };
  return { ...plain, text: JSON.stringify({ ...event, desc: { ...desc, value: null }, patch }) };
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
  // It is our own writing, so nothing else is checked.
  const events: StoredForm[] = JSON.parse(stored.text);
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
    if (!isInline(file.url)) return file;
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
  return given && isInline(given.url) ? { given, stored: asStored(given) } : undefined;
}

/** The commits up to `untilSeq` that hold what nobody may read, without that. */
export function scrubbedCommits(journal: Commits, untilSeq: number): { lastSeq: number; text: string }[] {
  const scrubbed: ReturnType<typeof scrubbedCommits> = [];
  for (let lastSeq = 0; lastSeq < untilSeq; ) {
    const stored = journal.commitAt(lastSeq + 1);
    if (!stored) break;
    const events: StoredForm[] = JSON.parse(stored.text);
    const text = JSON.stringify(events.map(privateView));
    lastSeq += events.length;
    if (text !== stored.text) scrubbed.push({ lastSeq, text });
  }
  return scrubbed;
}

export function readEvent(journal: Commits, seq: number): StoredEvent | undefined {
  return readCommit(journal, seq)?.events.find((event) => event.seq === seq);
}
