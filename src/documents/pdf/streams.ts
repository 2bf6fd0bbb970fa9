// PDF.js unpacks a stream whole and has no limit of its own, so the streams are measured before it sees the file.
// Only deflated streams are measured, and not those that are also encrypted or encoded in another way.
import { latin1toString } from "@exodus/bytes/single-byte.js";
import { Unzlib } from "fflate";
import type { Conversion } from "../conversion.ts";
import { inflate } from "../inflate.ts";
import { checkLimit } from "../limits.ts";
import { matchesIn } from "./search.ts";

/** Starting to unpack a stream is as much work as reading this many bytes. */
const STREAM_COST_BYTES = 4_096;
const DICTIONARY_BYTES = 1_024;
const MAX_LAYERS = 4;

/** Checks the limits on the deflated streams that text extraction may unpack, and gives the largest one's size. */
export async function checkStreams(bytes: Uint8Array, conversion: Conversion): Promise<number> {
  let total = 0;
  let largest = 0;
  for (const [start, end] of streamsOf(bytes)) {
    const before = latin1toString(bytes.subarray(Math.max(0, start - DICTIONARY_BYTES), start));
    const dictionary = before.split(/\d\s+obj\b/).at(-1) ?? "";
    await conversion.pace(STREAM_COST_BYTES);
    // Pictures and attached files are not unpacked for the text, and real ones can be very large.
    if (/\/Subtype\s*\/Image\b|\/Type\s*\/EmbeddedFile\b/.test(dictionary)) continue;
    // A stream can be deflated more than once, and its dictionary then names the filter as many times.
    const layers = Math.min(dictionary.match(/\/Fl(?:ateDecode)?\b/g)?.length ?? 1, MAX_LAYERS);
    for (let layer = 1; layer <= layers; layer++) {
      let size = 0;
      for (const chunk of unpack([bytes.subarray(start, end)], layer)) {
        size += chunk.length;
        total += chunk.length;
        checkLimit("pdfStreamBytes", size);
        checkLimit("unpackedBytes", total);
        await conversion.pace(chunk.length / 4);
      }
      largest = Math.max(largest, size);
    }
  }
  return largest;
}

/** The start and the end of each stream's data. */
function* streamsOf(bytes: Uint8Array): Generator<[number, number]> {
  let start: number | undefined;
  for (const [keyword, data] of matchesIn(bytes, />>\s{0,100}stream[ \t]{0,100}(?:\r\n|\n|\r)/g)) {
    if (start !== undefined) yield [start, keyword];
    start = data;
  }
  if (start !== undefined) yield [start, bytes.length];
}

/** What `packed` gives when it is unpacked `layers` times over. */
function* unpack(packed: Iterable<Uint8Array>, layers: number): Generator<Uint8Array> {
  try {
    yield* inflate(layers > 1 ? unpack(packed, layers - 1) : packed, Unzlib);
  } catch {
    // A stream that does not unpack is left to PDF.js, which knows other encodings and reads many damaged files.
  }
}
