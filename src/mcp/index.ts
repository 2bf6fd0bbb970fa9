// MCP servers as tools. It needs the optional peer `@modelcontextprotocol/client`.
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

/** The names that each server has given the model. While a server is down, they tell which open calls are its own. */
const offered = store<Record<string, string[]>>({ name: "mcp-tools", initial: {} });
/** For one server. Past it, the oldest are forgotten. */
const MAX_NAMES = 1_000;

/** A turn's tools of one server. There are none if it is unavailable. */
interface Offer {
  /** The server's place in `offered`. It is a digest, because an address may hold a key. */
  key: string;
  tools: Tool[] | undefined;
}

/**
 * Gives an agent the tools of an MCP server. Each turn has a connection of its own, which is closed when it ends.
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
    // A signal stands for one turn of one user, so nothing that is kept under it can serve another.
    const offers = new WeakMap<AbortSignal, Promise<Offer>>();
    agent.addStore(offered);
    agent.addTools(async (context) => {
      const offer = offers.get(context.signal) ?? load(server, context);
      offers.set(context.signal, offer);
      const { key, tools } = await offer;
      const handle = context.getStore(offered);
      const before = handle.get()[key] ?? [];
      if (!tools) {
        // Without its tool, an open call would be closed as the model's mistake, approved or not.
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

async function load(server: Server, context: Context): Promise<Offer> {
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
