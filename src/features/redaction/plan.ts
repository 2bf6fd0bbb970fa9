// What one redaction changes in one log, and the parts of that which a message and a text have in common.

import { REDACTED } from "../../kernel/events/redaction.ts";
import type { EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import { type Attachment, fileIdOf, isInline, isRemote } from "../../kernel/events/values.ts";
import { type Edit, withInlineFilesLeft } from "../../kernel/log/format.ts";
import type { Log } from "../../kernel/log/log.ts";
import { eventsAfter } from "../../kernel/log/read.ts";

/** It reads the log while that goes on growing, and is carried out in a tick in which it has read all of it. */
export abstract class Plan {
  /** The first event that holds what is redacted, or that brings a file which does. */
  firstSeq = Infinity;
  /** Whether any title may hold what is redacted. The owner's list can have one that the log does not. */
  abstract readonly coversTitle: boolean;
  /** The files to delete. */
  readonly fileIds = new Set<string>();
  /** Passes over what is stored by work that began before the redaction. */
  readonly lateEdit: Edit | undefined;
  /** The log's, when the plan was begun. */
  readonly rewrittenAtSeq: number;
  protected readonly log: Log;
  #readSeq = 0;

  constructor(log: Log, lateEdit?: Edit) {
    this.log = log;
    this.lateEdit = lateEdit;
    this.rewrittenAtSeq = log.rewrittenAtSeq;
  }

  get isCurrent(): boolean {
    return this.#readSeq === this.log.state.seq;
  }

  /** Whether this conversation holds what is redacted, in its log or in the reply that is streaming. */
  get isFound(): boolean {
    return this.firstSeq < Infinity;
  }

  /** Reads the events that it has not yet seen, with one commit in memory at a time. */
  async catchUp(): Promise<void> {
    for (const event of eventsAfter(withInlineFilesLeft(this.log), this.#readSeq)) {
      const reading = this.read(event);
      if (reading) await reading;
      this.log.life.check();
      this.#readSeq = event.seq;
    }
  }

  /** A provider's opaque state is made from all that the model has read, so it goes from the first occurrence on. */
  readonly edit: Edit = (event) => {
    const desc = this.redact(event);
    if (desc.type !== "AssistantMessage" || event.seq < this.firstSeq) return desc;
    const edited = desc.edited && REDACTED;
    if (!desc.providerState && !desc.parts && edited === desc.edited) return desc;
    const parts = desc.parts?.flatMap(({ kind, chars, interim }) =>
      kind === "provider" ? [] : { kind, chars, interim },
    );
    return { ...desc, providerState: undefined, parts, edited };
  };

  protected abstract read(event: StoredEvent): Promise<void> | undefined;
  protected abstract redact(event: StoredEvent): EventDesc;
}

/** The id by which an event's attachment is stored, or by which readers know one that stands in the event. */
export function storedIdOf(seq: number, file: Attachment, index: number): string | undefined {
  if (isInline(file.url)) return `${seq}.${index}`;
  return isRemote(file.url) ? undefined : fileIdOf(file);
}

export function withoutDigest(desc: EventDesc): EventDesc {
  const isLeft = "digest" in desc && desc.digest !== undefined && desc.digest !== REDACTED;
  // A fork's digest is of ids alone.
  return isLeft && desc.type !== "Forked" ? { ...desc, digest: REDACTED } : desc;
}
