// Joins the manual's samples, which the test writes out, as docs/recipes.md says to.

import { env } from "cloudflare:workers";
import { Agent, chatCompletionsModel } from "turnlog";
import { ConversationObject, conversation, createApp } from "turnlog/worker";
import { auth } from "../../.wrangler/recipes/auth.ts";
import { rate } from "../../.wrangler/recipes/feedback.ts";
import { hooks } from "../../.wrangler/recipes/hooks.ts";
import { importChat } from "../../.wrangler/recipes/import.ts";
import { done, render } from "../../.wrangler/recipes/job.ts";
import { memory, recall } from "../../.wrangler/recipes/memory.ts";
import { mirror } from "../../.wrangler/recipes/mirror.ts";
import { search } from "../../.wrangler/recipes/search.ts";
import { takeOver } from "../../.wrangler/recipes/take-over.ts";

export { Conversation as Capped, SpendLedger } from "../../.wrangler/recipes/cap.ts";
export { Conversation as Delegating } from "../../.wrangler/recipes/sub-agents.ts";

const model = chatCompletionsModel({
  model: "test",
  baseURL: env.OPENAI_BASE_URL,
  contextWindow: 128_000,
  prices: { input: 1, output: 1 },
  settings: { maxOutputTokens: 1_000 },
});
const submitted: object[] = [];

// What the samples declare.
Object.assign(globalThis, {
  env,
  model,
  done,
  farm: { submit: async (_, job) => void submitted.push(job), abort: async () => {} },
  isSigned: async (request) => request.header("X-Signature") === "right",
  findPassages: async (owner, query) => [
    { title: query, url: `https://example.com/${owner}`, text: "Within 30 days." },
  ],
});

export class Conversation extends ConversationObject {
  createAgent() {
    const agent = new Agent({ model, tools: [render, search], facts: (context) => recall(this.env.DB, context.owner) });
    return agent.use(memory(this.env.DB)).use(mirror(this.env.DB));
  }
}

const chatOf = (c) => conversation(env.CONVERSATION, c.req.param());

export default createApp({ binding: (env) => env.CONVERSATION, auth })
  .route("/hooks", hooks)
  .get("/submitted", (c) => c.json(submitted))
  .post("/take-over/:owner/:id", async (c) => c.json(await takeOver(chatOf(c)).then(() => true)))
  .post("/import/:owner/:id", async (c) => c.json(await importChat(chatOf(c), await c.req.json())))
  .post("/rate/:owner/:id", async (c) => {
    const { seq, good } = await c.req.json();
    return c.json(
      await rate(c.req.param("owner"), c.req.param("id"), seq, good).then(
        () => "rated",
        ({ code }) => code,
      ),
    );
  });
