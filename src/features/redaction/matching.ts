// Finds a text in a string, however the text is escaped or cut off, and replaces it with the placeholder.

import { parseJson } from "../../common/json.ts";
import { REDACTED } from "../../kernel/events/redaction.ts";

/** How a string may have been cut without a mark: at its end or, like the excerpts that `readBack` gives, anywhere. */
export type Cut = "end" | "excerpts";

/** One occurrence. `escapes` is set if removing that many levels of JSON escapes from the range gives exactly the text. */
export interface Match {
  start: number;
  end: number;
  escapes?: number;
}

/** JSON inside a result, inside a job's message, inside an event, and one level to spare. */
const MAX_ENCODING_DEPTH = 4;
/** The remainder of a text that was cut off counts as an occurrence if it has at least this many characters. */
const MIN_PIECE_CHARS = 4;

/** A way of escaping characters. `sequence` matches one escaped character. */
interface Encoding {
  sequence: RegExp;
  decode(sequence: string): string;
}

const JSON_ENCODING: Encoding = {
  sequence: /\\(?:["\\/bfnrt]|u[\da-fA-F]{4})/g,
  decode: (sequence) => JSON.parse(`"${sequence}"`),
};

/** Encoders disagree on which characters to escape, so the string is decoded, rather than the text encoded. */
const PERCENT_ENCODING: Encoding = {
  sequence: /%[0-7][\da-f]|%[cd][\da-f]%[89ab][\da-f]|%e[\da-f](?:%[89ab][\da-f]){2}|%f[0-4](?:%[89ab][\da-f]){3}/gi,
  decode(sequence) {
    try {
      return decodeURIComponent(sequence);
    } catch {
      // The bytes are not valid UTF-8.
      return sequence;
    }
  },
};

const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[-\d][\d.eE+-]*/g;
/** What is left of an escape sequence when a cut falls inside it. */
const PARTIAL_ESCAPE = String.raw`\\*(?:(?<=\\)u[\da-f]{0,3})?(?:%[\da-f]{0,2}){0,4}`;
/** What follows the last whole character before a cut. */
const AFTER_CUT = {
  marked: new RegExp(String.raw`${PARTIAL_ESCAPE}\n\[cut: \d+ characters in all\]`, "iy"),
  end: new RegExp(String.raw`${PARTIAL_ESCAPE}(?:\n\[cut: |$)`, "iy"),
  excerpts: new RegExp(String.raw`${PARTIAL_ESCAPE}(?:\n\[cut: |"|$)`, "iy"),
};

/** Removes one level of JSON escapes, in whichever style they were written. */
export function unescaped(string: string): string {
  return decoded(string, JSON_ENCODING);
}

function decoded(string: string, { sequence, decode }: Encoding): string {
  return string.replace(sequence, decode);
}

export class TextMatcher {
  readonly text: string;
  /** The text as a form writes it, with `+` for each space, and as a notice quotes it, with `&lt;` for each `<`. */
  readonly #otherSpellings: string[];
  readonly #encodings: Encoding[];

  constructor(text: string) {
    this.text = text;
    const spellings = [text.replaceAll(" ", "+"), text.replace(/[<＜﹤]/g, "&lt;")];
    this.#otherSpellings = spellings.filter((spelling) => spelling !== text);
    // No percent-encoder escapes an ASCII letter or digit.
    this.#encodings = /[^a-z\d]/i.test(text) ? [JSON_ENCODING, PERCENT_ENCODING] : [JSON_ENCODING];
  }

  /** The occurrences of the text, in no particular order. They may overlap. */
  *matches(string: string, cut?: Cut, depth = 0): Generator<Match> {
    for (const { start, end } of literalMatches(this.text, string, cut))
      yield { start, end, escapes: end - start === this.text.length ? 0 : undefined };
    for (const spelling of this.#otherSpellings) yield* literalMatches(spelling, string, cut);
    if (depth === MAX_ENCODING_DEPTH) return;
    for (const encoding of this.#encodings) {
      const inner = decoded(string, encoding);
      if (inner.length === string.length) continue;
      let offsets: Uint32Array | undefined;
      for (const { start, end, escapes } of this.matches(inner, cut, depth + 1)) {
        offsets ??= offsetsBeforeDecoding(string, encoding, inner.length);
        yield {
          start: offsets[start] ?? 0,
          end: offsets[end] ?? 0,
          escapes: encoding === JSON_ENCODING && escapes !== undefined ? escapes + 1 : undefined,
        };
      }
    }
  }

  isIn(string: string, cut?: Cut): boolean {
    return !this.matches(string, cut).next().done;
  }

  /** If the string is JSON, each value is redacted separately, so that the result still parses. */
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

/** The literal occurrences of `text` in `string`: whole, or as much of the text as a cut has left. */
function* literalMatches(text: string, string: string, cut: Cut | undefined): Generator<Match> {
  for (let start = string.indexOf(text); start >= 0; start = string.indexOf(text, start + text.length))
    yield { start, end: start + text.length };
  if (!cut && !string.includes("\n[cut: ")) return;
  const [head, tail] = [text.slice(0, MIN_PIECE_CHARS), text.slice(-MIN_PIECE_CHARS)];
  const afterCut = AFTER_CUT[cut ?? "marked"];
  for (let start = string.indexOf(head); start >= 0; start = string.indexOf(head, start + 1)) {
    let end = start;
    while (end - start < text.length && string[end] === text[end - start]) end++;
    // The text's next character may be a line break, which has then matched the start of the cut mark.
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

/** For each offset in the decoded string, which has `length` characters, the corresponding offset in `string`. */
function offsetsBeforeDecoding(string: string, encoding: Encoding, length: number): Uint32Array {
  const offsets = new Uint32Array(length + 1);
  let [inner, outer] = [0, 0];
  for (const { index, 0: sequence } of string.matchAll(encoding.sequence)) {
    const decodedEnd = index + encoding.decode(sequence).length;
    while (outer < decodedEnd) offsets[inner++] = outer++;
    outer = index + sequence.length;
  }
  while (inner <= length) offsets[inner++] = outer++;
  return offsets;
}
