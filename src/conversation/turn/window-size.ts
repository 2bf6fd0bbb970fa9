// Measuring the window against its bounds.
import type { Definition } from "../../definition/definition.ts";
import type { Desc, EventDesc } from "../../events/schema.ts";
import { type PrunePlan, planPruning } from "../../log/pruning.ts";
import { messagesOf, type Window, windowChars } from "../../log/window.ts";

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

function estimateAll(agent: Definition, window: Window, fixedTokens: number): number {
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

export function prunedEvents(tokens: number, plan: PrunePlan, more: Partial<Desc<"ContextPruned">> = {}): EventDesc[] {
  const { pruned, beforeSeq, tokens: prunedTokenCount } = plan;
  return [...pruned, { type: "ContextPruned", originTokenCount: tokens, prunedTokenCount, beforeSeq, ...more }];
}

/** For a turn that asked no model, and so may have pruned nothing: what keeps the window within its memory. */
export function boundWindow(agent: Definition, window: Window): EventDesc[] {
  if (windowChars(window) <= agent.limits.maxWindowChars) return [];
  const { tokens, plan } = measure(agent, window, window.counted?.fixedTokens ?? 0, Infinity);
  return plan ? prunedEvents(tokens, plan) : [];
}
