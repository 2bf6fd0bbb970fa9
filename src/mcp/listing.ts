// Reads a server's list of tools, and converts it to the form that is stored.

import { isSpecType } from "@modelcontextprotocol/client";
import * as z from "zod";
import { abortable, inTime } from "../common/async.ts";
import { describeIssues } from "../common/error.ts";
import { digest, isRecord } from "../common/json.ts";
import { MAX_TOOL_NAME_CHARS, MCP_LIMITS } from "../common/limits.ts";
import type { Desc } from "../kernel/events/schema.ts";
import type { Connection } from "./connection.ts";
import { usableSchema } from "./schema.ts";

export type ListedTool = Desc<"McpToolsListed">["tools"][number];

/** This is more lenient than the specification, as many servers need. */
const Entry = z.object({
  name: z.string().min(1),
  title: z.string().nullish(),
  description: z.string().nullish(),
  inputSchema: z.record(z.string(), z.unknown()),
  annotations: z.object({ readOnlyHint: z.unknown(), idempotentHint: z.unknown() }).partial().nullish(),
});

const SUFFIX_CHARS = 8;
/** A list of broken tools could otherwise flood the server's log. */
const MAX_REPORTS = 20;

/** The server's usable tools, and for how long it says that they stay the same. */
export async function fetchList(
  connection: Connection,
  signal: AbortSignal,
): Promise<{ tools: ListedTool[]; ttlMs: number | undefined }> {
  const { connectTimeoutMs: timeout, prefix } = connection.server;
  const done = new AbortController();
  const reading = connection.request(done.signal, async (channel) => {
    const pages = new Pages(connection);
    const { hasTools, discover } = await connection.connect();
    const { client, relay } = channel;
    const options = { timeout, signal: done.signal };
    if (!hasTools) return pages;
    relay.repairPage = (page) => pages.read(page);
    channel.onWarning = (text) => pages.skip(undefined, text);
    if (discover) {
      // `listTools` leaves out the tools whose `x-mcp-header` is not valid.
      pages.keepOnly((await client.listTools(undefined, options)).tools);
      return pages;
    }
    // `listTools` gives nothing on a client that has joined a session, because it has not seen the handshake.
    let cursor: string | undefined;
    do cursor = (await client.request({ method: "tools/list", params: { cursor } }, options)).nextCursor;
    while (cursor !== undefined);
    return pages;
  });
  try {
    const { tools, ttlMs } = await inTime(abortable(reading, signal), timeout, "Listing the server's tools");
    const named = await nameAll([...tools.values()], prefix);
    reportUnknownNames(connection, named);
    return { tools: named, ttlMs };
  } finally {
    done.abort();
  }
}

/** The client rejects a whole list for one malformed tool or a cursor that never ends, so it gets repaired pages. */
class Pages {
  /** By the server's name for the tool. */
  tools = new Map<string, ListedTool>();
  ttlMs: number | undefined;
  readonly #connection: Connection;
  readonly #cursors = new Set<string>();
  #chars = 0;
  #reports = 0;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  read(page: Record<string, unknown>): Record<string, unknown> {
    const { tools: entries, nextCursor, ttlMs } = page;
    if (!Array.isArray(entries)) return page;
    if (typeof ttlMs === "number") this.ttlMs = Math.min(ttlMs, this.ttlMs ?? ttlMs);
    const tools = entries.flatMap((entry: unknown) => this.#add(entry) ?? []);
    const cursor = typeof nextCursor === "string" && nextCursor !== "" ? nextCursor : undefined;
    const cut = this.#whyCut(cursor);
    if (cut) this.#connection.report("mcp_list_cut", { cause: cut });
    else if (cursor) this.#cursors.add(cursor);
    return { tools, ttlMs: 0, cacheScope: "private", ...(cursor && !cut && { nextCursor: cursor }) };
  }

  keepOnly(kept: { name: string }[]): void {
    const names = new Set(kept.map(({ name }) => name));
    for (const name of this.tools.keys()) if (!names.has(name)) this.tools.delete(name);
  }

