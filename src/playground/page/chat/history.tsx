// The stored messages. Nothing here renders while a reply streams.
import type { VNode } from "preact";
import { memo } from "preact/compat";
import { useState } from "preact/hooks";
import type { Chat, Message } from "turnlog/client";
import type { Attempt } from "../hooks.ts";
import { Icon, IconButton } from "../icons.tsx";
import { Markdown } from "./markdown.tsx";
import { ToolCard } from "./tool-card.tsx";

type Commands = { chat: Chat; attempt: Attempt };

/** The browser skips a sheet that is out of sight, so a long history adds little to the cost of a frame. */
const EVENTS_PER_SHEET = 200;

const ENDINGS: Record<string, string> = {
  cancelled: "Cancelled",
  length: "Cut off at the output limit",
  content_filter: "Cut off by the provider's filter",
  error: "Cut off by an error",
};

export const History = memo(({ messages, ...commands }: { messages: Message[] } & Commands) => (
  <div class="history" role="log" aria-label="Messages">
    {[...Map.groupBy(messages, ({ seq }) => Math.floor(seq / EVENTS_PER_SHEET))].map(([key, sheet]) => (
      <div key={key} class="sheet">
        {sheet.map((message) => (
          <Row key={message.seq} message={message} {...commands} />
        ))}
      </div>
    ))}
  </div>
));

const Row = memo(({ message, chat, attempt }: { message: Message } & Commands) => {
  if (message.role === "user") return <UserRow message={message} chat={chat} attempt={attempt} />;
  if (message.role === "tool") {
    const { toolCall, error, result } = message;
    return <ToolCard call={toolCall} state={error === undefined ? "done" : "failed"} outcome={error ?? result} />;
  }
  const ending = ENDINGS[message.finishReason];
  return (
    <article class="assistant">
      {message.reasoning && <Reasoning text={message.reasoning} />}
      {message.content && <Markdown text={message.content} />}
      {message.toolCalls.length === 0 && (
        <footer>
          {ending && <span class="tag">{ending}</span>}
          <IconButton
            icon="again"
            label="Regenerate"
            onClick={() => attempt(chat.regenerate({ messageId: message.id }))}
          />
        </footer>
      )}
    </article>
  );
});

export function Reasoning({ text, live = false }: { text: string; live?: boolean }): VNode {
  return (
    <details class="reasoning" open={live}>
      <summary>
        <Icon name="chevron" /> {live ? "Reasoning…" : "Reasoning"}
      </summary>
      <p>{text}</p>
    </details>
  );
}

const focus = (field: HTMLTextAreaElement | null): void => field?.focus();

function UserRow({ message, chat, attempt }: { message: Message & { role: "user" } } & Commands): VNode {
  const [draft, setDraft] = useState<string>();
  if (draft === undefined) {
    return (
      <article class="user">
        <IconButton icon="edit" label="Edit" onClick={() => setDraft(message.content)} />
        {message.steered && <span class="tag">Steered</span>}
        {message.attachments?.map(({ name, mediaType }, index) => (
          <span key={index} class="tag">
            {name ?? mediaType}
          </span>
        ))}
        <p>{message.content}</p>
      </article>
    );
  }
  return (
    <form
      class="composer editing"
      onSubmit={async (event) => {
        event.preventDefault();
        if (await attempt(chat.regenerate({ messageId: message.id, content: draft }))) setDraft(undefined);
      }}
    >
      <textarea
        ref={focus}
        aria-label="Edited message"
        value={draft}
        onInput={(event) => setDraft(event.currentTarget.value)}
        onKeyDown={(event) => event.key === "Escape" && setDraft(undefined)}
      />
      <footer>
        <span>What follows this message will be replaced.</span>
        <button type="button" onClick={() => setDraft(undefined)}>
          Cancel
        </button>
        <button type="submit" class="primary">
          Save
        </button>
      </footer>
    </form>
  );
}
