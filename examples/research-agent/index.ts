import { Agent, agentTool, chatCompletionsModel } from "turnlog";
import {
  type ConversationBinding,
  type ConversationInfo,
  ConversationObject,
  createApp,
  tokenAuth,
} from "turnlog/worker";
import * as z from "zod";

interface Env {
  CONVERSATION: ConversationBinding;
  API_TOKEN: string;
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL: string;
}

const research = agentTool({
  name: "research",
  description: "Have a researcher look into one question. Calls in the same reply run side by side.",
  agent: "researcher",
  schema: z.object({ question: z.string() }),
  task: ({ question }) => question,
  output: z.object({ finding: z.string(), confidence: z.enum(["low", "high"]) }),
  timeout: 600_000,
});

export class Conversation extends ConversationObject<Env> {
  // Each researcher is a conversation of this same class.
  protected override readonly conversations = this.env.CONVERSATION;

  createAgent({ agent }: ConversationInfo): Agent {
    const { OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: name } = this.env;
    const model = chatCompletionsModel({ model: name, baseURL, apiKey, contextWindow: 128_000 });
    if (agent === "researcher")
      return new Agent({
        model,
        instructions: "Answer the one question that you are given, and say how sure you are.",
      });
    return new Agent({
      model,
      instructions:
        "Split the topic into three questions, and call research for all three at once. Then write a short report, and say what is uncertain or missing.",
      tools: [research],
    });
  }
}

export default createApp<Env>({
  binding: (env) => env.CONVERSATION,
  auth: tokenAuth((env) => env.API_TOKEN, { owner: "me" }),
});
