// The Markdown parser, with the extensions that a model's replies need.
import { Marked, type MarkedExtension, type Token, type TokenizerExtension, type Tokens } from "marked";
import markedCjkFriendly from "marked-cjk-friendly";

export interface FormulaToken extends Tokens.Generic {
  type: "formula";
  tex: string;
  isDisplayed: boolean;
}

/** `$$…$$` and `\[…\]`. Neither spans a blank line, so a stray opening cannot swallow the rest of a reply. */
const DISPLAYED = String.raw`\$\$((?:(?!\n\n)[^$])+)\$\$|\\\[((?:(?!\n\n|\\\[)[^]|(?<=\\)\\)+?)\\\]`;
/** `\(…\)` and `$…$`. Dollar signs follow Pandoc's convention, so that "$5 to $10" stays a pair of prices. */
const INLINE = String.raw`\\\(((?:(?!\\\().)+?)\\\)|\$(?!\s)((?:\\.|[^\\$\n\x60])+)(?<!\s)\$(?![\w{])`;

function formula(level: "block" | "inline", start: RegExp, whole: RegExp): TokenizerExtension {
  return {
    name: "formula",
    level,
    start: (source) => start.exec(source)?.index,
    tokenizer(source): FormulaToken | undefined {
      const [raw, dollars, brackets, ...inline] = whole.exec(source) ?? [];
      const displayed = dollars ?? brackets;
      if (raw === undefined) return undefined;
      return { type: "formula", raw, tex: displayed ?? inline.join(""), isDisplayed: displayed !== undefined };
    },
  };
}

/** Finds formulas before the parser can read their `_`, `*` and `\` as Markdown. */
const formulas: MarkedExtension = {
  // A formula's line that has only "=" would otherwise make a heading of the text before the formula.
  tokenizer: { lheading: (source) => (/^(?:(?![=-]+\n).+\n)+? {0,3}(\$\$|\\\[)\n/.test(source) ? undefined : false) },
  extensions: [
    formula("block", /\n {0,3}(\$\$|\\\[)\n/, new RegExp(`^ {0,3}(?:${DISPLAYED}) *(?:\n|$)`)),
    formula("inline", /\$|\\[[(]/, new RegExp(`^(?:${DISPLAYED}|${INLINE})`)),
  ],
};

/** Keeps the `*` in "2*pi*r" and the `~` in "5~10" as text. `false` leaves the decision to the usual tokenizer. */
const arithmetic: MarkedExtension = {
  tokenizer: {
    emStrong: (source, _, before = "") =>
      /[a-z\d)\]]/i.test(before) && /^(\*[a-z]|\*\*?-?[\d(])/i.test(source) ? undefined : false,
    del: (source) => (source.startsWith("~~") ? false : undefined),
  },
};

const parser = new Marked({ gfm: true, breaks: true }, markedCjkFriendly(), arithmetic, formulas);

export function lex(text: string): Token[] {
  try {
    return parser.lexer(text);
  } catch {
    // Nesting can be deep enough to overflow the stack.
    return [{ type: "text", raw: text, text }];
  }
}
