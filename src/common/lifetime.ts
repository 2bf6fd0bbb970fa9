import { MAX_TIMER_MS, type MaybePromise } from "./async.ts";
import { describeCause, report } from "./error.ts";

/**
 * A cancellation scope for a conversation, a turn or a phase while it is in memory. A lifetime ends once, and at the
 * latest when its parent ends.
 */
export class Lifetime {
  ended = false;
  /** Why the lifetime was aborted. It stays `undefined` after a normal end. */
  reason: Error | undefined;
  readonly #listeners = new Set<() => void>();
  readonly #unsubscribeFromParent: (() => void) | undefined;
  #controller: AbortController | undefined;

  constructor(parent?: Lifetime) {
    this.#unsubscribeFromParent = parent?.onEnd(() => this.end(parent.reason));
  }

  /**
   * Aborts if the lifetime ends with a reason. It is made lazily, because it is rarely needed and costly on workerd.
   */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.reason) this.#controller.abort(this.reason);
    return this.#controller.signal;
  }

  /** Throws if the lifetime has ended. */
  check(): void {
    if (this.ended) throw this.#error();
  }

  /** Calls `listener` when the lifetime ends, or immediately if it has ended. Returns a function that unsubscribes. */
  onEnd(listener: () => void): () => void {
    if (this.ended) listener();
    else this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Ends the lifetime and its children. With a `reason`, it also aborts `signal`. */
  end(reason?: Error): void {
    if (this.ended) return;
    this.ended = true;
    this.reason = reason;
    this.#unsubscribeFromParent?.();
    try {
      if (reason) this.#controller?.abort(reason);
    } catch (error) {
      report("hook_failed", { hook: "abort", cause: describeCause(error) });
    }
    for (const listener of this.#listeners) listener();
    this.#listeners.clear();
  }

  /** Settles as `work` does, but rejects if the lifetime ends or the deadline passes first. `work` is not stopped. */
  race<T>(work: MaybePromise<T>, deadline?: { timeoutMs: number; error(): Error }): Promise<T> {
    return new Promise((resolve, reject) => {
      const timer =
        deadline && setTimeout(() => settle(reject, deadline.error()), Math.min(deadline.timeoutMs, MAX_TIMER_MS));
      const ended = (): void => settle(reject, this.#error());
      const settle = <Value>(resolveOrReject: (value: Value) => void, value: Value): void => {
        if (timer !== undefined) clearTimeout(timer);
        this.#listeners.delete(ended);
        resolveOrReject(value);
      };
      this.onEnd(ended);
      Promise.resolve(work).then(
        (value) => settle(resolve, value),
        (error: unknown) => settle(reject, error),
      );
    });
  }

  #error(): Error {
    return this.reason ?? new DOMException("The turn has ended.", "AbortError");
  }
}
