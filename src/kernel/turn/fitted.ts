// Fits the window to one request: counts its tokens, prunes it, and summarizes the messages that leave.

import type { Definition } from "../definition/definition.ts";
import { createEvent } from "../events/event.ts";
import type { Desc, EventDesc } from "../events/schema.ts";
import { summaryMessage } from "../log/entry.ts";
import type { PlacedEvent } from "../log/log.ts";
import { type PrunePlan, planFilePruning } from "../log/pruning.ts";
import { applyToWindow, type Window } from "../log/window.ts";
import type { Phase } from "../phase/phase.ts";
import { estimateAll, measure, prunedEvents } from "./fit.ts";
import { changedFacts, type Setup } from "./setup.ts";
import { summarize } from "./summary.ts";
import type { Turn } from "./turn.ts";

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

/** Counts the next request, and prunes the window if the request exceeds `budget`. */
export async function fit(
  turn: Turn,
  phase: Phase,
  setup: Setup,
  { budget, maxOutputTokens }: { budget: number; maxOutputTokens: number },
): Promise<FittedWindow> {
  const { agent, log } = turn;
  const { fixedTokens } = setup;
  const facts = changedFacts(setup, log.state.window);
  if (facts) turn.append(facts);
  const fitted = new FittedWindow(log.state.window);
  const fileEvents = planFilePruning(fitted.window.entries, agent.limits.maxWindowFileBytes);
  for (const desc of fileEvents) fitted.change(desc);
  let { tokens, plan } = measure(agent, fitted.window, fixedTokens, budget);
  turn.append({ type: "TokenCounted", tokenCount: tokens, budget, fixedTokens, maxOutputTokens });
  fitted.window.counted = { seq: log.state.seq, tokens, fixedTokens };
  if (plan && fitted.window.planned) {
    reusePlan(agent, fitted, fitted.window.planned, { tokens, fixedTokens });
    ({ tokens, plan } = measure(agent, fitted.window, fixedTokens, budget));
  }
  fitted.tokens = tokens;
  if (plan && (await prune(turn, phase, fitted, plan, budget))) {
    const steps = fitted.events
      .slice(fileEvents.length)
      .flatMap(({ desc }) => (desc.type === "Pruned" || desc.type === "ContextPruned" ? desc : []));
    turn.append({ type: "PruningPlanned", steps });
  }
  // Pruning may have removed the message that the latest facts were added to.
  const prunedFacts = changedFacts(setup, fitted.window);
  if (prunedFacts) fitted.change({ ...prunedFacts, apart: true });
  return fitted;
}

/** Repeats the pruning of an earlier request that failed, so that its summary is not paid for again. */
function reusePlan(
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

/** Carries out `plan`, and returns whether a new summary was written for it. */
async function prune(
  turn: Turn,
  phase: Phase,
  fitted: FittedWindow,
  plan: PrunePlan,
  budget: number,
): Promise<boolean> {
  const { agent } = turn;
  const { tokens, window } = fitted;
  const { isNew, ...summarized } = await summarize(turn, phase, window, plan.leaving, budget);
  const summaryTokens = (text: string | undefined): number =>
    text === undefined ? 0 : agent.tokensOf(summaryMessage(text));
  const growth = isNew ? summaryTokens(summarized.summary) - summaryTokens(window.summary?.text) : 0;
  fitted.tokens = Math.max(1, plan.tokens + growth);
  for (const desc of prunedEvents(tokens, { ...plan, tokens: fitted.tokens }, summarized)) fitted.change(desc);
  return isNew;
}
