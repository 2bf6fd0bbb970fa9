import { Agent, chatCompletionsModel, tool } from "turnlog";
import { type ConversationBinding, ConversationObject, createApp, jwtAuth } from "turnlog/worker";
import * as z from "zod";

interface Env {
  CONVERSATION: ConversationBinding;
  DB: D1Database;
  JWT_SECRET: string;
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL: string;
  DAILY_TOKENS: number;
}

export class Conversation extends ConversationObject<Env> {
  createAgent(): Agent {
    const { DB, DAILY_TOKENS, OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: model } = this.env;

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
      model: chatCompletionsModel({ model, baseURL, apiKey, contextWindow: 128_000 }),
      instructions: "You are the support agent of a shop.",
      tools: [refund],
    });

    // A store belongs to one conversation. A quota spans all of a user's, so it is kept in D1.
    agent.onBeforeModelInvocation(async ({ context }) => {
      const spent = await DB.prepare("SELECT tokens FROM usage WHERE user = ? AND day = date()")
        .bind(context.user.id)
        .first<number>("tokens");
      if ((spent ?? 0) >= DAILY_TOKENS) context.stopSync("Today's quota is spent.");
    });
    agent.onAfterModelInvocation(async ({ context, usage }) => {
      await DB.prepare("INSERT INTO usage VALUES (?1, date(), ?2) ON CONFLICT DO UPDATE SET tokens = tokens + ?2")
        .bind(context.user.id, usage.inputTokens + usage.outputTokens)
        .run();
    });
    return agent;
  }
}

export default createApp<Env>({
  binding: (env) => env.CONVERSATION,
  auth: jwtAuth({
    secret: (env) => env.JWT_SECRET,
    // A staff member's token names the customer whose conversations it opens.
    user: ({ role, customer }) => (role === "staff" && typeof customer === "string" ? { owner: customer } : {}),
  }),
});
