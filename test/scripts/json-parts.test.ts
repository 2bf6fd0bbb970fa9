import * as fc from "fast-check";
import { expect, test } from "vitest";
import { JOIN_SOURCE, jsonParts } from "../../src/scripts/sandbox/json-parts.ts";

const join = new Function(`return ${JOIN_SOURCE}`)();

test("the parts of any value join to that value, wherever it is cut", async () => {
  const text = fc.string({ unit: fc.constantFrom(...'a1"\\,:[]{}\n\0😀', "\ud800", "__proto__") });
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 4 },
      fc.oneof(text, fc.integer(), fc.constant(null)),
      fc.array(tie("value"), { maxLength: 4 }),
      fc.array(fc.tuple(text, tie("value")), { maxLength: 4 }).map(Object.fromEntries),
    ),
  }));
  const property = fc.property(value, fc.integer({ min: 1, max: 30 }), (whole, partChars) => {
    const [first, ...rest] = jsonParts(whole, partChars);
    const joined = rest.reduce((sum, { json, path }) => join(sum, JSON.parse(json), path), JSON.parse(first.json));
    expect(JSON.stringify(joined)).toBe(JSON.stringify(whole));
  });
  await fc.assert(property, { seed: 1, numRuns: 1_000 });
});

test("no part is much longer than asked for", () => {
  const value = { text: "é".repeat(1_000), rows: Array.from({ length: 500 }, (_, n) => ({ n })) };
  expect(Math.max(...Array.from(jsonParts(value, 100), ({ json }) => json.length))).toBeLessThan(130);
});
