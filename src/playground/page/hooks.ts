// Hooks with which components subscribe to changes and wait for requests.
import { useCallback, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ClientError } from "turnlog/client";
import { formatError } from "./format.ts";

export interface Watchable<T> {
  subscribe(onChange: () => void): () => void;
  getSnapshot(): T;
}

/** Like `useSyncExternalStore`, but it renders at most once per animation frame, however fast the deltas come. */
export function useSnapshot<T>(source: Watchable<T>): T {
  const [, setFrame] = useState(0);
  useLayoutEffect(() => {
    let frame = 0;
    const unsubscribe = source.subscribe(() => {
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        // Use a counter, because two frames can have the same timestamp.
        setFrame((count) => count + 1);
      });
    });
    return () => {
      cancelAnimationFrame(frame);
      unsubscribe();
    };
  }, [source]);
  return source.getSnapshot();
}

/** The event that is dispatched on `window` when the credentials stop working. */
export const SIGNED_OUT = "turnlog:signedout";

export function signOutIfUnauthorized(error: unknown): void {
  if (codeOf(error) === "unauthorized") dispatchEvent(new Event(SIGNED_OUT));
}

export function codeOf(error: unknown): string | undefined {
  return error instanceof ClientError ? error.code : undefined;
}

/**
 * The message to show for a failed request. If the credentials were refused, this also makes the page ask for new ones.
 */
export function problemOf(error: unknown): string {
  signOutIfUnauthorized(error);
  return formatError(error);
}

export function useWindowEvent(type: keyof WindowEventMap | typeof SIGNED_OUT, listener: (event: Event) => void): void {
  const latest = useRef(listener);
  latest.current = listener;
  useLayoutEffect(() => {
    const listen = (event: Event): void => latest.current(event);
    addEventListener(type, listen);
    return () => removeEventListener(type, listen);
  }, [type]);
}

/** Runs a command, and returns whether it succeeded. "Try again" runs `work` once more. */
export type Attempt = (work: () => Promise<unknown>) => Promise<boolean>;

/** The props of the `Problem` that shows a failed command. */
export interface Failure {
  text: string;
  onRetry(): unknown;
}

/**
 * Returns the failure of the last command, if it failed, and the function to run commands through. `situation` sums up
 * what the commands act on. When it changes, a failure is out of date and is dropped.
 */
export function useAttempt(situation?: string): [failure: Failure | undefined, attempt: Attempt] {
  const [failure, setFailure] = useState<Failure>();
  const latest = useRef(situation);
  useLayoutEffect(() => {
    latest.current = situation;
    setFailure(undefined);
  }, [situation]);
  const attempt: Attempt = useCallback(async (work) => {
    const before = latest.current;
    setFailure(undefined);
    try {
      await work();
      return true;
    } catch (error) {
      // A conflict with a change that the page has shown meanwhile needs no words.
      const isOvertaken = codeOf(error) === "conflict" && latest.current !== before;
      if (!isOvertaken) setFailure({ text: problemOf(error), onRetry: () => attempt(work) });
      return false;
    }
  }, []);
  return [failure, attempt];
}

interface Loaded<T> {
  value?: T;
  problem?: string;
  /** Loads again. This is the same function in every render. */
  reload(): void;
  /** Shows a change at once, and reloads. */
  update(change: (value: T) => T): void;
}

/**
 * The result of `load`, or its error message. `load` runs again when `keys` change, and the old value is kept
 * meanwhile.
 */
export function useLoaded<T>(load: () => Promise<T>, keys: unknown[]): Loaded<T> {
  const [value, setValue] = useState<T>();
  const [problem, setProblem] = useState<string>();
  const [reloads, setReloads] = useState(0);
  useLayoutEffect(() => {
    // A slow response may predate a change, so only the response to the latest request is used.
    let isLast = true;
    setProblem(undefined);
    load().then(
      (loaded) => isLast && setValue(loaded),
      (error) => isLast && setProblem(problemOf(error)),
    );
    return () => {
      isLast = false;
    };
  }, [...keys, reloads]);
  const reload = useCallback(() => setReloads((count) => count + 1), []);
  function update(change: (value: T) => T): void {
    setValue((old) => old && change(old));
    reload();
  }
  return { value, problem, reload, update };
}
