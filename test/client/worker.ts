import { Agent, chatCompletionsModel, store, tool } from "turnlog";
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
];

export class Conversation extends ConversationObject {
  index = this.env.INDEX;

  createAgent() {
    const model = chatCompletionsModel({ model: "test", baseURL: this.env.OPENAI_BASE_URL, contextWindow: 1_000_000 });
    return new Agent({ model, tools, stores: [shown, hidden], limits: { deltaMergeMs: 0 } });
  }
}

export default createApp({
  binding: (env) => env.CONVERSATION,
  index: (env) => env.INDEX,
  auth: (c) => (c.req.header("X-User-Id") === "nobody" ? undefined : { id: c.req.header("X-User-Id") ?? "user" }),
  limits: { heartbeatMs: 200 },
});
