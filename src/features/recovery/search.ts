// Finds the items that a provider refuses. A few likely guesses come first. If none is right, every item is left out
// and then put back by bisection. The search is saved in the log after each request, so a later turn can continue it.

import type { Omission } from "../../kernel/events/schema.ts";
import { currentIndex } from "../../kernel/log/window.ts";
import { ModelError } from "../../models/model.ts";
import { earlierTurns, except, fieldsOf, filesOf, type Item, newEntries, reasoningOf, textsOf } from "./items.ts";
import type { Outcome, Trials } from "./trials.ts";

/** How many different numbers of old files are tried, to make room for new files. */
const MAX_FILE_GUESSES = 5;

/** Asks for the reply without `items` as well. If the model answers, saves the items as causes and returns true. */
export async function guess(trials: Trials, items: Item[], { code: cause }: ModelError): Promise<boolean> {
  const guessed = except(items, trials.omitted).map((item) => ({ ...item, cause }));
  if (guessed.length === 0 || trials.ownFiles(guessed).length > 0) return false;
  const outcome = await trials.untilConclusive(cause, () => trials.ask([...trials.omitted, ...guessed]));
  if (outcome !== "answered") return false;
  trials.save({ causes: [...trials.omissions.causes, ...guessed.map((omission) => trials.asCause(omission))] });
  return true;
}

/** Tries without the fields that turnlog has added: first those that the error names, and then all of them. */
export async function guessFields(trials: Trials, error: ModelError): Promise<boolean> {
  const fields = await fieldsOf(trials.attempt);
  const named = fields.filter(({ name = "" }) => error.detail?.includes(name));
  if (await guess(trials, named, error)) return true;
  return named.length < fields.length && !error.blamesReasoning && guess(trials, fields, error);
}

/**
 * Providers limit the images and pages of a whole request, so the oldest files may have to make room for the new ones.
 * Returns the lists of old files to try without, from one file up to as many files as are new.
 */
function oldestFileGuesses({ window, omitted }: Trials): Item[][] {
  const files = filesOf(window.entries);
  const sent = except(files, omitted);
  const newCount = Math.max(1, except(filesOf(newEntries(window)), omitted).length);
  // If the oldest file is out already, the request was at the limit, and each new file needs an old one's place.
  const isAtLimit = sent[0] !== files[0];
  const length = isAtLimit ? 1 : Math.min(newCount, MAX_FILE_GUESSES);
  return Array.from({ length }, (_, index) => sent.slice(0, Math.ceil((newCount * (index + 1)) / length)));
}

/**
 * Looks for the cause of `error`. `omissions` means that items have been left out, and that the caller still has to ask
 * for the reply. `nothing` means that the request fails even without everything that can be left out.
 */
export async function startSearch(trials: Trials, error: ModelError): Promise<"answered" | "omissions" | "nothing"> {
  const { window } = trials;
  const { entries } = window;
  // Some providers insist on the reasoning of the running turn, and others refuse it once anything before it has
  // changed.
  const [allReasoning, earlierReasoning] = [reasoningOf(entries), reasoningOf(earlierTurns(window))];
  const ownReasoning = except(allReasoning, earlierReasoning);

  // Guesses are made only where the provider rejects a request before reading it, because then a wrong guess is free.
  if (error.refused && !error.retryable && !error.filtered) {
    const guesses = [allReasoning, ownReasoning.length > 0 ? earlierReasoning : [], ...oldestFileGuesses(trials)];
    for (const items of guesses) if (await guess(trials, items, error)) return "answered";
  }

  const inTurn = entries.slice(currentIndex(entries) + 1);
  const ownReplies = textsOf(inTurn.filter(({ message }) => message.role === "assistant"));
  const texts = textsOf([...earlierTurns(window), ...inTurn]);
  const files = filesOf(entries);
  const fields = await fieldsOf(trials.attempt);
  const candidates = [[...fields, ...earlierReasoning, ...files, ...except(texts, ownReplies)]];
  if (ownReplies.length > 0) candidates.push([...fields, ...earlierReasoning, ...ownReasoning, ...files, ...texts]);

  for (const items of candidates) {
    const added = except(items, trials.omitted).map((item) => ({ ...item, cause: error.code }));
    // `guessFields` has already tried the fields alone, unless the error is retryable.
    const isWorthTrying = added.some(({ part }) => part !== "field" || error.retryable);
    if (!isWorthTrying || !trials.hasRequestsLeft) continue;
    const smallest = await trials.untilConclusive(error.code, () => trials.probe([...trials.omitted, ...added]));
    if (smallest instanceof ModelError) continue;
    // The refusal may have been random, or an outage may just have ended, so the full request gets one more try.
    if ((await trials.untilConclusive(error.code, () => trials.ask(trials.omitted))) === "answered") return "answered";
    trials.save({ suspects: [...trials.omissions.suspects, ...added], failing: added.length });
    return (await continueSearch(trials, firstBatchSizes(trials, added))) ? "answered" : "omissions";
  }
  return "nothing";
}

/**
 * How many suspects to put back before bisecting: the texts that are new since the last reply, then all other texts.
 */
function firstBatchSizes({ window }: Trials, suspects: Omission[]): number[] {
  const newIds = new Set(newEntries(window).map(({ id }) => id));
  const texts = suspects.filter(({ part }) => part === "text");
  const newTexts = texts.filter(({ id }) => newIds.has(id)).length;
  return suspects.some(({ part }) => part === "file") ? [newTexts, texts.length - newTexts] : [newTexts];
}

/**
 * Puts suspects back in batches, until none is left or the step has used up its requests. Returns whether the model
 * answered. `batchSizes` are tried first, and after them the failing suspects are halved.
 */
export async function continueSearch(trials: Trials, batchSizes: number[] = []): Promise<boolean> {
  /** Whether the latest request put back only the suspect next to a known cause. */
  let triedNeighbour = false;
  for (;;) {
    const { causes, suspects, failing } = trials.omissions;
    const last = suspects.at(-1);
    if (!last) return false;
    if (failing === 1) {
      trials.save({ causes: [...causes, trials.asCause(last)], suspects: suspects.length - 1, failing: 0 });
      // Causes are often adjacent, as when a server accepts no image at all.
      batchSizes = triedNeighbour ? [1] : [suspects.length, 1];
      continue;
    }
    if (!trials.hasRequestsLeft) return failing > 0 && failing < suspects.length && answerWithoutFailing(trials);
    const size = batchSizes.shift();
    if (size !== undefined && (size === 0 || (failing > 0 && size >= failing))) continue;
    const count = Math.min(size ?? (failing >> 1 || suspects.length), suspects.length);
    const without = [...causes, ...suspects.slice(0, -count)];
    const isLast = count === suspects.length;
    const trial = (): Promise<Outcome> => (isLast ? trials.ask(without) : trials.probe(without));
    const outcome = await trials.untilConclusive(last.cause, trial);
    triedNeighbour = size === 1 && causes.length > 0;
    if (outcome instanceof ModelError) {
      trials.save({ failing: count });
      if (count < suspects.length) batchSizes = [];
    } else trials.save({ suspects: suspects.length - count, failing: Math.max(0, failing - count) });
    if (outcome === "answered") return true;
  }
}

/** Asks for the reply without only the failing suspects, because all the other suspects may be harmless. */
async function answerWithoutFailing(trials: Trials): Promise<boolean> {
  const { causes, suspects, failing } = trials.omissions;
  const remaining = suspects.slice(-failing);
  if ((await trials.ask([...causes, ...remaining])) !== "answered") return false;
  trials.save({ suspects: remaining });
  return true;
}
