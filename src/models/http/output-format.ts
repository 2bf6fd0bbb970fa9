import { isRecord } from "../../common/json.ts";
import type { ModelRequest } from "../model.ts";
import type { ProviderOptions } from "./options.ts";
import { toWireSchema } from "./serialize.ts";

/** What strict mode is known to take. With any other keyword the schema is still sent, but as a guide. */
const STRICT_KEYWORDS = new Set(
  `type title description enum const anyOf $ref $defs properties required additionalProperties items minItems maxItems
  pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf`.split(/\s+/),
);
const STRICT_FORMAT = /^(?:date-time|time|date|duration|email|hostname|ipv4|ipv6|uuid)$/;

/** The `json_schema` format for a request's `output`. There is none unless it is an object: providers take no other. */
export function outputFormat(
  { output }: ModelRequest,
  options: ProviderOptions,
): { name: string; schema: object; strict: boolean } | undefined {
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
    const required = Array.isArray(schema.required) ? schema.required : [];
    const allRequired = Object.keys(schema.properties ?? {}).every((name) => required.includes(name));
    if (schema.additionalProperties !== false || !allRequired) return false;
  }
  if (types.includes("array") && !allowsStrict(schema.items)) return false;
  return [schema.properties, schema.$defs, schema.anyOf].every((group) =>
    Object.values(group ?? {}).every(allowsStrict),
  );
}
