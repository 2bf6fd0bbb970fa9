// What one turn, and so one user, has of a server.

import {
  type CallToolResult,
  Client,
  type ContentBlock,
  isCallToolResult,
  isJSONRPCNotification,
  isJSONRPCRequest,
  type JSONRPCMessage,
  ProtocolError,
  SdkHttpError,
  StreamableHTTPClientTransport,
  type TransportSendOptions,
} from "@modelcontextprotocol/client";
import * as z from "zod";
import { abortable, within } from "../common/async.ts";
import { report } from "../common/error.ts";
import { toJsonText } from "../common/json.ts";
import { MAX_NAME_CHARS } from "../common/limits.ts";
import { cutToChars, cutWithMark } from "../common/text.ts";
import type { Context, ToolContext } from "../definition/context.ts";
import { ToolError } from "../definition/tool.ts";
import { redact } from "../models/redact.ts";
import type { Server } from "./options.ts";

/** The client's own `listTools` refuses the whole list for one malformed tool. */
const Page = z.object({ tools: z.array(z.unknown()), nextCursor: z.string().nullish() });

const MAX_PAGES = 64;
const MAX_LIST_CHARS = 4 * 1024 * 1024;
const MAX_ERROR_CHARS = 8_000;

/** Some hosts put the key in the path, or under a name of their own. Anything shorter is taken for a plain word. */
const MIN_SECRET_CHARS = 16;
const CREDENTIAL = /auth|key|token|secret|pass|cookie|session|sig|credential/i;

export class Connection {
  readonly #server: Server;
  readonly #context: Context;
  readonly #closing = new AbortController();
  readonly #sessions: Session[] = [];
  #headers: Record<string, string> = {};
  #client: Promise<Client> | undefined;

  constructor(server: Server, context: Context) {
    this.#server = server;
    this.#context = context;
    context.defer(() => this.#close());
  }

  /** The server's tools, unchecked. */
  list(): Promise<unknown[]> {
    return this.#bounded(this.#list());
  }

  async call(name: string, params: Record<string, unknown>, context: ToolContext): Promise<CallToolResult> {
    const { signal, progress } = context;
    const fail = (error: unknown, message: string): never => {
      signal.throwIfAborted();
      // The session may be lost, so the next call makes another.
      this.#client = undefined;
      this.report("mcp_call_failed", { tool: name, cause: this.describe(error) });
      throw new ToolError(message);
    };
    const client = await this.#bounded(this.#connect()).catch((error: unknown) =>
      fail(error, "The tool's server is unavailable. The call was not run."),
    );
    // The tool's own timeout ends the call, through `signal`; the client's must not come first.
    const options = { signal, timeout: this.#server.callTimeoutMs + 1_000, onprogress: progress };
    const { content, structuredContent, isError } = await client
      .request({ method: "tools/call", params: { name, arguments: params } }, options)
      .catch((error: unknown) => {
        const isRefusal = error instanceof ProtocolError && error.message !== STREAM_ENDED.message;
        if (isRefusal) throw new ToolError(this.describe(error, "model"));
        return fail(error, "The tool's server gave no usable answer. The call may or may not have taken effect.");
      });
    const result = { content, structuredContent };
    if (isError) throw new ToolError(this.describe(renderResult(result), "model"));
    return { ...result, content: content.map((block) => attachBytes(block, context)) };
  }

  /** Writes a log line that names the server by its origin, since the rest of an address may hold a key. */
  report(event: string, fields: Record<string, unknown>): void {
    const { owner, conversationId, turn } = this.#context;
    const { url, prefix } = this.#server;
    report(event, { server: url.origin, prefix, owner, conversationId, turn: turn.id, ...fields });
  }

  /**
   * An error's text without the credentials, which servers and runtimes both like to quote. A log line loses every
   * header and query value. The model has to act on its text, so it loses only those that look like a credential.
   */
  describe(error: unknown, reader: "log" | "model" = "log"): string {
    const { searchParams, pathname } = this.#server.url;
    const secrets = [
      ...[...Object.entries(this.#headers), ...searchParams]
        .filter(([name, value]) => reader === "log" || CREDENTIAL.test(name) || `${value}`.length >= MIN_SECRET_CHARS)
        .map(([, value]) => `${value}`),
      ...pathname.split("/").filter((segment) => segment.length >= MIN_SECRET_CHARS),
    ];
    const text = error instanceof Error ? [error.message, error.cause].filter(Boolean).join(": ") : `${error}`;
    const status = error instanceof SdkHttpError ? `HTTP ${error.status}: ` : "";
    return status + redact(cutWithMark(text, MAX_ERROR_CHARS), secrets);
  }

  async #list(): Promise<unknown[]> {
    const { headers = {}, connectTimeoutMs: timeout } = this.#server;
    const given = typeof headers === "function" ? await headers(this.#context) : headers;
    if (!given) return [];
    this.#headers = given;
    const client = await this.#connect();
    if (!client.getServerCapabilities()?.tools) return [];
    const pages: unknown[][] = [];
    let cursor: string | undefined;
    let chars = 0;
    do {
      if (pages.length === MAX_PAGES) throw new Error(`The list of tools has over ${MAX_PAGES} pages.`);
      const page = await client.request({ method: "tools/list", params: { cursor } }, Page, { timeout });
      chars += JSON.stringify(page.tools).length;
      if (chars > MAX_LIST_CHARS) throw new Error(`The list of tools has over ${MAX_LIST_CHARS} characters.`);
      pages.push(page.tools);
      cursor = page.nextCursor || undefined;
    } while (cursor !== undefined);
    return pages.flat();
  }

  async #connect(): Promise<Client> {
    const { signal } = this.#closing;
    signal.throwIfAborted();
    if (!this.#client) {
      const session = new Session(this.#server, this.#headers);
      this.#sessions.push(session);
      this.#client = session.open(signal, this.#server.connectTimeoutMs);
    }
    return this.#client;
  }

  #bounded<T>(work: Promise<T>): Promise<T> {
    const { connectTimeoutMs } = this.#server;
    return within(abortable(work, this.#closing.signal), connectTimeoutMs, () => {
      throw new Error(`No answer within ${connectTimeoutMs} ms.`);
    });
  }

  async #close(): Promise<void> {
    this.#closing.abort(new Error("The turn is over."));
    await Promise.all(this.#sessions.map((session) => session.close()));
  }
}

const CLIENT = { name: "turnlog", version: "1" };
const GOODBYE_MS = 2_000;

/** An isolate has 128 MB for all its objects. */
const MAX_RESPONSE_BYTES = 16 * 1024 * 1024;

/** The error of a request whose stream ended with no answer. */
const STREAM_ENDED = { code: -32_000, message: "The response's stream ended before its answer." };

class Transport extends StreamableHTTPClientTransport {
  /** Closing would abort a cancel that is still on its way, so it waits for these. */
  readonly notifications: Promise<void>[] = [];

  override send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    // The client would wait out its timeout. It ignores this second answer to a request that has had one.
    const onRequestStreamEnd = (): void => {
      if (isJSONRPCRequest(message)) this.onmessage?.({ jsonrpc: "2.0", id: message.id, error: STREAM_ENDED });
    };
    const sent = super.send(message, { ...options, onRequestStreamEnd });
    if (isJSONRPCNotification(message)) this.notifications.push(sent);
    return sent;
  }
}

/** One session of the official client. */
class Session {
  readonly client = new Client(CLIENT);
  readonly #transport: Transport;

