// The middleware that a request passes through before its route, in order. The body's limits are enforced in body.ts.

import type { MiddlewareHandler } from "hono";
import { cors } from "hono/cors";
import { MAX_TIMER_MS, type MaybePromise } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { type HttpLimits, MAX_OWNER_CHARS } from "../common/limits.ts";
import type { IndexBinding, IndexStub } from "../hosts/cloudflare/object/conversation-index.ts";
import { type ConversationBinding, Remote, type RemoteOptions } from "../hosts/cloudflare/remote.ts";
import { callObject, checkBinding } from "../hosts/cloudflare/stubs.ts";
import { checkId } from "../kernel/events/parse.ts";
import type { User } from "../kernel/events/values.ts";
import { type Access, type OwnerConversations, type Route, RouteRequest } from "../protocols/route.ts";
import type { AppContext, Auth, Authenticated } from "./auth.ts";
import { type Authorize, Authorizer, answerInTime } from "./authorize.ts";
import { readJson } from "./body.ts";

declare module "hono" {
  interface ContextVariableMap {
    turnlogRequest: RouteRequest;
    turnlogAuthorizer: Authorizer;
  }
}

/** The options of `createApp`. */
export interface AppOptions<Env extends object> {
  /** The binding of your `ConversationObject`. */
  binding: (env: Env) => ConversationBinding;
  /** Authenticates the requests to every route. See `tokenAuth` and `jwtAuth`. */
  auth: Auth<Env>;
  /** Decides what a user may do with their owner's conversations. */
  authorize?: Authorize<Env>;
  /** The binding of a `ConversationIndex`, which is needed to list conversations, rename them and erase them all. */
  index?: (env: Env) => IndexBinding;
  /**
   * Called before every request that can cost money or storage. Returning `false` refuses the request with 429. You can
   * return the result of a rate-limit binding directly.
   */
  limit?: (c: AppContext<Env>, user: User) => MaybePromise<boolean | { success: boolean }>;
  /** The other origins whose pages may call the app, such as `https://app.example.com`. Default: none. */
  origins?: readonly string[] | ((env: Env) => readonly string[]);
  /** Overrides the default limits on requests. */
  limits?: Partial<HttpLimits>;
}

const allow = cors({
  origin: (origin) => origin,
  credentials: true,
  allowMethods: ["GET", "POST", "PUT", "PATCH", "DELETE"],
  exposeHeaders: ["Location", "Retry-After"],
  maxAge: 7_200,
});

/**
 * Allows the listed origins and answers their preflights. A request from any other origin is refused, because leaving
 * out the CORS headers is not enough: a form can post with a user's cookie and no preflight.
 */
export function checkOrigin<Env extends object>({
  origins = [],
}: AppOptions<Env>): MiddlewareHandler<{ Bindings: Env }> {
  return (c, next) => {
    const origin = c.req.header("Origin");
    if (origin === undefined) return next();
    const listed = typeof origins === "function" ? origins(c.env) : origins;
    if (listed.some((entry) => bareOrigin(entry) === origin)) return allow(c, next);
    // Behind a proxy, only the browser's `Sec-Fetch-Site` shows that the page and the app have the same origin.
    if (origin === new URL(c.req.url).origin || c.req.header("Sec-Fetch-Site") === "same-origin") return next();
    throw new TurnlogError(
      "forbidden",
      "Origin: pages on this origin may not call this app. List it in createApp's `origins`.",
    );
  };
}

export function bareOrigin(entry: string): string {
  const url = entry.includes("*") ? null : URL.parse(entry);
  if (url?.host) return `${url.protocol}//${url.host}`;
  throw new TurnlogError(
    "misconfigured",
    'Each entry of `origins` must be one whole origin, such as "https://app.example.com".',
  );
}

