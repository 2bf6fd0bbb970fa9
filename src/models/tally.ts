// Tracks the tokens and the cost of one request, including a request that is interrupted.

import type { Usage } from "../kernel/events/values.ts";
import { FileError } from "./files.ts";
import { billedOutputOf, type Model, ModelError, type ModelSettings } from "./model.ts";

/**
 * The assumed output rate of an interrupted request. It is higher than that of the models that hide their reasoning, so
 * interrupting a request never makes it count for less than it cost.
 */
const MAX_TOKENS_PER_SECOND = 500;
/** A request's running time is rounded down to a multiple of this. */
const STEP_MS = 100;
/** The most that any model writes in one reply. */
const MAX_OUTPUT_TOKENS = 128_000;
/** Claude and OpenAI's newer models charge this multiple of the input price for tokens written to their cache. */
const CACHE_WRITE_FACTOR = 1.25;

type Prices = NonNullable<Model["prices"]>;

/** The most output that a request can produce, and the price of each output token. */
export interface OutputBound {
  maxTokens: number;
  usdPerToken?: number;
}

export function outputBoundOf(model: Model, settings: ModelSettings): OutputBound {
  const { maxOutputTokens = Math.min(MAX_OUTPUT_TOKENS, model.contextWindow), thinkingTokens = 0 } = billedOutputOf(
    model,
    settings,
  );
  return { maxTokens: maxOutputTokens + thinkingTokens, usdPerToken: model.prices && model.prices.output / 1e6 };
}

/** Adds to `usage` the output that the model could have written in `elapsedMs`, including hidden reasoning. */
export function cutOffUsage(usage: Usage, { maxTokens, usdPerToken }: OutputBound, elapsedMs: number): Usage {
  const possible = (Math.floor(elapsedMs / STEP_MS) * STEP_MS * MAX_TOKENS_PER_SECOND) / 1_000;
  const more = Math.min(possible, maxTokens - usage.outputTokens);
  if (!(more > 0)) return usage;
  const cost = usdPerToken === undefined ? {} : { cost: (usage.cost ?? 0) + more * usdPerToken };
  return { ...usage, outputTokens: usage.outputTokens + more, ...cost, estimated: true };
}

/** The usage of one request. Whatever the provider has not reported is estimated, and marked as `estimated`. */
export class Tally {
  /** The provider's latest report. */
  reported: Usage | undefined;
  /** The input to count if the request is interrupted before any report. Set it if the input's size is unknown. */
  worstInputTokens: number | undefined;
  readonly #model: Model;
  /** These are functions, so that an estimate is computed only if it is needed. */
  readonly #estimates: { input(): number; output(): number };
  /** Set once the request has been sent. */
  #settings: ModelSettings | undefined;
  /** The time of the provider's last report, or of sending the request if there has been no report. */
  #reportedAt = 0;
  /** When the request failed, or else when `spent` was first read. It is used as the time of the interruption. */
  #stoppedAt: number | undefined;
  /** Whether the report covers the whole reply: either the reply ended, or nothing has streamed since the report. */
  #isCurrent = false;
  #hasEnded = false;
  #wasRefused = false;

  constructor(model: Model, estimates: { input(): number; output(): number }) {
    this.#model = model;
    this.#estimates = estimates;
  }

  sent(settings: ModelSettings): void {
    this.#settings = settings;
    this.#reportedAt = Date.now();
  }

  report(usage: Usage): void {
    this.reported = usage;
    this.#reportedAt = Date.now();
    this.#isCurrent = true;
  }

  streamed(): void {
    this.#isCurrent = false;
  }

  ended(): void {
    this.#isCurrent = this.#hasEnded = true;
  }

  failed(error: unknown): void {
    this.#stoppedAt ??= Date.now();
    this.#wasRefused = error instanceof FileError || (error instanceof ModelError && error.refused);
  }

  /**
   * The usage to bill. Read it after the request is over. It is `undefined` if the request was not sent or was refused.
   */
  get spent(): Usage | undefined {
    if (!this.#settings || (this.#wasRefused && !this.reported)) return undefined;
    const seen = this.seen;
    if (this.#hasEnded || this.#wasRefused) return seen;
    this.#stoppedAt ??= Date.now();
    const { maxTokens } = outputBoundOf(this.#model, this.#settings);
    const reported = { ...seen, outputTokens: this.reported?.outputTokens ?? 0 };
    const possible = cutOffUsage(reported, { maxTokens }, this.#stoppedAt - this.#reportedAt);
    return possible.outputTokens > seen.outputTokens ? this.#priced(possible) : seen;
  }

  /** The usage that has been reported or streamed, with no allowance for hidden output. */
  get seen(): Usage {
    const known = { inputTokens: 0, outputTokens: 0, model: this.#model.name, ...this.reported };
    const inputTokens = known.inputTokens || (!this.#hasEnded && this.worstInputTokens) || this.#estimates.input() || 1;
    const outputTokens =
      (this.#isCurrent && known.outputTokens) || Math.max(known.outputTokens, this.#estimates.output());
    const isExact = inputTokens === known.inputTokens && outputTokens === known.outputTokens;
    const usage = isExact ? known : { ...known, inputTokens, outputTokens, estimated: true };
    return this.#isCurrent && usage.cost !== undefined ? usage : this.#priced(usage);
  }

  #priced(usage: Usage): Usage {
    const { prices } = this.#model;
    return prices ? { ...usage, cost: Math.max(usage.cost ?? 0, costOf(usage, prices)) } : usage;
  }
}

/** The price of a million tokens that are written to the provider's cache. */
export function cacheWritePrice({ input, cacheWrite }: Prices): number {
  return cacheWrite ?? input * CACHE_WRITE_FACTOR;
}

function costOf(usage: Usage, prices: Prices): number {
  const { inputTokens, outputTokens, cachedInputTokens = 0, cacheWriteTokens = 0 } = usage;
  const { input, output, cachedInput = input } = prices;
  const plainTokens = Math.max(0, inputTokens - cachedInputTokens - cacheWriteTokens);
  const cacheCost = cachedInputTokens * cachedInput + cacheWriteTokens * cacheWritePrice(prices);
  return (plainTokens * input + cacheCost + outputTokens * output) / 1e6;
}
