import type { MiddlewareHandler } from "hono";
import { cors } from "hono/cors";
import { TurnlogError } from "../../common/error.ts";
import type { AppOptions } from "./options.ts";

const allow = cors({
  origin: (origin) => origin,
  credentials: true,
  allowMethods: ["GET", "POST", "PUT", "PATCH", "DELETE"],
  exposeHeaders: ["Location", "Retry-After"],
  maxAge: 7_200,
});

/**
 * Lets listed origins in and answers their preflights. Any other page is refused outright, not merely left unable
 * to read the response, because a form can post with a user's cookie and no preflight.
 */
export function checkOrigin<Env extends object>({
  origins = [],
}: AppOptions<Env>): MiddlewareHandler<{ Bindings: Env }> {
  return (c, next) => {
    const origin = c.req.header("Origin");
    if (origin === undefined) return next();
    const listed = typeof origins === "function" ? origins(c.env) : origins;
    if (listed.some((entry) => originOf(entry) === origin)) return allow(c, next);
    // Behind a proxy only the browser knows that the page and the app share an origin.
    if (origin === new URL(c.req.url).origin || c.req.header("Sec-Fetch-Site") === "same-origin") return next();
    throw new TurnlogError(
      "forbidden",
      "Origin: pages on this origin may not call this app. List it in createApp's `origins`.",
    );
  };
}

function originOf(entry: string): string {
  const url = entry.includes("*") ? null : URL.parse(entry);
  if (url?.host) return `${url.protocol}//${url.host}`;
  throw new TurnlogError(
    "misconfigured",
    'Each entry of `origins` must be one whole origin, such as "https://app.example.com".',
  );
}
