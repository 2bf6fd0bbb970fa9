// The two built-in ways to authenticate a request: a shared token and a JWT.

import type { Context } from "hono";
import { getCookie } from "hono/cookie";
import { createRemoteJWKSet, customFetch, errors, type JWTVerifyGetKey, jwtVerify } from "jose";
import type { MaybePromise } from "../common/async.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import type { User } from "../kernel/events/values.ts";

/** Hono's context for a Worker with the bindings `Env`. */
export type AppContext<Env extends object> = Context<{ Bindings: Env }>;

/** The user that `auth` returns. */
export interface Authenticated extends User {
  /** When the credentials expire, in milliseconds since 1970. The request's stream, wait or export ends then. Default: never. */
  expiresAt?: number;
}

/**
 * Authenticates a request. Return `undefined` to refuse it with 401, or throw a `TurnlogError` to refuse it with your
 * own code and message.
 *
 * @example
 * const auth: Auth<Env> = async (c) => {
 *   const id = await c.env.SESSIONS.get(c.req.header("X-Session") ?? "none");
 *   return id ? { id } : undefined;
 * };
 */
export type Auth<Env extends object> = (c: AppContext<Env>) => MaybePromise<Authenticated | undefined>;

const utf8 = new TextEncoder();

function bearerToken(header: string | undefined): string | undefined {
  return /^bearer\s+(.+)$/i.exec(header ?? "")?.[1];
}

/**
 * Authentication for a backend that has already checked its user. The request carries `Authorization: Bearer <token>`
 * and names the user in `X-User-Id`. If that header is missing, `options.owner` is used. The token gives admin access
 * to every conversation, so keep it out of browsers. If the secret is not set, every request is refused.
 *
 * @example
 * createApp<Env>({ binding: (env) => env.CONVERSATION, auth: tokenAuth((env) => env.API_TOKEN) });
 */
export function tokenAuth<Env extends object>(
  secret: string | ((env: Env) => string | undefined),
  options: { owner?: string } = {},
): Auth<Env> {
  return (c) => {
    // A secret that was piped into wrangler ends in a newline.
    const expected = utf8.encode((typeof secret === "function" ? secret(c.env) : secret)?.trim() ?? "");
    if (expected.length === 0) {
      report("auth_unset", { message: "The secret of tokenAuth is not set, so everyone is refused." });
      return undefined;
    }
    const given = utf8.encode(bearerToken(c.req.header("Authorization")) ?? "");
    if (given.length !== expected.length || !crypto.subtle.timingSafeEqual(given, expected)) return undefined;
    const id = c.req.header("X-User-Id") || options.owner;
    if (!id)
      throw new TurnlogError(
        "invalid_request",
        "X-User-Id: missing. Send the id of the user whose conversation this is.",
      );
    return { id, admin: true };
  };
}

type FromEnv<Env, Value = string> = Value | ((env: Env) => Value | undefined);

/**
 * The options of `jwtAuth`. Give either `secret`, or `jwks` with `issuer` and with `audience` or `authorizedParties`.
 */
export interface JwtAuthOptions<Env> {
  /** The shared secret of tokens signed with `algorithm`. */
  secret?: FromEnv<Env>;
  /** Default: HS256. */
  algorithm?: "HS256" | "HS384" | "HS512";
  /** The URL of the issuer's public keys. */
  jwks?: FromEnv<Env>;
  issuer?: FromEnv<Env>;
  audience?: FromEnv<Env>;
  /** The allowed values of the `azp` claim. For Clerk, whose tokens have no `aud`, list the origins of your pages. */
  authorizedParties?: FromEnv<Env, readonly string[]>;
  /** The header that holds the token, with or without `Bearer`. Default: `Authorization`. */
  header?: string;
  /** A cookie to read if the header has no token. A native `EventSource` needs this, as it cannot set headers. */
  cookie?: string;
  /**
   * Derives more of the user's fields, such as `owner` or `admin`, from the claims. `id` defaults to the token's `sub`.
   */
  user?: (claims: Record<string, unknown>) => Partial<Authenticated>;
}

const PUBLIC_KEY_ALGORITHMS = [
  "RS256",
  "RS384",
  "RS512",
  "PS256",
  "PS384",
  "PS512",
  "ES256",
  "ES384",
  "ES512",
  "EdDSA",
];
/** OAuth servers mark their access tokens `at+jwt`. */
const TOKEN_TYPES = /^(application\/)?(at\+)?jwt$/i;
const KEYS_FRESH_MS = 600_000;
/**
 * An unknown key id causes a new fetch of the keys, but at most this often, so that junk tokens cannot flood the
 * issuer.
 */
const KEYS_REFETCH_MS = 30_000;
/** How long cached keys are still used while the issuer cannot be reached. */
const KEYS_USABLE_MS = 3_600_000;
const KEYS_TIMEOUT_MS = 10_000;

/**
 * Authentication for browsers and apps that hold a JWT. The token must have `sub` and `exp`, and streams end at `exp`.
 * No user is an admin by default. If a setting that is read from `env` is not set, every request is refused.
 *
 * @example
 * createApp<Env>({
 *   binding: (env) => env.CONVERSATION,
 *   auth: jwtAuth({
 *     jwks: "https://id.example.com/.well-known/jwks.json",
 *     issuer: "https://id.example.com/",
 *     audience: "chat",
 *   }),
 * });
 */
