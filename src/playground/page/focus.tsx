// Keyboard navigation between the panels. Each panel marks the element that should get focus with `data-home`.
import type { VNode } from "preact";
import { hasKeyboard } from "./document.ts";

export const PANELS = ["Conversations", "Chat", "Log"] as const;
export type Panel = (typeof PANELS)[number];

const SKIP_LABELS: Record<Panel, string> = {
  Conversations: "the conversations",
  Chat: "the message box",
  Log: "the event log",
};

export function focusPanel(panel: string): void {
  document.querySelector<HTMLElement>(`[data-panel="${panel}"] [data-home]`)?.focus();
}

/** Keeps focus in the same panel when the focused control is removed from the page. */
export function keepFocus(): void {
  let focused: { element: Element; panel: string | undefined } | undefined;
  addEventListener("focusin", ({ target }) => {
    if (target instanceof Element)
      focused = { element: target, panel: target.closest<HTMLElement>("[data-panel]")?.dataset.panel };
  });
  new MutationObserver(() => {
    if (!focused?.panel || focused.element.isConnected) return;
    const { panel } = focused;
    focused = undefined;
    if (hasKeyboard && document.activeElement === document.body) focusPanel(panel);
  }).observe(document.body, { childList: true, subtree: true });
}

/** Links that skip to other panels. */
export function SkipLinks({ to, onSkip }: { to: readonly Panel[]; onSkip(panel: Panel): void }): VNode {
  return (
    <div class="skips">
      {to.map((panel) => (
        <SkipLink key={panel} to={SKIP_LABELS[panel]} onSkip={() => onSkip(panel)} />
      ))}
    </div>
  );
}

/** Inside an element of the class `skips`, the link is visible only while it has focus. */
export function SkipLink({ to, onSkip }: { to: string; onSkip(): void }): VNode {
  return (
    <a
      class="button"
      href={`#${to}`}
      onClick={(event) => {
        event.preventDefault();
        onSkip();
      }}
    >
      Skip to {to}
    </a>
  );
}
