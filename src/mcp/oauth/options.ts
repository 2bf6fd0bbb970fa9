// The settings of OAuth, and their validation.

import { TurnlogError } from "../../common/error.ts";
import { DAY_MS } from "../../common/limits.ts";
import { SIGN_IN_PATHS } from "../../common/sign-in.ts";
import { isLoopback } from "../addresses.ts";
import { type Connections, connectionsOf } from "./connections.ts";
import type { ReachCredentials } from "./credentials.ts";
import type { Fetch } from "./fetch.ts";
import type { OAuthClient } from "./grants.ts";

/** The settings that `mcpOAuth` and `memoryOAuth` share. To change one for a server, write `{ ...oauth, scope }`. */
export interface OAuthSettings {
  /** The public address at which the app is mounted, such as `https://agent.example.com`. */
  url: string;
  /** The name that the authorization server shows to the user. Default: the host of `url`. */
  clientName?: string;
  /** A pre-registered client. Its redirect URI is `url` followed by `/mcp/callback`. */
  client?: OAuthClient;
  /**
   * The client ID metadata document, for the authorization servers that accept one. By default it is the document that
   * the app serves, if `url` is https. With `false`, the client is registered dynamically.
   */
  clientMetadataUrl?: string | false;
  /** The scopes to ask for, separated by spaces, in addition to any that the server's refusal names. */
  scope?: string;
  /** How long a call waits for its sign-in. Default: one hour. At most one day. */
  timeoutMs?: number;
}

/** What `mcp` takes as `oauth`. Create it with `mcpOAuth` from `turnlog/sign-in` or, in a test, with `memoryOAuth`. */
export interface McpOAuth extends OAuthSettings {
  /** The servers that one user is signed in to. */
  connections(userId: string): Connections;
  /** How turnlog reaches a user's credentials. Apps use `connections`. */
  readonly reach: ReachCredentials;
  /** Replaces the global `fetch` for discovery and registration. */
  readonly fetch?: Fetch;
}

export const DEFAULT_TIMEOUT_MS = 60 * 60 * 1_000;

export function createOAuth(settings: OAuthSettings, reach: ReachCredentials): McpOAuth {
  return checkOAuth({ ...settings, reach, connections: (userId) => connectionsOf(reach, userId) });
}

export function checkOAuth(oauth: McpOAuth): McpOAuth {
  if (typeof oauth.reach !== "function")
    refuse('to be made by mcpOAuth() from "turnlog/sign-in", or in a test by memoryOAuth()');
  const { client, clientMetadataUrl, timeoutMs = DEFAULT_TIMEOUT_MS } = oauth;
  const url = URL.parse(`${oauth.url}`);
  if (!url || !(url.protocol === "https:" || isLoopback(url)) || url.href !== url.origin + url.pathname)
    refuse(
      'a `url` that is the public https address of the app, such as "https://agent.example.com", or a loopback one',
    );
  if (client && !client.id) refuse("a `client` to have an `id`");
  if (client?.secret && !client.issuer)
    refuse("the `issuer` of a `client` that has a secret, so that no other authorization server gets the secret");
  if (clientMetadataUrl && !/^https:\/\/[^/]+\/./.test(clientMetadataUrl))
    refuse("`clientMetadataUrl` to be an https address with a path");
  if (!(timeoutMs > 0 && timeoutMs <= DAY_MS)) refuse(`\`timeoutMs\` to be from 1 to ${DAY_MS}`);
  return oauth;
}

/** The public address of one of the app's routes. */
export function addressOf({ url }: OAuthSettings, path: string): string {
  return new URL(url).href.replace(/\/+$/, "") + path;
}

/** How the app describes itself, both when it registers and in its client ID metadata document. */
export function clientMetadataOf(settings: OAuthSettings): {
  client_name: string;
  redirect_uris: string[];
  grant_types: string[];
  response_types: string[];
} {
  return {
    client_name: settings.clientName ?? new URL(settings.url).host,
    redirect_uris: [addressOf(settings, SIGN_IN_PATHS.callback)],
    grant_types: ["authorization_code", "refresh_token"],
    response_types: ["code"],
  };
}

function refuse(need: string): never {
  throw new TurnlogError("misconfigured", `\`oauth\` needs ${need}.`);
}
