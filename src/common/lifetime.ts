import { MAX_TIMER_MS, type MaybePromise } from "./async.ts";
import { describeCause, report } from "./error.ts";

/** How long a conversation, a turn or a phase lasts in memory. It ends once, and no later than its parent. */
export class Lifetime {
  ended = false;
  /** Set if it was cut short. */
  reason: Error | undefined;
  readonly #listeners = new Set<() => void>();
  readonly #leaveParent: (() => void) | undefined;
  #controller: AbortController | undefined;

  constructor(parent?: Lifetime) {
    this.#leaveParent = parent?.onEnd(() => this.end(parent.reason));
  }

  /** Aborts if it is cut short. Most code never asks, and on workerd a signal is not cheap. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.reason) this.#controller.abort(this.reason);
    return this.#controller.signal;
  }

  check(): void {
    if (this.ended) throw this.#error();
  }

  /** Calls `listener` at the end, or at once if that is past. Gives the way to take it back. */
  onEnd(listener: () => void): () => void {
    if (this.ended) listener();
    else this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** With a `reason`, what is still under way is aborted. */
  end(reason?: Error): void {
    if (this.ended) return;
    this.ended = true;
    this.reason = reason;
    this.#leaveParent?.();
    try {
      if (reason) this.#controller?.abort(reason);
    } catch (error) {
      report("hook_failed", { hook: "abort", cause: describeCause(error) });
    }
    for (const listener of this.#listeners) listener();
    this.#listeners.clear();
  }

  /** Settles as `work` does, unless the end or the deadline comes first. The work itself goes on. */
  race<T>(work: MaybePromise<T>, deadline?: { timeoutMs: number; error(): Error }): Promise<T> {
    return new Promise((resolve, reject) => {
      const timer =
        deadline && setTimeout(() => settle(reject, deadline.error()), Math.min(deadline.timeoutMs, MAX_TIMER_MS));
      const ended = (): void => settle(reject, this.#error());
      const settle = <Value>(how: (value: Value) => void, value: Value): void => {
        if (timer !== undefined) clearTimeout(timer);
        this.#listeners.delete(ended);
        how(value);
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
