import { getCookie } from "hono/cookie";
import { decode, verify, verifyWithJwks } from "hono/jwt";
import { JwtTokenExpired } from "hono/utils/jwt/types";
import { inTime } from "../../common/async.ts";
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import type { User } from "../../events/values.ts";
import type { Auth } from "./options.ts";
import { bearerToken } from "./token-auth.ts";

type FromEnv<Env> = string | ((env: Env) => string | undefined);
type Keys = NonNullable<Parameters<typeof verifyWithJwks>[1]["keys"]>;

/** What `jwtAuth` takes: either `secret`, or `jwks` with `issuer` and `audience`. */
export interface JwtAuthOptions<Env> {
  /** The shared secret of tokens signed with `algorithm`. */
  secret?: FromEnv<Env>;
  /** Default: HS256. */
  algorithm?: "HS256" | "HS384" | "HS512";
  /** The address of the issuer's public keys. */
  jwks?: FromEnv<Env>;
  issuer?: FromEnv<Env>;
  audience?: FromEnv<Env>;
  /** The header that holds the token, with or without `Bearer`. Default: `Authorization`. */
  header?: string;
  /** A cookie to read when the header has no token, which a native `EventSource` needs. */
  cookie?: string;
  /** Adds to the user, whose `id` is the token's `sub`: for an `owner` or `admin` from the claims. */
  user?: (claims: Record<string, unknown>) => Partial<User>;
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
] as const;
/** OAuth servers mark their access tokens `at+jwt`. */
const TOKEN_TYPES = ["JWT", "at+jwt"];
const KEYS_FRESH_MS = 600_000;
/** Unknown key ids fetch the set again, but no more often than this, so that junk tokens cannot flood the issuer. */
const KEYS_REFETCH_MS = 30_000;
/** How long known keys serve while the issuer cannot be reached. */
const KEYS_USABLE_MS = 3_600_000;
const KEYS_TIMEOUT_MS = 10_000;

/**
 * For browsers and apps that hold a JWT. It requires `sub` and `exp`, and grants no admin by default. If a setting
 * that is read from `env` is not set, everyone is refused.
 *
 * @example
 * auth: jwtAuth({ jwks: "https://id.example.com/.well-known/jwks.json", issuer: "https://id.example.com/", audience: "chat" })
 */
export function jwtAuth<Env extends object>(options: JwtAuthOptions<Env>): Auth<Env> {
  if ("secret" in options === "jwks" in options)
    throw new TurnlogError("misconfigured", "jwtAuth needs either `secret` or `jwks`.");
  if ("jwks" in options && !(options.issuer && options.audience)) {
    throw new TurnlogError(
      "misconfigured",
      "jwtAuth with `jwks` needs `issuer` and `audience`, or tokens meant for other apps would pass.",
    );
  }
  const keySets = new Map<string, KeySet>();

  return async (c) => {
    const header = c.req.header(options.header ?? "Authorization");
    // A header of another scheme, such as a proxy's `Basic`, holds no token.
    const bare = header?.includes(" ") ? undefined : header;
    const token = bearerToken(header) || bare || (options.cookie && getCookie(c, options.cookie));
    const [key, iss, aud] = [options.secret ?? options.jwks, options.issuer, options.audience].map((setting) =>
      typeof setting === "function" ? setting(c.env)?.trim() : setting,
    );
    if (!key || (options.issuer && !iss) || (options.audience && !aud)) {
      report("auth_unset", { message: "A setting of jwtAuth is not set, so everyone is refused." });
      return undefined;
    }
    if (!token) return undefined;

    let claims: Record<string, unknown>;
    try {
      const { kid, typ } = decode(token).header;
      // An issuer's clock may be a little ahead of ours, so `iat` is not checked.
      const checks = { iss, aud, iat: false, typ: typ && TOKEN_TYPES };
      claims = options.jwks
        ? await verifyWithJwks(token, {
            keys: await keysFor(keySets, key, kid),
            verification: checks,
            allowedAlgorithms: PUBLIC_KEY_ALGORITHMS,
          })
        : await verify(token, key, { ...checks, alg: options.algorithm ?? "HS256" });
    } catch (error) {
      if (error instanceof TurnlogError) throw error;
      if (error instanceof JwtTokenExpired)
        throw new TurnlogError("unauthorized", "Authorization: the token has expired.");
      return undefined;
    }
    if (typeof claims.sub !== "string" || claims.sub === "" || claims.exp === undefined) {
      throw new TurnlogError("unauthorized", "Authorization: the token needs `exp`, and a `sub` that is a string.");
    }
    return { id: claims.sub, claims, ...options.user?.(claims) };
  };
}

interface KeySet {
  keys: Keys;
  fetchedAt: number;
  triedAt: number;
}

/** Keys are cached, not promises of them: one request may not wait for another's I/O. */
async function keysFor(cache: Map<string, KeySet>, url: string, keyId: string | undefined): Promise<Keys> {
  const now = Date.now();
  const cached = cache.get(url);
  const known = cached && now - cached.fetchedAt < KEYS_USABLE_MS ? cached : undefined;
  if (known) {
    const fits = now - known.fetchedAt < KEYS_FRESH_MS && known.keys.some(({ kid }) => kid === keyId);
    if (fits || now - known.triedAt < KEYS_REFETCH_MS) return known.keys;
    known.triedAt = now;
  }
  try {
    const keys = await inTime(fetchKeys(url), KEYS_TIMEOUT_MS, "Fetching the key set");
    cache.set(url, { keys, fetchedAt: now, triedAt: now });
    return keys;
  } catch (error) {
    report("jwks_failed", { cause: describeCause(error) });
    if (known) return known.keys;
    throw new TurnlogError("unavailable", "The issuer's keys (jwks) could not be fetched. Send the request again.");
  }
}

async function fetchKeys(url: string): Promise<Keys> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`The key set's address answered ${response.status}.`);
  const { keys } = await response.json<{ keys?: Keys }>();
  if (!Array.isArray(keys)) throw new Error("The key set has no `keys`.");
  return keys;
}
