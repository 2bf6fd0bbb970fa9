// When a provider refuses a request, something in the history may be the cause: a stale signature, a broken file, or a
// text that its filter dislikes. Left in, it would fail every later turn. This middleware finds it and leaves it out.
// An omission is never final and never silent: it is tried again on later turns, and each reply lists what it lacked.

import type { Conversation } from "../../kernel/conversation.ts";
import type { Omission } from "../../kernel/events/schema.ts";
import type { Feature } from "../../kernel/feature.ts";
import type { Phase } from "../../kernel/phase/phase.ts";
import type { ReplyAttempt, ReplyMiddleware } from "../../kernel/turn/model-call.ts";
import { type Model, ModelError } from "../../models/model.ts";
import { mayRejectField } from "../../models/request.ts";
import { asPruned, unfitItems } from "./items.ts";
import { forgetPruned, retryEach, retryTogether } from "./retry.ts";
import { continueSearch, guess, guessFields, startSearch } from "./search.ts";
import { reduceRecovery } from "./state.ts";
import { mayBeHistory, Trials } from "./trials.ts";

/** For each step, the failure that the history is most likely to blame for. A fallback may fail for another reason. */
const refusals = new WeakMap<Phase, { model: Model; error: ModelError }>();

const recover: ReplyMiddleware = async (attempt, next) => {
  const trials = new Trials(attempt, next);
  const error = await answer(trials);
  if (!error) return;
  if (error.code === "context_overflow" && (await guess(trials, unfitItems(trials.window), error))) return;
  // No message is lost by going without a field, so that comes before a fallback.
  if (mayRejectField(error) && (await guessFields(trials, error))) return;

  const refusal = likeliestRefusal(attempt, error);
  if (!refusal || !attempt.isLastChance(error)) throw error;
  const searching = refusal.model === attempt.model ? trials : trials.with(refusal.model, refusal.error);
  const found = await startSearch(searching, refusal.error);
  if (found === "answered") return;
  const failed = found === "nothing" ? error : await askWithoutOmitted(searching);
  if (failed) throw failed;
};

/** Asks for the reply with as little left out as the model is known to need. It gives the error if none came. */
async function answer(trials: Trials): Promise<ModelError | undefined> {
  if (trials.omitted.length > 0) {
    forgetPruned(trials);
    if ((await retryTogether(trials)) || (await continueSearch(trials)) || (await retryEach(trials))) return undefined;
  }
  return askWithoutOmitted(trials);
}

async function askWithoutOmitted(trials: Trials): Promise<ModelError | undefined> {
  const ownFiles = trials.ownFiles(trials.omissions.causes);
  if (ownFiles.length > 0) failForFiles(trials.attempt, ownFiles);
  const outcome = await trials.ask(trials.omitted);
  return outcome instanceof ModelError ? outcome : undefined;
}

/** A reply that has not seen the message's own file would mislead, so the turn fails. */
function failForFiles({ turn }: ReplyAttempt, files: Omission[]): void {
  const isTooLarge = files.some(({ cause }) => cause === "request_too_large");
  const names = files.map(({ name, index = 0 }) => (name === undefined ? `number ${index + 1}` : JSON.stringify(name)));
  const message = `The model provider refused the file ${names.join(", ")}${isTooLarge ? " as too large" : ""}. The conversation goes on without it.`;
  const error = { code: isTooLarge ? "request_too_large" : "provider_rejected", message };
  turn.end({ reason: "failed", error, without: asPruned(files) });
  turn.life.check();
}

/** An error that is not worth retrying says more about the history than one that is. */
function likeliestRefusal({ phase, model }: ReplyAttempt, error: ModelError): ReturnType<typeof refusals.get> {
  const known = refusals.get(phase);
  const isLikelier = !known || known.model === model || (known.error.retryable && !error.retryable);
  if (mayBeHistory(error) && isLikelier) refusals.set(phase, { model, error });
  return refusals.get(phase);
}

export const recovery: Feature<Conversation> = { reduce: reduceRecovery, aroundReply: recover };
