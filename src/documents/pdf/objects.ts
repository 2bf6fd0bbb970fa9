// Finds a PDF's objects by their keywords and not by its cross-reference table, because PDF.js repairs a damaged table.
import { latin1toString } from "@exodus/bytes/single-byte.js";
import type { Conversion } from "../conversion.ts";
import { broken } from "../error.ts";
import { matchesIn } from "./search.ts";
import { Dictionary, Parser, Reference, type Value } from "./syntax.ts";

export interface ObjectId {
  number: number;
  generation: number;
}

export interface Stream extends ObjectId {
  dictionary: Dictionary;
  data: Uint8Array;
  /** The length is kept inside another stream, so `data` may be only the start of what PDF.js reads. */
  mayBeLonger: boolean;
}

const INDEXED_OBJECTS = 2 ** 20;
/** Starting to parse an object is as much work as reading this many bytes. */
const OBJECT_COST_BYTES = 256;

export class PdfObjects {
  /** The trailers, and the dictionaries of cross-reference streams, that say how the file is encrypted. */
  readonly encryptedTrailers: Dictionary[] = [];
  /** The unpacked size of each stream that has been measured, by object number. */
  readonly streamSizes = new Map<number, number>();
  readonly #bytes: Uint8Array;
  readonly #conversion: Conversion;
  /** By object number. */
  readonly #offsets = new Uint32Array(INDEXED_OBJECTS);
  /** Objects that are never closed overlap, and parsing them all would take quadratic time. */
  #parseBudgetBytes: number;

  private constructor(bytes: Uint8Array, conversion: Conversion) {
    this.#bytes = bytes;
    this.#conversion = conversion;
    this.#parseBudgetBytes = 8 * bytes.length + 2 ** 20;
  }

  static async of(bytes: Uint8Array, conversion: Conversion): Promise<PdfObjects> {
    const objects = new PdfObjects(bytes, conversion);
    for await (const { number, offset, value } of objects.#all()) {
      if (number > 0) objects.#offsets[number] = offset;
      if (!(value instanceof Dictionary && value.has("/Encrypt"))) continue;
      // Each update of a file repeats the trailer.
      if (objects.encryptedTrailers.push(value) > 4) objects.encryptedTrailers.splice(1, 1);
    }
    return objects;
  }

  /** The value that `value` refers to. A reference to an object inside an object stream is given back as it is. */
  resolve(value: Value | undefined): Value | undefined {
    const offset = value instanceof Reference && this.#offsets[value.number];
    return offset ? this.#parse(offset).value : value;
  }

  /** The value under a path of keys, with references resolved. */
  get(value: Value | undefined, ...keys: string[]): Value | undefined {
    return keys.reduce(
      (parent, key) => (parent instanceof Dictionary ? this.resolve(parent.get(key)) : undefined),
      this.resolve(value),
    );
  }

  async *streams(): AsyncGenerator<Stream> {
    for await (const { number, generation, streams } of this.#all()) {
      for (const dictionary of streams) {
        const start = dictionary.dataOffset ?? 0;
        const length = this.get(dictionary, "/Length");
        const isRight = typeof length === "number" && length >= 0 && this.#isEndOfStream(start + length);
        const data = this.#bytes.subarray(start, isRight ? start + length : this.#findEndOfStream(start));
        yield { number, generation, dictionary, data, mayBeLonger: length instanceof Reference };
      }
    }
  }

  /** Parses the objects in the unpacked `content` of an object stream, which checks their lists of streams. */
  async checkPacked({ dictionary }: Stream, content: Uint8Array): Promise<void> {
    const first = Number(this.get(dictionary, "/First"));
    const table = new Parser(content.subarray(0, first), 0);
    const nextOffset = (): number => {
      const [, offset] = [table.value(), table.value()];
      return typeof offset === "number" ? first + offset : content.length;
    };
    for (let start = nextOffset(); start < content.length; ) {
      const end = nextOffset();
      const parser = new Parser(content.subarray(start, end), 0, this.streamSizes);
      parser.value();
      // A stream in a stream is against the standard, and has not been measured.
      if (end < start || parser.streams.length > 0) throw broken();
      await this.#conversion.pace(OBJECT_COST_BYTES + parser.offset);
      start = end;
    }
  }

  async *#all(): AsyncGenerator<ObjectId & { offset: number; value: Value; streams: Dictionary[] }> {
    for (const [keyword, offset] of matchesIn(this.#bytes, /(?<!end)obj|trailer/g)) {
      const before = latin1toString(this.#bytes.subarray(Math.max(0, keyword - 40), keyword));
      const [, number = 0, generation = 0] = /(\d+)\s+(\d+)\s*$/.exec(before) ?? [];
      const parser = new Parser(this.#bytes, offset);
      // The keywords also occur in text, and by chance in packed data.
      const isCompound = parser.isAt("<<") || parser.isAt("[");
      this.#spend(parser.offset - offset);
      const { value, streams, end } = isCompound ? this.#parse(offset) : { value: "", streams: [], end: offset };
      await this.#conversion.pace(OBJECT_COST_BYTES + end - offset);
      yield { number: Number(number), generation: Number(generation), offset, value, streams };
    }
  }

  #parse(offset: number): { value: Value; streams: Dictionary[]; end: number } {
    const parser = new Parser(this.#bytes, offset, this.streamSizes);
    const value = parser.value();
    this.#spend(parser.offset - offset);
    return { value, streams: parser.streams, end: parser.offset };
  }

  #isEndOfStream(offset: number): boolean {
    const parser = new Parser(this.#bytes, offset);
    const isEnd = parser.isAt("endstream");
    this.#spend(parser.offset - offset);
    return isEnd;
  }

  #findEndOfStream(start: number): number {
    const bytes = this.#bytes;
    const letter = "e".charCodeAt(0);
    let end = bytes.indexOf(letter, start);
    while (end >= 0 && !this.#isEndOfStream(end)) end = bytes.indexOf(letter, end + 1);
    if (end < 0) end = bytes.length;
    this.#spend(end - start);
    return end;
  }

  #spend(bytes: number): void {
    this.#parseBudgetBytes -= Math.max(bytes, 0);
    if (this.#parseBudgetBytes < 0) throw broken();
  }
}
