import type { MaybePromise } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { DAY_MS, MCP_LIMITS } from "../common/limits.ts";
import type { Context } from "../kernel/definition/context.ts";
import type { Dynamic } from "../kernel/definition/definition.ts";
import type { User } from "../kernel/events/values.ts";
import { isLoopback, isPrivate } from "./addresses.ts";
import { checkOAuth, type McpOAuth } from "./oauth/options.ts";

/** One of a server's tools. */
export interface McpToolInfo {
  /** The server's own name for the tool, without `prefix`. */
  name: string;
  /** Whether the server says that the tool has no side effects. It is always false without `trustHints`. */
  readOnly: boolean;
}

/** A call to one of a server's tools. */
export interface McpCall extends McpToolInfo {
  params: Record<string, unknown>;
}

/** The options of `mcp` for one server. */
export interface McpOptions {
  /** The server's Streamable HTTP endpoint. In a list that a function gives, it has to be a public `https:` address. */
  url: string | URL;
  /**
   * Lets an entry of a function's list, and the addresses that it names for its sign-in, be on a private host, such as
   * `localhost` or 10.0.0.5. Set it only for an address that no user has chosen. A fixed server does not need it.
   */
  allowPrivateHosts?: boolean;
  /**
   * Headers for every request. A function is called once per turn. If it returns `undefined`, that turn skips the
   * server.
   */
  headers?: Dynamic<Record<string, string> | undefined>;
  /** Lets each user sign in to the server. Create it with `mcpOAuth` from `turnlog/sign-in`. */
  oauth?: McpOAuth;
  /** With `"docs"`, the model sees the server's `search` as `docs_search`. */
  prefix?: string;
  /** The tools that the model may use. Default: all. */
  allow?: readonly string[] | ((tool: McpToolInfo, context: Context) => boolean);
  /**
   * The calls that need approval: all (`true`), those of the listed tools, or those that a function selects. Default:
   * none.
   */
  needsApproval?: boolean | readonly string[] | ((call: McpCall, context: Context) => MaybePromise<boolean>);
  /** Who may approve a call. Default: the turn's user and the conversation's owner. */
  canAnswer?(user: User, call: McpCall): MaybePromise<boolean>;
  /**
   * Trusts the server's `readOnlyHint` and `idempotentHint`, so that such calls may run in parallel, or again after a
   * restart.
   */
  trustHints?: boolean;
  /** Leaves the tools' definitions out of requests until the model searches for them. It needs `toolSearch()`. */
  deferred?: boolean;
  /** Makes every turn wait for the server's list of tools, and fail if the server is unavailable. */
  required?: boolean;
  /**
   * How long a list of tools is used before it is refreshed in the background. Default: the server's own `ttlMs`, or
   * five minutes if the server states none.
   */
  ttlMs?: number;
  /** The timeout for `headers`, and for the handshake and the list of tools together. Default: 10 seconds. */
  connectTimeoutMs?: number;
  /** The timeout for one call, not counting its waits for a person or a task. Default: 60 seconds. */
  callTimeoutMs?: number;
  /** Replaces the global `fetch`, for example with a service binding's. */
  fetch?(url: string | URL, init?: RequestInit): Promise<Response>;
}

/** The options after validation, with defaults filled in. */
export interface Server extends McpOptions {
  url: URL;
  /** Includes the separator at its end, unless it is empty. */
  prefix: string;
  /** Names the server to the model and to users. The rest of its URL may hold a key. */
  label: string;
  /** The server came from a function's list, so a user may have chosen it. */
  isFromUser: boolean;
  allowPrivateHosts: boolean;
  maxResponseBytes: number;
  maxListChars: number;
  connectTimeoutMs: number;
  callTimeoutMs: number;
}

/** Well under 2^31, above which the client's timers would fire immediately. */
const MAX_TIMEOUT_MS = 2 ** 30;
export const MAX_PREFIX_CHARS = 32;

export function serverOf(options: McpOptions, isFromUser: boolean): Server {
  const { prefix = "", connectTimeoutMs = 10_000, callTimeoutMs = 60_000, ttlMs = DAY_MS } = options;
  const url = URL.parse(`${options.url}`);
  if (isFromUser && url?.protocol !== "https:") refuse("`url` to be an https address");
  if (!url || !/^https?:$/.test(url.protocol)) refuse("`url` to be an http or https address");
  const allowPrivateHosts = !isFromUser || options.allowPrivateHosts === true;
  if (!allowPrivateHosts && isPrivate(url)) refuse("`url` to be a public address, unless `allowPrivateHosts` is set");
  if (url.username || url.password) refuse("the credentials in `headers`, not in `url`");
  if (!/^([a-z_][\w-]*)?$/i.test(prefix) || prefix.length > MAX_PREFIX_CHARS) {
    refuse(`a \`prefix\` of up to ${MAX_PREFIX_CHARS} letters, digits, "_" or "-" that starts with a letter`);
  }
  for (const [name, value] of Object.entries({ connectTimeoutMs, callTimeoutMs })) {
    if (!(value > 0 && value <= MAX_TIMEOUT_MS)) refuse(`\`${name}\` to be from 1 to ${MAX_TIMEOUT_MS}`);
  }
  if (!(ttlMs >= 0)) refuse("`ttlMs` to be 0 or more");
  if (options.oauth) checkOAuth(options.oauth);
  if (options.oauth && url.protocol !== "https:" && !isLoopback(url))
    refuse("an https `url` with `oauth`, because tokens are sent to it");
  const separator = /[^_-]$/.test(prefix) ? "_" : "";
  return {
    ...options,
    url,
    prefix: prefix + separator,
    label: labelOf(options),
    isFromUser,
    allowPrivateHosts,
    maxResponseBytes: isFromUser ? MCP_LIMITS.maxUserResponseBytes : MCP_LIMITS.maxResponseBytes,
    maxListChars: MCP_LIMITS.maxListChars,
    connectTimeoutMs,
    callTimeoutMs,
  };
}

/** The server's prefix without its separator, or else its host. The options need not be valid. */
export function labelOf({ prefix, url }: McpOptions): string {
  return prefix?.replace(/[_-]$/, "") || URL.parse(`${url}`)?.host || "unnamed";
}

function refuse(need: string): never {
  throw new TurnlogError("misconfigured", `mcp() needs ${need}.`);
}
