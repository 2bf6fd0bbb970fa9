// `agents-next` is the release of `agents` that has ThinkHarness. AIChatAgent does not build with it.
import { DurableObject } from "cloudflare:workers";
import { routeAgentRequest } from "agents-next";
import { ThinkChat, ThinkHarness } from "agents-next/harness/think";
import { Lifecycle } from "agents-next/lifecycle";
import { WebSockets } from "agents-next/websockets";
import { add, openAI } from "./ai-sdk-reply.ts";
import { type Settings, sums } from "./shared.ts";

export class Chat extends DurableObject<Settings> {
  readonly harness = new ThinkHarness({
    model: openAI(this.env),
    system: sums.instructions,
    tools: { add: { ...add, recovery: "rerun" } },
  });
  readonly webSockets = new WebSockets();
  readonly chat = new ThinkChat({ harness: this.harness, webSockets: this.webSockets });
  readonly lifecycle = Lifecycle.install(this).use(this.harness).use(this.webSockets).use(this.chat);
}

export default {
  async fetch(request: Request, env: Settings): Promise<Response> {
    return (await routeAgentRequest(request, env)) ?? new Response("Not found", { status: 404 });
  },
};
