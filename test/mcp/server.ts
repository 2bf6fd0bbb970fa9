import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { McpServer, WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/server";
import { onTestFinished } from "vitest";

export const said = (text: string) => ({ content: [{ type: "text", text }] });

/**
 * An MCP server of the official SDK on loopback, with sessions, until the test ends.
 * `define` sets up each session's server, and gets the headers of its first request.
 */
export async function startMcp(define: (server: McpServer, headers: Headers) => void, { json = false } = {}) {
  const sessions = new Map<string, WebStandardStreamableHTTPServerTransport>();
  const state = {
    url: "",
    sessions,
    /** Each request's JSON-RPC method, or its HTTP method if it has none. */
    seen: [] as string[],
    openRequests: 0,
    /** Takes a request in the server's place by returning true. */
    intercept: undefined as undefined | ((method: string, response, request) => unknown),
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
    const server = new McpServer({ name: "test", version: "1" });
    define(server, headers);
    await server.connect(transport);
    return transport;
  }

  const http = createServer(async (request, response) => {
    state.openRequests++;
    response.on("close", () => state.openRequests--);
    const body = (await text(request).catch(() => "")) || undefined;
    const method = body ? JSON.parse(body).method : request.method;
    state.seen.push(method);
    if (state.intercept?.(method, response, request)) return;
    const headers = new Headers(request.headers);
    const transport = await transportFor(headers);
    const reply = await transport?.handleRequest(new Request(state.url, { method: request.method, headers, body }));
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
