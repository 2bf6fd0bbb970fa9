// Fits the window to one request: counts its tokens, prunes it, and summarizes the messages that leave.

import { summaryMessage } from "../log/entry.ts";
import { planRepeats } from "../log/keeping.ts";
import { type PrunePlan, planFilePruning } from "../log/pruning.ts";
import type { Phase } from "../phase/phase.ts";
import { FittedWindow, measure, prunedEvents, reusePlan } from "./fit.ts";
import { changedFacts, type Setup } from "./setup.ts";
import { summarize } from "./summary.ts";
import type { Turn } from "./turn.ts";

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
  // A pruning may remove the earlier copy of a repeated result, so it keeps the newer copy instead.
  const repeats = plan ? [] : planRepeats(fitted.window.entries);
  for (const desc of repeats) fitted.change(desc);
  if (repeats.length > 0) ({ tokens } = measure(agent, fitted.window, fixedTokens, Infinity));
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
