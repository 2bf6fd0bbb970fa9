// A conversation's files. Their bytes are in the host's store, and the log says which files there are.

import { describeLimit } from "../../common/amounts.ts";
import { TurnlogError } from "../../common/error.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { MAX_UNUSED_FILES, UNUSED_FILE_MS } from "../../common/limits.ts";
import type { Desc } from "../../kernel/events/schema.ts";
import { type Attachment, fileIdOf, isInline, isRemote, type NewFile, type User } from "../../kernel/events/values.ts";
import type { Files, MoveOptions } from "../../kernel/files.ts";
import type { FileStore } from "../../kernel/host.ts";
import { inlineFile } from "../../kernel/log/format.ts";
import { conversionKey, fileKey, uploadKey } from "../../kernel/log/journal.ts";
import type { Log } from "../../kernel/log/log.ts";
import { descAt } from "../../kernel/log/read.ts";
import type { Delivery } from "../../kernel/log/state.ts";
import type { Runtime } from "../../kernel/runtime.ts";
import { fromDataURL, withCharset } from "../../models/attachments.ts";
import { FileError } from "../../models/files.ts";
import { chunksOf, decoded, FileKind, inlineBlob, refusal } from "./file-kind.ts";
import { haveSameBytes } from "./same-bytes.ts";

declare module "../../kernel/log/state.ts" {
  interface State {
    /** The total size of the conversation's stored files. */
    fileBytes?: number;
  }
}

/** A file whose time is nearly up counts as expired, so that it cannot be deleted while its message is being stored. */
const EXPIRY_MARGIN_MS = 10 * 60 * 1_000;

/** How long the inline files of a message or an import are kept if a crash prevents it from being stored. */
const ARRIVING_FILE_MS = 60 * 60 * 1_000;

/** `inline` is set for a file that format 1 stored inside an event. */
type Found = Omit<Desc<"FileStored">, "type"> & { inline?: Attachment };

type Written = Pick<NewFile, "name" | "forModel"> & ReturnType<typeof chunksOf> & { originalId?: string };

