import { TurnlogError, type User } from "turnlog";
import { type AppContext, tokenAuth } from "turnlog/worker";
import type { Env } from "./env.ts";
import { missingModelSetting } from "./model.ts";

const LOOPBACK = new Set(["localhost", "127.0.0.1", "[::1]"]);
const SET_TOKEN = "Set the secret API_TOKEN: `wrangler secret put API_TOKEN`, or locally in .dev.vars.";

const hasToken = (env: Env): boolean => Boolean(env.API_TOKEN?.trim());
const byToken = tokenAuth<Env>((env) => env.API_TOKEN);

/**
 * Whether the request needs no token, which is so only in local development. The host name is checked to prevent DNS
 * rebinding.
 */
export function isOpen(c: AppContext<Env>): boolean {
  return c.env.LOCAL_DEV === "true" && !hasToken(c.env) && LOOPBACK.has(new URL(c.req.url).hostname);
}

export async function auth(c: AppContext<Env>): Promise<User | undefined> {
  const open = isOpen(c);
  const missing = [!open && !hasToken(c.env) && SET_TOKEN, missingModelSetting(c.env)].filter(Boolean);
  if (missing.length > 0) throw new TurnlogError("not_configured", missing.join(" "));
  return open ? { id: c.req.header("X-User-Id") || "local", admin: true } : byToken(c);
}
