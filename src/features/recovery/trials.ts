// The requests that recovery makes for one model, and the record of what it has learned from them.

import { sleep } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { MAX_SEARCH_REQUESTS } from "../../common/limits.ts";
import type { Cause, Desc, Omission } from "../../kernel/events/schema.ts";
import { attachmentsOf } from "../../kernel/events/values.ts";
import { currentIndex, type Window } from "../../kernel/log/window.ts";
import { logRetry, type ReplyAttempt } from "../../kernel/turn/model-call.ts";
import { Attempts } from "../../models/attempts.ts";
import { FileError } from "../../models/files.ts";
import { type Model, ModelError } from "../../models/model.ts";
import { filterError } from "../../models/request.ts";
import { asPruned, except, filesOf, type Item, stillIn } from "./items.ts";
import { type Omissions, omissionsOf } from "./state.ts";

const FILE_LOST = "file_lost";

/** `answered` means that the step is over. A probe that the provider takes has only `passed`. */
export type Outcome = "answered" | "passed" | ModelError;

/** Ends a probe once the provider has taken it. */
class ProbePassed extends Error {}

/** Whether something in the history could be the cause of `error`. */
export function mayBeHistory({ code, misconfigured, overloaded, reported }: ModelError): boolean {
  if (misconfigured || overloaded) return false;
  if (["provider_quota", "provider_rate_limit", "context_overflow"].includes(code)) return false;
  return reported || code === "provider_rejected" || code === "request_too_large";
}

export class Trials {
  readonly attempt: ReplyAttempt;
  readonly #next: (attempt: ReplyAttempt) => Promise<void>;
  /** Why the latest request was given up. It is logged only if another request follows. */
  #abandonedJobEvent: Pick<Desc<"StepRetried">, "cause" | "detail" | "retryAt"> | undefined;
  /** Whether every refusal has come before the reply began. Then a probe need not wait for the whole reply. */
  #refusesAtOnce: boolean | undefined;

  constructor(attempt: ReplyAttempt, next: (attempt: ReplyAttempt) => Promise<void>) {
    this.attempt = attempt;
    this.#next = next;
  }

