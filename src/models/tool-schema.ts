// Rewrites a tool's schema into a form that providers accept. Arguments are still validated against the original.

import { isRecord } from "../common/json.ts";
import type { ToolSpec } from "../kernel/events/values.ts";
import { fieldsOf, itemsOf } from "./fields.ts";
import { memoize } from "./memoize.ts";

export type Schema = Record<string, unknown>;

/**
 * The keywords that are kept at the root. Providers refuse several others there, so the rest move to the description.
 */
const ROOT_KEYWORDS =
  /^(?:type|title|description|properties|required|additionalProperties|\$defs|definitions|\$schema|\$id)$/;
const REFUSED_AT_ROOT = ["oneOf", "anyOf", "allOf", "$ref", "not", "enum", "const"];
const HOLDS_SCHEMAS =
  /^(?:items|prefixItems|(?:additional|unevaluated)(?:Items|Properties)|oneOf|anyOf|allOf|not|if|then|else|contains)$/;
const NAMES_SCHEMAS = /^(?:properties|patternProperties|dependentSchemas|dependencies|\$defs|definitions)$/;
/** Limits the work for a schema whose references expand exponentially. */
const MAX_BRANCHES = 1000;

/** Repairs a tool's schema, and caches the result. A tool that needs no repair is returned as the same object. */
export const repairTool: (tool: ToolSpec) => ToolSpec = memoize(repair);

