// The options of `aiSdkModel`, and our defaults for particular providers. Each provider's package reads only its own
// key in `providerOptions`, so defaults for the other providers are harmless.

import type {
  JSONObject,
  LanguageModelV4,
  LanguageModelV4ProviderTool,
  SharedV4ProviderMetadata,
  SharedV4ProviderOptions,
} from "@ai-sdk/provider";
import { mapReasoningToProviderBudget } from "@ai-sdk/provider-utils";
import { isRecord, type Json, toJson } from "../common/json.ts";
import type { ModelMessage } from "../kernel/events/values.ts";
import { countOf, fieldsOf, textOf } from "../models/fields.ts";
import type { ModelRequest, ModelSettings } from "../models/model.ts";
import { type AddedFields, type CommonOptions, hasDefaultImageDetail, omits } from "../models/provider.ts";
import { stateFor } from "../models/reply.ts";

/** The options of `aiSdkModel`. Give the URL, the API key and `fetch` to the provider's own package. */
export interface AiSdkModelOptions extends CommonOptions {
  /** The AI SDK's `providerOptions`. Each field overrides turnlog's default for it. */
  providerOptions?: SharedV4ProviderOptions;
  /** Tools that the provider runs itself, by name, such as `{ search: anthropic.tools.webSearch_20250305() }`. */
  providerTools?: Record<string, Pick<LanguageModelV4ProviderTool, "id" | "args">>;
  /** Set it to `false` to send no cache marks and no cache key. */
  cache?: false;
  /**
   * Values to remove from errors, besides those that look like keys. List your key here, as turnlog cannot read it from
   * the provider's package.
   */
  secrets?: readonly string[];
}

/** The provider-specific options that are added to a prompt. */
export interface Dialect {
  /** Added to each message that ends a cached prefix. */
  cacheMark?: SharedV4ProviderOptions | undefined;
  /** Added to each image. */
  imageOptions?: SharedV4ProviderOptions | undefined;
}

const CACHE_MARKS = {
  cache_control: { anthropic: { cacheControl: { type: "ephemeral" } } },
  cachePoint: { bedrock: { cachePoint: { type: "default" } } },
} satisfies Record<string, SharedV4ProviderOptions>;
const CLAUDE = /claude/;
/** Claude 5.1 and later, whose thinking blocks are valid only after the exact history that produced them. */
const BINDS_THINKING = /claude-[a-z]+-(?:5[-.][1-9](?!\d)|[6-9])/;
/** Claude before 4.6, whose thinking has a token budget. None of these models writes more than 64,000 tokens. */
const BUDGETS_THINKING = /claude-(?:3|[a-z]+-4(?![-.][6-9](?!\d)))/;
const BUDGETED_OUTPUT_TOKENS = 64_000;
const MIN_THINKING_TOKENS = 1_024;
const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
const OPENAI = /^(?:openai|azure)\./;
const OPENAI_MODEL = /^(?:gpt-|o)\d/;
const FILES_IN_RESULTS = /anthropic|^google|^amazon-bedrock|^(?:openai|azure)\.responses/;

/**
 * The origin of the model's provider state. A package does not expose its URL, so the provider's name is used instead.
 */
export function originOf({ modelId, provider }: LanguageModelV4): string {
  return `${modelId} at ${provider}`;
}

/** Whether the package supports files in tool results. The other packages would send a file's bytes as text. */
export function takesResultFiles(model: LanguageModelV4): boolean {
  return FILES_IN_RESULTS.test(model.provider);
}

export function isResponses(model: LanguageModelV4): boolean {
  return model.provider.endsWith(".responses");
}

export function addedFieldsOf(model: LanguageModelV4, options: AiSdkModelOptions, request: ModelRequest): AddedFields {
  const { providerOptions: userOptions = {} } = options;
  const markField = markFieldOf(model, options);
  const thinkingField = thinkingFieldOf(model, userOptions, request.settings);
  const hasOwnKey = userOptions[openAINameIn(userOptions)]?.promptCacheKey !== undefined;
  return {
    ...(markField && { [markField]: true }),
    ...(thinkingField && { [thinkingField]: true }),
    prompt_cache_key: takesCacheKey(model, options) && request.cacheKey !== undefined && !hasOwnKey,
    detail: isOpenAI(model) && hasDefaultImageDetail(request, options),
  };
}

export function dialectOf(model: LanguageModelV4, options: AiSdkModelOptions, request: ModelRequest): Dialect {
  const { imageDetail = "high" } = options;
  const markField = markFieldOf(model, options);
  const hasDetail = isOpenAI(model) && !omits(request, "detail");
  return {
    cacheMark: markField && !omits(request, markField) ? CACHE_MARKS[markField] : undefined,
    imageOptions: hasDetail ? { openai: { imageDetail }, azure: { imageDetail } } : undefined,
  };
}

/** The field that marks the end of a cached prefix, if this model gets marks. */
function markFieldOf(model: LanguageModelV4, options: AiSdkModelOptions): keyof typeof CACHE_MARKS | undefined {
  // The user's own mark for the whole request could be a fifth mark, and the API accepts only four.
  const hasOwnMark = Object.values(options.providerOptions ?? {}).some(
    (userOptions) => userOptions.cacheControl ?? userOptions.cache_control,
  );
  if (!CLAUDE.test(model.modelId) || options.cache === false || hasOwnMark) return undefined;
  return model.provider === "amazon-bedrock" ? "cachePoint" : "cache_control";
}

