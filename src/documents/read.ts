import { latin1toString } from "@exodus/bytes/single-byte.js";
import { DocumentError, locked, unsupported } from "./error.ts";
import { piecesOf, type Reader } from "./pieces.ts";

/** A file to read. `bytes` is not changed. */
export interface DocumentFile {
  mediaType: string;
  bytes: Uint8Array;
}

export interface ReadDocumentOptions {
  /** Stops the conversion, which then throws the signal's reason. */
  signal?: AbortSignal;
}

const DOCUMENT_TYPE =
  /^application\/(pdf|msword|x-cfb|vnd\.ms-(word|excel|powerpoint)\b|vnd\.openxmlformats-officedocument\.|vnd\.oasis\.opendocument\.)/i;
/** Office's formats before 2007 have this container, and so do its newer files when they have a password. */
const COMPOUND_FILE = "\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1";
const ENCRYPTED_ENTRY = [..."EncryptedPackage"].join("\0");

/** Whether `readDocument` reads files of this type, or can tell the user what to save them as. */
export function isDocumentType(mediaType: string): boolean {
  return DOCUMENT_TYPE.test(mediaType);
}

/**
 * The text of a .docx, .xlsx, .pptx or PDF file, in pieces. A workbook becomes CSV under a heading for each sheet, and
 * the others become Markdown. The format is taken from the bytes, so a file with the wrong extension is read too.
 *
 * @throws {DocumentError} If the file cannot be read. That can happen after some pieces, which are then to be discarded.
 * @example
 * let text = "";
 * for await (const piece of readDocument({ mediaType: "application/pdf", bytes })) text += piece;
 */
export async function* readDocument(
  file: DocumentFile,
  { signal }: ReadDocumentOptions = {},
): AsyncGenerator<string, void> {
  signal?.throwIfAborted();
  const read = await readerOf(file);
  yield* piecesOf(read, file.bytes, signal);
}

/** A reader and its libraries are loaded on first use, which keeps them out of the worker's start-up time. */
async function readerOf({ mediaType, bytes }: DocumentFile): Promise<Reader> {
  if (bytes.length === 0) throw new DocumentError("broken", "The file is empty.");
  const start = latin1toString(bytes.subarray(0, 1024));
  if (start.startsWith("PK")) return (await import("./office/read.ts")).readOffice;
  if (start.startsWith(COMPOUND_FILE)) throw refusalOfCompoundFile(bytes);
  if (start.includes("%PDF-")) return (await import("./pdf/read.ts")).readPdf;
  if (!isDocumentType(mediaType)) throw unsupported();
  throw new DocumentError(
    "broken",
    "The file's content is not what its name says. Open it, and save it as a .docx, .xlsx, .pptx or PDF.",
  );
}

function refusalOfCompoundFile(bytes: Uint8Array): DocumentError {
  // An entry's name starts at a multiple of 128 bytes.
  for (let at = 0; at < bytes.length; at += 128) {
    if (bytes[at] !== ENCRYPTED_ENTRY.charCodeAt(0)) continue;
    if (latin1toString(bytes.subarray(at, at + ENCRYPTED_ENTRY.length)) === ENCRYPTED_ENTRY) return locked();
  }
  return new DocumentError(
    "old_format",
    "The file is in an old Office format, such as .doc, .xls or .ppt. Save it as a .docx, .xlsx, .pptx or PDF.",
  );
}
