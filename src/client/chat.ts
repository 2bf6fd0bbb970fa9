import type { Json } from "../common/json.ts";
import type { AgentEvent } from "../kernel/events/schema.ts";
import type { Attachment, Payload } from "../kernel/events/values.ts";
import type { ConversationState, EventPage } from "../kernel/log/pages.ts";
import type { PastRequest } from "../kernel/log/requests.ts";
import type { Receipt } from "../kernel/log/result.ts";
import { fetchWithProgress } from "./browser.ts";
import { viewOf, withOlder } from "./fold.ts";
import { type ClientOptions, call, createId, isRetryable, readBlob, segment, toClientError } from "./http.ts";
import { Subscription } from "./subscription.ts";
import { hasMessage, type View } from "./view.ts";

/** A user's message. Sending the same `id` again runs nothing new. */
export type OutgoingMessage = Payload & TurnOptions;

/**
 * Options of a command that starts a turn. `id` becomes the turn's id. Only the agent sees `body`, as
 * `context.turn.body`.
 */
export interface TurnOptions {
  id?: string;
  body?: Record<string, Json>;
}

/** Options of `upload`. `name` defaults to the `File`'s name. `onProgress` gets a fraction from 0 to 1. */
export interface UploadOptions {
  name?: string;
  /** With `false`, the model gets only the file's name, type and size. Tools and clients get the file. */
  forModel?: boolean;
  signal?: AbortSignal;
  onProgress?(share: number): void;
}

/** An answer to a pending call: `approved` for an approval, and `result` or `error` for a dynamic call or a question. */
export type Answer =
  | { approved: boolean; comment?: string; params?: Record<string, Json> }
  | { result: Json; attachments?: Attachment[] }
  | { error: string };

type Cancelled = { cancelled: string[] };

/**
 * One conversation. It is connected while it has a listener, and its commands also work without one. Its functions can
 * be destructured, since none uses `this`.
 *
 * @example
 * const view = useSyncExternalStore(chat.subscribe, chat.getSnapshot);
 */
