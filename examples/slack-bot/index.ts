// A Slack bot, in which each thread is a conversation. Change the agent here. The folder `slack/` works with any agent.
import { Agent, chatCompletionsModel, tool } from "turnlog";
import { type ConversationInfo, ConversationObject } from "turnlog/worker";
import * as z from "zod";
import type { SlackEnv } from "./slack/api.ts";
import { slackThread } from "./slack/bundle.ts";
import { slackRoutes } from "./slack/routes.ts";

interface Env extends SlackEnv {
  APPROVERS: string[];
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL: string;
}

export class Conversation extends ConversationObject<Env> {
  createAgent({ conversationId }: ConversationInfo): Agent {
    const { APPROVERS, OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: model } = this.env;
    const refund = tool({
      name: "refund",
      description: "Refunds an order.",
      schema: z.object({ order: z.string() }),
      needsApproval: true,
      canAnswer: (user) => APPROVERS.includes(user.id),
      // By default, any new message in the thread would cancel the call.
      whileWaiting: "queue",
      approvalTimeout: 3_600_000,
      handler: ({ order }) => `Order ${order} is refunded.`,
    });
    const sendFile = tool({
      name: "send_file",
      description: "Sends a text file to the thread.",
      schema: z.object({ name: z.string(), text: z.string().min(1) }),
      async handler({ name, text }, context) {
        await context.attach({ name, mediaType: "text/plain", data: text, forModel: false });
        return "The file will follow your reply.";
      },
    });
    return new Agent({
      model: chatCompletionsModel({ model, baseURL, apiKey, contextWindow: 128_000 }),
      instructions: "You help a team in Slack, briefly. Write Slack's mrkdwn: *bold*, `code`, bare URLs, no headings.",
      tools: [refund, sendFile],
    }).use(slackThread(this.env, conversationId));
  }
}

export default slackRoutes;
