// What a user or the model reads when a value does not pass a JSON Schema.
import { expect, test } from "vitest";
import { compileSchema } from "../../src/kernel/definition/schema.ts";

const schema = compileSchema(
  {
    type: "object",
    properties: {
      größe: { type: "string", minLength: 3 },
      lines: { type: "array", items: { type: "object", properties: { count: { type: "number", minimum: 1 } } } },
      "\ud800": { type: "string", minLength: 3 },
    },
    required: ["größe"],
  },
  "A test",
);

test.each([
  [{ größe: "x" }, "größe: String is too short (1 < 3)"],
  [{ größe: "XXL", lines: [{ count: 0 }] }, "lines.0.count: 0 is less than 1"],
  [{ größe: "XXL", "\ud800": "x" }, "?: String is too short (1 < 3)"],
  [{}, 'Instance does not have required property "größe"'],
])("a problem is named once, after the path of its field: %j", async (value, problem) => {
  expect(await schema.check(value)).toEqual({ ok: false, problem });
});
