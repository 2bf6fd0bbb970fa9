// turnlog for the wide paths. A conversation's id starts with what its agent has: `responses`, `hooks`, `tools.50`.
import { Agent, chatCompletionsModel, responsesModel, tool } from "turnlog";
import { type ConversationInfo, ConversationObject, createApp, tokenAuth } from "turnlog/worker";
import * as z from "zod";
import { type Settings, sums } from "./shared.ts";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Chat>;
}

const tools = Array.from({ length: 500 }, (_, index) =>
  tool({
    name: index === 0 ? "add" : `add_${index}`,
    description: sums.description,
    readOnly: true,
    schema: z.object(sums.schema.shape),
    handler: sums.add,
  }),
);

export class Chat extends ConversationObject<Env> {
  createAgent({ conversationId }: ConversationInfo): Agent {
    const [kind, count] = conversationId.split(".");
    const { PROVIDER_URL: baseURL, API_TOKEN: apiKey } = this.env;
    const agent = new Agent({
      model: ({ turn }) => {
        const { contextWindow = 4_000_000 } = JSON.parse(turn.message?.content ?? "{}");
        const options = { model: sums.model, baseURL, apiKey, contextWindow };
        return kind === "responses" ? responsesModel(options) : chatCompletionsModel(options);
      },
      instructions: sums.instructions,
      tools: tools.slice(0, kind === "tools" ? Number(count) : 1),
    });
    if (kind === "hooks") {
      agent.onModelInvocation(({ delta }) => ({ ...delta, content: delta.content.replaceAll("secret", "***") }));
    }
    return agent;
  }

  evict(): void {
    this.ctx.abort("Evicted by the benchmark");
  }
}

const app = createApp<Env>({ binding: (env) => env.CHAT, auth: tokenAuth((env) => env.API_TOKEN) });

app.post("/chat/:id/evict", async (c) => {
  const object = c.env.CHAT.getByName(JSON.stringify([c.req.header("X-User-Id"), c.req.param("id")]));
  // An object that aborts fails the call that asked it to.
  return object.evict().then(
    () => c.body(null, 500),
    () => c.body(null, 204),
  );
});

export default app;
