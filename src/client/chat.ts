import type { Json } from "../common/json.ts";
import type { AgentEvent } from "../events/schema.ts";
import type { Payload } from "../events/values.ts";
import type { ConversationState, EventPage, Receipt } from "../log/pages.ts";
import { Follower } from "./follower.ts";
import { type ClientOptions, createId, requestJson, segment } from "./http.ts";
import type { View } from "./view.ts";

/** A user's message. Sending the same `id` again runs nothing new. */
export type OutgoingMessage = Payload & { id?: string };

/** `approved` for an approval; `result` or `error` for a dynamic call. */
export type Answer =
  { approved: boolean; comment?: string; params?: Record<string, Json> } | { result: Json } | { error: string };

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
  /** Puts the previous page of messages in front of `messages`, if `before` says that there may be one. */
  loadOlder(limit?: number): Promise<void>;
  /** A page of stored events. `after` is a cursor or a `seq`. */
  readEvents(query?: { after?: string | number; turn?: string; limit?: number }): Promise<EventPage>;
  /** Connects again now: after a refusal, once its cause is mended, or to cut a back-off short. */
  reconnect(): void;
}

export function createChat(options: ClientOptions, id: string): Chat {
  const path = segment(id);
  const follower = new Follower(options, path);

  /** The id is made once, before the first attempt, so the server takes every later one for a repeat. */
  async function command(route: string, input: { id?: string; [field: string]: unknown }): Promise<Receipt> {
    const body = { ...input, id: input.id ?? createId() };
    const call = { method: "POST", body, headers: { Prefer: "respond-async" } };
    const receipt = await requestJson<Receipt>(options, path + route, call);
    // The server is evidently there again.
    if (follower.view.error) follower.restart();
    return receipt;
  }

  return {
    id,
    getSnapshot: () => follower.view,
    subscribe: (onChange) => follower.listen({ onChange }),
    onEvent: (onEvent) => follower.listen({ onEvent }),
    reconnect: () => follower.restart(),
    send: (message) => command("", { ...inputOf(message) }),
    steer: (message) => command("/events", { ...inputOf(message), type: "UserMessage" }),
    answer: async (toolCallId, answer) => command(`/calls${segment(toolCallId)}`, answer),
    regenerate: (input) => command("/regenerate", { ...input }),
    // Sent again without a turn, it could cancel one that has started since.
    cancel: ({ turn } = {}) =>
      requestJson(options, `${path}/cancel`, { method: "POST", body: { turn } }, turn !== undefined),
    readEvents: (query) => requestJson(options, `${path}/events`, { query }),
    async loadOlder(limit) {
      const { before } = follower.view;
      if (before === undefined) return;
      const page = await requestJson<ConversationState>(options, path, { query: { before, limit } });
      // Another call, or a rewind, may have got there first.
      if (follower.view.before !== before) return;
      follower.update({ messages: [...page.messages, ...follower.view.messages], before: page.before });
    },
  };
}

function inputOf(message: string | OutgoingMessage): OutgoingMessage {
  return typeof message === "string" ? { content: message } : message;
}
