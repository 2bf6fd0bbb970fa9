// Finding what a provider refuses. A few guesses come first. If none is right, everything is left out, and put back by
// halves. The state of that search is in the log after each request, so a later turn goes on from where one stopped.

import type { Omission } from "../../kernel/events/schema.ts";
import { currentIndex } from "../../kernel/log/window.ts";
import { ModelError } from "../../models/model.ts";
import { earlierTurns, except, fieldsOf, filesOf, type Item, reasoningOf, textsOf } from "./items.ts";
import type { Trials } from "./trials.ts";

/** Asks for the reply without `items` as well, and keeps them out if it comes. It says whether it did. */
export async function guess(trials: Trials, items: Item[], { code: cause }: ModelError): Promise<boolean> {
  const guessed = except(items, trials.omitted).map((item) => ({ ...item, cause }));
  if (guessed.length === 0 || trials.ownFiles(guessed).length > 0 || !trials.hasRoom) return false;
  if ((await trials.decide(cause, () => trials.ask([...trials.omitted, ...guessed]))) !== "answered") return false;
  trials.save({ causes: [...trials.omissions.causes, ...guessed.map((omission) => trials.asCause(omission))] });
  return true;
}

/** Guesses at the fields that turnlog has added: at those that the error names or, if it names none, at all of them. */
export async function guessFields(trials: Trials, error: ModelError): Promise<boolean> {
  const fields = fieldsOf(trials.attempt, await trials.attempt.turn.runtime.cacheKey);
  const named = fields.filter(({ name = "" }) => error.detail?.includes(name));
  if (await guess(trials, named, error)) return true;
  return named.length < fields.length && !error.blamesReasoning && guess(trials, fields, error);
}

/** Looks for the cause of `error`. With `omissions`, the reply is still to be asked for, without what has been found. */
export async function startSearch(trials: Trials, error: ModelError): Promise<"answered" | "omissions" | "nothing"> {
  const { window } = trials;
  const { entries } = window;
  const files = filesOf(entries);
  // Some providers insist on the reasoning of the running turn, and others refuse it once anything before it has changed.
  const [allReasoning, earlierReasoning] = [reasoningOf(entries), reasoningOf(earlierTurns(window))];
  const ownReasoning = except(allReasoning, earlierReasoning);

  // A guess that is wrong is turned away, and so costs nothing. Limits on images and pages count the whole request.
  if (error.refused && !error.retryable && !error.filtered) {
    const guesses = [
      allReasoning,
      ownReasoning.length > 0 ? earlierReasoning : [],
      except(files, trials.omitted).slice(0, 1),
    ];
    for (const items of guesses) if (await guess(trials, items, error)) return "answered";
  }

  const inTurn = entries.slice(currentIndex(entries) + 1);
  const ownReplies = textsOf(inTurn.filter(({ message }) => message.role === "assistant"));
  const texts = textsOf([...earlierTurns(window), ...inTurn]);
  const fields = fieldsOf(trials.attempt, await trials.attempt.turn.runtime.cacheKey);
  const candidates = [[...fields, ...earlierReasoning, ...files, ...except(texts, ownReplies)]];
  if (ownReplies.length > 0) candidates.push([...fields, ...earlierReasoning, ...ownReasoning, ...files, ...texts]);

  for (const items of candidates) {
    const added = except(items, trials.omitted).map((item) => ({ ...item, cause: error.code }));
    // A field is to blame only for an error that `guessFields` has not been tried on.
    const isWorthTrying = added.some(({ part }) => part !== "field" || error.retryable);
    if (!isWorthTrying || !trials.hasRoom) continue;
    const barest = await trials.decide(error.code, () => trials.probe([...trials.omitted, ...added]));
    if (barest instanceof ModelError) continue;
    // The refusal may have been a stray one, or the end of an outage.
    if (barest === "answered" || (await trials.decide(error.code, () => trials.ask(trials.omitted))) === "answered")
      return "answered";
    trials.save({ suspects: [...trials.omissions.suspects, ...added], failing: added.length });
    return (await continueSearch(trials, firstSteps(trials, added))) ? "answered" : "omissions";
  }
  return "nothing";
}

/** How many suspects to put back at first: the texts that are new since the last reply, and then all other texts. */
function firstSteps({ window: { entries } }: Trials, suspects: Omission[]): number[] {
  const answered = entries.findLastIndex(({ message }) => message.role === "assistant");
  const newIds = new Set(entries.slice(Math.max(0, answered)).map(({ id }) => id));
  const texts = suspects.filter(({ part }) => part === "text");
  const newTexts = texts.filter(({ id }) => newIds.has(id)).length;
  return suspects.some(({ part }) => part === "file") ? [newTexts, texts.length - newTexts] : [newTexts];
}

/**
 * Puts suspects back until none is left or the turn has no requests to spare, and says whether the step is over.
 * `steps` are numbers of suspects to try before halving.
 */
export async function continueSearch(trials: Trials, steps: number[] = []): Promise<boolean> {
  /** The latest request put back only the neighbour of a cause. */
  let isInRun = false;
  for (;;) {
    const { causes, suspects, failing } = trials.omissions;
    const last = suspects.at(-1);
    if (!last) return false;
    if (failing === 1) {
      trials.save({ causes: [...causes, trials.asCause(last)], suspects: suspects.length - 1, failing: 0 });
      // Causes often stand in a row, as when a server takes no image at all.
      steps = isInRun ? [1] : [suspects.length, 1];
      continue;
    }
    if (!trials.hasRoom) return failing > 0 && failing < suspects.length && answerWithoutFailing(trials);
    const step = steps.shift();
    if (step !== undefined && (step === 0 || (failing > 0 && step >= failing))) continue;
    const count = Math.min(step ?? (failing >> 1 || suspects.length), suspects.length);
    const without = [...causes, ...suspects.slice(0, -count)];
    const isLast = count === suspects.length && trials.ownFiles(causes).length === 0;
    const outcome = await trials.decide(last.cause, () => (isLast ? trials.ask(without) : trials.probe(without)));
    isInRun = step === 1 && causes.length > 0;
    if (outcome instanceof ModelError) {
      trials.save({ failing: count });
      if (count < suspects.length) steps = [];
    } else if (outcome === "passed" || isLast) {
      trials.save({ suspects: suspects.length - count, failing: Math.max(0, failing - count) });
    }
    if (outcome === "answered") return true;
  }
}

/** The suspects before those that fail may all be innocent, so the reply is asked for with them first. */
async function answerWithoutFailing(trials: Trials): Promise<boolean> {
  const { causes, suspects, failing } = trials.omissions;
  const remaining = suspects.slice(-failing);
  if (trials.ownFiles(causes).length > 0 || (await trials.ask([...causes, ...remaining])) !== "answered") return false;
  trials.save({ suspects: remaining });
  return true;
}
