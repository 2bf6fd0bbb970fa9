// Asking again, and asking another model, when a request has failed.

import { withDefaults } from "../common/limits.ts";
import { billedOutputOf, type Model, type ModelError, type RetryPolicy, traitsOf } from "./model.ts";

/**
 * Asks the first model, and the next whenever one has failed for good. Every step starts again with the first.
 * The context window is the smallest of them all, so that whatever one was sent, the next can take.
 *
 * @example
 * const model = fallbackModel([
 *   responsesModel({ model: "gpt-5.5", apiKey: env.OPENAI_API_KEY, contextWindow: 272_000 }),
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
    // This only says how much of the window to keep free. Each model sends its own limit.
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
/** Time-outs of one model in one step. Each takes minutes, and may be billed. */
const MAX_TIMEOUTS = 2;

/** The requests that one step may make: each model's retries, then the next fallback's. */
export class Attempts {
  /** The model to ask now. */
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

  /** Moves on after a failure. Gives the milliseconds to wait first, or nothing when no attempt is left. */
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
