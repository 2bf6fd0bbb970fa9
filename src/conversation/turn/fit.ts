// Keeping the window within the model's context, and within its memory.

import type { Definition } from "../../definition/definition.ts";
import { createEvent } from "../../events/event.ts";
import type { Desc, EventDesc } from "../../events/schema.ts";
import type { Placed } from "../../log/log.ts";
import { type PrunePlan, planPruning } from "../../log/pruning.ts";
import { applyToWindow, messagesOf, type Window, windowChars } from "../../log/window.ts";

/** The window as one request is to have it. What it lacks leaves for good only if that request passes. */
export class Fitted {
  readonly window: Window;
  readonly events: Placed[] = [];
  /** What only this request lacks. */
  readonly without: Desc<"Pruned">[] = [];
  /** The size of the request. */
  tokens = 0;
  #isCopy = false;

  constructor(window: Window) {
    this.window = { ...window };
  }

  /** Unless `isStored`, the change holds for this request only. */
  change(desc: EventDesc | undefined, isStored = true): void {
    if (!desc) return;
    if (!this.#isCopy) this.window.entries = [...this.window.entries];
    this.#isCopy = true;
    // It will stand after all that is stored.
    const event = { seq: Number.MAX_SAFE_INTEGER, ...createEvent(desc) };
    applyToWindow(this.window, event);
    if (isStored) this.events.push({ desc, id: event.id });
    else if (desc.type === "Pruned") this.without.push(desc);
  }
}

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

/** The events that carry out a plan for a request of `tokens`. */
export function prunedEvents(tokens: number, plan: PrunePlan, summary?: string): EventDesc[] {
  const { pruned, beforeSeq, tokens: prunedTokenCount } = plan;
  return [...pruned, { type: "ContextPruned", originTokenCount: tokens, prunedTokenCount, beforeSeq, summary }];
}

/** For a turn in which no request passed, and so nothing was pruned: what keeps the window within its memory. */
export function boundWindow(agent: Definition, window: Window): EventDesc[] {
  if (windowChars(window) <= agent.limits.maxWindowChars) return [];
  const { tokens, plan } = measure(agent, window, window.counted?.fixedTokens ?? 0, Infinity);
  return plan ? prunedEvents(tokens, plan) : [];
}
