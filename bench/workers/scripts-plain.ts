// The AI SDK with plain tools. The worker approves each round of calls itself, and counts the rounds.
import { createOpenAI } from "@ai-sdk/openai";
import { isStepCount, type ModelMessage, streamText, tool } from "ai";
import type { Settings } from "./shared.ts";
import { INSTRUCTIONS, shopTools } from "./shop.ts";

const tools = Object.fromEntries(
  shopTools.map(([name, { description, schema, run }]) => [
    name,
    tool({ description, inputSchema: schema, execute: run, needsApproval: name === "refund" }),
  ]),
);

export default {
  async fetch(request: Request, env: Settings): Promise<Response> {
    const model = createOpenAI({ baseURL: env.PROVIDER_URL, apiKey: env.API_TOKEN }).chat("plain");
    const messages: ModelMessage[] = [{ role: "user", content: await request.text() }];
    for (let rounds = 0; ; rounds++) {
      const result = streamText({ model, instructions: INSTRUCTIONS, messages, tools, stopWhen: isStepCount(10) });
      const asked = (await result.content).filter((part) => part.type === "tool-approval-request");
      if (asked.length === 0) return Response.json({ content: await result.text, rounds });
      messages.push(...(await result.responseMessages), {
        role: "tool",
        content: asked.map(({ approvalId }) => ({ type: "tool-approval-response", approvalId, approved: true })),
      });
    }
  },
};
