import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import {
  acceptedContent,
  createMcpHandler,
  inputRequired,
  McpServer,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { InMemoryTaskStore, TasksExtension } from "@modelcontextprotocol/server/ext/tasks";
import { onTestFinished } from "vitest";

export const said = (text: string) => ({ content: [{ type: "text", text }] });

export interface McpServerOptions {
  /** Speaks only 2026-07-28. By default the server speaks only the earlier revisions, with sessions. */
  modern?: boolean;
  /** Answers with JSON, and not with event streams. */
  json?: boolean;
  /** What a modern server says of its list of tools. Default: an hour. */
  ttlMs?: number;
  extensions?: () => unknown[];
}

/**
 * An MCP server of the official SDK on loopback, until the test ends. `define` sets up the server of each session, or
 * of each modern request, and gets that request's headers.
 */
export async function startMcp(
  define: (server: McpServer, headers: Headers) => void,
  { modern = false, json = false, ttlMs = 3_600_000, extensions = () => [] }: McpServerOptions = {},
) {
  const create = (headers: Headers) => {
    const options = { cacheHints: { "tools/list": { ttlMs } }, extensions: extensions() };
    const server = new McpServer({ name: "test", version: "1" }, options);
    define(server, headers);
    return server;
  };
  const handler = createMcpHandler(({ requestInfo }) => create(requestInfo.headers), {
    legacy: "reject",
    responseMode: json ? "json" : "auto",
    logger: {},
  });
  const sessions = new Map<string, WebStandardStreamableHTTPServerTransport>();
  const state = {
    url: "",
    sessions,
    /** Each request's JSON-RPC method, or its HTTP method if it has none. */
    seen: [] as string[],
    openRequests: 0,
    /** Takes a request in the server's place by returning true, or delays it by returning a promise. */
    intercept: undefined as undefined | ((method: string, response, request, message) => unknown),
    /** For `mcp({ url: "https://…", fetch })`: sends every request to this server, whatever its address. */
    fetch: (_url: string | URL, init?: RequestInit) => fetch(state.url, init),
    dropSockets: () => http.closeAllConnections(),
  };

  async function transportFor(headers: Headers) {
    const id = headers.get("mcp-session-id");
    if (id) return sessions.get(id);
    const transport = new WebStandardStreamableHTTPServerTransport({
      enableJsonResponse: json,
      sessionIdGenerator: () => crypto.randomUUID(),
      onsessioninitialized: (id) => void sessions.set(id, transport),
      onsessionclosed: (id) => void sessions.delete(id),
    });
    await create(headers).connect(transport);
    return transport;
  }

  const http = createServer(async (request, response) => {
    state.openRequests++;
    response.on("close", () => state.openRequests--);
    const body = (await text(request).catch(() => "")) || undefined;
    const message = body && JSON.parse(body);
    const method = message ? (message.method ?? "response") : request.method;
    state.seen.push(method);
    if (await state.intercept?.(method, response, request, message)) return;
    const headers = new Headers(request.headers);
    const left = new AbortController();
    response.on("close", () => response.writableEnded || left.abort());
    const passed = new Request(state.url, { method: request.method, headers, body, signal: left.signal });
    const reply = await (modern ? handler.fetch(passed) : (await transportFor(headers))?.handleRequest(passed));
    response.writeHead(reply?.status ?? 404, Object.fromEntries(reply?.headers ?? [])).flushHeaders();
    if (reply?.body) await pipeline(Readable.fromWeb(reply.body), response).catch(() => {});
    else response.end();
  });
  await once(http.listen(0, "127.0.0.1"), "listening");
  state.url = `http://127.0.0.1:${http.address().port}/mcp`;
  onTestFinished(() => {
    http.close();
    http.closeAllConnections();
  });
  return state;
}

/** Lists these definitions as they are, one to a page, and answers a call with the name that it got. */
export const listing = (tools: unknown[]) => (mcpServer: McpServer) => {
  const { server } = mcpServer;
  server.registerCapabilities({ tools: {} });
  server.fallbackRequestHandler = async ({ method, params }) => {
    if (method === "tools/call") return said(`ran ${params.name}`);
    const at = Number(params?.cursor ?? 0);
    return { tools: tools.slice(at, at + 1), nextCursor: at + 1 < tools.length ? `${at + 1}` : undefined };
  };
};

/** A tool that runs until it is cancelled. */
export function hanging() {
  const calls = { started: 0, cancelled: 0 };
  const define = (server: McpServer) => {
    server.registerTool("hang", { annotations: { readOnlyHint: true } }, async ({ mcpReq }) => {
      calls.started++;
      await once(mcpReq.signal, "abort");
      calls.cancelled++;
      return said("late");
    });
    server.registerTool("ping", {}, () => said("pong"));
  };
  return { calls, define };
}

export const SEAT = {
  type: "object",
  properties: { seat: { type: "string", enum: ["1A", "2B"] } },
  required: ["seat"],
};

/**
 * A server whose tool `book` holds a seat, asks "Which seat?", and then books it. `effects` lists what it has done. The
 * official package puts the same question as a request of its own to a client of an earlier revision.
 */
export async function startAsking(options: McpServerOptions = { modern: true }) {
  const effects: string[] = [];
  const server = await startMcp((server) => {
    server.registerTool("book", {}, ({ mcpReq }) => {
      if (!mcpReq.inputResponses) {
        effects.push("held");
        const seat = inputRequired.elicit({ message: "Which seat?", requestedSchema: SEAT });
        return inputRequired({ inputRequests: { seat }, requestState: "hold-7" });
      }
      const { seat } = acceptedContent(mcpReq.inputResponses, "seat") ?? {};
      if (!seat) return said(`no seat: ${mcpReq.inputResponses.seat.action}`);
      effects.push(`booked ${seat}`);
      return said(`booked ${seat} under ${mcpReq.requestState()}`);
    });
  }, options);
  return Object.assign(server, { effects });
}

/**
 * A server whose tool `render` starts a task. `tasks` gets the official package's handle on each, with which a test
 * plays the work: `status(text)`, `requireInput(requests)`, `complete(result)`, `fail(error)` and `signal`.
 */
export async function startTasks({ pollIntervalMs = 1_000, createTaskId = undefined } = {}) {
  const store = new InMemoryTaskStore({ createTaskId });
  const extension = new TasksExtension(store, { defaultPollIntervalMs: pollIntervalMs });
  const tasks: ReturnType<InMemoryTaskStore["handle"]>[] = [];
  const define = (server: McpServer) =>
    server.registerTool("render", {}, async (context) => {
      const created = await extension.create(context);
      tasks.push(store.handle(created.taskId));
      return created;
    });
  const server = await startMcp(define, { modern: true, extensions: () => [extension] });
  onTestFinished(() => store.close());
  return Object.assign(server, { tasks, store });
}
