import { useEffect, useInsertionEffect, useMemo, useState, useSyncExternalStore } from "react";
import { type Chat, createChat } from "../client/chat.ts";
import type { ClientOptions } from "../client/http.ts";
import { EMPTY_VIEW, type HistoryEntry, historyOf, type View } from "../client/view.ts";
import type { Attachment } from "../events/values.ts";

/** A conversation as it stands, and its commands. `history` is its messages, with each turn's ending at its place. */
export type Conversation = View & Chat & { history: HistoryEntry[] };

/**
 * Follows a conversation while the component is mounted. On the server it sends nothing, and `loaded` is false.
 *
 * @example
 * const { history, reply, send } = useConversation("trip", { headers: { Authorization: `Bearer ${token}` } });
 */
export function useConversation(id: string, options: ClientOptions = {}): Conversation {
  const { url } = options;
  // The client reads its options at each request, so a new token is used without a new connection.
  const { chat, current } = useMemo(() => {
    const current: ClientOptions = { url };
    return { chat: createChat(current, id), current };
  }, [id, url]);
  useInsertionEffect(() => replaceOptions(current, options));
  const view = useSyncExternalStore(chat.subscribe, chat.getSnapshot, () => EMPTY_VIEW);
  useRetryWithNewHeaders(chat, options);
  const { messages, endings } = view;
  const history = useMemo(() => historyOf({ messages, endings }), [messages, endings]);
  return useMemo(() => ({ ...view, ...chat, history }), [view, chat, history]);
}

export function replaceOptions(current: ClientOptions, options: ClientOptions): void {
  for (const key of Object.keys(current)) Reflect.deleteProperty(current, key);
  Object.assign(current, options);
}

/** A token often arrives after the first render, when the server has already refused. */
export function useRetryWithNewHeaders(chat: Chat, { headers }: ClientOptions): void {
  const given = typeof headers === "object" ? JSON.stringify(headers) : undefined;
  useEffect(() => {
    if (given && chat.getSnapshot().error) chat.reconnect();
  }, [chat, given]);
}

/** An object URL has the page's origin, so a type that could run a script there, such as SVG, is not kept. */
const INERT = /^(image\/(png|jpeg|gif|webp|avif)|(audio|video)\/[\w-]+)$/;

/**
 * An address for an attachment that an `<img>` or a link can use with no token. There is none until the file has been read.
 *
 * @example
 * const { url, error } = useFileUrl(conversation, attachment);
 */
export function useFileUrl(
  { readFile }: Pick<Chat, "readFile">,
  { url }: Pick<Attachment, "url">,
): { url?: string; error?: Error } {
  const isStored = url.startsWith("/");
  const [read, setRead] = useState<{ of: string; url?: string; error?: Error }>();
  useEffect(() => {
    if (!isStored) return;
    let isWanted = true;
    let made: string | undefined;
    readFile({ url }).then(
      (blob) => {
        if (!isWanted) return;
        made = URL.createObjectURL(INERT.test(blob.type) ? blob : blob.slice(0, blob.size, "application/octet-stream"));
        setRead({ of: url, url: made });
      },
      (error: Error) => isWanted && setRead({ of: url, error }),
    );
    return () => {
      isWanted = false;
      if (made) URL.revokeObjectURL(made);
      setRead(undefined);
    };
  }, [readFile, url, isStored]);
  return isStored ? (read?.of === url ? read : {}) : { url };
}
