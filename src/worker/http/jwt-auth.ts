import { getCookie } from "hono/cookie";
import { decode, verify, verifyWithJwks } from "hono/jwt";
import { within } from "../../common/async.ts";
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
  /** A cookie to read when the header is missing, which a native `EventSource` needs. */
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
const KEYS_FRESH_MS = 600_000;
/** Unknown key ids fetch the set again, but no more often than this, so that junk tokens cannot flood the issuer. */
const KEYS_REFETCH_MS = 30_000;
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
    const token = bearerToken(header) ?? header ?? (options.cookie && getCookie(c, options.cookie));
    const [key, iss, aud] = [options.secret ?? options.jwks, options.issuer, options.audience].map((setting) =>
      typeof setting === "function" ? setting(c.env)?.trim() : setting,
    );
    if (!token || !key || (options.issuer && !iss) || (options.audience && !aud)) return undefined;

    try {
      // An issuer's clock may be a little ahead of ours, so `iat` is not checked.
      const checks = { iss, aud, iat: false };
      const claims = options.jwks
        ? await verifyWithJwks(token, {
            keys: await keysFor(keySets, key, decode(token).header.kid),
            verification: checks,
            allowedAlgorithms: PUBLIC_KEY_ALGORITHMS,
          })
        : await verify(token, key, { ...checks, alg: options.algorithm ?? "HS256" });
      if (typeof claims.sub !== "string" || claims.sub === "" || claims.exp === undefined) return undefined;
      return { id: claims.sub, claims, ...options.user?.(claims) };
    } catch (error) {
      if (error instanceof TurnlogError) throw error;
      return undefined;
    }
  };
}

interface KeySet {
  keys: Keys;
  fetchedAt: number;
}

/** Keys are cached, not promises of them: one request may not wait for another's I/O. */
async function keysFor(cache: Map<string, KeySet>, url: string, keyId: string | undefined): Promise<Keys> {
  const known = cache.get(url);
  const maxAgeMs = known?.keys.some(({ kid }) => kid === keyId) ? KEYS_FRESH_MS : KEYS_REFETCH_MS;
  if (known && Date.now() - known.fetchedAt < maxAgeMs) return known.keys;
  try {
    const keys = await within(fetchKeys(url), KEYS_TIMEOUT_MS, () => {
      throw new Error("The key set did not arrive in time.");
    });
    cache.set(url, { keys, fetchedAt: Date.now() });
    return keys;
  } catch (error) {
    report("jwks_failed", { cause: describeCause(error) });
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
