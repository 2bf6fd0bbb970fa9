// Parses a tool call's arguments and corrects common model mistakes, such as a number sent as a string. Only the JSON
// types are checked here. The tool's schema still validates the result.

import { isRecord, nestsDeeperThan } from "../common/json.ts";
import { MAX_VALUE_DEPTH } from "../common/limits.ts";
import { cutToChars } from "../common/text.ts";
import { fieldsOf, itemsOf } from "./fields.ts";
import { resolveRef, type Schema } from "./tool-schema.ts";

/**
 * The parsed arguments, or a `problem` to report to the model. `corrected` is the JSON of `value`, and is set only if
 * that differs from what the model wrote.
 */
type CallArguments =
  | { value: Record<string, unknown>; corrected?: string; problem?: undefined }
  | { value?: undefined; corrected?: undefined; problem: string };

/** The result of matching a value to a schema. `value` is the same object as the input unless it was corrected. */
interface Match {
  value: unknown;
  fits: boolean;
}

const MAX_SHOWN_DIGITS = 40;
/** A double never needs more digits than this, so a number with more digits was meant to be exact. */
const MAX_DOUBLE_DIGITS = 17;
/**
 * Matches text that may hold a number too large for a double. Only such text is parsed with a reviver, which is slow.
 */
const MAY_BE_UNSAFE = /\d{16}|\d[eE]/;

/** The source text of a number that a double would round. */
class UnsafeNumber {
  readonly source: string;

  constructor(source: string) {
    this.source = source;
  }
}

/** Parses `text` against a tool's JSON Schema. Arguments that are already valid are never changed. */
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

/**
 * A reviver that replaces each inexact number with an `UnsafeNumber`. `JSON.parse` passes the number's source text in a
 * third parameter, which TypeScript's library types lack.
 */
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

/** Matches a value to a schema. If the value does not fit but a coerced form of it does, the coerced form is used. */
class ArgumentReader {
  readonly #root: Schema;
  /**
   * Results by schema and value. Without this cache, nested unions would take exponential time, and a circular `$ref`
   * would never finish.
   */
  readonly #matches = new Map<Schema, Map<unknown, Match>>();
  readonly #coerced = new Map<string, unknown>();

  constructor(root: Schema) {
    this.#root = root;
  }

  read(value: unknown, schema: unknown): Match {
    if (!isRecord(schema)) return { value, fits: schema !== false };
    const matches = this.#matches.get(schema) ?? new Map<unknown, Match>();
    const known = matches.get(value);
    if (known) return known;
    this.#matches.set(schema, matches.set(value, { value, fits: false }));

    let match = this.#readWithoutCoercion(value, schema);
    const coerced = match.fits ? undefined : this.#coerce(value);
    const other = coerced === undefined ? undefined : this.#readWithoutCoercion(coerced, schema);
    if (other?.fits) match = other;
    matches.set(value, match);
    return match;
  }

  /** Coerces a string to the JSON value that it contains, or an integer that is too large to a string of its digits. */
  #coerce(value: unknown): unknown {
    if (value instanceof UnsafeNumber) {
      const { source } = value;
      // Digits that are exactly what a double prints may already have been rounded, as Gemini's provider package does.
      return /^-?\d+$/.test(source) && source !== String(Number(source)) ? source : undefined;
    }
    if (typeof value !== "string") return undefined;
    if (!this.#coerced.has(value)) {
      const parsed = parseExactly(value);
      const isUsable = typeof parsed !== "string" && !nestsDeeperThan(parsed, MAX_VALUE_DEPTH);
      this.#coerced.set(value, isUsable ? parsed : undefined);
    }
    return this.#coerced.get(value);
  }

  #readWithoutCoercion(given: unknown, schema: Schema): Match {
    if (!hasType(given, schema)) return { value: given, fits: false };
    let { value, fits } = this.#readChildren(given, schema);
    const apply = (match: Match): void => {
      value = match.value;
      fits &&= match.fits;
    };
    for (const subschema of [resolveRef(this.#root, schema.$ref), ...itemsOf(schema.allOf)])
      apply(this.read(value, subschema));
    for (const forms of [schema.oneOf, schema.anyOf]) if (Array.isArray(forms)) apply(this.#readUnion(value, forms));
    return { value, fits };
  }

  #readUnion(value: unknown, forms: unknown[]): Match {
    const matches = forms.map((form) => this.read(value, form)).filter(({ fits }) => fits);
    if (matches.some((match) => match.value === value)) return { value, fits: true };
    const [first, ...others] = matches;
    const isUnambiguous = others.every((other) => JSON.stringify(other.value) === JSON.stringify(first?.value));
    return first && isUnambiguous ? first : { value, fits: false };
  }

  #readChildren(value: unknown, schema: Schema): Match {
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
      const match = this.read(field, isNamed ? properties[name] : others);
      // In a map, null could mean "remove this key", so null is treated as "omitted" only in an object with fixed
      // fields.
      const isAbsent = field === null && !match.fits && !required.includes(name) && (isNamed || others === false);
      return isAbsent ? [] : [{ name, ...match }];
    });
    const isSame =
      fields.length === Object.keys(value).length && fields.every((field) => field.value === value[field.name]);
    return {
      value: isSame ? value : Object.fromEntries(fields.map((field) => [field.name, field.value])),
      fits: fields.every(({ fits }) => fits) && required.every((name) => Object.hasOwn(value, String(name))),
    };
  }
}

/**
 * Whether `type`, `const` and `enum` allow the value. Constants that are objects or arrays are compared only by type.
 */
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
