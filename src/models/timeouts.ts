import { describeLimit } from "../common/amounts.ts";
import { abortable } from "../common/async.ts";
import { type ModelDelta, ModelError, type ReplySink, type Timeouts } from "./model.ts";

const FIRST_TOKEN_TIMEOUT_MS = 300_000;
const NEXT_TOKEN_TIMEOUT_MS = 120_000;
/** The timer fires at least this often, so it rarely has to be reset when the deadline moves closer. */
const CHECK_EVERY_MS = 5000;

/**
 * Runs one request under `timeouts`. Rejects as soon as a timeout passes or the sink's signal aborts, even if `work`
 * ignores the signal. A sink that already enforces the same timeouts is reused, so a request has one timer and signal.
 */
export function withTimeouts<T>(
  timeouts: Timeouts,
  sink: ReplySink,
  work: (sink: TimedSink) => Promise<T>,
): Promise<T> {
  return sink instanceof TimedSink && sink.hasTimeouts(timeouts) ? work(sink) : new TimedSink(timeouts, sink).run(work);
}

/**
 * A sink that enforces timeouts. Extending the deadline is cheap, because the timer is not reset for each delta. It
 * checks the current deadline when it fires.
 */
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
  /** The number of deltas that hooks are still processing. That time does not count against the model. */
  #deltasInHooks = 0;
  #lingering: { timeoutMs: number; giveUp(): void } | undefined;
  /** Whether a `linger` timed out. The provider left its stream open, so the request is aborted when `run` ends. */
  #gaveUp = false;

  constructor(timeouts: Timeouts, sink: ReplySink) {
    this.#timeouts = timeouts;
    this.#sink = sink;
  }

  // `delta`, `usage` and `progress` are arrow functions, because a model may destructure or spread the sink.
  readonly delta = (delta: ModelDelta): void | Promise<void> => {
    this.signal.throwIfAborted();
    if (this.#ended) return undefined;
    const waiting = this.#sink.delta(delta);
    const isProgress = delta.content !== "" || delta.kind === "toolCall";
    this.#started ||= isProgress;
    if (!waiting) return isProgress ? this.#extendDeadline() : undefined;
    // An empty delta is not progress, so the deadline moves only by the time that hooks spend on it.
    const pausedAt = Date.now();
    this.#deltasInHooks++;
    return Promise.resolve(waiting).finally(() => {
      this.#deltasInHooks--;
      if (isProgress) this.#extendDeadline();
      else this.#deadline += Date.now() - pausedAt;
    });
  };

  readonly usage: ReplySink["usage"] = (usage) => this.#sink.usage(usage);

  readonly progress = (): void => {
    this.#lingering = undefined;
    this.#extendDeadline();
    this.#sink.progress?.();
  };

  /**
   * Call this once the request's outcome is known. Until the next `progress`, a silence of `timeoutMs` then calls
   * `giveUp` instead of failing the request.
   */
  linger(timeoutMs: number, giveUp: () => void): void {
    this.#lingering = { timeoutMs, giveUp };
    this.#extendDeadline();
  }

  hasTimeouts({ firstTokenTimeoutMs: first, nextTokenTimeoutMs: next }: Timeouts): boolean {
    return first === this.#timeouts.firstTokenTimeoutMs && next === this.#timeouts.nextTokenTimeoutMs;
  }

  async run<T>(work: (sink: TimedSink) => Promise<T>): Promise<T> {
    const { signal } = this.#sink;
    signal.throwIfAborted();
    const abort = (): void => this.#controller.abort(signal.reason);
    signal.addEventListener("abort", abort);
    this.#extendDeadline();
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

  #currentTimeoutMs(): number {
    const { firstTokenTimeoutMs = FIRST_TOKEN_TIMEOUT_MS, nextTokenTimeoutMs = NEXT_TOKEN_TIMEOUT_MS } = this.#timeouts;
    if (this.#lingering) return Math.min(this.#lingering.timeoutMs, nextTokenTimeoutMs);
    return this.#started ? nextTokenTimeoutMs : firstTokenTimeoutMs;
  }

  #extendDeadline(): void {
    this.#deadline = Date.now() + this.#currentTimeoutMs();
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
      const [what, limit] = this.#started
        ? ["stalled in the middle of its reply for", "nextTokenTimeoutMs"]
        : ["did not start its reply within", "firstTokenTimeoutMs"];
      const message = `The model ${what} ${describeLimit(limit, this.#currentTimeoutMs())}. Try again.`;
      this.#controller.abort(new ModelError("provider_timeout", message, { retryable: true }));
    }
  }
}
