import * as fc from "fast-check";
import { expect, test, vi } from "vitest";
import { JsonRedactor } from "../../src/agent/bundles/output-redactor/json-redactor.ts";
import { partialPattern } from "../../src/agent/bundles/output-redactor/partial-pattern.ts";
import { TextRedactor } from "../../src/agent/bundles/output-redactor/text-redactor.ts";
import { everyMatchOf } from "../../src/common/text.ts";
import { sized } from "../support/long.ts";

function rulesOf(pattern: RegExp | string) {
  const exact = everyMatchOf(pattern);
  return { patterns: [{ exact, partial: partialPattern(exact, 32) }], replacement: "#", contextChars: 32 };
}

const CHARACTERS = ["a", "b", ".", "\\w", "\\s", "[^a]", "[\\])|]", "\\x61", "\\u0062", "\\(", "\\p{L}", "😀"];
const quantifier = fc.constantFrom("", "", "", "*", "+", "?", "{2}", "{0,2}", "{2,}", "+?", "{1,3}?");
const { source } = fc.letrec<Record<string, string>>((tie) => ({
  source: fc
    .array(fc.array(tie("term"), { minLength: 1, maxLength: 3 }), { minLength: 1, maxLength: 2 })
    .map((options) => options.map((terms) => terms.join("")).join("|")),
  term: fc.oneof(
    { maxDepth: 2 },
    { weight: 5, arbitrary: fc.tuple(fc.constantFrom(...CHARACTERS), quantifier).map((parts) => parts.join("")) },
    fc.constantFrom("\\b", "\\B", "^", "$", "(a|b)\\1"),
    fc
      .tuple(fc.constantFrom("(", "(?:"), tie("source"), fc.constantFrom("", "?", "{2}", "{1,2}"))
      .map(([open, body, times]) => `${open}${body})${times}`),
    fc.tuple(fc.constantFrom("(?=", "(?!", "(?<=", "(?<!"), tie("source")).map(([open, body]) => `${open}${body})`),
  ),
}));

test("for any pattern, a streamed text is redacted as the whole text is, and nothing goes out too early", async () => {
  const text = fc.string({ unit: fc.constantFrom("a", "a", "b", "B", " ", "\n", "(", "😀"), maxLength: 10 });
  const property = fc.property(source, fc.constantFrom("", "i", "m", "s", "u"), text, (source, flags, text) => {
    const pattern = new RegExp(source, `${flags}g`);
    const redactor = new TextRedactor(rulesOf(pattern));
    const streamed = text.split("").reduce((all, unit) => all + redactor.push(unit), "") + redactor.end(false);
    expect(streamed).toBe(text.replace(pattern, (match) => match && "#"));
  });
  await fc.assert(property, { seed: 1, numRuns: sized(500, 3_000) });
});

test.each([
  [/(?<area>\d{3})-\d{4}/, "Call 555-12", "Call "],
  [/(?<=password: ).+/, "No secret here", "No secret here"],
  [/BEGIN[\s\S]*?END/, `Key: BEGIN${"x".repeat(500)}`, "Key: "],
  [/sk-(\w+-?)+/, `sk-${"a".repeat(60)} and`, "# and"],
  ["x".repeat(3_000), `Key: ${"x".repeat(2_999)}`, "Key: "],
  [/(\d)\1{3}/, "a".repeat(40), "a".repeat(8)],
  [/[\q{abc}]/v, "x".repeat(40), "x".repeat(8)],
])("a cut keeps what cannot start a match (%#)", (pattern, text, kept) => {
  const redactor = new TextRedactor(rulesOf(pattern));
  expect(redactor.push(text) + redactor.end(true)).toBe(kept);
});

test.each([
  ["prose", "", "some words "],
  ["a string", '{"a":"', "some\\nwords "],
  ["a match in a string", '{"a":"key-', "abcd"],
  ["an array", "[", '1234, "a", '],
])("the text searched grows in step with the reply, in %s", (_, start, piece) => {
  const redactor = new JsonRedactor(rulesOf(/key-\w+/));
  const searches = vi.spyOn(String.prototype, "matchAll");
  redactor.push(start);
  for (let count = 0; count < 5_000; count++) redactor.push(piece);
  const searchedChars = searches.mock.contexts.reduce((sum, text) => sum + text.length, 0);
  searches.mockRestore();
  expect(searchedChars).toBeLessThan(25 * 5_000 * piece.length);
});
