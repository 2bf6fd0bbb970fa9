// The owner's conversations, ordered by activity. After any change, all the entries that are shown are loaded again.
import { useState } from "preact/hooks";
import type { Client, ConversationList, ListedConversation } from "turnlog/client";
import { codeOf, type Failure, useAttempt, useLoaded, useWindowEvent } from "./hooks.ts";

const PAGE_ITEMS = 50;
/** The server's largest page. */
const MAX_READ_ITEMS = 1_000;

export interface Conversations extends ConversationList {
  /** The app has no index. */
  isMissing: boolean;
  /** Why the list could not be changed or read. */
  failure?: Failure;
  reload(): void;
  more(): void;
  rename(id: string, title: string): void;
  erase(id: string): void;
}

type LoadedList = Pick<Conversations, "conversations" | "before" | "isMissing">;

async function read(client: Client, count: number): Promise<LoadedList> {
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
  return { conversations, before, isMissing: false };
}

export function useConversations(client: Client, openId: string, onErased: (id: string) => void): Conversations {
  const [count, setCount] = useState(PAGE_ITEMS);
  const loaded = useLoaded(() => read(client, count), [client, count, openId]);
  const list = loaded.value ?? { conversations: [], isMissing: false };
  /** The entry that was last renamed or erased. Once the list shows a change of it, a failure to change it is over. */
  const [changedId, setChangedId] = useState<string>();
  const [failure, attempt] = useAttempt(list.conversations.find(({ id }) => id === changedId)?.title);

  /** `request` gives what takes the entry's place. The list is read even after a failure, whose request may have arrived. */
  function change(changed: string, request: () => Promise<ListedConversation[]>): void {
    setChangedId(changed);
    void attempt(async () => {
      const by = await request().finally(loaded.reload);
      loaded.update((old) => ({
        ...old,
        conversations: old.conversations.flatMap((each) => (each.id === changed ? by : each)),
      }));
    });
  }
  useWindowEvent("focus", loaded.reload);
  return {
    ...list,
    failure: failure ?? (loaded.problem === undefined ? undefined : { text: loaded.problem, onRetry: loaded.reload }),
    reload: loaded.reload,
    more: () => setCount(list.conversations.length + PAGE_ITEMS),
    rename: (id, title) => change(id, async () => [await client.rename(id, title)]),
    erase: (id) =>
      change(id, async () => {
        await client.erase(id);
        onErased(id);
        return [];
      }),
  };
}
