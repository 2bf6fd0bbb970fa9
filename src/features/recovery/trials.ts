// Sends the requests that recovery makes to one model, and stores what their outcomes show.

import { sleep } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { MAX_SEARCH_REQUESTS } from "../../common/limits.ts";
import type { Cause, Desc, Omission } from "../../kernel/events/schema.ts";
import { currentIndex, type Window } from "../../kernel/log/window.ts";
import { logRetry, type ReplyAttempt, ReplyRefused } from "../../kernel/turn/model-call.ts";
import { Attempts } from "../../models/attempts.ts";
import { FileError } from "../../models/files.ts";
import { type Model, ModelError } from "../../models/model.ts";
import { filterError } from "../../models/request.ts";
import { isCounted, isOfUnknownLength } from "../usage/input-bound.ts";
import { asPruned, earlierTurns, except, filesOf, type Item, stillIn } from "./items.ts";
import { type Omissions, omissionsOf } from "./state.ts";

const FILE_LOST = "file_lost";
const SPEND_LIMIT = "spend_limit";

/** `answered`: the model's reply is stored, and the step is over. `passed`: the provider accepted a probe. */
export type Outcome = "answered" | "passed" | ModelError;

/** Thrown to end a probe once the provider has accepted it. */
class ProbePassed extends Error {}

/** A hook stopped the turn or supplied the reply. The step is over, and nothing has been learned about the provider. */
export class StepEndedByHook extends Error {}

/** Whether something in the history could be the cause of `error`. */
export function mayBeHistory({ code, misconfigured, overloaded, reported }: ModelError): boolean {
  if (misconfigured || overloaded) return false;
  if (["provider_quota", "provider_rate_limit", "context_overflow"].includes(code)) return false;
  return reported || code === "provider_rejected" || code === "request_too_large";
}

/**
 * Whether `error` shows that the request has an item which the provider refuses. `cause` is the earlier error's code.
 */
export function isRefusal(error: ModelError, cause: string): boolean {
  const isExpected = error.code === cause || error.code === "context_overflow";
  return isExpected ? !error.overloaded : mayBeHistory(error) && !error.retryable;
}

/** The requests of one attempt at a step's reply, each with some items left out. */
export class Trials {
  readonly attempt: ReplyAttempt;
  readonly #next: (attempt: ReplyAttempt) => Promise<void>;
  /** Why the latest request was abandoned. This is logged as `StepRetried` only if another request follows. */
  #unloggedRetry: Pick<Desc<"StepRetried">, "cause" | "detail" | "retryAt"> | undefined;
  /** Whether every refusal so far came before the first delta. If so, a probe can end at its first delta. */
  #refusesAtOnce: boolean | undefined;

  constructor(attempt: ReplyAttempt, next: (attempt: ReplyAttempt) => Promise<void>) {
    this.attempt = attempt;
    this.#next = next;
  }

  /** Returns trials for a model that was asked earlier in this step and failed with `error`. */
  forModel(model: Model, error: ModelError): Trials {
    const trials = new Trials({ ...this.attempt, model }, this.#next);
    trials.#noteFailure(error);
    trials.#unloggedRetry = this.#unloggedRetry;
    return trials;
  }

  get window(): Window {
    return this.attempt.fitted.window;
  }

  /**
   * The model's name. A fallback with the name of an earlier model is served by another provider, so it gets a number.
   */
  get #modelKey(): string {
    const { model, setup } = this.attempt;
    const namesakes = [setup.model, ...(setup.model.fallbacks ?? [])].filter(({ name }) => name === model.name);
    const index = namesakes.indexOf(model);
    return index > 0 ? `${model.name} (${index + 1})` : model.name;
  }

