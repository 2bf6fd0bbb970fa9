// A call's arguments as the model meant them. Only shapes are looked at here: the tool's schema still checks the result.

import { isRecord, nestsDeeperThan } from "../common/json.ts";
import { MAX_VALUE_DEPTH } from "../common/limits.ts";
import { cutToChars } from "../common/text.ts";
import { fieldsOf, itemsOf } from "./fields.ts";
import { resolveRef, type Schema } from "./tool-schema.ts";

/** `corrected` is the text of `value`, where that differs from what the model wrote. `problem` is for the model. */
type CallArguments =
  | { value: Record<string, unknown>; corrected?: string; problem?: undefined }
  | { value?: undefined; corrected?: undefined; problem: string };

/** `value` is the very one that was given, unless it had to change. */
interface Reading {
  value: unknown;
  fits: boolean;
}

const MAX_SHOWN_DIGITS = 40;
/** A double never needs more digits than this, so a number with more was meant exactly. */
const MAX_DOUBLE_DIGITS = 17;
/** Only such a text is parsed with a reviver, which is slow. */
const MAY_BE_UNSAFE = /\d{16}|\d[eE]/;

/** A number that a double would round, as it was written. */
class UnsafeNumber {
  readonly source: string;

  constructor(source: string) {
    this.source = source;
  }
}

/** Reads `text` against a tool's JSON Schema. What is valid as it stands is never changed. */
export function readArguments(text: string, schema: Schema): CallArguments {
  const given = parseExactly(text.trim() || "{}");
  if (given === undefined) return { problem: "they are not valid JSON, perhaps because they were cut off" };
  if (nestsDeeperThan(given, MAX_VALUE_DEPTH)) return { problem: `they nest deeper than ${MAX_VALUE_DEPTH} levels` };
  const { value } = new ArgumentReader(schema).read(given, { ...schema, type: "object" });
  if (!isObject(value)) return { problem: "they must be a JSON object" };
  const unsafe = findUnsafe(value);
  if (!unsafe) return value === given ? { value } : { value, corrected: JSON.stringify(value) };
  return {
    problem:
      `the number ${cutToChars(unsafe.source, MAX_SHOWN_DIGITS)} is too large to be passed on exactly. Send it as a string ` +
      "if the tool takes one there, or with an exponent (1.5e20) if it need not be exact. Otherwise tell the user that " +
      "this tool cannot take it",
  };
}

