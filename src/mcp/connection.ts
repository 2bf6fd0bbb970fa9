// One user's connection to one server. The first request makes the handshake. The connection closes when the turn and
// the last request have both ended.

import { SdkError, SdkErrorCode, SdkHttpError } from "@modelcontextprotocol/client";
import { abortable, inTime } from "../common/async.ts";
import { digest } from "../common/json.ts";
import { Lifetime } from "../common/lifetime.ts";
import { cutWithMark } from "../common/text.ts";
import type { Context } from "../kernel/definition/context.ts";
import { ToolError } from "../kernel/definition/tool.ts";
import { type Runtime, runtimeOf } from "../kernel/runtime.ts";
import { redact } from "../models/redact.ts";
import { type Access, Channel, type Handshake } from "./channel.ts";
import { Authorization } from "./oauth/authorization.ts";
import type { Server } from "./options.ts";
import { keysInPath, mayBeCredential } from "./secrets.ts";

const MAX_ERROR_CHARS = 8_000;

/** The request was never sent, because the handshake or the server's `headers` function failed. */
export class NotConnected extends Error {
  constructor(cause: unknown) {
    super("The server is unavailable.", { cause });
  }
}

/** The HTTP status with which the server refused a request or the handshake, or 0 for any other error. */
export function httpStatusOf(error: unknown): number {
  const cause = error instanceof NotConnected ? error.cause : error;
  return cause instanceof SdkHttpError ? cause.status : 0;
}

/** What the server's `headers` option gave, or what it threw. */
export type GivenHeaders = { headers: Record<string, string> } | { error: unknown };

export class Connection {
  readonly server: Server;
  readonly authorization: Authorization | undefined;
  readonly runtime: Runtime;
  /** Called when the server says, or shows, that its list of tools has changed. */
  onListChanged: (() => void) | undefined;
  readonly #context: Context;
  readonly #given: GivenHeaders;
  readonly #listens: boolean;
  readonly #closing = new Lifetime();
  /** The channels that have made a handshake, or are making one. The channels of requests join that handshake. */
  readonly #leads = new Set<Channel>();
  /** The channels that have a request under way. */
  readonly #busy = new Set<Channel>();
  #handshake: Promise<Handshake> | undefined;
  #isEnding = false;

  /** A connection that `listens` also gets the questions that a server sends apart from any call's response. */
  constructor(server: Server, given: GivenHeaders, context: Context, listens: boolean) {
    this.server = server;
    this.authorization = server.oauth && new Authorization(server, server.oauth, context.user.id);
    this.runtime = runtimeOf(context);
    this.#context = context;
    this.#given = given;
    this.#listens = listens;
  }