export function jwtAuth<Env extends object>(options: JwtAuthOptions<Env>): Auth<Env> {
  if ("secret" in options === "jwks" in options)
    throw new TurnlogError("misconfigured", "jwtAuth needs either `secret` or `jwks`.");
  if ("jwks" in options && !(options.issuer && (options.audience || options.authorizedParties))) {
    throw new TurnlogError(
      "misconfigured",
      "jwtAuth with `jwks` needs `issuer` and `audience` (or `authorizedParties`), or tokens meant for other apps would pass.",
    );
  }
  const keySets = new Map<string, JWTVerifyGetKey>();

  return async (c) => {
    const header = c.req.header(options.header ?? "Authorization");
    // A header with another scheme, such as a proxy's `Basic`, is not a token.
    const bare = header?.includes(" ") ? undefined : header;
    const token = bearerToken(header) || bare || (options.cookie && getCookie(c, options.cookie));
    const [key, issuer, audience] = [options.secret ?? options.jwks, options.issuer, options.audience].map((setting) =>
      typeof setting === "function" ? setting(c.env)?.trim() : setting,
    );
    const { authorizedParties } = options;
    const parties = typeof authorizedParties === "function" ? authorizedParties(c.env) : authorizedParties;
    if (
      !key ||
      (options.issuer && !issuer) ||
      (options.audience && !audience) ||
      (authorizedParties && !parties?.length)
    ) {
      report("auth_unset", { message: "A setting of jwtAuth is not set, so everyone is refused." });
      return undefined;
    }
    if (!token) return undefined;

    if (options.jwks && !keySets.has(key)) keySets.set(key, keySetAt(new URL(key)));
    const keyOf = keySets.get(key) ?? (() => utf8.encode(key));
    const algorithms = options.jwks ? PUBLIC_KEY_ALGORITHMS : [options.algorithm ?? "HS256"];
    let claims: Record<string, unknown>;
    try {
      const { payload, protectedHeader } = await jwtVerify(token, keyOf, { issuer, audience, algorithms });
      if (!TOKEN_TYPES.test(protectedHeader.typ || "JWT")) return refused("Its `typ` is neither JWT nor at+jwt.");
      claims = payload;
    } catch (error) {
      if (error instanceof TurnlogError) throw error;
      refused(reasonOf(error));
      if (error instanceof errors.JWTExpired)
        throw new TurnlogError("unauthorized", "Authorization: the token has expired.");
      return undefined;
    }
    if (typeof claims.sub !== "string" || claims.sub === "" || claims.exp === undefined) {
      refused("It needs `exp`, and a `sub` that is a string.");
      throw new TurnlogError("unauthorized", "Authorization: the token needs `exp`, and a `sub` that is a string.");
    }
    // Issuers omit `azp` when `aud` is enough. If neither is checked, nothing shows that the token is meant for this
    // app.
    if (parties && claims.azp === undefined && !audience) return refused("It has no `azp`, and no `audience` is set.");
    if (parties && claims.azp !== undefined && !new Set<unknown>(parties).has(claims.azp))
      return refused("Its `azp` is not one of authorizedParties.");
    return { id: claims.sub, claims, expiresAt: Number(claims.exp) * 1_000, ...options.user?.(claims) };
  };
}

function refused(reason: string): undefined {
  report("token_refused", { reason });
  return undefined;
}

/**
 * Why a token was refused, for the log. Some of jose's messages quote the token's header, so only their code is used.
 */
function reasonOf(error: unknown): string {
  if (error instanceof errors.JWTExpired) return "It has expired.";
  if (error instanceof errors.JWTClaimValidationFailed)
    return `Its \`${error.claim}\` is ${error.reason === "missing" ? "missing" : "not accepted"}.`;
  if (error instanceof errors.JWSSignatureVerificationFailed) return "Its signature does not match the key.";
  if (error instanceof errors.JWKSNoMatchingKey) return "The issuer has no key with its `kid`.";
  if (error instanceof errors.JOSEAlgNotAllowed) return "Its `alg` is not allowed.";
  return `It cannot be verified (${error instanceof errors.JOSEError ? error.code : "the key is not usable"}).`;
}

/**
 * An issuer's key set. On Workers, jose never makes one request wait for another's fetch. This function decides when to
 * fetch, because jose by itself drops cached keys at the first failure and then asks the issuer on every request.
 */
function keySetAt(url: URL): JWTVerifyGetKey {
  const keys = createRemoteJWKSet(url, {
    cacheMaxAge: KEYS_USABLE_MS,
    cooldownDuration: Infinity,
    timeoutDuration: KEYS_TIMEOUT_MS,
    [customFetch]: (address, init) => fetch(address, { ...init, redirect: "follow" }),
  });
  let [fetchedAt, triedAt] = [0, 0];
  return async (header) => {
    if (!header.kid) throw new errors.JWKSNoMatchingKey();
    const now = Date.now();
    const known = now - fetchedAt < KEYS_FRESH_MS && (await keys(header).catch(() => undefined));
    if (known) return known;
    if (!keys.fresh || now - triedAt >= KEYS_REFETCH_MS) {
      triedAt = now;
      await keys.reload().then(
        () => (fetchedAt = now),
        (error: unknown) => report("jwks_failed", { cause: describeCause(error) }),
      );
    }
    if (keys.fresh) return keys(header);
    throw new TurnlogError("unavailable", "The issuer's keys (jwks) could not be fetched. Send the request again.");
  };
}