function parseExactly(text: string): unknown {
  try {
    return MAY_BE_UNSAFE.test(text) ? JSON.parse(text, keepUnsafe) : JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** A reviver for `JSON.parse`, which gives it each number's text. TypeScript's library lacks that third parameter. */
function keepUnsafe(_key: string, value: unknown, { source } = { source: "" }): unknown {
  if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
  const [mantissa = "", exponent] = source.split(/e/i);
  const digits = mantissa.replace(/\.0+$/, "");
  const isExact =
    Number.isFinite(value) &&
    (exponent === undefined
      ? digits === String(value) && digits === String(BigInt(value))
      : digits.replace(/\D/g, "").length <= MAX_DOUBLE_DIGITS);
  return isExact ? value : new UnsafeNumber(exponent === undefined ? digits : source);
}

function findUnsafe(value: unknown): UnsafeNumber | undefined {
  if (value instanceof UnsafeNumber) return value;
  return typeof value === "object" && value ? Object.values(value).map(findUnsafe).find(Boolean) : undefined;
}

function isObject(value: unknown): value is Record<string, unknown> {
  return isRecord(value) && !(value instanceof UnsafeNumber);
}

/** Reads a value against a schema. Where it does not fit, and another meaning of it does, that one is taken. */
class ArgumentReader {
  readonly #root: Schema;
  /** By schema and value. Without it, unions inside unions would take exponential time, and a circular `$ref` for ever. */
  readonly #readings = new Map<Schema, Map<unknown, Reading>>();
  readonly #meanings = new Map<string, unknown>();

  constructor(root: Schema) {
    this.#root = root;
  }

  read(value: unknown, schema: unknown): Reading {
    if (!isRecord(schema)) return { value, fits: schema !== false };
    const readings = this.#readings.get(schema) ?? new Map<unknown, Reading>();
    const known = readings.get(value);
    if (known) return known;
    this.#readings.set(schema, readings.set(value, { value, fits: false }));

    let reading = this.#readAsItIs(value, schema);
    const meant = reading.fits ? undefined : this.#otherMeaning(value);
    const other = meant === undefined ? undefined : this.#readAsItIs(meant, schema);
    if (other?.fits) reading = other;
    readings.set(value, reading);
    return reading;
  }

  /** Text may be the JSON of another type, and an integer that is too large may be its digits. */
  #otherMeaning(value: unknown): unknown {
    if (value instanceof UnsafeNumber) {
      const { source } = value;
      // Digits just as a double prints them may have been rounded on the way, as they are by Gemini's package.
      return /^-?\d+$/.test(source) && source !== String(Number(source)) ? source : undefined;
    }
    if (typeof value !== "string") return undefined;
    if (!this.#meanings.has(value)) {
      const parsed = parseExactly(value);
      const isUsable = typeof parsed !== "string" && !nestsDeeperThan(parsed, MAX_VALUE_DEPTH);
      this.#meanings.set(value, isUsable ? parsed : undefined);
    }
    return this.#meanings.get(value);
  }

  #readAsItIs(given: unknown, schema: Schema): Reading {
    if (!hasType(given, schema)) return { value: given, fits: false };
    let { value, fits } = this.#readChildren(given, schema);
    const take = (reading: Reading): void => {
      value = reading.value;
      fits &&= reading.fits;
    };
    for (const also of [resolveRef(this.#root, schema.$ref), ...itemsOf(schema.allOf)]) take(this.read(value, also));
    for (const forms of [schema.oneOf, schema.anyOf]) if (Array.isArray(forms)) take(this.#readUnion(value, forms));
    return { value, fits };
  }

  #readUnion(value: unknown, forms: unknown[]): Reading {
    const readings = forms.map((form) => this.read(value, form)).filter(({ fits }) => fits);
    if (readings.some((reading) => reading.value === value)) return { value, fits: true };
    const [first, ...others] = readings;
    const isOnly = others.every((other) => JSON.stringify(other.value) === JSON.stringify(first?.value));
    return first && isOnly ? first : { value, fits: false };
  }

  #readChildren(value: unknown, schema: Schema): Reading {
    if (Array.isArray(value)) {
      const tuple = itemsOf(schema.prefixItems ?? schema.items);
      const items = value.map((item, index) => this.read(item, tuple[index] ?? schema.items));
      const isSame = items.every((item, index) => item.value === value[index]);
      return { value: isSame ? value : items.map((item) => item.value), fits: items.every(({ fits }) => fits) };
    }
    if (!isObject(value)) return { value, fits: true };

    const properties = fieldsOf(schema.properties);
    const required = itemsOf(schema.required);
    const others = schema.patternProperties ? true : schema.additionalProperties;
    const fields = Object.entries(value).flatMap(([name, field]) => {
      const isNamed = Object.hasOwn(properties, name);
      const reading = this.read(field, isNamed ? properties[name] : others);
      // In a map, a null could mean "remove this", so only a fixed field's null is taken for its absence.
      const isAbsent = field === null && !reading.fits && !required.includes(name) && (isNamed || others === false);
      return isAbsent ? [] : [{ name, ...reading }];
    });
    const isSame =
      fields.length === Object.keys(value).length && fields.every((field) => field.value === value[field.name]);
    return {
      value: isSame ? value : Object.fromEntries(fields.map((field) => [field.name, field.value])),
      fits: fields.every(({ fits }) => fits) && required.every((name) => Object.hasOwn(value, String(name))),
    };
  }
}

/** Whether `type`, `const` and `enum` allow the value. Objects and arrays among the constants are not compared. */
function hasType(value: unknown, schema: Schema): boolean {
  const constants = "const" in schema ? [schema.const] : schema.enum;
  const equals = (constant: unknown): boolean =>
    constant === value || (/array|object/.test(typeOf(value)) && typeOf(constant) === typeOf(value));
  if (Array.isArray(constants) && !constants.some(equals)) return false;
  const types = [schema.type ?? []].flat();
  return types.length === 0 || types.includes(typeOf(value)) || (types.includes("integer") && Number.isInteger(value));
}

function typeOf(value: unknown): string {
  if (value instanceof UnsafeNumber) return "unsafe";
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}