  constructor(server: Server, headers: Record<string, string>) {
    this.#transport = new Transport(server.url, {
      requestInit: { headers },
      fetch: (url, init) => request(server, url, init),
    });
  }

  async open(signal: AbortSignal, timeout: number): Promise<Client> {
    await this.client.connect(this.#transport, { signal, timeout });
    return this.client;
  }

  /** Lets the server free its session, if it answers soon, and then drops every request and timer. */
  async close(): Promise<void> {
    const goodbye = Promise.allSettled(this.#transport.notifications).then(() => this.#transport.terminateSession());
    await within<unknown>(Promise.allSettled([goodbye]), GOODBYE_MS, () => {});
    await this.client.close();
  }
}

async function request(server: Server, url: string | URL, init: RequestInit | undefined): Promise<Response> {
  // Nothing here listens between calls, so the standing stream is declined as a server may decline it.
  if (init?.method === "GET" && !new Headers(init.headers).has("last-event-id")) {
    return new Response(null, { status: 405 });
  }
  const response = await (server.fetch ?? fetch)(url, init);
  if (!response.body) return response;
  let bytes = 0;
  const bounded = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      bytes += chunk.byteLength;
      if (bytes > MAX_RESPONSE_BYTES) throw new Error(`The response is over ${MAX_RESPONSE_BYTES} bytes.`);
      controller.enqueue(chunk);
    },
  });
  return new Response(response.body.pipeThrough(bounded), response);
}

/** Makes a block's bytes a file of the call, and gives the block without them. */
function attachBytes(block: ContentBlock, { attach }: ToolContext): ContentBlock {
  // A file that is refused is named in the result, so nothing waits for it here.
  const store = (base64: string, mediaType = "", name?: string): void =>
    void attach({ mediaType, name, data: `data:;base64,${base64}` });
  if (block.type === "image" || block.type === "audio") {
    store(block.data, block.mimeType);
    return { ...block, data: "" };
  }
  if (block.type !== "resource" || !("blob" in block.resource)) return block;
  const { blob, mimeType, uri } = block.resource;
  store(blob, mimeType, cutToChars(uri.split(/[?#]/)[0]?.split("/").at(-1) ?? "", MAX_NAME_CHARS) || undefined);
  return { ...block, resource: { ...block.resource, blob: "" } };
}

/** What the model reads. `result` is the server's, unless `onToolCall` has put something else in its place. */
export function renderResult(result: unknown): string {
  if (!isCallToolResult(result)) return typeof result === "string" ? result : toJsonText(result);
  const { content, structuredContent } = result;
  const parts = content.map(renderBlock);
  const json = toJsonText(structuredContent);
  if (structuredContent !== undefined && !parts.some((part) => isSameJson(part, json))) parts.push(json);
  return parts.join("\n") || "(no content)";
}

/** Most servers repeat their structured content as text, and the model need not pay for both. */
function isSameJson(text: string, json: string): boolean {
  try {
    return JSON.stringify(JSON.parse(text)) === json;
  } catch {
    return false;
  }
}

function renderBlock(block: ContentBlock): string {
  switch (block.type) {
    case "text":
      return block.text;
    case "image":
    case "audio":
      return `[${block.type} (${block.mimeType})]`;
    case "resource_link":
      return `[link to ${block.name}: ${block.uri}]${block.description ? ` ${block.description}` : ""}`;
    case "resource": {
      const { resource } = block;
      if ("text" in resource) return `[resource ${resource.uri}]\n${resource.text}`;
      return `[resource ${resource.uri} (${resource.mimeType ?? "binary"})]`;
    }
  }
}
