import { type Handler, Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import { TurnlogError } from "../../common/error.ts";
import { HTTP_LIMITS, withDefaults } from "../../common/limits.ts";
import { errorResponse } from "../wire.ts";
import { discardBody } from "./body.ts";
import { Call } from "./call.ts";
import { CHAT_ROUTES } from "./chat-routes.ts";
import { FRONTEND_ROUTES } from "./frontend-routes.ts";
import { INDEX_ROUTES } from "./index-routes.ts";
import { OPENAPI_ROUTE } from "./openapi.ts";
import type { AppContext, AppOptions } from "./options.ts";
import { checkOrigin } from "./origin.ts";
import type { Route } from "./route.ts";

const ROUTES: Route[] = [...CHAT_ROUTES, ...INDEX_ROUTES, ...FRONTEND_ROUTES, OPENAPI_ROUTE];

/**
 * The HTTP interface of one agent. It is a Hono app: export it as the Worker, or mount it in a larger app, where it
 * touches only its own paths.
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

  /** The one way to a route: nobody is served, and no body is read, before `auth` has said who is asking. */
  async function serve(c: AppContext<Env>, handle: Route["handle"]): Promise<Response> {
    const user = await options.auth(c);
    if (!user) throw new TurnlogError("unauthorized", "Authorization: the credentials are missing or not valid.");
    return handle(new Call(c, options, limits, user));
  }

  const app = new Hono<{ Bindings: Env }>();
  for (const { method, path, handle } of ROUTES) {
    const handler: Handler<{ Bindings: Env }> = (c) => serve(c, handle);
    app.on(method, [path], origin, handler);
  }
  for (const [path, routes] of Map.groupBy(ROUTES, (route) => route.path)) {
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
    await discardBody(c.req.raw);
    // Hono's own middleware, which `auth` may use, refuses by throwing.
    return error instanceof HTTPException ? error.getResponse() : errorResponse(error);
  });
  return app;
}
