import { Agent, agentTool, chatCompletionsModel, store, tool } from "turnlog";
import { ConversationObject, createApp } from "turnlog/worker";

export { ConversationIndex } from "turnlog/worker";

const shown = store({ name: "shown", initial: 0, public: true });
const hidden = store({ name: "hidden", initial: 0 });

const tools = [
  tool({
    name: "count",
    description: "Counts in two stores",
    handler(_, context) {
      context.progress({ percent: 50 });
      for (const counter of [shown, hidden]) context.getStore(counter).update((count) => count + 1);
      return "counted";
    },
  }),
  tool({ name: "refund", description: "Waits for a yes", needsApproval: true, handler: () => "refunded" }),
  tool({ name: "locate", description: "Waits for a result", handler: "dynamic" }),
  tool({ name: "body", description: "Gives the turn's body", handler: (_, context) => context.turn.body ?? null }),
  tool({ name: "hang", description: "Never returns", handler: () => new Promise(() => {}) }),
  tool({ name: "job", description: "Waits for a report", handler: (_, context) => context.suspend() }),
  tool({
    name: "errand",
    description: "The same, in the background",
    background: true,
    handler: (_, context) => context.suspend(),
  }),
  tool({
    name: "trip",
    description: "Asks a question, and makes a nested call",
    idempotent: true,
    handler: async (_, context) => [
      await context.call("locate"),
      await context.ask({ message: "How many days?", schema: { type: "number" } }),
    ],
  }),
  agentTool({ name: "ask", description: "Asks a sub-agent", agent: "helper" }),
  agentTool({ name: "delegate", description: "The same, in the background", agent: "helper", background: true }),
];

export class Conversation extends ConversationObject {
  index = this.env.INDEX;
  conversations = this.env.CONVERSATION;

  createAgent() {
    const model = chatCompletionsModel({ model: "test", baseURL: this.env.OPENAI_BASE_URL, contextWindow: 1_000_000 });
    return new Agent({ model, tools, stores: [shown, hidden], limits: { deltaMergeMs: 0 } });
  }
}

export default createApp({
  binding: (env) => env.CONVERSATION,
  index: (env) => env.INDEX,
  auth: (c) =>
    c.req.header("X-User-Id") === "nobody"
      ? undefined
      : { id: c.req.header("X-User-Id") ?? "user", admin: c.req.header("X-Admin") === "1" },
  limits: { heartbeatMs: 200 },
});
