import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import { latin1fromString } from "@exodus/bytes/single-byte.js";
import { asData } from "../common/text.ts";
import {
  type Attachment,
  attachmentsOf,
  isInline,
  isRemote,
  isStored,
  type ModelMessage,
} from "../kernel/events/values.ts";

const TEXTUAL = /^text\/|^application\/(?:json|xml|yaml|x-yaml|x-ndjson|javascript)\b|\+(?:json|xml)\b/i;
const CHARSET = /;\s*charset\s*=\s*"?([^\s";,]+)/i;

/** The images and documents that all the large providers read. */
export const COMMON_FILE_TYPES = ["image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf"];
const DEFAULT_FILE_TYPES = [...COMMON_FILE_TYPES, "audio/*", "video/*"];

/** Whether a model's `fileTypes` include `mediaType`. */
export function takesType(
  { fileTypes = DEFAULT_FILE_TYPES }: { fileTypes?: readonly string[] },
  mediaType: string,
): boolean {
  const type = bareType(mediaType).toLowerCase();
  return fileTypes.some((listed) => [type, type.replace(/\/.*/, "/*"), "*/*"].includes(listed.toLowerCase()));
}

/** One part of a message that has files, in a form that is independent of any API. */
export type InputPart =
  | { kind: "text"; text: string }
  | { kind: "image"; url: string }
  | { kind: "file"; url: string; name: string; mediaType: string };

/** Returns the placeholder that stands for a stored file's text or base64 in a request's JSON. */
type PlaceholderOf = (file: Attachment) => string;

/** Converts a message to parts: first its text, then its files. */
export function toInputParts(message: ModelMessage, withBinary: boolean, placeholderOf: PlaceholderOf): InputPart[] {
  const parts = attachmentsOf(message).map((attachment) => toInputPart(attachment, withBinary, placeholderOf));
  return message.content.trim() ? [{ kind: "text", text: message.content }, ...parts] : parts;
}

/**
 * Converts an attachment to a part. A text file is sent as text, which every model can read. If `withBinary` is false,
 * any other file is replaced by a line that names it.
 */
export function toInputPart(attachment: Attachment, withBinary: boolean, placeholderOf?: PlaceholderOf): InputPart {
  const stored = isStored(attachment) ? placeholderOf?.(attachment) : undefined;
  if (isText(attachment)) return { kind: "text", text: stored ?? fileAsText(attachment, attachmentText(attachment)) };
  if (!withBinary) return { kind: "text", text: unreadable(attachment) };
  const url = stored ? toDataURL(attachment, stored) : attachment.url;
  if (isImage(attachment)) return { kind: "image", url };
  return { kind: "file", url, name: nameOf(attachment), mediaType: attachment.mediaType };
}

/** The line that tells the model about a file that cannot be sent to it. */
export function unreadable({ name, mediaType, url }: Attachment): string {
  const address = isRemote(url) ? ` at ${url}` : "";
  return asData(`[Attached, but not readable here: ${name ?? "a file"} (${mediaType})${address}]`);
}

/** Whether the file is sent to the model as text. Its tokens are then also estimated as text. */
export function isText({ mediaType, url }: Attachment): boolean {
  return !isRemote(url) && TEXTUAL.test(mediaType);
}

export function isImage({ mediaType }: Attachment): boolean {
  return /^image\//i.test(mediaType);
}

/**
 * The decoder for a text file. The encoding comes from the byte order mark, or else from the `charset`, or else is
 * UTF-8. `firstBytes` must hold at least the file's first three bytes. This function throws for an unknown charset, and
 * the decoder throws for invalid bytes.
 */
export function decoderFor(mediaType: string, firstBytes: Uint8Array): TextDecoder {
  return new TextDecoder(getBOMEncoding(firstBytes) ?? CHARSET.exec(mediaType)?.[1], { fatal: true });
}

/** Decodes and escapes a text file for the model. Returns `undefined` if the bytes cannot be decoded. */
export function textOfBytes(mediaType: string, bytes: Uint8Array): string | undefined {
  try {
    return asData(decoderFor(mediaType, bytes).decode(bytes));
  } catch {
    return undefined;
  }
}

/** The text in a `data:` URL, escaped for the model, or `undefined` if the file is not text or cannot be decoded. */
export function attachmentText(attachment: Attachment): string | undefined {
  const file = isInline(attachment.url) && isText(attachment) ? fromDataURL(attachment) : undefined;
  return file && textOfBytes(file.mediaType, file.bytes);
}

/**
 * Decodes a `data:` URL, or returns `undefined` if it is malformed. A `charset` in the URL overrides the media type's.
 */
export function fromDataURL({ mediaType, url }: Attachment): { mediaType: string; bytes: Uint8Array } | undefined {
  const comma = url.indexOf(",");
  if (comma < 0) return undefined;
  const [head, payload] = [url.slice(0, comma), url.slice(comma + 1)];
  let binary: string;
  try {
    // Once non-ASCII characters are percent-encoded too, `unescape` returns one character per byte, as `atob` does.
    binary = /;base64$/i.test(head) ? atob(payload) : unescape(payload.replace(/\P{ASCII}+|%u/gu, encodeURIComponent));
  } catch {
    return undefined;
  }
  return { mediaType: withCharset(mediaType, CHARSET.exec(head)?.[1]), bytes: latin1fromString(binary) };
}

export function withCharset(mediaType: string, charset: string | undefined): string {
  return charset ? `${bareType(mediaType)};charset=${charset}` : mediaType;
}

export function toDataURL({ mediaType }: Attachment, base64: string): string {
  return `data:${bareType(mediaType)};base64,${base64}`;
}

/** The text that a model is sent for a text file. `text` is `undefined` if the file could not be decoded. */
export function fileAsText(attachment: Attachment, text: string | undefined): string {
  return text === undefined ? unreadable(attachment) : `[Attached: ${nameOf(attachment)}]\n${text}`;
}

/** The file's name, or a default with an extension, because providers infer a file's type from its name. */
export function nameOf({ name, mediaType }: Attachment): string {
  return asData(name || `attachment.${/\/(\w+)/.exec(mediaType)?.[1] ?? "bin"}`);
}

export function bareType(mediaType: string): string {
  return /^[^\s;,]+/.exec(mediaType)?.[0] ?? "application/octet-stream";
}
