// Trying omissions again. None is final, so a wrong guess costs little.

import type { Cause, Omission } from "../../kernel/events/schema.ts";
import { ModelError } from "../../models/model.ts";
import { except, reasoningOf, stillIn } from "./items.ts";
import type { Outcome, Trials } from "./trials.ts";

/** Forgets the omissions whose messages have left the window. */
export function forgetPruned(trials: Trials): void {
  const { causes, suspects, failing } = trials.omissions;
  const { window } = trials.attempt.turn.log.state;
  const kept = { causes: stillIn(window, causes), suspects: stillIn(window, suspects) };
  if (kept.causes.length < causes.length) trials.save({ causes: kept.causes });
  if (kept.suspects.length < suspects.length) {
    const isWhole = stillIn(window, suspects.slice(suspects.length - failing)).length === failing;
    trials.save({ suspects: kept.suspects, failing: isWhole ? failing : 0 });
  }
}

function dueCauses({ omissions, turnNumber }: Trials): Cause[] {
  return omissions.causes.filter(({ retryTurn }) => retryTurn <= turnNumber);
}

/** Asks for the reply with all suspects and all causes that are due put back. It says whether the reply came. */
export async function retryTogether(trials: Trials): Promise<boolean> {
  const { causes, suspects, failing } = trials.omissions;
  const due = dueCauses(trials);
  const [first] = [...due, ...suspects];
  if (!first || !trials.hasRoom) return false;
  const staying = except(causes, due);
  const { outcome, added } = await putBack(trials, first, staying, (without) => trials.ask(without));
  if (outcome === "answered") trials.save({ causes: [...staying, ...added], suspects: 0, failing: 0 });
  else if (due.length === 0) trials.save({ failing: failing || suspects.length });
  else if (due.length === 1 && suspects.length === 0) postpone(trials, first);
  return outcome === "answered";
}

/** Tries each cause that is due by itself, because one that is still refused must not keep another out. */
export async function retryEach(trials: Trials): Promise<boolean> {
  for (const cause of dueCauses(trials).sort((a, b) => a.retryTurn - b.retryTurn)) {
    if (!trials.hasRoom) break;
    const others = except(trials.omitted, [cause]);
    const { outcome, added } = await putBack(trials, cause, others, (without) => trials.probe(without));
    if (outcome === "answered") return true;
    if (outcome === "passed") trials.save({ causes: [...except(trials.omissions.causes, [cause]), ...added] });
    else postpone(trials, cause);
  }
  return false;
}

/** The wait doubles each time: one turn, then 2, 4, 8 and so on. */
function postpone(trials: Trials, item: Omission): void {
  const { turnNumber, omissions } = trials;
  const others = new Set(except(omissions.causes, [item]));
  const later = (cause: Cause): Cause => ({ ...cause, retryTurn: 2 * turnNumber - cause.sinceTurn + 1 });
  trials.save({ causes: omissions.causes.map((cause) => (others.has(cause) ? cause : later(cause))) });
}

/**
 * Makes a trial without `others`. Reasoning that was signed while `item` was left out may not be valid once it is back.
 * If the provider says so, that reasoning gives way, and is `added` to the causes.
 */
async function putBack(
  trials: Trials,
  item: Omission,
  others: Omission[],
  trial: (without: Omission[]) => Promise<Outcome>,
): Promise<{ outcome: Outcome; added: Cause[] }> {
  const outcome = await trials.decide(item.cause, () => trial(others));
  if (!(outcome instanceof ModelError && outcome.blamesReasoning) || item.part === "reasoning")
    return { outcome, added: [] };
  const reasoning = except(reasoningOf(trials.window.entries), others);
  const added = reasoning.map((signed) => trials.asCause({ ...signed, cause: outcome.code }));
  if (added.length === 0) return { outcome, added };
  return { outcome: await trials.decide(item.cause, () => trial([...others, ...added])), added };
}
