// The minimal app with MCP servers. A conversation's id is "<port>-<servers>-<ttlMs>-<own tools>-<path>-<anything>".
import { Agent, chatCompletionsModel, tool } from "turnlog";
import { mcp } from "turnlog/mcp";
import { ConversationObject, createApp, tokenAuth } from "turnlog/worker";
import { type Settings, sums } from "./shared.ts";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Chat>;
}

const OWN_TOOLS = Array.from({ length: 50 }, (_, index) =>
  tool({
    name: `s0_search_${index}`,
    description: "Finds the records that match a query.",
    schema: { type: "object", properties: { query: { type: "string" } }, required: ["query"] },
    handler: () => null,
  }),
);

let latest: DurableObjectId | undefined;

export class Chat extends ConversationObject<Env> {
  createAgent({ conversationId }: { conversationId: string }): Agent {
    latest = this.ctx.id;
    const { PROVIDER_URL: baseURL, API_TOKEN: apiKey } = this.env;
    const model = chatCompletionsModel({ model: sums.model, baseURL, apiKey, contextWindow: 128_000 });
    const [port, count = 0, ttlMs, ownTools, path] = conversationId.split("-").map(Number);
    const agent = new Agent({ model, instructions: sums.instructions, tools: OWN_TOOLS.slice(0, ownTools) });
    for (let index = 0; index < count; index++)
      agent.use(mcp({ url: `http://127.0.0.1:${port}/${path}/${index}`, prefix: `s${index}`, ttlMs }));
    return agent;
  }

  restart(): void {
    this.ctx.abort("The benchmark restarts the object.");
  }
}

const app = createApp<Env>({ binding: (env) => env.CHAT, auth: tokenAuth((env) => env.API_TOKEN) });

export default {
  /** `/restart` restarts the object that made an agent last. */
  async fetch(request, env, ctx) {
    if (!latest || !request.url.endsWith("/restart")) return app.fetch(request, env, ctx);
    await Promise.allSettled([env.CHAT.get(latest).restart()]);
    return new Response();
  },
} satisfies ExportedHandler<Env>;
