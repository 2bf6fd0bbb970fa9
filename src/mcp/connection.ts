// What one turn, and so one user, has of a server.
import { type CallToolResult, type Client, ProtocolError, SdkHttpError } from "@modelcontextprotocol/client";
import * as z from "zod";
import { abortable, within } from "../common/async.ts";
import { report } from "../common/error.ts";
import { cutWithMark } from "../common/text.ts";
import type { Context, ToolContext } from "../definition/context.ts";
import { ToolError } from "../definition/tool.ts";
import { redact } from "../models/http/errors.ts";
import { Link, STREAM_ENDED } from "./link.ts";
import type { Server } from "./options.ts";
import { renderResult } from "./result.ts";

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
  readonly #links: Link[] = [];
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
    return result;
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
        .map(([, value]) => `${value}`.trim().replace(/^(Bearer|Basic|Token) +/i, "")),
      ...pathname.split("/").filter((segment) => segment.length >= MIN_SECRET_CHARS),
    ];
    const text = error instanceof Error ? [error.message, error.cause].filter(Boolean).join(": ") : `${error}`;
    const status = error instanceof SdkHttpError ? `HTTP ${error.status}: ` : "";
    return status + redact(cutWithMark(text, MAX_ERROR_CHARS), secrets.filter(Boolean));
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
      const link = new Link(this.#server, this.#headers);
      this.#links.push(link);
      this.#client = link.open(signal, this.#server.connectTimeoutMs);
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
    await Promise.all(this.#links.map((link) => link.close()));
  }
}