  get omissions(): Omissions {
    return omissionsOf(this.attempt.turn.log.state, this.#modelKey);
  }

  /** Everything that is left out of this model's requests. */
  get omitted(): Omission[] {
    const { causes, suspects } = this.omissions;
    return [...causes, ...suspects];
  }

  /** The running turn's number, as `sinceTurn` and `retryTurn` count turns. */
  get turnNumber(): number {
    return this.attempt.turn.log.state.recovery?.turn ?? 0;
  }

  /** How many requests this step has made to find a cause or to retry an omission. */
  get requestCount(): number {
    return this.attempt.turn.log.state.recovery?.requests ?? 0;
  }

  /** Whether the search may make another request in this step. */
  get hasRequestsLeft(): boolean {
    return this.requestCount < MAX_SEARCH_REQUESTS;
  }

  /** The `omissions` that are files of the message being answered, apart from files that are missing from storage. */
  ownFiles(omissions: readonly Omission[]): Omission[] {
    const { entries } = this.window;
    const own = entries[currentIndex(entries)];
    // The outcome of a background call is a tool's result, and the model can answer without a tool's file.
    const ownId = own?.isOutcome ? undefined : own?.id;
    return omissions.filter(({ id, part, cause }) => id === ownId && part === "file" && cause !== FILE_LOST);
  }

  /** Marks an omission as a cause that was found in this turn, and is due for a retry on the next. */
  asCause(omission: Omission): Cause {
    return { ...omission, sinceTurn: this.turnNumber, retryTurn: this.turnNumber + 1 };
  }

  save(change: Omit<Desc<"OmissionsChanged">, "type" | "model">): void {
    const { turn } = this.attempt;
    // The request that has just passed may have ended the turn, so the event is appended with no turn id.
    if (!turn.log.life.ended) turn.log.append([{ type: "OmissionsChanged", model: this.#modelKey, ...change }]);
  }

  /** Asks for the step's reply. */
  ask(without: readonly Omission[]): Promise<Outcome> {
    return this.#send(this.attempt.model, without);
  }

  /** Sends a request only to learn whether the provider accepts it. The reply is neither shown nor stored. */
  probe(without: readonly Omission[]): Promise<Outcome> {
    return this.#send(asProbe(this.attempt.model, this.#refusesAtOnce === true), without);
  }

  /**
   * Repeats `trial` until it passes or is refused. An unrelated temporary error, such as a rate limit, is retried under
   * the model's retry policy. Any other error is thrown.
   */
  async untilConclusive(cause: string, trial: () => Promise<Outcome>): Promise<Outcome> {
    const attempts = new Attempts({ ...this.attempt.model, fallbacks: [] });
    for (;;) {
      const outcome = await trial();
      if (!(outcome instanceof ModelError) || isRefusal(outcome, cause)) return outcome;
      const delayMs = attempts.next(outcome);
      if (delayMs === undefined) throw outcome;
      this.#logRetry({ retryAt: Math.ceil(Date.now() + delayMs) });
      if (delayMs > 0) await sleep(delayMs, this.attempt.turn.life.signal);
    }
  }

  async #send(model: Model, without: readonly Omission[]): Promise<Outcome> {
    const { state } = this.attempt.turn;
    const replyBefore = state.reply?.seq;
    const omitted = [...without];
    for (;;) {
      this.#logRetry({ searching: omitted.length === without.length || undefined });
      try {
        const pruned = omitted.length > 0 ? asPruned(stillIn(this.window, omitted)) : [];
        await this.#next({ ...this.attempt, model, without: [...pruned, ...(this.attempt.without ?? [])] });
        if (state.reply?.usage && state.reply.seq !== replyBefore) return "answered";
        throw new StepEndedByHook();
      } catch (error) {
        if (error instanceof ModelError) return this.#noteFailure(error);
        if (error instanceof FileError) omitted.push(...this.#noteLostFile(error, omitted));
        else if (error instanceof ReplyRefused) omitted.push(...this.#unaffordableFiles(error, omitted));
        else if (!(error instanceof ProbePassed)) throw error;
        else {
          this.#unloggedRetry = { cause: "probe" };
          return "passed";
        }
      }
    }
  }

  #noteFailure(error: ModelError): ModelError {
    this.#unloggedRetry = { cause: error.code, detail: error.detail };
    this.#refusesAtOnce = (this.#refusesAtOnce ?? true) && error.refused && !error.filtered;
    return error;
  }

  #logRetry(fields: Pick<Desc<"StepRetried">, "searching" | "retryAt">): void {
    if (this.#unloggedRetry) logRetry(this.attempt.turn, { ...this.#unloggedRetry, ...fields });
    this.#unloggedRetry = undefined;
  }

  /**
   * A spending limit assumes the worst of a file whose tokens the provider has not counted, so one such file from an
   * earlier turn could stop every later turn. Asking the limit is free, so these omissions are not saved.
   */
  #unaffordableFiles(refusal: ReplyRefused, omitted: readonly Item[]): Omission[] {
    const uncounted = earlierTurns(this.window).filter((entry) => !isCounted(entry, this.attempt.turn.log.state));
    const files = except(filesOf(uncounted, isOfUnknownLength), omitted);
    if (files.length === 0) throw refusal;
    return files.map((item) => ({ ...item, cause: SPEND_LIMIT }));
  }

  /** A file that is missing from storage would fail every request, so it is left out like a refused file. */
  #noteLostFile({ attachment, cause, message }: FileError, omitted: readonly Item[]): Omission[] {
    const isLost = cause instanceof TurnlogError && cause.code === "not_found";
    const copies = filesOf(this.window.entries, ({ url }) => url === attachment.url);
    const lost = except(copies, omitted).map((item) => ({ ...item, cause: FILE_LOST }));
    if (!isLost || lost.length === 0) throw new TurnlogError("unavailable", message);
    const { causes } = this.omissions;
    this.save({ causes: [...except(causes, lost), ...lost.map((omission) => this.asCause(omission))] });
    this.#unloggedRetry = { cause: FILE_LOST };
    return lost;
  }
}

/** Wraps `model` so that it emits no deltas, and throws `ProbePassed` once the provider has accepted the request. */
function asProbe(model: Model, endsAtFirstDelta: boolean): Model {
  return {
    ...model,
    async generate(request, { signal, usage, progress }) {
      const delta = (): void => {
        if (endsAtFirstDelta) throw new ProbePassed();
        progress?.();
      };
      const end = await model.generate(request, { signal, usage, progress, delta });
      throw end.finishReason === "content_filter" ? filterError(true) : new ProbePassed();
    },
  };
}