  skip(name: unknown, problem: unknown): undefined {
    const connection = this.#connection;
    if (++this.#reports > MAX_REPORTS) return;
    const tool = typeof name === "string" ? name.slice(0, 4 * MAX_TOOL_NAME_CHARS) : undefined;
    connection.report("mcp_tool_skipped", { tool, cause: connection.describe(problem) });
  }

  #whyCut(cursor: string | undefined): string | undefined {
    const { maxListChars } = this.#connection.server;
    const { maxListPages } = MCP_LIMITS;
    if (this.#chars > maxListChars) return `The list has over ${maxListChars} characters.`;
    if (cursor === undefined) return undefined;
    if (this.#cursors.has(cursor)) return "The list's cursor does not advance.";
    return this.#cursors.size + 1 < maxListPages ? undefined : `The list has over ${maxListPages} pages.`;
  }

  /** Returns the tool as the client is to see it. A tool that cannot be used is logged, and affects no other. */
  #add(entry: unknown): object | undefined {
    const { data, error } = Entry.safeParse(entry);
    if (error) return this.skip(isRecord(entry) ? entry.name : undefined, describeIssues(error));
    const { name, title, description, annotations } = data;
    if (this.tools.has(name)) return this.skip(name, "The server lists two tools of this name.");
    try {
      const parameters = { type: "object", ...usableSchema(data.inputSchema) };
      const shown = { name, inputSchema: parameters };
      if (!isSpecType.Tool(shown)) throw new Error("The schema does not describe an object.");
      const spec = { name, description: description ?? title ?? "", parameters };
      this.#chars += JSON.stringify(spec).length;
      if (this.#chars > this.#connection.server.maxListChars) return undefined;
      const readOnly = annotations?.readOnlyHint === true || undefined;
      const idempotent = annotations?.idempotentHint === true || undefined;
      this.tools.set(name, { spec, toolId: name, readOnly, idempotent });
      return shown;
    } catch (problem) {
      return this.skip(name, problem);
    }
  }
}

/**
 * Gives each tool a name that every provider accepts. The names do not depend on the order of the list, so a waiting
 * call still finds its tool in a later turn.
 */
function nameAll(list: ListedTool[], prefix: string): Promise<ListedTool[]> {
  const plain = ({ toolId }: ListedTool): string =>
    `${prefix}${toolId}`.replace(/[^\w-]/g, "_").replace(/^(?=[\d-])/, "_");
  const byPlainName = Map.groupBy(list, plain);
  const nameOf = async (listed: ListedTool): Promise<string> => {
    const name = plain(listed);
    const isUnambiguous = name === `${prefix}${listed.toolId}` || byPlainName.get(name)?.length === 1;
    return isUnambiguous && name.length <= MAX_TOOL_NAME_CHARS ? name : withHash(name, listed.toolId);
  };
  return Promise.all(list.map(async (listed) => ({ ...listed, spec: { ...listed.spec, name: await nameOf(listed) } })));
}

/** A tool's name that ends in a hash of `source`, and is short enough for every provider. */
export async function withHash(name: string, source: string): Promise<string> {
  const suffix = (await digest(source)).replace(/\W/g, "_").slice(0, SUFFIX_CHARS);
  return `${name.slice(0, MAX_TOOL_NAME_CHARS - SUFFIX_CHARS - 1)}_${suffix}`;
}

/** A misspelled or renamed entry in `needsApproval` would let a tool run without approval. */
function reportUnknownNames(connection: Connection, tools: ListedTool[]): void {
  const { allow, needsApproval } = connection.server;
  const known = new Set(tools.flatMap(({ toolId, spec }) => [toolId, spec.name]));
  const configured = [allow, needsApproval].flatMap((names) => (typeof names === "object" ? names : []));
  const missing = configured.filter((name) => !known.has(name));
  if (tools.length > 0 && missing.length > 0) connection.report("mcp_unknown_tools", { tools: missing });
}
