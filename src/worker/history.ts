// Standard chat frontends post their whole history, including files. This file keeps only the last messages of such a
// body while it streams in.

import { describeLimit } from "../common/amounts.ts";
import { TurnlogError } from "../common/error.ts";
import type { HttpLimits } from "../common/limits.ts";
import { bodyTooLarge, NOT_KEPT } from "../protocols/posted.ts";

const NOT_KEPT_TEXT = JSON.stringify(NOT_KEPT);
const MESSAGES_KEY = /[{,]\s*"messages"\s*:\s*\[$/;
const KEY_CHARS = 200;
/** A string may be dropped if it is longer than this fraction of `maxBodyBytes`. */
const LONG_SHARE = 1 / 64;

/**
 * The index of the quote that closes the string that opens at `start`, or `text.length` if the string does not close.
 */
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
 * Takes a JSON object's text in chunks, and returns it with only the last items of its `messages` array. If those still
 * exceed `maxBodyBytes`, their long strings are replaced with `NOT_KEPT`, oldest first. A message that is too large
 * even without long strings is replaced as a whole. Nothing is parsed, so dropped text is never validated and never
 * takes more memory than its characters.
 */
export class HistoryTail {
  readonly #count: number;
  readonly #limits: HttpLimits;
  /** The text before the first message, once that message is reached. */
  #head: string | undefined;
  #inMessages = false;
  readonly #kept: string[] = [];
  #keptChars = 0;
  /** How many of the kept messages, counted from the oldest, have had their long strings replaced. */
  #shortened = 0;
  #messages = 0;
  /** The text that is being read: the head, one message, or whatever follows the messages. */
  #text = "";
  #skipping: "string" | "message" | undefined;
  #depth = 0;
  #inString = false;
  /** A backslash at the end of a chunk, kept until the character that it escapes arrives. */
  #pendingBackslash = "";

  constructor(count: number, limits: HttpLimits) {
    this.#count = count;
    this.#limits = limits;
  }

  write(given: string): void {
    const whole = this.#pendingBackslash + given;
    this.#pendingBackslash = isEscaped(whole, whole.length) ? "\\" : "";
    const piece = this.#pendingBackslash ? whole.slice(0, -1) : whole;
    let from = 0;
    const take = (to: number): void => {
      if (!this.#skipping) this.#text += piece.slice(from, to);
      from = to;
    };
    for (let at = 0; at < piece.length; at++) {
      if (this.#inString) {
        at = endOfString(piece, at - 1);
        this.#inString = at === piece.length;
        if (this.#inString || this.#skipping !== "string") continue;
        this.#skipping = undefined;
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
    const rest = this.#text + this.#pendingBackslash;
    const around = (this.#head?.length ?? 0) + rest.length;
    this.#fit(this.#limits.maxBodyBytes - around);
    return `${this.#head ?? ""}${this.#kept.join()}${rest}`;
  }

  #shortenMessage(): void {
    const { text, endsInString } = this.#withoutLongStrings(this.#text);
    const isStillTooLarge = text.length > this.#limits.maxBodyBytes / 2;
    this.#text = isStillTooLarge ? NOT_KEPT_TEXT : text;
    this.#skipping = isStillTooLarge ? "message" : endsInString ? "string" : undefined;
  }

  #endMessage(): void {
    this.#countItem();
    this.#kept.push(this.#text);
    this.#keptChars += this.#text.length + 1;
    [this.#text, this.#skipping] = ["", undefined];
    if (this.#kept.length > this.#count) this.#dropOldest();
    this.#fit(this.#limits.maxBodyBytes);
  }

  #countItem(): void {
    const { maxJsonNodes } = this.#limits;
    if (++this.#messages > maxJsonNodes)
      throw new TurnlogError(
        "too_large",
        `The request has more than ${describeLimit("maxJsonNodes", maxJsonNodes, "values")}.`,
      );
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

  /**
   * Replaces long strings with `NOT_KEPT`. `endsInString` says that the text ended inside a string that was replaced.
   */
  #withoutLongStrings(text: string): { text: string; endsInString: boolean } {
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
    // `join` copies the text. A slice would keep the whole original string in memory.
    return { text: [...parts, text.slice(from)].join(""), endsInString: from > text.length };
  }
}
