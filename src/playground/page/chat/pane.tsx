import type { VNode } from "preact";
import { useCallback, useLayoutEffect, useRef } from "preact/hooks";
import type { Chat, View } from "turnlog/client";
import { useAttempt, useSnapshot, useStickToEnd } from "../hooks.ts";
import { Composer } from "./composer.tsx";
import { History } from "./history.tsx";
import { Present } from "./present.tsx";
import { Welcome } from "./welcome.tsx";

const OLDER_MESSAGES = 200;

export function ChatPane({ chat, title, isDemo }: { chat: Chat; title?: string; isDemo: boolean }): VNode {
  const view = useSnapshot(chat);
  const [problem, attempt] = useAttempt();
  const scroller = useStickToEnd();
  const toEnd = useCallback(() => scroller.current?.scrollTo(0, scroller.current.scrollHeight), []);
  const isEmpty = view.loaded && view.messages.length + view.queued.length === 0;
  const state = view.connection === "open" ? view.status : view.connection;

  // Older messages go in above the one that was first, and the reader stays with that one.
  const formerFirst = useRef<Element>(null);
  useLayoutEffect(() => {
    formerFirst.current?.scrollIntoView();
    formerFirst.current = null;
  }, [view.before]);
  function loadOlder(): void {
    formerFirst.current = scroller.current?.querySelector(".sheet > *") ?? null;
    void attempt(chat.loadOlder(OLDER_MESSAGES));
  }

  return (
    <main class="chat">
      <header>
        <h1>{title || view.messages[0]?.content.slice(0, 80) || "New conversation"}</h1>
        <span class={`status ${state}`} role="status">
          {state}
        </span>
      </header>
      <div class="scroller" ref={scroller}>
        <div class="column">
          {isEmpty && <Welcome onPick={(content) => attempt(chat.send(content))} />}
          {view.before && (
            <button type="button" class="older" onClick={loadOlder}>
              Load older messages
            </button>
          )}
          <History messages={view.messages} chat={chat} attempt={attempt} />
          <Present view={view} chat={chat} attempt={attempt} />
        </div>
      </div>
      <div class="column dock">
        <Trouble view={view} problem={problem} onRetry={() => attempt(chat.regenerate())} />
        <Composer chat={chat} status={view.status} attempt={attempt} onSend={toEnd} />
        {isDemo && (
          <p class="demo">
            <b>Demo model:</b> a few offline rules, no AI. For a real one, set <code>OPENAI_API_KEY</code> and{" "}
            <code>OPENAI_MODEL</code>.
          </p>
        )}
      </div>
    </main>
  );
}

function Trouble({ view, problem, onRetry }: { view: View; problem?: string; onRetry(): unknown }): VNode | null {
  const refusal = view.connection === "closed" ? view.error : undefined;
  const message = refusal?.message ?? problem ?? view.failure?.message;
  if (message === undefined) return null;
  // A turn can fail before its message is stored, and then the last message has had its answer.
  const last = view.messages.at(-1);
  const isUnanswered = last !== undefined && !(last.role === "assistant" && last.finishReason === "stop");
  return (
    <p role="alert" class="notice bad">
      <span>{message}</span>
      {(refusal || (!problem && isUnanswered)) && (
        <button type="button" onClick={refusal ? () => location.reload() : onRetry}>
          Try again
        </button>
      )}
    </p>
  );
}
