import { asData } from "../common/text.ts";
import type { Attachment } from "../events/values.ts";

const TEXTUAL = /^text\/|^application\/(?:json|xml|yaml|x-yaml|x-ndjson|javascript)\b|\+(?:json|xml)\b/i;

/** A piece of a user's message, in terms that belong to neither API. */
export type InputPart =
  | { kind: "text"; text: string }
  | { kind: "image"; url: string }
  | { kind: "file"; url: string; name: string; mediaType: string; inline: boolean };

/** A message's text and attachments. Text files go as text, which every model reads. */
export function toInputParts(content: string, attachments: readonly Attachment[], withBinary: boolean): InputPart[] {
  const parts = attachments.map((attachment) => toPart(attachment, withBinary));
  return content.trim() ? [{ kind: "text", text: content }, ...parts] : parts;
}

/** Tells the model of a file that it cannot be given. */
export function unreadable({ name, mediaType, url }: Attachment): string {
  const address = isInline(url) ? "" : ` at ${url}`;
  return asData(`[Attached, but not readable here: ${name ?? "a file"} (${mediaType})${address}]`);
}

/** Whether the file is sent as text, and so counted as text. */
export function isText({ mediaType, url }: Attachment): boolean {
  return isInline(url) && TEXTUAL.test(mediaType);
}

export function isImage({ mediaType }: Attachment): boolean {
  return /^image\//i.test(mediaType);
}

/** The file's text as the model reads it. There is none if it is not sent as text, or does not decode. */
export function attachmentText(attachment: Attachment): string | undefined {
  const text = isText(attachment) ? decodeText(attachment.url) : undefined;
  return text && asData(text);
}

function toPart(attachment: Attachment, withBinary: boolean): InputPart {
  const { mediaType, url } = attachment;
  const inline = isInline(url);
  // Providers tell a file's type from its name.
  const name = asData(attachment.name || `attachment.${/\/(\w+)/.exec(mediaType)?.[1] ?? "bin"}`);
  if (isText(attachment)) {
    const text = attachmentText(attachment);
    return { kind: "text", text: text === undefined ? unreadable(attachment) : `[Attached: ${name}]\n${text}` };
  }
  if (!withBinary) return { kind: "text", text: unreadable(attachment) };
  return isImage(attachment) ? { kind: "image", url } : { kind: "file", url, name, mediaType, inline };
}

export function isInline(url: string): boolean {
  return /^data:/i.test(url);
}

function decodeText(dataURL: string): string | undefined {
  const comma = dataURL.indexOf(",");
  const payload = dataURL.slice(comma + 1);
  try {
    if (!/;base64$/i.test(dataURL.slice(0, comma))) return decodeURIComponent(payload);
    const binary = atob(payload);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
    return new TextDecoder().decode(bytes);
  } catch {
    return undefined;
  }
}
