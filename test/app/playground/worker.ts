// A user's own worker, with the playground on it.
import { Hono } from "hono";
import { getCookie } from "hono/cookie";
import { Agent, agentTool, chatCompletionsModel, responsesModel, tool } from "turnlog";
import { playground } from "turnlog/playground";
import { ConversationObject, createApp, jwtAuth } from "turnlog/worker";

export { ConversationIndex } from "turnlog/worker";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

const charge = tool({ name: "charge", description: "Charge", handler: () => "charged" });
const publish = tool({ name: "publish", description: "Publish", needsApproval: true, handler: () => "published" });
const render = tool({ name: "render", description: "Render", handler: (_, context) => context.suspend() });
const batch = tool({
  name: "batch",
  description: "Batch",
  background: true,
  handler: (_, context) => context.suspend(),
});
const remind = tool({
  name: "remind",
  description: "Remind",
  handler: (_, context) => context.schedule({ content: "Drink water", at: "2100-01-01T00:00:00Z" }),
});
const research = agentTool({ name: "research", description: "Research", agent: "researcher" });
const plot = tool({
  name: "plot",
  description: "Plot",
  handler(_, context) {
    void context.attach({ mediaType: "image/png", name: "plot.png", data: PIXEL });
    context.addSource({ url: "https://example.com/data", title: "The data" });
    return "plotted";
  },
});

export class Conversation extends ConversationObject {
  protected override readonly index = this.env.INDEX;
  protected override readonly conversations = this.env.CONVERSATION;

  createAgent({ conversationId }) {
    const model = (conversationId.startsWith("responses") ? responsesModel : chatCompletionsModel)({
      model: "test",
      baseURL: this.env.BASE_URL,
      apiKey: "test",
      contextWindow: conversationId.startsWith("summarized") ? 4_000 : 1_000_000,
      prices: { input: 10, cachedInput: 1, output: 100 },
    });
    return new Agent({
      model,
      instructions: ({ turn }) => (turn.message?.content.includes("formal") ? "Be formal." : "Be brief."),
      tools: [charge, publish, render, batch, remind, research, plot],
      maxStep: 3,
      summarize: () => "They talked.",
      limits: { deltaMergeMs: 0, ...(conversationId.startsWith("small") && { maxWindowFileBytes: 1_000 }) },
    });
  }
}

const binding = (env) => env.CONVERSATION;

/** Open to all, as an admin. */
const agent = createApp({
  binding,
  index: (env) => env.INDEX,
  auth: (c) => ({ id: getCookie(c, "user") ?? "local", admin: true }),
});
agent.get("/tools/play", playground());

/** For members with a JWT, and with no index. */
const members = createApp({ binding, auth: jwtAuth({ secret: (env) => env.JWT_SECRET, cookie: "session" }) });
members.get("/", playground());

export default new Hono()
  .route("/teams/:team/agent", agent)
  .route("/members", members)
  .route(
    "/keyed",
    createApp({ binding, auth: (c) => (c.req.header("X-Key") === "right" ? { id: "keyed" } : undefined) }),
  )
  .get("/keys", playground({ api: "/keyed", header: "X-Key", notice: '"><img src=x>' }))
  .get("/lost", playground());
