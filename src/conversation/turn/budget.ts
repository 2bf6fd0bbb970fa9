// Keeping a request within the model's context.
import { describeCause, report } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { cutWithMark } from "../../common/text.ts";
import type { Definition } from "../../definition/definition.ts";
import type { Desc } from "../../events/schema.ts";
import type { Usage } from "../../events/values.ts";
import { addUsage, NO_USAGE } from "../../events/values.ts";
import { type PrunePlan, planPruning } from "../../log/pruning.ts";
import { messagesOf, summaryMessage, type Window } from "../../log/window.ts";
import type { Model, ModelSettings } from "../../models/model.ts";
import type { Phase } from "./phase.ts";
import type { Run } from "./run.ts";
import type { Setup } from "./setup.ts";

/** Room left for the reply when no `maxOutputTokens` is set. */
const REPLY_SHARE = 0.2;
const MAX_REPLY_TOKENS = 16_000;
const SUMMARY_SHARE = 0.1;
const MAX_SUMMARY_TOKENS = 4_000;

/** The tokens that a request may take. */
export function budgetOf({ contextWindow, settings }: Model, overrides: ModelSettings = {}): number {
  const reply =
    overrides.maxOutputTokens ?? settings?.maxOutputTokens ?? Math.min(contextWindow * REPLY_SHARE, MAX_REPLY_TOKENS);
  return Math.floor(contextWindow - Math.min(reply, contextWindow / 2));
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
  { agent, log }: Run,
  { fixedTokens }: Setup,
  budget: number,
): { tokens: number; plan?: PrunePlan } {
  const { window } = log.state;
  const tokens = countTokens(agent, window, fixedTokens);
  const limit = { tokens: budget, chars: agent.limits.maxWindowChars };
  if (tokens <= limit.tokens && window.chars <= limit.chars) return { tokens };
  // The provider's count tells how far off the estimates are.
  const scale = tokens / Math.max(1, estimateAll(agent, window, fixedTokens));
  const plan = planPruning(
    window.entries,
    { tokens, chars: window.chars },
    limit,
    (message) => scale * agent.tokensOf(message),
  );
  return plan.pruned.length + plan.leaving.length > 0 ? { tokens, plan } : { tokens };
}

/** Counts the request, prunes it if need be, and gives its size. */
export async function fitWindow(run: Run, phase: Phase, setup: Setup, budget: number): Promise<number> {
  const { tokens, plan } = measure(run, setup, budget);
  run.stage({ type: "TokenCounted", tokenCount: tokens, budget, fixedTokens: setup.fixedTokens });
  if (!plan) return tokens;

  const { agent } = run;
  const previous = run.log.state.window.summary;
  const { summary, usage } = await summarize(run, phase, plan, Math.min(budget * SUMMARY_SHARE, MAX_SUMMARY_TOKENS));
  const growth =
    summary === undefined
      ? 0
      : agent.tokensOf(summaryMessage(summary)) - (previous ? agent.tokensOf(previous.message) : 0);
  const prunedTokenCount = Math.max(1, plan.tokens + growth);
  for (const desc of plan.pruned) run.stage(desc);
  run.stage({
    type: "ContextPruned",
    originTokenCount: tokens,
    prunedTokenCount,
    beforeSeq: plan.beforeSeq,
    summary,
    usage,
  });
  return prunedTokenCount;
}

async function summarize(
  run: Run,
  phase: Phase,
  { leaving }: PrunePlan,
  room: number,
): Promise<Pick<Desc<"ContextPruned">, "summary" | "usage">> {
  const { options, countTokens: count } = run.agent;
  if (!options.summarize || leaving.length === 0) return {};
  const previous = run.log.state.window.summary?.text;
  const maxTokens = Math.ceil(room);
  let usage: Usage | undefined;
  const onUsage = (more: Usage): void => {
    usage = addUsage(usage ?? NO_USAGE, more);
  };
  await run.commit();
  try {
    const summary = await options.summarize({
      messages: clone(leaving),
      previous,
      maxTokens,
      onUsage,
      context: phase.context,
    });
    if (summary.trim() === "") return { summary: previous, usage };
    return { summary: cutWithMark(summary, Math.floor((summary.length * maxTokens) / count(summary))), usage };
  } catch (error) {
    // Failing the turn would fail every later one too, for as long as the window is full.
    run.check();
    report("summary_failed", {
      conversationId: run.runner.host.conversationId,
      turn: run.turnId,
      cause: describeCause(error),
    });
    return { summary: previous, usage };
  }
}
