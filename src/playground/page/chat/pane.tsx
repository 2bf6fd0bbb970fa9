import { type ComponentChildren, Fragment, type VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { Client, View } from "turnlog/client";
import { IconButton, Problem } from "../controls.tsx";
import { addressOf, isNewConversation, LOGO, markAsStarted, SETTINGS } from "../document.ts";
import { signOutIfUnauthorized, useAttempt, useSnapshot, useWindowEvent } from "../hooks.ts";
import { useScroller } from "../scroll.ts";
import { childRenderer } from "./child.tsx";
import { Composer } from "./composer.tsx";
import type { Draft } from "./draft.ts";
import { History } from "./history.tsx";
import { Present } from "./present.tsx";
import { Redact, type Target } from "./redact.tsx";
import { type Account, type Scope, useCommands } from "./scope.tsx";

const OLDER_MESSAGES = 200;

interface Props {
  client: Client;
  account: Account;
  draft: Draft;
  isAdmin: boolean;
  /** The skip links, which come just before the message box in tab order. */
  children: ComponentChildren;
}

export function ChatPane({ client, account, draft, isAdmin, children }: Props): VNode {
  const { chat } = draft;
  const view = useSnapshot(chat);
  const { parent, forkedFrom } = view;
  const [failure, attempt] = useAttempt(situationOf(view));
  const [commands, question] = useCommands(client, chat, attempt);
  const [redacting, setRedacting] = useState<Target>();
  const scope = useMemo<Scope>(() => {
    const shared = { chat, attempt, renderChild: childRenderer(client) };
    return parent ? shared : { ...shared, commands, account, redact: setRedacting };
  }, [chat, commands, account, parent]);
  const [isDropping, setIsDropping] = useState(false);
  const scroller = useScroller(".sheet > *", view.before);
  const isEmpty =
    view.loaded && view.messages.length + view.endings.length + view.queued.length + view.sending.length === 0;
  const state = view.connection !== "open" ? view.connection : view.paused ? "paused" : view.status;
  const isMissing = isEmpty && !isNewConversation();
  const title =
    view.title || (isMissing ? "Erased or empty conversation" : isEmpty ? "New conversation" : "Conversation");
  const hasMessages = view.messages.length > 0;
  useEffect(() => void (hasMessages && markAsStarted()), [hasMessages]);
  useEffect(() => draft.dropArrived(view), [view.messages, view.queued]);
  // A dropped stream reconnects by itself and the status shows that, so only a final error is shown here.
  const connectionError = view.connection === "closed" || !view.loaded ? view.error : undefined;
  useEffect(() => signOutIfUnauthorized(connectionError), [connectionError]);
  useLayoutEffect(() => {
    const untitled = document.title;
    document.title = `${forkedFrom ? "Fork: " : ""}${title} · turnlog`;
    return () => {
      document.title = untitled;
    };
  }, [title, forkedFrom]);

  function loadOlder(): void {
    scroller.keepPlace();
    void attempt(() => chat.loadOlder(OLDER_MESSAGES));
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
        {forkedFrom && (
          <a
            class="button badge"
            href={addressOf(forkedFrom)}
            title="Open the conversation that this one was copied from"
          >
            Fork
          </a>
        )}
        {isAdmin && !parent && view.seq > 0 && (
          <IconButton icon="redact" label="Redact a text" onClick={() => setRedacting("text")} />
        )}
        <span class={`status ${state}`} role="status">
          {state}
        </span>
      </header>
      <div class="scroller" ref={scroller.ref}>
        <div class="column">
          {isEmpty &&
            (isMissing ? <Missing id={chat.id} /> : <Welcome onPick={(content) => draft.sendText(content)} />)}
          {view.before && (
            <button type="button" class="older" onClick={loadOlder}>
              Load older messages
            </button>
          )}
          {/* The key drops whatever a row has read, such as nested calls or a sub-agent's conversation. */}
          <Fragment key={view.redactedSeq}>
            <History view={view} scope={scope} />
            <Present view={view} scope={scope} />
          </Fragment>
        </div>
      </div>
      <div class="column dock">
        <Problem {...(connectionError ? { text: connectionError.message, onRetry: chat.reconnect } : failure)} />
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

/** Changes whenever the conversation moves on, and so a command's failure is no longer true. */
function situationOf({ status, paused, messages, endings, pendingCalls, suspendedCalls, queued }: View): string {
  const counts = [pendingCalls, suspendedCalls, queued].map(({ length }) => length);
  return [status, paused, messages.at(-1)?.seq, endings.at(-1)?.seq, ...counts].join();
}

/** The server keeps nothing of an erased conversation, so the page cannot tell it from one that never began. */
function Missing({ id }: { id: string }): VNode {
  return (
    <div class="welcome">
      <h2>Nothing is here</h2>
      <p>
        The conversation <code>{id}</code> was erased, or has never had a message. A message starts it afresh.
      </p>
    </div>
  );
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
