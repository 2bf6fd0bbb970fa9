// One server as one turn sees it: which tools the turn gets, and whether it has to wait for them.

import { abortable, inTime } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import type { Context } from "../kernel/definition/context.ts";
import type { Tool } from "../kernel/definition/tool.ts";
import { runtimeOf } from "../kernel/runtime.ts";
import type { HeldExchanges } from "./call.ts";
import { Connection, type GivenHeaders } from "./connection.ts";
import type { ListedTool } from "./listing.ts";
import type { Server } from "./options.ts";
import { type ToolList, toolListOf } from "./tool-list.ts";
import { standInNames, standInTool, toolsOf } from "./tools.ts";

/** False if the tools are looked up to check an answer, to poll a task or to cancel a call. */
function isStep({ turn }: Context): boolean {
  return turn.step > 0;
}

/** Tells the turn's followers, and its result, that it lacks a server's tools. */
export function announceUnavailable(context: Context, server: string, message: string): void {
  const { log } = runtimeOf(context);
  const { id } = context.turn;
  // A turn that wakes after its first step has been told already.
  const isStarting = log.state.turn?.id === id && log.state.turn.steps === 0;
  if (isStarting && isStep(context)) log.append([{ type: "ToolsUnavailable", server, message }], id);
}

function unavailable(): TurnlogError {
  return new TurnlogError("unavailable", "An MCP server that this needs is unavailable. Try again later.");
}

/**
 * Returns `undefined` if the turn skips the server. `twin` counts the agent's earlier servers that have the same address
 * and prefix.
 */
export async function openSource(
  server: Server,
  twin: number,
  context: Context,
  held: HeldExchanges,
): Promise<Source | undefined> {
  const given = await headersOf(server, context);
  if (!given) return undefined;
  const isPersonal = server.isFromUser || server.oauth !== undefined || typeof server.headers === "function";
  const connection = new Connection(server, given, context, true);
  const list = await toolListOf(connection.runtime.log, [
    server.url.href,
    server.prefix,
    twin,
    isPersonal ? context.user.id : null,
  ]);
  connection.onListChanged = () => list.expire();
  context.defer(() => connection.end());
  const source = new Source(connection, list, held);
  await source.prepare(context);
  return source;
}

async function headersOf(
  { headers = {}, connectTimeoutMs }: Server,
  context: Context,
): Promise<GivenHeaders | undefined> {
  if (typeof headers !== "function") return { headers };
  try {
    const given = await inTime(abortable(headers(context), context.signal), connectTimeoutMs, "`headers`");
    return given && { headers: given };
  } catch (error) {
    return { error };
  }
}

export class Source {
  readonly connection: Connection;
  readonly #list: ToolList;
  readonly #held: HeldExchanges;
  #built: { from: ListedTool[]; tools: Tool[] } | undefined;
  readonly #standIns = new Map<string, Tool>();

  constructor(connection: Connection, list: ToolList, held: HeldExchanges) {
    this.connection = connection;
    this.#list = list;
    this.#held = held;
  }

  /** A turn waits for the server only if nothing is known of the server, or the server is `required`. */
  async prepare(context: Context): Promise<void> {
    const { connection } = this;
    const { server, runtime } = connection;
    const list = this.#list;
    const isRequired = server.required === true && isStep(context);
    if (!isRequired) await list.copyFromIsolate(connection);
    // A poll or a cancel needs the tool of its call, and delays no person. An answer may be for another tool.
    const isUnattended = !isStep(context) && !runtime.log.state.waiting;
    const mustWait = list.isUnknown || isRequired || (isUnattended && !list.tools && list.isStale);
    const { upcoming } = runtime.host;
    if (mustWait && upcoming) list.loadRecorded(upcoming());
    else if (mustWait) await list.load(connection, context.signal).catch(() => context.signal.throwIfAborted());
    else if (!upcoming && (isStep(context) || !list.tools)) list.refreshIfStale(connection);
    if (list.failure === undefined || list.failure === "signIn") return;
    if (isRequired) throw unavailable();
    if (!list.tools)
      announceUnavailable(
        context,
        server.label,
        `The server "${server.label}" is unavailable, so its tools are missing.`,
      );
  }

  /** The tools for one step. A refresh, or a call of the stand-in, changes them from the next step on. */
  async tools(context: Context): Promise<Tool[]> {
    const { connection } = this;
    const { tools: from, failure } = this.#list;
    if (from && this.#built?.from !== from)
      this.#built = { from, tools: toolsOf(connection, from, context, this.#held) };
    const tools = this.#built?.tools ?? [];
    const open = connection.runtime.log.state.open.map(({ toolCall }) => toolCall.name);
    if (from && open.length === 0) return tools;

    // A stand-in tool stays while its call is open, even if the list has arrived meanwhile.
    const { signIn, connect } = await standInNames(connection.server);
    const wanted = !from && failure && (failure === "signIn" ? signIn : connect);
    const names = [signIn, connect].filter(
      (name) => name === wanted || (open.includes(name) && !tools.some((tool) => tool.name === name)),
    );
    const standIns = names.map((name) => {
      const made = this.#standIns.get(name) ?? standInTool(connection, this.#list, name, name === signIn);
      this.#standIns.set(name, made);
      return made;
    });
    return [...tools, ...standIns];
  }

  /** Throws if the server of the tool `name` cannot be reached, so that an answer is not spent on a call that must fail. */
  async assertReachable(name: string): Promise<void> {
    const { connection } = this;
    if (!this.#built?.tools.some((tool) => tool.name === name)) return;
    await connection.connect().catch((error: unknown) => {
      if (connection.needsSignIn(error)) return;
      connection.report("mcp_unavailable", { cause: connection.describe(error) });
      throw unavailable();
    });
  }
}
