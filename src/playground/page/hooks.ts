import type { RefObject } from "preact";
import { useCallback, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ClientError } from "turnlog/client";
import { messageOf } from "./format.ts";

export interface Source<T> {
  subscribe(onChange: () => void): () => void;
  getSnapshot(): T;
}

/** As `useSyncExternalStore`, but it renders at most once a frame, however fast the deltas come. */
export function useSnapshot<T>(source: Source<T>): T {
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

export function noticeSignOut(error: unknown): void {
  if (error instanceof ClientError && error.code === "unauthorized") dispatchEvent(new Event(SIGNED_OUT));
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
      noticeSignOut(error);
      setProblem(messageOf(error));
      return false;
    }
  }, []);
  return [problem, attempt];
}

/** What `load` gives, or why it failed. It is asked again when `keys` change, and by `retry`. */
export function useLoaded<T>(load: () => Promise<T>, keys: unknown[]): { value?: T; problem?: string; retry(): void } {
  const [value, setValue] = useState<T>();
  const [problem, attempt] = useAttempt();
  const retry = (): void => void attempt(load().then(setValue));
  useEffect(retry, keys);
  return { value, problem, retry };
}

/** Older rows go in above the first, and the reader stays with that one. Call the result before loading them. */
export function useKeepPlace(box: RefObject<HTMLElement | null>, rows: string, oldest: unknown): () => void {
  const formerFirst = useRef<Element>(null);
  useLayoutEffect(() => {
    formerFirst.current?.scrollIntoView();
    formerFirst.current = null;
  }, [oldest]);
  return () => {
    formerFirst.current = box.current?.querySelector(rows) ?? null;
  };
}

const NEAR_END_PX = 24;

/** Keeps a scrolling element at its end while its one child grows, unless the reader has scrolled up or opened something. */
export function useStickToEnd(): RefObject<HTMLDivElement | null> {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const box = ref.current;
    if (!box?.firstElementChild) return;
    let stuck = true;
    let top = 0;
    const isAtEnd = (): boolean => box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
    box.onclick = ({ target }) => {
      if (target instanceof Element && target.closest("summary, [aria-expanded]")) stuck = false;
    };
    box.onscroll = () => {
      // The content may have grown since the scroll, so only a move upwards lets go.
      stuck = isAtEnd() || (stuck && box.scrollTop >= top);
      top = box.scrollTop;
    };
    const observer = new ResizeObserver(() => {
      stuck ||= isAtEnd();
      if (stuck) box.scrollTop = box.scrollHeight;
    });
    observer.observe(box);
    observer.observe(box.firstElementChild);
    return () => observer.disconnect();
  }, []);
  return ref;
}
