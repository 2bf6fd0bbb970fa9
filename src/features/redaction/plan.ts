// A plan says what one redaction changes in one log. This is the part that `MessagePlan` and `TextPlan` share.

import { REDACTED } from "../../kernel/events/redaction.ts";
import type { EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import { type Attachment, fileIdOf, isInline, isRemote } from "../../kernel/events/values.ts";
import { type Edit, withInlineFilesLeft } from "../../kernel/log/format.ts";
import type { Log } from "../../kernel/log/log.ts";
import { eventsAfter } from "../../kernel/log/read.ts";

/** The log can grow while a plan reads it, so a plan is applied only in a tick in which `isCurrent` is true. */
export abstract class Plan {
  /** The `seq` of the first event that holds the redacted content, or that adds a file which holds it. */
  firstSeq = Infinity;
  /** Whether any title may hold the redacted content. The owner's index can have a title that is not in the log. */
  abstract readonly coversTitle: boolean;
  /** The files to delete. */
  readonly fileIds = new Set<string>();
  /** An edit for the events that are appended later by work that began before the redaction. */
  readonly lateEdit: Edit | undefined;
  /** The log's `rewrittenAtSeq` when the plan was created. If the two differ, the plan is out of date. */
  readonly rewrittenAtSeq: number;
  protected readonly log: Log;
  #readSeq = 0;
  /** The id of each converted file, with the id of its original. */
  readonly #originalIds = new Map<string, string>();

  constructor(log: Log, lateEdit?: Edit) {
    this.log = log;
    this.lateEdit = lateEdit;
    this.rewrittenAtSeq = log.rewrittenAtSeq;
  }

  get isCurrent(): boolean {
    return this.#readSeq === this.log.state.seq;
  }

  /** Whether this conversation holds the content to redact, in its log or in the reply that is streaming. */
  get isFound(): boolean {
    return this.firstSeq < Infinity;
  }

  /** `fileIds`, and every file that was converted from one of them. */
  get filesToDelete(): Set<string> {
    const conversions = [...this.#originalIds].filter(([, originalId]) => this.fileIds.has(originalId));
    return new Set([...this.fileIds, ...conversions.map(([fileId]) => fileId)]);
  }

  /** Reads the events that the plan has not seen yet, with one commit in memory at a time. */
  async catchUp(): Promise<void> {
    for (const event of eventsAfter(withInlineFilesLeft(this.log), this.#readSeq)) {
      const { desc } = event;
      if (desc.type === "FileStored" && desc.originalId) this.#originalIds.set(desc.fileId, desc.originalId);
      const reading = this.read(event);
      if (reading) await reading;
      this.log.life.check();
      this.#readSeq = event.seq;
    }
  }

  /**
   * Redacts one event. A provider's opaque state may encode anything that the model has read, so that state is also
   * removed from every reply from the first occurrence on.
   */
  readonly edit: Edit = (event) => {
    const redacted = this.redact(event);
    if (event.seq < this.firstSeq) return redacted;
    const desc = withoutRequestDigest(redacted);
    if (desc.type !== "AssistantMessage" || (!desc.providerState && !desc.parts)) return desc;
    const parts = desc.parts?.flatMap(({ kind, chars, interim }) =>
      kind === "provider" ? [] : { kind, chars, interim },
    );
    return { ...desc, providerState: undefined, parts };
  };

  protected abstract read(event: StoredEvent): Promise<void> | undefined;
  protected abstract redact(event: StoredEvent): EventDesc;
}

/** The file id of an attachment. An inline file's id is its position in the log, and a remote file has none. */
export function storedIdOf(seq: number, file: Attachment, index: number): string | undefined {
  if (isInline(file.url)) return `${seq}.${index}`;
  return isRemote(file.url) ? undefined : fileIdOf(file);
}

export function withoutDigest(desc: EventDesc): EventDesc {
  const hasDigest = "digest" in desc && desc.digest !== undefined && desc.digest !== REDACTED;
  // A fork's digest covers only ids, so no secret can be guessed from it.
  return hasDigest && desc.type !== "Forked" ? { ...desc, digest: REDACTED } : desc;
}

/** Removes `edited`, which is the digest of a request after a hook changed it, whether or not the request got a reply. */
export function withoutRequestDigest(desc: EventDesc): EventDesc {
  return "edited" in desc && desc.edited && desc.edited !== REDACTED ? { ...desc, edited: REDACTED } : desc;
}
