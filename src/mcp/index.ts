// Gives an agent the tools of MCP servers. It needs the optional peer dependency `@modelcontextprotocol/client`.
import type { Agent, Bundle } from "../agent/agent.ts";
import type { MaybePromise } from "../common/async.ts";
import type { Context } from "../kernel/definition/context.ts";
import type { Tool } from "../kernel/definition/tool.ts";
import { findOpenCall } from "../kernel/log/calls.ts";
import { runtimeOf } from "../kernel/runtime.ts";
import type { HeldExchanges } from "./call.ts";
import { type McpOptions, type Server, serverOf } from "./options.ts";
import { openSource, type Source } from "./source.ts";
import { openTasks } from "./tasks.ts";
import { usableServers } from "./user-servers.ts";

export * from "./oauth/index.ts";
export type { McpCall, McpOptions, McpToolInfo } from "./options.ts";

/** Gives the servers of the turn's user. It is called once per turn. Each address has to be `https:`. */
export type McpServers = (context: Context) => MaybePromise<readonly McpOptions[]>;

/** The address and prefix of each server that an agent has been given. */
const serversOfAgent = new WeakMap<Agent<unknown>, string[]>();

/**
 * Gives an agent the tools of an MCP server, or those of each user's own servers. A conversation stores each list of
 * tools, so at most its first turn waits for a server.
 *
 * @example
 * agent.use(mcp({
 *   url: "https://mcp.example.com/mcp",
 *   headers: { authorization: `Bearer ${env.MCP_TOKEN}` },
 *   prefix: "tracker",
 *   allow: ["search", "close_ticket"],
 *   needsApproval: ["close_ticket"],
 * }));
 *
 * @example
 * agent.use(mcp(async ({ user }) => (await serversOf(user.id)).map(({ name, url }) => ({ url, prefix: name }))));
 */
export function mcp(options: McpOptions | McpServers): Bundle {
  const given = typeof options === "function" ? options : serverOf(options, false);
  return (agent) => {
    const held: HeldExchanges = new Map();
    const twin = typeof given === "function" ? 0 : countTwins(agent, given);
    const open = async (context: Context): Promise<Source[]> => {
      const servers = typeof given === "function" ? usableServers(await given(context), context) : [given];
      const sources = await Promise.all(servers.map((server) => openSource(server, twin, context, held)));
      return sources.filter((source) => source !== undefined);
    };
    // The cache is keyed by the turn's signal, so a connection is never shared with another turn or user.
    const sourcesByTurn = new WeakMap<AbortSignal, Promise<Source[]>>();
    const sourcesOf = (context: Context): Promise<Source[]> => {
      const sources = sourcesByTurn.get(context.signal) ?? open(context);
      sourcesByTurn.set(context.signal, sources);
      return sources;
    };

    agent.addStore(openTasks);
    agent.addTools(async (context) => toolsOfAll(await sourcesOf(context), context));
    agent.onAnswer(async ({ answer, toolCall, kind, context }) => {
      const { open: calls } = runtimeOf(context).log.state;
      const { parent = "" } = findOpenCall(calls, toolCall.id) ?? {};
      const needsServer = kind === "question" ? !held.has(parent) : answer.approved;
      const { name } = (kind === "question" && findOpenCall(calls, parent)?.toolCall) || toolCall;
      if (needsServer) await Promise.all((await sourcesOf(context)).map((source) => source.assertReachable(name)));
    });
  };
}

/**
 * Counts the agent's earlier servers of the same address and prefix. Such servers may differ in their headers, so they
 * must not share a list of tools.
 */
function countTwins(agent: Agent<unknown>, { url, prefix }: Server): number {
  const earlier = serversOfAgent.get(agent) ?? [];
  const key = `${prefix} ${url.href}`;
  serversOfAgent.set(agent, [...earlier, key]);
  return earlier.filter((other) => other === key).length;
}

/**
 * If two of a user's servers have a tool of one name, the server with the longer prefix keeps the name, so that no server
 * can pass its tool off as another's. If the prefixes are equally long, the earlier server keeps the name.
 */
async function toolsOfAll(sources: Source[], context: Context): Promise<Tool[]> {
  const ranked = sources.toSorted((a, b) => b.connection.server.prefix.length - a.connection.server.prefix.length);
  const lists = await Promise.all(ranked.map((source) => source.tools(context)));
  if (lists.length === 1) return lists.flat();
  const tools = new Map<string, Tool>();
  for (const [index, list] of lists.entries()) {
    const taken = list.filter(({ name }) => tools.has(name)).map(({ name }) => name);
    if (taken.length > 0) ranked[index]?.connection.report("mcp_names_taken", { tools: taken.slice(0, 20) });
    for (const tool of list) if (!tools.has(tool.name)) tools.set(tool.name, tool);
  }
  return [...tools.values()];
}
