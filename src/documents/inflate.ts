// Unpacks in small steps. workerd's `DecompressionStream` is not used, so that no step runs ahead of the reader.
import { Inflate } from "fflate";

/** Deflate packs at most 1,032 to 1, so one piece unpacks to at most 8 MB. */
const PIECE_BYTES = 8_192;
/** fflate does not say when a stream has ended, and keeps what follows. This is twice a block's size. */
const MAX_IDLE_BYTES = 128 * 1024;

export function* piecesOf(bytes: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < bytes.length; at += PIECE_BYTES) yield bytes.subarray(at, at + PIECE_BYTES);
}

/** The unpacked bytes of `packed`. Damaged data throws. */
export function* inflate(packed: Iterable<Uint8Array>): Generator<Uint8Array> {
  const chunks: Uint8Array[] = [];
  const inflater = new Inflate((chunk) => {
    if (chunk.length > 0) chunks.push(chunk);
  });
  let idleBytes = 0;
  for (const data of packed) {
    for (const piece of piecesOf(data)) {
      inflater.push(piece);
      idleBytes = chunks.length > 0 ? 0 : idleBytes + piece.length;
      if (idleBytes > MAX_IDLE_BYTES) throw new Error("The packed data goes on, but nothing more unpacks.");
      yield* chunks.splice(0);
    }
  }
  inflater.push(new Uint8Array(), true);
  yield* chunks;
}
