// Partial matching, which JavaScript's regular expressions lack, for text that has not all arrived yet.

/** The end of the text. `$` would also match at the end of a line. */
const END = "(?![^])";

const GROUP = /\((?:\?(?:<?[=!]|<[^>]+>|[a-z-]*:))?/;
const QUANTIFIER = /(?:[*+?]|\{\d+(?:,\d*)?\})\??/;
const CHARACTER = /\[(?:\\[\s\S]|[^\]\\])*\]|\\(?:u[\da-fA-F]{4}|x[\da-fA-F]{2}|c[a-zA-Z]|0\d*|[\s\S])|[\s\S]/;
/** The other escapes that match one character under the `u` flag. */
const UNICODE_CHARACTER = /\\[pPu]\{[^}]+\}|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w/;
/** Backreferences, and the legacy escapes whose length depends on the rest of the pattern. */
const UNSUPPORTED = /^\\(?:[1-9kc]|0\d+)$/;

/**
 * Makes a pattern that matches as `pattern` does, except that an attempt succeeds as soon as it reaches the end of the
 * text. So a match that stops before the end is final, and one that reaches the end marks text that more text may
 * turn into a match. If the pattern cannot be rewritten, the last `fallbackChars` characters count as such text.
 */
export function partialPattern(pattern: RegExp, fallbackChars: number): RegExp {
  const nearEnd = `[^]{0,${fallbackChars}}${END}`;
  return new RegExp(partialSource(pattern) ?? `${nearEnd}|(?:${pattern.source})(?:${nearEnd})?`, pattern.flags);
}

/** A piece of a pattern, in its original and its partial form. Neither form captures, so a piece can be repeated. */
interface Piece {
  exact: string;
  partial: string;
}

function partialSource({ source, flags }: RegExp): string | undefined {
  // A class can match several characters under this flag.
  if (flags.includes("v")) return undefined;
  const isUnicode = flags.includes("u");
  const character = isUnicode ? `${UNICODE_CHARACTER.source}|${CHARACTER.source}` : CHARACTER.source;
  const tokens = new RegExp(`(${GROUP.source})|(${character})(${QUANTIFIER.source})?`, isUnicode ? "gu" : "g");
  const outer: { opener: string; before: Piece }[] = [];
  let current: Piece = { exact: "", partial: "" };
  for (const [, opener, token = "", quantifier = ""] of source.matchAll(tokens)) {
    if (UNSUPPORTED.test(token)) return undefined;
    if (opener) {
      if (isLookahead(opener) && outer.some((group) => isLookbehind(group.opener))) return undefined;
      outer.push({ opener, before: current });
      current = { exact: "", partial: "" };
      continue;
    }
    const group = token === ")" ? outer.pop() : undefined;
    const piece = group ? groupPiece(group.opener, current, quantifier) : tokenPiece(token, quantifier);
    const before = group?.before ?? current;
    current = { exact: before.exact + piece.exact, partial: before.partial + piece.partial };
  }
  return current.partial;
}

function tokenPiece(token: string, quantifier: string): Piece {
  const exact = token + quantifier;
  const least = quantifier.startsWith("{")
    ? Number.parseInt(quantifier.slice(1), 10)
    : /^[*?]/.test(quantifier)
      ? 0
      : 1;
  if (token === "|" || least === 0) return { exact, partial: exact };
  const tooFew = least > 1 ? `${token}{0,${least - 1}}` : "";
  return { exact, partial: `(?:${exact}|${tooFew}${END})` };
}

function groupPiece(opener: string, body: Piece, quantifier: string): Piece {
  const open = opener === "(" || opener.endsWith(">") ? "(?:" : opener;
  const exact = `${open}${body.exact})`;
  let partial = `${open}${body.partial})`;
  if (isLookbehind(opener)) partial = `(?:${exact}|${END})`;
  if (isLookahead(opener)) partial = `(?:(?:${body.partial})${END}|${exact})`;
  return { exact: exact + quantifier, partial: partial + quantifier };
}

function isLookahead(opener: string): boolean {
  return opener === "(?=" || opener === "(?!";
}

function isLookbehind(opener: string): boolean {
  return opener === "(?<=" || opener === "(?<!";
}
