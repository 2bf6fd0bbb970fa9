// A sub-agent's conversation, under the call that started it.
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import type { Chat, Client, View } from "turnlog/client";
import { Problem } from "../controls.tsx";
import { addressOf } from "../document.ts";
import { useAttempt, useSnapshot, type Watchable } from "../hooks.ts";
import { History } from "./history.tsx";
import { Present } from "./present.tsx";
import type { Scope } from "./scope.tsx";

/** A sub-agent that has finished needs no stream. */
function untilFinished(chat: Chat): Watchable<View> {
  return {
    getSnapshot: chat.getSnapshot,
    subscribe(onChange) {
      const unsubscribe = chat.subscribe(() => {
        const { status, messages, suspendedCalls } = chat.getSnapshot();
        if (status === "idle" && messages.length > 0 && suspendedCalls.length === 0)
          queueMicrotask(() => unsubscribe());
        onChange();
      });
      return unsubscribe;
    },
  };
}

export function childRenderer(client: Client): Scope["renderChild"] {
  return (id) => <ChildConversation key={id} client={client} id={id} />;
}

function ChildConversation({ client, id }: { client: Client; id: string }): VNode {
  const [failure, attempt] = useAttempt();
  const scope = useMemo<Scope>(() => ({ chat: client.chat(id), attempt, renderChild: childRenderer(client) }), []);
  const view = useSnapshot(useMemo(() => untilFinished(scope.chat), []));
  return (
    <section class="child" aria-label="Sub-agent's conversation">
      <header>
        <span class="tag">Sub-agent{view.before && ", its latest messages"}</span>
        <a href={addressOf(id)}>Open with its log</a>
      </header>
      <History view={view} scope={scope} />
      <Present view={view} scope={scope} />
      <Problem text={view.error?.message} onRetry={scope.chat.reconnect} {...failure} />
    </section>
  );
}
