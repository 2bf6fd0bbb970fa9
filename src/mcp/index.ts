// Gives an agent the tools of MCP servers. It needs the optional peer dependency `@modelcontextprotocol/client`.
import type { Bundle } from "../agent/agent.ts";
import { TurnlogError } from "../common/error.ts";
import { digest } from "../common/json.ts";
import type { Context } from "../kernel/definition/context.ts";
import { store } from "../kernel/definition/store.ts";
import type { Tool } from "../kernel/definition/tool.ts";
import { Connection } from "./connection.ts";
import { type McpOptions, type Server, serverOf } from "./options.ts";
import { toolsOf } from "./tools.ts";

export type { McpCall, McpOptions, McpToolInfo } from "./options.ts";

/**
 * The tool names that each server has offered. While a server is down, they identify the open calls that belong to it.
 */
const offered = store<Record<string, string[]>>({ name: "mcp-tools", initial: {} });
/** How many names are remembered for one server. The oldest are dropped first. */
const MAX_NAMES = 1_000;

/** One server's tools for one turn. `tools` is `undefined` if the server is unavailable. */
interface LoadedTools {
  /** The server's key in the `offered` store. It is a digest, because a URL may hold an API key. */
  key: string;
  tools: Tool[] | undefined;
}

/**
 * Gives an agent the tools of an MCP server. Each turn opens its own connection, which is closed when the turn ends.
 *
 * @example
 * agent.use(mcp({
 *   url: "https://mcp.example.com/mcp",
 *   headers: { authorization: `Bearer ${env.MCP_TOKEN}` },
 *   prefix: "tracker",
 *   allow: ["search", "close_ticket"],
 *   needsApproval: ["close_ticket"],
 * }));
 */
export function mcp(options: McpOptions): Bundle {
  const server = serverOf(options);
  return (agent) => {
    // The cache is keyed by the turn's signal, so a connection is never shared with another turn or user.
    const loadedByTurn = new WeakMap<AbortSignal, Promise<LoadedTools>>();
    agent.addStore(offered);
    agent.addTools(async (context) => {
      const loaded = loadedByTurn.get(context.signal) ?? load(server, context);
      loadedByTurn.set(context.signal, loaded);
      const { key, tools } = await loaded;
      const handle = context.getStore(offered);
      const before = handle.get()[key] ?? [];
      if (!tools) {
        // If its tool were missing, an open call would be closed as a call of an unknown tool, even if it was approved.
        if (server.required || hasOpenCall(context, before)) {
          throw new TurnlogError("unavailable", "An MCP server that this needs is unavailable. Try again later.");
        }
        return [];
      }
      const added = tools.map(({ name }) => name).filter((name) => !before.includes(name));
      if (added.length > 0) handle.update((all) => ({ ...all, [key]: [...before, ...added].slice(-MAX_NAMES) }));
      return tools;
    });
  };
}

async function load(server: Server, context: Context): Promise<LoadedTools> {
  const connection = new Connection(server, context);
  const list = await connection.list().catch((error: unknown) => {
    context.signal.throwIfAborted();
    connection.report("mcp_unavailable", { cause: connection.describe(error) });
  });
  const key = await digest([server.url.origin, server.url.pathname, server.prefix]);
  return { key, tools: list ? await toolsOf(server, connection, list, context) : undefined };
}

function hasOpenCall({ messages }: Context, names: readonly string[]): boolean {
  const open = new Set<string>();
  for (const message of messages) {
    if (message.role === "tool") open.delete(message.toolCallId);
    if (message.role !== "assistant") continue;
    for (const { id, name } of message.toolCalls) if (names.includes(name)) open.add(id);
  }
  return open.size > 0;
}
