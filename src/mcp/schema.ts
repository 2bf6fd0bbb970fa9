// Checks the JSON Schema of a server's tool.

import { dereference } from "@cfworker/json-schema";
import * as z from "zod";
import { describeIssues } from "../common/error.ts";
import { clone, nestsDeeperThan } from "../common/json.ts";
import type { JsonSchema } from "../kernel/definition/schema.ts";

const MAX_SCHEMA_DEPTH = 64;

// The keywords whose shape is checked.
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

/**
 * Returns a copy of a server's schema that both providers and the validator accept, or throws if that is not possible.
 * A provider rejects the whole request if one tool's schema is malformed.
 */
export function usableSchema(given: JsonSchema): JsonSchema {
  if (nestsDeeperThan(given, MAX_SCHEMA_DEPTH)) throw new Error(`The schema nests deeper than ${MAX_SCHEMA_DEPTH}.`);
  const schema = clone(given);
  const nodes = dereference(schema);
  for (const node of Object.values(nodes)) {
    if (typeof node === "boolean") continue;
    const { error } = Node.safeParse(node);
    if (error) throw new Error(`The schema is malformed: ${describeIssues(error)}`);
    if (node.$ref !== undefined && nodes[node.__absolute_ref__ ?? node.$ref] === undefined) {
      throw new Error(`The schema refers to ${node.$ref}, which is not in it.`);
    }
    // A pattern in another language's regex dialect is removed, and left for the server to check.
    if (node.pattern !== undefined && !compiles(node.pattern)) delete node.pattern;
  }
  // Copying drops the properties that `dereference` added to the nodes.
  return clone(schema);
}

function compiles(pattern: string): boolean {
  try {
    return Boolean(new RegExp(pattern, "u"));
  } catch {
    return false;
  }
}
