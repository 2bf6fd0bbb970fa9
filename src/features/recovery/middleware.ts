// When a provider refuses a request, the cause may be in the history: a stale signature, a broken file, or a text that
// the provider's filter blocks. That item would fail every later turn, so this middleware finds it and leaves it out.
// An omission is never final and never silent: later turns retry it, and each reply lists the items that it lacked.

import type { Phase } from "../../kernel/phase/phase.ts";
import type { ReplyAttempt, ReplyMiddleware } from "../../kernel/turn/model-call.ts";
import { type Model, ModelError } from "../../models/model.ts";
import { mayRejectField } from "../../models/request.ts";
import { overflowingItems } from "./items.ts";
import { forgetPruned, retryEach, retryTogether } from "./retry.ts";
import { continueSearch, guess, guessFields, startSearch } from "./search.ts";
import { mayBeHistory, StepEndedByHook, Trials } from "./trials.ts";

interface Refusal {
  model: Model;
  error: ModelError;
}

/**
 * For each step, the failure that the history most likely caused. A fallback model may fail for an unrelated reason.
 */
const refusals = new WeakMap<Phase, Refusal>();

export const recover: ReplyMiddleware = (attempt, next) =>
  answerOrSearch(new Trials(attempt, next)).catch((error: unknown) => {
    if (!(error instanceof StepEndedByHook)) throw error;
  });

async function answerOrSearch(trials: Trials): Promise<void> {
  const { attempt } = trials;
  const error = await answer(trials);
  if (!error) return;
  if (error.code === "context_overflow" && (await guess(trials, overflowingItems(trials.window), error))) return;
  // Leaving out a field loses no message, so it is tried before any fallback model.
  if (mayRejectField(error) && (await guessFields(trials, error))) return;

  const refusal = likeliestRefusal(attempt, error);
  if (!refusal || !attempt.isLastChance(error)) throw error;
  const searching = refusal.model === attempt.model ? trials : trials.forModel(refusal.model, refusal.error);
  const found = await startSearch(searching, refusal.error);
  if (found === "answered") return;
  const failure = found === "nothing" ? error : await askWithoutOmitted(searching);
  if (failure) throw failure;
}

/** Asks for the reply with as few items left out as possible. Returns the error if the model did not answer. */
async function answer(trials: Trials): Promise<ModelError | undefined> {
  if (trials.omitted.length > 0) forgetPruned(trials);
  // Only one step of a turn spends requests on earlier refusals.
  if (trials.omitted.length === 0 || trials.attempt.turn.log.state.recovery?.hasSearched)
    return askWithoutOmitted(trials);
  if (await retryTogether(trials)) return undefined;
  try {
    if (await continueSearch(trials)) return undefined;
  } catch (error) {
    if (!(error instanceof ModelError)) throw error;
    return answerAfterFailedSearch(trials, error);
  }
  await retryEach(trials);
  return askWithoutOmitted(trials);
}

/**
 * The search has met an error that it did not expect. If the request passes without the suspects, then the provider now
 * refuses them with that error, and the next turn searches for it. A search by time-outs would take hours.
 */
async function answerAfterFailedSearch(trials: Trials, { code }: ModelError): Promise<ModelError | undefined> {
  const error = await askWithoutOmitted(trials);
  if (!error && code !== "provider_timeout")
    trials.save({ suspects: trials.omissions.suspects.map((suspect) => ({ ...suspect, cause: code })) });
  return error;
}

async function askWithoutOmitted(trials: Trials): Promise<ModelError | undefined> {
  const outcome = await trials.ask(trials.omitted);
  return outcome instanceof ModelError ? outcome : undefined;
}

/**
 * Records `error` and returns the step's likeliest refusal. A permanent error is stronger evidence than a retryable
 * one.
 */
function likeliestRefusal({ phase, model }: ReplyAttempt, error: ModelError): Refusal | undefined {
  const known = refusals.get(phase);
  const isLikelier = !known || known.model === model || (known.error.retryable && !error.retryable);
  if (mayBeHistory(error) && isLikelier) refusals.set(phase, { model, error });
  return refusals.get(phase);
}
