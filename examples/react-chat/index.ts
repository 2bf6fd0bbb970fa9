import { Agent, chatCompletionsModel, tool } from "turnlog";
import { type ConversationBinding, ConversationObject, conversation, createApp } from "turnlog/worker";
import * as z from "zod";

interface Env {
  CONVERSATION: ConversationBinding;
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL: string;
}

const USER = "local";

const refund = tool({
  name: "refund",
  description: "Refunds an order.",
  schema: z.object({ order: z.string() }),
  needsApproval: true,
  handler: ({ order }) => `Order ${order} is refunded.`,
});

// Its nested calls start together, so their approvals come as one round.
const refundMany = tool({
  name: "refund_many",
  description: "Refunds several orders.",
  schema: z.object({ orders: z.array(z.string()) }),
  idempotent: true,
  handler: ({ orders }, context) =>
    Promise.all(orders.map((order) => context.call(refund, { order }).catch(() => `Order ${order} is not refunded.`))),
});

const choosePaper = tool({
  name: "choose_paper",
  description: "Asks the customer which paper they want, and how many copies.",
  readOnly: true,
  handler: (_, context) =>
    context.ask({
      message: "How shall we print it?",
      schema: z.object({ paper: z.enum(["glossy", "matte"]), copies: z.int().min(1) }),
    }),
});

const print = tool({
  name: "print",
  description: "Has the customer's photo printed. It takes a while.",
  background: true,
  // A real tool would hand `context.toolCallId` to the printer here.
  handler: (_, context) => context.suspend(),
});

export class Conversation extends ConversationObject<Env> {
  createAgent(): Agent {
    const { OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: model } = this.env;
    return new Agent({
      model: chatCompletionsModel({ model, baseURL, apiKey, contextWindow: 128_000 }),
      instructions: "You help the customers of a photo shop, briefly.",
      tools: [refund, refundMany, choosePaper, print],
    });
  }
}

/** The example has no sign-in, so it answers on this computer only. */
const isLocal = (url: string): boolean => ["localhost", "127.0.0.1"].includes(new URL(url).hostname);

const app = createApp<Env>({
  binding: (env) => env.CONVERSATION,
  auth: (c) => (isLocal(c.req.url) ? { id: USER } : undefined),
});

app.put("/printer/:id/:call", async (c) => {
  if (!isLocal(c.req.url)) return c.notFound();
  const { id, call } = c.req.param();
  return c.json(await conversation(c.env.CONVERSATION, { owner: USER, id }).report(call, await c.req.json()));
});

export default app;
