// Keeping a request within the model's context.

import { describeCause } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { cutWithMark } from "../../common/text.ts";
import type { Desc } from "../../events/schema.ts";
import { addUsage, NO_USAGE, type Usage } from "../../events/values.ts";
import type { PrunePlan } from "../../log/pruning.ts";
import { summaryMessage } from "../../log/window.ts";
import type { Phase } from "../phase.ts";
import type { Turn } from "./turn.ts";
import { measure, prunedEvents } from "./window-size.ts";

const SUMMARY_SHARE = 0.1;
const MAX_SUMMARY_TOKENS = 4_000;

/** Counts the request, prunes it if need be, and gives its size. */
export async function fitWindow(turn: Turn, phase: Phase, fixedTokens: number, budget: number): Promise<number> {
  const { tokens, plan } = measure(turn.agent, turn.log.state.window, fixedTokens, budget);
  turn.append({ type: "TokenCounted", tokenCount: tokens, budget, fixedTokens });
  if (!plan) return tokens;

  const { agent } = turn;
  const previous = turn.log.state.window.summary;
  const { summary, usage } = await summarize(turn, phase, plan, Math.min(budget * SUMMARY_SHARE, MAX_SUMMARY_TOKENS));
  const growth =
    summary === undefined
      ? 0
      : agent.tokensOf(summaryMessage(summary)) - (previous ? agent.tokensOf(previous.message) : 0);
  const prunedTokenCount = Math.max(1, plan.tokens + growth);
  turn.append(...prunedEvents(tokens, plan, { prunedTokenCount, summary, usage }));
  return prunedTokenCount;
}

async function summarize(
  turn: Turn,
  phase: Phase,
  { leaving }: PrunePlan,
  room: number,
): Promise<Pick<Desc<"ContextPruned">, "summary" | "usage">> {
  const { options, countTokens: count, limits } = turn.agent;
  const { summarize: write } = options;
  if (!write || leaving.length === 0) return {};
  const previous = turn.log.state.window.summary?.text;
  const maxTokens = Math.ceil(room);
  let usage: Usage | undefined;
  const onUsage = (more: Usage): void => {
    usage = addUsage(usage ?? NO_USAGE, more);
  };
  // A summary that is cut off has not reported what it read.
  const cutOff = (): Usage => {
    const inputTokens = leaving.reduce((sum, message) => sum + turn.agent.tokensOf(message), 0);
    return addUsage(usage ?? NO_USAGE, { inputTokens, outputTokens: 1, estimated: true });
  };
  await turn.commit();
  turn.request = { settle: () => ({ usage: cutOff() }) };
  try {
    const written = await phase.runApart(limits.hookTimeoutMs, async (context) => [
      await write({ messages: clone(leaving), previous, maxTokens, onUsage, context }),
    ]);
    if (!written) {
      usage = cutOff();
      throw new Error(`\`summarize\` did not finish within hookTimeoutMs (${limits.hookTimeoutMs} ms).`);
    }
    const [summary = ""] = written;
    if (summary.trim() === "") return { summary: previous, usage };
    return { summary: cutWithMark(summary, Math.floor((summary.length * maxTokens) / count(summary))), usage };
  } catch (error) {
    // Failing the turn would fail every later one too, for as long as the window is full.
    turn.life.check();
    turn.home.report("summary_failed", { turn: turn.id, cause: describeCause(error) });
    return { summary: previous, usage };
  } finally {
    turn.request = undefined;
  }
}
