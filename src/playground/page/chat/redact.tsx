// The dialog that confirms the redaction of a message, or asks an admin for the text to redact.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Chat, Message } from "turnlog/client";
import { Dialog, Problem } from "../controls.tsx";
import { isSubmitKey } from "../document.ts";
import { useAttempt } from "../hooks.ts";

export type Target = Pick<Message, "id"> | "text";

export function Redact({ chat, target, onClose }: { chat: Chat; target: Target; onClose(): void }): VNode {
  const [text, setText] = useState("");
  const [status, setStatus] = useState<"working" | "notFound">();
  const [failure, attempt] = useAttempt();

  async function redact(): Promise<void> {
    setStatus("working");
    const isAnswered = await attempt(async () => {
      const { found } = await chat.redact(target === "text" ? { text } : { messageId: target.id });
      if (found) onClose();
      else setStatus("notFound");
    });
    if (!isAnswered) setStatus(undefined);
  }

  // The field is a textarea, because an input would drop the line breaks of a pasted key.
  function onKeyDown(event: KeyboardEvent & { currentTarget: HTMLTextAreaElement }): void {
    if (!isSubmitKey(event)) return;
    event.preventDefault();
    if (status !== "working") event.currentTarget.form?.requestSubmit();
  }

  return (
    <Dialog title={target === "text" ? "Redact a text" : "Redact this message?"} onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          void redact();
        }}
      >
        <p>
          {target === "text"
            ? "It is removed from every message, result, store and sub-agent of this conversation. A text file that holds it is deleted."
            : "Its text and files are removed. Replies that quote it stay as they are."}{" "}
          This cannot be undone, and forks are not changed.
        </p>
        {target === "text" && (
          <textarea
            autofocus
            rows={1}
            required
            aria-label="Text to redact"
            placeholder="The exact text"
            autocomplete="off"
            spellcheck={false}
            value={text}
            onInput={(event) => {
              setText(event.currentTarget.value);
              if (status === "notFound") setStatus(undefined);
            }}
            onKeyDown={onKeyDown}
          />
        )}
        <Problem
          text={status === "notFound" ? "That text was not found. Check its case and spacing." : failure?.text}
        />
        <footer>
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          <button type="submit" class="primary" disabled={status === "working"}>
            Redact
          </button>
        </footer>
      </form>
    </Dialog>
  );
}
