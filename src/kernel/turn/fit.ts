// Measures the window against the model's token budget and against the limit on its size in memory, and applies
// a pruning to a copy of the window.

import type { Definition } from "../definition/definition.ts";
import { createEvent } from "../events/event.ts";
import type { Desc, EventDesc, SeqRange } from "../events/schema.ts";
import type { Entry } from "../log/entry.ts";
import type { PlacedEvent } from "../log/log.ts";
import { type PrunePlan, planPruning } from "../log/pruning.ts";
import { applyToWindow, messagesOf, type Window, windowChars } from "../log/window.ts";

/** The summary of the messages that have left the window, and the ranges of messages that it does not cover. */
export type Summarized = Pick<Desc<"ContextPruned">, "summary" | "unsummarized">;

/** A copy of the window, pruned for one request. The pruning becomes permanent only if that request gets a reply. */
export class FittedWindow {
  readonly window: Window;
  /** The events that changed the copy. They are stored with the reply. */
  readonly events: PlacedEvent[] = [];
  /** The size of the request, in tokens. */
  tokens = 0;

  constructor(window: Window) {
    this.window = { ...window };
  }

  /** Applies an event to the copy, and keeps the event for the log. */
  change(desc: EventDesc): void {
    if (this.events.length === 0) this.window.entries = [...this.window.entries];
    // The event has no `seq` yet, but it will come after every stored event.
    const event = { seq: Number.MAX_SAFE_INTEGER, ...createEvent(desc) };
    applyToWindow(this.window, event);
    this.events.push({ desc, id: event.id });
  }
}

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
  const { pruned, beforeSeq, kept, tokens: prunedTokenCount } = plan;
  return [
    ...pruned,
    { type: "ContextPruned", originTokenCount: tokens, prunedTokenCount, beforeSeq, kept, ...summarized },
  ];
}

/**
 * The events that keep the window under `maxWindowChars` at the end of a turn with no reply. Pruning is normally stored
 * with a reply, so without these events a series of failed turns would grow the window without limit.
 */
export function boundWindow(agent: Definition, stored: Window): PlacedEvent[] {
  if (windowChars(stored) <= agent.limits.maxWindowChars) return [];
  const fitted = new FittedWindow(stored);
  const { window } = fitted;
  const fixedTokens = window.counted?.fixedTokens ?? 0;
  let { tokens, plan } = measure(agent, window, fixedTokens, Infinity);
  // Any other pruning would discard the planned one, whose summary has been paid for.
  if (plan && window.planned) {
    reusePlan(agent, fitted, window.planned, { tokens, fixedTokens });
    ({ tokens, plan } = measure(agent, window, fixedTokens, Infinity));
  }
  if (!plan) return fitted.events;
  // No model is asked here, so the messages that leave are noted for the next summary.
  const unsummarized = agent.summarize && [...(window.unsummarized ?? []), rangeOf(plan.leaving)];
  const summarized = plan.leaving.length > 0 ? { summary: window.summary?.text, unsummarized } : {};
  for (const desc of prunedEvents(tokens, plan, summarized)) fitted.change(desc);
  return fitted.events;
}

/** Repeats the pruning of an earlier request that failed, so that its summary is not paid for again. */
export function reusePlan(
  agent: Definition,
  fitted: FittedWindow,
  steps: Desc<"PruningPlanned">["steps"],
  { tokens, fixedTokens }: { tokens: number; fixedTokens: number },
): void {
  const scale = tokens / Math.max(1, estimateAll(agent, fitted.window, fixedTokens));
  const planned = new FittedWindow(fitted.window);
  for (const step of steps) planned.change(step);
  // Messages may have been added since, so the plan's own counts are out of date.
  const counts = {
    originTokenCount: tokens,
    prunedTokenCount: Math.max(1, Math.round(scale * estimateAll(agent, planned.window, fixedTokens))),
  };
  for (const step of steps) fitted.change(step.type === "ContextPruned" ? { ...step, ...counts } : step);
}

/** The lowest and the highest `seq` of `entries`. */
export function rangeOf(entries: readonly Entry[]): SeqRange {
  return entries.reduce<SeqRange>(([from, to], { seq }) => [Math.min(from, seq), Math.max(to, seq)], [Infinity, 0]);
}
