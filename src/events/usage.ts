import type { Usage } from "./values.ts";

export const NO_USAGE: Usage = { inputTokens: 0, outputTokens: 0 };

/** The sum of two reports. It is `estimated` if either is, and names the later model. */
export function addUsage(total: Usage, more: Usage | undefined): Usage {
  if (!more) return total;
  const sum: Usage = { ...total, ...more };
  for (const key of ["inputTokens", "outputTokens", "cachedInputTokens", "reasoningTokens"] as const) {
    if (total[key] !== undefined) sum[key] = total[key] + (more[key] ?? 0);
  }
  if (total.estimated) sum.estimated = true;
  return sum;
}
