import { type CallToolResult, type Client, SdkHttpError } from "@modelcontextprotocol/client";
import * as z from "zod";
import { abortable, inTime } from "../common/async.ts";
import { report } from "../common/error.ts";
import { cutWithMark } from "../common/text.ts";
import type { Context, ToolContext } from "../kernel/definition/context.ts";
import { ToolError } from "../kernel/definition/tool.ts";
import { redact } from "../models/redact.ts";
import type { Server } from "./options.ts";
import { attachBytes, renderResult } from "./result.ts";
import { isRefusal, Session } from "./session.ts";

/** A lenient schema for `tools/list`. The client's own `listTools` rejects the whole list if one tool is malformed. */
const ToolsPage = z.object({ tools: z.array(z.unknown()), nextCursor: z.string().nullish() });

const MAX_PAGES = 64;
const MAX_LIST_CHARS = 4 * 1024 * 1024;
const MAX_ERROR_CHARS = 8_000;
/** Added to the client's timeout, so that the tool's own timeout ends a call first, through its signal. */
const TIMEOUT_MARGIN_MS = 1_000;

/**
 * Some servers take the key in the path, or under a custom name. A value of this length is treated as a possible key.
 */
const MIN_KEY_CHARS = 16;
const CREDENTIAL = /auth|key|token|secret|pass|cookie|session|sig|credential/i;

/** The connection to one server for one turn, and therefore for one user. */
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

  /** The server's tools, not yet validated. */
  list(): Promise<unknown[]> {
    return this.#withConnectTimeout(this.#list());
  }

  async call(name: string, params: Record<string, unknown>, context: ToolContext): Promise<CallToolResult> {
    const { signal, progress } = context;
    const fail = (error: unknown, message: string): never => {
      signal.throwIfAborted();
      // The session may be lost, so the next call opens a new one.
      this.#client = undefined;
      this.report("mcp_call_failed", { tool: name, cause: this.describe(error) });
      throw new ToolError(message);
    };
    const client = await this.#withConnectTimeout(this.#connect()).catch((error: unknown) =>
      fail(error, "The tool's server is unavailable. The call was not run."),
    );
    const options = { signal, timeout: this.#server.callTimeoutMs + TIMEOUT_MARGIN_MS, onprogress: progress };
    const { content, structuredContent, isError } = await client
      .request({ method: "tools/call", params: { name, arguments: params } }, options)
      .catch((error: unknown) => {
        if (isRefusal(error)) throw new ToolError(this.describe(error, "model"));
        return fail(error, "The tool's server gave no usable answer. The call may or may not have taken effect.");
      });
    const result = { content, structuredContent };
    if (isError) throw new ToolError(this.describe(renderResult(result), "model"));
    return { ...result, content: content.map((block) => attachBytes(block, context)) };
  }

  /** Writes a log line. The server is identified by its origin only, because the rest of its URL may hold a key. */
  report(event: string, fields: Record<string, unknown>): void {
    const { owner, conversationId, turn } = this.#context;
    const { url, prefix } = this.#server;
    report(event, { server: url.origin, prefix, owner, conversationId, turn: turn.id, ...fields });
  }

  /**
   * An error's text without credentials, which both servers and runtimes often quote. For a log line, every header and
   * query value is removed. The model needs the text to act on, so only values that look like credentials are removed.
   */
  describe(error: unknown, reader: "log" | "model" = "log"): string {
    const { searchParams, pathname } = this.#server.url;
    const secrets = [
      ...[...Object.entries(this.#headers), ...searchParams]
        .filter(([name, value]) => reader === "log" || CREDENTIAL.test(name) || `${value}`.length >= MIN_KEY_CHARS)
        .map(([, value]) => `${value}`),
      ...pathname.split("/").filter((segment) => segment.length >= MIN_KEY_CHARS),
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
      const page = await client.request({ method: "tools/list", params: { cursor } }, ToolsPage, { timeout });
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

  #withConnectTimeout<T>(work: Promise<T>): Promise<T> {
    return inTime(abortable(work, this.#closing.signal), this.#server.connectTimeoutMs, "Connecting to the server");
  }

  async #close(): Promise<void> {
    this.#closing.abort(new Error("The turn is over."));
    await Promise.all(this.#sessions.map((session) => session.close()));
  }
}
