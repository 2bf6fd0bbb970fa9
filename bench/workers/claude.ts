import { type AnthropicProvider, createAnthropic } from "@ai-sdk/anthropic";
import type { Settings } from "./shared.ts";

let model: ReturnType<AnthropicProvider> | undefined;

/** The one model object that both turnlog and the AI SDK are given. */
export function claude(env: Settings): ReturnType<AnthropicProvider> {
  model ??= createAnthropic({ baseURL: env.PROVIDER_URL, apiKey: env.API_TOKEN })("claude-sonnet-5");
  return model;
}
