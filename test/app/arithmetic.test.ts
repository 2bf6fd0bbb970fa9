import * as fc from "fast-check";
import { ToolError } from "turnlog";
import { expect, test } from "vitest";
import { evaluate } from "../../src/app/arithmetic.ts";

test.each([
  ["2 + 3 * 4", 14],
  ["(2 + 3) * 4", 20],
  ["10 - 4 - 3", 3],
  ["24 / 4 / 2", 3],
  ["7 % 4 * 2", 6],
  ["2 ^ 3 ^ 2", 512],
  ["2 ** 10", 1_024],
  ["-2 ^ 2", -4],
  ["2 ^ -1", 0.5],
  ["2 ^ -1 * 4", 2],
  ["3 - -2", 5],
  ["0.1 + 0.2", 0.3],
  [".5 + 1. + 1e3 + 25E-1", 1_004],
  ["2 ^ 53 - 1", Number.MAX_SAFE_INTEGER],
  ["123456789 * 987654321", "121932631112635269"],
  ["1e15 + 0.1 - 1e15", 0.1],
  ["2 ^ 100", "1267650600228229401496703205376"],
  ["-7.5 % 2", -1.5],
  ["1 / 3 * 3", 1],
  ["100 - 100", 0],
  ["-2 / 3", "about -0.666666666666667"],
  ["2 ^ 0.5", "about 1.4142135623731"],
])("%s is %s", (expression, value) => {
  expect(evaluate(expression)).toBe(value);
});

test.each([
  ["", "Unexpected end"],
  ["2 +", "Unexpected end"],
  ["(2 + 3", "Unexpected end"],
  ["2 + 3)", 'Unexpected ")"'],
  ["1,000 + 1", 'Unexpected ","'],
  ["2 3", 'Unexpected "3"'],
  ["sqrt(4)", 'Unexpected "s"'],
  ["1 / 0", "not a finite number"],
  ["9 ^ 9 ^ 9", "more than 2000 digits"],
  ["10 ^ 400 / 3", "not a finite number"],
  ["(-8) ^ 0.5", "not a finite number"],
])("%j is refused: %s", (expression, message) => {
  expect(() => evaluate(expression)).toThrow(message);
});

test("any text gives a finite number or an error that the model can read", async () => {
  const text = fc.string({ unit: fc.constantFrom(..."0123456789.e+-*/%^() x"), maxLength: 12 });
  const property = fc.asyncProperty(text, async (expression) => {
    try {
      return /^(about )?-?\d+(\.\d+)?$/.test(`${evaluate(expression)}`);
    } catch (error) {
      return error instanceof ToolError;
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 2_000 });
});
