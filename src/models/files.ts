// Reads stored files for model requests. Their bytes are kept outside the log.

import { toBase64 } from "@exodus/bytes/base64.js";
import { type Attachment, attachmentsOf, isStored, type ModelMessage } from "../kernel/events/values.ts";
import { attachmentText, isText, textOfBytes, toDataURL } from "./attachments.ts";
import { type ByteReader, byteReader } from "./bytes.ts";
import type { ModelRequest } from "./model.ts";

type OpenFile = ModelRequest["openFile"];

/** A multiple of three, so that the blocks' base64 can be concatenated. Larger blocks save no CPU on workerd. */
const BLOCK_BYTES = 192 * 1024;

/**
 * A stored file could not be read. The provider is not the cause, so the request is not retried or sent to a fallback.
 *
 * @example
 * if (error instanceof FileError) console.error(error.attachment.name, error.cause);
 */
export class FileError extends Error {
  override readonly name = "FileError";
  /** The file that could not be read. */
  readonly attachment: Attachment;

  constructor(attachment: Attachment, cause: unknown) {
    super(`The file ${attachment.name ?? attachment.url} could not be read.`, { cause });
    this.attachment = attachment;
  }
}

/**
 * Reads a stored file in blocks of `blockBytes`, of which only the last may be shorter. Each block is valid only until
 * the next one is read. The file is closed at its end, on an error and on an abort.
 */
export async function* blocksOf(
  file: Attachment,
  openFile: OpenFile,
  signal?: AbortSignal,
  blockBytes: number = BLOCK_BYTES,
): AsyncGenerator<Uint8Array, void> {
  let reader: ByteReader | undefined;
  const close = (): void => reader?.cancel();
  signal?.addEventListener("abort", close);
  try {
    signal?.throwIfAborted();
    if (!openFile || file.size === undefined) throw new Error("A stored file needs its `size`, and `openFile`.");
    reader = byteReader(await openFile(file), BLOCK_BYTES);
    signal?.throwIfAborted();
    let block = new Uint8Array(Math.min(blockBytes, file.size));
    let rest: Uint8Array = new Uint8Array();
    for (let left = file.size; left > 0; left -= block.length) {
      block = block.subarray(0, left);
      for (let filled = 0; filled < block.length; ) {
        if (rest.length === 0) {
          const result = await reader.read();
          if (result.done) throw new Error("It is shorter than its `size`.");
          rest = result.value;
        }
        const piece = rest.subarray(0, block.length - filled);
        block.set(piece, filled);
        filled += piece.length;
        rest = rest.subarray(piece.length);
      }
      if (left === block.length && rest.length > 0) throw new Error("It is longer than its `size`.");
      yield block;
    }
  } catch (cause) {
    signal?.throwIfAborted();
    throw new FileError(file, cause);
  } finally {
    signal?.removeEventListener("abort", close);
    close();
  }
}

/** Reads a whole stored file into memory. */
async function readFile(file: Attachment, openFile: OpenFile, signal?: AbortSignal): Promise<Uint8Array> {
  for await (const whole of blocksOf(file, openFile, signal, Number.POSITIVE_INFINITY)) return whole;
  return new Uint8Array();
}

/** An attachment's text, escaped for the model, or `undefined` if the file is not text or cannot be decoded. */
export async function readText(
  file: Attachment,
  openFile: OpenFile,
  signal?: AbortSignal,
): Promise<string | undefined> {
  if (!isStored(file) || !isText(file)) return attachmentText(file);
  return textOfBytes(file.mediaType, await readFile(file, openFile, signal));
}

export function hasStoredFile(message: ModelMessage): boolean {
  return attachmentsOf(message).some(isStored);
}

/**
 * Replaces each stored file in the request with a `data:` URL. The URLs are as large as the files, so none is cached.
 */
export async function withInlineFiles(request: ModelRequest, signal: AbortSignal): Promise<ModelRequest> {
  const inline = async (file: Attachment): Promise<Attachment> => {
    if (!isStored(file)) return file;
    const { size: _, ...rest } = file;
    return { ...rest, url: toDataURL(file, toBase64(await readFile(file, request.openFile, signal))) };
  };
  const messages: ModelMessage[] = [];
  for (const message of request.messages) {
    if (!("attachments" in message) || !hasStoredFile(message)) messages.push(message);
    else messages.push({ ...message, attachments: await Promise.all(attachmentsOf(message).map(inline)) });
  }
  return { ...request, messages };
}
