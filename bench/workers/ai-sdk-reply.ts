import { createOpenAI } from "@ai-sdk/openai";
import { convertToModelMessages, isStepCount, type LanguageModel, streamText, tool, type UIMessage } from "ai";
import { type Settings, sums } from "./shared.ts";

export const add = tool({ description: sums.description, inputSchema: sums.schema, execute: sums.add });
let model: LanguageModel | undefined;

export function openAI(env: Settings): LanguageModel {
  model ??= createOpenAI({ baseURL: env.PROVIDER_URL, apiKey: env.API_TOKEN }).chat(sums.model);
  return model;
}

/** A turn as the AI SDK's documentation writes it. The Agents SDK runs its turns this way too. */
export async function reply(model: LanguageModel, messages: UIMessage[], abortSignal?: AbortSignal): Promise<Response> {
  return streamText({
    model,
    instructions: sums.instructions,
    messages: await convertToModelMessages(messages),
    tools: { add },
    stopWhen: isStepCount(10),
    abortSignal,
  }).toUIMessageStreamResponse();
}
