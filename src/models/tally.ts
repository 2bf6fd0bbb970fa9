// What one request has used and cost, at any moment of it.

import type { Usage } from "../events/values.ts";
import { FileError } from "./files.ts";
import { type Model, ModelError } from "./model.ts";

/** What the provider did not report, or not yet, is estimated and marked. */
export class Tally {
  /** The provider's latest report. */
  reported: Usage | undefined;
  readonly #model: Pick<Model, "name" | "prices">;
  /** They are made only if they are needed. */
  readonly #estimates: { input(): number; output(): number };
  /** The report covers the whole reply: the reply came to its end, or nothing has streamed since the report. */
  #isCurrent = false;
  #wasTurnedAway = false;

  constructor(model: Pick<Model, "name" | "prices">, estimates: { input(): number; output(): number }) {
    this.#model = model;
    this.#estimates = estimates;
  }

  report(usage: Usage): void {
    this.reported = usage;
    this.#isCurrent = true;
  }

  streamed(): void {
    this.#isCurrent = false;
  }

  ended(): void {
    this.#isCurrent = true;
  }

  failed(error: unknown): void {
    this.#wasTurnedAway = error instanceof FileError || (error instanceof ModelError && error.refused);
  }

  /** It is nothing only if the provider turned the request away. */
  get spent(): Usage | undefined {
    return this.#wasTurnedAway && !this.reported ? undefined : this.usage;
  }

  get usage(): Usage {
    const { name: model, prices } = this.#model;
    const known = { inputTokens: 0, outputTokens: 0, model, ...this.reported };
    const inputTokens = known.inputTokens || this.#estimates.input() || 1;
    const outputTokens =
      (this.#isCurrent && known.outputTokens) || Math.max(known.outputTokens, this.#estimates.output());
    const isExact = inputTokens === known.inputTokens && outputTokens === known.outputTokens;
    const usage = isExact ? known : { ...known, inputTokens, outputTokens, estimated: true };
    if (!prices || (this.#isCurrent && usage.cost !== undefined)) return usage;
    return { ...usage, cost: Math.max(usage.cost ?? 0, costOf(usage, prices)) };
  }
}

function costOf(usage: Usage, prices: NonNullable<Model["prices"]>): number {
  const { inputTokens, outputTokens, cachedInputTokens = 0, cacheWriteTokens = 0 } = usage;
  const { input, output, cachedInput = input, cacheWrite = input } = prices;
  const plainTokens = Math.max(0, inputTokens - cachedInputTokens - cacheWriteTokens);
  return (
    (plainTokens * input + cachedInputTokens * cachedInput + cacheWriteTokens * cacheWrite + outputTokens * output) /
    1e6
  );
}
