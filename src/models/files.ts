// Reads stored files, whose bytes are beside the log.

import { toBase64 } from "@exodus/bytes/base64.js";
import { type Attachment, attachmentsOf, isStored, type ModelMessage } from "../kernel/events/values.ts";
import { attachmentText, isText, textOfBytes, toDataURL } from "./attachments.ts";
import { type ByteReader, byteReader } from "./bytes.ts";
import type { ModelRequest } from "./model.ts";

type OpenFile = ModelRequest["openFile"];

/** A multiple of three, so that the blocks' base64 joins up. Larger blocks save no CPU on workerd. */
const BLOCK_BYTES = 192 * 1024;

/**
 * A stored file could not be read. No provider is at fault, so no retry or fallback would fare better.
 *
 * @example
 * if (error instanceof FileError) console.error(error.attachment.name, error.cause);
 */
export class FileError extends Error {
  override readonly name = "FileError";
  /** The file that failed. */
  readonly attachment: Attachment;

  constructor(attachment: Attachment, cause: unknown) {
    super(`The file ${attachment.name ?? attachment.url} could not be read.`, { cause });
    this.attachment = attachment;
  }
}

/** A stored file in full blocks, each valid until the next. It is closed at its end, on an error and on an abort. */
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

/** A stored file, whole. */
async function readFile(file: Attachment, openFile: OpenFile, signal?: AbortSignal): Promise<Uint8Array> {
  for await (const whole of blocksOf(file, openFile, signal, Number.POSITIVE_INFINITY)) return whole;
  return new Uint8Array();
}

/** Any attachment's text as the model reads it. There is none if it is not sent as text, or does not decode. */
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

/** The request with a `data:` URL for each stored file. Nothing is kept, since the copies are as large as the files. */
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
