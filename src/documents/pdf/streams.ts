// PDF.js unpacks a stream whole and has no limit of its own, so the streams are measured before it sees the file.
// A stream that the text does not need is not measured. It loses its filters, so that PDF.js cannot unpack it.
import { FlateErrorCode } from "fflate";
import type { Conversion } from "../conversion.ts";
import { broken, DocumentError } from "../error.ts";
import { piecesOf } from "../inflate.ts";
import { checkLimit, DOCUMENT_LIMITS } from "../limits.ts";
import { concat } from "./ciphers.ts";
import { decrypterOf } from "./encryption.ts";
import { FILTERS, type Filter } from "./filters.ts";
import { PdfObjects, type Stream } from "./objects.ts";
import type { Dictionary, Value } from "./syntax.ts";

export interface CheckedStreams {
  largestBytes: number;
  /** Makes the copy of the file that PDF.js may be given. */
  safeCopy(): Uint8Array;
}

interface Layer {
  filter: Filter;
  earlyChange: number;
}

/** Starting to unpack a stream is as much work as reading this many bytes. */
const STREAM_COST_BYTES = 4_096;
const MAX_LAYERS = 4;
/** No filter unpacks a byte to more than this many. LZW comes closest. */
const MAX_RATIO = 2_800;
const PICTURE_FILTER = /^\/(?:DCT|JPX|CCF|CCITTFax|JBIG2)(?:Decode)?$/;

/** Checks the limits on the streams that text extraction may unpack. */
export async function checkStreams(bytes: Uint8Array, conversion: Conversion): Promise<CheckedStreams> {
  const objects = await PdfObjects.of(bytes, conversion);
  const decrypt = await decrypterOf(objects);
  const meter = new Meter(conversion);
  const unusedFilterKeys: number[] = [];
  for await (const stream of objects.streams()) {
    const layers = layersOf(objects, stream.dictionary);
    let size = stream.data.length;
    if (!layers) for (const offset of stream.dictionary.filterKeyOffsets) unusedFilterKeys.push(offset);
    else if (layers.length > 0) {
      // PDF.js can be made to read any stream with or without decrypting it, so both ways are measured.
      const isPlain = !decrypt || isLeftPlain(objects, stream.dictionary);
      size = await meter.measure(stream, layers, isPlain);
      if (decrypt)
        size = Math.max(size, await meter.measure({ ...stream, data: await decrypt(stream) }, layers, !isPlain));
    }
    objects.streamSizes.set(stream.number, Math.max(size, objects.streamSizes.get(stream.number) ?? 0));
    await conversion.pace(STREAM_COST_BYTES + stream.data.length);
  }
  // Now that the sizes are known, parsing every object again checks the lists of streams.
  for await (const stream of objects.streams()) {
    const layers = stream.dictionary.has("/First") && layersOf(objects, stream.dictionary);
    if (!layers) continue;
    const data = decrypt && !isLeftPlain(objects, stream.dictionary) ? await decrypt(stream) : stream.data;
    await objects.checkPacked(stream, await meter.unpack(data, layers));
  }
  return {
    largestBytes: meter.largestBytes,
    safeCopy() {
      const copy = new Uint8Array(bytes);
      for (const offset of unusedFilterKeys) copy[offset + 1] = "_".charCodeAt(0);
      return copy;
    },
  };
}

/** An entry that is one value or a list, under its short key or its long one. */
function listOf(objects: PdfObjects, dictionary: Dictionary, short: string, long: string): (Value | undefined)[] {
  const value = objects.get(dictionary, dictionary.has(short) ? short : long);
  if (value === undefined || value === "null") return [];
  return Array.isArray(value) ? value.map((item) => objects.resolve(item)) : [value];
}

/** A cross-reference stream is never encrypted, and a stream that names a crypt filter need not be. */
function isLeftPlain(objects: PdfObjects, dictionary: Dictionary): boolean {
  return objects.get(dictionary, "/Type") === "/XRef" || listOf(objects, dictionary, "/F", "/Filter")[0] === "/Crypt";
}

