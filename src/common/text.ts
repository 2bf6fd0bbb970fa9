const encoder = new TextEncoder();

/** UTF-8 needs at most this many bytes for one UTF-16 unit. */
const MAX_BYTES_PER_CHAR = 3;

export function byteLength(text: string): number {
  return encoder.encode(text).byteLength;
}

/** The longest start of `text` that fits `maxBytes` of UTF-8, cut between characters. */
export function cutToBytes(text: string, maxBytes: number): string {
  if (text.length * MAX_BYTES_PER_CHAR <= maxBytes) return text;
  return text.slice(0, encoder.encodeInto(text, new Uint8Array(maxBytes)).read);
}

export function exceedsBytes(text: string, maxBytes: number): boolean {
  return cutToBytes(text, maxBytes).length < text.length;
}

/** At most `maxChars` of `text`, never ending inside a surrogate pair. */
export function cutToChars(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  return text.slice(0, (text.codePointAt(maxChars - 1) ?? 0) > 0xffff ? maxChars - 1 : maxChars);
}

/** `text` in at most `maxChars`, ending in a mark where it had to be cut. */
export function cutWithMark(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  const mark = `\n[cut: ${text.length} characters in all]`;
  return cutToChars(text, Math.max(0, maxChars - mark.length)) + mark;
}

export function asNotice(text: string): string {
  return `<notice from the environment>\n${text}\n</notice>`;
}

/** The opening of the tag of a notice, of facts or of an author, also in the case, spacing, wide letters and invisible marks that read the same. */
const NOTICE_TAG = new RegExp(
  `[<＜﹤](?=${["noticefrom", "currentfacts", "messagefrom"].map(spelled).join("|")})`,
  "giu",
);

function spelled(word: string): string {
  const wide = (letter: string): string => String.fromCharCode(letter.charCodeAt(0) + 0xfee0);
  return Array.from(word, (letter) => `[\\s\\p{Cf}_-]*[${letter}${wide(letter)}]`).join("");
}

/** Text from a user, a file or a tool, in a form that cannot pass for a notice, for facts or for another's words. */
export function asData(text: string): string {
  return text.replace(NOTICE_TAG, "&lt;");
}
