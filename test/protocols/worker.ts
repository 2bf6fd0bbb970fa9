import { Hono } from "hono";
import { Agent, agentTool, agUiData, agUiFacts, chatCompletionsModel, type Model, store, tool } from "turnlog";
import {
  type AppContext,
  type Authorize,
  type ConversationBinding,
  ConversationIndex,
  ConversationObject,
  conversation,
  createApp,
  type IndexBinding,
  tokenAuth,
} from "turnlog/worker";
import * as z from "zod";
import { internalsOf } from "../../src/kernel/calls/internals.ts";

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
  tool({
    name: "draw",
    description: "Draw",
    handler(_, context) {
      void context.attach({ mediaType: "image/png", data: new Uint8Array(300_000) });
      context.addSource({ url: "https://example.com/a", title: "A" });
      context.addSource({ id: "manual" });
      return "Drawn";
    },
  }),
  tool({ name: "render", description: "Render", handler: (_, context) => context.suspend() }),
  tool({ name: "publish", description: "Publish", needsApproval: true, handler: (_, context) => context.suspend() }),
  tool({ name: "encode", description: "Encode", background: true, handler: (_, context) => context.suspend() }),
  agentTool({ name: "delegate", description: "Delegate", agent: "helper" }),
  agentTool({ name: "commission", description: "Commission", agent: "helper", background: true }),
  tool({ name: "settings", description: "Tell", handler: (_, { turn }) => Object.keys(turn.body ?? {}) }),
  tool({
    name: "screen",
    description: "Tell",
    needsApproval: true,
    handler: (_, context) => ({ ...agUiData(context), plan: context.turn.body?.plan }),
  }),
  tool({
    name: "batch",
    description: "Make these calls together",
    schema: z.object({ calls: z.array(z.tuple([z.string(), z.looseObject({})])) }),
    idempotent: true,
    handler: ({ calls }, context) =>
      Promise.all(calls.map(([name, params]) => context.call(name, params).catch(({ code }) => code))),
  }),
  tool({
    name: "seat",
    description: "Ask",
    readOnly: true,
    handler: (_, context) =>
      context.ask({ message: "Which seat?", schema: z.object({ seat: z.string().refine((seat) => seat !== "13A") }) }),
  }),
  tool({
    name: "mail",
    description: "Sign in",
    readOnly: true,
    async handler(_, context) {
      await internalsOf(context).signIn({ message: "Sign in to Mail", url: "https://mail.example/SECRET" });
      return "No mail";
    },
  }),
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
  override conversations = this.env.CONVERSATION;

  /** As a deploy does, while the Worker goes on. */
  reset() {
    this.ctx.abort("Reset");
  }

  createAgent() {
    const model = chatCompletionsModel({
      model: "fake",
      baseURL: this.env.BASE_URL,
      apiKey: "key",
      contextWindow: 128_000,
      retry: { baseDelayMs: 1 },
    });
    // The provider's own search pauses the reply, and has its result in the next.
    const searching: Model = {
      name: "searching",
      contextWindow: 128_000,
      async generate({ messages }, sink) {
        const search = { id: "search", name: "web_search" };
        const hasPaused = messages.some(({ role }) => role === "assistant");
        await sink.delta({ kind: "text", content: hasPaused ? "Found." : "Searching." });
        return hasPaused
          ? { finishReason: "stop", providerCalls: [{ ...search, arguments: "", result: ["A"] }] }
          : { finishReason: "paused", providerCalls: [{ ...search, arguments: '{"q":"a"}' }] };
      },
    };
    const agent = new Agent({
      model: ({ turn }) => (turn.message?.content === "search" ? searching : model),
      instructions: "SECRET instructions",
      facts: (context) => (context.conversationId.startsWith("facts") ? agUiFacts(context) : undefined),
      tools,
      stores: [cart, vault],
    });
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

const namedUser = (c: AppContext<Env>) => JSON.parse(c.req.header("x-user") ?? "null") ?? undefined;

/** The request brings the rules: a verdict for "action id", for an action, for a message's text, or for anything. */
const authorize: Authorize<Env> = async (_, { action, conversationId, message }, c) => {
  const rules = JSON.parse(c.req.header("x-rules") ?? "{}");
  const key = [`${action} ${conversationId}`, action, message?.content, "*"].find((one) => one && one in rules);
  const verdict = key && rules[key];
  if (verdict === "throw") throw new Error("SECRET rule");
  return verdict === "hang" ? new Promise(() => {}) : verdict;
};

export default new Hono()
  .post("/reset/:id", async (c) => {
    const object = c.env.CONVERSATION.getByName(JSON.stringify(["user", c.req.param("id")]));
    return c.text(await object.reset().catch(String));
  })
  .post("/signed-in/:id/:call", async (c) => {
    const { id, call } = c.req.param();
    return c.json(await conversation(c.env.CONVERSATION, { owner: "user", id }).sendAnswer(call, { result: true }));
  })
  .get("/routes", (c) => c.json(app.routes.map(({ method, path }) => ({ method, path }))))
  .route("/team", createApp({ ...options, index: (env: Env) => env.INDEX, auth: namedUser, limits: {} }))
  .route(
    "/ruled",
    createApp({
      ...options,
      index: (env: Env) => env.INDEX,
      auth: namedUser,
      authorize,
      limits: { accessTimeoutMs: 500 },
    }),
  )
  .route("/unlisted", createApp(options))
  .route("/api/:tenant", app);
