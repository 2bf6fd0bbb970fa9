import type { VNode } from "preact";
import { memo } from "preact/compat";
import { useEffect, useRef, useState } from "preact/hooks";
import { type Chat, createId, type Status } from "turnlog/client";
import type { Attempt } from "../hooks.ts";
import { Icon } from "../icons.tsx";

interface Props {
  chat: Chat;
  status: Status;
  attempt: Attempt;
  onSend(): void;
}

/** On a touch screen Enter makes a new line, and focus would cover half the page with a keyboard. */
const hasKeyboard = matchMedia("(hover: hover)").matches;

export const Composer = memo(({ chat, status, attempt, onSend }: Props): VNode => {
  const [content, setContent] = useState("");
  const field = useRef<HTMLTextAreaElement>(null);
  const failed = useRef<{ id: string; content: string }>(null);
  const isRunning = status === "running";
  const isBlank = content.trim() === "";
  const focus = (): void => void (hasKeyboard && field.current?.focus());
  useEffect(focus, []);

  async function submit(verb: "send" | "steer"): Promise<void> {
    if (isBlank) return;
    // A send that seemed to fail may have arrived. With the same id, sending it again is harmless.
    const message = failed.current?.content === content ? failed.current : { id: createId(), content };
    failed.current = null;
    setContent("");
    focus();
    onSend();
    if (await attempt(chat[verb](message))) return;
    failed.current = message;
    setContent((typed) => (typed === "" ? content : `${content}\n${typed}`));
  }

  function onKeyDown(event: KeyboardEvent): void {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
    event.preventDefault();
    void submit(isRunning && (event.ctrlKey || event.metaKey) ? "steer" : "send");
  }

  function stop(): void {
    focus();
    void attempt(chat.cancel());
  }

  return (
    <div class="composer">
      <textarea
        ref={field}
        aria-label="Message"
        placeholder={isRunning ? "Queue a message, or steer this turn" : "Message the agent"}
        rows={1}
        value={content}
        onInput={(event) => setContent(event.currentTarget.value)}
        onKeyDown={onKeyDown}
      />
      <footer>
        <span>
          {hasKeyboard && (isRunning ? "Enter queues · Ctrl+Enter steers" : "Enter sends · Shift+Enter for a new line")}
        </span>
        {status !== "idle" && (
          <button type="button" onClick={stop}>
            <Icon name="stop" /> Stop
          </button>
        )}
        {isRunning && (
          <button type="button" disabled={isBlank} onClick={() => submit("steer")}>
            <Icon name="steer" /> Steer
          </button>
        )}
        <button type="button" class="primary" aria-label="Send" disabled={isBlank} onClick={() => submit("send")}>
          <Icon name="send" />
        </button>
      </footer>
    </div>
  );
});
