// Puts omitted items back into a request, to learn whether the provider accepts them now.

import type { Cause, Omission } from "../../kernel/events/schema.ts";
import { ModelError } from "../../models/model.ts";
import { except, reasoningOf, stillIn } from "./items.ts";
import { isRefusal, type Outcome, type Trials } from "./trials.ts";

/** Retries stop after this many requests, so that the step has enough left to find the cause of a new refusal. */
const MAX_RETRY_REQUESTS = 6;

/** Forgets the omissions whose messages have left the window. */
export function forgetPruned(trials: Trials): void {
  const { causes, suspects, failing } = trials.omissions;
  const { window } = trials.attempt.turn.log.state;
  const kept = { causes: stillIn(window, causes), suspects: stillIn(window, suspects) };
  if (kept.causes.length < causes.length) trials.save({ causes: kept.causes });
  if (kept.suspects.length < suspects.length) {
    const hasAllFailing = stillIn(window, suspects.slice(suspects.length - failing)).length === failing;
    trials.save({ suspects: kept.suspects, failing: hasAllFailing ? failing : 0 });
  }
}

function dueCauses({ omissions, turnNumber }: Trials): Cause[] {
  return omissions.causes.filter(({ retryTurn }) => retryTurn <= turnNumber);
}

/** Asks for the reply with all suspects and all due causes put back. Returns whether the model answered. */
export async function retryTogether(trials: Trials): Promise<boolean> {
  const { causes, suspects, failing } = trials.omissions;
  const due = dueCauses(trials);
  const [first] = [...due, ...suspects];
  if (!first || trials.requestCount >= MAX_RETRY_REQUESTS) return false;
  const notDue = except(causes, due);
  const { outcome, added } = await putBack(trials, first, notDue, (without) => trials.ask(without));
  if (!(outcome instanceof ModelError)) {
    trials.save({ causes: [...notDue, ...added], suspects: 0, failing: 0 });
    return true;
  }
  if (due.length === 0 && isRefusal(outcome, first.cause)) trials.save({ failing: failing || suspects.length });
  if (due.length === 1 && suspects.length === 0) postpone(trials, first);
  return false;
}

/**
 * Tries each due cause separately, so that a cause which is still refused does not keep another out. Any failure counts
 * against the cause, because a provider that once rejected an item may now hang on it or drop the connection.
 */
export async function retryEach(trials: Trials): Promise<void> {
  for (const cause of dueCauses(trials).sort((a, b) => a.retryTurn - b.retryTurn)) {
    if (trials.requestCount >= MAX_RETRY_REQUESTS) return;
    const others = except(trials.omitted, [cause]);
    const { outcome, added } = await putBack(trials, cause, others, (without) => trials.probe(without));
    if (!(outcome instanceof ModelError)) {
      trials.save({ causes: [...except(trials.omissions.causes, [cause]), ...added] });
      continue;
    }
    postpone(trials, cause);
    // The provider may be down, and then more retries would only delay the turn.
    if (!isRefusal(outcome, cause.cause)) return;
  }
}

/** Schedules the next retry of `item`. The wait doubles each time: 1 turn, then 2, 4, 8 and so on. */
function postpone(trials: Trials, item: Omission): void {
  const { turnNumber, omissions } = trials;
  const others = new Set(except(omissions.causes, [item]));
  const postponed = (cause: Cause): Cause => ({ ...cause, retryTurn: 2 * turnNumber - cause.sinceTurn + 1 });
  trials.save({ causes: omissions.causes.map((cause) => (others.has(cause) ? cause : postponed(cause))) });
}

/**
 * Makes a trial that has `item` and lacks `others`. Reasoning that was signed while `item` was left out may be invalid
 * once `item` is back. If the provider says so, the trial is repeated without that reasoning, which is returned as
 * `added`.
 */
async function putBack(
  trials: Trials,
  item: Omission,
  others: Omission[],
  trial: (without: Omission[]) => Promise<Outcome>,
): Promise<{ outcome: Outcome; added: Cause[] }> {
  const outcome = await trial(others);
  if (!(outcome instanceof ModelError && outcome.blamesReasoning) || item.part === "reasoning")
    return { outcome, added: [] };
  const reasoning = except(reasoningOf(trials.window.entries), others);
  const added = reasoning.map((signed) => trials.asCause({ ...signed, cause: outcome.code }));
  if (added.length === 0) return { outcome, added };
  return { outcome: await trial([...others, ...added]), added };
}
