import type { Model, ModelDelta } from "./model.ts";

const OPEN = "<think>";
const CLOSE = "</think>";

/**
 * Turns the `<think>` blocks at the start of a reply's text into reasoning. Later in the text, the tag is plain text.
 */
export class ThinkSplitter {
  #state: "before" | "inside" | "text";
  /** The server's chat template has written the opening tag, so the text starts inside a block. */
  #implied: boolean;
  /** Buffered whitespace. It belongs to the text unless a tag follows. */
  #space = "";
  /** Buffered text that may be the start of a tag. */
  #held = "";
  /** Whether a tag was just read. Whitespace right after a tag is dropped. */
  #afterTag = false;
  #part: number | undefined;

  constructor(thinkTag: Model["thinkTag"]) {
    this.#state = thinkTag === "ignored" ? "text" : "before";
    this.#implied = thinkTag === "implied";
  }

  /** Returns the deltas that replace `delta`, or `undefined` if `delta` passes through unchanged. */
  split(delta: ModelDelta): ModelDelta[] | undefined {
    if (this.#state === "text") return undefined;
    if (delta.kind === "toolCall") return [...this.flush(), delta];
    if (delta.kind === "reasoning") {
      // The server separates the reasoning itself, so the text does not start inside a block.
      this.#implied &&= delta.content === "";
      return undefined;
    }
    const deltas = delta.part === this.#part ? [] : this.flush();
    this.#part = delta.part;
    let text: string | undefined = this.#held + delta.content;
    this.#held = "";
    while (text) text = this.#state === "inside" ? this.#readInside(text, deltas) : this.#readBefore(text, deltas);
    return deltas;
  }

  /** Returns the text that was buffered for a tag that never came. */
  flush(): ModelDelta[] {
    const content = this.#space + this.#held;
    this.#space = this.#held = "";
    return content ? [this.#delta(this.#state === "inside" ? "reasoning" : "text", content)] : [];
  }

  /** This method and `#readInside` each read up to the next tag, and return the text after it. */
  #readBefore(text: string, deltas: ModelDelta[]): string | undefined {
    const start = text.trimStart();
    if (!this.#afterTag) this.#space += text.slice(0, text.length - start.length);
    const opens = start.startsWith(OPEN);
    if (!opens && OPEN.startsWith(start)) this.#held = start;
    else if (opens || this.#implied) {
      this.#state = "inside";
      this.#space = "";
      this.#implied = false;
      this.#afterTag = true;
      return opens ? start.slice(OPEN.length) : start;
    } else {
      this.#state = "text";
      this.#held = start;
      deltas.push(...this.flush());
    }
    return undefined;
  }

  #readInside(given: string, deltas: ModelDelta[]): string | undefined {
    const text = this.#afterTag ? given.trimStart() : given;
    const close = text.indexOf(CLOSE);
    const tag = text.lastIndexOf("<");
    if (close < 0 && tag >= 0 && CLOSE.startsWith(text.slice(tag))) this.#held = text.slice(tag);
    const content = text.slice(0, close < 0 ? text.length - this.#held.length : close);
    if (content) deltas.push(this.#delta("reasoning", content));
    this.#afterTag = close >= 0 || (this.#afterTag && !content);
    if (close < 0) return undefined;
    this.#state = "before";
    return text.slice(close + CLOSE.length);
  }

  #delta(kind: "text" | "reasoning", content: string): ModelDelta {
    return this.#part === undefined ? { kind, content } : { kind, content, part: this.#part };
  }
}
