import type { ComponentChildren, VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Client, View } from "turnlog/client";
import { IconButton, Problem } from "../controls.tsx";
import { addressOf, LOGO, SETTINGS } from "../document.ts";
import { signOutIfUnauthorized, useAttempt, useSnapshot, useWindowEvent } from "../hooks.ts";
import { useScroller } from "../scroll.ts";
import { childRenderer } from "./child.tsx";
import { Composer } from "./composer.tsx";
import type { Draft } from "./draft.ts";
import { History } from "./history.tsx";
import { Present } from "./present.tsx";
import { Redact, type Target } from "./redact.tsx";
import { type Scope, useCommands } from "./scope.tsx";

const OLDER_MESSAGES = 200;
const TITLE_CHARS = 80;

interface Props {
  client: Client;
  draft: Draft;
  isAdmin: boolean;
  listedTitle?: string;
  /** The skip links, which come just before the message box in tab order. */
  children: ComponentChildren;
}

export function ChatPane({ client, draft, isAdmin, listedTitle, children }: Props): VNode {
  const { chat } = draft;
  const view = useSnapshot(chat);
  const { parent } = view;
  const [problem, attempt] = useAttempt();
  const [commands, question] = useCommands(client, chat, attempt);
  const [redacting, setRedacting] = useState<Target>();
  const scope = useMemo<Scope>(() => {
    const shared = { chat, attempt, renderChild: childRenderer(client) };
    return parent ? shared : { ...shared, commands, redact: setRedacting };
  }, [chat, commands, parent]);
  const [isDropping, setIsDropping] = useState(false);
  const scroller = useScroller(".sheet > *", view.before);
  const isEmpty =
    view.loaded && view.messages.length + view.endings.length + view.queued.length + view.sending.length === 0;
  const state = view.connection !== "open" ? view.connection : view.paused ? "paused" : view.status;
  const title = titleOf(view, listedTitle);
  // A dropped stream reconnects by itself and the status shows that, so only a final error is shown here.
  const connectionError = view.connection === "closed" || !view.loaded ? view.error : undefined;
  useEffect(() => signOutIfUnauthorized(connectionError), [connectionError]);
  useEffect(() => {
    document.title = `${title} · turnlog`;
  }, [title]);

  function loadOlder(): void {
    scroller.keepPlace();
    void attempt(chat.loadOlder(OLDER_MESSAGES));
  }

  // The whole window accepts dropped files. Otherwise the browser would navigate to a file that was dropped beside the
  // target.
  function onDrag(event: Event): void {
    if (parent || !(event instanceof DragEvent) || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    setIsDropping(event.type === "dragover");
    if (event.type === "drop") draft.attach(event.dataTransfer.files);
  }
  useWindowEvent("dragover", onDrag);
  useWindowEvent("dragleave", onDrag);
  useWindowEvent("drop", onDrag);

  return (
    <main class={isDropping ? "chat dropping" : "chat"} data-panel="Chat">
      <header>
        <h1>{title}</h1>
        {isAdmin && !parent && view.seq > 0 && (
          <IconButton icon="redact" label="Redact a text" onClick={() => setRedacting("text")} />
        )}
        <span class={`status ${state}`} role="status">
          {state}
        </span>
      </header>
      <div class="scroller" ref={scroller.ref}>
        <div class="column">
          {isEmpty && <Welcome onPick={(content) => attempt(chat.send(content))} />}
          {view.before && (
            <button type="button" class="older" onClick={loadOlder}>
              Load older messages
            </button>
          )}
          {/* The key closes whatever a row has opened, such as a sub-agent's conversation. */}
          <History
            key={view.redactedSeq}
            messages={view.messages}
            endings={view.endings}
            canRetry={view.canRetry}
            scope={scope}
          />
          <Present view={view} scope={scope} />
        </div>
      </div>
      <div class="column dock">
        <Problem text={connectionError?.message ?? problem} onRetry={connectionError && chat.reconnect} />
        {children}
        {parent ? (
          <a class="button" href={addressOf(parent)} data-home>
            A sub-agent's conversation. Back to the one that called it
          </a>
        ) : (
          <Composer draft={draft} status={view.status} attempt={attempt} onSend={scroller.toEnd} />
        )}
        {SETTINGS.notice && <p class="footnote">{SETTINGS.notice}</p>}
      </div>
      {question}
      {redacting && <Redact chat={chat} target={redacting} onClose={() => setRedacting(undefined)} />}
    </main>
  );
}

/** Without an index, a conversation is titled by its first message, if that message has been loaded. */
function titleOf({ title, messages, before, loaded }: View, listed: string | undefined): string {
  const first = loaded && !before ? (messages[0]?.content.slice(0, TITLE_CHARS) ?? "New conversation") : "";
  return title || listed || first || "Conversation";
}

function Welcome({ onPick }: { onPick(content: string): unknown }): VNode {
  return (
    <div class="welcome">
      <img src={LOGO} alt="" width={48} height={48} />
      <h2>Every turn is a log</h2>
      <p>Send a message, and watch its events arrive. Reload or open a second tab: the turn carries on.</p>
      <div>
        {SETTINGS.suggestions?.map(({ label, content }) => (
          <button key={label} type="button" onClick={() => onPick(content)}>
            <b>{label}</b> {content}
          </button>
        ))}
      </div>
    </div>
  );
}