export class ConversationFiles implements Files {
  readonly #runtime: Runtime;
  readonly #log: Log;
  readonly #store: FileStore;
  /** The bytes so far of the files that are being written. */
  #arrivingBytes = 0;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.#log = runtime.log;
    this.#store = runtime.host.files;
  }

  async add(file: NewFile, user: User): Promise<Attachment> {
    // Files that expire soon, such as the inline files of a message that is being checked, do not count as uploads.
    const soon = Date.now() + ARRIVING_FILE_MS;
    if (this.#log.state.outbox.filter(({ kind, dueAt }) => kind === "file" && dueAt > soon).length >= MAX_UNUSED_FILES)
      throw new TurnlogError(
        "rate_limited",
        `${MAX_UNUSED_FILES} files wait for a message to use them (MAX_UNUSED_FILES).`,
      );
    return this.#write({ ...file, ...chunksOf(file) }, user, UNUSED_FILE_MS);
  }

  /** Uploads are found by their size and then compared, because a stored digest would outlive a redaction. */
  async upload(file: NewFile, user: User): Promise<Attachment> {
    const log = this.#log;
    const added = await this.add(file, user);
    const fileId = fileIdOf(added);
    for (let index = 0; ; index++) {
      const upload: [number, number] = [added.size ?? 0, index];
      const earlierId = descAt(log, log.find(uploadKey(...upload)), "FileExpires")?.fileId;
      if (earlierId === undefined) {
        log.append([{ type: "FileExpires", fileId, at: Date.now() + UNUSED_FILE_MS, upload }]);
        return added;
      }
      const earlier = { ...added, url: log.filesPath + earlierId };
      const isCandidate = (): boolean => {
        const stored = this.#find(earlier.url);
        const isLike = stored?.by === user.id && stored.name === added.name && stored.mediaType === added.mediaType;
        return isLike && !this.#isExpiring(earlierId);
      };
      const isSame = isCandidate() && (await haveSameBytes(added, earlier, this).catch(falseIfUnreadable));
      // The earlier file may have been redacted while it was being compared.
      if (!isSame || !isCandidate()) continue;
      this.#deleteIfUnused(fileId);
      if (this.#unused(earlierId)) this.#expire(earlierId, Date.now() + UNUSED_FILE_MS);
      return earlier;
    }
  }

  addConversion: Files["addConversion"] = async (originalId, mediaType, chunks, user) => {
    const stored = await this.#write({ mediaType, chunks, originalId }, user, ARRIVING_FILE_MS);
    return { fileId: fileIdOf(stored), mediaType: stored.mediaType, size: stored.size };
  };

  describe(url: string): ReturnType<Files["describe"]> {
    const stored = this.#find(url);
    if (!stored) return undefined;
    const { mediaType, name, size, width, height, locked, damaged } = stored;
    return { mediaType, name, size, width, height, locked, damaged };
  }

  conversionOf(url: string): string | undefined {
    const log = this.#log;
    for (const name of this.#runtime.agent.converters.keys()) {
      const result = descAt(log, log.find(conversionKey(fileIdOf({ url }), name)), "FileConverted")?.result;
      if (result) return log.filesPath + result.fileId;
    }
    return undefined;
  }

  async #write(file: Written, user: User, keepMs: number): Promise<Attachment & { size: number }> {
    const log = this.#log;
    const { name, mediaType, chunks, size: stated, originalId } = file;
    if (stated !== undefined) this.#assertRoom(file, stated, stated);
    const fileId = crypto.randomUUID();
    // The expiry is stored first, so that whatever a crash leaves of the file is deleted too.
    this.#expire(fileId, Date.now() + keepMs);
    await log.commit();
    const kind = new FileKind({ mediaType, name });
    let size = 0;
    const counted = async function* (files: ConversationFiles): AsyncGenerator<Uint8Array> {
      for await (const chunk of chunks) {
        log.life.check();
        files.#assertRoom(file, size + chunk.byteLength, chunk.byteLength);
        size += chunk.byteLength;
        files.#arrivingBytes += chunk.byteLength;
        kind.read(chunk);
        yield chunk;
      }
    };
    try {
      await this.#store.write(fileId, counted(this), stated);
      if (size === 0) throw refusal("invalid_request", file, "is empty");
      if (originalId && !this.#find(log.filesPath + originalId)) throw refusal("not_found", file, "was redacted");
      const detected = kind.end();
      log.append([
        { type: "FileStored", fileId, ...detected, name, size, charset: kind.charset, originalId, by: user.id },
      ]);
      return { mediaType: detected.mediaType, name, size, url: log.filesPath + fileId, ...audienceOf(file) };
    } catch (error) {
      // An erasure may have missed the bytes that were still being written.
      if (log.life.ended) await this.#store.delete(fileId);
      else this.#expire(fileId, Date.now());
      throw error;
    } finally {
      this.#arrivingBytes -= size;
    }
  }

  check(attachments: Attachment[], user: User): Attachment[] {
    return attachments.map((given) => {
      if (isInline(given.url)) return FileKind.isMedia(given) ? given : typed(given);
      const stored = this.#find(given.url);
      const unused = stored && this.#unused(stored.fileId);
      if (!stored && isRemote(given.url)) return { ...given, size: undefined };
      if (!stored || stored.originalId || (unused && stored.by !== user.id) || this.#isExpiring(stored.fileId))
        throw refusal("not_found", given, "is not one of yours in this conversation, or has expired. Upload it again");
      const { fileId, mediaType, name, size } = stored;
      return { mediaType, name: given.name ?? name, url: this.#log.filesPath + fileId, size, ...audienceOf(given) };
    });
  }

  async move(attachments: Attachment[], user: User, { before = [], arrival }: MoveOptions = {}): Promise<Attachment[]> {
    this.assertSendable(attachments);
    const moved: Attachment[] = [];
    for (const file of attachments) moved.push(isInline(file.url) ? await this.#addInline(file, user, arrival) : file);
    for (const { url } of before) {
      const fileId = isInline(url) ? undefined : this.#find(url)?.fileId;
      if (fileId && !moved.some((file) => file.url === url)) this.#deleteIfUnused(fileId);
    }
    return moved;
  }

  async #addInline(inline: Attachment, user: User, arrival: Lifetime | undefined): Promise<Attachment> {
    const file = { ...inline, data: inline.url };
    if (!arrival) return this.add(file, user);
    const stored = await this.#write({ ...file, ...chunksOf(file) }, user, ARRIVING_FILE_MS);
    arrival.onEnd(() => this.#deleteIfUnused(fileIdOf(stored)));
    return stored;
  }

  #deleteIfUnused(fileId: string): void {
    if (!this.#log.life.ended && this.#unused(fileId)) this.#expire(fileId, Date.now());
  }

  async open(url: string, user?: User): Promise<Attachment & { size: number; body: ReadableStream<Uint8Array> }> {
    const stored = this.#find(url);
    const isHidden = stored && user && this.#unused(stored.fileId) && stored.by !== user.id;
    const body = stored && !isHidden ? await this.#bytesOf(stored) : undefined;
    if (!stored || !body) throw new TurnlogError("not_found", "This conversation has no such file.");
    const { fileId, mediaType, charset, name, size } = stored;
    return { mediaType: withCharset(mediaType, charset), name, url: this.#log.filesPath + fileId, size, body };
  }

  readonly openFile = async ({ url }: Attachment): Promise<ReadableStream<Uint8Array>> => (await this.open(url)).body;

  async read(file: Pick<Attachment, "url"> & Partial<Attachment>, user?: User): Promise<Blob> {
    if (isInline(file.url)) return inlineBlob(file);
    const { body, mediaType } = await this.open(file.url, user);
    return new Response(body, { headers: { "Content-Type": mediaType } }).blob();
  }

  assertSendable(attachments: Attachment[]): void {
    const { maxMessageFileBytes: max } = this.#runtime.limits;
    if (attachments.reduce((sum, { url, size }) => sum + (isInline(url) ? url.length * 0.75 : (size ?? 0)), 0) > max)
      throw new TurnlogError(
        "too_large",
        `Together the attachments are larger than ${describeLimit("maxMessageFileBytes", max)}. Send them in several messages.`,
      );
  }

  async #bytesOf({ fileId, inline }: Found): Promise<ReadableStream<Uint8Array> | undefined> {
    if (!inline) return this.#store.read(fileId);
    const read = fromDataURL(inline);
    return read && new Blob([read.bytes]).stream();
  }

  #find(url: string): Found | undefined {
    const log = this.#log;
    // Clients know a file under the path that the app is mounted at.
    const at = url.lastIndexOf(log.filesPath);
    const fileId = at < 0 ? "" : url.slice(at + log.filesPath.length);
    const inline = inlineFile(log, fileId);
    if (inline) return { ...inline.stored, fileId, by: "", inline: inline.given };
    return fileId === "" ? undefined : descAt(log, log.find(fileKey(fileId)), "FileStored");
  }

  #unused(fileId: string): Delivery | undefined {
    return this.#log.state.outbox.find(({ id }) => id === fileKey(fileId));
  }

  #isExpiring(fileId: string): boolean {
    return (this.#unused(fileId)?.dueAt ?? Infinity) < Date.now() + EXPIRY_MARGIN_MS;
  }

  #expire(fileId: string, at: number): void {
    this.#log.append([{ type: "FileExpires", fileId, at }]);
  }

  #assertRoom(file: Pick<NewFile, "name" | "mediaType">, size: number, moreBytes: number): void {
    const { maxFileBytes, maxTotalFileBytes } = this.#runtime.limits;
    if (size > maxFileBytes)
      throw refusal("too_large", file, `is larger than ${describeLimit("maxFileBytes", maxFileBytes)}`);
    if ((this.#log.state.fileBytes ?? 0) + this.#arrivingBytes + moreBytes > maxTotalFileBytes)
      throw refusal(
        "too_large",
        file,
        `does not fit: a conversation holds files of up to ${describeLimit("maxTotalFileBytes", maxTotalFileBytes)}`,
      );
  }
}

function typed(file: Attachment): Attachment {
  const { bytes, mediaType } = decoded(file);
  const kind = new FileKind({ ...file, mediaType });
  kind.read(bytes);
  return { ...file, mediaType: kind.end().mediaType };
}

function audienceOf({ forModel }: Pick<Attachment, "forModel">): Pick<Attachment, "forModel"> {
  return forModel === false ? { forModel } : {};
}

function falseIfUnreadable(error: unknown): false {
  if (error instanceof FileError) return false;
  throw error;
}
