import type { VNode } from "preact";
import { useCallback, useEffect, useState } from "preact/hooks";
import type { Client, ConversationList, ListedConversation } from "turnlog/client";
import { useAttempt, useWindowEvent } from "./hooks.ts";
import { Icon, IconButton } from "./icons.tsx";

interface Conversations extends ConversationList {
  problem?: string;
  refresh(): void;
  more(): void;
  rename(id: string, title: string): void;
  erase(id: string): Promise<boolean>;
}

export function useConversations(client: Client): Conversations {
  const [list, setList] = useState<ConversationList>({ conversations: [] });
  const [problem, attempt] = useAttempt();
  const refresh = useCallback(() => void attempt(client.list().then(setList)), [client]);
  useEffect(refresh, [refresh]);
  useWindowEvent("focus", refresh);

  const append = (page: ConversationList): void =>
    setList({ ...page, conversations: [...list.conversations, ...page.conversations] });
  const replace = (id: string, ...by: ListedConversation[]): void =>
    setList((old) => ({ ...old, conversations: old.conversations.flatMap((each) => (each.id === id ? by : each)) }));
  return {
    ...list,
    problem,
    refresh,
    more: () => attempt(client.list({ before: list.before }).then(append)),
    rename: (id, title) => attempt(client.rename(id, title).then((renamed) => replace(id, renamed))),
    erase: (id) => attempt(client.erase(id).then(() => replace(id))),
  };
}

interface Props {
  list: Conversations;
  current: string;
  user?: string;
  onOpen(): void;
  onSignOut(): void;
}

export function Sidebar({ list, current, user, onOpen, onSignOut }: Props): VNode {
  function rename({ id, title }: ListedConversation): void {
    const given = prompt("Rename the conversation", title)?.trim();
    if (given) list.rename(id, given);
  }

  async function erase({ id, title }: ListedConversation): Promise<void> {
    if (confirm(`Erase "${title}" for good?`) && (await list.erase(id)) && id === current) location.hash = "new";
  }

  return (
    <nav class="sidebar" aria-label="Conversations">
      <div class="brand">
        <img src="/icon.svg" alt="" width={26} height={26} /> turnlog <small>playground</small>
      </div>
      {/* biome-ignore lint/a11y/useValidAnchor: it navigates; the click only shows the chat on a narrow screen */}
      <a class="button" href="#new" onClick={onOpen}>
        <Icon name="plus" /> New conversation
      </a>
      <ul>
        {list.conversations.map((listed) => (
          <li key={listed.id}>
            <a
              href={`#${new URLSearchParams({ chat: listed.id })}`}
              aria-current={listed.id === current ? "page" : undefined}
              onClick={onOpen}
            >
              {listed.title || "Untitled"}
            </a>
            <IconButton icon="edit" label="Rename" onClick={() => rename(listed)} />
            <IconButton icon="trash" label="Erase" onClick={() => erase(listed)} />
          </li>
        ))}
      </ul>
      {list.before && (
        <button type="button" onClick={list.more}>
          Show more
        </button>
      )}
      {list.problem && (
        <p role="alert" class="notice bad">
          {list.problem}
        </p>
      )}
      {user && (
        <button type="button" class="quiet" onClick={onSignOut}>
          Sign out ({user})
        </button>
      )}
    </nav>
  );
}
