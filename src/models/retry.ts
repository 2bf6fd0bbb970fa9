import { withDefaults } from "../common/limits.ts";
import type { ModelError } from "./error.ts";
import type { Model, RetryPolicy } from "./model.ts";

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
