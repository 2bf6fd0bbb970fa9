// Parses as much of a PDF's syntax as is needed to find its streams. Like PDF.js, the parser passes over stray tokens.
import { latin1toString } from "@exodus/bytes/single-byte.js";
import { broken } from "../error.ts";
import { checkLimit } from "../limits.ts";
import { fromHex } from "./filters.ts";

export class Reference {
  readonly number: number;

  constructor(number: number) {
    this.number = number;
  }
}

export class Dictionary extends Map<string, Value> {
  /** Where each key that names filters is in the file. */
  readonly filterKeyOffsets: number[] = [];
  /** Where the data starts, if the dictionary is a stream's. */
  dataOffset: number | undefined;
}

/** A name is a string with its slash, a keyword is a string without one, and a PDF string is bytes. */
export type Value = number | string | Uint8Array | Reference | Dictionary | Value[];

const WHITESPACE = new Set([0, 9, 10, 12, 13, 32]);
const DELIMITERS = new Set([..."()<>[]{}/%"].map((char) => char.charCodeAt(0)));
const ESCAPES: Record<string, string> = { n: "\n", r: "\r", t: "\t", b: "\b", f: "\f" };
const END_OF_FILE = "";
/** What describes a stream or the encryption is short, so longer strings and lists are cut to save memory. */
const KEPT_LENGTH = 1_024;

export class Parser {
  /** The dictionaries of the streams that have been passed, at any depth. */
  readonly streams: Dictionary[] = [];
  readonly #bytes: Uint8Array;
  readonly #streamSizes: ReadonlyMap<number, number> | undefined;
  offset: number;

  /** With `streamSizes`, a list of streams that are too large together is refused. PDF.js joins a page's list into one. */
  constructor(bytes: Uint8Array, offset: number, streamSizes?: ReadonlyMap<number, number>) {
    this.#streamSizes = streamSizes;
    this.#bytes = bytes;
    this.offset = offset;
  }

  value(depth = 0): Value {
    checkLimit("xmlDepth", depth);
    const token = this.#token();
    if (token === "<<") return this.#dictionary(depth + 1);
    if (token === "[") return this.#array(depth + 1);
    if (typeof token !== "number") return token;
    const { offset } = this;
    if (typeof this.#token() === "number" && this.#token() === "R") return new Reference(token);
    this.offset = offset;
    return token;
  }

  /** Whether the next token starts with `text`. */
  isAt(text: string): boolean {
    this.#skipSpace();
    return [...text].every((char, at) => this.#bytes[this.offset + at] === char.charCodeAt(0));
  }

  #array(depth: number): Value[] {
    const items: Value[] = [];
    let joinedBytes = 0;
    for (let item = this.value(depth); item !== "]" && item !== END_OF_FILE; item = this.value(depth)) {
      if (items.length < KEPT_LENGTH) items.push(item);
      if (item instanceof Reference) joinedBytes += this.#streamSizes?.get(item.number) ?? 0;
      checkLimit("pdfStreamBytes", joinedBytes);
    }
    return items;
  }

  #dictionary(depth: number): Dictionary {
    const dictionary = new Dictionary();
    for (;;) {
      this.#skipSpace();
      const { offset } = this;
      const key = this.#token();
      if (key === ">>" || key === END_OF_FILE) break;
      if (typeof key !== "string" || !key.startsWith("/")) continue;
      if (key === "/Filter" || key === "/F") dictionary.filterKeyOffsets.push(offset);
      dictionary.set(key, this.value(depth));
      if (dictionary.size > 100 * KEPT_LENGTH) throw broken();
    }
    if (this.isAt("stream")) {
      this.#skipLine();
      this.offset += this.#bytes[this.offset] === 13 && this.#bytes[this.offset + 1] === 10 ? 2 : 1;
      dictionary.dataOffset = this.offset;
      this.streams.push(dictionary);
    }
    return dictionary;
  }

  #token(): number | string | Uint8Array {
    this.#skipSpace();
    const bytes = this.#bytes;
    const start = this.offset++;
    const first = bytes[start];
    if (first === undefined) return END_OF_FILE;
    const char = String.fromCharCode(first);
    if ((char === "<" || char === ">") && bytes[this.offset] === first) {
      this.offset++;
      return char + char;
    }
    if (char === "(") return this.#literalString();
    if (char === "<") {
      this.offset = bytes.indexOf(">".charCodeAt(0), start) + 1 || bytes.length;
      return Uint8Array.from(fromHex(bytes.subarray(start + 1, start + KEPT_LENGTH)));
    }
    if (char !== "/" && DELIMITERS.has(first)) return char;
    const endsWord = (byte = 0): boolean => WHITESPACE.has(byte) || DELIMITERS.has(byte);
    while (!endsWord(bytes[this.offset])) this.offset++;
    const word = this.#textFrom(start);
    if (char === "/") return word.replace(/#([\da-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
    return /^[+-]?[\d.]+$/.test(word) ? Number(word) : word;
  }

  #literalString(): Uint8Array {
    const start = this.offset;
    for (let depth = 1; depth > 0 && this.offset < this.#bytes.length; ) {
      const char = String.fromCharCode(this.#bytes[this.offset++] ?? 0);
      if (char === "\\") this.offset++;
      else if (char === "(") depth++;
      else if (char === ")") depth--;
    }
    const text = this.#textFrom(start)
      .slice(0, -1)
      .replace(/\\(?:([0-7]{1,3})|\r\n?|\n|(.))/gs, (_, octal?: string, char = "") =>
        octal ? String.fromCharCode(Number.parseInt(octal, 8)) : (ESCAPES[char] ?? char),
      );
    return Uint8Array.from(text, (char) => char.charCodeAt(0));
  }

  #textFrom(start: number): string {
    return latin1toString(this.#bytes.subarray(start, Math.min(this.offset, start + KEPT_LENGTH)));
  }

  #skipSpace(): void {
    for (let byte = this.#bytes[this.offset]; byte !== undefined; byte = this.#bytes[this.offset]) {
      if (byte === "%".charCodeAt(0)) this.#skipLine();
      else if (WHITESPACE.has(byte)) this.offset++;
      else return;
    }
  }

  #skipLine(): void {
    const endsLine = (byte = 10): boolean => byte === 10 || byte === 13;
    while (!endsLine(this.#bytes[this.offset])) this.offset++;
  }
}
