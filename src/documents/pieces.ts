import { Conversion } from "./conversion.ts";
import { broken, DocumentError } from "./error.ts";
import { checkLimit } from "./limits.ts";

const CHUNK_CHARS = 65_536;

/** Reads one family of formats. */
export type Reader = (bytes: Uint8Array, conversion: Conversion) => AsyncIterable<string>;

/** The text that `read` makes of `bytes`, in large pieces and within the limits. Each failure is a `DocumentError`. */
export async function* piecesOf(read: Reader, bytes: Uint8Array, signal?: AbortSignal): AsyncGenerator<string, void> {
  const conversion = new Conversion(signal);
  let pending = "";
  let chars = 0;
  try {
    for await (const piece of read(bytes, conversion)) {
      chars += piece.length;
      checkLimit("textChars", chars);
      pending += piece;
      if (pending.length < CHUNK_CHARS) continue;
      await conversion.pace(pending.length);
      yield pending;
      pending = "";
    }
  } catch (error) {
    signal?.throwIfAborted();
    throw error instanceof DocumentError ? error : broken(error);
  } finally {
    conversion.end();
  }
  if (chars === 0) throw new DocumentError("no_text", "The file has no text.");
  if (pending) yield pending;
}
