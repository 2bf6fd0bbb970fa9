// The owner's list, by activity. Every change reads again as much of it as is shown.
import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import { type Client, ClientError, type ConversationList, type ListedConversation } from "turnlog/client";
import { useAttempt, useWindowEvent } from "./hooks.ts";

const PAGE = 50;
const MAX_READ = 1_000;

export interface Conversations extends ConversationList {
  /** The app has no index. */
  isMissing: boolean;
  /** The open conversation, wherever in the list it is. */
  current?: ListedConversation;
  problem?: string;
  refresh(): void;
  more(): void;
  rename(id: string, title: string): void;
  erase(id: string): Promise<boolean>;
}

type Read = Pick<Conversations, "conversations" | "before" | "isMissing" | "current">;

async function read(client: Client, count: number, id: string): Promise<Read> {
  const conversations: ListedConversation[] = [];
  let before: string | undefined;
  try {
    do {
      const page = await client.list({
        order: "updated",
        before,
        limit: Math.min(count - conversations.length, MAX_READ),
      });
      conversations.push(...page.conversations);
      before = page.before;
    } while (before !== undefined && conversations.length < count);
  } catch (error) {
    if (error instanceof ClientError && error.code === "not_found") return { conversations, isMissing: true };
    throw error;
  }
  const listed = conversations.find((each) => each.id === id);
  return { conversations, before, isMissing: false, current: listed ?? (before ? await client.get(id) : undefined) };
}

export function useConversations(client: Client, id: string): Conversations {
  const [list, setList] = useState<Read>({ conversations: [], isMissing: false });
  const [count, setCount] = useState(PAGE);
  const [readProblem, attemptRead] = useAttempt();
  const [problem, attempt] = useAttempt();
  const latest = useRef(0);
  const refresh = useCallback(() => {
    // A slow answer may be from before a change, so only the last that was asked for counts.
    const own = ++latest.current;
    void attemptRead(read(client, count, id).then((fresh) => own === latest.current && setList(fresh)));
  }, [client, count, id]);
  useEffect(refresh, [refresh]);
  useWindowEvent("focus", refresh);
  const newest = useRef(refresh);
  newest.current = refresh;

  function replace(changed: string, ...by: ListedConversation[]): void {
    setList((old) => ({
      ...old,
      conversations: old.conversations.flatMap((each) => (each.id === changed ? by : each)),
    }));
    newest.current();
  }
  return {
    ...list,
    current: [...list.conversations, list.current].find((each) => each?.id === id),
    problem: problem ?? readProblem,
    refresh,
    more: () => setCount(list.conversations.length + PAGE),
    rename: (renamed, title) => attempt(client.rename(renamed, title).then((entry) => replace(renamed, entry))),
    erase: (erased) => attempt(client.erase(erased).then(() => replace(erased))),
  };
}
