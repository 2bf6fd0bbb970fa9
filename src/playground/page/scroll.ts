// Scrolling for the chat and the log. Both stay at the bottom as they grow, and keep their position when older rows are
// added above.
import type { RefObject } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";

const NEAR_END_PX = 24;

interface Scroller {
  /** The ref for the scrolling element, which must have exactly one child. */
  ref: RefObject<HTMLDivElement | null>;
  /** Call this before loading older rows, to keep the current first row in view. */
  keepPlace(): void;
  toEnd(): void;
}

/** `rowSelector` finds the rows, and `oldest` changes when older ones have been rendered. */
export function useScroller(rowSelector: string, oldest: unknown): Scroller {
  const ref = useRef<HTMLDivElement>(null);
  const formerFirst = useRef<Element>(null);
  useLayoutEffect(() => (ref.current ? stickToEnd(ref.current, rowSelector) : undefined), []);
  useLayoutEffect(() => {
    formerFirst.current?.scrollIntoView();
    formerFirst.current = null;
  }, [oldest]);
  return useMemo(
    () => ({
      ref,
      keepPlace() {
        formerFirst.current = ref.current?.querySelector(rowSelector) ?? null;
      },
      toEnd: () => ref.current?.scrollTo(0, ref.current.scrollHeight),
    }),
    [rowSelector],
  );
}

/**
 * Keeps `box` scrolled to the bottom until the user scrolls up or expands something. Returns the function that stops
 * this.
 */
function stickToEnd(box: HTMLElement, rowSelector: string): () => void {
  let isStuck = true;
  let top = 0;
  const isAtEnd = (): boolean => box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
  box.onclick = ({ target }) => {
    if (target instanceof Element && target.closest("summary, [aria-expanded]")) isStuck = false;
  };
  box.onscroll = () => {
    // The content may have grown since the scroll, so only an upward scroll unsticks the box.
    isStuck = isAtEnd() || (isStuck && box.scrollTop >= top);
    top = box.scrollTop;
  };
  const observer = new ResizeObserver(() => {
    isStuck ||= isAtEnd();
    // Content without rows, such as the welcome, should be read from its top.
    if (isStuck && box.querySelector(rowSelector)) box.scrollTop = box.scrollHeight;
  });
  for (const element of [box, ...box.children]) observer.observe(element);
  return () => observer.disconnect();
}
