import type { ConversationList, ListedConversation } from "../kernel/log/messages.ts";
import { type Chat, createChat } from "./chat.ts";
import { type ClientOptions, call, createId, segment } from "./http.ts";

/** A user, as the app's `auth` named them. `owner` is set if their conversations belong to a team. */
export interface ClientUser {
  id: string;
  owner?: string;
  admin: boolean;
}

/** One user's conversations with one agent. A request that fails rejects with a `ClientError`. */
export interface Client {
  /**
   * Opens a conversation, by default a new one, without sending a request. Each call creates a separate view, so keep
   * the result.
   */
  chat(id?: string): Chat;
  /**
   * Lists conversations, the newest first or, with `order: "updated"`, the most recently used. `list`, `get` and
   * `rename` need the app's `index`.
   */
  list(query?: { before?: string; limit?: number; order?: "created" | "updated" }): Promise<ConversationList>;
  /** One entry of the list, if there is such a conversation. */
  get(id: string): Promise<ListedConversation | undefined>;
  /** Sets the conversation's title, like `chat.setTitle`, and returns its changed entry in the list. */
  rename(id: string, title: string): Promise<ListedConversation>;
  /** Aborts whatever is running, and deletes the conversation. Its views become empty. */
  erase(id: string): Promise<void>;
  /** Who the credentials belong to. Check this before you show what the browser has kept, such as a draft. */
  user(): Promise<ClientUser>;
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
    user: () => call(options, "", { root: "/chat-user" }),
    async erase(id) {
      // A retry could erase what has been written since the first request.
      await call(options, segment(id), { method: "DELETE", once: true });
    },
  };
}
