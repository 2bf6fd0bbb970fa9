import { type MouseEvent, type ReactNode, type SubmitEvent, useRef, useState } from "react";
import type { Chat, View } from "turnlog/client";

const DOING = { thinking: "Thinking…", retrying: "Asking the model again…", writing: "Writing…", tools: "Working…" };

/** A button for a request. A double click makes one request, and a failure shows beside the button. */
export function Action({ run, children }: { run(): unknown; children: ReactNode }): ReactNode {
  const [isBusy, setBusy] = useState(false);
  const [error, setError] = useState<string>();
  async function click({ detail: clicks }: MouseEvent): Promise<void> {
    if (clicks > 1) return;
    setBusy(true);
    setError(undefined);
    try {
      await run();
    } catch (failure) {
      setError(failure instanceof Error ? failure.message : `${failure}`);
    }
    setBusy(false);
  }
  return (
    <>
      <button type="button" disabled={isBusy} onClick={click}>
        {children}
      </button>
      {error && <span role="alert"> {error}</span>}
    </>
  );
}

/** The jobs that are under way, and what the agent is doing. */
export function Status({ conversation }: { conversation: Omit<View, "reply"> & Chat }): ReactNode {
  const { suspendedCalls, cancel, connection, activity, loaded } = conversation;
  const doing = activity ? DOING[activity] : loaded ? "Ready" : "Loading…";
  return (
    <>
      {suspendedCalls.map(({ id, name, progress = "started" }) => (
        <p key={id} className="note job">
          {name} <code>{id}</code>: {JSON.stringify(progress)} <Action run={() => cancel({ call: id })}>Cancel</Action>
        </p>
      ))}
      <p role="status" className="note">
        {connection === "reconnecting" ? "Reconnecting…" : doing}
      </p>
    </>
  );
}

interface ComposerProps {
  /** Takes the message over, and keeps it on the page if it cannot be sent. */
  send(text: string, files: FileList): unknown;
  isRunning: boolean;
  chat: { stop(): unknown; canRetry: boolean; retry(): unknown };
}

export function Composer({ send, isRunning, chat }: ComposerProps): ReactNode {
  const [text, setText] = useState("");
  const picker = useRef<HTMLInputElement>(null);
  function submit(event: SubmitEvent<HTMLFormElement>): void {
    event.preventDefault();
    // Resetting the form empties the input's own list.
    const photos = new DataTransfer();
    for (const file of picker.current?.files ?? []) photos.items.add(file);
    event.currentTarget.reset();
    setText("");
    send(text, photos.files);
  }
  return (
    <form onSubmit={submit}>
      <input name="text" aria-label="Message" required value={text} onChange={({ target }) => setText(target.value)} />
      <input ref={picker} aria-label="Photo" type="file" accept="image/*" multiple />
      <button type="submit">Send</button>
      {isRunning && <Action run={chat.stop}>Stop</Action>}
      {chat.canRetry && <Action run={chat.retry}>Try again</Action>}
    </form>
  );
}