export interface Chat {
  readonly id: string;
  /** Returns the current view, which is the same object until something changes. */
  getSnapshot(): View;
  /** Calls `onChange` after each change of the view. Returns a function that unsubscribes. */
  subscribe(onChange: () => void): () => void;
  /**
   * Calls `listener` once for each event after the view is loaded, including deltas. Returns a function that
   * unsubscribes.
   */
  onEvent(listener: (event: AgentEvent) => void): () => void;
  /**
   * Queues a message for a turn of its own. `at` (epoch milliseconds or an ISO time) delays it until then.
   *
   * @example
   * const { turn } = await chat.send({ content: "What is this?", attachments: [await chat.upload(file)] });
   */
  send(message: string | (OutgoingMessage & { at?: number | string })): Promise<Receipt>;
  /** Adds a message to the running turn, between its steps. If none is running, it starts one. */
  steer(message: string | OutgoingMessage): Promise<Receipt>;
  /** Ends the turn that runs or waits. Queued messages stay, and the next one starts. */
  stop(): Promise<Cancelled>;
  /** Withdraws a message that is queued or being sent, or ends a recurring message. It is safe to call twice. */
  withdraw(messageId: string): Promise<Cancelled>;
  /**
   * Cancels one turn, queued message or suspended `call`. With no argument, it cancels the running turn and all the
   * messages that are due.
   */
  cancel(input?: { turn?: string; call?: string }): Promise<Cancelled>;
  /** Continues from the last finished step, after a failure, a stop or `maxStep`. No tool runs again. */
  retry(options?: TurnOptions): Promise<Receipt>;
  /**
   * Answers one of `pendingCalls`. The last answer starts a turn that continues the work.
   *
   * @example
   * for (const { id } of chat.getSnapshot().pendingCalls) await chat.answer(id, { approved: true });
   */
  answer(toolCallId: string, answer: Answer & TurnOptions): Promise<Receipt>;
  /** Answers several of `pendingCalls` at once, by their ids. If one answer is refused, none is stored. */
  answerAll(answers: Record<string, Answer>, options?: TurnOptions): Promise<Receipt>;
  /** Answers the last message again, or `messageId`. With `content`, that message is edited first. */
  regenerate(input?: Partial<OutgoingMessage> & { messageId?: string }): Promise<Receipt>;
  /** Stores a file, and returns an attachment to put in a message. */
  upload(file: Blob & { name?: string }, options?: UploadOptions): Promise<Attachment>;
  /**
   * Downloads a stored file of this conversation. An `<img>` cannot send a token, so show the result with
   * `createFileUrl`.
   */
  readFile(attachment: Pick<Attachment, "url">): Promise<Blob>;
  /** Loads the previous page of messages into the view, if the view's `before` says that there may be one. */
  loadOlder(limit?: number): Promise<void>;
  /** A page of stored events. `after` is a cursor or a `seq`. `private` is for an admin. */
  readEvents(query?: { after?: string | number; turn?: string; limit?: number; private?: boolean }): Promise<EventPage>;
  /** Copies the conversation, or its part up to the end of the turn of `messageId`. Returns the copy's id. */
  fork(input?: { id?: string; messageId?: string }): Promise<{ id: string }>;
  /** Names the conversation. Every view of it gets the `title`. */
  setTitle(title: string): Promise<{ title: string }>;
  /**
   * Permanently removes one of the user's own messages. An admin may remove any message, or every occurrence of a text.
   * Every view then reloads.
   */
  redact(input: { messageId: string } | { text: string }): Promise<{ found: boolean }>;
  /** If this call in the view started a sub-agent, returns the id of the sub-agent's conversation. */
  childOf(toolCallId: string): Promise<string | undefined>;
  /** The events, as JSON Lines. `private` is for an admin. */
  export(options?: { private?: boolean }): Promise<Blob>;
  /** For an admin: what the model was sent for the reply, the failed request or the summary whose event has this `seq`. */
  readRequest(seq: number): Promise<PastRequest>;
  /** Reconnects now. Call it after fixing the cause of a refusal, or to skip the wait before a retry. */
  reconnect(): void;
}

