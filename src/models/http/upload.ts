// Streams stored files into a request's body, at the placeholders in its JSON.

import { toBase64 } from "@exodus/bytes/base64.js";
import { type Attachment, attachmentsOf, isStored } from "../../kernel/events/values.ts";
import { fileAsText, isText } from "../attachments.ts";
import { base64Length } from "../bytes.ts";
import { blocksOf, readText } from "../files.ts";
import { memoize } from "../memoize.ts";
import type { ModelRequest } from "../model.ts";
import { toWireJson } from "../wire.ts";

/** A request body that is produced while it is being sent. */
export interface StreamedBody {
  stream: ReadableStream<Uint8Array>;
  bytes: number;
}

/** A stretch of the JSON, or a file to send as base64. */
type Piece = Uint8Array | Attachment;

const encoder = new TextEncoder();

/** The placeholder for a stored file's text or base64. It is random and never sent, so no message can imitate it. */
export const placeholderOf: (file: Attachment) => string = memoize(() => crypto.randomUUID());

/** The stored files of one request. `signal` aborts with a `FileError` if a file fails while it is being sent. */
export class Upload {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;
  readonly #request: ModelRequest;

  constructor(request: ModelRequest) {
    this.#request = request;
  }

  /**
   * Replaces the placeholders in `json`. Text files are read immediately, because their length as JSON is needed in
   * advance. If there are no binary files, the result is a string.
   */
  async body(json: string): Promise<string | StreamedBody> {
    const pieces: Piece[] = [];
    let text = "";
    let from = 0;
    for (const file of this.#request.messages.flatMap(attachmentsOf).filter(isStored)) {
      const placeholder = placeholderOf(file);
      const at = json.indexOf(placeholder, from);
      if (at < 0) continue;
      text += json.slice(from, at);
      from = at + placeholder.length;
      if (isText(file)) {
        text += toWireJson(fileAsText(file, await readText(file, this.#request.openFile, this.signal))).slice(1, -1);
      } else {
        pieces.push(encoder.encode(text), file);
        text = "";
      }
    }
    text += json.slice(from);
    return pieces.length > 0 ? this.#streamed([...pieces, encoder.encode(text)]) : text;
  }

  /** Closes the file that is open, if any. */
  close(reason?: unknown): void {
    this.#controller.abort(reason);
  }

  #streamed(pieces: Piece[]): StreamedBody {
    const bytes = pieces.reduce(
      (sum, piece) => sum + ("url" in piece ? base64Length(piece.size ?? 0) : piece.length),
      0,
    );
    const chunks = this.#chunks(pieces);
    const source = {
      // workerd ignores a Content-Length header for a stream, and uses this property instead.
      expectedLength: bytes,
      pull: async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
        const { done, value } = await chunks.next();
        if (done) controller.close();
        else controller.enqueue(value);
      },
    };
    return { stream: new ReadableStream(source, { highWaterMark: 0 }), bytes };
  }

  async *#chunks(pieces: Piece[]): AsyncGenerator<Uint8Array, void> {
    try {
      // Each piece is removed from the list, so that its memory is freed once it is sent.
      for (let piece = pieces.shift(); piece; piece = pieces.shift()) {
        if ("url" in piece) {
          const blocks = blocksOf(piece, this.#request.openFile, this.signal);
          for await (const block of blocks) yield encoder.encode(toBase64(block));
        } else yield piece;
      }
    } catch (error) {
      this.close(error);
      throw error;
    }
  }
}
