// Stock frontends post their whole history, files and all. This keeps the end of it, as its text goes by.

import { TurnlogError } from "../common/error.ts";
import type { HttpLimits } from "../common/limits.ts";
import { bodyTooLarge, NOT_KEPT } from "../protocols/posted.ts";

const NOT_KEPT_TEXT = JSON.stringify(NOT_KEPT);
const MESSAGES_KEY = /[{,]\s*"messages"\s*:\s*\[$/;
const KEY_CHARS = 200;
/** A string may be let go if it takes this share of `maxBodyBytes`. */
const LONG_SHARE = 1 / 64;

/** Where the string that opens at `start` closes: at the first quote after an even number of backslashes. */
export function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start + 1); quote !== -1; quote = text.indexOf('"', quote + 1)) {
    if (!isEscaped(text, quote)) return quote;
  }
  return text.length;
}

function isEscaped(text: string, at: number): boolean {
  let backslashes = 0;
  while (text[at - backslashes - 1] === "\\") backslashes++;
  return backslashes % 2 === 1;
}

/**
 * Takes a JSON object's text in pieces, and gives it back with only the last items of its `messages`. Where those are
 * still over `maxBodyBytes`, their long strings become `NOT_KEPT`, oldest first. So does a message that has none to
 * lose. It parses nothing, so what is dropped is never checked, and never takes more memory than its text.
 */
export class HistoryTail {
  readonly #count: number;
  readonly #limits: HttpLimits;
  /** The text up to the first message, once that is reached. */
  #head: string | undefined;
  #inMessages = false;
  readonly #kept: string[] = [];
  #keptChars = 0;
  /** How many of the oldest that are kept have lost their long strings. */
  #shortened = 0;
  #messages = 0;
  /** The head, the message or the rest that is being read. */
  #text = "";
  #skips: "string" | "message" | undefined;
  #depth = 0;
  #inString = false;
  /** A backslash at the end of a piece waits for what it escapes. */
  #held = "";

  constructor(count: number, limits: HttpLimits) {
    this.#count = count;
    this.#limits = limits;
  }

  write(given: string): void {
    const whole = this.#held + given;
    this.#held = isEscaped(whole, whole.length) ? "\\" : "";
    const piece = this.#held ? whole.slice(0, -1) : whole;
    let from = 0;
    const take = (to: number): void => {
      if (!this.#skips) this.#text += piece.slice(from, to);
      from = to;
    };
    for (let at = 0; at < piece.length; at++) {
      if (this.#inString) {
        at = endOfString(piece, at - 1);
        this.#inString = at === piece.length;
        if (this.#inString || this.#skips !== "string") continue;
        this.#skips = undefined;
        from = at + 1;
        continue;
      }
      const char = piece[at];
      if (char === '"') this.#inString = true;
      else if (char === "[" || char === "{") this.#depth++;
      else if (char === "]" || char === "}") this.#depth--;
      if (this.#inMessages && (this.#depth < 2 || (char === "," && this.#depth === 2))) {
        take(at);
        this.#endMessage();
        this.#inMessages = char === ",";
        if (this.#inMessages) from++;
      } else if (char === "[" && this.#depth === 2 && this.#head === undefined) {
        const recent = piece.slice(Math.max(from, at - KEY_CHARS), at + 1);
        if (!MESSAGES_KEY.test(at - from < KEY_CHARS ? this.#text.slice(-KEY_CHARS) + recent : recent)) {
          this.#countItem();
          continue;
        }
        take(at + 1);
        [this.#head, this.#text, this.#inMessages] = [this.#text, "", true];
      }
    }
    take(piece.length);
    if (this.#text.length <= this.#limits.maxBodyBytes) return;
    if (!this.#inMessages) throw bodyTooLarge(this.#limits);
    this.#shortenMessage();
  }

  end(): string {
    const rest = this.#text + this.#held;
    const around = (this.#head?.length ?? 0) + rest.length;
    this.#fit(this.#limits.maxBodyBytes - around);
    return `${this.#head ?? ""}${this.#kept.join()}${rest}`;
  }

  #shortenMessage(): void {
    const { text, isCutOpen } = this.#withoutLongStrings(this.#text);
    const isHopeless = text.length > this.#limits.maxBodyBytes / 2;
    this.#text = isHopeless ? NOT_KEPT_TEXT : text;
    this.#skips = isHopeless ? "message" : isCutOpen ? "string" : undefined;
  }

  #endMessage(): void {
    this.#countItem();
    this.#kept.push(this.#text);
    this.#keptChars += this.#text.length + 1;
    [this.#text, this.#skips] = ["", undefined];
    if (this.#kept.length > this.#count) this.#dropOldest();
    this.#fit(this.#limits.maxBodyBytes);
  }

  #countItem(): void {
    const { maxJsonNodes } = this.#limits;
    if (++this.#messages > maxJsonNodes)
      throw new TurnlogError("too_large", `The body has more values than maxJsonNodes (${maxJsonNodes}).`);
  }

  #fit(maxChars: number): void {
    const kept = this.#kept;
    while (this.#keptChars > maxChars && kept.length > 0) {
      const oldest = kept[this.#shortened];
      if (oldest !== undefined && (this.#shortened < kept.length - 1 || oldest.length >= maxChars)) {
        const { text } = this.#withoutLongStrings(oldest);
        kept[this.#shortened++] = text;
        this.#keptChars += text.length - oldest.length;
      } else if (kept.length > 1) this.#dropOldest();
      else {
        kept[0] = NOT_KEPT_TEXT;
        this.#keptChars = NOT_KEPT_TEXT.length + 1;
        return;
      }
    }
  }

  #dropOldest(): void {
    this.#keptChars -= (this.#kept.shift()?.length ?? 0) + 1;
    this.#shortened = Math.max(0, this.#shortened - 1);
  }

  /** `isCutOpen` says that the text ended inside a string that has gone. */
  #withoutLongStrings(text: string): { text: string; isCutOpen: boolean } {
    const long = Math.max(this.#limits.maxBodyBytes * LONG_SHARE, NOT_KEPT_TEXT.length);
    const parts: string[] = [];
    let from = 0;
    for (let start = text.indexOf('"'); start !== -1; ) {
      const end = endOfString(text, start);
      if (end - start > long) {
        parts.push(text.slice(from, start), NOT_KEPT_TEXT);
        from = end + 1;
      }
      start = text.indexOf('"', end + 1);
    }
    // Joining copies, where a slice would keep all of the text in memory.
    return { text: [...parts, text.slice(from)].join(""), isCutOpen: from > text.length };
  }
}
