// Cuts a large value into parts that the script parses one at a time and joins. To parse one text, QuickJS would need
// the text, a copy in UTF-8 and the value all at once, which is about twice the memory of the value alone.

import { toJsonText } from "../../common/json.ts";

const PART_CHARS = 128 * 1024;

/**
 * Valid JSON of the same kind as the whole value. A part after the first continues an array, object or string of the
 * part before it, and `path` leads there: a key for each enclosing object, and `null` for each enclosing array.
 */
export interface JsonPart {
  json: string;
  path: (string | null)[];
}

/** An array, object or string that is open at the scan's position. `key` is the JSON of an object's current key. */
interface Level {
  opener: "[" | "{" | '"';
  key?: string;
}

const CLOSERS = { "[": "]", "{": "}", '"': '"' };

export function* jsonParts(value: unknown, partChars = PART_CHARS): Generator<JsonPart> {
  if (typeof value === "string") {
    // A file's text can be large, so no JSON is made of all of it.
    for (let at = 0; at === 0 || at < value.length; at += partChars)
      yield { json: JSON.stringify(value.slice(at, at + partChars)), path: [] };
    return;
  }
  const text = toJsonText(value);
  if (text.length <= partChars) yield { json: text, path: [] };
  else yield* cut(text, partChars);
}

/** `text` has no white space outside its strings. It is cut at commas, and inside strings that are not keys. */
function* cut(text: string, partChars: number): Generator<JsonPart> {
  const levels: Level[] = [];
  let [start, stringStart, prefix] = [0, 0, ""];
  let path: JsonPart["path"] = [];

  /** Ends a part before `end`, and starts the next one at `next`. */
  function take(end: number, next: number): JsonPart {
    const closers = levels.map(({ opener }) => CLOSERS[opener]).reverse();
    const part = { json: prefix + text.slice(start, end) + closers.join(""), path };
    start = next;
    prefix = levels.map(({ opener, key }) => (key ? `${opener}${key}:` : opener)).join("");
    path = levels.slice(0, -1).map(({ key }) => (key ? JSON.parse(key) : null));
    return part;
  }

  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    const level = levels[levels.length - 1];
    const isFull = at - start >= partChars;
    if (level?.opener === '"') {
      const outer = levels[levels.length - 2];
      const isKey = outer?.opener === "{" && !outer.key;
      if (char === '"') {
        levels.pop();
        if (isKey) outer.key = text.slice(stringStart, at + 1);
        continue;
      }
      if (isFull && !isKey && !isLowSurrogate(text.charCodeAt(at))) yield take(at, at);
      if (char === "\\") at += text[at + 1] === "u" ? 5 : 1;
    } else if (char === '"' || char === "[" || char === "{") {
      levels.push({ opener: char, key: undefined });
      stringStart = at;
    } else if (char === "]" || char === "}") levels.pop();
    else if (char === "," && level) {
      level.key = undefined;
      if (isFull) yield take(at, at + 1);
    }
  }
  yield take(text.length, text.length);
}

function isLowSurrogate(code: number): boolean {
  return code >= 0xdc00 && code <= 0xdfff;
}

/** The source of the function that joins a parsed part to the value so far, inside the engine. */
export const JOIN_SOURCE = `function join(whole, part, path, depth = 0) {
  if (typeof whole === "string") return whole + part;
  const isInside = depth < path.length;
  if (Array.isArray(whole)) {
    if (isInside) whole.push(join(whole.pop(), part.shift(), path, depth + 1));
    for (const item of part) whole.push(item);
    return whole;
  }
  for (const key of Object.keys(part)) {
    const value = isInside && key === path[depth] ? join(whole[key], part[key], path, depth + 1) : part[key];
    // An assignment to "__proto__" would set the prototype.
    Object.defineProperty(whole, key, { value, writable: true, enumerable: true, configurable: true });
  }
  return whole;
}`;
