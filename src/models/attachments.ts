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

/** A piece of a message that has files, in terms that belong to no API. */
export type InputPart =
  | { kind: "text"; text: string }
  | { kind: "image"; url: string }
  | { kind: "file"; url: string; name: string; mediaType: string };

/** Gives what to write in place of a stored file's text or base64. */
type PlaceholderOf = (file: Attachment) => string;

/** A message's text, and then its files. */
export function toInputParts(message: ModelMessage, withBinary: boolean, placeholderOf: PlaceholderOf): InputPart[] {
  const parts = attachmentsOf(message).map((attachment) => toInputPart(attachment, withBinary, placeholderOf));
  return message.content.trim() ? [{ kind: "text", text: message.content }, ...parts] : parts;
}

/** A text file goes as text, which every model reads. Without `withBinary`, any other file is only named. */
export function toInputPart(attachment: Attachment, withBinary: boolean, placeholderOf?: PlaceholderOf): InputPart {
  const stored = isStored(attachment) ? placeholderOf?.(attachment) : undefined;
  if (isText(attachment)) return { kind: "text", text: stored ?? fileAsText(attachment, attachmentText(attachment)) };
  if (!withBinary) return { kind: "text", text: unreadable(attachment) };
  const url = stored ? toDataURL(attachment, stored) : attachment.url;
  if (isImage(attachment)) return { kind: "image", url };
  return { kind: "file", url, name: nameOf(attachment), mediaType: attachment.mediaType };
}

/** Tells the model of a file that it cannot be given. */
export function unreadable({ name, mediaType, url }: Attachment): string {
  const address = isRemote(url) ? ` at ${url}` : "";
  return asData(`[Attached, but not readable here: ${name ?? "a file"} (${mediaType})${address}]`);
}

/** Whether the file is sent as text, and so counted as text. */
export function isText({ mediaType, url }: Attachment): boolean {
  return !isRemote(url) && TEXTUAL.test(mediaType);
}

export function isImage({ mediaType }: Attachment): boolean {
  return /^image\//i.test(mediaType);
}

/**
 * The decoder for a text file: that of its byte order mark, else of its `charset`, else UTF-8's. `firstBytes` must hold
 * three bytes, if the file does. This throws for an unknown charset, and the decoder for bytes that do not decode.
 */
export function decoderFor(mediaType: string, firstBytes: Uint8Array): TextDecoder {
  return new TextDecoder(getBOMEncoding(firstBytes) ?? CHARSET.exec(mediaType)?.[1], { fatal: true });
}

/** A text file as the model reads it, or nothing if it does not decode. */
export function textOfBytes(mediaType: string, bytes: Uint8Array): string | undefined {
  try {
    return asData(decoderFor(mediaType, bytes).decode(bytes));
  } catch {
    return undefined;
  }
}

/** The text in a `data:` URL as the model reads it. There is none if it is not sent as text, or does not decode. */
export function attachmentText(attachment: Attachment): string | undefined {
  const file = isInline(attachment.url) && isText(attachment) ? fromDataURL(attachment) : undefined;
  return file && textOfBytes(file.mediaType, file.bytes);
}

/** The bytes in a `data:` URL, or nothing if it is malformed. The type gains the URL's `charset`, which wins. */
export function fromDataURL({ mediaType, url }: Attachment): { mediaType: string; bytes: Uint8Array } | undefined {
  const comma = url.indexOf(",");
  if (comma < 0) return undefined;
  const [head, payload] = [url.slice(0, comma), url.slice(comma + 1)];
  let binary: string;
  try {
    // `unescape` gives one character a byte, as `atob` does, once all else is escaped too.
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

/** What a model is sent for a text file, or for one that did not decode. */
export function fileAsText(attachment: Attachment, text: string | undefined): string {
  return text === undefined ? unreadable(attachment) : `[Attached: ${nameOf(attachment)}]\n${text}`;
}

/** Providers tell a file's type from its name. */
export function nameOf({ name, mediaType }: Attachment): string {
  return asData(name || `attachment.${/\/(\w+)/.exec(mediaType)?.[1] ?? "bin"}`);
}

export function bareType(mediaType: string): string {
  return /^[^\s;,]+/.exec(mediaType)?.[0] ?? "application/octet-stream";
}
