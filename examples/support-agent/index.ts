import { Agent, chatCompletionsModel, tool } from "turnlog";
import {
  type ConversationBinding,
  ConversationObject,
  createApp,
  jwtAuth,
  type LedgerBinding,
  spendCap,
} from "turnlog/worker";
import * as z from "zod";

export { SpendLedger } from "turnlog/worker";

interface Env {
  CONVERSATION: ConversationBinding;
  LEDGER: LedgerBinding;
  DB: D1Database;
  JWT_SECRET: string;
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL: string;
  DAILY_USD: number;
  PRICES: { input: number; output: number };
}

export class Conversation extends ConversationObject<Env> {
  createAgent(): Agent {
    const { DB, LEDGER, DAILY_USD, PRICES: prices } = this.env;
    const { OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: model } = this.env;

    const refund = tool({
      name: "refund",
      description: "Refund an order. A staff member has to approve it.",
      schema: z.object({ order: z.string(), cents: z.int().positive() }),
      needsApproval: true,
      canAnswer: (user) => user.claims?.role === "staff",
      // The call's id is the row's key, so running it again after a restart adds nothing.
      idempotent: true,
      async handler({ order, cents }, { toolCallId, owner }) {
        await DB.prepare("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?)")
          .bind(toolCallId, owner, order, cents)
          .run();
        return { refunded: cents };
      },
    });

    const agent = new Agent({
      model: chatCompletionsModel({
        model,
        baseURL,
        apiKey,
        contextWindow: 128_000,
        prices,
        settings: { maxOutputTokens: 4_000 },
      }),
      instructions: "You are the support agent of a shop.",
      tools: [refund],
    });

    // The owner is the customer, who also pays for the turns that staff set going.
    agent.use(spendCap({ ledger: LEDGER, usd: DAILY_USD, per: "day", key: ({ owner }) => owner }));
    return agent;
  }
}

export default createApp<Env>({
  binding: (env) => env.CONVERSATION,
  auth: jwtAuth({
    secret: (env) => env.JWT_SECRET,
    // A staff member's token names the customer whose conversations it opens. An admin may pause and append.
    user: ({ role, customer }) =>
      role === "staff" && typeof customer === "string" ? { owner: customer, admin: true } : {},
  }),
});
