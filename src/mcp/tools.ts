// Converts a server's list of tools to the agent's tools.

import { dereference } from "@cfworker/json-schema";
import * as z from "zod";
import { describeIssues } from "../common/error.ts";
import { clone, digest, isRecord, nestsDeeperThan } from "../common/json.ts";
import { MAX_TOOL_NAME_CHARS } from "../common/limits.ts";
import type { Context } from "../kernel/definition/context.ts";
import type { JsonSchema } from "../kernel/definition/schema.ts";
import { type Tool, tool } from "../kernel/definition/tool.ts";
import type { Connection } from "./connection.ts";
import type { McpToolInfo, Server } from "./options.ts";
import { renderResult } from "./result.ts";

const Listed = z.object({
  name: z.string().min(1),
  title: z.string().nullish(),
  description: z.string().nullish(),
  inputSchema: z.record(z.string(), z.unknown()),
  annotations: z.object({ readOnlyHint: z.unknown(), idempotentHint: z.unknown() }).partial().nullish(),
});
type Listed = z.infer<typeof Listed>;

const SUFFIX_CHARS = 8;

/** Builds the tools. A tool that cannot be used is logged and skipped, and does not affect the others. */
export async function toolsOf(
  server: Server,
  connection: Connection,
  list: unknown[],
  context: Context,
): Promise<Tool[]> {
  const skip = (name: unknown, problem: unknown): void =>
    connection.report("mcp_tool_skipped", { tool: name, cause: connection.describe(problem) });
  const byName = new Map<string, Listed>();
  for (const entry of list) {
    const { data, error } = Listed.safeParse(entry);
    if (error) skip(isRecord(entry) ? entry.name : undefined, describeIssues(error));
    else if (byName.has(data.name)) skip(data.name, "The server lists two tools of this name.");
    else byName.set(data.name, data);
  }

  const tools: Tool[] = [];
  const { allow = () => true } = server;
  const named = await nameAll([...byName.values()], server.prefix);
  for (const { listed, name } of named) {
    const info = { name: listed.name, readOnly: hasTrustedHint(server, listed, "readOnlyHint") };
    if (!(typeof allow === "function" ? allow(info, context) : isNamedIn(allow, info, name))) continue;
    try {
      tools.push(toTool(server, connection, listed, info, name));
    } catch (error) {
      skip(listed.name, error);
    }
  }

  // Log unknown names, because a misspelled or renamed entry in `needsApproval` lets a tool run without approval.
  const configured = [server.allow, server.needsApproval].flatMap((names) => (typeof names === "object" ? names : []));
  const missing = configured.filter((entry) => !byName.has(entry) && !named.some(({ name }) => name === entry));
  if (list.length > 0 && missing.length > 0) connection.report("mcp_unknown_tools", { tools: missing });
  return tools;
}

function toTool(server: Server, connection: Connection, listed: Listed, info: McpToolInfo, name: string): Tool {
  const { needsApproval = false, canAnswer } = server;
  const made = tool({
    name,
    description: listed.description ?? listed.title ?? "",
    schema: usableSchema(listed.inputSchema),
    readOnly: info.readOnly,
    idempotent: hasTrustedHint(server, listed, "idempotentHint"),
    timeout: server.callTimeoutMs,
    needsApproval:
      typeof needsApproval === "function"
        ? (params, context) => needsApproval({ ...info, params }, context)
        : needsApproval === true || isNamedIn(needsApproval || [], info, name),
    canAnswer: canAnswer && ((user, params) => canAnswer(user, { ...info, params })),
    handler: (params, context) => connection.call(listed.name, params, context),
    render: renderResult,
  });
  // A schema can still crash the validator, for example by referring only to itself. That must not fail the turn.
  return { ...made, check: (value) => made.check(value).catch(() => ({ ok: false, problem: "its schema is broken" })) };
}

function hasTrustedHint(
  { trustHints }: Server,
  { annotations }: Listed,
  hint: "readOnlyHint" | "idempotentHint",
): boolean {
  return trustHints === true && annotations?.[hint] === true;
}

/**
 * Matches both the server's name and the prefixed name, so that listing either one in `needsApproval` protects the
 * tool.
 */
function isNamedIn(names: readonly string[], info: McpToolInfo, name: string): boolean {
  return names.includes(info.name) || names.includes(name);
}

/**
 * Gives each tool a name that every provider accepts. The names do not depend on the order of the list, so a waiting
 * call still finds its tool in a later turn.
 */
function nameAll(list: Listed[], prefix: string): Promise<{ listed: Listed; name: string }[]> {
  const plain = ({ name }: Listed): string => `${prefix}${name}`.replace(/[^\w-]/g, "_").replace(/^(?=[\d-])/, "_");
  const byPlainName = Map.groupBy(list, plain);
  return Promise.all(
    list.map(async (listed) => {
      const name = plain(listed);
      const isUnambiguous = name === `${prefix}${listed.name}` || byPlainName.get(name)?.length === 1;
      if (isUnambiguous && name.length <= MAX_TOOL_NAME_CHARS) return { listed, name };
      const suffix = (await digest(listed.name)).replace(/\W/g, "_").slice(0, SUFFIX_CHARS);
      return { listed, name: `${name.slice(0, MAX_TOOL_NAME_CHARS - SUFFIX_CHARS - 1)}_${suffix}` };
    }),
  );
}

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
function usableSchema(given: JsonSchema): JsonSchema {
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
