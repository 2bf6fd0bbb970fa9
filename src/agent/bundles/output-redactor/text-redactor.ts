import type { FilterStream } from "../../../kernel/definition/output-filter.ts";

/** What to replace, and with what. */
export interface Rules {
  /** Each global pattern, with its `partialPattern`. */
  patterns: { exact: RegExp; partial: RegExp }[];
  replacement: string;
  /** How much text is kept for patterns that look behind. */
  contextChars: number;
}

type Range = [start: number, end: number];

/** Held text is searched again once it has grown by this share, so the total work is linear in the text's length. */
const SEARCH_GROWTH = 1 / 16;

/** Replaces the matches in a text that arrives in pieces. It holds back only what could be the start of a match. */
export class TextRedactor implements FilterStream {
  readonly #rules: Rules;
  readonly #asWritten: (text: string) => string;
  /** `from` is where the pattern's next match can start at the earliest. */
  readonly #searches: { exact: RegExp; partial: RegExp; from: number }[];
  #text = "";
  /** Everything before this position has been released or replaced. */
  #shown = 0;
  /** Final matches that wait behind text which another pattern is holding. */
  #matches: Range[] = [];
  #unsearchedChars = 0;

  /** `asWritten` gets every piece of the text in order, and returns the form in which that piece is output. */
  constructor(rules: Rules, asWritten: (text: string) => string = (text) => text) {
    this.#rules = rules;
    this.#asWritten = asWritten;
    this.#searches = rules.patterns.map((pattern) => ({ ...pattern, from: 0 }));
  }

  /** Adds text without searching it. The next `push` or `end` releases it. */
  append(piece: string): void {
    this.#text += piece;
    this.#unsearchedChars += piece.length;
  }

  push(piece: string): string {
    this.append(piece);
    if (this.#unsearchedChars <= (this.#text.length - this.#undecided()) * SEARCH_GROWTH) return "";
    this.#search();
    const limit = wholeCharactersEnd(this.#text, this.#undecided());
    const output = this.#release(limit);
    this.#forget(limit - this.#rules.contextChars);
    return output;
  }

  end(isCut: boolean): string {
    if (isCut) this.#search();
    // Held text that is a match as it stands is replaced, even if the text was cut off.
    for (const { exact, from } of this.#searches)
      for (const range of matchesOf(exact, this.#text, from)) this.#matches.push(range);
    return this.#release(isCut ? wholeCharactersEnd(this.#text, this.#undecided()) : this.#text.length);
  }

  /** The position from which the text could still become a match. */
  #undecided(): number {
    return this.#searches.reduce((least, { from }) => Math.min(least, from), this.#text.length);
  }

  #search(): void {
    this.#unsearchedChars = 0;
    const text = this.#text.slice(0, wholeCharactersEnd(this.#text, this.#text.length));
    for (const search of this.#searches) {
      const matches = matchesOf(search.partial, text, search.from);
      const open = matches.at(-1)?.[1] === text.length ? matches.pop() : undefined;
      search.from = open?.[0] ?? text.length;
      for (const range of matches) this.#matches.push(range);
    }
  }

  /** Releases the text before `limit`. Matches that overlap get one replacement. */
  #release(limit: number): string {
    let output = "";
    const matches = this.#matches.sort(([a], [b]) => a - b);
    for (const [start, end] of matches.filter(([start]) => start <= limit)) {
      if (start >= this.#shown) output += this.#take(start) + this.#rules.replacement;
      this.#take(end);
    }
    this.#matches = matches.filter(([start]) => start > limit);
    return output + this.#take(limit);
  }

  #take(until: number): string {
    if (until <= this.#shown) return "";
    const text = this.#text.slice(this.#shown, until);
    this.#shown = until;
    return this.#asWritten(text);
  }

  /** Drops the first `chars` characters, so that a piece costs the same however long the text has become. */
  #forget(chars: number): void {
    if (chars <= 0) return;
    this.#text = this.#text.slice(chars);
    this.#shown -= chars;
    for (const search of this.#searches) search.from -= chars;
    this.#matches = this.#matches.map(([start, end]) => [start - chars, end - chars]);
  }
}

function matchesOf(pattern: RegExp, text: string, from: number): Range[] {
  pattern.lastIndex = from;
  const ranges: Range[] = [];
  for (const { index, 0: match } of text.matchAll(pattern)) if (match) ranges.push([index, index + match.length]);
  return ranges;
}

/** `end`, or the position before it if `end` follows the first half of a surrogate pair. */
function wholeCharactersEnd(text: string, end: number): number {
  return /[\uD800-\uDBFF]/.test(text.charAt(end - 1)) ? end - 1 : end;
}
