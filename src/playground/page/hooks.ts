// How components hear of changes, and wait for requests.
import { useCallback, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ClientError } from "turnlog/client";
import { formatError } from "./format.ts";

export interface Watchable<T> {
  subscribe(onChange: () => void): () => void;
  getSnapshot(): T;
}

/** As `useSyncExternalStore`, but it renders at most once a frame, however fast the deltas come. */
export function useSnapshot<T>(source: Watchable<T>): T {
  const [, setFrame] = useState(0);
  useLayoutEffect(() => {
    let frame = 0;
    const unsubscribe = source.subscribe(() => {
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        // Not the frame's time, which two frames can share.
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

/** The window's event for credentials that have stopped working. */
export const SIGNED_OUT = "turnlog:signedout";

export function signOutIfUnauthorized(error: unknown): void {
  if (codeOf(error) === "unauthorized") dispatchEvent(new Event(SIGNED_OUT));
}

export function codeOf(error: unknown): string | undefined {
  return error instanceof ClientError ? error.code : undefined;
}

/** The words for a request that failed. If its credentials were refused, the page also asks for new ones. */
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

/** Waits for a command, and gives whether it worked. */
export type Attempt = (work: Promise<unknown>) => Promise<boolean>;

/** The message of the last command, if it failed, and the function to run commands through. */
export function useAttempt(): [problem: string | undefined, attempt: Attempt] {
  const [problem, setProblem] = useState<string>();
  const attempt = useCallback<Attempt>(async (work) => {
    setProblem(undefined);
    try {
      await work;
      return true;
    } catch (error) {
      setProblem(problemOf(error));
      return false;
    }
  }, []);
  return [problem, attempt];
}

interface Loaded<T> {
  value?: T;
  problem?: string;
  /** It keeps its identity. */
  reload(): void;
  /** Shows a change at once, and reloads. */
  update(change: (value: T) => T): void;
}

/** What `load` gives, or why it failed. It is asked again when `keys` change, and the old value stays meanwhile. */
export function useLoaded<T>(load: () => Promise<T>, keys: unknown[]): Loaded<T> {
  const [value, setValue] = useState<T>();
  const [problem, setProblem] = useState<string>();
  const [reloads, setReloads] = useState(0);
  useLayoutEffect(() => {
    // A slow answer may be from before a change, so only the last that was asked for counts.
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
