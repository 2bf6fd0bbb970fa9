// What one request has used and cost, at any moment of it.

import type { Usage } from "../kernel/events/values.ts";
import { FileError } from "./files.ts";
import { billedOutputOf, type Model, ModelError, type ModelSettings } from "./model.ts";

/** Faster than the models that hide their reasoning write, so that cutting a request off saves nobody money. */
const MAX_TOKENS_PER_SECOND = 500;
/** The time that a request ran is counted in whole steps of this length. */
const STEP_MS = 100;
/** The most that any model writes in one reply. */
const MAX_OUTPUT_TOKENS = 128_000;
/** Claude and OpenAI's newer models charge this many times the input's price for writing it to their cache. */
const CACHE_WRITE_FACTOR = 1.25;

type Prices = NonNullable<Model["prices"]>;

/** How far a request's output can grow, and what each token of it costs. */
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

/** `usage` with what the model could have written in `elapsedMs` more, hidden reasoning included. */
export function cutOffUsage(usage: Usage, { maxTokens, usdPerToken }: OutputBound, elapsedMs: number): Usage {
  const possible = (Math.floor(elapsedMs / STEP_MS) * STEP_MS * MAX_TOKENS_PER_SECOND) / 1_000;
  const more = Math.min(possible, maxTokens - usage.outputTokens);
  if (!(more > 0)) return usage;
  const cost = usdPerToken === undefined ? {} : { cost: (usage.cost ?? 0) + more * usdPerToken };
  return { ...usage, outputTokens: usage.outputTokens + more, ...cost, estimated: true };
}

/** What the provider did not report, or not yet, is estimated and marked. */
export class Tally {
  /** The provider's latest report. */
  reported: Usage | undefined;
  /** Stands for the input if the request is cut off with no report. Set it where the input's size is unknown. */
  worstInputTokens: number | undefined;
  readonly #model: Model;
  /** They are made only if they are needed. */
  readonly #estimates: { input(): number; output(): number };
  /** Set once the request has been sent. */
  #settings: ModelSettings | undefined;
  /** When the request was sent or, if that is later, when the provider last reported. */
  #reportedAt = 0;
  /** When its cost was first asked for, which is when it was cut off unless it had ended. */
  #stoppedAt: number | undefined;
  /** The report covers the whole reply: the reply came to its end, or nothing has streamed since the report. */
  #isCurrent = false;
  #hasEnded = false;
  #wasTurnedAway = false;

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
    this.#wasTurnedAway = error instanceof FileError || (error instanceof ModelError && error.refused);
  }

  /** Read it once the request is over. It is nothing if the request was not sent, or if the provider turned it away. */
  get spent(): Usage | undefined {
    if (!this.#settings || (this.#wasTurnedAway && !this.reported)) return undefined;
    const seen = this.seen;
    if (this.#hasEnded || this.#wasTurnedAway) return seen;
    this.#stoppedAt ??= Date.now();
    const { maxTokens } = outputBoundOf(this.#model, this.#settings);
    const reported = { ...seen, outputTokens: this.reported?.outputTokens ?? 0 };
    const possible = cutOffUsage(reported, { maxTokens }, this.#stoppedAt - this.#reportedAt);
    return possible.outputTokens > seen.outputTokens ? this.#priced(possible) : seen;
  }

  /** What has been reported or has streamed, with no allowance for output that nobody saw. */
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
