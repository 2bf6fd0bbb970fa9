// A tool's schema in a form that providers take. Arguments are still checked against the original.

import { isRecord } from "../common/json.ts";
import type { ToolSpec } from "../kernel/events/values.ts";
import { fieldsOf, itemsOf } from "./fields.ts";
import { memoize } from "./memoize.ts";

export type Schema = Record<string, unknown>;

/** What stays a keyword at the root. Providers refuse several of the others there, so those are told in words. */
const ROOT_KEYWORDS =
  /^(?:type|title|description|properties|required|additionalProperties|\$defs|definitions|\$schema|\$id)$/;
const REFUSED_AT_ROOT = ["oneOf", "anyOf", "allOf", "$ref", "not", "enum", "const"];
const HOLDS_SCHEMAS =
  /^(?:items|prefixItems|(?:additional|unevaluated)(?:Items|Properties)|oneOf|anyOf|allOf|not|if|then|else|contains)$/;
const NAMES_SCHEMAS = /^(?:properties|patternProperties|dependentSchemas|dependencies|\$defs|definitions)$/;
/** Bounds the work for a schema whose references multiply. */
const MAX_BRANCHES = 1000;

/** A tool that needs no repair keeps its identity, and any other is repaired once. */
export const repairTool: (tool: ToolSpec) => ToolSpec = memoize(repair);

/** What a reference inside `root` points at. */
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
  /** Flattening takes the root apart, so what a reference points at in it is copied to `$defs`, under these names. */
  const moved = new Map<unknown, string>();
  const repairNode = (node: Schema): Schema => {
    // OpenAI refuses an array that does not say what it holds.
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

/** Applies `change` to every schema in `node`, and shares all that it leaves alone. */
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

/** One object schema that takes all that the original does, and the rules that it cannot state. */
interface Flat {
  schema: Schema;
  rules: string[];
}

/** `path` is the schemas that led here, so that a circle of references ends. */
function flatten(node: unknown, root: Schema, budget: { left: number }, path: unknown[] = []): Flat {
  if (!isRecord(node) || path.includes(node) || budget.left-- <= 0) return { schema: {}, rules: [] };
  const { $ref, allOf, oneOf, anyOf, ...own } = node;
  const flat = (child: unknown): Flat => flatten(child, root, budget, [...path, node]);
  const { kept = [], told } = Object.groupBy(Object.entries(own), ([key]) =>
    ROOT_KEYWORDS.test(key) ? "kept" : "told",
  );
  const all: Flat[] = [
    {
      schema: Object.fromEntries(kept),
      rules: told ? [`The arguments also match this JSON Schema: ${JSON.stringify(Object.fromEntries(told))}`] : [],
    },
    ...[resolveRef(root, $ref), ...itemsOf(allOf)].filter(isRecord).map(flat),
    ...[oneOf, anyOf].filter(Array.isArray).map((forms) => either(forms.map(flat))),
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

/** The forms of a `oneOf` or an `anyOf` as one: it has all their fields, and requires what each of them does. */
function either(forms: Flat[]): Flat {
  const schemas = forms.map(({ schema }) => schema);
  const properties = mergeProperties(schemas, unionOf);
  const required = itemsOf(schemas[0]?.required).filter((name) =>
    schemas.every((schema) => itemsOf(schema.required).includes(name)),
  );
  const lines = forms.map(({ schema, rules }) => {
    // A field's schema is repeated only where it is narrower in this form.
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

/** Every field of `schemas`. Where they differ about one, `combine` gets each version. */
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

/** The names that tell forms apart become an `enum`, which models follow best. Each form's line keeps the rest. */
function unionOf(options: unknown[]): Schema {
  const names = options.map(fieldsOf).flatMap((option) => (Array.isArray(option.enum) ? option.enum : [option.const]));
  return names.every((name) => typeof name === "string")
    ? { type: "string", enum: [...new Set(names)] }
    : { anyOf: options };
}
