// Reads a conversation's file as text, a piece at a time.

import { TurnlogError } from "../common/error.ts";
import { DocumentError } from "../documents/error.ts";
import { textConverterOf, textOfDocument } from "../features/files/converters.ts";
import { type Attachment, isStored } from "../kernel/events/values.ts";
import type { Runtime } from "../kernel/runtime.ts";
import { bareType, decoderFor, isText, nameOf } from "../models/attachments.ts";
import { blocksOf, FileError } from "../models/files.ts";
import { HostError } from "./sandbox/index.ts";

const BLOCK_BYTES = 64 * 1024;

type Open = () => Promise<ReadableStream<Uint8Array>>;

/** Decodes a text file that has a `size`. */
export async function* decodeFile(file: Attachment, open: Open, signal: AbortSignal): AsyncGenerator<string, void> {
  let decoder: TextDecoder | undefined;
  for await (const block of blocksOf(file, open, signal, BLOCK_BYTES)) {
    decoder ??= decoderFor(file.mediaType, block);
    yield decoder.decode(block, { stream: true });
  }
}

interface TextOptions {
  signal: AbortSignal;
  /** Is called with a document's size before the document is converted, if no conversion is stored. */
  onConvert(size: number): void;
}

/** The text of a text file or a document. Throws a `HostError` if the file has none. */
export async function* textOfFile(
  runtime: Runtime,
  file: Attachment,
  { signal, onConvert }: TextOptions,
): AsyncGenerator<string, void> {
  const unreadable = (why: string): HostError =>
    new HostError("unreadable", `The file ${JSON.stringify(nameOf(file))} cannot be read. ${why}`);
  const { files, agent } = runtime;
  const facts = isStored(file) ? files.describe(file.url) : undefined;
  if (!facts) throw unreadable("The conversation does not hold its content.");
  const conversion = files.conversionOf(file.url);
  const url = conversion && isText({ mediaType: "", ...files.describe(conversion), url: "" }) ? conversion : file.url;
  const converter = textConverterOf(agent, facts);
  const open: Open = () => files.openFile(file);
  try {
    if (url === conversion || isText(file)) {
      const { body, ...opened } = await files.open(url);
      yield* decodeFile(opened, async () => body, signal);
      return;
    }
    if (!converter) throw unreadable(`Its type is ${bareType(facts.mediaType)}, which is not text.`);
    onConvert(facts.size);
    yield* textOfDocument(converter, { ...facts, open }, { signal });
  } catch (error) {
    if (error instanceof DocumentError) throw unreadable(error.message);
    const cause = error instanceof FileError ? error.cause : error;
    throw cause instanceof TurnlogError && cause.code === "not_found" ? unreadable("It has been deleted.") : error;
  }
}
