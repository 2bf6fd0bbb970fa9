// The first half of a sign-in: discovery, registration and PKCE, all by the official client's `auth`.

import {
  auth,
  type OAuthClientInformationMixed,
  type OAuthClientProvider,
  type OAuthDiscoveryState,
} from "@modelcontextprotocol/client";
import { SIGN_IN_PATHS } from "../../common/sign-in.ts";
import { isLoopback } from "../addresses.ts";
import type { Prepared } from "./credentials.ts";
import { assertPublic, assertSecure, boundedFetch, type Fetch } from "./fetch.ts";
import { addressOf, clientMetadataOf, type McpOAuth } from "./options.ts";
import type { Registration } from "./rows.ts";

/** What OAuth needs to know of an MCP server. */
export interface ProtectedServer {
  url: URL;
  prefix: string;
  allowPrivateHosts: boolean;
  fetch?: Fetch;
}

export interface Preparation {
  scope: string | undefined;
  resourceMetadataUrl: URL | undefined;
  /** A registration that is known to work. It is used only if the server still names the same authorization server. */
  registration: Registration | undefined;
}

/** What the official client hands to its provider while it begins a sign-in. */
interface Found {
  discovery?: OAuthDiscoveryState;
  client?: OAuthClientInformationMixed;
  url?: URL;
  verifier: string;
}

/** Nothing is cached between sign-ins, so a server that has moved to another authorization server is followed. */
export async function prepareSignIn(
  server: ProtectedServer,
  oauth: McpOAuth,
  { scope, resourceMetadataUrl, registration }: Preparation,
): Promise<Prepared> {
  const { origin } = server.url;
  const redirectUri = addressOf(oauth, SIGN_IN_PATHS.callback);
  const found: Found = { verifier: "" };
  const keep = (part: Partial<Found>): void => void Object.assign(found, part);
  const provider: OAuthClientProvider = {
    redirectUrl: redirectUri,
    clientMetadata: clientMetadataOf(oauth),
    clientMetadataUrl: clientMetadataUrlOf(oauth),
    clientInformation(context) {
      const { client } = oauth;
      if (client) {
        found.client = { client_id: client.id, client_secret: client.secret };
        return { ...found.client, issuer: client.issuer ?? context?.issuer };
      }
      if (registration?.redirectUri !== redirectUri) return undefined;
      found.client = registration.client;
      return { ...registration.client, issuer: registration.issuer };
    },
    // Without this function, the official client refuses an issuer other than the pre-registered client's.
    saveClientInformation: oauth.client ? undefined : (client) => keep({ client }),
    saveDiscoveryState: (discovery) => keep({ discovery }),
    saveCodeVerifier: (verifier) => keep({ verifier }),
    redirectToAuthorization: (url) => keep({ url }),
    codeVerifier: () => found.verifier,
    // With no tokens, `auth` always begins a sign-in. Tokens are exchanged and refreshed where they are stored.
    tokens: () => undefined,
    saveTokens() {},
  };
  const send: Fetch = (url, init) => {
    if (!server.allowPrivateHosts) assertPublic(url);
    // The server's own `fetch` may be a service binding, which reaches no other origin.
    return ((new URL(url).origin === origin ? server.fetch : undefined) ?? oauth.fetch ?? fetch)(url, init);
  };
  await auth(provider, {
    // Discovery would pass the query on, and the query may hold a key.
    serverUrl: origin + server.url.pathname,
    scope,
    resourceMetadataUrl,
    fetchFn: boundedFetch(send, origin),
  });

  const { discovery, client, url, verifier } = found;
  if (!discovery || !client || !url) throw new Error("The authorization server gave no address to sign in at.");
  const { authorizationServerUrl, authorizationServerMetadata: metadata } = discovery;
  const tokenEndpoint = metadata?.token_endpoint ?? authorizationServerUrl;
  assertSecure(url, origin);
  assertSecure(tokenEndpoint, origin);
  // The requests for tokens and for their revocation are made later, by code that does not have the server's options.
  const revocationEndpoint = metadata && "revocation_endpoint" in metadata ? `${metadata.revocation_endpoint}` : "";
  if (!server.allowPrivateHosts) for (const address of [url, tokenEndpoint, revocationEndpoint]) assertPublic(address);
  return {
    authorizationUrl: url.href,
    codeVerifier: verifier,
    registration: {
      url: authorizationServerUrl,
      issuer: metadata?.issuer ?? authorizationServerUrl,
      metadata,
      resource: url.searchParams.get("resource") ?? undefined,
      client,
      redirectUri,
    },
  };
}

function clientMetadataUrlOf(oauth: McpOAuth): string | undefined {
  const own = addressOf(oauth, SIGN_IN_PATHS.clientMetadata);
  const isPublic = own.startsWith("https:") && !isLoopback(new URL(own));
  return (oauth.clientMetadataUrl ?? (isPublic && own)) || undefined;
}
