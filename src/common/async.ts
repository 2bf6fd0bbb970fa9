import { describeDuration } from "./amounts.ts";

export type MaybePromise<T> = T | Promise<T>;

/** The longest delay that `setTimeout` accepts. With a longer one it fires immediately. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof Object(value).then === "function";
}

/** Settles as `work` does, or rejects with the signal's reason as soon as the signal aborts. `work` is not stopped. */
export function abortable<T>(work: MaybePromise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort, { once: true });
    Promise.resolve(work)
      .then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", abort));
  });
}

/**
 * Settles as `work` does. If that takes over `timeoutMs`, it returns or throws what `onTimeout` does. The timer is
 * always cleared, because a pending timer keeps a Durable Object awake.
 */
export async function within<T>(work: MaybePromise<T>, timeoutMs: number, onTimeout: () => T): Promise<T> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const timer = setTimeout(resolve, Math.min(timeoutMs, MAX_TIMER_MS));
  try {
    return await Promise.race([work, promise.then(onTimeout)]);
  } finally {
    clearTimeout(timer);
  }
}

/** Waits for `delayMs`, or rejects with the signal's reason as soon as the signal aborts. */
export function sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
  const never = new Promise<void>(() => {});
  return within(signal ? abortable(never, signal) : never, delayMs, () => {});
}

/** Settles as `work` does, or rejects after `timeoutMs` with an error that says that `subject` took too long. */
export function inTime<T>(work: MaybePromise<T>, timeoutMs: number, subject: string): Promise<T> {
  return within(work, timeoutMs, () => {
    throw new Error(`${subject} did not finish within ${describeDuration(timeoutMs)}.`);
  });
}
