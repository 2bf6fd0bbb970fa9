// Measures the window against the model's token budget and against the limit on its size in memory.

import type { Definition } from "../definition/definition.ts";
import type { Desc, EventDesc, SeqRange } from "../events/schema.ts";
import type { Entry } from "../log/entry.ts";
import { type PrunePlan, planPruning } from "../log/pruning.ts";
import { messagesOf, type Window, windowChars } from "../log/window.ts";

/** The summary of the messages that have left the window, and the ranges of messages that it does not cover. */
export type Summarized = Pick<Desc<"ContextPruned">, "summary" | "unsummarized">;

/**
 * The provider's last token count, plus an estimate of the newer messages. The work grows only with the newer messages.
 */
function countTokens(agent: Definition, window: Window, fixedTokens: number): number {
  const { counted, entries } = window;
  if (!counted) return estimateAll(agent, window, fixedTokens);
  const newEntries = entries.slice(entries.findLastIndex(({ seq }) => seq <= counted.seq) + 1);
  const known = counted.tokens - counted.fixedTokens + fixedTokens;
  return Math.max(
    1,
    newEntries.reduce((sum, { message }) => sum + agent.tokensOf(message), known),
  );
}

/** An estimate of the whole request, which ignores the provider's last count. */
export function estimateAll(agent: Definition, window: Window, fixedTokens: number): number {
  return messagesOf(window).reduce((sum, message) => sum + agent.tokensOf(message), fixedTokens);
}

/** The request's size, and a pruning plan if the request is too large and something can be pruned. */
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
  // The provider's count shows how far off the estimates are, so each message's estimate is scaled to match it.
  const scale = tokens / Math.max(1, estimateAll(agent, window, fixedTokens));
  const plan = planPruning(window.entries, { tokens, chars }, limit, (message) => scale * agent.tokensOf(message));
  return plan.pruned.length + plan.leaving.length > 0 ? { tokens, plan } : { tokens };
}

/** The events that carry out `plan`. `tokens` is the request's size before pruning. */
export function prunedEvents(tokens: number, plan: PrunePlan, summarized: Summarized): EventDesc[] {
  const { pruned, beforeSeq, tokens: prunedTokenCount } = plan;
  return [...pruned, { type: "ContextPruned", originTokenCount: tokens, prunedTokenCount, beforeSeq, ...summarized }];
}

/**
 * The events that keep the window under `maxWindowChars` at the end of a turn with no reply. Pruning is normally stored
 * with a reply, so without these events a series of failed turns would grow the window without limit.
 */
export function boundWindow(agent: Definition, window: Window): EventDesc[] {
  if (windowChars(window) <= agent.limits.maxWindowChars) return [];
  const { tokens, plan } = measure(agent, window, window.counted?.fixedTokens ?? 0, Infinity);
  if (!plan) return [];
  if (plan.leaving.length === 0) return prunedEvents(tokens, plan, {});
  // No model is asked here, so the messages that leave are noted for the next summary.
  const unsummarized = agent.summarize && [...(window.unsummarized ?? []), rangeOf(plan.leaving)];
  return prunedEvents(tokens, plan, { summary: window.summary?.text, unsummarized });
}

/** The lowest and the highest `seq` of `entries`. */
export function rangeOf(entries: readonly Entry[]): SeqRange {
  return entries.reduce<SeqRange>(([from, to], { seq }) => [Math.min(from, seq), Math.max(to, seq)], [Infinity, 0]);
}
