const READ_BYTES = 32 * 1024;
const STREAMING = { stream: true };

/** A response's body, read as text. It never rejects: a broken connection ends it, and is kept in `failure`. */
export class BodyText {
  failure: unknown;
  readonly #decoder = new TextDecoder();
  readonly #read: () => Promise<ReadableStreamReadResult<Uint8Array>>;
  readonly #reader: { cancel(): Promise<void> };

  constructor(response: Response) {
    const body = response.body ?? new Blob([]).stream();
    try {
      // Reading into one buffer takes all that has arrived at once, and on workerd allocates nothing.
      const reader = body.getReader({ mode: "byob" });
      let buffer = new ArrayBuffer(READ_BYTES);
      this.#reader = reader;
      this.#read = async () => {
        const result = await reader.read(new Uint8Array(buffer));
        if (result.value) buffer = result.value.buffer;
        return result;
      };
    } catch {
      // A custom `fetch` may give a stream that is not a byte stream.
      const reader = body.getReader();
      this.#reader = reader;
      this.#read = () => reader.read();
    }
  }

  /** The next piece, or nothing at the end. */
  async next(): Promise<string | undefined> {
    try {
      const result = await this.#read();
      return result.done ? undefined : this.#decoder.decode(result.value, STREAMING);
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
    this.#reader.cancel().catch(() => {});
  }
}
