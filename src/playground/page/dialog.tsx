import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { IconButton } from "./icons.tsx";

/** A modal for as long as it is rendered. Closing it gives focus back to whatever opened it. */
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
