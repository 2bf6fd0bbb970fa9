// The three panels, and which conversation they show.
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { type Client, type ClientUser, isStopping } from "turnlog/client";
import type { SignInClient } from "turnlog/client/sign-in";
import { draftOf, forgetDraft } from "./chat/drafts.ts";
import { ChatPane } from "./chat/pane.tsx";
import { useConversations } from "./conversations.ts";
import { idInAddress } from "./document.ts";
import { focusPanel, PANELS, type Panel, SkipLinks } from "./focus.tsx";
import { useWindowEvent } from "./hooks.ts";
import { Inspector } from "./log/inspector.tsx";
import { LogReader } from "./log/reader.ts";
import { Sidebar } from "./sidebar.tsx";

const RETITLE_MS = 1_500;

interface Props {
  client: Client;
  signIns: SignInClient;
  user: ClientUser;
  /** Absent if the page needed no token. */
  onSignOut?(): void;
}

export function Workspace({ client, signIns, user, onSignOut }: Props): VNode {
  const { admin: isAdmin } = user;
  const [id, setId] = useState(idInAddress);
  const [shown, show] = useState<{ panel: Panel; takesFocus?: boolean }>({ panel: "Chat" });
  const { panel } = shown;
  const draft = useMemo(() => draftOf(client, id), [client, id]);
  const { chat } = draft;
  const log = useMemo(() => new LogReader(chat), [chat]);
  useLayoutEffect(() => log.follow(), [log]);
  const account = useMemo(() => ({ userId: user.id, signIns }), [user.id, signIns]);
  const list = useConversations(client, id, onErased);

  useWindowEvent("hashchange", () => setId(idInAddress()));
  useWindowEvent("online", chat.reconnect);
  const isListed = list.conversations.some((listed) => listed.id === id);
  useEffect(() => {
    return chat.onEvent((event) => {
      const { type } = event.desc;
      const isRenamed = type === "TitleSet" || type === "Redacted";
      if (isStopping(event) || isRenamed || (type === "MessageQueued" && !isListed)) list.reload();
      // The index gets the new title a moment after the log is rewritten.
      if (type === "Redacted") setTimeout(list.reload, RETITLE_MS);
    });
  }, [chat, isListed]);
  // On a narrow screen a panel has to be shown before it can take focus.
  useLayoutEffect(() => {
    if (shown.takesFocus) focusPanel(panel);
  }, [shown]);

  function onErased(erased: string): void {
    forgetDraft(erased);
    if (erased === idInAddress()) location.hash = "new";
  }

  const skips = (...to: Panel[]): VNode => (
    <SkipLinks to={to} onSkip={(next) => show({ panel: next, takesFocus: true })} />
  );
  return (
    <div class="workspace" data-shown={panel}>
      <nav class="tabs" aria-label="Panels">
        {PANELS.map((name) => (
          <button key={name} type="button" aria-pressed={name === panel} onClick={() => show({ panel: name })}>
            {name}
          </button>
        ))}
      </nav>
      <Sidebar list={list} current={id} account={account} onSignOut={onSignOut} onOpen={() => show({ panel: "Chat" })}>
        {skips("Chat", "Log")}
      </Sidebar>
      <ChatPane key={`chat ${id}`} client={client} account={account} draft={draft} isAdmin={isAdmin}>
        {skips("Log", "Conversations")}
      </ChatPane>
      <Inspector key={`log ${id}`} chat={chat} reader={log} isAdmin={isAdmin}>
        {skips("Conversations", "Chat")}
      </Inspector>
    </div>
  );
}
