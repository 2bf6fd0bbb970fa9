import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { OpenAI } from "openai";
import { chatCompletionsModel, type Model, responsesModel } from "turnlog";
import { aiSdkModel } from "turnlog/ai-sdk";
import { demoModel } from "./demo/provider.ts";

/** The prefix of a provider's setting names. */
type ProviderName = "OPENAI" | "ANTHROPIC" | "GOOGLE_GENERATIVE_AI";

/** The settings that choose the model. `npm run test:live` reads the same ones from the shell. */
export type ModelEnv = { [Name in `${ProviderName}_${"API_KEY" | "BASE_URL" | "MODEL"}`]?: string } & {
  [Name in `${ProviderName}_CONTEXT_WINDOW` | "MAX_OUTPUT_TOKENS"]?: string | number;
} & {
  /** Set only by `npm start`. */
  LOCAL_DEV?: string;
};

const PROVIDERS: ProviderName[] = ["OPENAI", "ANTHROPIC", "GOOGLE_GENERATIVE_AI"];
const DEFAULT_CONTEXT_WINDOW = 128_000;
const MIN_CONTEXT_WINDOW = 1_000;

/** A provider's settings. A string that is not set is empty. */
interface Provider {
  name: ProviderName;
  apiKey: string;
  baseURL: string;
  model: string;
  contextWindow: number;
}

/**
 * The configured provider. A shell often holds keys for other programs, so if several providers have a key, the first
 * one that also has a model name is used.
 */
export function providerOf(env: ModelEnv): Provider | undefined {
  const usable = PROVIDERS.map((name) => ({
    name,
    apiKey: env[`${name}_API_KEY`]?.trim() ?? "",
    baseURL: env[`${name}_BASE_URL`]?.trim() ?? "",
    model: env[`${name}_MODEL`]?.trim() ?? "",
    contextWindow: tokensOf(env[`${name}_CONTEXT_WINDOW`]) ?? DEFAULT_CONTEXT_WINDOW,
  })).filter(({ name, apiKey, baseURL }) => apiKey || (name === "OPENAI" && baseURL));
  return usable.find(({ model }) => model) ?? usable[0];
}

export function hasProvider(env: ModelEnv): boolean {
  return providerOf(env) !== undefined;
}

/** Whether to use the demo model. Only `npm start` does, and only if no provider is configured. */
export function isDemo(env: ModelEnv): boolean {
  return env.LOCAL_DEV === "true" && !hasProvider(env);
}

/** A message that names the missing or invalid model setting, if there is one. */
export function missingModelSetting(env: ModelEnv): string | undefined {
  if (isDemo(env)) return undefined;
  const provider = providerOf(env);
  if (!provider)
    return "Set the secret OPENAI_API_KEY (`wrangler secret put OPENAI_API_KEY`) or OPENAI_BASE_URL, and OPENAI_MODEL. Or set ANTHROPIC_API_KEY and ANTHROPIC_MODEL, or GOOGLE_GENERATIVE_AI_API_KEY and GOOGLE_GENERATIVE_AI_MODEL.";
  const { name, model, contextWindow } = provider;
  if (!model) return `Set ${name}_MODEL to the name of the provider's model.`;
  if (!(contextWindow >= MIN_CONTEXT_WINDOW))
    return `Set ${name}_CONTEXT_WINDOW to a number of tokens, such as 128000.`;
  const maxOutputTokens = tokensOf(env.MAX_OUTPUT_TOKENS) ?? 1;
  const fits = Number.isInteger(maxOutputTokens) && maxOutputTokens > 0 && maxOutputTokens < contextWindow;
  return fits ? undefined : "Set MAX_OUTPUT_TOKENS to a number of tokens below the context window, such as 4096.";
}

/**
 * Builds the configured model. With `useResponses`, a server at `OPENAI_BASE_URL` is called through the Responses API.
 */
export function modelOf(env: ModelEnv, { useResponses = false } = {}): Model {
  const provider = providerOf(env);
  if (!provider) return demoModel();
  const { name, apiKey, baseURL, model, contextWindow } = provider;
  const options = { contextWindow, settings: { maxOutputTokens: tokensOf(env.MAX_OUTPUT_TOKENS) } };
  if (name !== "OPENAI") {
    const create = name === "ANTHROPIC" ? createAnthropic : createGoogleGenerativeAI;
    const models = create({ apiKey, baseURL: baseURL || undefined, fetch: fetchWithoutRedirect });
    return aiSdkModel(models(model), { ...options, secrets: [apiKey] });
  }
  // OpenAI's current models need the Responses API to use tools with reasoning. Most other servers have only Chat
  // Completions.
  if (!baseURL) {
    const client = new OpenAI({ apiKey: apiKey.replace(/^Bearer\s+/i, ""), baseURL: null });
    return responsesModel({ ...options, model, client });
  }
  const isOpenAI = /(^|\.)api\.openai\.com$/.test(URL.parse(baseURL)?.hostname ?? "");
  return (isOpenAI || useResponses ? responsesModel : chatCompletionsModel)({ ...options, model, baseURL, apiKey });
}

/** Following a redirect would send the key to a URL that nobody configured. */
const fetchWithoutRedirect: typeof fetch = (url, init) => fetch(url, { ...init, redirect: "manual" });

function tokensOf(setting: string | number | undefined): number | undefined {
  return setting ? Number(`${setting}`.replace(/[_,]/g, "")) : undefined;
}
