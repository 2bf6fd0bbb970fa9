import type { ComponentChildren, VNode } from "preact";
import { memo } from "preact/compat";
import { useState } from "preact/hooks";
import type { Attachment, Chat, Message } from "turnlog/client";
import { IconButton } from "../controls.tsx";
import { Files } from "./files.tsx";
import type { Scope } from "./scope.tsx";

interface BubbleProps {
  chat: Chat;
  message: { id: string; content: string; attachments?: Attachment[] };
  isQueued?: boolean;
  /** The buttons and tags beside the text. */
  children: ComponentChildren;
}

export function Bubble({ chat, message, isQueued, children }: BubbleProps): VNode {
  return (
    <article class={isQueued ? "user queued" : "user"}>
      <Files chat={chat} message={message} />
      {children}
      {message.content && <p>{message.content}</p>}
    </article>
  );
}

const focus = (field: HTMLTextAreaElement | null): void => field?.focus();

export const UserRow = memo((props: { message: Message & { role: "user" }; scope: Scope; showsAuthor: boolean }) => {
  const { message, showsAuthor } = props;
  const { chat, commands, redact } = props.scope;
  const [edited, setEdited] = useState<string>();
  if (edited === undefined) {
    return (
      <Bubble chat={chat} message={message}>
        {commands && <IconButton icon="edit" label="Edit" onClick={() => setEdited(message.content)} />}
        {redact && <IconButton icon="redact" label="Redact" onClick={() => redact(message)} />}
        {message.steered && <span class="tag">Steered</span>}
        {showsAuthor && <span class="tag">{message.author}</span>}
      </Bubble>
    );
  }
  return (
    <form
      class="composer editing"
      onSubmit={(event) => {
        event.preventDefault();
        commands?.rewind(message, { content: edited, onStarted: () => setEdited(undefined) });
      }}
    >
      <textarea
        ref={focus}
        aria-label="Edited message"
        value={edited}
        onInput={(event) => setEdited(event.currentTarget.value)}
        onKeyDown={(event) => event.key === "Escape" && setEdited(undefined)}
      />
      <footer>
        <span>What follows this message will be replaced.</span>
        <button type="button" onClick={() => setEdited(undefined)}>
          Cancel
        </button>
        <button type="submit" class="primary">
          Save
        </button>
      </footer>
    </form>
  );
});
