// One step's model call: its requests, and what is done between them when one fails.

import { sleep } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { MAX_SEARCH_REQUESTS } from "../../common/limits.ts";
import { budgetOf } from "../../definition/definition.ts";
import type { Desc } from "../../events/schema.ts";
import { attachmentsOf, type FinishReason } from "../../events/values.ts";
import { summaryMessage } from "../../log/entry.ts";
import { type PrunePlan, planFilePruning } from "../../log/pruning.ts";
import { currentIndex, type Window } from "../../log/window.ts";
import { Attempts } from "../../models/attempts.ts";
import { FileError } from "../../models/files.ts";
import { type Model, ModelError, type ModelRequest, type ModelSettings } from "../../models/model.ts";
import type { TurnEnd } from "../ending.ts";
import { isMetered, openRequest, permit, permitted, planRequest } from "../meter.ts";
import type { Phase } from "../phase.ts";
import { Fitted, measure, prunedEvents } from "./fit.ts";
import { mayBeHistory, removal, search, type Trial, unfitItems } from "./recovery.ts";
import { ReplyRequest } from "./request.ts";
import { injectedReply } from "./review.ts";
import { changedFacts, configure, resolveSetup, type Setup } from "./setup.ts";
import { summarize } from "./summary.ts";
import type { Turn } from "./turn.ts";

/** When the provider reports an overflow, the budget becomes this share of what was sent. */
const OVERFLOW_SHARE = 0.9;
const WHOLE: Trial = { leftOut: [], isReal: true, proven: [] };

/** Appends the step's reply, and so ends `phase`. There is none if a hook stops the turn before a request. */
export async function callModel(turn: Turn, phase: Phase, settings: ModelSettings): Promise<void> {
  await new ModelCall(turn, phase, await resolveSetup(turn, phase), settings).run();
}

/** What came of a request: the step is `done`, a probe has `passed`, or it failed. */
type Tried = "done" | "passed" | ModelError;

class ModelCall {
  readonly #turn: Turn;
  readonly #phase: Phase;
  readonly #setup: Setup;
  readonly #settings: ModelSettings;
  #budget: number;
  /** The latest real request's window, and why things are being left out of it. */
  #fitted: Fitted;
  #cause = "";
  /** Why the latest request is given up. It is logged when another follows. */
  #givenUp: Pick<Desc<"StepRetried">, "cause" | "detail"> | undefined;
  #summary: { beforeSeq: number | undefined; text: string | undefined } | undefined;
  #wasEmpty = false;

  constructor(turn: Turn, phase: Phase, setup: Setup, settings: ModelSettings) {
    this.#turn = turn;
    this.#phase = phase;
    this.#setup = setup;
    this.#settings = settings;
    this.#budget = budgetOf(setup.model, settings);
    this.#fitted = new Fitted(turn.log.state.window);
  }

