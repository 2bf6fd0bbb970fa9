import { useEffect, useInsertionEffect, useMemo, useSyncExternalStore } from "react";
import { type Chat, createChat } from "../client/chat.ts";
import type { ClientOptions } from "../client/http.ts";
import { EMPTY_VIEW, type HistoryEntry, historyOf, type View } from "../client/view.ts";

/** What `useConversation` returns: the view, the commands, and `history`, which merges the messages and the endings. */
export type Conversation = View & Chat & { history: HistoryEntry[] };

/**
 * Follows a conversation while the component is mounted. On the server it sends nothing, and `loaded` is false.
 *
 * @example
 * const { history, reply, send } = useConversation("trip", { headers: { Authorization: `Bearer ${token}` } });
 */
export function useConversation(id: string, options: ClientOptions = {}): Conversation {
  const { chat } = useSession(id, options, (current) => ({ chat: createChat(current, id) }));
  const view = useSyncExternalStore(chat.subscribe, chat.getSnapshot, () => EMPTY_VIEW);
  const { messages, endings } = view;
  const history = useMemo(() => historyOf({ messages, endings }), [messages, endings]);
  return useMemo(() => ({ ...view, ...chat, history }), [view, chat, history]);
}

/**
 * Calls `open` once for each `id` and `url`, with an object that always holds the latest render's options. The client
 * reads that object at each request, so a new token needs no new connection.
 */
export function useSession<Options extends ClientOptions, Session extends { chat: Chat }>(
  id: string,
  options: Options,
  open: (current: Options) => Session,
): Session {
  const { opened, current } = useMemo(() => {
    const current = { ...options };
    return { opened: open(current), current };
  }, [id, options.url]);
  useInsertionEffect(() => {
    for (const key of Object.keys(current)) Reflect.deleteProperty(current, key);
    Object.assign(current, options);
  });

  // A token often arrives after the first render, when the server has already refused.
  const { chat } = opened;
  const headers = typeof options.headers === "object" ? JSON.stringify(options.headers) : undefined;
  useEffect(() => {
    if (headers && chat.getSnapshot().error) chat.reconnect();
  }, [chat, headers]);
  return opened;
}
