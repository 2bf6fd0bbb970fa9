// Fitting the window to one request: counting it, pruning it and summarizing what leaves.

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

/** The window as one request is to have it. What pruning takes off it leaves for good only if that request passes. */
export class Fitted {
  readonly window: Window;
  /** The changes, to be stored with the reply. */
  readonly events: PlacedEvent[] = [];
  /** The size of the request. */
  tokens = 0;

  constructor(window: Window) {
    this.window = { ...window };
  }

  change(desc: EventDesc): void {
    if (this.events.length === 0) this.window.entries = [...this.window.entries];
    // The event will stand after all that is stored.
    const event = { seq: Number.MAX_SAFE_INTEGER, ...createEvent(desc) };
    applyToWindow(this.window, event);
    this.events.push({ desc, id: event.id });
  }
}

/** Counts the next request, and prunes it to `budget` if need be. */
export async function fit(
  turn: Turn,
  phase: Phase,
  setup: Setup,
  { budget, maxOutputTokens }: { budget: number; maxOutputTokens: number },
): Promise<Fitted> {
  const { agent, log } = turn;
  const { fixedTokens } = setup;
  const facts = changedFacts(setup, log.state.window);
  if (facts) turn.append(facts);
  const fitted = new Fitted(log.state.window);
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
  // The facts may have gone with the message that they had joined.
  const lost = changedFacts(setup, fitted.window);
  if (lost) fitted.change({ ...lost, apart: true });
  return fitted;
}

/** Prunes as was planned for a request that failed, so that its summary is not paid for again. */
function reusePlan(
  agent: Definition,
  fitted: Fitted,
  steps: Desc<"PruningPlanned">["steps"],
  { tokens, fixedTokens }: { tokens: number; fixedTokens: number },
): void {
  const scale = tokens / Math.max(1, estimateAll(agent, fitted.window, fixedTokens));
  const planned = new Fitted(fitted.window);
  for (const step of steps) planned.change(step);
  // Messages may have been added since, so the plan's own counts are out of date.
  const counts = {
    originTokenCount: tokens,
    prunedTokenCount: Math.max(1, Math.round(scale * estimateAll(agent, planned.window, fixedTokens))),
  };
  for (const step of steps) fitted.change(step.type === "ContextPruned" ? { ...step, ...counts } : step);
}

/** Carries out `plan`, and says whether a new summary was written for it. */
async function prune(turn: Turn, phase: Phase, fitted: Fitted, plan: PrunePlan, budget: number): Promise<boolean> {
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
