import { Hono } from "hono";
import { Agent, chatCompletionsModel, store, tool } from "turnlog";
import {
  type AppContext,
  type ConversationBinding,
  ConversationIndex,
  ConversationObject,
  createApp,
  type IndexBinding,
  tokenAuth,
} from "turnlog/worker";
import * as z from "zod";

export { ConversationIndex };

type Env = { CONVERSATION: ConversationBinding; INDEX: IndexBinding; BASE_URL: string };

const cart = store({ name: "cart", initial: [] as string[], public: true });
const vault = store({ name: "vault", initial: "SECRET initial" });
const item = z.object({ item: z.string() });

const tools = [
  tool({
    name: "add",
    description: "Add",
    schema: z.object({ a: z.number(), b: z.number() }),
    handler: ({ a, b }, context) => {
      context.progress("adding");
      return a + b;
    },
  }),
  tool({
    name: "buy",
    description: "Buy",
    schema: item,
    needsApproval: true,
    editable: true,
    handler: ({ item }, context) => {
      context.getStore(cart).update((items) => [...items, item]);
      context.getStore(vault).set("SECRET written");
      return { bought: item };
    },
  }),
  tool({ name: "refund", description: "Refund", needsApproval: true, canAnswer: () => false, handler: () => "done" }),
  tool({ name: "dump", description: "Dump", handler: () => "x".repeat(6_000_000), render: () => "Large" }),
  tool({ name: "locate", description: "Locate", handler: "dynamic" }),
  tool({ name: "camera", description: "Photograph", handler: "dynamic", needsApproval: true }),
  tool({
    name: "crash",
    description: "Throw",
    handler: () => {
      throw new Error("SECRET cause");
    },
  }),
];

export class Conversation extends ConversationObject<Env> {
  override index = this.env.INDEX;

  createAgent() {
    const model = chatCompletionsModel({
      model: "fake",
      baseURL: this.env.BASE_URL,
      apiKey: "key",
      contextWindow: 128_000,
      retry: { baseDelayMs: 1 },
    });
    const agent = new Agent({ model, instructions: "SECRET instructions", tools, stores: [cart, vault] });
    agent.onUserMessage(({ message, context }) => {
      if (message.content === "forbidden") context.stopSync("Not that.");
    });
    agent.onAiMessage(({ message }) => ({ ...message, content: message.content.replace("rude", "kind") }));
    return agent;
  }
}

const options = {
  binding: (env: Env) => env.CONVERSATION,
  auth: tokenAuth(() => "token"),
  limit: (c: AppContext<Env>) => !c.req.header("x-limited"),
  limits: { maxBodyBytes: 100_000 },
};
const app = createApp({ ...options, index: (env: Env) => env.INDEX });

export default new Hono()
  .get("/routes", (c) => c.json(app.routes.map(({ method, path }) => ({ method, path }))))
  .route("/unlisted", createApp(options))
  .route("/api/:tenant", app);
