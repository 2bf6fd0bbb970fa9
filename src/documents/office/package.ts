// An Office file is a zip of XML parts, which name each other through relationships.
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import type { Conversion } from "../conversion.ts";
import { broken } from "../error.ts";
import { checkLimit } from "../limits.ts";
import { readXml } from "./xml.ts";
import { entriesOf, unpack, type ZipEntry } from "./zip.ts";

export interface Relationship {
  /** The last segment of the type's URI, such as "worksheet". */
  type: string;
  /** A part's path, or an address outside the file. */
  target: string;
}

const PIECE_BYTES = 32_768;
/** Listing or opening a part is as much work as reading this many bytes. */
const PART_COST_BYTES = 2_048;
/** A smaller part may have any packing ratio. */
const SMALL_PART_BYTES = 4 * 1024 * 1024;

/** Paths are compared without letter case or percent-encoding, and some writers use backslashes. */
const keyOf = (path: string): string =>
  path
    .replaceAll("\\", "/")
    .replace(/^\//, "")
    .replace(/[^ -$&-~]| /gu, encodeURIComponent)
    .toLowerCase();

export class OfficePackage {
  readonly #bytes: Uint8Array;
  readonly #entries: Map<string, ZipEntry>;
  readonly #conversion: Conversion;
  #unpackedBytes = 0;

  private constructor(bytes: Uint8Array, entries: Map<string, ZipEntry>, conversion: Conversion) {
    this.#bytes = bytes;
    this.#entries = entries;
    this.#conversion = conversion;
  }

  static async open(bytes: Uint8Array, conversion: Conversion): Promise<OfficePackage> {
    const entries = new Map<string, ZipEntry>();
    for await (const entry of entriesOf(bytes)) {
      if (/\.(xml|rels)$/i.test(entry.filename)) entries.set(keyOf(entry.filename), entry);
      await conversion.pace(PART_COST_BYTES);
    }
    return new OfficePackage(bytes, entries, conversion);
  }

  has(path: string): boolean {
    return this.#entries.has(keyOf(path));
  }

  /** The unpacked size that the zip declares. Reading fails as soon as a part turns out to be larger. */
  sizeOf(path: string): number {
    return this.#entry(path).uncompressedSize;
  }

  /** A part's text, in pieces. */
  text(path: string): AsyncGenerator<string> {
    this.#unpackedBytes += this.sizeOf(path);
    checkLimit("unpackedBytes", this.#unpackedBytes);
    return this.peek(path);
  }

  /** Like `text`, for a look at a part that will be read afterwards, so that the part is counted only once. */
  async *peek(path: string): AsyncGenerator<string> {
    const entry = this.#entry(path);
    checkLimit("unpackedBytes", entry.uncompressedSize);
    if (entry.uncompressedSize > SMALL_PART_BYTES) {
      checkLimit("packingRatio", entry.uncompressedSize / entry.compressedSize);
    }
    await this.#conversion.pace(PART_COST_BYTES);
    let decoder: TextDecoder | undefined;
    for (const chunk of unpack(this.#bytes, entry)) {
      decoder ??= new TextDecoder(getBOMEncoding(chunk) ?? "utf-8");
      for (let at = 0; at < chunk.length; at += PIECE_BYTES) {
        const piece = chunk.subarray(at, at + PIECE_BYTES);
        yield decoder.decode(piece, { stream: true });
        await this.#conversion.pace(piece.length);
      }
    }
  }

  /** The relationships of the part at `path`, by id. Those of the package itself are at "". */
  async relationships(path: string): Promise<Map<string, Relationship>> {
    const found = new Map<string, Relationship>();
    const source = path.replace(/[^/]*$/, "_rels/$&.rels");
    if (!this.has(source)) return found;
    await readXml(this.text(source), {
      open(name, { Id = "", Type = "", Target = "", TargetMode }) {
        if (name !== "Relationship") return;
        const target = TargetMode === "External" ? Target : URL.parse(Target, `file:///${path}`)?.pathname.slice(1);
        found.set(Id, { type: Type.slice(Type.lastIndexOf("/") + 1), target: target ?? "" });
        checkLimit("listEntries", found.size);
      },
    });
    return found;
  }

  /** The paths of the related parts of one type that the file has. */
  partsOfType(relationships: Map<string, Relationship>, type: string): string[] {
    const targets = [...relationships.values()].filter((each) => each.type === type && this.has(each.target));
    return [...new Set(targets.map(({ target }) => target))];
  }

  #entry(path: string): ZipEntry {
    const entry = this.#entries.get(keyOf(path));
    if (!entry) throw broken();
    return entry;
  }
}
