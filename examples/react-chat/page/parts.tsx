import { type ReactNode, type SubmitEvent, useRef, useState } from "react";
import type { Chat, View } from "turnlog/client";

const DOING = { thinking: "Thinking…", retrying: "Asking the model again…", writing: "Writing…", tools: "Working…" };

/** The jobs that are under way, and what the agent is doing. */
export function Status({ conversation }: { conversation: Omit<View, "reply"> & Chat }): ReactNode {
  const { suspendedCalls, cancel, connection, activity, loaded } = conversation;
  const doing = activity ? DOING[activity] : loaded ? "Ready" : "Loading…";
  return (
    <>
      {suspendedCalls.map(({ id, name, progress = "started" }) => (
        <p key={id} className="note job">
          {name} <code>{id}</code>: {JSON.stringify(progress)}{" "}
          <button type="button" onClick={() => cancel({ call: id })}>
            Cancel
          </button>
        </p>
      ))}
      <p role="status" className="note">
        {connection === "reconnecting" ? "Reconnecting…" : doing}
      </p>
    </>
  );
}

export function Approval({ what, answer }: { what: string; answer(approved: boolean): unknown }): ReactNode {
  return (
    <p>
      {what}{" "}
      <button type="button" onClick={() => answer(true)}>
        Approve
      </button>{" "}
      <button type="button" onClick={() => answer(false)}>
        Deny
      </button>
    </p>
  );
}

interface ComposerProps {
  /** If it rejects, the text comes back into the box. */
  send(text: string, files: FileList): Promise<unknown>;
  isRunning: boolean;
  chat: { stop(): unknown; canRetry: boolean; retry(): unknown };
}

export function Composer({ send, isRunning, chat }: ComposerProps): ReactNode {
  const [text, setText] = useState("");
  const [error, setError] = useState<Error>();
  const picker = useRef<HTMLInputElement>(null);
  function submit(event: SubmitEvent<HTMLFormElement>): void {
    event.preventDefault();
    // Resetting the form empties the input's own list.
    const photos = new DataTransfer();
    for (const file of picker.current?.files ?? []) photos.items.add(file);
    event.currentTarget.reset();
    setText("");
    setError(undefined);
    send(text, photos.files).catch((failure: Error) => {
      setText((typed) => text + typed);
      setError(failure);
    });
  }
  return (
    <form onSubmit={submit}>
      <input name="text" aria-label="Message" required value={text} onChange={({ target }) => setText(target.value)} />
      <input ref={picker} aria-label="Photo" type="file" accept="image/*" multiple />
      <button type="submit">Send</button>
      {isRunning && (
        <button type="button" onClick={chat.stop}>
          Stop
        </button>
      )}
      {chat.canRetry && (
        <button type="button" onClick={() => chat.retry()}>
          Try again
        </button>
      )}
      {error && <p role="alert">{error.message}</p>}
    </form>
  );
}