  /** Goes on with an earlier model of the step, which failed with `error`. */
  with(model: Model, error: ModelError): Trials {
    const trials = new Trials({ ...this.attempt, model }, this.#next);
    trials.#noteFailure(error);
    trials.#abandonedJobEvent = this.#abandonedJobEvent;
    return trials;
  }

  get window(): Window {
    return this.attempt.fitted.window;
  }

  get omissions(): Omissions {
    return omissionsOf(this.attempt.turn.log.state, this.attempt.model.name);
  }

  /** Everything that the model is going without. */
  get omitted(): Omission[] {
    const { causes, suspects } = this.omissions;
    return [...causes, ...suspects];
  }

  /** The turn's number, on the count that `Cause` uses. */
  get turnNumber(): number {
    return this.attempt.turn.log.state.recovery?.turn ?? 0;
  }

  /** Whether the turn may make another request to find or to check a cause. */
  get hasRoom(): boolean {
    return (this.attempt.turn.log.state.recovery?.requests ?? 0) < MAX_SEARCH_REQUESTS;
  }

  /** The files of the message that is being answered, among `omissions`. A file that is lost is not counted. */
  ownFiles(omissions: readonly Omission[]): Omission[] {
    const { entries } = this.window;
    const own = entries[currentIndex(entries)];
    // A background call's outcome is a tool's result, which no user waits to have looked at.
    const ownId = own?.isOutcome ? undefined : own?.id;
    return omissions.filter(({ id, part, cause }) => id === ownId && part === "file" && cause !== FILE_LOST);
  }

  /** A cause that is found now. It is tried again on the next turn. */
  asCause(omission: Omission): Cause {
    return { ...omission, sinceTurn: this.turnNumber, retryTurn: this.turnNumber + 1 };
  }

  save(change: Omit<Desc<"OmissionsChanged">, "type" | "model">): void {
    const { turn, model } = this.attempt;
    // The request that has just passed may have ended the turn, so the event belongs to none.
    if (!turn.log.life.ended) turn.log.append([{ type: "OmissionsChanged", model: model.name, ...change }]);
  }

  /** Asks for the step's reply. */
  ask(without: readonly Omission[]): Promise<Outcome> {
    return this.#send(this.attempt.model, without);
  }

  /** Asks only to learn whether the provider takes the request. Nobody is shown the reply. */
  probe(without: readonly Omission[]): Promise<Outcome> {
    return this.#send(probing(this.attempt.model, this.#refusesAtOnce === true), without);
  }

  /**
   * Makes a trial until it tells something about a refusal with the code `cause`: it passes, or it is refused. A
   * passing fault of another kind, such as a rate limit, is waited out. Any other error ends the attempt.
   */
  async decide(cause: string, trial: () => Promise<Outcome>): Promise<Outcome> {
    const attempts = new Attempts({ ...this.attempt.model, fallbacks: [] });
    for (;;) {
      const outcome = await trial();
      if (!(outcome instanceof ModelError)) return outcome;
      const isRefusal = outcome.code === cause || outcome.code === "context_overflow";
      if (isRefusal ? !outcome.overloaded : mayBeHistory(outcome) && !outcome.retryable) return outcome;
      const delayMs = attempts.next(outcome);
      if (delayMs === undefined) throw outcome;
      this.#logRetry({ retryAt: Math.ceil(Date.now() + delayMs) });
      if (delayMs > 0) await sleep(delayMs, this.attempt.turn.life.signal);
    }
  }

  async #send(model: Model, without: readonly Omission[]): Promise<Outcome> {
    const lost: Omission[] = [];
    for (;;) {
      this.#logRetry({ searching: lost.length === 0 || undefined });
      try {
        await this.#next({ ...this.attempt, model, without: asPruned(stillIn(this.window, [...without, ...lost])) });
        return "answered";
      } catch (error) {
        if (error instanceof ModelError) return this.#noteFailure(error);
        if (error instanceof FileError) lost.push(...this.#noteLostFile(error, [...without, ...lost]));
        else if (!(error instanceof ProbePassed)) throw error;
        else {
          this.#abandonedJobEvent = { cause: "probe" };
          return "passed";
        }
      }
    }
  }

  #noteFailure(error: ModelError): ModelError {
    this.#abandonedJobEvent = { cause: error.code, detail: error.detail };
    this.#refusesAtOnce = (this.#refusesAtOnce ?? true) && error.refused && !error.filtered;
    return error;
  }

  #logRetry(fields: Pick<Desc<"StepRetried">, "searching" | "retryAt">): void {
    if (this.#abandonedJobEvent) logRetry(this.attempt.turn, { ...this.#abandonedJobEvent, ...fields });
    this.#abandonedJobEvent = undefined;
  }

  /** A file that its store does not have would fail every request, so it is left out like one that is refused. */
  #noteLostFile({ attachment, cause, message }: FileError, omitted: readonly Item[]): Omission[] {
    const isLost = cause instanceof TurnlogError && cause.code === "not_found";
    const holders = this.window.entries.flatMap((entry) =>
      filesOf([entry]).filter(({ index = 0 }) => attachmentsOf(entry.message)[index]?.url === attachment.url),
    );
    const lost = except(holders, omitted).map((item) => ({ ...item, cause: FILE_LOST }));
    if (!isLost || lost.length === 0) throw new TurnlogError("unavailable", message);
    const { causes } = this.omissions;
    this.save({ causes: [...except(causes, lost), ...lost.map((omission) => this.asCause(omission))] });
    this.#abandonedJobEvent = { cause: FILE_LOST };
    return lost;
  }
}

/** A model that passes no delta on, and throws `ProbePassed` once its provider has taken the request. */
function probing(model: Model, endsAtFirstDelta: boolean): Model {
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
