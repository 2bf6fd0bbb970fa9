// Reads the arguments of `call_tool` as they stream: the real tool's name, and the text of the real tool's arguments.
// That text is passed on as the model wrote it, so that a number which is too large for a double is not rounded.

import { parseJson } from "../common/json.ts";

/** The escapes that are not complete yet: a lone backslash, or `\u` with fewer than four digits. */
const OPEN_ESCAPE = /^\\(?:u.{0,3})?$/s;

export class Envelope {
  /** Set once the whole of the `name` has been read. */
  #name: string | undefined;
  /** Which of `name` and `arguments` have been met. */
  readonly #keys = new Set<string>();
  /** The first key that is neither of those two, or that repeats one. */
  #strayKey: string | undefined;
  #isText = false;
  #isClosed = false;
  /** The real tool's arguments, as far as they have been read and not yet taken. */
  #arguments = "";
  #hasTaken = false;
  #depth = 0;
  #isInString = false;
  /** The escape sequence that is being read. */
  #escape = "";
  /** The decoded text of the latest string that is a key or a value of the outer object. */
  #text = "";
  /** The value of `arguments`, if it is a number, a boolean or null. */
  #literal = "";
  /** The key whose value is being read. */
  #key: string | undefined;

  /**
   * The real tool's name, once `arguments` has begun or the call has ended. A call that has other keys in place of
   * `arguments` gets no name, because the tool would then run without what the model meant to give it.
   */
  get name(): string | undefined {
    return this.#keys.has("arguments") || (this.#isClosed && this.#strayKey === undefined) ? this.#name : undefined;
  }

  /** Whether the model wrote the real tool's arguments as a JSON string, and not as an object. */
  get isText(): boolean {
    return this.#isText;
  }

  /** The text of the real tool's arguments that has been read since the last time. */
  takeArguments(): string {
    const text = this.#arguments;
    this.#arguments = "";
    this.#hasTaken ||= text !== "";
    return text;
  }

  /**
   * Call this when the reply has ended. If the call has a stray key, or was cut off before its arguments, clients have
   * already been shown the real tool's name. So this adds a text that makes the arguments invalid, and the tool does not
   * run. Returns whether it has added one.
   */
  end(): boolean {
    const isCutOff = !this.#isClosed && !this.#hasTaken && this.#arguments === "";
    const added = this.#strayKey === undefined ? (isCutOff ? "{" : "") : `,${JSON.stringify(this.#strayKey)}:`;
    this.#arguments += added;
    return added !== "" && this.name !== undefined;
  }

  push(piece: string): void {
    for (const char of piece) {
      if (this.#isClosed) return;
      if (this.#depth > 1 && this.#key === "arguments") this.#arguments += char;
      if (this.#isInString) this.#readInString(char);
      else this.#readOutsideString(char);
    }
  }

  #readInString(char: string): void {
    let decoded = char;
    if (this.#escape || char === "\\") {
      this.#escape += char;
      if (OPEN_ESCAPE.test(this.#escape)) return;
      decoded = `${parseJson(`"${this.#escape}"`) ?? this.#escape}`;
      this.#escape = "";
    } else if (char === '"') {
      this.#isInString = false;
      if (this.#depth === 1 && this.#key === "name") this.#name ||= this.#text || undefined;
      return;
    }
    if (this.#depth > 1) return;
    if (this.#key === "arguments") this.#arguments += decoded;
    else this.#text += decoded;
  }

  #readOutsideString(char: string): void {
    const isOuter = this.#depth === 1;
    if (char === '"') {
      this.#isInString = true;
      if (isOuter) this.#text = "";
      this.#isText ||= isOuter && this.#key === "arguments";
    } else if (char === "{" || char === "[") {
      if (isOuter && this.#key === "arguments") this.#arguments += char;
      this.#depth++;
    } else if (char === "}" || char === "]") {
      this.#depth--;
      this.#isClosed = this.#depth <= 0;
      if (this.#isClosed) this.#endValue();
    } else if (isOuter && char === ":") this.#startValue(this.#text);
    else if (isOuter && char === ",") this.#endValue();
    else if (isOuter && this.#key === "arguments" && /\S/.test(char)) this.#literal += char;
  }

  #startValue(key: string): void {
    const isExpected = (key === "name" || key === "arguments") && !this.#keys.has(key);
    this.#key = isExpected ? key : undefined;
    if (isExpected) this.#keys.add(key);
    else this.#strayKey ??= key;
  }

  #endValue(): void {
    // Models write null for a tool that takes no arguments. Any other literal is passed on, to be refused.
    if (this.#literal !== "null") this.#arguments += this.#literal;
    this.#literal = "";
    this.#key = undefined;
  }
}
