// Finding a text in a string, however it is escaped or cut off, and putting the placeholder in its place.

import { parseJson } from "../../common/json.ts";
import { REDACTED } from "../../kernel/events/redaction.ts";

/** How a string may have been cut without a mark: at its end or, like the excerpts that `readBack` gives, anywhere. */
export type Cut = "end" | "excerpts";

/** An occurrence. If it is the whole text, `escapes` says how often that is JSON-escaped there. */
export interface Match {
  start: number;
  end: number;
  escapes?: number;
}

/** JSON inside a result, inside a job's message, inside an event, and one to spare. */
const MAX_ESCAPES = 4;
/** What is left of a text that was cut off counts from this length on. */
const MIN_PIECE_CHARS = 4;

const ESCAPE = /\\(?:["\\/bfnrt]|u[\da-fA-F]{4})/g;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[-\d][\d.eE+-]*/g;
/** What follows a cut, which may have fallen inside an escape. */
const AFTER_CUT = {
  marked: /\\*(?:(?<=\\)u[\da-f]{0,3})?\n\[cut: \d+ characters in all\]/iy,
  end: /\\*(?:(?<=\\)u[\da-f]{0,3})?(?:\n\[cut: |$)/iy,
  excerpts: /\\*(?:(?<=\\)u[\da-f]{0,3})?(?:\n\[cut: |"|$)/iy,
};

/** Takes off one level of JSON's escapes, in whichever style they were written. */
export function unescaped(string: string): string {
  return string.replace(ESCAPE, (sequence) => JSON.parse(`"${sequence}"`));
}

export class TextMatcher {
  readonly text: string;
  /** As it stands in a web address, if that differs. */
  readonly #encoded: string | undefined;

  constructor(text: string) {
    this.text = text;
    const encoded = encodeURIComponent(text);
    this.#encoded = encoded === text ? undefined : encoded;
  }

  /** The occurrences, in no order. They may overlap. */
  *matches(string: string, cut?: Cut, escapes = 0): Generator<Match> {
    for (const { start, end } of piecesOf(this.text, string, cut))
      yield { start, end, escapes: end - start === this.text.length ? escapes : undefined };
    if (this.#encoded) yield* piecesOf(this.#encoded, string, cut);
    const inner = escapes < MAX_ESCAPES && string.includes("\\") ? unescaped(string) : string;
    if (inner.length === string.length) return;
    let offsets: Uint32Array | undefined;
    for (const match of this.matches(inner, cut, escapes + 1)) {
      offsets ??= offsetsBeforeUnescaping(string, inner.length);
      yield { ...match, start: offsets[match.start] ?? 0, end: offsets[match.end] ?? 0 };
    }
  }

  isIn(string: string, cut?: Cut): boolean {
    return !this.matches(string, cut).next().done;
  }

  /** In a string that is JSON, the text goes from each value by itself, so that the rest still parses. */
  redact(string: string, cut?: Cut): string {
    if (!this.isIn(string, cut)) return string;
    const isJson = /^\s*[[{]/.test(string) && parseJson(string) !== undefined;
    return this.#replace(isJson ? string.replace(JSON_TOKEN, (token) => this.#redactToken(token)) : string, cut);
  }

  #redactToken(token: string): string {
    if (!this.isIn(token)) return token;
    return JSON.stringify(token.startsWith('"') ? this.redact(JSON.parse(token)) : REDACTED);
  }

  #replace(string: string, cut: Cut | undefined): string {
    let [replaced, done] = ["", 0];
    for (const { start, end } of [...this.matches(string, cut)].sort((a, b) => a.start - b.start)) {
      if (start >= done) replaced += string.slice(done, start) + REDACTED;
      done = Math.max(done, end);
    }
    return replaced + string.slice(done);
  }
}

/** Where `text` stands in `string` letter for letter: whole, or as much of it as a cut has left. */
function* piecesOf(text: string, string: string, cut: Cut | undefined): Generator<Match> {
  for (let start = string.indexOf(text); start >= 0; start = string.indexOf(text, start + text.length))
    yield { start, end: start + text.length };
  if (!cut && !string.includes("\n[cut: ")) return;
  const [head, tail] = [text.slice(0, MIN_PIECE_CHARS), text.slice(-MIN_PIECE_CHARS)];
  const afterCut = AFTER_CUT[cut ?? "marked"];
  for (let start = string.indexOf(head); start >= 0; start = string.indexOf(head, start + 1)) {
    let end = start;
    while (end - start < text.length && string[end] === text[end - start]) end++;
    // The text's own next character may be the line break that the mark begins with.
    if (string.startsWith("\n[cut: ", end - 1)) end--;
    afterCut.lastIndex = end;
    if (end - start < text.length && afterCut.test(string)) yield { start, end };
  }
  if (cut !== "excerpts") return;
  for (let at = string.indexOf(tail); at >= 0; at = string.indexOf(tail, at + 1)) {
    const end = at + tail.length;
    let start = at;
    while (end - start < text.length && start > 0 && string[start - 1] === text.at(start - 1 - end)) start--;
    if (/["\n]/.test(string[start - 1] ?? "\n")) yield { start, end };
  }
}

/** For each offset in `unescaped(string)`, which has `length` characters, the same place in `string`. */
function offsetsBeforeUnescaping(string: string, length: number): Uint32Array {
  const offsets = new Uint32Array(length + 1);
  let [inner, outer] = [0, 0];
  for (const { index, 0: sequence } of string.matchAll(ESCAPE)) {
    while (outer <= index) offsets[inner++] = outer++;
    outer = index + sequence.length;
  }
  while (inner <= length) offsets[inner++] = outer++;
  return offsets;
}
