// Keeping the window within the model's context, and within its memory.

import type { Definition } from "../definition/definition.ts";
import type { Desc, EventDesc, SeqRange } from "../events/schema.ts";
import type { Entry } from "../log/entry.ts";
import { type PrunePlan, planPruning } from "../log/pruning.ts";
import { messagesOf, type Window, windowChars } from "../log/window.ts";

/** What stands for the messages that have left the window, and which of them it does not cover. */
export type Summarized = Pick<Desc<"ContextPruned">, "summary" | "unsummarized">;

/** The provider's last report, plus an estimate of what is new since. Its cost is in what is new. */
function countTokens(agent: Definition, window: Window, fixedTokens: number): number {
  const { counted, entries } = window;
  if (!counted) return estimateAll(agent, window, fixedTokens);
  const fresh = entries.slice(entries.findLastIndex(({ seq }) => seq <= counted.seq) + 1);
  const known = counted.tokens - counted.fixedTokens + fixedTokens;
  return Math.max(
    1,
    fresh.reduce((sum, { message }) => sum + agent.tokensOf(message), known),
  );
}

export function estimateAll(agent: Definition, window: Window, fixedTokens: number): number {
  return messagesOf(window).reduce((sum, message) => sum + agent.tokensOf(message), fixedTokens);
}

/** The request's size, and a plan if it is over `budget` and anything can go. */
export function measure(
  agent: Definition,
  window: Window,
  fixedTokens: number,
  budget: number,
): { tokens: number; plan?: PrunePlan } {
  const chars = windowChars(window);
  const tokens = countTokens(agent, window, fixedTokens);
  const limit = { tokens: budget, chars: agent.limits.maxWindowChars };
  if (tokens <= limit.tokens && chars <= limit.chars) return { tokens };
  // The provider's count tells how far off the estimates are.
  const scale = tokens / Math.max(1, estimateAll(agent, window, fixedTokens));
  const plan = planPruning(window.entries, { tokens, chars }, limit, (message) => scale * agent.tokensOf(message));
  return plan.pruned.length + plan.leaving.length > 0 ? { tokens, plan } : { tokens };
}

/** The events that carry out a plan for a request of `tokens`. */
export function prunedEvents(tokens: number, plan: PrunePlan, summarized: Summarized): EventDesc[] {
  const { pruned, beforeSeq, tokens: prunedTokenCount } = plan;
  return [...pruned, { type: "ContextPruned", originTokenCount: tokens, prunedTokenCount, beforeSeq, ...summarized }];
}

/** For a turn in which no request passed, and so nothing was pruned: what keeps the window within its memory. */
export function boundWindow(agent: Definition, window: Window): EventDesc[] {
  if (windowChars(window) <= agent.limits.maxWindowChars) return [];
  const { tokens, plan } = measure(agent, window, window.counted?.fixedTokens ?? 0, Infinity);
  if (!plan) return [];
  if (plan.leaving.length === 0) return prunedEvents(tokens, plan, {});
  // No model is asked here, so the next summary covers what leaves.
  const unsummarized = agent.summarize && [...(window.unsummarized ?? []), rangeOf(plan.leaving)];
  return prunedEvents(tokens, plan, { summary: window.summary?.text, unsummarized });
}

export function rangeOf(entries: readonly Entry[]): SeqRange {
  return entries.reduce<SeqRange>(([from, to], { seq }) => [Math.min(from, seq), Math.max(to, seq)], [Infinity, 0]);
}