export function createChat(options: ClientOptions, id: string): Chat {
  const path = segment(id);
  const subscription = new Subscription(options, path);
  /** The messages that are being sent. Each waits for the one before, so that they arrive in order. */
  const sends = new Map<string, Promise<unknown>>();

  /** The id is created before the first attempt, so the server recognizes each retry as a repeat. */
  async function command<T = Receipt>(route: string, input: TurnOptions = {}): Promise<T> {
    const body = { ...input, id: input.id ?? createId() };
    const receipt = await call<T>(options, path + route, {
      method: "POST",
      body,
      headers: { Prefer: "respond-async" },
    });
    subscription.wake();
    return receipt;
  }

  function send(route: string, given: string | OutgoingMessage, fields?: object): Promise<Receipt> {
    const input = typeof given === "string" ? { content: given } : given;
    const message = { ...input, ...fields, id: input.id ?? createId() };
    const sent = Promise.allSettled(sends.values())
      .then(() => command(route, message))
      .catch((error: unknown) => {
        // If the stream has shown the message, then only the response was lost.
        if (isRetryable(toClientError(error)) && hasMessage(subscription.view, message.id)) return { turn: message.id };
        throw error;
      });
    const done = (): unknown => sends.get(message.id) === sent && sends.delete(message.id);
    sends.set(message.id, sent);
    sent.then(done, done);
    subscription.showSending(message, sent);
    return sent;
  }

  // A cancel that names no turn or call is not retried, because a retry could cancel a turn that has started since.
  const cancel: Chat["cancel"] = ({ turn, call: toolCallId } = {}) =>
    call(options, `${path}/cancel`, { method: "POST", body: { turn, call: toolCallId }, once: !(turn ?? toolCallId) });

  async function withdraw(turn: string): Promise<Cancelled> {
    // A cancel that overtook its message would find nothing.
    await Promise.allSettled([sends.get(turn)]);
    return cancel({ turn });
  }

  const readEvents: Chat["readEvents"] = (query) => call(options, `${path}/events`, { query });

  async function childOf(toolCallId: string): Promise<string | undefined> {
    const { messages, suspendedCalls } = subscription.view;
    const running = suspendedCalls.find((suspended) => suspended.id === toolCallId);
    if (running) return running.child;
    // No message has the id of a finished sub-agent, but an event between the call and its result does.
    let after: string | number | undefined = messages.findLast(
      (message) => message.role === "assistant" && message.toolCalls.some((made) => made.id === toolCallId),
    )?.seq;
    while (after !== undefined) {
      const { events, cursor, more } = await readEvents({ after, limit: 100 });
      for (const { desc } of events) {
        if (desc.type === "ToolCallSuspended" && desc.toolCallId === toolCallId) return desc.child;
        if (desc.type === "PostToolCall" && desc.toolCall.id === toolCallId) return undefined;
      }
      after = more ? cursor : undefined;
    }
    return undefined;
  }

  return {
    id,
    getSnapshot: () => subscription.view,
    subscribe: (onChange) => subscription.listen({ onChange }),
    onEvent: (onEvent) => subscription.listen({ onEvent }),
    reconnect: () => subscription.restart(),
    send: (message) => send("", message),
    steer: (message) => send("/events", message, { type: "UserMessage" }),
    answer: async (toolCallId, answer) => command(`/calls${segment(toolCallId)}`, answer),
    answerAll: (answers, turn) => command("/calls", Object.assign({ answers }, turn)),
    regenerate: (input) => command("/regenerate", input),
    retry: (input) => command("/step", input),
    // Only the server can generate an id that starts with the source's and is short enough. A request without an id is
    // not retried, because a retry would fork twice.
    fork: (body) => call(options, `${path}/fork`, { method: "POST", body, once: !body?.id }),
    cancel,
    withdraw,
    async stop() {
      const { view } = subscription;
      const current = view.connection === "open" ? view : viewOf(await call(options, path, { query: { limit: 1 } }));
      const turn = current.turn ?? current.waitingTurn ?? view.sending[0]?.id;
      return turn === undefined ? { cancelled: [] } : withdraw(turn);
    },
    setTitle: (title) => call(options, `${path}/title`, { method: "PUT", body: { title } }),
    redact: (body) => call(options, `${path}/redact`, { method: "POST", body }),
    readEvents,
    readRequest: (seq) => call(options, `${path}/requests/${seq}`, { query: { private: true } }),
    export: (query) => call(options, `${path}/export`, { query }, readBlob),
    childOf,
    async upload(body, { name = body.name, forModel, signal, onProgress } = {}) {
      const send = options.fetch ?? (onProgress && fetchWithProgress((bytes) => onProgress(bytes / (body.size || 1))));
      onProgress?.(0);
      // A retry is harmless, because a copy that no message uses expires.
      const parts = { method: "POST", query: { name }, body, signal };
      const attachment = await call<Attachment>({ ...options, fetch: send }, `${path}/files`, parts);
      onProgress?.(1);
      return forModel === undefined ? attachment : { ...attachment, forModel };
    },
    // Only the file's id is used, so that a forged address cannot send the credentials to another host.
    readFile: async ({ url }) =>
      call(options, `${path}/files${segment(url.slice(url.lastIndexOf("/") + 1))}`, {}, readBlob),
    async loadOlder(limit) {
      const { before, redactedSeq } = subscription.view;
      if (before === undefined) return;
      const page = await call<ConversationState>(options, path, { query: { before, limit } });
      // Another call, a rewind or a redaction may have got there first.
      const { view } = subscription;
      if (view.before === before && view.redactedSeq === redactedSeq) subscription.update(withOlder(view, page));
    },
  };
}
