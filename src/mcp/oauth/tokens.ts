// The requests that get, refresh and revoke tokens.

import {
  exchangeAuthorization,
  OAuthError,
  type OAuthTokens,
  refreshAuthorization,
  selectClientAuthMethod,
  validateAuthorizationResponseIssuer,
} from "@modelcontextprotocol/client";
import { boundedFetch, type Fetch } from "./fetch.ts";
import type { Callback, Grant, Registration, SignIn } from "./rows.ts";

/** A token is refreshed this long before it expires, or after half of a shorter life. */
const REFRESH_MARGIN_MS = 60_000;

/** Giving up on a slow answer may lose a rotated token, so these requests get longer than the others. */
const TOKEN_TIMEOUT_MS = 30_000;

const REFUSAL_STATUSES = [400, 401, 403];

/** The OAuth errors after which the same request may succeed later. */
const TRANSIENT_ERRORS = ["server_error", "temporarily_unavailable", "too_many_requests", "slow_down"];

/** Whether the authorization server has refused for good, and was not merely unreachable. */
export function isRefused(error: unknown): error is OAuthError {
  // The official client calls every refusal whose body is not OAuth's JSON a `server_error`, and names its status.
  return error instanceof OAuthError && (!TRANSIENT_ERRORS.includes(error.code) || /^HTTP 40[01]:/.test(error.message));
}

/** Throws if the callback does not come from the authorization server that the user was sent to. */
export function checkIssuer({ metadata }: Registration, { iss }: Callback): void {
  validateAuthorizationResponseIssuer({
    iss,
    expectedIssuer: metadata?.issuer,
    issParameterSupported: metadata?.authorization_response_iss_parameter_supported === true,
  });
}

export async function exchange(send: Fetch, signInId: string, signIn: SignIn, callback: Callback): Promise<Grant> {
  const { server, registration, codeVerifier } = signIn;
  const tokens = await exchangeAuthorization(registration.url, {
    ...requestOf(send, signIn),
    authorizationCode: callback.code ?? "",
    iss: callback.iss,
    codeVerifier,
    redirectUri: registration.redirectUri,
  });
  const scope = new URL(signIn.authorizationUrl).searchParams.get("scope") ?? undefined;
  return withTokens({ signInId, server, registration, scope, signedInAt: Date.now() }, tokens);
}

export async function refresh(send: Fetch, grant: Grant, refreshToken: string): Promise<Grant> {
  const tokens = await refreshAuthorization(grant.registration.url, { ...requestOf(send, grant), refreshToken });
  return withTokens(grant, tokens);
}

/**
 * Revokes the tokens as RFC 7009 describes, for which the official client has no function. Returns false if the
 * authorization server offers no revocation, and throws if the revocation fails.
 */
export async function revoke(send: Fetch, { server, registration, tokens }: Grant): Promise<boolean> {
  const { metadata, client } = registration;
  const endpoint = metadata && "revocation_endpoint" in metadata ? metadata.revocation_endpoint : undefined;
  if (typeof endpoint !== "string") return false;
  const method = selectClientAuthMethod(client, metadata?.token_endpoint_auth_methods_supported ?? []);
  const revokeOne = async (hint: "refresh_token" | "access_token"): Promise<void> => {
    const token = tokens[hint];
    if (!token) return;
    const body = new URLSearchParams({ token, token_type_hint: hint });
    const headers = new Headers();
    if (method === "client_secret_basic")
      headers.set("Authorization", `Basic ${btoa(`${client.client_id}:${client.client_secret}`)}`);
    else body.set("client_id", client.client_id);
    if (method === "client_secret_post") body.set("client_secret", client.client_secret ?? "");
    const response = await boundedFetch(send, server.origin)(endpoint, { method: "POST", headers, body });
    // A server has to revoke refresh tokens, but may refuse to revoke access tokens.
    const isOptional = hint === "access_token" && tokens.refresh_token;
    if (!response.ok && !isOptional) throw new Error(`The revocation was refused with HTTP ${response.status}.`);
  };
  await revokeOne("refresh_token");
  await revokeOne("access_token");
  return true;
}

export function secretsOf({ tokens, registration }: Grant): (string | undefined)[] {
  return [tokens.access_token, tokens.refresh_token, registration.client.client_secret];
}

function requestOf(
  send: Fetch,
  { server, registration }: Grant | SignIn,
): Omit<Parameters<typeof refreshAuthorization>[1], "refreshToken"> {
  const { metadata, client, resource } = registration;
  return {
    metadata,
    clientInformation: client,
    resource,
    fetchFn: (url, init) => boundedFetch(send, server.origin, TOKEN_TIMEOUT_MS)(url, init).then(rejectOutage),
  };
}

/** Gateways and frameworks report an outage as `{ "error": … }` too, which the official client takes for a refusal. */
async function rejectOutage(response: Response): Promise<Response> {
  const { ok, status } = response;
  if (ok || REFUSAL_STATUSES.includes(status) || (await response.clone().text()).includes("invalid_grant"))
    return response;
  throw new Error(`The authorization server answered with HTTP ${status}.`);
}

function withTokens(grant: Omit<Grant, "tokens">, { id_token: _unused, ...tokens }: OAuthTokens): Grant {
  // The runtime's error for an invalid header would quote the token.
  if (!/^[ -~]+$/.test(tokens.access_token)) throw new Error("The access token cannot be sent in a header.");
  const lifeMs = (tokens.expires_in ?? 0) * 1_000;
  const expiresAt = lifeMs > 0 ? Date.now() + lifeMs : undefined;
  const refreshAt = expiresAt && expiresAt - Math.min(REFRESH_MARGIN_MS, lifeMs / 2);
  return { ...grant, tokens, scope: tokens.scope || grant.scope, refreshAt, expiresAt };
}
