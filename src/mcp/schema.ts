// A provider refuses the whole request for one malformed schema, so each is checked before the model sees it.
import { dereference } from "@cfworker/json-schema";
import * as z from "zod";
import { describeIssues } from "../common/error.ts";
import { clone, nestsDeeperThan } from "../common/json.ts";
import type { JsonSchema } from "../definition/schema.ts";

const MAX_DEPTH = 64;

const Type = z.enum(["object", "array", "string", "number", "integer", "boolean", "null"]);
const Child = z.union([z.boolean(), z.looseObject({})]);
const Node = z
  .object({
    type: z.union([Type, z.array(Type)]),
    properties: z.record(z.string(), Child),
    required: z.array(z.string()),
    items: z.union([Child, z.array(Child)]),
    enum: z.array(z.unknown()),
    anyOf: z.array(Child),
    oneOf: z.array(Child),
    allOf: z.array(Child),
  })
  .partial();

/** A copy of a server's schema that both providers and the validator take. It throws if there can be none. */
export function usableSchema(given: JsonSchema): JsonSchema {
  if (nestsDeeperThan(given, MAX_DEPTH)) throw new Error(`The schema nests deeper than ${MAX_DEPTH}.`);
  const schema = { properties: {}, ...clone(given) };
  const nodes = dereference(schema);
  for (const node of Object.values(nodes)) {
    if (typeof node === "boolean") continue;
    const { error } = Node.safeParse(node);
    if (error) throw new Error(`The schema is malformed: ${describeIssues(error)}`);
    if (node.$ref !== undefined && nodes[node.__absolute_ref__ ?? node.$ref] === undefined) {
      throw new Error(`The schema refers to ${node.$ref}, which is not in it.`);
    }
    // OpenAI refuses an array that does not name its items.
    if ([node.type].flat().includes("array")) node.items ??= {};
    // A pattern in another language's dialect is left for the server to check.
    if (node.pattern !== undefined && !compiles(node.pattern)) delete node.pattern;
  }
  // The copy drops what `dereference` noted on the nodes.
  return clone(schema);
}

function compiles(pattern: string): boolean {
  try {
    return Boolean(new RegExp(pattern, "u"));
  } catch {
    return false;
  }
}
