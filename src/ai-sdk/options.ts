// The options of `aiSdkModel`, and the defaults that particular providers get.
// A package reads only its own names in `providerOptions`, and ignores the rest.

import type {
  JSONObject,
  LanguageModelV4,
  LanguageModelV4ProviderTool,
  SharedV4ProviderMetadata,
  SharedV4ProviderOptions,
} from "@ai-sdk/provider";
import { mapReasoningToProviderBudget } from "@ai-sdk/provider-utils";
import { isRecord, type Json, toJson } from "../common/json.ts";
import type { ModelMessage } from "../events/values.ts";
import { countOf, fieldsOf, textOf } from "../models/fields.ts";
import type { ModelRequest, ModelSettings } from "../models/model.ts";
import type { CommonOptions } from "../models/provider.ts";
import { stateFor } from "../models/reply.ts";

/** Options of `aiSdkModel`. The address, the key and `fetch` are given to the provider's own package. */
export interface AiSdkModelOptions extends CommonOptions {
  /** As in the AI SDK. Each field wins over our default for it. */
  providerOptions?: SharedV4ProviderOptions;
  /** Tools that the provider runs itself, by name, such as `{ search: anthropic.tools.webSearch_20250305() }`. */
  providerTools?: Record<string, Pick<LanguageModelV4ProviderTool, "id" | "args">>;
  /** `false` sends no cache marks and no cache key. */
  cache?: false;
  /** Values to keep out of errors, besides those that look like keys. A provider's package does not reveal its key. */
  secrets?: readonly string[];
}

/** How a history is written for one provider. */
export interface Dialect {
  /** Goes on a message that ends a cached prefix. */
  cacheMark?: SharedV4ProviderOptions | undefined;
  /** Goes on each image. */
  imageOptions?: SharedV4ProviderOptions | undefined;
}

const CLAUDE = /claude/;
/** Claude from version 5.1 on, whose thinking is valid only after the very history that it followed. */
const BINDS_THINKING = /claude-[a-z]+-(?:5[-.][1-9](?!\d)|[6-9])/;
/** Claude before version 4.6, whose thinking has a budget of tokens. None of these writes more than 64,000. */
const BUDGETS_THINKING = /claude-(?:3|[a-z]+-4(?![-.][6-9](?!\d)))/;
const BUDGETED_OUTPUT_TOKENS = 64_000;
const MIN_THINKING_TOKENS = 1_024;
const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
const OPENAI = /^(?:openai|azure)\./;
const OPENAI_MODEL = /^(?:gpt-|o)\d/;
const FILES_IN_RESULTS = /anthropic|^google|^amazon-bedrock|^(?:openai|azure)\.responses/;

/** Whose state goes back with a reply. A package does not reveal its address, so its name stands for it. */
export function originOf({ modelId, provider }: LanguageModelV4): string {
  return `${modelId} at ${provider}`;
}

/** Other packages would send the bytes of a file in a tool's result as text. */
export function takesResultFiles(model: LanguageModelV4): boolean {
  return FILES_IN_RESULTS.test(model.provider);
}

export function dialectOf(model: LanguageModelV4, options: AiSdkModelOptions): Dialect {
  const { cache, providerOptions, imageDetail = "high" } = options;
  // A mark for the whole request would be a fifth, and the API takes four.
  const hasOwnMark = Object.values(providerOptions ?? {}).some((own) => own.cacheControl ?? own.cache_control);
  const mark: SharedV4ProviderOptions =
    model.provider === "amazon-bedrock"
      ? { bedrock: { cachePoint: { type: "default" } } }
      : { anthropic: { cacheControl: { type: "ephemeral" } } };
  return {
    cacheMark: CLAUDE.test(model.modelId) && cache !== false && !hasOwnMark ? mark : undefined,
    imageOptions: isOpenAI(model) ? { openai: { imageDetail }, azure: { imageDetail } } : undefined,
  };
}

