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
  return content ? [{ kind: "text", text: content }, ...parts] : parts;
}

/** Tells the model of a file that it cannot be given. */
export function unreadable({ name, mediaType, url }: Attachment): string {
  const address = isInline(url) ? "" : ` at ${url}`;
  return `[Attached, but not readable here: ${name ?? "a file"} (${mediaType})${address}]`;
}

function toPart(attachment: Attachment, withBinary: boolean): InputPart {
  const { mediaType, url } = attachment;
  const inline = isInline(url);
  // Providers tell a file's type from its name.
  const name = attachment.name || `attachment.${/\/(\w+)/.exec(mediaType)?.[1] ?? "bin"}`;
  if (inline && TEXTUAL.test(mediaType)) {
    const text = decodeText(url);
    return { kind: "text", text: text === undefined ? unreadable(attachment) : `[Attached: ${name}]\n${text}` };
  }
  if (!withBinary) return { kind: "text", text: unreadable(attachment) };
  return /^image\//i.test(mediaType) ? { kind: "image", url } : { kind: "file", url, name, mediaType, inline };
}

/** The text of a file that is sent as text. */
export function attachmentText({ mediaType, url }: Attachment): string | undefined {
  return isInline(url) && TEXTUAL.test(mediaType) ? decodeText(url) : undefined;
}

function isInline(url: string): boolean {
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
