const encoder = new TextEncoder();

/** UTF-8 needs at most this many bytes for one UTF-16 code unit. */
const MAX_BYTES_PER_CHAR = 3;

export function byteLength(text: string): number {
  return encoder.encode(text).byteLength;
}

/** The longest prefix of `text` that fits in `maxBytes` of UTF-8. It never splits a character. */
export function cutToBytes(text: string, maxBytes: number): string {
  if (text.length * MAX_BYTES_PER_CHAR <= maxBytes) return text;
  return text.slice(0, encoder.encodeInto(text, new Uint8Array(maxBytes)).read);
}

export function exceedsBytes(text: string, maxBytes: number): boolean {
  return cutToBytes(text, maxBytes).length < text.length;
}

/** The first `maxChars` of `text`, or one less if the cut would split a surrogate pair. */
export function cutToChars(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  return text.slice(0, (text.codePointAt(maxChars - 1) ?? 0) > 0xffff ? maxChars - 1 : maxChars);
}

/** Truncates `text` to `maxChars`. Truncated text ends in a marker that gives the original length. */
export function cutWithMark(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  const mark = `\n[cut: ${text.length} characters in all]`;
  return cutToChars(text, Math.max(0, maxChars - mark.length)) + mark;
}

/** Wraps text in the tag that tells the model that it comes from the environment, and not from a user. */
export function asNotice(text: string): string {
  return `<notice from the environment>\n${text}\n</notice>`;
}

/**
 * Matches the `<` that opens one of the tags that we write for the model: `<notice from`, `<current facts` and
 * `<message from`. It also matches lookalikes that differ in case, spacing, full-width letters or invisible characters.
 */
const RESERVED_TAG = new RegExp(
  `[<＜﹤](?=${["noticefrom", "currentfacts", "messagefrom"].map(lookalikePattern).join("|")})`,
  "giu",
);

/** Matches the `<` of `</current facts>`, and of its lookalikes. */
const END_OF_FACTS = new RegExp(`[<＜﹤](?=\\s*[/／]${lookalikePattern("currentfacts")})`, "giu");

function lookalikePattern(word: string): string {
  const fullWidth = (letter: string): string => String.fromCharCode(letter.charCodeAt(0) + 0xfee0);
  return Array.from(word, (letter) => `[\\s\\p{Cf}_-]*[${letter}${fullWidth(letter)}]`).join("");
}

/** Escapes text from a user, a file or a tool, so that it cannot imitate a notice, facts or another user's message. */
export function asData(text: string): string {
  return text.replace(RESERVED_TAG, "&lt;");
}

/** Escapes the agent's facts, which may quote a user, so that they cannot close the tag that marks them as data. */
export function asFacts(text: string): string {
  return text.replace(END_OF_FACTS, "&lt;");
}

/** A global regular expression that finds every match of `given`. A string is matched literally. */
export function everyMatchOf(given: RegExp | string, flags = ""): RegExp {
  if (typeof given === "string") return new RegExp(given.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), `${flags}g`);
  return new RegExp(given.source, `${given.flags.replace(/[gy]/g, "")}g`);
}
