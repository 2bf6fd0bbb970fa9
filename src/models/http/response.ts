// A response's body as text, and that text as server-sent events.

import { createParser, type EventSourceMessage } from "eventsource-parser";
import { type ByteReader, byteReader } from "../bytes.ts";
import { runaway } from "../reply-stream.ts";

const READ_BYTES = 32 * 1024;

/** A response's body, read as text. It never rejects: a broken connection ends it, and is kept in `failure`. */
export class BodyText {
  failure: unknown;
  readonly #decoder = new TextDecoder();
  readonly #reader: ByteReader;

  constructor(response: Response) {
    this.#reader = byteReader(response.body ?? new Blob([]).stream(), READ_BYTES);
  }

  /** The next piece, or nothing at the end. */
  async next(): Promise<string | undefined> {
    try {
      const result = await this.#reader.read();
      return result.done ? undefined : this.#decoder.decode(result.value, { stream: true });
    } catch (error) {
      this.failure = error;
      return undefined;
    }
  }

  /** The start of the body: all of it, or a little over `maxChars`. */
  async start(maxChars: number): Promise<string> {
    let text = "";
    while (text.length < maxChars) {
      const piece = await this.next();
      if (piece === undefined) break;
      text += piece;
    }
    return text;
  }

  /** Closes the connection, and ends a `next` that is waiting. */
  cancel(): void {
    this.#reader.cancel();
  }
}

const MAX_FRAME_CHARS = 8 * 1024 * 1024;

/** Splits a body into server-sent events. */
export class Frames {
  /** The whole body, for as long as it has held no event: a 200 may be plain JSON or a web page. */
  unframed: string | undefined = "";
  #ready: EventSourceMessage[] = [];
  #partialLine = "";
  #charsSinceEvent = 0;
  readonly #parser = createParser({
    onEvent: (event) => this.#ready.push(event),
    // Some servers report an error in a field of their own, `error:`.
    onError: ({ field, value }) => {
      if (field === "error" && value) this.#ready.push({ event: "error", data: value });
    },
  });

  /** The events that `text` completes. */
  feed(text: string): EventSourceMessage[] {
    // The parser forgets a field that it does not know, unless it gets the line whole.
    const end = text.lastIndexOf("\n") + 1 || text.lastIndexOf("\r") + 1;
    if (end > 0) {
      this.#parser.feed(this.#partialLine + text.slice(0, end));
      this.#partialLine = "";
    }
    this.#partialLine += text.slice(end);

    const ready = this.#ready;
    if (ready.length > 0) {
      this.#ready = [];
      this.#charsSinceEvent = 0;
      this.unframed = undefined;
      return ready;
    }
    if (this.unframed !== undefined) this.unframed += text;
    this.#charsSinceEvent += text.length;
    if (this.#charsSinceEvent > MAX_FRAME_CHARS) throw runaway();
    return [];
  }

  /** The last event, where the body ends without the blank line after it. */
  end(): EventSourceMessage[] {
    return this.feed("\n\n");
  }
}
