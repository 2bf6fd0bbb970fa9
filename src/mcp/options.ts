import type { MaybePromise } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import type { Context } from "../kernel/definition/context.ts";
import type { Dynamic } from "../kernel/definition/definition.ts";
import type { User } from "../kernel/events/values.ts";

/** One of a server's tools. */
export interface McpToolInfo {
  /** The server's own name for it, without `prefix`. */
  name: string;
  /** The server says that it changes nothing. Always false without `trustHints`. */
  readOnly: boolean;
}

/** A call to one of a server's tools. */
export interface McpCall extends McpToolInfo {
  params: Record<string, unknown>;
}

/** What `mcp` takes. */
export interface McpOptions {
  /** The server's Streamable HTTP endpoint. */
  url: string | URL;
  /** Sent with every request. A function is asked once a turn; if it gives `undefined`, that turn skips the server. */
  headers?: Dynamic<Record<string, string> | undefined>;
  /** With `"docs"`, the model sees the server's `search` as `docs_search`. */
  prefix?: string;
  /** The tools that the model gets. Default: all. */
  allow?: readonly string[] | ((tool: McpToolInfo, context: Context) => boolean);
  /** The calls that wait for a yes: all, those of the listed tools, or those that a function picks. Default: none. */
  needsApproval?: boolean | readonly string[] | ((call: McpCall, context: Context) => MaybePromise<boolean>);
  /** Who may approve a call. Default: the turn's user and the conversation's owner. */
  canAnswer?(user: User, call: McpCall): MaybePromise<boolean>;
  /** Believes `readOnlyHint` and `idempotentHint`, so such calls may run together, or again after a restart. */
  trustHints?: boolean;
  /** Fails the turn if the server is unavailable. By default the turn goes on without its tools. */
  required?: boolean;
  /** The wait for `headers`, the handshake and the list of tools together. Default: 10 seconds. */
  connectTimeoutMs?: number;
  /** The wait for one call. Default: 60 seconds. */
  callTimeoutMs?: number;
  /** Replaces the global `fetch`, for example with a service binding's. */
  fetch?(url: string | URL, init?: RequestInit): Promise<Response>;
}

/** The options, checked and with their defaults. */
export interface Server extends McpOptions {
  url: URL;
  /** Ends in its separator, unless it is empty. */
  prefix: string;
  connectTimeoutMs: number;
  callTimeoutMs: number;
}

/** Well under 2^31, past which the client's timers would fire at once. */
const MAX_TIMEOUT_MS = 2 ** 30;

export function serverOf(options: McpOptions): Server {
  const { prefix = "", connectTimeoutMs = 10_000, callTimeoutMs = 60_000 } = options;
  const url = URL.parse(`${options.url}`);
  if (!url || !/^https?:$/.test(url.protocol)) refuse("`url` to be an http or https address");
  if (url.username || url.password) refuse("the credentials in `headers`, not in `url`");
  if (!/^([a-z_][\w-]{0,31})?$/i.test(prefix)) {
    refuse('a `prefix` of up to 32 letters, digits, "_" or "-" that starts with a letter');
  }
  for (const [name, value] of Object.entries({ connectTimeoutMs, callTimeoutMs })) {
    if (!(value > 0 && value <= MAX_TIMEOUT_MS)) refuse(`\`${name}\` to be from 1 to ${MAX_TIMEOUT_MS}`);
  }
  const separator = /[^_-]$/.test(prefix) ? "_" : "";
  return { ...options, url, prefix: prefix + separator, connectTimeoutMs, callTimeoutMs };
}

function refuse(need: string): never {
  throw new TurnlogError("misconfigured", `mcp() needs ${need}.`);
}
