import { withDefaults } from "../common/limits.ts";
import type { FinishReason, ModelMessage, ProviderState, ToolSpec, Usage } from "../events/values.ts";

/** Settings of one request. Nothing is sent for a setting that is left out. */
export interface ModelSettings {
  temperature?: number;
  topP?: number;
  maxOutputTokens?: number;
  reasoningEffort?: "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | (string & {});
  toolChoice?: "auto" | "none" | "required" | { name: string };
  parallelToolCalls?: boolean;
  /** Extra request headers. */
  headers?: Record<string, string>;
  /** Extra fields of the request body, in the provider's own spelling. */
  body?: Record<string, unknown>;
}

/** One request. Messages and tools are never changed in place, so a model may cache by their identity. */
export interface ModelRequest {
  /** The instructions come first, as a system message. */
  messages: readonly ModelMessage[];
  tools: readonly ToolSpec[];
  /** Laid over the model's own settings. */
  settings: ModelSettings;
  /** The JSON Schema that the final reply is to match. */
  output?: Record<string, unknown>;
}

/** One streamed piece of a reply. The pieces, joined, are the reply. */
export type ModelDelta =
  | { kind: "text" | "reasoning"; content: string }
  /** `index` counts the reply's calls from 0, `name` is the name so far, and `content` continues the arguments. */
  | { kind: "toolCall"; index: number; name: string; content: string };

/** Where a model sends a reply as it arrives. */
export interface ReplySink {
  signal: AbortSignal;
  /** If this returns a promise, await it before the next call. If it throws, close the request and pass that on. */
  delta(delta: ModelDelta): void | Promise<void>;
  /** The provider's latest report for the whole request, as soon as it is known. It replaces the one before. */
  usage(usage: Usage): void;
}

/** What is known of a reply only at its end. */
export interface ReplyEnd {
  finishReason: FinishReason;
  providerState?: ProviderState;
}

/** How often and how patiently a failed request is made again. */
export interface RetryPolicy {
  /** Requests to this model in one step, the first included. */
  maxAttempts: number;
  /** The first wait. It doubles each time, with jitter. */
  baseDelayMs: number;
  /** The longest wait. A provider that asks for a longer one is not tried again. */
  maxDelayMs: number;
}

/** A language model. Implement it to add a provider that speaks neither OpenAI API. */
export interface Model {
  name: string;
  /** Names the provider's API in traces. */
  provider?: string;
  /** Tokens of input and output together. */
  contextWindow: number;
  settings?: ModelSettings;
  retry?: Partial<RetryPolicy>;
  /** Tried in order once this model has failed for good. */
  fallbacks?: readonly Model[];
  /** Makes one request, with no retry. Rejects with a `ModelError`, or with the signal's reason on an abort. */
  generate(request: ModelRequest, sink: ReplySink): Promise<ReplyEnd>;
}

/** Why a model request failed. */
export type ModelErrorCode =
  | "provider_auth"
  | "provider_quota"
  | "provider_rate_limit"
  | "provider_rejected"
  | "provider_unavailable"
  | "provider_timeout"
  | "context_overflow";

/** Details of a `ModelError`. */
export interface ModelErrorOptions {
  retryable?: boolean;
  /** How long the provider asked us to wait. */
  retryAfterMs?: number;
  /** The provider's own words, with keys removed. Only an admin sees them. */
  detail?: string;
  /** The request was turned away before any work, so it used no tokens. */
  refused?: boolean;
}

/** A failed model request. Clients see `code` and `message`, so the message holds nothing that a provider said. */
export class ModelError extends Error {
  override readonly name = "ModelError";
  readonly code: ModelErrorCode;
  readonly retryable: boolean;
  readonly retryAfterMs: number | undefined;
  readonly detail: string | undefined;
  readonly refused: boolean;

  constructor(code: ModelErrorCode, message: string, options: ModelErrorOptions = {}) {
    super(message);
    this.code = code;
    this.retryable = options.retryable ?? false;
    this.retryAfterMs = options.retryAfterMs;
    this.detail = options.detail;
    this.refused = options.refused ?? false;
  }
}

/**
 * Asks the first model, and the next whenever one has failed for good. Every step starts again with the first.
 * The context window is the smallest of them all, so that whatever one was sent, the next can take.
 *
 * @example
 * const model = fallbackModel([
 *   responsesModel({ model: "gpt-5.5", apiKey: env.OPENAI_API_KEY, contextWindow: 400_000 }),
 *   chatCompletionsModel({ model: "openai/gpt-oss-120b", baseURL, apiKey, contextWindow: 128_000 }),
 * ]);
 */
export function fallbackModel(models: readonly Model[]): Model {
  const all = models.flatMap((model) => [model, ...(model.fallbacks ?? [])]);
  const [first, ...fallbacks] = all;
  if (!first) throw new TypeError("`fallbackModel` needs at least one model");

  const contextWindow = Math.min(...all.map((model) => model.contextWindow));
  const inputRoom = Math.min(...all.map((model) => model.contextWindow - (model.settings?.maxOutputTokens ?? 0)));
  const reserve = contextWindow - inputRoom;
  return {
    name: first.name,
    provider: first.provider,
    contextWindow,
    // This only says how much of the window to keep free. Each model sends its own limit.
    settings: { ...first.settings, maxOutputTokens: reserve > 0 ? reserve : undefined },
    retry: first.retry,
    fallbacks,
    generate: (request, sink) => first.generate(request, sink),
  };
}

const DEFAULT_RETRY: RetryPolicy = { maxAttempts: 4, baseDelayMs: 500, maxDelayMs: 60_000 };

/** The requests that one step may make: each model's retries, then the next fallback's. */
export class Attempts {
  /** The model to ask now. */
  model: Model;
  readonly #fallbacks: Model[];
  #failures = 0;

  constructor(model: Model) {
    this.model = model;
    this.#fallbacks = [...(model.fallbacks ?? [])];
  }

  /** Moves on after a failure. Gives the milliseconds to wait first, or nothing when no attempt is left. */
  next(error: ModelError): number | undefined {
    const { maxAttempts, baseDelayMs, maxDelayMs } = withDefaults(DEFAULT_RETRY, this.model.retry);
    const backOffMs = Math.min(maxDelayMs, baseDelayMs * 2 ** this.#failures++) * (0.5 + Math.random() / 2);
    const delayMs = error.retryAfterMs ?? backOffMs;
    if (error.retryable && this.#failures < maxAttempts && delayMs <= maxDelayMs) return delayMs;

    const fallback = this.#fallbacks.shift();
    if (!fallback) return undefined;
    this.model = fallback;
    this.#failures = 0;
    return 0;
  }
}
