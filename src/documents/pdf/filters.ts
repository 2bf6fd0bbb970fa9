// PDF's filters as generators, so that a stream can be measured without being held in memory.
import { inflate } from "../inflate.ts";

/** Damaged data throws. */
export type Filter = (data: Iterable<Uint8Array>, options: { earlyChange: number }) => Iterable<Uint8Array>;
type ByteFilter = (bytes: Iterable<number>, options: { earlyChange: number }) => Iterable<number>;

const CHUNK_BYTES = 16_384;
const ZLIB_HEADER_BYTES = 2;
const LZW = { clear: 256, end: 257, firstFree: 258, codes: 4_096, maxBits: 12 };

/** Each filter is here under its full name and its abbreviation. */
export const FILTERS: ReadonlyMap<string, Filter> = new Map(
  Object.entries({
    "/FlateDecode /Fl": fromFlate,
    "/LZWDecode /LZW": chunked(fromLzw),
    "/ASCII85Decode /A85": chunked(fromAscii85),
    "/ASCIIHexDecode /AHx": chunked(fromHex),
    "/RunLengthDecode /RL": chunked(fromRunLength),
  }).flatMap(([names, filter]) => names.split(" ").map((name): [string, Filter] => [name, filter])),
);

function chunked(filter: ByteFilter): Filter {
  function* bytesOf(data: Iterable<Uint8Array>): Generator<number> {
    for (const chunk of data) yield* chunk;
  }
  return function* (data, options) {
    let chunk = new Uint8Array(CHUNK_BYTES);
    let length = 0;
    for (const byte of filter(bytesOf(data), options)) {
      chunk[length++] = byte;
      if (length < CHUNK_BYTES) continue;
      yield chunk;
      chunk = new Uint8Array(CHUNK_BYTES);
      length = 0;
    }
    yield chunk.subarray(0, length);
  };
}

/** The header is skipped unchecked, because PDF.js accepts headers that fflate refuses. */
function fromFlate(data: Iterable<Uint8Array>): Iterable<Uint8Array> {
  function* body(): Generator<Uint8Array> {
    let toSkip = ZLIB_HEADER_BYTES;
    for (const chunk of data) {
      yield chunk.subarray(toSkip);
      toSkip = Math.max(0, toSkip - chunk.length);
    }
  }
  return inflate(body());
}

function* fromLzw(bytes: Iterable<number>, { earlyChange }: { earlyChange: number }): Generator<number> {
  // An entry is an earlier entry and one more byte.
  const prefixes = new Uint16Array(LZW.codes);
  const suffixes = new Uint8Array(LZW.codes);
  let free = LZW.firstFree;
  let previous: number | undefined;
  let firstByte = 0;
  let bits = 0;
  let bitCount = 0;
  for (const byte of bytes) {
    bits = (bits << 8) | byte;
    bitCount += 8;
    const width = Math.min(32 - Math.clz32(free + earlyChange), LZW.maxBits);
    if (bitCount < width) continue;
    bitCount -= width;
    const code = (bits >>> bitCount) & ((1 << width) - 1);
    if (code === LZW.end) return;
    if (code === LZW.clear) {
      free = LZW.firstFree;
      previous = undefined;
      continue;
    }
    if (code > (previous === undefined ? 255 : free)) throw new Error("An LZW code is not defined.");
    // A code may name the entry that it is about to define.
    const reversed = code === free ? [firstByte] : [];
    let entry = code === free ? (previous ?? 0) : code;
    for (; entry >= LZW.firstFree; entry = prefixes[entry] ?? 0) reversed.push(suffixes[entry] ?? 0);
    firstByte = entry;
    yield firstByte;
    yield* reversed.reverse();
    if (previous !== undefined && free < LZW.codes) {
      prefixes[free] = previous;
      suffixes[free++] = firstByte;
    }
    previous = code;
  }
}

function* fromAscii85(bytes: Iterable<number>): Generator<number> {
  const bytesOf = (word: number): number[] => [24, 16, 8, 0].map((shift) => (word >>> shift) & 255);
  let word = 0;
  let digits = 0;
  for (const byte of bytes) {
    const char = String.fromCharCode(byte);
    if (char === "~") break;
    if (" \t\r\n".includes(char)) continue;
    if (char === "z" && digits === 0) {
      yield* bytesOf(0);
      continue;
    }
    word = word * 85 + byte - 33;
    if (++digits < 5) continue;
    yield* bytesOf(word);
    word = digits = 0;
  }
  // A short last group is filled with the highest digit.
  if (digits > 0) yield* bytesOf((word + 1) * 85 ** (5 - digits) - 1).slice(0, digits - 1);
}

export function* fromHex(bytes: Iterable<number>): Generator<number> {
  let high: number | undefined;
  for (const byte of bytes) {
    const char = String.fromCharCode(byte);
    if (char === ">") break;
    const digit = Number.parseInt(char, 16);
    if (Number.isNaN(digit)) continue;
    if (high !== undefined) yield high * 16 + digit;
    high = high === undefined ? digit : undefined;
  }
  if (high !== undefined) yield high * 16;
}

function* fromRunLength(bytes: Iterable<number>): Generator<number> {
  let literals = 0;
  let repeats = 0;
  for (const byte of bytes) {
    if (literals > 0) {
      literals--;
      yield byte;
    } else if (repeats > 0) for (; repeats > 0; repeats--) yield byte;
    else if (byte < 128) literals = byte + 1;
    else if (byte > 128) repeats = 257 - byte;
    else return;
  }
}
