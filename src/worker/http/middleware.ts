// What a request passes on its way to a route, in this order. The body's own bounds are in body.ts.

import type { MiddlewareHandler } from "hono";
import { cors } from "hono/cors";
import type { Link } from "../../agent/verbs.ts";
import type { MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { type HttpLimits, MAX_OWNER_CHARS } from "../../common/limits.ts";
import { checkId } from "../../events/inputs.ts";
import type { User } from "../../events/values.ts";
import { type Access, type Action, type OwnerConversations, type Route, RouteRequest } from "../../protocols/route.ts";
import type { IndexBinding } from "../object/conversation-index.ts";
import { checkBinding } from "../placement.ts";
import { type ConversationBinding, Remote, type RemoteOptions, withRetries } from "../remote.ts";
import type { AppContext, Auth } from "./auth.ts";
import { type Authorize, answerOf, Judge } from "./authorize.ts";
import { readJson } from "./body.ts";

declare module "hono" {
  interface ContextVariableMap {
    turnlogRequest: RouteRequest;
    turnlogAction: Action;
    turnlogJudge: Judge;
  }
}

/** What `createApp` takes. */
export interface AppOptions<Env extends object> {
  /** The binding of your `ConversationObject`. */
  binding: (env: Env) => ConversationBinding;
  /** Covers every route. See `tokenAuth` and `jwtAuth`. */
  auth: Auth<Env>;
  /** Decides what a user may do among their owner's conversations. */
  authorize?: Authorize<Env>;
  /** The binding of a `ConversationIndex`, for listing, renaming and erasing all. */
  index?: (env: Env) => IndexBinding;
  /** Asked before every request that can cost money or storage. A no gives 429. A rate-limit binding's answer fits as it is. */
  limit?: (c: AppContext<Env>, user: User) => MaybePromise<boolean | { success: boolean }>;
  /** The other origins whose pages may call the app, such as `https://app.example.com`. Default: none. */
  origins?: readonly string[] | ((env: Env) => readonly string[]);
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

/** Nobody is served, and no body is read, before `auth` has said who is asking. */
export function authenticate<Env extends object>(
  options: AppOptions<Env>,
  limits: HttpLimits,
  route: Route,
): MiddlewareHandler<{ Bindings: Env }> {
  const ownSegments = route.path.split("/").length - 1;
  return async (c, next) => {
    const given = await answerOf("auth", options.auth(c), limits);
    if (!given) throw new TurnlogError("unauthorized", "Authorization: the credentials are missing or not valid.");
    // Only these fields reach the log, whatever else `auth` gave.
    const { id, owner, admin, claims } = given;
    if (typeof id !== "string" || (owner !== undefined && typeof owner !== "string")) {
      throw new TurnlogError("misconfigured", "`auth` must give a user whose `id`, and `owner` if any, is a string.");
    }
    // With two slashes in front, an address would name another host.
    const base = new URL(c.req.url).pathname
      .split("/")
      .slice(0, -ownSegments)
      .join("/")
      .replace(/^\/+/, "/")
      .replace(/\/$/, "");
    const remote = { limits, base, onAnswer: () => request.release() };
    const owned = conversationsOf(checkId("the user's id", owner ?? id, MAX_OWNER_CHARS), c, options, remote);
    const user = { id, owner, admin, claims };
    const judge = new Judge((access) => options.authorize?.(user, access, c), owned.get, limits);
    const conversations = { ...owned, allows: (access: Access) => judge.allows(access) };
    const request: RouteRequest = new RouteRequest(c.req, limits, user, conversations, base);
    c.set("turnlogJudge", judge);
    c.set("turnlogRequest", request);
    return next();
  };
}

function conversationsOf<Env extends object>(
  owner: string,
  { env, req }: AppContext<Env>,
  { binding, index }: AppOptions<Env>,
  remote: RemoteOptions,
): Omit<OwnerConversations, "allows"> {
  const options = { ...remote, indexed: index && true, signal: req.raw.signal };
  const inIndex = <T>(ask: (stub: ReturnType<IndexBinding["getByName"]>) => Promise<T>): Promise<T> => {
    if (!index) throw new TurnlogError("not_found", "This route needs an index: give createApp an `index`.");
    const checked = checkBinding(index(env));
    return withRetries(() => ask(checked.getByName(owner)));
  };
  const get = (conversationId: string): Remote => new Remote(binding(env), { owner, conversationId }, options);
  const link = (id: string): Link => ({
    run: (verb, input, user) => get(id).command({ verb, input, user }),
    upload: (file, user) => get(id).upload(file, user),
    download: (url, user) => get(id).download(url, user),
    family: { id, linkTo: link },
  });
  return {
    get,
    link,
    list: (limit, before) => inIndex((stub) => stub.list(limit, before === undefined ? undefined : Number(before))),
    entry: (id) => inIndex((stub) => stub.get(id)),
    rename: (id, title) => inIndex((stub) => stub.rename(id, title)),
  };
}

/** Lets the route check the request and say what it asks for. */
export function readAction(route: Route): MiddlewareHandler {
  return async (c, next) => {
    const request = c.get("turnlogRequest");
    try {
      if (route.body) await readJson(request, route.keptMessages);
      c.set("turnlogAction", route.read(request));
      await next();
    } finally {
      request.release();
    }
  };
}

/** Asks `authorize`, then `limit`, and does what the request asks for. */
export function runAction<Env extends object>(options: AppOptions<Env>): MiddlewareHandler<{ Bindings: Env }> {
  return async (c) => {
    const { needs, isLimited, run } = c.get("turnlogAction");
    const { user, limits } = c.get("turnlogRequest");
    const isGranted = options.authorize !== undefined && (await c.get("turnlogJudge").require(needs));
    if (options.limit && isLimited) {
      const answer = await answerOf("limit", options.limit(c, user), limits);
      if (!(typeof answer === "object" ? answer.success : answer))
        throw new TurnlogError("rate_limited", "Too many turns (limit). Wait, then send the request again.");
    }
    return run(isGranted);
  };
}
