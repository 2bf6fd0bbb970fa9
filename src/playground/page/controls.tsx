// The small parts that every panel is made of.
import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatCount } from "./format.ts";

const PATHS = {
  plus: "M8 3v10M3 8h10",
  send: "M8 13V3M3.5 7.5 8 3l4.5 4.5",
  stop: "M4.5 4.5h7v7h-7z",
  steer: "M3 13V9a3 3 0 0 1 3-3h7M10 3l3 3-3 3",
  edit: "m3 13 .7-3L11 2.7 13.3 5 6 12.3z",
  again: "M13 8a5 5 0 1 1-1.7-3.75L13 6M13 2.5V6H9.5",
  trash: "M3 4.5h10M6.5 4.5v-2h3v2M4.5 4.5l.5 9h6l.5-9",
  redact: "M6.5 13.5h7M6.5 13.5 2.5 9.5l7-7 4 4zM5.5 6.5l4 4",
  check: "m3.5 8.5 3 3 6-7",
  cross: "m4 4 8 8M12 4l-8 8",
  question: "M5.5 5.5a2.5 2.5 0 1 1 3.5 2.3c-.7.3-1 .8-1 1.7M8 12.5v.01",
  pause: "M6 4v8M10 4v8",
  spinner: "M13 8a5 5 0 1 1-5-5",
  clip: "m12.5 7.5-4.6 4.6a2.8 2.8 0 0 1-4-4l5-5a1.9 1.9 0 0 1 2.7 2.7L7 10.4",
  file: "M4 2.5h5l3 3v8H4zM9 2.5v3h3",
  fork: "M8 13.5V9L4 5.5v-3M8 9l4-3.5v-3",
  save: "M8 2.5v8M4.5 7 8 10.5 11.5 7M3 13.5h10",
  chevron: "m6 4 4 4-4 4",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

/** Ignores the second click of a double click, because another button may have moved under the pointer by then. */
export function oncePerClick(action: () => unknown): (event: MouseEvent) => void {
  return (event) => {
    if (event.detail < 2) action();
  };
}

export function IconButton({ icon, label, onClick }: { icon: IconName; label: string; onClick(): unknown }): VNode {
  return (
    <button type="button" class="quiet" aria-label={label} title={label} onClick={oncePerClick(onClick)}>
      <Icon name={icon} />
    </button>
  );
}

/** A link that opens in another tab and sends no referrer. The caller must have checked that `href` is safe. */
export function ExternalLink(props: { href: string; class?: string; children: ComponentChildren }): VNode {
  return <a {...props} title={props.href} target="_blank" rel="noopener noreferrer" />;
}

/** An error message, with a retry button if `onRetry` is given. */
export function Problem({ text, onRetry }: { text?: string; onRetry?: () => unknown }): VNode | null {
  if (text === undefined) return null;
  return (
    <p role="alert" class="problem">
      <span>{text}</span>
      {onRetry && (
        <button type="button" onClick={oncePerClick(onRetry)}>
          Try again
        </button>
      )}
    </p>
  );
}

/**
 * A modal dialog that is open for as long as it is rendered. Closing it returns focus to the control that opened it.
 */
export function Dialog(props: { title: string; onClose(): void; children: ComponentChildren }): VNode {
  const ref = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    return () => dialog?.close();
  }, []);
  return (
    <dialog ref={ref} aria-label={props.title} onClose={props.onClose}>
      <header>
        <h2>{props.title}</h2>
        <IconButton icon="cross" label="Close" onClick={props.onClose} />
      </header>
      {props.children}
    </dialog>
  );
}

const FIRST_ITEMS = 20;
const MORE_ITEMS = 200;

/** The start of a long list, and a button that shows more of it. */
export function Paged<T>({ items, render }: { items: T[]; render(item: T): VNode }): VNode {
  const [count, setCount] = useState(FIRST_ITEMS);
  return (
    <>
      {items.slice(0, count).map(render)}
      {items.length > count && (
        <button type="button" class="more" onClick={() => setCount(count + MORE_ITEMS)}>
          Show more ({formatCount(items.length - count)} left)
        </button>
      )}
    </>
  );
}
