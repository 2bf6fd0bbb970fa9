import * as fc from "fast-check";
import { expect, test } from "vitest";
import * as z from "zod";
import { readArguments } from "../../src/models/arguments.ts";

const read = (field: z.ZodType, text: string) =>
  readArguments(`{"a":${text}}`, z.toJSONSchema(z.object({ a: field }), { io: "input" }));
const Tree: z.ZodType = z.lazy(() =>
  z.union(["x", "y", "z"].map((kind) => z.object({ kind: z.literal(kind), size: z.number(), child: Tree.optional() }))),
);
const BIG = "1234567890123456789";

test.each([
  ["a number as text", z.number(), '"5"', 5],
  ["a boolean as text", z.boolean(), '"false"', false],
  ["a constant as text", z.literal([1, 2]), '"2"', 2],
  ["null for an optional field", z.string().optional(), "null", undefined],
  ["null for a field with a default", z.number().default(3), "null", undefined],
  ["null for a field that a closed object lacks", z.strictObject({}), '{"b":null}', {}],
  ["an array as text", z.array(z.int()), '"[1, \\"2\\"]"', [1, 2]],
  ["an object as text", z.object({ b: z.boolean().nullable() }), '"{\\"b\\":\\"true\\"}"', { b: true }],
  ["a tuple", z.tuple([z.string(), z.number()]), '["1","2"]', ["1", 2]],
  ["a map", z.record(z.string(), z.number()), '{"b":"1"}', { b: 1 }],
  ["a recursive union", Tree, '{"kind":"y","size":"1","child":null}', { kind: "y", size: 1 }],
  ["a large integer for a string", z.string(), BIG, BIG],
  [
    "a large integer for a number or a string",
    z.array(z.union([z.number(), z.string()])),
    `[1,-${BIG}]`,
    [1, `-${BIG}`],
  ],
])("%s is read as it was meant, and the corrected text says so", (_, field, text, a) => {
  expect(read(field, text)).toEqual({ value: { a }, corrected: JSON.stringify({ a }) });
});

test.each([
  ["text where text is allowed", z.union([z.number(), z.string()]), '"5"'],
  ["null where null is allowed", z.string().nullish(), "null"],
  ["null for a required field", z.string(), "null"],
  ["null in a map", z.record(z.string(), z.number()), '{"b":null}'],
  ["a fraction for an integer", z.int(), '"5.5"'],
  ["text that is no number", z.number(), '"007"'],
  ["empty text", z.number(), '""'],
  ["a large integer as text, for a number", z.number(), `"${BIG}"`],
  [
    "two readings",
    z.union([z.object({ b: z.number(), c: z.string() }), z.object({ b: z.string(), c: z.number() })]),
    '{"b":"1","c":"2"}',
  ],
  ["the largest safe integer", z.number(), "9007199254740991"],
  ["a large number that is exact", z.number(), "10000000000000000000"],
  ["a large number with an exponent", z.number(), "6.02e23"],
  ["a long fraction", z.number(), "0.12345678901234567890"],
])("%s is left alone", (_, field, text) => {
  expect(read(field, text)).toEqual({ value: { a: JSON.parse(text) } });
});

test.each([
  [z.number(), BIG],
  [z.int(), "9007199254740993"],
  [z.number(), `${BIG}.0`],
  [z.number(), "1.234567890123456789e18"],
  [z.number(), "1e999"],
  [z.unknown(), `{"b":[-${BIG}]}`],
])("a number that would be rounded is refused, with advice (%#)", (field, text) => {
  expect(read(field, text).problem).toMatch(/too large.*Send it as a string/);
});

test.each([
  ['{"a":', "not valid JSON"],
  ["[]", "a JSON object"],
  [BIG, "a JSON object"],
  [`{"a":${"[".repeat(300)}${"]".repeat(300)}}`, "nest deeper"],
])("text that is no usable object is refused (%#)", (text, problem) => {
  expect(readArguments(text, {}).problem).toContain(problem);
});

test("blank arguments are an empty object, and an object that was encoded twice is that object", () => {
  expect(readArguments(" ", {})).toEqual({ value: {} });
  expect(readArguments('"{\\"a\\":1}"', {})).toEqual({ value: { a: 1 }, corrected: '{"a":1}' });
});

test("deep unions and circular references come to an end", () => {
  const nest = (size: unknown) =>
    Array.from({ length: 100 }).reduce((child) => ({ kind: "z", size, child }), undefined);
  expect(read(Tree, JSON.stringify(nest("1"))).value).toEqual({ a: nest(1) });
  const circular = { properties: { a: { $ref: "#/$defs/A" } }, $defs: { A: { $ref: "#/$defs/A" } } };
  expect(readArguments('{"a":"1"}', circular)).toEqual({ value: { a: "1" } });
});

test("a valid value is never changed", async () => {
  const field = z.union([z.string(), z.null(), z.array(z.json()), z.object({ b: z.number().optional() }), z.json()]);
  const tricky = fc.constantFrom("5", "true", "null", "[]", null, { b: null }, { b: "5" }, ["1"]);
  const property = fc.property(fc.oneof(tricky, fc.jsonValue()), (value) => {
    expect(read(field, JSON.stringify(value)).corrected).toBeUndefined();
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});
