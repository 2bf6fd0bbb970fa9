// Turns names, descriptions and queries into the terms that are matched.

import { stemmer } from "stemmer";

/** Scripts that are written with no space between words, or with particles joined to the words. */
const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}ー\\p{sc=Hangul}\\p{sc=Thai}";
const RUNS = new RegExp(`([${UNSPACED}]+)|(?:(?![${UNSPACED}])[\\p{L}\\p{M}\\p{N}])+`, "gu");
const STARTS_UNSPACED = new RegExp(`^[${UNSPACED}]`, "u");
/** The places in `getHTTPStatus` where a word starts. The `s` of `URLs` starts none. */
const CASE_CHANGE = /(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})/u;
const ACCENTS = /[\u0300-\u036f]/g;
const STOP_WORDS = new Set(
  `a about an and any are as at be been but by can could do does for from has have how i if in into is it its may me my of
  on or our should so such than that the their them then there these they this those to us was we were what when where
  which who will with would you your`.split(/\s+/),
);

/** The words of `text` in lower case. Chinese and similar text gives its characters and each pair of neighbours. */
function wordsOf(text: string): string[] {
  const words: string[] = [];
  for (const [run, unspaced] of text.normalize("NFKD").replace(ACCENTS, "").normalize("NFC").matchAll(RUNS)) {
    if (unspaced) {
      const chars = [...unspaced];
      for (const [at, char] of chars.entries()) words.push(char, ...(at > 0 ? [chars[at - 1] + char] : []));
      continue;
    }
    const parts = run.split(CASE_CHANGE);
    // `GitHub` has to match `github` too.
    for (const word of parts.length > 1 ? [run, ...parts] : parts) words.push(word.toLowerCase());
  }
  return words;
}

/** The stem by which `word` is matched. The stemmer would take "news" for the plural of "new". */
export function stemOf(word: string): string {
  return word === "news" ? word : stemmer(word);
}

/** The stems of the words of `text`, without words such as "the". */
export function termsOf(text: string, stem = stemOf): string[] {
  return wordsOf(text)
    .filter((word) => !STOP_WORDS.has(word))
    .map((word) => stem(word));
}

/** Whether `term` is in Chinese or a similar script. */
export function isUnspaced(term: string): boolean {
  return STARTS_UNSPACED.test(term);
}

/** Each two neighbouring words of `text` as one term, so that "cash flow" matches `cashflow`. */
export function joinedTermsOf(text: string): string[] {
  const words = text.toLowerCase().match(/[a-z]+/g) ?? [];
  return words.slice(1).map((word, at) => stemOf(words[at] + word));
}

/** Whether `name` cannot be an ordinary word, as `get_weather` and `getWeather` cannot. */
export function isCompoundName(name: string): boolean {
  return /[_-]|[a-z][A-Z]/.test(name);
}

/** The parts of `text` that have the form of a tool's name, each once. */
export function possibleNamesIn(text: string): string[] {
  return [...new Set(text.match(/[\w-]+/g))];
}
