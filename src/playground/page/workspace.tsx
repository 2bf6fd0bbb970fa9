// The three panels, and which conversation they show. Its id is the address's fragment, so a reload keeps it.
import type { VNode } from "preact";
import { useCallback, useEffect, useMemo, useState } from "preact/hooks";
import { type Client, createId } from "turnlog/client";
import { ChatPane } from "./chat/pane.tsx";
import { useWindowEvent } from "./hooks.ts";
import { Inspector } from "./log/inspector.tsx";
import { Sidebar, useConversations } from "./sidebar.tsx";

const PANELS = ["Conversations", "Chat", "Log"] as const;

function idInAddress(): string {
  const id = new URLSearchParams(location.hash.slice(1)).get("chat") ?? "";
  if (/[^.]/.test(id)) return id;
  history.replaceState(null, "", `#chat=${createId()}`);
  return idInAddress();
}

export function Workspace({ client, user, onSignOut }: { client: Client; user?: string; onSignOut(): void }): VNode {
  const [id, setId] = useState(idInAddress);
  const [panel, setPanel] = useState<(typeof PANELS)[number]>("Chat");
  const [isDemo, setIsDemo] = useState(false);
  const chat = useMemo(() => client.chat(id), [client, id]);
  const list = useConversations(client);
  const title = list.conversations.find((listed) => listed.id === id)?.title;

  const navigate = useCallback(() => setId(idInAddress()), []);
  useWindowEvent("hashchange", navigate);
  useWindowEvent("online", chat.reconnect);
  useEffect(() => {
    const readInfo = async (): Promise<void> => setIsDemo((await (await fetch("/info")).json()).demo === true);
    readInfo().catch(console.error);
  }, []);
  useEffect(() => {
    document.title = `${title || "New conversation"} · turnlog`;
    // A conversation is listed from its first message on.
    if (title === undefined) return chat.onEvent(({ desc }) => desc.type === "MessageQueued" && list.refresh());
  }, [chat, title]);

  return (
    <div class="workspace" data-panel={panel}>
      <nav class="tabs" aria-label="Panels">
        {PANELS.map((name) => (
          <button key={name} type="button" aria-pressed={name === panel} onClick={() => setPanel(name)}>
            {name}
          </button>
        ))}
      </nav>
      <Sidebar list={list} current={id} user={user} onSignOut={onSignOut} onOpen={() => setPanel("Chat")} />
      <ChatPane key={`chat ${id}`} chat={chat} title={title} isDemo={isDemo} />
      <Inspector key={`log ${id}`} chat={chat} />
    </div>
  );
}
