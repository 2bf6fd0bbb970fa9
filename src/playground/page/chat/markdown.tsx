// Markdown as elements built from tokens. No text is ever parsed as HTML, and no image is loaded.
import { decodeHTMLStrict } from "entities/decode";
import type { MarkedToken, Token, Tokens } from "marked";
import { type ComponentChildren, h, type VNode } from "preact";
import { memo } from "preact/compat";
import { useRef } from "preact/hooks";
import { ExternalLink } from "../controls.tsx";
import { Formula } from "./formula.tsx";
import { type FormulaToken, lex } from "./markdown-parser.ts";

const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
/**
 * How many trailing blocks can still change as text arrives: the last block, the blank line before it, and a list
 * before that.
 */
const OPEN_BLOCKS = 3;
/** Content that is nested deeper than this is shown as plain source, because rendering is recursive. */
const MAX_DEPTH = 30;

/** While `text` grows, only its last blocks are read and rendered again. */
export function Markdown({ text }: { text: string }): VNode {
  const settled = useRef<{ source: string; blocks: Token[] }>({ source: "", blocks: [] });
  if (!text.startsWith(settled.current.source)) settled.current = { source: "", blocks: [] };
  const { source, blocks } = settled.current;
  const rest = lex(text.slice(source.length));

  const done = rest.slice(0, -OPEN_BLOCKS);
  const longer = source + done.map(({ raw }) => raw).join("");
  // The lexer normalises some text, such as "\r\n". The blocks' `raw` then no longer says how much has been read, so
  // none is settled.
  if (text.startsWith(longer)) settled.current = { source: longer, blocks: [...blocks, ...done] };
  return (
    <div class="markdown">
      {[...blocks, ...rest].map((token, index) => (
        <Block key={index} token={token} />
      ))}
    </div>
  );
}

const Block = memo(({ token }: { token: Token }) => <>{renderAll([token], 0)}</>);

/** `Token` allows for any extension, and formulas are the only one here that adds a type. */
function isKnown(token: Token): token is MarkedToken | FormulaToken {
  return "raw" in token;
}

type Inner = (children: Token[]) => ComponentChildren;

function renderAll(tokens: Token[], depth: number): ComponentChildren {
  const inner: Inner = (children) => renderAll(children, depth + 1);
  return tokens.filter(isKnown).map((token) => (depth < MAX_DEPTH ? renderToken(token, inner) : token.raw));
}

function renderToken(token: MarkedToken | FormulaToken, inner: Inner): ComponentChildren {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return <p>{inner(token.tokens)}</p>;
    case "heading":
      return h(`h${Math.min(token.depth + 1, 6)}`, null, inner(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, inner(token.tokens));
    case "br":
    case "hr":
      return h(token.type, null);
    case "code":
      return <pre>{token.text}</pre>;
    case "codespan":
      return <code>{token.text}</code>;
    case "formula":
      return <Formula tex={token.tex} raw={token.raw} isDisplayed={token.isDisplayed} />;
    case "list":
      return token.ordered ? <ol start={token.start || 0}>{inner(token.items)}</ol> : <ul>{inner(token.items)}</ul>;
    case "list_item":
      return <li>{inner(token.tokens)}</li>;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return renderTable(token, inner);
    case "link":
      return renderLink(token, inner(token.tokens));
    case "image":
      return renderLink(token, `Image: ${decodeHTMLStrict(token.text || token.href)}`);
    case "html":
      if (/^<br\s*\/?>\s*$/i.test(token.raw)) return <br />;
      return token.block ? <pre>{token.raw.trimEnd()}</pre> : token.raw;
    case "escape":
      return token.text;
    case "text":
      return token.tokens ? inner(token.tokens) : decodeHTMLStrict(token.text);
  }
}

function renderLink({ href, raw }: Tokens.Link | Tokens.Image, label: ComponentChildren): ComponentChildren {
  const address = decodeHTMLStrict(href);
  return SAFE_LINK.test(address) ? <ExternalLink href={address}>{label}</ExternalLink> : raw;
}

function renderTable({ header, rows }: Tokens.Table, inner: Inner): VNode {
  const renderRow = (cells: Tokens.TableCell[]): VNode => (
    <tr>{cells.map((cell) => h(cell.header ? "th" : "td", { class: cell.align }, inner(cell.tokens)))}</tr>
  );
  return (
    <table>
      <thead>{renderRow(header)}</thead>
      <tbody>{rows.map(renderRow)}</tbody>
    </table>
  );
}
