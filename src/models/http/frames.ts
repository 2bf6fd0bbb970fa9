import { createParser, type EventSourceMessage } from "eventsource-parser";
import { runaway } from "./reply.ts";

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
    onError: ({ field, value }) => {
      if (field === "error" && value) this.#ready.push({ event: "error", data: value });
    },
  });

  /** The events that `text` completes. */
  feed(text: string): EventSourceMessage[] {
    // The parser forgets a field that it does not know, such as `error:`, unless it gets the line whole.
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
