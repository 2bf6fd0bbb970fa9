// Reads a response's body as text, and parses that text as server-sent events.

import { createParser, type EventSourceMessage } from "eventsource-parser";
import { type ByteReader, byteReader } from "../bytes.ts";
import { runaway } from "../reply-stream.ts";

/** A read returns one HTTP chunk at most, which is usually one event, and the runtime allocates this much for each. */
const READ_BYTES = 4 * 1024;

/** Reads a response's body as text. It never rejects: a broken connection ends the text, and sets `failure`. */
export class BodyText {
  failure: unknown;
  readonly #decoder = new TextDecoder();
  readonly #reader: ByteReader;

  constructor(response: Response) {
    this.#reader = byteReader(response.body ?? new Blob([]).stream(), READ_BYTES);
  }

  /** The next chunk of text, or `undefined` at the end. */
  async next(): Promise<string | undefined> {
    try {
      const result = await this.#reader.read();
      return result.done ? undefined : this.#decoder.decode(result.value, { stream: true });
    } catch (error) {
      this.failure = error;
      return undefined;
    }
  }

  /** Reads until the body ends or at least `maxChars` have been read. */
  async start(maxChars: number): Promise<string> {
    let text = "";
    while (text.length < maxChars) {
      const piece = await this.next();
      if (piece === undefined) break;
      text += piece;
    }
    return text;
  }

  /** Closes the connection, which also ends a pending `next`. */
  cancel(): void {
    this.#reader.cancel();
  }
}

const MAX_FRAME_CHARS = 8 * 1024 * 1024;

/** Splits a body into server-sent events. */
export class Frames {
  /** The whole body, kept until the first event arrives, because a 200 response may be plain JSON or a web page. */
  unframed: string | undefined = "";
  #ready: EventSourceMessage[] = [];
  #partialLine = "";
  #charsSinceEvent = 0;
  readonly #parser = createParser({
    onEvent: (event) => this.#ready.push(event),
    // Some servers report an error in a nonstandard `error:` field.
    onError: ({ field, value }) => {
      if (field === "error" && value) this.#ready.push({ event: "error", data: value });
    },
  });

  /** Parses more text, and returns the events that it completes. */
  feed(text: string): EventSourceMessage[] {
    // The parser reports an unknown field only if it receives the whole line at once.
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

  /** Returns the last event, if the body ended without the blank line that should follow it. */
  end(): EventSourceMessage[] {
    return this.feed("\n\n");
  }
}
