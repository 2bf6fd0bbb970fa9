// Reads the list of servers that a function gives. Its entries may be what users have typed, as a database returns it.

import { TurnlogError } from "../common/error.ts";
import { MCP_LIMITS } from "../common/limits.ts";
import type { Context } from "../kernel/definition/context.ts";
import { runtimeOf } from "../kernel/runtime.ts";
import { labelOf, MAX_PREFIX_CHARS, type McpOptions, type Server, serverOf } from "./options.ts";
import { announceUnavailable } from "./source.ts";

const STARTS_WITH_HOST = /^[\p{L}\d-]+(\.[\p{L}\d-]+)+(:\d+)?([/?#]|$)/u;
/** These come along when an address is copied from a page or a chat. */
const INVISIBLE = /\p{Cf}/gu;

/** A user's mistake in one server's settings leaves out only that server, and the user is told. */
export function usableServers(list: readonly McpOptions[], context: Context): Server[] {
  if (!Array.isArray(list))
    throw new TurnlogError("misconfigured", "mcp() needs its function to give a list of servers.");
  const servers: Server[] = [];
  const skip = (options: McpOptions, cause: string): void => {
    const server = labelOf(options);
    runtimeOf(context).report("mcp_server_skipped", { server, turn: context.turn.id, cause });
    announceUnavailable(context, server, `The server "${server}" was left out. ${cause}`);
  };
  const { maxServers } = MCP_LIMITS;
  for (const options of list.slice(0, maxServers).map(tidy)) {
    try {
      const server = serverOf(options, true);
      if (servers.some(({ url, prefix }) => prefix === server.prefix && url.href === server.url.href))
        skip(options, "It is listed twice.");
      else servers.push(server);
    } catch (error) {
      if (!(error instanceof TurnlogError)) throw error;
      skip(options, error.message.replace(/^mcp\(\)/, "It"));
    }
  }
  if (list.length > maxServers) skip(tidy(list[maxServers]), `Only the first ${maxServers} servers are used.`);
  // All the lists are in memory during a turn, and that memory is shared with other users' conversations.
  const maxListChars = Math.min(MCP_LIMITS.maxListChars, Math.floor(MCP_LIMITS.maxUserListsChars / servers.length));
  return servers.map((server) => ({ ...server, maxListChars }));
}

/** Drops the options that are `null`, completes the address, and turns any name into a valid prefix. */
function tidy(entry: McpOptions | null): McpOptions {
  const given: Partial<McpOptions> = Object.fromEntries(
    Object.entries(entry ?? {}).filter(([, value]) => value !== null),
  );
  const typed = `${given.url ?? ""}`.replace(INVISIBLE, "").trim();
  const url = STARTS_WITH_HOST.test(typed) ? `https://${typed}` : typed;
  const name = `${given.prefix ?? ""}`.trim();
  // A name with no Latin letter or digit leaves nothing, so the host names that server.
  return { ...given, url, prefix: name && (prefixFrom(name) || prefixFrom(URL.parse(url)?.hostname ?? "")) };
}

function prefixFrom(name: string): string {
  const words =
    name
      .normalize("NFKD")
      .replace(/\p{M}/gu, "")
      .match(/[\w-]+/g) ?? [];
  return words
    .join("_")
    .replace(/^(?=[\d-])/, "_")
    .slice(0, MAX_PREFIX_CHARS);
}
