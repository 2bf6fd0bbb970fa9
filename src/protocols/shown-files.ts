// Stock frontends cannot send a token with an `<img>`, so they get a file's bytes in place of its address.

import { toBase64 } from "@exodus/bytes/base64.js";
import { ignoring, TurnlogError } from "../common/error.ts";
import { MAX_INLINE_BYTES } from "../common/limits.ts";
import { type Attachment, isStored } from "../kernel/events/values.ts";
import { toDataURL } from "../models/attachments.ts";
import { blocksOf } from "../models/files.ts";
import type { Attached, ConversationPort } from "./port.ts";
import { type Parameter, parameter, type RouteRequest } from "./route.ts";

export const FILES: Parameter = parameter("files", "`links` gives files' addresses in place of their bytes.", {
  schema: { enum: ["links", "inline"] },
});

export function wantsLinks({ http }: Pick<RouteRequest, "http">): boolean {
  const given = http.query("files") || "inline";
  if (given !== "links" && given !== "inline")
    throw new TurnlogError("invalid_request", "files: expected links or inline.");
  return given === "links";
}

/** Returns the attachments of a message or a result in the form that a frontend gets. */
export type ShowFiles = (holder: Attached) => Attachment[];

/**
 * The files of one response. The response's text has a placeholder for each file's base64, which `expand` replaces from
 * the file store as the client reads. User text cannot imitate a placeholder, because its marker is random and never
 * sent.
 */
export class ShownFiles {
  readonly #conversation: ConversationPort;
  readonly #links: boolean;
  #mark: string | undefined;

  constructor(conversation: ConversationPort, links = false) {
    this.#conversation = conversation;
    this.#links = links;
  }

  /**
   * Returns the function for one event, or for one page that is read newest first. Once `MAX_INLINE_BYTES` is used up,
   * files stay links.
   */
  page(): ShowFiles {
    let room = this.#links ? 0 : MAX_INLINE_BYTES;
    return (holder) =>
      (this.#conversation.linked(holder).attachments ?? []).map((file) => {
        const { size = Infinity, url } = file;
        if (!isStored(file) || size > room) return file;
        room -= size;
        this.#mark ??= crypto.randomUUID();
        // The address is encoded, because it may contain characters that JSON would escape.
        return { ...file, url: toDataURL(file, `${this.#mark}${size} ${encodeURIComponent(url)}${this.#mark}`) };
      });
  }

  /** Streams the text with its placeholders replaced. Returns nothing if the text has no placeholder. */
  readonly expand = (text: string): AsyncIterable<string> | undefined =>
    this.#mark !== undefined && text.includes(this.#mark) ? this.#pieces(text.split(this.#mark)) : undefined;

  /** A response for a complete text, with its placeholders replaced. */
  respond(text: string, headers: Record<string, string>): Response {
    const pieces = this.expand(text);
    return pieces ? this.#conversation.respond(pieces, headers) : new Response(text, { headers });
  }

  async *#pieces(parts: string[]): AsyncGenerator<string> {
    for (const [index, part] of parts.entries()) {
      if (index % 2 === 0) yield part;
      else yield* this.#base64(part);
    }
  }

  async *#base64(placeholder: string): AsyncGenerator<string> {
    const [size, address = ""] = placeholder.split(" ");
    const file = { mediaType: "", url: decodeURIComponent(address), size: Number(size) };
    // A file that is missing from the store is sent empty, so that the rest of the history can still be read.
    const opened = await this.#conversation.openFile(file.url).catch(ignoring("not_found"));
    if (opened) for await (const block of blocksOf(file, async () => opened.body)) yield toBase64(block);
  }
}
