// The owner's conversations, ordered by activity. After any change, all the entries that are shown are loaded again.
import { useState } from "preact/hooks";
import type { Client, ConversationList, ListedConversation } from "turnlog/client";
import { codeOf, useAttempt, useLoaded, useWindowEvent } from "./hooks.ts";

const PAGE_ITEMS = 50;
/** The server's largest page. */
const MAX_READ_ITEMS = 1_000;

export interface Conversations extends ConversationList {
  /** The app has no index. */
  isMissing: boolean;
  /** The entry of the open conversation, even if it is beyond the entries that are shown. */
  current?: ListedConversation;
  problem?: string;
  reload(): void;
  more(): void;
  rename(id: string, title: string): void;
  erase(id: string): Promise<boolean>;
}

type LoadedList = Pick<Conversations, "conversations" | "before" | "isMissing" | "current">;

async function read(client: Client, count: number, id: string): Promise<LoadedList> {
  const conversations: ListedConversation[] = [];
  let before: string | undefined;
  try {
    do {
      const limit = Math.min(count - conversations.length, MAX_READ_ITEMS);
      const page = await client.list({ order: "updated", before, limit });
      conversations.push(...page.conversations);
      before = page.before;
    } while (before !== undefined && conversations.length < count);
  } catch (error) {
    if (codeOf(error) === "not_found") return { conversations, isMissing: true };
    throw error;
  }
  const listed = conversations.find((each) => each.id === id);
  return { conversations, before, isMissing: false, current: listed ?? (before ? await client.get(id) : undefined) };
}

export function useConversations(client: Client, id: string): Conversations {
  const [count, setCount] = useState(PAGE_ITEMS);
  const loaded = useLoaded(() => read(client, count, id), [client, count, id]);
  const list = loaded.value ?? { conversations: [], isMissing: false };
  const [problem, attempt] = useAttempt();

  function replace(changed: string, ...by: ListedConversation[]): void {
    loaded.update((old) => ({
      ...old,
      conversations: old.conversations.flatMap((each) => (each.id === changed ? by : each)),
    }));
  }
  useWindowEvent("focus", loaded.reload);
  return {
    ...list,
    current: [...list.conversations, list.current].find((each) => each?.id === id),
    problem: problem ?? loaded.problem,
    reload: loaded.reload,
    more: () => setCount(list.conversations.length + PAGE_ITEMS),
    rename: (renamed, title) => attempt(client.rename(renamed, title).then((entry) => replace(renamed, entry))),
    erase: (erased) => attempt(client.erase(erased).then(() => replace(erased))),
  };
}
