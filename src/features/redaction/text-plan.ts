// The plan for redacting a text in one conversation: the events and files that hold the text, and the digests from
// which it could be guessed.

import { digest } from "../../common/json.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import type { TextPointer } from "../../kernel/events/effects.ts";
import { privateView } from "../../kernel/events/privacy.ts";
import type { EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import { attachmentsOf, isInline, payloadOf } from "../../kernel/events/values.ts";
import { type Edit, readEvent, withInlineFilesLeft } from "../../kernel/log/format.ts";
import { attachmentText } from "../../models/attachments.ts";
import { TextMatcher, unescaped } from "./matching.ts";
import { Plan, storedIdOf, withoutDigest, withoutRequestDigest } from "./plan.ts";
import { findInFile, textOfFile } from "./text-files.ts";
import { redactedFile, withoutText } from "./walk.ts";

export class TextPlan extends Plan {
  readonly coversTitle = true;
  readonly text: string;
  /**
   * Where the whole text can be read again after a crash. An event is preferred to a file, because unused files expire.
   */
  pointer: TextPointer | undefined;
  readonly #conversation: Conversation;
  readonly #matcher: TextMatcher;
  /** The events that hold the text. */
  readonly #seqs = new Set<number>();
  /**
   * Digests that cover only what the log still shows. Any other digest may cover the text from before a hook removed
   * it.
   */
  readonly #harmlessDigests = new Set<string>();

  constructor(conversation: Conversation, text: string) {
    const matcher = new TextMatcher(text);
    const lateEdit: Edit = ({ desc }) => {
      const redacted = withoutText(matcher, desc);
      return redacted === desc ? desc : withoutDigest(redacted);
    };
    super(conversation.log, lateEdit);
    this.text = text;
    this.#conversation = conversation;
    this.#matcher = matcher;
  }

  override get isFound(): boolean {
    const deltas = this.log.feed.reply?.deltas ?? [];
    const streamed = deltas.map(({ desc }) => ("content" in desc ? desc.content : "")).join("");
    return super.isFound || this.#matcher.isIn(streamed, "end");
  }

  protected read(event: StoredEvent): Promise<void> | undefined {
    const { seq, desc } = event;
    if (withoutText(this.#matcher, desc) !== desc) {
      this.#seqs.add(seq);
      this.firstSeq = Math.min(this.firstSeq, seq);
      // The data that an erased conversation leaves in the log can be rewritten at any time, so no pointer may lead
      // there.
      if (this.pointer?.seq === undefined && privateView(event) === event) this.#pointAt(seq, desc);
    }
    const needsAsyncRead = desc.type === "FileStored" || "digest" in desc || "attachments" in desc;
    return needsAsyncRead ? this.#readFilesAndDigest(event) : undefined;
  }

  #pointAt(seq: number, desc: EventDesc): void {
    for (const { start, end, escapes } of this.#matcher.matches(JSON.stringify(desc))) {
      if (escapes === undefined) continue;
      this.pointer = { seq, start, end, escapes };
      return;
    }
  }

  async #readFilesAndDigest(event: StoredEvent): Promise<void> {
    const { seq, desc } = event;
    if (desc.type === "FileStored") {
      await this.#readFile(desc.fileId, seq);
      // The original holds the text too, and the converter that could search it may be gone.
      if (desc.originalId && this.fileIds.has(desc.fileId)) this.fileIds.add(desc.originalId);
    }
    for (const [index, file] of attachmentsOf(desc).entries()) {
      if (
        isInline(file.url) &&
        file.url !== redactedFile(undefined).url &&
        this.#matcher.isIn(attachmentText(file) ?? "")
      )
        await this.#readInlineFile(`${seq}.${index}`, seq);
    }
    if (!("digest" in desc) || desc.digest === undefined || this.#seqs.has(seq)) return;
    const source = digestSourceOf(desc);
    if (source && (await digest(source)) === desc.digest) this.#harmlessDigests.add(desc.digest);
  }

  async #readInlineFile(fileId: string, seq: number): Promise<void> {
    this.fileIds.add(fileId);
    this.firstSeq = Math.min(this.firstSeq, seq);
    if (!this.pointer) await this.#readFile(fileId, seq);
  }

  async #readFile(fileId: string, seq: number): Promise<void> {
    const match = await findInFile(this.#conversation, fileId, this.#matcher);
    if (!match) return;
    const { start, end, escapes } = match;
    this.fileIds.add(fileId);
    this.firstSeq = Math.min(this.firstSeq, seq);
    if (escapes !== undefined) this.pointer ??= { fileId, start, end, escapes };
  }

  protected redact(event: StoredEvent): EventDesc {
    const { seq } = event;
    let desc = this.#seqs.has(seq) ? withoutText(this.#matcher, event.desc) : event.desc;
    if ("attachments" in desc && desc.attachments) {
      const given = desc.attachments;
      const attachments = given.map((file, index) =>
        this.fileIds.has(storedIdOf(seq, file, index) ?? "") ? redactedFile(file.name) : file,
      );
      if (attachments.some((file, index) => file !== given[index])) desc = { ...desc, attachments };
    }
    // A hook may have added the text to any request, even before the text first occurs in the log.
    desc = withoutRequestDigest(desc);
    return "digest" in desc && this.#harmlessDigests.has(desc.digest ?? "") ? desc : withoutDigest(desc);
  }
}

/**
 * The value that an event's digest covers, if the event was stored as it was sent. If this value does not give the
 * stored digest, the digest is removed, which is always safe.
 */
function digestSourceOf(desc: EventDesc): object | undefined {
  switch (desc.type) {
    case "MessageQueued":
      return [desc.kind, payloadOf(desc), desc.cron === undefined ? desc.at : [desc.cron, desc.timeZone]];
    case "PreConversation":
      return desc.trigger === "step" ? ["step"] : ["regenerate", {}];
    case "ToolCallAnswered":
    case "ToolCallReported": {
      const { result, error, attachments } = desc;
      const decision = desc.type === "ToolCallAnswered" && {
        approved: desc.approved,
        comment: desc.comment,
        params: desc.params,
      };
      return { ...decision, result, error, attachments };
    }
    default:
      return undefined;
  }
}

/** The text that `pointer` points to, or `undefined` if its file has been deleted. */
export async function textAt(conversation: Conversation, pointer: TextPointer): Promise<string | undefined> {
  const { seq, fileId, start, end, escapes } = pointer;
  const pieces =
    fileId === undefined
      ? [JSON.stringify(readEvent(withInlineFilesLeft(conversation.log), seq ?? 0)?.desc)]
      : textOfFile(conversation, fileId);
  let [text, offset] = ["", 0];
  for await (const piece of pieces) {
    text += piece.slice(Math.max(0, start - offset), end - offset);
    offset += piece.length;
    if (offset >= end) break;
  }
  if (offset < end) return undefined;
  for (let level = 0; level < escapes; level++) text = unescaped(text);
  return text;
}
