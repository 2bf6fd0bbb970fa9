// Retries and fallback models for failed requests.

import { withDefaults } from "../common/limits.ts";
import { billedOutputOf, type Model, type ModelError, type RetryPolicy, traitsOf } from "./model.ts";

/**
 * Combines models so that the next one is used when one has failed and has no retries left. Every step starts again
 * with the first model. The context window is the smallest of all the models', so any request fits any of them.
 *
 * @example
 * const model = fallbackModel([
 *   responsesModel({ model: "gpt-6.1-sol", apiKey: env.OPENAI_API_KEY, contextWindow: 272_000 }),
 *   chatCompletionsModel({ model: "openai/gpt-oss-120b", baseURL, apiKey, contextWindow: 128_000 }),
 * ]);
 */
export function fallbackModel(models: readonly Model[]): Model {
  const all = models.flatMap((model) => [model, ...(model.fallbacks ?? [])]);
  const [first, ...fallbacks] = all;
  if (!first) throw new TypeError("`fallbackModel` needs at least one model");

  const contextWindow = Math.min(...all.map((model) => model.contextWindow));
  const inputTokens = Math.min(...all.map((model) => model.contextWindow - (model.settings?.maxOutputTokens ?? 0)));
  const reservedTokens = contextWindow - inputTokens;
  return {
    name: first.name,
    provider: first.provider,
    contextWindow,
    ...traitsOf(first),
    // This `maxOutputTokens` only sets how much of the window is kept free. Each model sends its own limit.
    settings: { ...first.settings, maxOutputTokens: reservedTokens > 0 ? reservedTokens : undefined },
    outputOf: (settings) => billedOutputOf(first, settings),
    addedFields: (request) => first.addedFields?.(request) ?? [],
    isOrigin: (origin) => first.isOrigin?.(origin) ?? false,
    opensFiles: first.opensFiles,
    takesResultFiles: first.takesResultFiles,
    fallbacks,
    generate: (request, sink) => first.generate(request, sink),
  };
}

const DEFAULT_RETRY: RetryPolicy = { maxAttempts: 4, baseDelayMs: 500, maxDelayMs: 60_000 };
/** How many timeouts one model may have in one step. Each takes minutes, and may be billed. */
const MAX_TIMEOUTS = 2;

/** Tracks the attempts of one step: first the model's retries, then those of each fallback. */
export class Attempts {
  /** The model for the current attempt. */
  model: Model;
  readonly #fallbacks: Model[];
  #failures = 0;
  #timeouts = 0;

  constructor(model: Model) {
    this.model = model;
    this.#fallbacks = [...(model.fallbacks ?? [])];
  }

  /** Whether no attempt is left if the current one fails with `error`. */
  isLast(error: ModelError): boolean {
    return this.#fallbacks.length === 0 && !this.#mayRetry(error);
  }

  #mayRetry({ code, retryable, retryAfterMs = 0 }: ModelError): boolean {
    const { maxAttempts, maxDelayMs } = withDefaults(DEFAULT_RETRY, this.model.retry);
    const timeouts = this.#timeouts + (code === "provider_timeout" ? 1 : 0);
    return retryable && this.#failures + 1 < maxAttempts && timeouts < MAX_TIMEOUTS && retryAfterMs <= maxDelayMs;
  }

  /** Advances to the next attempt. Returns the milliseconds to wait first, or `undefined` if no attempt is left. */
  next(error: ModelError): number | undefined {
    if (this.#mayRetry(error)) {
      const { baseDelayMs, maxDelayMs } = withDefaults(DEFAULT_RETRY, this.model.retry);
      const backOffMs = Math.min(maxDelayMs, baseDelayMs * 2 ** this.#failures++) * (0.5 + Math.random() / 2);
      if (error.code === "provider_timeout") this.#timeouts++;
      return error.retryAfterMs ?? backOffMs;
    }

    const fallback = this.#fallbacks.shift();
    if (!fallback) return undefined;
    this.model = fallback;
    this.#failures = this.#timeouts = 0;
    return 0;
  }
}
