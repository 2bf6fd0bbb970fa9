import { DurableObject } from "cloudflare:workers";
import { run } from "./host.ts";

export class Runner extends DurableObject {
  async fetch(request: Request) {
    const { pathname } = new URL(request.url);
    if (pathname === "/reset") this.ctx.abort();
    if (pathname === "/ping") return new Response("pong");
    const { code, options } = await request.json();
    return Response.json(await run(code, options));
  }
}

export default {
  fetch: (request: Request, env) =>
    env.RUNNER.getByName(new URL(request.url).searchParams.get("object"))
      .fetch(request)
      .catch(() => Response.json({ status: "reset" })),
};
