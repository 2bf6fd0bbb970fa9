import type { Hono } from "hono";
import { HonoBase } from "hono/hono-base";
import { HTTPException } from "hono/http-exception";
import { TrieRouter } from "hono/router/trie-router";
import { TurnlogError } from "../common/error.ts";
import { HTTP_LIMITS, withDefaults } from "../common/limits.ts";
import { Incoming, statedBytes } from "../hosts/cloudflare/incoming.ts";
import { errorResponse } from "../hosts/cloudflare/wire.ts";
import { PROTOCOLS } from "../protocols/index.ts";
import { type AppOptions, authenticate, checkOrigin, serveRoute } from "./middleware.ts";
import { withOpenApi } from "./openapi.ts";

/**
 * Creates the HTTP API for one agent. The result is a Hono app: export it as the Worker, or mount it in a larger app,
 * where it handles only its own paths.
 *
 * @example
 * export default createApp<Env>({ binding: (env) => env.CONVERSATION, auth: tokenAuth((env) => env.API_TOKEN) });
 */
export function createApp<Env extends object>(options: AppOptions<Env>): Hono<{ Bindings: Env }> {
  if (typeof options.auth !== "function") {
    throw new TurnlogError("misconfigured", "createApp needs `auth`, such as tokenAuth((env) => env.API_TOKEN).");
  }
  if (typeof options.binding !== "function") {
    throw new TurnlogError("misconfigured", "createApp needs `binding`, such as (env) => env.CONVERSATION.");
  }
  const limits = withDefaults(HTTP_LIMITS, options.limits);
  const origin = checkOrigin(options);
  const table = withOpenApi(PROTOCOLS, options.index !== undefined);

  // `Hono` would add a second router to the bundle. This one takes every path, also those of routes that users add.
  const app = new HonoBase<{ Bindings: Env }>({ router: new TrieRouter() });
  for (const route of table) {
    app.on(route.method, [route.path], origin, authenticate(options, limits, route), serveRoute(options, route));
  }
  for (const [path, routes] of Map.groupBy(table, (route) => route.path)) {
    const methods = routes.map(({ method }) => method).join(", ");
    app.all(path, origin, () => {
      const response = errorResponse(new TurnlogError("method_not_allowed", `This path takes ${methods}.`));
      response.headers.set("Allow", methods);
      return response;
    });
  }
  app.notFound(() =>
    errorResponse(new TurnlogError("not_found", "There is no such route. Send a message with POST /chat/:id.")),
  );
  app.onError(async (error, c) => {
    const { body } = c.req.raw;
    if (body && !body.locked) await new Incoming(body, statedBytes(c.req.raw)).discard();
    // Hono's own middleware, which `auth` may use, rejects a request by throwing `HTTPException`.
    return error instanceof HTTPException ? error.getResponse() : errorResponse(error);
  });
  return app;
}
