// Converts a question's JSON Schema to the fields of a form, and the form's values to an answer. The server checks the
// answer, so a rule that a browser's control lacks is left to the server.
import type { Json } from "turnlog/client";
import { isJsonObject, type JsonObject } from "../format.ts";

type Option = { value: Json; label: string };

type Control =
  | { kind: "text"; input?: (typeof INPUTS)[number]["input"] }
  | { kind: "number"; min?: number; max?: number; step: 1 | "any" }
  | { kind: "checkbox" | "json" }
  | { kind: "choice" | "choices"; options: Option[] };

export type Field = Control & {
  /** The property of the answer. It is absent if the field is the whole answer. */
  name?: string;
  label: string;
  description?: string;
  /** The field must not be left empty. */
  isRequired: boolean;
  default?: Json;
  /** What an empty field gives. Without it, the answer lacks the property. */
  empty?: Json;
};

/** The input for each `format` that a browser has a control for. */
const INPUTS = [
  { format: "email", input: { type: "email" } },
  { format: "uri", input: { type: "url" } },
  { format: "date", input: { type: "date" } },
  { format: "date-time", input: { type: "datetime-local" } },
] as const;

const YES_OR_NO = [
  { value: true, label: "Yes" },
  { value: false, label: "No" },
];

const textOf = (value: Json | undefined): string | undefined => (typeof value === "string" ? value : undefined);
const numberOf = (value: Json | undefined): number | undefined => (typeof value === "number" ? value : undefined);
const listOf = (value: Json | undefined): Json[] => (Array.isArray(value) ? value : []);
const objectOf = (value: unknown): JsonObject => (isJsonObject(value) ? value : {});

export function fieldsOf(given: unknown): Field[] {
  const schema = objectOf(given);
  if (!isJsonObject(schema.properties)) return [fieldOf(undefined, schema, true)];
  const required = listOf(schema.required);
  return Object.entries(schema.properties).map(([name, own]) => fieldOf(name, objectOf(own), required.includes(name)));
}

function fieldOf(name: string | undefined, given: JsonObject, mustBeSent: boolean): Field {
  const inner = withoutNull(given);
  const schema = inner ?? given;
  const hasDefault = schema.default !== undefined;
  const control = controlOf(schema, !inner && (mustBeSent || hasDefault));
  const isPlainText = control.kind === "text" && !control.input;
  // If the user clears a default, leaving the property out would bring the default back.
  const blank = inner ? null : control.kind === "choices" ? [] : isPlainText ? "" : undefined;
  return {
    ...control,
    name,
    label: textOf(schema.title) ?? name ?? "Your answer",
    description: textOf(schema.description),
    isRequired: mustBeSent && !inner && control.kind !== "checkbox" && control.kind !== "choices",
    default: schema.default,
    empty: mustBeSent || hasDefault ? blank : undefined,
  };
}

/** For a schema that allows null and one other type, the schema of that type. */
function withoutNull(schema: JsonObject): JsonObject | undefined {
  const { anyOf, ...shared } = schema;
  const members = anyOf ? listOf(anyOf).map(objectOf) : listOf(schema.type).map((type) => ({ type }));
  const others = members.filter(({ type }) => type !== "null");
  return members.length === 2 && others.length === 1 ? { ...shared, ...others[0] } : undefined;
}

/** A checkbox cannot be left unanswered, so a boolean gets one only if it `alwaysHasValue`. */
function controlOf(schema: JsonObject, alwaysHasValue: boolean): Control {
  const options = optionsOf(schema.type === "array" ? objectOf(schema.items) : schema);
  if (options) return { kind: schema.type === "array" ? "choices" : "choice", options };
  const [min, max] = [numberOf(schema.minimum), numberOf(schema.maximum)];
  switch (schema.type) {
    case "string":
      return { kind: "text", input: INPUTS.find(({ format }) => format === schema.format)?.input };
    case "number":
      return { kind: "number", min, max, step: "any" };
    case "integer":
      // A browser counts the steps from `min`.
      return { kind: "number", min: min && Math.ceil(min), max, step: 1 };
    case "boolean":
      return alwaysHasValue ? { kind: "checkbox" } : { kind: "choice", options: YES_OR_NO };
    default:
      return { kind: "json" };
  }
}

/** Reads `enum`, with or without `enumNames`, or a `oneOf` or `anyOf` of constants. */
function optionsOf(schema: JsonObject): Option[] | undefined {
  const option = (value: Json, title: Json | undefined): Option => ({
    value,
    label: textOf(title) ?? textOf(value) ?? JSON.stringify(value),
  });
  if (Array.isArray(schema.enum)) return schema.enum.map((value, at) => option(value, listOf(schema.enumNames)[at]));
  if (schema.const !== undefined) return [option(schema.const, schema.title)];
  const members = listOf(schema.oneOf ?? schema.anyOf).map((member) => optionsOf(objectOf(member)));
  return members.length > 0 && members.every((each) => each !== undefined) ? members.flat() : undefined;
}

/** The texts that a field's controls start with. An option's text is its index. */
export function initialTextsOf(field: Field): string[] {
  const { default: value } = field;
  if (value === undefined) return [];
  if ("options" in field) {
    const chosen = (field.kind === "choices" ? listOf(value) : [value]).map((each) => JSON.stringify(each));
    return field.options.flatMap((option, at) => (chosen.includes(JSON.stringify(option.value)) ? `${at}` : []));
  }
  if (field.kind === "json") return [JSON.stringify(value)];
  if (value === null || value === false) return [];
  return [field.kind === "text" && field.input?.type === "datetime-local" ? localTimeOf(`${value}`) : `${value}`];
}

function localTimeOf(isoTime: string): string {
  const time = new Date(isoTime);
  const shifted = new Date(time.getTime() - time.getTimezoneOffset() * 60_000);
  // `toJSON` gives null for a time that is not valid.
  return shifted.toJSON()?.slice(0, "yyyy-mm-ddThh:mm:ss".length) ?? "";
}

/** `textsOf` gives what the controls of the field with this index hold. Throws if a JSON field holds no JSON. */
export function answerOf(fields: Field[], textsOf: (index: number) => string[]): Json {
  const values = fields.map((field, index) => fieldValueOf(field, textsOf(index)));
  if (fields[0] && fields[0].name === undefined) return values[0] ?? null;
  return Object.fromEntries(fields.flatMap(({ name }, at) => (values[at] === undefined ? [] : [[name, values[at]]])));
}

function fieldValueOf(field: Field, texts: string[]): Json | undefined {
  const [text = ""] = texts;
  if (field.kind === "checkbox") return text !== "";
  if (text === "") return field.empty;
  switch (field.kind) {
    case "text":
      return field.input?.type === "datetime-local" ? new Date(text).toISOString() : text;
    case "number":
      return Number(text);
    case "choice":
      return field.options[Number(text)]?.value;
    case "choices":
      return field.options.filter((_, at) => texts.includes(`${at}`)).map(({ value }) => value);
    case "json":
      try {
        return JSON.parse(text);
      } catch {
        throw new Error(`${field.label} is not valid JSON. A text needs "quotation marks".`);
      }
  }
}
