// Reading a file as people give it: its bytes in whatever form they come, and whether it is text.

import { type ErrorCode, TurnlogError } from "../../common/error.ts";
import { type Attachment, isInline, type NewFile } from "../../kernel/events/values.ts";
import { decoderFor, fromDataURL, isText } from "../../models/attachments.ts";
import { type Detected, FileEnds } from "./signature.ts";

const MEDIA = /^(?:image\/(?!svg)|audio\/|video\/(?!mp2t|vnd\.dlna)|application\/pdf)/i;
const TEXT_NAME = /\.(?:csv|tsv|txt|md)$/i;
const DECODED_AT_ONCE = 256 * 1024;

export function refusal(
  code: ErrorCode,
  { name, mediaType }: Pick<NewFile, "name" | "mediaType">,
  why: string,
): TurnlogError {
  return new TurnlogError(code, `The file ${JSON.stringify(name || mediaType)} ${why}.`);
}

export function decoded(file: Attachment): { mediaType: string; bytes: Uint8Array } {
  const read = fromDataURL(file);
  if (!read) throw refusal("invalid_request", file, "has a data: URL that does not decode");
  return read;
}

export function inlineBlob(file: Pick<Attachment, "url"> & Partial<Attachment>): Blob {
  const { bytes, mediaType } = decoded({ mediaType: "", ...file });
  return new Blob([bytes], { type: mediaType });
}

export function chunksOf(file: NewFile): {
  mediaType: string;
  chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
  size?: number;
} {
  const { data, mediaType, size } = file;
  if (typeof data !== "string") {
    if (data instanceof ReadableStream) return { mediaType, chunks: data, size };
    const blob = data instanceof Blob ? data : new Blob([data]);
    return { mediaType, chunks: blob.stream(), size: blob.size };
  }
  const isWords = isText({ mediaType, url: "" }) && !/^data:[^,]{0,200},/.test(data);
  const url = isInline(data) ? data : `data:;base64,${data}`;
  const read = isWords ? { mediaType, bytes: new TextEncoder().encode(data) } : decoded({ ...file, url });
  return { mediaType: read.mediaType, chunks: [read.bytes], size: read.bytes.length };
}

/**
 * Settles a file's type from its bytes. A signature decides first. Browsers call a text file anything from `""` to a spreadsheet or a script, so
 * whatever decodes is text. What claims to be text and does not decode is refused.
 */
export class FileKind {
  readonly #file: Pick<NewFile, "name" | "mediaType">;
  #decoder: TextDecoder | undefined;
  #head = new Uint8Array();
  #isText: boolean;
  #hasNul = false;
  readonly #ends = new FileEnds();

  static isMedia({ mediaType }: Pick<NewFile, "mediaType">): boolean {
    return MEDIA.test(mediaType);
  }

  constructor(file: Pick<NewFile, "name" | "mediaType">) {
    this.#file = file;
    this.#isText = !FileKind.isMedia(file);
  }

  /** After `end`: that of a text file, unless it is plain UTF-8. A byte order mark overrules the media type's. */
  get charset(): string | undefined {
    const encoding = this.#isText ? this.#decoder?.encoding : undefined;
    return encoding === "utf-8" && !/charset/i.test(this.#file.mediaType) ? undefined : encoding;
  }

  read(chunk: Uint8Array, stream = true): void {
    this.#ends.read(chunk);
    if (!this.#isText) return;
    const bytes = this.#head.length > 0 ? new Uint8Array([...this.#head, ...chunk]) : chunk;
    this.#head = new Uint8Array();
    if (!this.#decoder && bytes.length < 3 && stream) {
      this.#head = bytes.slice();
      return;
    }
    try {
      this.#decoder ??= decoderFor(this.#file.mediaType, bytes);
      for (let at = 0; this.#isText && at <= bytes.length; at += DECODED_AT_ONCE) {
        this.#hasNul = this.#decoder.decode(bytes.subarray(at, at + DECODED_AT_ONCE), { stream }).includes("\0");
        this.#isText = !this.#hasNul;
      }
    } catch {
      this.#isText = false;
    }
  }

  end(): Detected {
    const detected = this.#detect();
    const isDamaged = FileKind.isMedia(detected) && this.#ends.isDamaged(detected.mediaType);
    return isDamaged ? { ...detected, damaged: true } : detected;
  }

  #detect(): Detected {
    this.read(new Uint8Array(), false);
    const detected = this.#ends.detect(this.#file.mediaType);
    // A text can begin with a signature's letters. A PDF is the only one of these formats that can decode as text.
    if (!detected || (this.#isText && detected.mediaType !== "application/pdf"))
      return { mediaType: this.#statedType() };
    this.#isText = false;
    return detected;
  }

  #statedType(): string {
    const file = this.#file;
    const isTyped = isText({ ...file, url: "" });
    if (this.#isText) return isTyped ? file.mediaType : `text/plain${/;.*/.exec(file.mediaType)?.[0] ?? ""}`;
    if (!isTyped && (FileKind.isMedia(file) || !TEXT_NAME.test(file.name ?? "")))
      return file.mediaType || "application/octet-stream";
    if (this.#hasNul)
      throw refusal(
        "invalid_request",
        file,
        "is not text, because it has a NUL character. If it is UTF-16, name that charset in its media type",
      );
    throw refusal(
      "invalid_request",
      file,
      "does not decode as text. Save it as UTF-8, or name its charset in its media type",
    );
  }
}
