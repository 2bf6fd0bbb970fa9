import { ToolError } from "turnlog";

type Operator = { precedence: number; apply(a: number, b: number): number };

const POWER = 3;
const OPERATORS: Record<string, Operator | undefined> = {
  "+": { precedence: 1, apply: (a, b) => a + b },
  "-": { precedence: 1, apply: (a, b) => a - b },
  "*": { precedence: 2, apply: (a, b) => a * b },
  "/": { precedence: 2, apply: (a, b) => a / b },
  "%": { precedence: 2, apply: (a, b) => a % b },
  "^": { precedence: POWER, apply: (a, b) => a ** b },
};
/** The significant digits that a double always holds. Results are rounded to this, so that 0.1 + 0.2 is 0.3. */
const DIGITS = 15;

/** Evaluates an arithmetic expression. Workers have no `eval`, and a model's text should never be passed to one. */
export function evaluate(expression: string): number {
  const tokens: string[] = expression.replaceAll("**", "^").match(/(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|\S/gi) ?? [];
  const unexpected = (token: string | undefined): ToolError =>
    new ToolError(`Unexpected ${token ? `"${token}"` : "end"}. Use plain numbers, + - * / % ^ and parentheses.`);

  function operand(): number {
    const token = tokens.shift();
    if (token === "-") return -operation(POWER);
    if (token === "+") return operation(POWER);
    if (!Number.isNaN(Number(token))) return Number(token);
    if (token !== "(") throw unexpected(token);
    const value = operation(0);
    if (tokens[0] !== ")") throw unexpected(tokens[0]);
    tokens.shift();
    return value;
  }

  /** Parses operands and operators for as long as the operators have at least the precedence `lowest`. */
  function operation(lowest: number): number {
    let value = operand();
    for (let next = OPERATORS[tokens[0] ?? ""]; next && next.precedence >= lowest; next = OPERATORS[tokens[0] ?? ""]) {
      tokens.shift();
      // Only `^` is right-associative: 2 ^ 3 ^ 2 is 2 ^ 9.
      value = next.apply(value, operation(next.precedence === POWER ? POWER : next.precedence + 1));
    }
    return value;
  }

  const value = operation(0);
  if (tokens.length > 0) throw unexpected(tokens[0]);
  if (!Number.isFinite(value)) throw new ToolError("The result is not a finite number.");
  return Number.isSafeInteger(value) ? value : Number(value.toPrecision(DIGITS));
}