/** The user's `providerOptions` over our defaults. `strict` says whether the output's schema fits strict mode. */
export function providerOptionsOf(
  model: LanguageModelV4,
  { providerOptions: own = {}, cache }: AiSdkModelOptions,
  { settings, tools, cacheKey }: ModelRequest,
  strict: boolean | undefined,
  containerId: string | undefined,
): SharedV4ProviderOptions {
  const parallel = tools.length > 0 ? settings.parallelToolCalls : undefined;
  // Azure's package reads one of these two names, and not both.
  const openAIName = own.azure ? "azure" : "openai";
  const openai = defined({
    store: model.provider.endsWith(".responses") ? false : undefined,
    promptCacheKey: isOpenAI(model) && cache !== false ? cacheKey : undefined,
    parallelToolCalls: parallel,
    strictJsonSchema: strict,
  });
  const anthropic = defined({ disableParallelToolUse: parallel === false || undefined });
  const thinking = BINDS_THINKING.test(model.modelId) && boundThinking(own.anthropic, settings.reasoningEffort);
  const container = containerId && { id: containerId, ...fieldsOf(toJson(own.anthropic?.container)) };
  return {
    ...own,
    [openAIName]: { ...openai, ...own[openAIName] },
    anthropic: { ...anthropic, ...own.anthropic, ...(thinking && { thinking }), ...(container && { container }) },
  };
}

export function effortOf({ reasoningEffort }: ModelSettings): (typeof EFFORTS)[number] | undefined {
  return EFFORTS.find((effort) => effort === reasoningEffort);
}

/** The most that a package adds to `maxOutputTokens` for Claude's thinking, if it adds anything. */
export function thinkingBudgetOf(
  { modelId }: LanguageModelV4,
  { providerOptions = {} }: AiSdkModelOptions,
  settings: ModelSettings,
): number | undefined {
  if (!CLAUDE.test(modelId)) return undefined;
  const given = Object.values(providerOptions).map((own) => fieldsOf(own.thinking ?? own.reasoningConfig));
  const own = given.find(({ type }) => type !== undefined);
  const reasoning = effortOf(settings);
  const share = { maxOutputTokens: BUDGETED_OUTPUT_TOKENS, maxReasoningBudget: BUDGETED_OUTPUT_TOKENS, warnings: [] };
  if (own) return own.type === "enabled" ? countOf(own.budgetTokens) || MIN_THINKING_TOKENS : undefined;
  if (!reasoning || reasoning === "none" || !BUDGETS_THINKING.test(modelId)) return undefined;
  return mapReasoningToProviderBudget({ ...share, reasoning });
}

/** What a reply keeps of the container that Claude ran code in. */
export function containerIn(metadata: SharedV4ProviderMetadata | undefined): Json | undefined {
  const { id, expiresAt = null } = fieldsOf(toJson(metadata?.anthropic?.container));
  return id ? { container: { id, expiresAt } } : undefined;
}

/** The id of the latest container in a history, unless it has expired. */
export function latestContainer(messages: readonly ModelMessage[], origin: string): string | undefined {
  const containers = messages.flatMap((message) => fieldsOf(stateFor(message, origin)?.data).container ?? []);
  const { id, expiresAt } = fieldsOf(containers.at(-1));
  return Date.parse(textOf(expiresAt)) > Date.now() ? textOf(id) : undefined;
}

/** OpenAI's package is also pointed at other servers' Chat Completions, and some refuse a field that they do not know. */
function isOpenAI({ provider, modelId }: LanguageModelV4): boolean {
  return OPENAI.test(provider) && (provider.endsWith(".responses") || OPENAI_MODEL.test(modelId));
}

/**
 * Claude refuses a thinking block once anything before it has changed, as it does with pruning or new instructions.
 * This has such a block dropped instead, in the modes of thinking that take the setting.
 */
function boundThinking(own: JSONObject | undefined, effort: string | undefined): JSONObject | undefined {
  const blockBinding = { prefixMismatchBehavior: "drop_block" };
  const thinking = own?.thinking;
  if (isRecord(thinking))
    return (thinking.type ?? "adaptive") === "adaptive" ? { blockBinding, ...thinking } : undefined;
  if (effort === "none") return undefined;
  // The package turns thinking on for an effort only where `thinking` is unset.
  return effort ? { type: "adaptive", display: "summarized", blockBinding } : { blockBinding };
}

function defined(fields: JSONObject): JSONObject {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}