  async run(): Promise<void> {
    const attempts = new Attempts(this.#setup.model);
    let trial = { ...WHOLE, leftOut: this.#turn.leftOut };
    /** The failure that the history is most likely to blame for. */
    let refusal: { model: Model; error: ModelError } | undefined;
    for (;;) {
      const { model } = attempts;
      const error = await this.#ask(model, trial);
      if (!(error instanceof ModelError)) return;
      // That is no fault of the provider, so it takes none of its attempts.
      if (this.#givenUp?.cause === "file_lost") continue;
      if (error.code === "context_overflow") {
        const unfit = trial.proven.length === 0 ? unfitItems(this.#turn.log.state.window) : [];
        this.#cause = error.code;
        if (unfit.length > 0) trial = { ...trial, leftOut: [...trial.leftOut, ...unfit], proven: unfit };
        if (unfit.length > 0 || this.#shrink()) continue;
      }
      const delayMs = attempts.next(error);
      const isFinal = delayMs === undefined || attempts.model !== model;
      if (isFinal && mayBeHistory(error) && (!refusal || (refusal.error.retryable && !error.retryable)))
        refusal = { model, error };
      if (delayMs !== undefined) await this.#wait(delayMs);
      else if (refusal && (await this.#recover(refusal.model, refusal.error))) return;
      else throw error;
    }
  }

  /** Lowers the budget after an overflow, and says whether the request will then be smaller. */
  #shrink(): boolean {
    const { window, tokens } = this.#fitted;
    this.#budget = Math.floor(Math.min(this.#budget, tokens) * OVERFLOW_SHARE);
    return measure(this.#turn.agent, window, this.#setup.fixedTokens, this.#budget).plan !== undefined;
  }

  /** Looks for what to leave out so that `model` takes the request. Says whether the step is done. */
  async #recover(model: Model, refusal: ModelError): Promise<boolean> {
    const turn = this.#turn;
    const { state } = turn.log;
    const base = this.#fitted;
    const own = state.window.entries[currentIndex(state.window.entries)]?.id;
    const trials = search(state, base.window, refusal);
    this.#cause = refusal.code;
    for (let next = trials.next(false); !next.done; ) {
      const trial = next.value;
      // A reply that has not seen the message's own file would mislead, so then the turn fails.
      const files = trial.leftOut.flatMap((item) => (item.id === own && item.part === "file" ? item : []));
      const ask = (): Promise<Tried> | undefined => {
        if (turn.state.searches >= MAX_SEARCH_REQUESTS) return undefined;
        this.#logRetry({ searching: true, suspects: trial.suspects });
        return trial.isReal && files.length === 0 ? this.#ask(model, trial) : this.#probe(model, base, trial, refusal);
      };
      let outcome = await ask();
      // A passing fault of another kind says nothing of the history.
      if (outcome instanceof ModelError && outcome.retryable && outcome.code !== refusal.code) {
        await sleep(new Attempts(model).next(outcome) ?? 0, turn.life.signal);
        outcome = await ask();
      }
      if (outcome === "done") return true;
      if (!outcome || (outcome instanceof ModelError && !mayBeHistory(outcome))) return false;
      if (outcome === "passed" && trial.isReal) {
        turn.append(...this.#without(state.window, trial).events);
        const proven = files.filter((item) => trial.proven.includes(item));
        const names = (proven.length > 0 ? proven : files).map(({ file }) =>
          JSON.stringify(file.name ?? file.mediaType),
        );
        const why = refusal.code === "request_too_large" ? " as too large" : "";
        const message = `The model provider refused the file ${names.join(", ")}${why}. The conversation goes on without it.`;
        throw new ModelError(refusal.code === "request_too_large" ? refusal.code : "provider_rejected", message, {
          detail: refusal.detail,
        });
      }
      next = trials.next(outcome === "passed");
    }
    return false;
  }

  /** Makes a request whose reply is the step's. */
  async #ask(model: Model, trial: Trial): Promise<Tried> {
    const turn = this.#turn;
    this.#logRetry();
    if (!this.#phase.stop) this.#fitted = await this.#fit(trial);
    const { events } = this.#fitted;
    return this.#request(model, this.#fitted, async (request, config) => {
      const { reply, isEmpty } = await request.perform(config, events);
      const { finishReason } = reply.desc;
      if (isEmpty && !this.#wasEmpty && finishReason !== "length") {
        this.#wasEmpty = true;
        this.#givenUp = { cause: "empty_reply" };
        return this.#ask(model, trial);
      }
      turn.finish(this.#phase, [...events, reply]);
      turn.request = undefined;
      turn.leftOut = trial.leftOut.filter((item) => !trial.proven.includes(item));
      const end = isEmpty && endOfEmptyReply(finishReason, config, turn.state.steps);
      if (end) turn.end(end);
      turn.life.check();
      return "done";
    });
  }

  /** Makes a request only to learn whether it is taken. */
  #probe(model: Model, base: Fitted, trial: Trial, refusal: ModelError): Promise<Tried> {
    const probed = this.#without(base.window, trial);
    probed.tokens = measure(this.#turn.agent, probed.window, this.#setup.fixedTokens, Infinity).tokens;
    return this.#request(model, probed, async (request, config) => {
      await request.probe(config, refusal.refused);
      this.#givenUp = { cause: "probe" };
      return "passed";
    });
  }

  /** What every request passes: `onBeforeModelInvocation`, which may end the step, and the meter. */
  async #request(
    model: Model,
    { window, tokens, events, without }: Fitted,
    send: (request: ReplyRequest, config: ModelRequest) => Promise<Tried>,
  ): Promise<Tried> {
    const [turn, phase] = [this.#turn, this.#phase];
    const made = phase.stop ? undefined : await configure(turn, phase, this.#setup, this.#settings, window);
    if (!made || made.injected !== undefined || phase.stop) {
      // An agent whose hooks give every reply must have its window pruned too, but no provider has been heard.
      const pruning = events.filter(({ desc }) => !("rejected" in desc));
      turn.finish(
        phase,
        made?.injected === undefined ? [] : [...pruning, await injectedReply(turn, phase, made.injected)],
      );
      return "done";
    }
    const planned = planRequest("reply", model, made.config, tokens);
    openRequest(turn.home, phase, planned);
    const given = await permit(turn.home, phase, planned);
    if (given.refusal !== undefined) {
      turn.finish(phase, []);
      turn.append({ type: "StopRequested", detail: given.refusal, refused: true });
      return "done";
    }
    // Otherwise the request leaves first, and its commit is confirmed while the model thinks.
    if (isMetered(turn.log.state)) await turn.commit();
    turn.life.check();
    try {
      const marks = { edited: made.edited, without: without.length > 0 ? without : undefined };
      return await send(new ReplyRequest(turn, phase, model, tokens, marks), permitted(made.config, given));
    } catch (error) {
      if (error instanceof FileError) return this.#dropLostFile(error);
      if (!(error instanceof ModelError)) throw error;
      this.#givenUp = { cause: error.code, detail: error.detail };
      return error;
    }
  }

  /** A file that its store no longer has would fail every later request. */
  #dropLostFile({ attachment, cause, message }: FileError): ModelError {
    const { window } = this.#turn.log.state;
    const isLost = cause instanceof TurnlogError && cause.code === "not_found";
    const lost = window.entries.flatMap(({ id, message: held }) => {
      const file = attachmentsOf(held).find(({ url }) => url === attachment.url);
      return (isLost && file && removal(window, { id, part: "file", file }, "file_lost")) || [];
    });
    if (lost.length === 0) throw new TurnlogError("unavailable", message);
    this.#turn.append(...lost);
    this.#givenUp = { cause: "file_lost" };
    return new ModelError("provider_unavailable", message, { retryable: true, retryAfterMs: 0 });
  }

  async #wait(delayMs: number): Promise<void> {
    this.#logRetry({ retryAt: Math.ceil(Date.now() + delayMs) });
    if (delayMs > 0 && !this.#phase.stop) await sleep(delayMs, this.#turn.life.signal);
  }

  #logRetry(fields?: Partial<Desc<"StepRetried">>): void {
    const turn = this.#turn;
    if (!this.#givenUp) return;
    turn.append({
      type: "StepRetried",
      attempt: turn.state.retries + 1,
      ...this.#givenUp,
      usage: turn.request?.usage,
      ...fields,
    });
    turn.request = this.#givenUp = undefined;
  }

  #without(window: Window, { leftOut, proven }: Trial): Fitted {
    const fitted = new Fitted(window);
    // A file is named by its place, so what is stored goes first.
    for (const item of new Set([...proven, ...leftOut]))
      fitted.change(removal(fitted.window, item, this.#cause), proven.includes(item));
    return fitted;
  }

  /** Counts the request, and prunes it if need be. */
  async #fit(trial: Trial): Promise<Fitted> {
    const { agent, log } = this.#turn;
    const { fixedTokens } = this.#setup;
    const facts = changedFacts(this.#setup, log.state.window);
    if (facts) this.#turn.append(facts);
    const fitted = this.#without(log.state.window, trial);
    for (const desc of planFilePruning(fitted.window.entries, agent.limits.maxWindowFileBytes)) fitted.change(desc);
    const { tokens, plan } = measure(agent, fitted.window, fixedTokens, this.#budget);
    const tokenCount =
      trial.leftOut.length > 0 ? measure(agent, log.state.window, fixedTokens, Infinity).tokens : tokens;
    this.#turn.append({ type: "TokenCounted", tokenCount, budget: this.#budget, fixedTokens });
    fitted.window.counted = { seq: log.state.seq, tokens, fixedTokens };
    fitted.tokens = tokens;
    if (plan) await this.#prune(fitted, plan);
    // The facts may have gone with the message that they had joined.
    const lost = changedFacts(this.#setup, fitted.window);
    fitted.change(lost && { ...lost, apart: true });
    return fitted;
  }

  async #prune(fitted: Fitted, plan: PrunePlan): Promise<void> {
    const { agent } = this.#turn;
    const { tokens } = fitted;
    const previous = fitted.window.summary;
    const { beforeSeq, leaving } = plan;
    if (!this.#summary || this.#summary.beforeSeq !== beforeSeq)
      this.#summary = {
        beforeSeq,
        text: await summarize(this.#turn, this.#phase, leaving, previous?.text, this.#budget),
      };
    const { text } = this.#summary;
    const growth =
      text === undefined ? 0 : agent.tokensOf(summaryMessage(text)) - (previous ? agent.tokensOf(previous.message) : 0);
    fitted.tokens = Math.max(1, plan.tokens + growth);
    for (const desc of prunedEvents(tokens, { ...plan, tokens: fitted.tokens }, text)) fitted.change(desc);
  }
}

/** After its calls, a model may rightly have nothing to add. */
function endOfEmptyReply(finishReason: FinishReason, request: ModelRequest, steps: number): TurnEnd | undefined {
  const failed = (message: string): TurnEnd => ({ reason: "failed", error: { code: "empty_reply", message } });
  if (finishReason !== "length") return steps <= 1 ? failed("The model's reply was empty, twice.") : undefined;
  const used = "The model used all its output tokens before its first word.";
  if (!request.isLimitImposed) return failed(`${used} Raise \`maxOutputTokens\`, or lower its reasoning.`);
  return { reason: "stopped", detail: `${used} A spending limit had lowered them.` };
}
