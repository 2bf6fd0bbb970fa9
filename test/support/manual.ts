import { readFileSync } from "node:fs";
import { marked } from "marked";

/** The code blocks under one heading of a page in docs/, in one language. */
export function blocksOf(page: string, heading: string, language: string): [string, ...string[]] {
  let section = "";
  const text = readFileSync(new URL(`../../docs/${page}.md`, import.meta.url), "utf8");
  const [first, ...others] = marked.lexer(text).flatMap((token) => {
    if (token.type === "heading") section = token.text;
    return token.type === "code" && token.lang === language && section === heading ? `${token.text}\n` : [];
  });
  if (!first) throw new Error(`docs/${page}.md has no ${language} block under "${heading}".`);
  return [first, ...others];
}