function takesCacheKey(model: LanguageModelV4, { cache }: AiSdkModelOptions): boolean {
  return isOpenAI(model) && cache !== false;
}

/**
 * The key of `providerOptions` for OpenAI's options. Azure's package reads either `azure` or `openai`, but not both.
 */
function openAINameIn(userOptions: SharedV4ProviderOptions): string {
  return userOptions.azure ? "azure" : "openai";
}

/** Merges the user's `providerOptions` over our defaults. `strict` says whether the output schema fits strict mode. */
export function providerOptionsOf(
  model: LanguageModelV4,
  options: AiSdkModelOptions,
  request: ModelRequest,
  strict: boolean | undefined,
  containerId: string | undefined,
): SharedV4ProviderOptions {
  const { providerOptions: userOptions = {} } = options;
  const { settings, tools, cacheKey } = request;
  const parallel = tools.length > 0 ? settings.parallelToolCalls : undefined;
  const openAIName = openAINameIn(userOptions);
  const openai = withoutUndefined({
    store: isResponses(model) ? false : undefined,
    promptCacheKey: takesCacheKey(model, options) && !omits(request, "prompt_cache_key") ? cacheKey : undefined,
    parallelToolCalls: parallel,
    strictJsonSchema: strict,
  });
  const anthropic = withoutUndefined({ disableParallelToolUse: parallel === false || undefined });
  const thinking = thinkingOf(model, userOptions, request);
  const container = containerId && { id: containerId, ...fieldsOf(toJson(userOptions.anthropic?.container)) };
  return {
    ...userOptions,
    [openAIName]: { ...openai, ...userOptions[openAIName] },
    anthropic: {
      ...anthropic,
      ...userOptions.anthropic,
      ...(thinking && { thinking }),
      ...(container && { container }),
    },
  };
}

export function effortOf({ reasoningEffort }: ModelSettings): (typeof EFFORTS)[number] | undefined {
  return EFFORTS.find((effort) => effort === reasoningEffort);
}

/** The most tokens that the provider's package adds to `maxOutputTokens` for Claude's thinking, if it adds any. */
export function thinkingBudgetOf(
  { modelId }: LanguageModelV4,
  { providerOptions = {} }: AiSdkModelOptions,
  settings: ModelSettings,
): number | undefined {
  if (!CLAUDE.test(modelId)) return undefined;
  const given = Object.values(providerOptions).map((userOptions) =>
    fieldsOf(userOptions.thinking ?? userOptions.reasoningConfig),
  );
  const userOptions = given.find(({ type }) => type !== undefined);
  const reasoning = effortOf(settings);
  const share = { maxOutputTokens: BUDGETED_OUTPUT_TOKENS, maxReasoningBudget: BUDGETED_OUTPUT_TOKENS, warnings: [] };
  if (userOptions)
    return userOptions.type === "enabled" ? countOf(userOptions.budgetTokens) || MIN_THINKING_TOKENS : undefined;
  if (!reasoning || reasoning === "none" || !BUDGETS_THINKING.test(modelId)) return undefined;
  return mapReasoningToProviderBudget({ ...share, reasoning });
}

/** The provider state that records the container in which Claude ran code, if there was one. */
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

/**
 * Whether the model is really OpenAI's. OpenAI's package is also used with other Chat Completions servers, and some of
 * those reject unknown fields.
 */
function isOpenAI(model: LanguageModelV4): boolean {
  return OPENAI.test(model.provider) && (isResponses(model) || OPENAI_MODEL.test(model.modelId));
}

/**
 * The field that turnlog adds so that an edited history stays valid. Claude rejects a thinking block once anything
 * before it has changed, as happens with pruning or new instructions. With adaptive thinking, `block_binding` makes
 * Claude drop such a block instead. The result is `block_binding` if the user asked for thinking, and otherwise the
 * whole `thinking` field.
 */
function thinkingFieldOf(
  { modelId }: LanguageModelV4,
  userOptions: SharedV4ProviderOptions,
  { reasoningEffort }: ModelSettings,
): "thinking" | "block_binding" | undefined {
  if (!BINDS_THINKING.test(modelId)) return undefined;
  const thinking = userOptions.anthropic?.thinking;
  if (isRecord(thinking))
    return (thinking.type ?? "adaptive") === "adaptive" && !thinking.blockBinding ? "block_binding" : undefined;
  if (reasoningEffort === "none") return undefined;
  return reasoningEffort ? "block_binding" : "thinking";
}

/** Claude's `thinking` setting. The API requires a `type`, although the package accepts a setting without one. */
function thinkingOf(
  model: LanguageModelV4,
  userOptions: SharedV4ProviderOptions,
  request: ModelRequest,
): JSONObject | undefined {
  const field = thinkingFieldOf(model, userOptions, request.settings);
  const binding = field && !omits(request, field) && { blockBinding: { prefixMismatchBehavior: "drop_block" } };
  const thinking = userOptions.anthropic?.thinking;
  if (isRecord(thinking)) return { ...thinking, type: thinking.type ?? "adaptive", ...binding };
  if (!binding) return undefined;
  // With a reasoning effort the package requests summaries, but only if `thinking` is unset, so they are requested
  // here.
  return { type: "adaptive", ...(request.settings.reasoningEffort && { display: "summarized" }), ...binding };
}

function withoutUndefined(fields: JSONObject): JSONObject {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}
