import { expect, test } from "vitest";
import * as z from "zod";
import { answerOf, fieldsOf, initialTextsOf } from "../../../src/playground/page/chat/question-fields.ts";

const objectWith = (field: object, isRequired = true) => ({
  type: "object",
  properties: { field },
  required: isRequired ? ["field"] : [],
});

test.each([
  ["enumNames", { enum: ["a", "b"], enumNames: ["Ant", "Bee"] }, "choice", ["1"], "b"],
  ["titled choices", { type: "array", items: { anyOf: [{ const: "a", title: "Ant" }] } }, "choices", ["0"], ["a"]],
  ["no choice", { type: "array", items: { enum: ["a"] } }, "choices", [], []],
  ["a zero", { type: "number" }, "number", ["0"], 0],
  ["digits in a text", { type: "string" }, "text", ["007"], "007"],
  ["an unchecked box", { type: "boolean" }, "checkbox", [], false],
  ["a nullable text", z.toJSONSchema(z.string().nullable()), "text", [""], null],
  ["a nullable number", { type: ["number", "null"] }, "number", ["1.5"], 1.5],
  ["a list of texts", { type: "array", items: { type: "string" } }, "json", ['["a"]'], ["a"]],
  ["a union", z.toJSONSchema(z.union([z.string(), z.number()])), "json", ["1"], 1],
])("%s gives its value", (_, schema, kind, texts, value) => {
  const fields = fieldsOf(objectWith(schema));
  expect(fields[0].kind).toBe(kind);
  expect(answerOf(fields, () => texts)).toEqual({ field: value });
});

test.each([{ type: "string" }, { type: "number" }, { type: "boolean" }, { enum: [1] }, {}])(
  "an optional field of %j that is left empty is left out",
  (schema) => expect(answerOf(fieldsOf(objectWith(schema, false)), () => [""])).toStrictEqual({}),
);

test("a default that the user has cleared does not come back", () => {
  const fields = fieldsOf(objectWith({ type: "string", default: "tea" }, false));
  expect(initialTextsOf(fields[0])).toEqual(["tea"]);
  expect(answerOf(fields, () => [""])).toEqual({ field: "" });
});

test("a schema that is no object with properties is one field for the whole answer", () => {
  expect(answerOf(fieldsOf({ enum: ["a", "b"] }), () => ["1"])).toBe("b");
  expect(answerOf(fieldsOf(z.toJSONSchema(z.record(z.string(), z.number()))), () => ['{"a":1}'])).toEqual({ a: 1 });
});
