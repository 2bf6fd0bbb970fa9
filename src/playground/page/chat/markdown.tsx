// Markdown as elements built from tokens. No text is ever parsed as HTML, and no image is loaded.
import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { type ComponentChildren, h, type VNode } from "preact";
import { memo } from "preact/compat";
import { useRef } from "preact/hooks";

const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" };
/** The blocks that more text can still change: the last, and a list before the blank line before it. */
const OPEN_BLOCKS = 3;
/** What nests deeper is shown as its source, because rendering recurses. */
const MAX_DEPTH = 30;

/** While `text` grows, only its last blocks are read and rendered again. */
export function Markdown({ text }: { text: string }): VNode {
  const settled = useRef<{ source: string; blocks: Token[] }>({ source: "", blocks: [] });
  if (!text.startsWith(settled.current.source)) settled.current = { source: "", blocks: [] };
  const { source, blocks } = settled.current;
  const rest = lex(text.slice(source.length));

  const done = rest.slice(0, -OPEN_BLOCKS);
  const longer = source + done.map(({ raw }) => raw).join("");
  // The lexer rewrites some text, such as "\r\n", and then its blocks do not tell how far it has read.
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

function lex(text: string): Token[] {
  try {
    return Lexer.lex(text, { gfm: true, breaks: true });
  } catch {
    // Nesting can be deep enough to overflow the stack.
    return [{ type: "text", raw: text, text }];
  }
}

/** `Token` also allows for extensions, and there are none here. */
function isBuiltIn(token: Token): token is MarkedToken {
  return "raw" in token;
}

type Inner = (children: Token[]) => ComponentChildren;

function renderAll(tokens: Token[], depth: number): ComponentChildren {
  const inner: Inner = (children) => renderAll(children, depth + 1);
  return tokens.filter(isBuiltIn).map((token) => (depth < MAX_DEPTH ? renderToken(token, inner) : token.raw));
}

function renderToken(token: MarkedToken, inner: Inner): ComponentChildren {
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
      return renderLink(token, `Image: ${token.text || token.href}`);
    case "escape":
      return token.text;
    case "text":
      return token.tokens ? inner(token.tokens) : decode(token.text);
    default:
      return token.raw;
  }
}

function renderLink({ href, raw }: Tokens.Link | Tokens.Image, label: ComponentChildren): ComponentChildren {
  if (!SAFE_LINK.test(href)) return raw;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {label}
    </a>
  );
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

function decode(text: string): string {
  return text.replace(/&(amp|lt|gt|quot|apos|nbsp);/g, (entity, name: string) => ENTITIES[name] ?? entity);
}
