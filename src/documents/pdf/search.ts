import { latin1toString } from "@exodus/bytes/single-byte.js";

const WINDOW_BYTES = 256 * 1024;
const MAX_MATCH_BYTES = 1_024;

/** The start and the end of each match of a global `pattern`, without a copy of the whole file as a string. */
export function* matchesIn(bytes: Uint8Array, pattern: RegExp): Generator<[number, number]> {
  for (let offset = 0; offset < bytes.length; offset += WINDOW_BYTES) {
    const window = latin1toString(bytes.subarray(offset, offset + WINDOW_BYTES + MAX_MATCH_BYTES));
    for (const { index, 0: text } of window.matchAll(pattern)) {
      if (index < WINDOW_BYTES) yield [offset + index, offset + index + text.length];
    }
  }
}