  /** Another connection with the same credentials, for work that may outlast the turn. */
  detached(): Connection {
    return new Connection(this.server, this.#given, this.#context, false);
  }

  /**
   * A digest of everything that decides which tools the server lists. It is `undefined` if another conversation's list
   * must not be used: the address says nothing of where a `fetch` option leads.
   */
  async cacheKey(): Promise<string | undefined> {
    const { url, prefix, fetch, isFromUser, oauth, ttlMs = null, maxListChars } = this.server;
    if (!this.runtime.host.sharesCaches || fetch || "error" in this.#given) return undefined;
    const user = isFromUser || oauth ? [this.runtime.host.owner, this.#context.user.id] : null;
    return digest([url.href, prefix, this.#given.headers, user, ttlMs, maxListChars]);
  }

  /** Makes the handshake, unless that is done. A failure is not remembered. */
  connect(): Promise<Handshake> {
    this.#handshake ??= this.#negotiate().catch((error: unknown) => {
      this.#handshake = undefined;
      throw this.needsSignIn(error) || error instanceof ToolError ? error : new NotConnected(error);
    });
    return this.#handshake;
  }

  /** Runs `send` on a channel of its own. If the server has forgotten the session, `send` runs again in a new one. */
  async request<T>(signal: AbortSignal, send: (channel: Channel) => Promise<T>): Promise<T> {
    for (let isRetry = false; ; isRetry = true) {
      const connecting = this.connect();
      const joins = await abortable(connecting, signal);
      const channel = new Channel(this.#access(), { joins });
      channel.onListChanged = () => this.onListChanged?.();
      this.#busy.add(channel);
      try {
        await channel.open(this.server.connectTimeoutMs);
        return await send(channel);
      } catch (error) {
        if (channel.tooLarge) throw channel.tooLarge;
        // The specification says 404 for an unknown session, and many servers say 400. Either way, nothing has run.
        const isForgotten = error instanceof SdkHttpError && [400, 404].includes(error.status) && joins.sessionId;
        if (!isForgotten || isRetry) throw error;
        if (this.#handshake === connecting) this.#handshake = undefined;
      } finally {
        void this.runtime.detach("mcp", () => this.#release(channel));
      }
    }
  }

  /** Closes the connection, as soon as no request is under way. */
  async end(): Promise<void> {
    this.#isEnding = true;
    if (this.#busy.size > 0) return;
    this.#closing.end(new Error("The connection is closed."));
    const leads = [...this.#leads];
    this.#leads.clear();
    await Promise.all(leads.map((lead) => lead.close()));
  }

  /** Whether the server refused a request that a sign-in may get accepted. */
  needsSignIn(error: unknown): boolean {
    return this.authorization?.needsSignIn(error) ?? false;
  }

  /** Writes a log line. The server is identified by its origin only, because the rest of its URL may hold a key. */
  report(event: string, fields: Record<string, unknown>): void {
    const { url, prefix } = this.server;
    this.runtime.report(event, { server: url.origin, prefix, turn: this.#context.turn.id, ...fields });
  }

  /**
   * An error's text without credentials, which both servers and runtimes often quote. For a log line, every header and
   * query value is removed. The model needs the text to act on, so only values that look like credentials are removed.
   */
  describe(error: unknown, reader: "log" | "model" = "log"): string {
    if (error instanceof NotConnected) return this.describe(error.cause, reader);
    const { url } = this.server;
    const headers = "headers" in this.#given ? this.#given.headers : {};
    const secrets = [
      ...[...Object.entries(headers), ...url.searchParams]
        .filter(([name, value]) => reader === "log" || mayBeCredential(name, `${value}`))
        .map(([, value]) => `${value}`),
      ...keysInPath(url),
      ...(this.authorization?.secrets ?? []),
    ];
    const text = error instanceof Error ? [error.message, error.cause].filter(Boolean).join(": ") : `${error}`;
    const status = error instanceof SdkHttpError ? `HTTP ${error.status}: ` : "";
    return status + redact(cutWithMark(text, MAX_ERROR_CHARS), secrets);
  }

  #access(): Access {
    if ("error" in this.#given) throw this.#given.error;
    return { server: this.server, headers: this.#given.headers, authorization: this.authorization };
  }

  async #negotiate(): Promise<Handshake> {
    const deadline = Date.now() + this.server.connectTimeoutMs;
    try {
      return await this.#lead(this.server.connectTimeoutMs, false);
    } catch (error) {
      // Some older servers answer a method that they do not know with a 500 or with a page of HTML.
      const mayBeOlder = error instanceof SdkError && error.code === SdkErrorCode.EraNegotiationFailed;
      if (!mayBeOlder) throw error;
      return this.#lead(Math.max(1, deadline - Date.now()), true);
    }
  }

  async #lead(timeoutMs: number, isLegacy: boolean): Promise<Handshake> {
    const { signal } = this.#closing;
    signal.throwIfAborted();
    const lead = new Channel(this.#access(), { listens: this.#listens });
    lead.onListChanged = () => this.onListChanged?.();
    // A question on the server's own stream names no call, so the latest call gets it.
    lead.onQuestion = async (request) =>
      [...this.#busy].findLast(({ onQuestion }) => onQuestion)?.onQuestion?.(request) ?? { action: "cancel" };
    this.#leads.add(lead);
    try {
      return await inTime(abortable(lead.open(timeoutMs, isLegacy), signal), timeoutMs, "Connecting to the server");
    } catch (error) {
      if (this.#leads.delete(lead)) void this.runtime.detach("mcp", () => lead.close());
      throw error;
    }
  }

  async #release(channel: Channel): Promise<void> {
    channel.onQuestion = undefined;
    await channel.close();
    this.#busy.delete(channel);
    if (this.#isEnding) await this.end();
  }
}
