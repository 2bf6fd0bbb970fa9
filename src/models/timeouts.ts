import { abortable } from "../common/async.ts";
import { type ModelDelta, ModelError, type ReplySink, type Timeouts } from "./model.ts";

const FIRST_TOKEN_TIMEOUT_MS = 300_000;
const NEXT_TOKEN_TIMEOUT_MS = 120_000;
/** The timer fires at least this often, so it is seldom set again for a deadline that has come nearer. */
const CHECK_EVERY_MS = 5000;

/**
 * Runs one request under `timeouts`. It rejects as soon as one passes or the sink's signal aborts, whatever `work` does.
 * A sink that is under the same time-outs already is used as it is, so that a request has one timer and one signal.
 */
export function withTimeouts<T>(
  timeouts: Timeouts,
  sink: ReplySink,
  work: (sink: TimedSink) => Promise<T>,
): Promise<T> {
  return sink instanceof TimedSink && sink.hasTimeouts(timeouts) ? work(sink) : new TimedSink(timeouts, sink).run(work);
}

/** A sink with a deadline that is cheap to put off: its timer looks at the clock when it fires, and is rarely set again. */
export class TimedSink implements ReplySink {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;
  readonly #timeouts: Timeouts;
  readonly #sink: ReplySink;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #firesAt = Number.POSITIVE_INFINITY;
  #deadline = Number.POSITIVE_INFINITY;
  #started = false;
  #ended = false;
  /** Deltas that hooks are still working on. That time is not the model's. */
  #deltasInHooks = 0;
  #lingering: { timeoutMs: number; giveUp(): void } | undefined;
  /** A stream was left open after its outcome was known, so its request is aborted in the end. */
  #gaveUp = false;

  constructor(timeouts: Timeouts, sink: ReplySink) {
    this.#timeouts = timeouts;
    this.#sink = sink;
  }

  // These three are fields, because a model may take them off the sink or spread it.
  readonly delta = (delta: ModelDelta): void | Promise<void> => {
    this.signal.throwIfAborted();
    if (this.#ended) return undefined;
    const waiting = this.#sink.delta(delta);
    const isProgress = delta.content !== "" || delta.kind === "toolCall";
    this.#started ||= isProgress;
    if (!waiting) return isProgress ? this.#putOff() : undefined;
    // An empty delta is no progress, so the deadline moves only by the time that hooks take over it.
    const pausedAt = Date.now();
    this.#deltasInHooks++;
    return Promise.resolve(waiting).finally(() => {
      this.#deltasInHooks--;
      if (isProgress) this.#putOff();
      else this.#deadline += Date.now() - pausedAt;
    });
  };

  readonly usage: ReplySink["usage"] = (usage) => this.#sink.usage(usage);

  readonly progress = (): void => {
    this.#lingering = undefined;
    this.#putOff();
    this.#sink.progress?.();
  };

  /** Until the next `progress`, the outcome is known: a silence of `timeoutMs` calls `giveUp`, and is no failure. */
  linger(timeoutMs: number, giveUp: () => void): void {
    this.#lingering = { timeoutMs, giveUp };
    this.#putOff();
  }

  hasTimeouts({ firstTokenTimeoutMs: first, nextTokenTimeoutMs: next }: Timeouts): boolean {
    return first === this.#timeouts.firstTokenTimeoutMs && next === this.#timeouts.nextTokenTimeoutMs;
  }

  async run<T>(work: (sink: TimedSink) => Promise<T>): Promise<T> {
    const { signal } = this.#sink;
    signal.throwIfAborted();
    const abort = (): void => this.#controller.abort(signal.reason);
    signal.addEventListener("abort", abort);
    this.#putOff();
    try {
      const result = await abortable(work(this), this.signal);
      if (this.#gaveUp) this.#controller.abort();
      return result;
    } catch (error) {
      this.#controller.abort(error);
      throw error;
    } finally {
      this.#ended = true;
      if (this.#timer !== undefined) clearTimeout(this.#timer);
      signal.removeEventListener("abort", abort);
    }
  }

  #patienceMs(): number {
    const { firstTokenTimeoutMs = FIRST_TOKEN_TIMEOUT_MS, nextTokenTimeoutMs = NEXT_TOKEN_TIMEOUT_MS } = this.#timeouts;
    if (this.#lingering) return Math.min(this.#lingering.timeoutMs, nextTokenTimeoutMs);
    return this.#started ? nextTokenTimeoutMs : firstTokenTimeoutMs;
  }

  #putOff(): void {
    this.#deadline = Date.now() + this.#patienceMs();
    if (this.#deadline < this.#firesAt) this.#arm(this.#deadline);
  }

  #arm(deadline: number): void {
    if (this.#ended) return;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    const now = Date.now();
    this.#firesAt = Math.min(deadline, now + CHECK_EVERY_MS);
    this.#timer = setTimeout(() => this.#check(), this.#firesAt - now);
  }

  #check(): void {
    if (this.#deltasInHooks > 0) this.#arm(Number.POSITIVE_INFINITY);
    else if (Date.now() < this.#deadline) this.#arm(this.#deadline);
    else if (this.#lingering) {
      this.#gaveUp = true;
      this.#lingering.giveUp();
      this.#firesAt = Number.POSITIVE_INFINITY;
      this.progress();
    } else {
      const what = this.#started ? "stalled in the middle of its reply" : "did not start its reply";
      const message = `The model ${what} (nothing for ${this.#patienceMs()} ms). Try again.`;
      this.#controller.abort(new ModelError("provider_timeout", message, { retryable: true }));
    }
  }
}
