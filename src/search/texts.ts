// The texts of a tool that are searched.

import { isRecord } from "../common/json.ts";
import type { ToolSpec } from "../kernel/events/values.ts";
import { memoize } from "../models/memoize.ts";

export interface Texts {
  name: string;
  description: string;
  parameters: string;
}

/** A longer description is cut for the index, and so are the texts of a tool's parameters. */
const MAX_TEXT_CHARS = 2_000;
const MAX_SCHEMA_DEPTH = 8;

export const textsOf: (spec: ToolSpec) => Texts = memoize(
  ({ name, description, parameters }: ToolSpec): Texts => ({
    name,
    description: `${description ?? ""}`.slice(0, MAX_TEXT_CHARS),
    parameters: schemaTexts(parameters).join(" ").slice(0, MAX_TEXT_CHARS),
  }),
);

/** The names, descriptions and allowed values in a JSON Schema. */
function schemaTexts(schema: unknown, depth = 0): string[] {
  if (depth > MAX_SCHEMA_DEPTH) return [];
  if (Array.isArray(schema)) return schema.flatMap((item) => schemaTexts(item, depth + 1));
  if (!isRecord(schema)) return [];
  const { description, enum: values, properties, $defs, items, anyOf, oneOf, allOf } = schema;
  const fields = isRecord(properties) ? properties : {};
  const children = [
    ...Object.values(fields),
    ...Object.values(isRecord($defs) ? $defs : {}),
    items,
    anyOf,
    oneOf,
    allOf,
  ];
  return [
    ...[...Object.keys(fields), description, values].flat().filter((text) => typeof text === "string"),
    ...children.flatMap((child) => schemaTexts(child, depth + 1)),
  ];
}

export function areSameTexts(a: Texts, b: Texts | undefined): boolean {
  return a === b || (a.name === b?.name && a.description === b.description && a.parameters === b.parameters);
}
