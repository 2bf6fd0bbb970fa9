import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { OpenAI } from "openai";
import { chatCompletionsModel, type Model, responsesModel } from "turnlog";
import { aiSdkModel } from "turnlog/ai-sdk";
import { DEMO_MODEL, demoFetch } from "./demo/provider.ts";
import type { Env, Provider } from "./env.ts";

const PROVIDERS: Provider[] = ["OPENAI", "ANTHROPIC", "GOOGLE_GENERATIVE_AI"];
const DEFAULT_CONTEXT_WINDOW = 128_000;
const DEMO_CONTEXT_WINDOW = 8_000;

/** A shell often holds keys for other programs, so of several providers, the first that has a model's name answers. */
function providerOf(env: Env): Provider | undefined {
  const usable = PROVIDERS.filter(
    (provider) => env[`${provider}_API_KEY`]?.trim() || (provider === "OPENAI" && env.OPENAI_BASE_URL?.trim()),
  );
  return usable.find((provider) => env[`${provider}_MODEL`]?.trim()) ?? usable[0];
}

export function hasProvider(env: Env): boolean {
  return providerOf(env) !== undefined;
}

/** What to set before a model can answer, if anything. Only `npm start` falls back on the demo model. */
export function missingModelSetting(env: Env): string | undefined {
  const provider = providerOf(env);
  if (!provider) {
    if (env.LOCAL_DEV === "true") return undefined;
    return "Set the secret OPENAI_API_KEY (`wrangler secret put OPENAI_API_KEY`) or OPENAI_BASE_URL, and OPENAI_MODEL. Or set ANTHROPIC_API_KEY and ANTHROPIC_MODEL, or GOOGLE_GENERATIVE_AI_API_KEY and GOOGLE_GENERATIVE_AI_MODEL.";
  }
  if (!env[`${provider}_MODEL`]?.trim()) return `Set ${provider}_MODEL to the name of the provider's model.`;
  const contextWindow = contextWindowOf(env, provider);
  if (!(contextWindow >= 1_000)) return `Set ${provider}_CONTEXT_WINDOW to a number of tokens, such as 128000.`;
  const maxOutputTokens = tokensOf(env.MAX_OUTPUT_TOKENS) ?? 1;
  const fits = Number.isInteger(maxOutputTokens) && maxOutputTokens > 0 && maxOutputTokens < contextWindow;
  return fits ? undefined : "Set MAX_OUTPUT_TOKENS to a number of tokens below the context window, such as 4096.";
}

export function modelOf(env: Env): Model {
  const provider = providerOf(env);
  if (!provider) {
    return chatCompletionsModel({
      model: DEMO_MODEL,
      baseURL: "http://demo.invalid/v1",
      fetch: demoFetch,
      contextWindow: DEMO_CONTEXT_WINDOW,
    });
  }
  const model = env[`${provider}_MODEL`]?.trim() ?? "";
  const apiKey = env[`${provider}_API_KEY`]?.trim() ?? "";
  const baseURL = env[`${provider}_BASE_URL`]?.trim() || undefined;
  const settings = { maxOutputTokens: tokensOf(env.MAX_OUTPUT_TOKENS) };
  const options = { contextWindow: contextWindowOf(env, provider), settings };
  if (provider !== "OPENAI") {
    const create = provider === "ANTHROPIC" ? createAnthropic : createGoogleGenerativeAI;
    return aiSdkModel(create({ apiKey, baseURL, fetch: fetchHere })(model), { ...options, secrets: [apiKey] });
  }
  // OpenAI's current models need the Responses API for tools with reasoning. Most others have only Chat Completions.
  if (!baseURL) {
    const client = new OpenAI({ apiKey: apiKey.replace(/^Bearer\s+/i, ""), baseURL: null });
    return responsesModel({ ...options, model, client });
  }
  const isOpenAI = /(^|\.)api\.openai\.com$/.test(URL.parse(baseURL)?.hostname ?? "");
  return (isOpenAI ? responsesModel : chatCompletionsModel)({ ...options, model, baseURL, apiKey });
}

/** A redirect would take the key to an address that nobody configured. */
const fetchHere: typeof fetch = (url, init) => fetch(url, { ...init, redirect: "manual" });

function contextWindowOf(env: Env, provider: Provider): number {
  return tokensOf(env[`${provider}_CONTEXT_WINDOW`]) ?? DEFAULT_CONTEXT_WINDOW;
}

function tokensOf(setting: string | number | undefined): number | undefined {
  return setting ? Number(`${setting}`.replace(/[_,]/g, "")) : undefined;
}
