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
import type { ModelMessage } from "../kernel/events/values.ts";
import { countOf, fieldsOf, textOf } from "../models/fields.ts";
import type { ModelRequest, ModelSettings } from "../models/model.ts";
import { type AddedFields, type CommonOptions, hasDefaultImageDetail, omits } from "../models/provider.ts";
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

const CACHE_MARKS = {
  cache_control: { anthropic: { cacheControl: { type: "ephemeral" } } },
  cachePoint: { bedrock: { cachePoint: { type: "default" } } },
} satisfies Record<string, SharedV4ProviderOptions>;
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

export function isResponses(model: LanguageModelV4): boolean {
  return model.provider.endsWith(".responses");
}

export function addedFieldsOf(model: LanguageModelV4, options: AiSdkModelOptions, request: ModelRequest): AddedFields {
  const { providerOptions: own = {} } = options;
  const markField = markFieldOf(model, options);
  const thinkingField = thinkingFieldOf(model, own, request.settings);
  const hasOwnKey = own[openAINameIn(own)]?.promptCacheKey !== undefined;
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
  // A mark for the whole request would be a fifth, and the API takes four.
  const hasOwnMark = Object.values(options.providerOptions ?? {}).some((own) => own.cacheControl ?? own.cache_control);
  if (!CLAUDE.test(model.modelId) || options.cache === false || hasOwnMark) return undefined;
  return model.provider === "amazon-bedrock" ? "cachePoint" : "cache_control";
}

function takesCacheKey(model: LanguageModelV4, { cache }: AiSdkModelOptions): boolean {
  return isOpenAI(model) && cache !== false;
}

/** Azure's package reads one of these two names, and not both. */
function openAINameIn(own: SharedV4ProviderOptions): string {
  return own.azure ? "azure" : "openai";
}

/** The user's `providerOptions` over our defaults. `strict` says whether the output's schema fits strict mode. */
export function providerOptionsOf(
  model: LanguageModelV4,
  options: AiSdkModelOptions,
  request: ModelRequest,
  strict: boolean | undefined,
  containerId: string | undefined,
): SharedV4ProviderOptions {
  const { providerOptions: own = {} } = options;
  const { settings, tools, cacheKey } = request;
  const parallel = tools.length > 0 ? settings.parallelToolCalls : undefined;
  const openAIName = openAINameIn(own);
  const openai = defined({
    store: isResponses(model) ? false : undefined,
    promptCacheKey: takesCacheKey(model, options) && !omits(request, "prompt_cache_key") ? cacheKey : undefined,
    parallelToolCalls: parallel,
    strictJsonSchema: strict,
  });
  const anthropic = defined({ disableParallelToolUse: parallel === false || undefined });
  const thinking = thinkingOf(model, own, request);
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
function isOpenAI(model: LanguageModelV4): boolean {
  return OPENAI.test(model.provider) && (isResponses(model) || OPENAI_MODEL.test(model.modelId));
}

/**
 * Claude refuses a thinking block once anything before it has changed, as it does with pruning or new instructions.
 * A block binding has such a block dropped instead, in adaptive thinking. This gives the field that turnlog adds for
 * that: all of `thinking`, or only its `block_binding` where the user has asked for thinking.
 */
function thinkingFieldOf(
  { modelId }: LanguageModelV4,
  own: SharedV4ProviderOptions,
  { reasoningEffort }: ModelSettings,
): "thinking" | "block_binding" | undefined {
  if (!BINDS_THINKING.test(modelId)) return undefined;
  const thinking = own.anthropic?.thinking;
  if (isRecord(thinking))
    return (thinking.type ?? "adaptive") === "adaptive" && !thinking.blockBinding ? "block_binding" : undefined;
  if (reasoningEffort === "none") return undefined;
  return reasoningEffort ? "block_binding" : "thinking";
}

/** Claude's `thinking` setting. The API requires its `type`, though the package lets a setting without one through. */
function thinkingOf(
  model: LanguageModelV4,
  own: SharedV4ProviderOptions,
  request: ModelRequest,
): JSONObject | undefined {
  const field = thinkingFieldOf(model, own, request.settings);
  const binding = field && !omits(request, field) && { blockBinding: { prefixMismatchBehavior: "drop_block" } };
  const thinking = own.anthropic?.thinking;
  if (isRecord(thinking)) return { ...thinking, type: thinking.type ?? "adaptive", ...binding };
  if (!binding) return undefined;
  // For an effort the package asks for summaries, but only where `thinking` is unset.
  return { type: "adaptive", ...(request.settings.reasoningEffort && { display: "summarized" }), ...binding };
}

function defined(fields: JSONObject): JSONObject {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}
