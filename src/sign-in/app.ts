// Adds the routes under /mcp to an app: the pages that a browser visits, and the JSON routes behind `auth`.

import type { Hono } from "hono";
import * as z from "zod";
import { TurnlogError } from "../common/error.ts";
import { HTTP_LIMITS, withDefaults } from "../common/limits.ts";
import { SIGN_IN_PATHS } from "../common/sign-in.ts";
import { confirmWindow } from "../mcp/oauth/connections.ts";
import { addressOf, clientMetadataOf, type McpOAuth } from "../mcp/oauth/options.ts";
import { jsonResponse } from "../protocols/port.ts";
import type { RouteRequest } from "../protocols/route.ts";
import { createApp } from "../worker/app.ts";
import type { AppContext } from "../worker/auth.ts";
import { readJson } from "../worker/body.ts";
import { type AppOptions, authenticate, bareOrigin, checkOrigin } from "../worker/middleware.ts";
import { openLink, receiveCallback, showingErrors, type Visitor } from "./visits.ts";

/** The options of `createAppWithSignIn`. */
export interface SignInAppOptions<Env extends object> extends AppOptions<Env> {
  /** Gives what `mcpOAuth` returns. */
  oauth: (env: Env) => McpOAuth;
}

type JsonRoute = [method: string, path: string, run: (request: RouteRequest, oauth: McpOAuth) => Promise<object>];

const LINK = `${SIGN_IN_PATHS.link}/:link`;
const CONNECTIONS = SIGN_IN_PATHS.connections;

const JSON_ROUTES: JsonRoute[] = [
  ["GET", CONNECTIONS, async ({ user }, oauth) => ({ connections: await oauth.connections(user.id).list() })],
  ["POST", CONNECTIONS, async (request, oauth) => oauth.connections(request.user.id).confirm(await readCode(request))],
  [
    "DELETE",
    CONNECTIONS,
    async ({ user }, oauth) => {
      await oauth.connections(user.id).erase();
      return { erased: true };
    },
  ],
  ["DELETE", `${CONNECTIONS}/:id`, (request, oauth) => oauth.connections(request.user.id).signOut(request.param("id"))],
  [
    "POST",
    LINK,
    async (request, { reach }) => {
      await confirmWindow(reach, request.user.id, request.param("link"), await readCode(request));
      return { confirmed: true };
    },
  ],
];

/**
 * `createApp`, with the routes under `/mcp` by which users sign in to MCP servers, list their connections and sign out.
 *
 * @example
 * export default createAppWithSignIn<Env>({ binding: (env) => env.CONVERSATION, auth, oauth });
 */
export function createAppWithSignIn<Env extends object>(options: SignInAppOptions<Env>): Hono<{ Bindings: Env }> {
  const { oauth, origins = [] } = options;
  if (typeof oauth !== "function")
    throw new TurnlogError("misconfigured", "createAppWithSignIn needs `oauth`, such as (env) => mcpOAuth({ … }).");
  const app = createApp(options);
  const limits = withDefaults(HTTP_LIMITS, options.limits);
  const origin = checkOrigin(options);

  for (const [method, path, run] of JSON_ROUTES) {
    app.on([method, "OPTIONS"], [path], origin);
    app.on(method, [path], authenticate(options, limits, { path }), async (c) => {
      const request = c.get("turnlogRequest");
      try {
        return jsonResponse(await run(request, oauth(c.env)));
      } finally {
        request.release();
      }
    });
  }

  /** A browser that follows a link sends no bearer token, so a visitor whom `auth` refuses is merely unknown. */
  async function visitorOf(c: AppContext<Env>): Promise<Visitor> {
    await authenticate(options, limits, { path: "" })(c, async () => {}).catch(() => {});
    const request: RouteRequest | undefined = c.get("turnlogRequest");
    const listed = typeof origins === "function" ? origins(c.env) : origins;
    return { c, oauth: oauth(c.env), userId: request?.user.id, origins: listed.map(bareOrigin) };
  }
  app.get(LINK, (c) => showingErrors(c, async () => openLink(await visitorOf(c))));
  app.get(SIGN_IN_PATHS.callback, (c) => showingErrors(c, async () => receiveCallback(await visitorOf(c))));

  app.get(SIGN_IN_PATHS.clientMetadata, (c) => {
    const settings = oauth(c.env);
    const id = addressOf(settings, SIGN_IN_PATHS.clientMetadata);
    return c.json({ client_id: id, ...clientMetadataOf(settings), token_endpoint_auth_method: "none" });
  });
  return app;
}

async function readCode(request: RouteRequest): Promise<string> {
  await readJson(request, undefined);
  return request.body(z.strictObject({ code: z.string() })).code;
}
