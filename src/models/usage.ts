import type { Usage } from "../events/values.ts";

/** What is known of one request. The estimates are made only if they are needed. */
interface Spending {
  model: string;
  reported: Usage | undefined;
  /** The report covers the whole reply: the reply came to its end, or nothing has streamed since the report. */
  isCurrent: boolean;
  estimateInput(): number;
  estimateOutput(): number;
}

/** A request's usage. What the provider did not report, or not yet, is estimated and marked. */
export function usageOf({ model, reported, isCurrent, estimateInput, estimateOutput }: Spending): Usage {
  const known = { inputTokens: 0, outputTokens: 0, model, ...reported };
  const inputTokens = known.inputTokens || estimateInput() || 1;
  const outputTokens = (isCurrent && known.outputTokens) || Math.max(known.outputTokens, estimateOutput());
  const isExact = inputTokens === known.inputTokens && outputTokens === known.outputTokens;
  return isExact ? known : { ...known, inputTokens, outputTokens, estimated: true };
}