/** Runs `auth`. No route runs, and no body is read, until the user is known. */
export function authenticate<Env extends object>(
  options: AppOptions<Env>,
  limits: HttpLimits,
  route: Pick<Route, "path">,
): MiddlewareHandler<{ Bindings: Env }> {
  const ownSegments = route.path.split("/").length - 1;
  return async (c, next) => {
    const given = await answerInTime("auth", options.auth(c), limits);
    if (!given) throw new TurnlogError("unauthorized", "Authorization: the credentials are missing or not valid.");
    // Only these fields reach the log, whatever else `auth` returned.
    const { id, owner, admin, claims } = given;
    if (typeof id !== "string" || (owner !== undefined && typeof owner !== "string")) {
      throw new TurnlogError("misconfigured", "`auth` must give a user whose `id`, and `owner` if any, is a string.");
    }
    const expiry = expiryOf(given);
    // Leading slashes are collapsed, because a URL that starts with two slashes would point to another host.
    const base = new URL(c.req.url).pathname
      .split("/")
      .slice(0, -ownSegments)
      .join("/")
      .replace(/^\/+/, "/")
      .replace(/\/$/, "");
    const remote = { limits, base, expiry, onAnswer: () => request.release() };
    const owned = ownedBy(checkId("the user's id", owner ?? id, MAX_OWNER_CHARS), c, options, remote);
    const user = { id, owner, admin, claims };
    const authorizer = new Authorizer((access) => options.authorize?.(user, access, c), owned.get, limits);
    const conversations = { ...owned, allows: (access: Access) => authorizer.allows(access) };
    const request: RouteRequest = new RouteRequest(c.req, limits, user, conversations, base, expiry);
    c.set("turnlogAuthorizer", authorizer);
    c.set("turnlogRequest", request);
    return next();
  };
}

function expiryOf({ expiresAt }: Authenticated): AbortSignal | undefined {
  if (expiresAt === undefined) return undefined;
  if (typeof expiresAt !== "number" || Number.isNaN(expiresAt))
    throw new TurnlogError("misconfigured", "`auth` must give `expiresAt` as a number of milliseconds since 1970.");
  const leftMs = Math.ceil(expiresAt - Date.now());
  if (leftMs <= 0) throw new TurnlogError("unauthorized", "Authorization: the credentials have expired (expiresAt).");
  return AbortSignal.timeout(Math.min(leftMs, MAX_TIMER_MS));
}

function ownedBy<Env extends object>(
  owner: string,
  { env, req }: AppContext<Env>,
  { binding, index }: AppOptions<Env>,
  remote: RemoteOptions,
): Omit<OwnerConversations, "allows"> {
  const signal = remote.expiry ? AbortSignal.any([req.raw.signal, remote.expiry]) : req.raw.signal;
  const options = { ...remote, indexed: index && true, signal };
  const listed = <T>(ask: (stub: IndexStub) => Promise<T>): Promise<T> => {
    if (!index) throw new TurnlogError("not_found", "This route needs an index: give createApp an `index`.");
    return callObject(checkBinding(index(env), "`index`"), owner, ask);
  };
  const get = (conversationId: string): Remote => new Remote(binding(env), { owner, conversationId }, options);
  return {
    get,
    list: (limit, before, order) => listed((stub) => stub.list(limit, before, order)),
    entry: (id) => listed((stub) => stub.get(id)),
    rename: (id, title) => listed((stub) => stub.rename(id, title)),
  };
}

/**
 * Lets the route validate the request and list the access that it needs, checks `authorize` and `limit`, and runs the
 * route. The route's action may hold a large body, so it is not put in Hono's context, which lives as long as a stream.
 */
export function serveRoute<Env extends object>(
  options: AppOptions<Env>,
  route: Route,
): MiddlewareHandler<{ Bindings: Env }> {
  return async (c) => {
    const request = c.get("turnlogRequest");
    try {
      if (route.body) await readJson(request, route.keptMessages);
      const { needs, isLimited, run } = route.read(request);
      const isGranted = options.authorize !== undefined && (await c.get("turnlogAuthorizer").require(needs));
      // Free `needs`, which may hold a large message, because the request may stay open for days.
      needs.length = 0;
      if (options.limit && isLimited) {
        const answer = await answerInTime("limit", options.limit(c, request.user), request.limits);
        if (!(typeof answer === "object" ? answer.success : answer))
          throw new TurnlogError("rate_limited", "Too many turns (limit). Wait, then send the request again.");
      }
      return await run(isGranted);
    } finally {
      request.release();
    }
  };
}
