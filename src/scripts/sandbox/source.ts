// Turns the code as a model wrote it into the source of one async function. No step moves code to another line.

const FENCED = /^(\s*)(`{3,}|~{3,})[^\n]*(\n[\s\S]*)$/;
/** White space and comments. Each text matches in only one way, so a failed match does not backtrack for long. */
const LEAD = /^(?:\s|\/\/[^\n]*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*/;
const FUNCTION_HEAD = /^(async\s+)?function\b[^(]*/;
const LAST_CALL = /^[\w$]+\(\)(\.(then|catch)\(.*\))?$/;

function withoutFence(code: string): string {
  const [, lead = "", fence = "", rest = ""] = FENCED.exec(code) ?? [];
  return fence && rest.endsWith(fence) ? lead + rest.slice(0, -fence.length) : code;
}

/**
 * The source of an async function that runs `code`. `parses` tells whether a program is valid, without running it.
 *
 * Code that is one expression gives its value, and is called first if that is a function. Other code is a function's
 * body. A last line such as `main();` is returned, since the script would otherwise end before `main` does.
 */
export function toFunctionSource(code: string, parses: (program: string) => boolean): string {
  const text = withoutFence(code.trimEnd()).trimEnd();
  const lead = LEAD.exec(text)?.[0] ?? "";
  const body = text.slice(lead.length).replace(/^export (default )?/, "");
  const bare = body.replace(/;$/, "");

  // `function f() {}` before a line that starts with a bracket parses as an expression too, but not as a method.
  const isWhole = !FUNCTION_HEAD.test(bare) || parses(`({${bare.replace(FUNCTION_HEAD, "$1 method")}\n})`);
  const expression = `(async () => ((value) => typeof value === "function" ? value({ tools, results, files }) : value)(await (${lead}${bare}\n)))`;
  if (isWhole && parses(expression)) return expression;

  const lastLine = bare.lastIndexOf("\n") + 1;
  const returning = `(async () => {${lead}${bare.slice(0, lastLine)}return ${bare.slice(lastLine)}\n})`;
  if (LAST_CALL.test(bare.slice(lastLine)) && parses(returning)) return returning;
  return `(async () => {${lead}${body}\n})`;
}
