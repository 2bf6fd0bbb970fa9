// What the two ends of a file show: its real type, an image's size in pixels, and whether it is locked or damaged.

import { toBase64 } from "@exodus/bytes/base64.js";

/** A JPEG's size follows its metadata and its thumbnail. */
const HEAD_BYTES = 256 * 1024;
/** A zip's list of names and a PDF's trailer are at the end. */
const TAIL_BYTES = 64 * 1024;
const SIGNATURE_BYTES = 32;
const OFFICE = "application/vnd.openxmlformats-officedocument";
const ZIP = "application/zip";
const PDF = "application/pdf";

/** A signature, its type and, for a container, the stated types that are kept because they say more. */
const SIGNATURES: [signature: RegExp, mediaType: string, kept?: RegExp][] = [
  [/^\x89PNG\r\n/, "image/png"],
  [/^\xff\xd8\xff/, "image/jpeg"],
  [/^GIF8[79]a/, "image/gif"],
  [/^RIFF.{4}WEBP/s, "image/webp"],
  [/^(?:II\*\0|MM\0\*)/, "image/tiff", /^image\/x-/],
  [/^BM.{4}\0{4}/s, "image/bmp"],
  [/^\0.{3}ftypavi[fs]/s, "image/avif"],
  [/^\0.{3}ftyp(?:he[iv][cxms]|m[is]f1)/s, "image/heic", /^image\/(?:heif|avif)/],
  [/^\0.{3}ftypM4A/s, "audio/mp4"],
  [/^\0.{3}ftypqt/s, "video/quicktime"],
  [/^\0.{3}ftyp/s, "video/mp4", /^(?:audio|video)\//],
  [/^.E\xdf\xa3/s, "video/webm", /^(?:audio|video)\//],
  [/^RIFF.{4}WAVE/s, "audio/wav"],
  [/^ID3[^\t-\xff]/, "audio/mpeg", /^audio\//],
  [/^OggS\0/, "audio/ogg", /^(?:audio|video)\//],
  [/^fLaC[\0\x80]/, "audio/flac"],
  [/^%PDF-\d/, PDF],
  [/^PK[^\t-\xff]{2}/, ZIP, /^application\/(?:vnd\.(?!ms-excel$)|epub|java-archive)/],
  [/^\xd0\xcf.\xe0\xa1\xb1/s, "application/x-cfb", /^application\/(?:msword|vnd\.)/],
];

const OFFICE_PARTS: [part: string, mediaType: string][] = [
  ["word/document", `${OFFICE}.wordprocessingml.document`],
  ["xl/workbook", `${OFFICE}.spreadsheetml.sheet`],
  ["ppt/presentation", `${OFFICE}.presentationml.presentation`],
];

/** An OpenDocument file starts with an unpacked part that holds its type. */
const OPEN_DOCUMENT = /^.{30}mimetype(application\/vnd\.oasis\.opendocument\.[a-z-]+)/s;
/** What a failed download leaves under the name of an image or a PDF. */
const ERROR_PAGE = /^(?:\xef\xbb\xbf)?\s*(?:<(?:!doctype|html|\?xml)|\{\s*")/i;
/** A file that has its format's mark of content and lacks the mark of its end has been cut short. */
const END_MARKS: Record<string, [content: string, end: string]> = {
  [PDF]: ["endobj", "%%EOF"],
  "image/png": ["IDAT", "IEND"],
};

export interface Detected {
  mediaType: string;
  width?: number;
  height?: number;
  locked?: boolean;
  damaged?: boolean;
}

/** Keeps the start and the end of a file that is read in chunks. */
export class FileEnds {
  #head: Uint8Array = new Uint8Array();
  #tail: Uint8Array = new Uint8Array();
  #size = 0;
  /** Where a JPEG's end marker last occurred. A phone may append a video after the marker, so the tail is not enough. */
  #jpegEndAt = 0;

  read(chunk: Uint8Array): void {
    if (this.#head[0] === 0xff || (this.#size === 0 && chunk[0] === 0xff)) {
      for (let at = chunk.indexOf(0xd9); at >= 0; at = chunk.indexOf(0xd9, at + 1))
        if ((at === 0 ? this.#tail.at(-1) : chunk[at - 1]) === 0xff) this.#jpegEndAt = this.#size + at;
    }
    this.#size += chunk.length;
    const room = HEAD_BYTES - this.#head.length;
    if (room > 0) this.#head = joined(this.#head, chunk.subarray(0, room));
    this.#tail = joined(this.#tail, chunk.subarray(-TAIL_BYTES)).subarray(-TAIL_BYTES);
  }

  /** Whether the file is plainly not a whole image, recording or PDF of the type `mediaType`. */
  isDamaged(mediaType: string): boolean {
    const head = this.#head;
    const start = charsOf(head.subarray(0, SIGNATURE_BYTES));
    if (ERROR_PAGE.test(start)) return true;
    const view = new DataView(head.buffer, head.byteOffset, head.length);
    if (mediaType === "image/webp")
      return head.length >= SIGNATURE_BYTES && view.getUint32(4, true) + 8 > this.#size && start.startsWith("RIFF");
    if (mediaType === "image/jpeg") {
      // A thumbnail has an end marker of its own, before the image's frame.
      const frameAt = jpegFrameAt(view);
      return frameAt !== undefined && this.#jpegEndAt < frameAt && charsOf(head).includes("\xff\xda", frameAt);
    }
    const marks = END_MARKS[mediaType];
    if (!marks) return false;
    return charsOf(head).includes(marks[0]) && !charsOf(this.#tail).includes(marks[1]);
  }

  /** Returns `undefined` if the file has no known signature. */
  detect(statedType: string): Detected | undefined {
    const head = this.#head;
    const start = charsOf(head.subarray(0, SIGNATURE_BYTES));
    const [, found, kept] = SIGNATURES.find(([signature]) => signature.test(start)) ?? [];
    if (found === undefined) return undefined;
    const ends = found === ZIP || found === PDF ? charsOf(head) + charsOf(this.#tail) : "";
    if (found === PDF) return { mediaType: PDF, locked: /\/Encrypt\s*(?:\d+\s+\d+\s+R|<<)/.test(ends) || undefined };
    const office =
      OPEN_DOCUMENT.exec(ends)?.[1] ??
      OFFICE_PARTS.find(([part]) => ends.includes(part) && ends.includes("_rels/.rels"))?.[1];
    return { mediaType: office ?? (kept?.test(statedType) ? statedType : found), ...pixelsOf(found, head) };
  }
}

function joined(first: Uint8Array, second: Uint8Array): Uint8Array {
  const bytes = new Uint8Array(first.length + second.length);
  bytes.set(first);
  bytes.set(second, first.length);
  return bytes;
}

function pixelsOf(mediaType: string, head: Uint8Array): Pick<Detected, "width" | "height"> | undefined {
  if (head.length < SIGNATURE_BYTES) return undefined;
  const view = new DataView(head.buffer, head.byteOffset, head.length);
  const chunkName = charsOf(head.subarray(12, 16));
  const bits = (at: number, count: number, shift = 0): number => (view.getUint32(at, true) >>> shift) % 2 ** count;
  if (mediaType === "image/jpeg") return jpegPixels(view);
  if (mediaType === "image/gif") return { width: bits(6, 16), height: bits(8, 16) };
  if (chunkName === "IHDR") return { width: view.getUint32(16), height: view.getUint32(20) };
  if (chunkName === "VP8X") return { width: bits(24, 24) + 1, height: bits(27, 24) + 1 };
  if (chunkName === "VP8L") return { width: bits(21, 14) + 1, height: bits(21, 14, 14) + 1 };
  return chunkName === "VP8 " ? { width: bits(26, 14), height: bits(28, 14) } : undefined;
}

/** The markers from 0xC0 to 0xCF start a frame, except these. */
const JPEG_TABLE_MARKERS = [0xc4, 0xc8, 0xcc];

function jpegPixels(view: DataView): Pick<Detected, "width" | "height"> | undefined {
  const at = jpegFrameAt(view);
  return at === undefined ? undefined : { width: view.getUint16(at + 7), height: view.getUint16(at + 5) };
}

/** The offset of the segment that describes a JPEG's main image. */
function jpegFrameAt(view: DataView): number | undefined {
  for (let at = 2; at + 9 <= view.byteLength && view.getUint8(at) === 0xff; at += 2 + view.getUint16(at + 2)) {
    const marker = view.getUint8(at + 1);
    if (marker >> 4 === 0xc && !JPEG_TABLE_MARKERS.includes(marker)) return at;
  }
  return undefined;
}

/** One character for each byte. A decoder of Latin-1 would bring the tables of every other encoding into the bundle. */
function charsOf(bytes: Uint8Array): string {
  return atob(toBase64(bytes));
}
