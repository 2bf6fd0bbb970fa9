import type { Json } from "../common/json.ts";
import type { AgentEvent } from "../events/schema.ts";
import type { Attachment, Payload } from "../events/values.ts";
import type { ConversationList, ListedConversation } from "../log/messages.ts";
import type { ConversationState, EventPage, Receipt } from "../log/pages.ts";
import { type ClientOptions, createId, request, requestJson, segment, toClientError } from "./http.ts";
import { Subscription } from "./subscription.ts";
import { joinProviderCalls, type View } from "./view.ts";

/** One user's conversations with one agent. A request that fails rejects with a `ClientError`. */
export interface Client {
  /** Opens a conversation, by default a new one. It sends nothing yet. Each call gives a view of its own, so keep it. */
  chat(id?: string): Chat;
  /** It needs the app's `index`, as `rename` does. */
  list(query?: { before?: string; limit?: number }): Promise<ConversationList>;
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
    list: (query) => requestJson(options, "", { query }),
    rename: async (id, title) => requestJson(options, segment(id), { method: "PATCH", body: { title } }),
    async erase(id) {
      // Sent again, it could erase what has been written since.
      await requestJson(options, segment(id), { method: "DELETE" }, false);
    },
  };
}

/** A user's message. Sending the same `id` again runs nothing new. */
export type OutgoingMessage = Payload & { id?: string };

/** `approved` for an approval; `result` or `error` for a dynamic call. */
export type Answer =
  | { approved: boolean; comment?: string; params?: Record<string, Json> }
  | { result: Json; attachments?: Attachment[] }
  | { error: string };

/**
 * One conversation. It is connected while it has a listener, and commands work either way. No function needs `this`.
 *
 * @example
 * const view = useSyncExternalStore(chat.subscribe, chat.getSnapshot);
 */
export interface Chat {
  readonly id: string;
  /** The view. It is the same object until something changes. */
  getSnapshot(): View;
  /** Calls `onChange` after each change of the view, and gives the function that unsubscribes. */
  subscribe(onChange: () => void): () => void;
  /** Calls `listener` once with each event that follows the loading of the view, deltas included. */
  onEvent(listener: (event: AgentEvent) => void): () => void;
  /** Queues a message for a turn of its own. `at` (epoch milliseconds or an ISO time) makes it wait until then. */
  send(message: string | (OutgoingMessage & { at?: number | string })): Promise<Receipt>;
  /** Adds a message to the running turn, between its steps. If none is running, it starts one. */
  steer(message: string | OutgoingMessage): Promise<Receipt>;
  /** Cancels one turn or queued message or, with no argument, the running turn and all that are due. */
  cancel(input?: { turn?: string }): Promise<{ cancelled: string[] }>;
  /** Answers one of `pendingCalls`. The last answer starts the turn that goes on. */
  answer(toolCallId: string, answer: Answer): Promise<Receipt>;
  /** Answers the last message again, or `messageId`. With `content`, that message is edited first. */
  regenerate(input?: Partial<OutgoingMessage> & { messageId?: string }): Promise<Receipt>;
  /** Stores a file, and gives the attachment to send it as. `name` defaults to a `File`'s own. */
  upload(file: Blob & { name?: string }, options?: { name?: string; signal?: AbortSignal }): Promise<Attachment>;
  /** The bytes of a stored file of this conversation. An `<img>` sends no token, so show them with `URL.createObjectURL`. */
  readFile(attachment: Pick<Attachment, "url">): Promise<Blob>;
  /** Puts the previous page of messages in front of `messages`, if `before` says that there may be one. */
  loadOlder(limit?: number): Promise<void>;
  /** A page of stored events. `after` is a cursor or a `seq`. */
  readEvents(query?: { after?: string | number; turn?: string; limit?: number }): Promise<EventPage>;
  /** Connects again now: after a refusal, once its cause is mended, or to cut a back-off short. */
  reconnect(): void;
}

function createChat(options: ClientOptions, id: string): Chat {
  const path = segment(id);
  const subscription = new Subscription(options, path);

  /** The id is made once, before the first attempt, so the server takes every later one for a repeat. */
  async function command(route: string, input: { id?: string; [field: string]: unknown }): Promise<Receipt> {
    const body = { ...input, id: input.id ?? createId() };
    const parts = { method: "POST", body, headers: { Prefer: "respond-async" } };
    const receipt = await requestJson<Receipt>(options, path + route, parts);
    // The server is evidently there again.
    if (subscription.view.error) subscription.restart();
    return receipt;
  }

  return {
    id,
    getSnapshot: () => subscription.view,
    subscribe: (onChange) => subscription.listen({ onChange }),
    onEvent: (onEvent) => subscription.listen({ onEvent }),
    reconnect: () => subscription.restart(),
    send: (message) => command("", { ...inputOf(message) }),
    steer: (message) => command("/events", { ...inputOf(message), type: "UserMessage" }),
    answer: async (toolCallId, answer) => command(`/calls${segment(toolCallId)}`, answer),
    regenerate: (input) => command("/regenerate", { ...input }),
    // Sent again without a turn, it could cancel one that has started since.
    cancel: ({ turn } = {}) =>
      requestJson(options, `${path}/cancel`, { method: "POST", body: { turn } }, turn !== undefined),
    readEvents: (query) => requestJson(options, `${path}/events`, { query }),
    // If it is sent twice, the copy that no message uses expires.
    upload: (body, { name = body.name, signal } = {}) =>
      requestJson(options, `${path}/files`, { method: "POST", query: { name }, body, signal }),
    async readFile({ url }) {
      // Only the file's id is taken, so that no address can lead the credentials elsewhere.
      const file = `${path}/files${segment(url.slice(url.lastIndexOf("/") + 1))}`;
      try {
        return await (await request(options, file, {})).blob();
      } catch (error) {
        throw toClientError(error);
      }
    },
    async loadOlder(limit) {
      const { before } = subscription.view;
      if (before === undefined) return;
      const page = await requestJson<ConversationState>(options, path, { query: { before, limit } });
      // Another call, or a rewind, may have got there first.
      if (subscription.view.before !== before) return;
      subscription.update({
        messages: joinProviderCalls([...page.messages, ...subscription.view.messages]),
        before: page.before,
      });
    },
  };
}

function inputOf(message: string | OutgoingMessage): OutgoingMessage {
  return typeof message === "string" ? { content: message } : message;
}