/** Resolves a local `$ref` against `root`. */
export function resolveRef(root: Schema, ref: unknown): unknown {
  if (typeof ref !== "string" || !/^#(?:\/|$)/.test(ref)) return undefined;
  const keys = ref.split("/").slice(1);
  return keys.reduce<unknown>((node, escaped) => {
    const key = unescape(escaped).replaceAll("~1", "/").replaceAll("~0", "~");
    return Array.isArray(node) ? node[Number(key)] : fieldsOf(node)[key];
  }, root);
}

function repair(tool: ToolSpec): ToolSpec {
  const root = tool.parameters;
  const isCompound = REFUSED_AT_ROOT.some((keyword) => keyword in root);
  /**
   * Flattening restructures the root, so the targets of references into it are copied to `$defs`, under these names.
   */
  const moved = new Map<unknown, string>();
  const repairNode = (node: Schema): Schema => {
    // OpenAI refuses an array schema that has no `items`.
    const whole = [node.type].flat().includes("array") && !node.items ? { ...node, items: {} } : node;
    if (!isCompound || !/^#\/(?!\$defs\/|definitions\/)/.test(String(node.$ref))) return whole;
    if (!moved.has(node.$ref)) moved.set(node.$ref, `moved_${moved.size}`);
    return { ...whole, $ref: `#/$defs/${moved.get(node.$ref)}` };
  };
  const nested = fieldsOf(mapSchemas(root, repairNode));
  const $defs = { ...fieldsOf(nested.$defs) };
  for (const [ref, name] of moved) $defs[name] = resolveRef(nested, ref) ?? {};
  const source = moved.size > 0 ? { ...nested, $defs } : nested;

  const { schema, rules } = isCompound
    ? flatten(source, source, { left: MAX_BRANCHES })
    : { schema: source, rules: [] };
  const parameters = { ...schema, type: "object", properties: fieldsOf(schema.properties) };
  const description = [tool.description, ...rules].filter(Boolean).join("\n\n");
  const isSame = !isCompound && source === root && root.type === "object" && isRecord(root.properties);
  return isSame ? tool : { ...tool, description, parameters };
}

/** Applies `change` to every schema in `node`. Unchanged subtrees keep their identity. */
function mapSchemas(node: unknown, change: (node: Schema) => Schema): unknown {
  const mapChild = (child: unknown): unknown => mapSchemas(child, change);
  if (Array.isArray(node)) {
    const items = node.map(mapChild);
    return items.every((item, index) => item === node[index]) ? node : items;
  }
  if (!isRecord(node)) return node;
  return change(
    mapValues(node, (value, keyword) => {
      if (NAMES_SCHEMAS.test(keyword) && isRecord(value)) return mapValues(value, mapChild);
      return HOLDS_SCHEMAS.test(keyword) ? mapChild(value) : value;
    }),
  );
}

function mapValues(record: Schema, change: (value: unknown, key: string) => unknown): Schema {
  const entries = Object.entries(record).map(([key, value]) => [key, change(value, key)] as const);
  return entries.every(([key, value]) => value === record[key]) ? record : Object.fromEntries(entries);
}

/** One object schema that accepts everything that the original does, and text for the rules that it cannot express. */
interface Flat {
  schema: Schema;
  rules: string[];
}

/**
 * Flattens `$ref`, `allOf`, `oneOf` and `anyOf` into one object schema. `path` holds the ancestors, to detect cycles.
 */
function flatten(node: unknown, root: Schema, budget: { left: number }, path: unknown[] = []): Flat {
  if (!isRecord(node) || path.includes(node) || budget.left-- <= 0) return { schema: {}, rules: [] };
  const { $ref, allOf, oneOf, anyOf, ...own } = node;
  const flat = (child: unknown): Flat => flatten(child, root, budget, [...path, node]);
  const { kept = [], described } = Object.groupBy(Object.entries(own), ([key]) =>
    ROOT_KEYWORDS.test(key) ? "kept" : "described",
  );
  const all: Flat[] = [
    {
      schema: Object.fromEntries(kept),
      rules: described
        ? [`The arguments also match this JSON Schema: ${JSON.stringify(Object.fromEntries(described))}`]
        : [],
    },
    ...[resolveRef(root, $ref), ...itemsOf(allOf)].filter(isRecord).map(flat),
    ...[oneOf, anyOf].filter(Array.isArray).map((forms) => mergeAlternatives(forms.map(flat))),
  ];
  const schemas = all.map(({ schema }) => schema);
  const required = [...new Set(schemas.flatMap((schema) => itemsOf(schema.required)))];
  const description = [...new Set(schemas.map((schema) => schema.description).filter(Boolean))].join("\n");
  return {
    schema: {
      ...Object.assign({}, ...schemas.toReversed()),
      ...(description && { description }),
      properties: mergeProperties(schemas, (options) => ({ allOf: options })),
      ...(required.length > 0 && { required }),
    },
    rules: all.flatMap(({ rules }) => rules),
  };
}

/**
 * Merges the alternatives of a `oneOf` or `anyOf`. The result has all their fields, and requires those that all
 * require.
 */
function mergeAlternatives(forms: Flat[]): Flat {
  const schemas = forms.map(({ schema }) => schema);
  const properties = mergeProperties(schemas, unionOf);
  const required = itemsOf(schemas[0]?.required).filter((name) =>
    schemas.every((schema) => itemsOf(schema.required).includes(name)),
  );
  const lines = forms.map(({ schema, rules }) => {
    // A field's schema is repeated only if it is narrower in this alternative than in the merged schema.
    const fields = mapValues(fieldsOf(schema.properties), (field, name) =>
      JSON.stringify(field) === JSON.stringify(properties[name]) ? {} : field,
    );
    return [`- ${JSON.stringify({ ...schema, type: undefined, properties: fields })}`, ...rules].join("\n  ");
  });
  return {
    schema: { properties, ...(required.length > 0 && { required }) },
    rules: [
      `The arguments take one of these forms, where {} is the field as the parameters have it:\n${lines.join("\n")}`,
    ],
  };
}

/** Merges the properties of `schemas`. If a property has different schemas, `combine` receives all of them. */
function mergeProperties(schemas: Schema[], combine: (options: unknown[]) => Schema): Schema {
  const fields = schemas.flatMap((schema) => Object.entries(fieldsOf(schema.properties)));
  return Object.fromEntries(
    Array.from(
      Map.groupBy(fields, ([name]) => name),
      ([name, versions]) => {
        const options = [...new Map(versions.map(([, field]) => [JSON.stringify(field), field])).values()];
        return [name, options.length === 1 ? options[0] : combine(options)];
      },
    ),
  );
}

/**
 * The union of a field's schemas. String constants, such as a discriminator's, become one `enum`, which models follow
 * best. Anything that this loses is still in the description of each alternative.
 */
function unionOf(options: unknown[]): Schema {
  const names = options.map(fieldsOf).flatMap((option) => (Array.isArray(option.enum) ? option.enum : [option.const]));
  return names.every((name) => typeof name === "string")
    ? { type: "string", enum: [...new Set(names)] }
    : { anyOf: options };
}
