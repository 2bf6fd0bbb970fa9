import { chatCompletionsModel, type Model, responsesModel } from "turnlog";
import { DEMO_MODEL, demoFetch } from "./demo/provider.ts";
import type { Env } from "./env.ts";

const DEFAULT_CONTEXT_WINDOW = 128_000;
const DEMO_CONTEXT_WINDOW = 8_000;

export function hasProvider(env: Env): boolean {
  return Boolean(env.OPENAI_API_KEY?.trim() || env.OPENAI_BASE_URL?.trim());
}

/** What to set before a model can answer, if anything. Only `npm start` falls back on the demo model. */
export function missingModelSetting(env: Env): string | undefined {
  if (!hasProvider(env)) {
    if (env.LOCAL_DEV === "true") return undefined;
    return "Set the secret OPENAI_API_KEY (`wrangler secret put OPENAI_API_KEY`) or OPENAI_BASE_URL, and OPENAI_MODEL.";
  }
  if (!env.OPENAI_MODEL?.trim()) return "Set OPENAI_MODEL to the name of the provider's model.";
  return contextWindowOf(env) >= 1_000 ? undefined : "Set OPENAI_CONTEXT_WINDOW to a number of tokens, such as 128000.";
}

export function modelOf(env: Env): Model {
  if (!hasProvider(env)) {
    return chatCompletionsModel({
      model: DEMO_MODEL,
      baseURL: "http://demo.invalid/v1",
      fetch: demoFetch,
      contextWindow: DEMO_CONTEXT_WINDOW,
    });
  }
  const { OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: model = "" } = env;
  // OpenAI's current models need the Responses API for tools with reasoning. Most others have only Chat Completions.
  const isOpenAI = !baseURL?.trim() || /(^|\.)api\.openai\.com$/.test(URL.parse(baseURL.trim())?.hostname ?? "");
  return (isOpenAI ? responsesModel : chatCompletionsModel)({
    model,
    baseURL,
    apiKey,
    contextWindow: contextWindowOf(env),
  });
}

function contextWindowOf(env: Env): number {
  return Number(`${env.OPENAI_CONTEXT_WINDOW || DEFAULT_CONTEXT_WINDOW}`.replace(/[_,]/g, ""));
}
