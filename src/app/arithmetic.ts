import { ToolError } from "turnlog";
import {
  add,
  describeFraction,
  divide,
  type Fraction,
  multiply,
  negate,
  parseFraction,
  power,
  remainder,
} from "./fraction.ts";

type Operator = { precedence: number; apply(a: Fraction, b: Fraction): Fraction };

const POWER = 3;
const OPERATORS: Record<string, Operator | undefined> = {
  "+": { precedence: 1, apply: add },
  "-": { precedence: 1, apply: (a, b) => add(a, negate(b)) },
  "*": { precedence: 2, apply: multiply },
  "/": { precedence: 2, apply: divide },
  "%": { precedence: 2, apply: remainder },
  "^": { precedence: POWER, apply: power },
};

/**
 * Evaluates an arithmetic expression. Workers have no `eval`, and a model's text should never be passed to one. A result
 * that a number cannot hold exactly is text: all its digits, or "about" and the first of them.
 */
export function evaluate(expression: string): number | string {
  const tokens: string[] = expression.replaceAll("**", "^").match(/(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|\S/gi) ?? [];
  const unexpected = (token: string | undefined): ToolError =>
    new ToolError(`Unexpected ${token ? `"${token}"` : "end"}. Use plain numbers, + - * / % ^ and parentheses.`);

  function operand(): Fraction {
    const token = tokens.shift();
    if (token === "-") return negate(operation(POWER));
    if (token === "+") return operation(POWER);
    if (token && !Number.isNaN(Number(token))) return parseFraction(token);
    if (token !== "(") throw unexpected(token);
    const value = operation(0);
    if (tokens[0] !== ")") throw unexpected(tokens[0]);
    tokens.shift();
    return value;
  }

  /** Parses operands and operators for as long as the operators have at least the precedence `lowest`. */
  function operation(lowest: number): Fraction {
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
  const text = describeFraction(value);
  return `${Number(text)}` === text ? Number(text) : text;
}
