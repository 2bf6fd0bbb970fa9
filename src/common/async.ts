export type MaybePromise<T> = T | Promise<T>;

/** `setTimeout` fires at once for a longer delay. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof Object(value).then === "function";
}

/** Settles as `work` does, or rejects with the signal's reason as soon as it aborts. The work itself goes on. */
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

/** Settles as `work` does, or as `late` does after `timeoutMs`. It leaves no timer behind to keep an object awake. */
export async function within<T>(work: MaybePromise<T>, timeoutMs: number, late: () => T): Promise<T> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const timer = setTimeout(resolve, Math.min(timeoutMs, MAX_TIMER_MS));
  try {
    return await Promise.race([work, promise.then(late)]);
  } finally {
    clearTimeout(timer);
  }
}

/** Waits, or rejects with the signal's reason as soon as it aborts. */
export function sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
  const never = new Promise<void>(() => {});
  return within(signal ? abortable(never, signal) : never, delayMs, () => {});
}

/** Settles as `work` does, or rejects after `timeoutMs` with an error that names `what` took too long. */
export function inTime<T>(work: MaybePromise<T>, timeoutMs: number, what: string): Promise<T> {
  return within(work, timeoutMs, () => {
    throw new Error(`${what} did not finish within ${timeoutMs} ms.`);
  });
}
