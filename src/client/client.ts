import type { ConversationList, ListedConversation } from "../kernel/log/messages.ts";
import { type Chat, createChat } from "./chat.ts";
import { type ClientOptions, call, createId, segment } from "./http.ts";

/** One user's conversations with one agent. A request that fails rejects with a `ClientError`. */
export interface Client {
  /** Opens a conversation, by default a new one. It sends nothing yet. Each call gives a view of its own, so keep it. */
  chat(id?: string): Chat;
  /** The newest first or, with `order: "updated"`, the last used. It needs the app's `index`, as `get` and `rename` do. */
  list(query?: { before?: string; limit?: number; order?: "created" | "updated" }): Promise<ConversationList>;
  /** One entry of the list, if there is such a conversation. */
  get(id: string): Promise<ListedConversation | undefined>;
  /** As `setTitle` of its chat, but it gives the changed entry of the list. */
  rename(id: string, title: string): Promise<ListedConversation>;
  /** Aborts whatever is running, and deletes the conversation. Its views become empty. */
  erase(id: string): Promise<void>;
}

/**
 * A client for an app that `createApp` made.
 *
 * @example
 * const chat = createClient({ url: "https://agent.example.com" }).chat("trip");
 * chat.subscribe(() => console.log(chat.getSnapshot().reply?.content));
 * await chat.send("Plan a day in Lisbon.");
 */
export function createClient(options: ClientOptions = {}): Client {
  return {
    chat: (id = createId()) => createChat(options, id),
    list: (query) => call(options, "", { query }),
    get: async (id) => (await call<ConversationList>(options, "", { query: { id } })).conversations[0],
    rename: async (id, title) => call(options, segment(id), { method: "PATCH", body: { title } }),
    async erase(id) {
      // Sent again, it could erase what has been written since.
      await call(options, segment(id), { method: "DELETE", once: true });
    },
  };
}
