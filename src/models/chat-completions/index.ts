import { type Api, providerModel } from "../http/provider-model.ts";
import type { Model } from "../model.ts";
import { ChatReader } from "./reader.ts";
import { type ChatCompletionsOptions, chatBody } from "./request.ts";

export type { ChatCompletionsOptions };

const CHAT_COMPLETIONS: Api<ChatCompletionsOptions> = {
  path: "/chat/completions",
  body: chatBody,
  reader: (reply, request) => new ChatReader(reply, request),
};

/**
 * A model behind the Chat Completions API, which nearly every provider and local server offers.
 *
 * @example
 * const model = chatCompletionsModel({
 *   model: "openai/gpt-oss-120b",
 *   baseURL: "https://api.groq.com/openai/v1",
 *   apiKey: env.GROQ_API_KEY,
 *   contextWindow: 128_000,
 * });
 */
export function chatCompletionsModel(options: ChatCompletionsOptions): Model {
  return providerModel(CHAT_COMPLETIONS, options);
}