/** A stream's filters, or `undefined` if the text does not need the stream. */
function layersOf(objects: PdfObjects, dictionary: Dictionary): Layer[] | undefined {
  const names = listOf(objects, dictionary, "/F", "/Filter");
  const type = objects.get(dictionary, "/Type");
  // Real pictures and attached files can be very large, and real metadata is often left unencrypted.
  if (type === "/EmbeddedFile" || type === "/Metadata" || objects.get(dictionary, "/Subtype") === "/Image")
    return undefined;
  if (names.some((name) => typeof name === "string" && PICTURE_FILTER.test(name))) return undefined;
  const unknownPacking = () =>
    new DocumentError("unsupported", "The PDF is packed in a way that cannot be read. Print it to a new PDF.");
  if (names.length > MAX_LAYERS) throw unknownPacking();
  const parameters = listOf(objects, dictionary, "/DP", "/DecodeParms");
  return names.flatMap((name, at) => {
    if (name === "/Crypt" && at === 0) return [];
    const setting = (key: string): number => {
      const value = objects.get(parameters[at], key);
      return typeof value === "number" ? value : 1;
    };
    const filter = typeof name === "string" && FILTERS.get(name);
    const hasPredictor = setting("/Predictor") > 1;
    // A predictor adds no bytes, but it would change what the next filter reads.
    if (!filter || (hasPredictor && at < names.length - 1)) throw unknownPacking();
    // PDF.js makes room for a predictor's row before it reads the row.
    if (hasPredictor) checkLimit("pdfStreamBytes", 2 * setting("/Columns") * setting("/Colors"));
    return { filter, earlyChange: setting("/EarlyChange") === 0 ? 0 : 1 };
  });
}

/** Unpacks streams, and checks their sizes. */
class Meter {
  largestBytes = 0;
  readonly #conversion: Conversion;
  #totalBytes = 0;
  /** PDF.js reads on after many kinds of damage. This is the most that the damaged streams could unpack to. */
  #unknownBytes = 0;

  constructor(conversion: Conversion) {
    this.#conversion = conversion;
  }

  /** The most that a stream can unpack to. `mustUnpack` is false for data that is expected to be noise. */
  async measure({ data, mayBeLonger }: Stream, layers: Layer[], mustUnpack: boolean): Promise<number> {
    let size = 0;
    const error = await this.#read(data, layers, (chunk) => {
      size += chunk.length;
    });
    const isCutShort = error !== undefined && "code" in error && error.code === FlateErrorCode.UnexpectedEOF;
    // Some programs never end a deflated stream. All of such a stream has been counted.
    if (!error || !mustUnpack || (isCutShort && !mayBeLonger && layers.length === 1)) return size;
    size = isCutShort && mayBeLonger ? Infinity : data.length * MAX_RATIO ** layers.length;
    this.#unknownBytes += size;
    if (this.#unknownBytes > DOCUMENT_LIMITS.pdfStreamBytes) throw broken(error);
    return size;
  }

  /** As much of a stream as unpacks. */
  async unpack(data: Uint8Array, layers: Layer[]): Promise<Uint8Array> {
    const chunks: Uint8Array[] = [];
    await this.#read(data, layers, (chunk) => chunks.push(chunk));
    return concat(...chunks);
  }

  /** Gives the error of a filter that meets damaged data. */
  async #read(data: Uint8Array, layers: Layer[], take: (chunk: Uint8Array) => void): Promise<Error | undefined> {
    let chunks: Iterable<Uint8Array> = piecesOf(data);
    for (const layer of layers) chunks = this.#counted(layer.filter(chunks, layer));
    try {
      for (const chunk of chunks) {
        take(chunk);
        await this.#conversion.pace(chunk.length / 4);
      }
      return undefined;
    } catch (error) {
      this.#conversion.throwIfCancelled();
      if (error instanceof DocumentError || !(error instanceof Error)) throw error;
      return error;
    }
  }

  *#counted(chunks: Iterable<Uint8Array>): Generator<Uint8Array> {
    let size = 0;
    for (const chunk of chunks) {
      size += chunk.length;
      this.#totalBytes += chunk.length;
      this.largestBytes = Math.max(this.largestBytes, size);
      checkLimit("pdfStreamBytes", size);
      checkLimit("unpackedBytes", this.#totalBytes);
      yield chunk;
    }
  }
}
