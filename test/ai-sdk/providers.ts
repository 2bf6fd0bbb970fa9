import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";

export const KEY = "sk-test-0123456789abcdef";

/** The three packages, aimed at a server on loopback. */
export function providersAt(baseURL: string) {
  const settings = { baseURL, apiKey: KEY };
  return {
    anthropic: createAnthropic(settings),
    google: createGoogleGenerativeAI(settings),
    openai: createOpenAI(settings),
  };
}

/** The model and the provider's own tools that a recording was made with. */
export function recordedWith(file: string, baseURL: string) {
  const { anthropic, google, openai } = providersAt(baseURL);
  if (file.startsWith("google")) return { model: google("gemini-3-pro-preview"), providerTools: {} };
  if (file.startsWith("openai"))
    return { model: openai("gpt-5.5"), providerTools: { search: openai.tools.webSearch() } };
  const providerTools = {
    search: anthropic.tools.webSearch_20250305(),
    code_execution: anthropic.tools.codeExecution_20260120(),
  };
  return { model: anthropic("claude-sonnet-4-5"), providerTools };
}
