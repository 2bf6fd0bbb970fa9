// Redacts a reply that should be JSON, but may be in a Markdown fence, have prose around it, or be malformed.

import type { FilterStream } from "../../../kernel/definition/output-filter.ts";
import { type Rules, TextRedactor } from "./text-redactor.ts";

/**
 * `output` is parsed from the start of a reply, or from after one of these: a fence, or the end of untagged reasoning.
 */
const BEFORE_ANSWER = /(?:```(?:json)?\s|<\/think>[^\S\n]*\n)$/i;
/** The same with a line break, which no valid string has. So these end a string that a stray quote has opened. */
const BEFORE_ANSWER_IN_STRING = /(?:\n```(?:json)?\s|<\/think>[^\S\n]*\n)$/i;
const RECENT_CHARS = 24;

/** The characters of what JSON has between two delimiters: openers, white space, a number, true, false and null. */
const TOKEN_CHARACTER = /[\s:[{\d.+\-Eaeflnrstu]/;
const DELIMITER = /[",\]}]/;
const TOKENS = /^([\s:[{]*)(?:(?:(-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)|true|false|null)\s*)?$/;

const ESCAPE = /^\\(?:["\\/bfnrt]|u[\da-fA-F]{4})$/;
const UNFINISHED_ESCAPE = /^\\(?:u[\da-fA-F]{0,3})?$/;

/**
 * Matches each JSON string, key and number by itself, as it reads once parsed, and keeps the JSON valid. All other
 * text is matched as plain text. JSON that is malformed, or is part of a sentence, is matched in both ways.
 */
export class JsonRedactor implements FilterStream {
  readonly #rules: Rules;
  readonly #stringRules: Rules;
  #output = "";
  /** Reads the text since the last token of the answer, if there is any. */
  #prose: TextRedactor | undefined;
  #string: StringRedactor | undefined;
  /** The text since the last delimiter, while it could be JSON. */
  #tokens = "";
  /** How many arrays and objects are open. */
  #depth = 0;
  /** `output` may be parsed from the current stretch of text, which has all been JSON so far. */
  #isAnswer = true;
  #recent = "";

  constructor(rules: Rules) {
    this.#rules = rules;
    this.#stringRules = { ...rules, replacement: JSON.stringify(rules.replacement).slice(1, -1) };
  }

  push(piece: string): string {
    for (const character of piece.split("")) this.#read(character);
    if (this.#string) this.#writeJson(this.#string.flush());
    return this.#takeOutput();
  }

  end(isCut: boolean): string {
    if (this.#string) this.#writeJson(this.#string.end(isCut));
    // A number is matched whole, so a number that was cut off cannot be checked, and is dropped.
    if (isCut) this.#writeProse(this.#tokens.replace(/[-\d].*/s, ""));
    else this.#endTokens();
    this.#endProse(isCut);
    return this.#takeOutput();
  }

  #read(character: string): void {
    this.#recent = (this.#recent + character).slice(-RECENT_CHARS);
    if (!this.#string) this.#readOutsideString(character);
    else if (!this.#string.read(character)) this.#endString(character);
    if ((this.#string ? BEFORE_ANSWER_IN_STRING : BEFORE_ANSWER).test(this.#recent)) {
      this.#endString("");
      this.#endTokens();
      this.#depth = 0;
      this.#isAnswer = true;
    }
  }

  #readOutsideString(character: string): void {
    if (character === "{" || character === "[") this.#depth++;
    const mayBeJson = this.#isAnswer || this.#depth > 0;
    if (mayBeJson && TOKEN_CHARACTER.test(character)) {
      this.#tokens += character;
    } else if (character === '"' ? mayBeJson : this.#depth > 0 && DELIMITER.test(character)) {
      this.#endTokens();
      this.#writeJson(character);
      if (character === '"') this.#string = new StringRedactor(this.#stringRules);
      else if (character !== "," && --this.#depth === 0) this.#isAnswer = false;
    } else {
      // In a fence, the backtick is what ends an answer that is a bare number.
      if (character === "`") this.#endTokens();
      this.#writeProse(this.#tokens + character);
      this.#tokens = "";
      this.#isAnswer = false;
    }
  }

  #endString(quote: string): void {
    if (!this.#string) return;
    this.#writeJson(this.#string.end(false) + quote);
    this.#string = undefined;
    if (this.#depth === 0) this.#isAnswer = false;
  }

  #endTokens(): void {
    const tokens = this.#tokens;
    this.#tokens = "";
    const [isJson, before = "", number] = TOKENS.exec(tokens) ?? [];
    if (isJson === undefined) this.#isAnswer = false;
    this.#writeJson(
      number ? before + this.#redactNumber(number) + tokens.slice(before.length + number.length) : tokens,
    );
  }

  /** A number with a match becomes a string. It is matched as it is written, and as it prints once parsed. */
  #redactNumber(number: string): string {
    for (const form of new Set([number, `${Number(number)}`])) {
      const redactor = new TextRedactor(this.#rules);
      const redacted = redactor.push(form) + redactor.end(false);
      if (redacted !== form) return JSON.stringify(redacted);
    }
    return number;
  }

  #writeJson(text: string): void {
    if (text === "") return;
    if (this.#isAnswer) {
      this.#endProse(false);
      this.#output += text;
    } else this.#writeProse(text);
  }

  #writeProse(text: string): void {
    this.#prose ??= new TextRedactor(this.#rules);
    this.#prose.append(text);
  }

  #endProse(isCut: boolean): void {
    this.#output += this.#prose?.end(isCut) ?? "";
    this.#prose = undefined;
  }

  #takeOutput(): string {
    const output = this.#output + (this.#prose?.push("") ?? "");
    this.#output = "";
    return output;
  }
}

/** Matches the inside of one JSON string without its escapes. Text outside the matches keeps its original escapes. */
class StringRedactor {
  readonly #redactor: TextRedactor;
  /** How each UTF-16 unit that the redactor holds was written. */
  readonly #written: string[] = [];
  #taken = 0;
  #escape = "";

  constructor(rules: Rules) {
    this.#redactor = new TextRedactor(rules, ({ length }) => {
      this.#taken += length;
      return this.#written.slice(this.#taken - length, this.#taken).join("");
    });
  }

  /** Takes the next UTF-16 unit, and returns whether it belongs to the string. The closing quote does not. */
  read(character: string): boolean {
    const sequence = this.#escape + character;
    if (UNFINISHED_ESCAPE.test(sequence)) {
      this.#escape = sequence;
    } else if (ESCAPE.test(sequence)) {
      this.#escape = "";
      this.#add(JSON.parse(`"${sequence}"`), sequence);
    } else if (this.#escape) {
      this.#addInvalidEscape();
      return this.read(character);
    } else if (character === '"') return false;
    else this.#add(character, character);
    return true;
  }

  flush(): string {
    const output = this.#redactor.push("");
    if (this.#taken > 0) this.#written.splice(0, this.#taken);
    this.#taken = 0;
    return output;
  }

  end(isCut: boolean): string {
    if (!isCut) this.#addInvalidEscape();
    return this.#redactor.end(isCut);
  }

  #addInvalidEscape(): void {
    for (const character of this.#escape) this.#add(character, character);
    this.#escape = "";
  }

  #add(character: string, written: string): void {
    this.#redactor.append(character);
    this.#written.push(written);
  }
}
