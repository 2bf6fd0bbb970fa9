import type { VNode } from "preact";
import { memo, useSyncExternalStore } from "preact/compat";
import { useEffect, useRef } from "preact/hooks";
import type { Status } from "turnlog/client";
import { Icon, IconButton, oncePerClick, Problem } from "../controls.tsx";
import { hasKeyboard, isSubmitKey } from "../document.ts";
import type { Attempt } from "../hooks.ts";
import type { Draft } from "./draft.ts";

interface Props {
  draft: Draft;
  status: Status;
  attempt: Attempt;
  onSend(): void;
}

export const Composer = memo(({ draft, status, attempt, onSend }: Props): VNode => {
  const { content, files, unsent, uploadProblems } = useSyncExternalStore(draft.subscribe, draft.getSnapshot);
  const field = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const isRunning = status === "running";
  const focus = (): void => void (hasKeyboard && field.current?.focus());
  useEffect(focus, []);

  function submit(verb: "send" | "steer"): void {
    if (!draft.canSend) return;
    focus();
    onSend();
    draft.send(verb);
  }

  function onKeyDown(event: KeyboardEvent): void {
    if (!isSubmitKey(event)) return;
    event.preventDefault();
    submit(isRunning && (event.ctrlKey || event.metaKey) ? "steer" : "send");
  }

  function onPaste(event: ClipboardEvent): void {
    const { files: pasted, types } = event.clipboardData ?? {};
    // A spreadsheet copies a picture of its cells beside their text.
    if (!pasted?.length || (types?.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    draft.attach(pasted);
  }

  const keys = isRunning ? "Enter queues · Ctrl+Enter steers" : "Enter sends · Shift+Enter for a new line";
  return (
    <div class="composer">
      {[...new Set([...unsent.map(({ problem }) => problem), ...uploadProblems])].map((problem) => (
        <Problem key={problem} text={problem} />
      ))}
      {files.length > 0 && (
        <ul class="files" aria-label="Attached files">
          {files.map((file) => (
            <li key={file.key} class="file">
              <Icon name="file" /> <span>{file.name}</span>
              {!file.attachment && <progress aria-label={`Upload of ${file.name}`} value={file.share} />}
              <IconButton icon="cross" label={`Remove ${file.name}`} onClick={() => draft.detach(file)} />
            </li>
          ))}
        </ul>
      )}
      <textarea
        ref={field}
        data-home
        aria-label="Message"
        placeholder={isRunning ? "Queue a message, or steer this turn" : "Message the agent"}
        rows={1}
        value={content}
        onInput={(event) => draft.change({ content: event.currentTarget.value })}
        onKeyDown={onKeyDown}
        onPaste={onPaste}
      />
      <footer>
        <IconButton icon="clip" label="Attach files" onClick={() => picker.current?.click()} />
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ currentTarget: input }) => {
            draft.attach(input.files ?? []);
            input.value = "";
            focus();
          }}
        />
        <span>{files.some(({ attachment }) => !attachment) ? "Uploading…" : hasKeyboard && keys}</span>
        {status !== "idle" && (
          <button type="button" onClick={oncePerClick(() => attempt(draft.chat.stop))}>
            <Icon name="stop" /> Stop
          </button>
        )}
        {isRunning && (
          <button type="button" disabled={!draft.canSend} onClick={() => submit("steer")}>
            <Icon name="steer" /> Steer
          </button>
        )}
        <button
          type="button"
          class="primary"
          aria-label="Send"
          disabled={!draft.canSend}
          onClick={() => submit("send")}
        >
          <Icon name="send" />
        </button>
      </footer>
    </div>
  );
});
