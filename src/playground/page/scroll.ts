// How the chat and the log scroll: they stay at their end as they grow, and in place when older rows go in above.
import type { RefObject } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";

const NEAR_END_PX = 24;

interface Scroller {
  /** For the element that scrolls, which has one child. */
  ref: RefObject<HTMLDivElement | null>;
  /** Call it before loading older rows. */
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

/** It lets go when the reader scrolls up or opens something. Gives the function that ends it. */
function stickToEnd(box: HTMLElement, rowSelector: string): () => void {
  let isStuck = true;
  let top = 0;
  const isAtEnd = (): boolean => box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
  box.onclick = ({ target }) => {
    if (target instanceof Element && target.closest("summary, [aria-expanded]")) isStuck = false;
  };
  box.onscroll = () => {
    // The content may have grown since the scroll, so only a move upwards lets go.
    isStuck = isAtEnd() || (isStuck && box.scrollTop >= top);
    top = box.scrollTop;
  };
  const observer = new ResizeObserver(() => {
    isStuck ||= isAtEnd();
    // What stands in place of rows, such as a welcome, is read from its top.
    if (isStuck && box.querySelector(rowSelector)) box.scrollTop = box.scrollHeight;
  });
  for (const element of [box, ...box.children]) observer.observe(element);
  return () => observer.disconnect();
}
