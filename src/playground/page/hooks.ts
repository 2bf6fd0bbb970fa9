import type { RefObject } from "preact";
import { useCallback, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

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
      frame ||= requestAnimationFrame((time) => {
        frame = 0;
        setFrame(time);
      });
    });
    return () => {
      cancelAnimationFrame(frame);
      unsubscribe();
    };
  }, [source]);
  return source.getSnapshot();
}

export function useWindowEvent(type: keyof WindowEventMap, listener: () => void): void {
  useEffect(() => {
    addEventListener(type, listener);
    return () => removeEventListener(type, listener);
  }, [type, listener]);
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
      setProblem(error instanceof Error ? error.message : `${error}`);
      return false;
    }
  }, []);
  return [problem, attempt];
}

const NEAR_END_PX = 24;

/** Keeps a scrolling element at its end while its one child grows, unless the reader has scrolled up. */
export function useStickToEnd(): RefObject<HTMLDivElement | null> {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const box = ref.current;
    if (!box?.firstElementChild) return;
    let stuck = true;
    let top = 0;
    box.onscroll = () => {
      // The content may have grown since the scroll, so only a move upwards lets go.
      stuck = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX || (stuck && box.scrollTop >= top);
      top = box.scrollTop;
    };
    const observer = new ResizeObserver(() => {
      if (stuck) box.scrollTop = box.scrollHeight;
    });
    observer.observe(box);
    observer.observe(box.firstElementChild);
    return () => observer.disconnect();
  }, []);
  return ref;
}
