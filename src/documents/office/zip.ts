// zip.js reads the zip's directory, and fflate unpacks the entries. zip.js's own unpacking goes through one queue for
// the whole isolate, and workerd ends a request that waits there for another request.
import { type FileEntry, Uint8ArrayReader, ZipReader } from "@zip.js/zip.js/lib/zip-core-custom.js";
import crc32 from "crc-32";
import { broken, locked } from "../error.ts";
import { inflate, piecesOf } from "../inflate.ts";
import { checkLimit } from "../limits.ts";

export type ZipEntry = Pick<
  FileEntry,
  "filename" | "offset" | "compressionMethod" | "compressedSize" | "uncompressedSize" | "crc32"
>;

const LOCAL_HEADER = { bytes: 30, nameLengthAt: 26, extraLengthAt: 28 };
const STORED = 0;

export async function* entriesOf(bytes: Uint8Array): AsyncGenerator<ZipEntry> {
  // No entry is written to a disk, so any name is safe.
  const zip = new ZipReader(new Uint8ArrayReader(bytes), { filenameValidation: "tolerant" });
  let count = 0;
  for await (const entry of zip.getEntriesGenerator()) {
    checkLimit("zipEntries", ++count);
    if (entry.encrypted) throw locked();
    const { filename, offset, compressionMethod, compressedSize, uncompressedSize, crc32 } = entry;
    yield { filename, offset, compressionMethod, compressedSize, uncompressedSize, crc32 };
  }
}

/** An entry's bytes, in chunks. It throws as soon as they pass the declared size, and at the end if they are damaged. */
export function* unpack(bytes: Uint8Array, entry: ZipEntry): Generator<Uint8Array> {
  const header = new DataView(bytes.buffer, bytes.byteOffset + entry.offset, LOCAL_HEADER.bytes);
  const nameBytes = header.getUint16(LOCAL_HEADER.nameLengthAt, true);
  const start = entry.offset + LOCAL_HEADER.bytes + nameBytes + header.getUint16(LOCAL_HEADER.extraLengthAt, true);
  const packed = bytes.subarray(start, start + entry.compressedSize);
  let size = 0;
  let checksum = 0;
  for (const chunk of entry.compressionMethod === STORED ? piecesOf(packed) : inflate([packed])) {
    size += chunk.length;
    if (size > entry.uncompressedSize) throw broken();
    checksum = crc32.buf(chunk, checksum);
    yield chunk;
  }
  if (checksum >>> 0 !== entry.crc32) throw broken();
}
