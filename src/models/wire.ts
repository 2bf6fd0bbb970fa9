// Converts JSON, ids and schemas to forms that every provider accepts, whatever its API.

import { isRecord, parseJson } from "../common/json.ts";
import type { ToolCall } from "../kernel/events/values.ts";
import { itemsOf } from "./fields.ts";
import type { ModelRequest } from "./model.ts";

/** `JSON.stringify` escapes only lone surrogates. Escaped backslashes are matched too, so that they are skipped. */
const LONE_SURROGATE = /\\\\|\\ud[89a-f]../g;

/** Serializes a value with lone surrogates replaced, because strict parsers refuse a request that has one. */
export function toWireJson(value: object | string): string {
  const json = JSON.stringify(value);
  return json.includes("\\ud") ? json.replace(LONE_SURROGATE, (found) => (found === "\\\\" ? found : "\ufffd")) : json;
}

/** A schema without the `$schema` keyword, which some providers refuse. */
export function toWireSchema({ $schema: _, ...schema }: Record<string, unknown>): Record<string, unknown> {
  return schema;
}

export function toWireCall({ id, name, arguments: text }: ToolCall): ToolCall {
  // A gateway that translates between APIs parses the arguments too, so escaped lone surrogates in them are replaced.
  const value = /\\ud[89a-f]/i.test(text) && parseJson(text);
  return { id: toWireCallId(id), name, arguments: isRecord(value) ? toWireJson(value) : text };
}

const ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/** Hashes a call's id into nine letters and digits (53 bits), which is the only form that all providers accept. */
export function toWireCallId(id: string): string {
  return hashDigits(id, 0x9e3779b1, 5) + hashDigits(id, 0x85ebca6b, 4);
}

function hashDigits(text: string, multiplier: number, length: number): string {
  let hash = multiplier;
  for (let at = 0; at < text.length; at++) {
    hash = Math.imul(hash ^ text.charCodeAt(at), multiplier);
    hash ^= hash >>> 15;
  }
  let digits = "";
  for (let rest = hash >>> 0; digits.length < length; rest = Math.floor(rest / ALPHABET.length)) {
    digits += ALPHABET.charAt(rest % ALPHABET.length);
  }
  return digits;
}

/** The keywords that strict mode is known to accept. A schema with any other keyword is sent without strict mode. */
const STRICT_KEYWORDS = new Set(
  `type title description enum const anyOf $ref $defs properties required additionalProperties items minItems maxItems
  pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf`.split(/\s+/),
);
const STRICT_FORMAT = /^(?:date-time|time|date|duration|email|hostname|ipv4|ipv6|uuid)$/;

/** The `json_schema` format for a request's `output`. Providers accept only object schemas, so others get no format. */
export function outputFormat(
  { output }: ModelRequest,
  options: { responseFormat?: boolean },
): { name: string; schema: Record<string, unknown>; strict: boolean } | undefined {
  if (output?.type !== "object" || options.responseFormat === false) return undefined;
  const schema = toWireSchema(output);
  return { name: "output", schema, strict: allowsStrict(schema) };
}

function allowsStrict(schema: unknown): boolean {
  if (!isRecord(schema)) return false;
  const keywords = Object.keys(schema);
  if (!keywords.every((keyword) => STRICT_KEYWORDS.has(keyword))) return false;
  if (schema.$ref) return keywords.length === 1;
  if (!schema.type && !schema.anyOf) return false;
  if (schema.format && !STRICT_FORMAT.test(String(schema.format))) return false;
  if (typeof schema.pattern === "string" && /\(\?<?[=!]/.test(schema.pattern)) return false;

  const types = [schema.type].flat();
  if (types.includes("object")) {
    const required = itemsOf(schema.required);
    const allRequired = Object.keys(schema.properties ?? {}).every((name) => required.includes(name));
    if (schema.additionalProperties !== false || !allRequired) return false;
  }
  if (types.includes("array") && !allowsStrict(schema.items)) return false;
  return [schema.properties, schema.$defs, schema.anyOf].every((group) =>
    Object.values(group ?? {}).every(allowsStrict),
  );
}
