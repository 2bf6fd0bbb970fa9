// Turns the code as a model wrote it into the source of one async function. No step moves code to another line.

const FENCED = /^(\s*)(`{3,}|~{3,})[^\n]*(\n[\s\S]*)$/;
/** White space and comments. Each text matches in only one way, so a failed match does not backtrack for long. */
const LEAD = /^(?:\s|\/\/[^\n]*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*/;
const FUNCTION_HEAD = /^(async\s+)?function\b[^(]*/;
const EXPORT = /^export (default )?/;
/** A last statement that is there for its value, such as `main()`, `(async () => {…})()` or `totals`. */
const GIVES_RESULT = /^(export default |JSON\.|[a-zA-Z_$][\w$]*$|(await\s+)?[\w$]*\()/;
/** A last statement that starts like this is no expression. */
const KEYWORD = /^(return|throw|const|let|var|class|if|for|while|try|switch|(async\s+)?function)\b(?!\$)/;
/** Each guess at where the last statement starts costs a compilation. */
const MAX_GUESSES = 4;
const CALL_IF_FUNCTION = `((value) => typeof value === "function" ? value({ tools, results, files }) : value)`;

function withoutFence(code: string): string {
  const [, lead = "", fence = "", rest = ""] = FENCED.exec(code) ?? [];
  return fence && rest.endsWith(fence) ? lead + rest.slice(0, -fence.length) : code;
}

/** The code without its last semicolon and the line comments after that. */
function withoutEnd(code: string): string {
  const lines = code.split("\n");
  while (lines.length > 1 && /^\s*(\/\/|$)/.test(lines.at(-1) ?? "")) lines.pop();
  const last = lines.pop() ?? "";
  return [...lines, last.replace(/;\s*(\/\/[^"'`]*)?$/, "")].join("\n");
}

/** Where the last statement may start, the latest first. Brackets in strings can mislead this, so check each guess. */
function* lastStatementStarts(code: string): Generator<number, void> {
  let depth = 0;
  let start = code.length;
  for (let at = code.length - 1; at >= 0; at--) {
    const char = code.charAt(at);
    // After a line with no semicolon, a bracket or an operator continues that line's statement.
    const first = char === "\n" ? /[\w$]/ : /[\w$([]/;
    if (depth === 0 && "\n;}".includes(char) && first.test(code.charAt(start))) {
      yield start;
      start = code.length;
    }
    if (")]}".includes(char)) depth++;
    if ("([{".includes(char)) depth--;
    if (char.trim() !== "") start = at;
  }
}

/**
 * The source of an async function that runs `code`. `parses` tells whether a program is valid, without running it.
 *
 * Code that is one expression gives its value, and is called first if that is a function. Other code is a function's
 * body. Its last statement is awaited, since a script that ends with `main();` would otherwise end before `main` does.
 */
export function toFunctionSource(code: string, parses: (program: string) => boolean): string {
  const text = withoutFence(code.trimEnd()).trimEnd();
  const lead = LEAD.exec(text)?.[0] ?? "";
  const body = text.slice(lead.length).replace(EXPORT, "");
  const bare = withoutEnd(body);
  const inFunction = (statements: string): string => `(async () => {${lead}${statements}\n})`;
  const returning = (expression: string): string => `return ${CALL_IF_FUNCTION}(await (${expression}\n))`;

  // `function f() {}` before a line that starts with a bracket parses as an expression too, but not as a method.
  const isWhole = !FUNCTION_HEAD.test(bare) || parses(`({${bare.replace(FUNCTION_HEAD, "$1 method")}\n})`);
  if (isWhole && parses(inFunction(returning(bare)))) return inFunction(returning(bare));

  for (const start of lastStatementStarts(bare).take(MAX_GUESSES)) {
    const last = bare.slice(start);
    if (KEYWORD.test(last)) break;
    const ending = GIVES_RESULT.test(last) ? returning(last.replace(EXPORT, "")) : `await (${last}\n)`;
    // The empty declaration is a syntax error unless a statement of the top level starts here, and not a loop's body.
    const source = inFunction(`${bare.slice(0, start)}const {} = 0; ${ending}`);
    if (parses(source)) return source;
  }
  const isMainUncalled = body.match(/\bmain\b/g)?.length === 1 && /\b(function|const) main\b/.test(body);
  return inFunction(isMainUncalled ? `${body}\n;if (typeof main === "function") ${returning("main")}` : body);
}
