// The view: a conversation's state in the form that a page renders.

import type { Json } from "../common/json.ts";
import type { ErrorInfo, ToolCall } from "../kernel/events/values.ts";
import type { PendingCall, RunningCall, SuspendedCall } from "../kernel/log/calls.ts";
import type {
  CallOutcome,
  Ending,
  Message,
  Pruning,
  QueuedMessage,
  Retry,
  UnavailableServer,
} from "../kernel/log/messages.ts";
import type { Status } from "../kernel/log/state.ts";
import type { ClientError } from "./http.ts";

/** The reply that is streaming. The stored message that replaces it will have the same `id`. */
export interface Reply {
  id: string;
  turn?: string;
  content: string;
  reasoning: string;
  /** `arguments` is as much of the JSON as has arrived. */
  toolCalls: ToolCall[];
}

/** A message that this client has sent, and that the server has not shown yet. */
export type SendingMessage = Omit<QueuedMessage, "kind" | "at">;

/** What a running turn is doing. `thinking` is the wait for the model's first word. */
export type Activity = "thinking" | "retrying" | "writing" | "tools";

/**
 * The state of the event stream. `closed` means that nobody is subscribed, that the tab is hidden or, if there is an
 * `error`, that the server refused the request and the client will not retry.
 */
export type Connection = "connecting" | "open" | "reconnecting" | "closed";

/**
 * The current state of a conversation. A view is immutable, and a field that has not changed keeps its identity in the
 * next view.
 *
 * @example
 * chat.subscribe(() => {
 *   const { messages, reply } = chat.getSnapshot();
 *   console.log(reply?.content ?? messages.at(-1)?.content);
 * });
 */
export interface View {
  /** False until the first page of messages has arrived, and while an erased conversation is loaded again. */
  loaded: boolean;
  status: Status;
  /** The turn that is running. */
  turn?: string;
  /** The turn that waits for `pendingCalls`. */
  waitingTurn?: string;
  activity?: Activity;
  /** While `retrying`: why, and when the model is asked again, by the server's clock. */
  retrying?: Retry;
  /** Whether the last message still lacks a complete answer, so that `retry` has something to continue. */
  canRetry: boolean;
  /** Oldest first. */
  messages: Message[];
  /** The turns that failed, were stopped or ran out of steps. `historyOf` merges them with the messages. */
  endings: Ending[];
  /** How background calls ended, oldest first. `callOf` joins each outcome to its call. */
  outcomes: CallOutcome[];
  /** The files and messages that were taken out of the model's context to make room, oldest first. */
  prunings: Pruning[];
  /** The MCP servers whose tools a turn lacked, oldest first. */
  unavailable: UnavailableServer[];
  /** Set while `loadOlder` may find more messages. */
  before?: string;
  reply?: Reply;
  /** The calls whose handlers are running. */
  runningCalls: RunningCall[];
  /** The calls that wait for `answer`, including those of sub-agents. */
  pendingCalls: PendingCall[];
  /** Jobs and sub-agents that have not finished. */
  suspendedCalls: SuspendedCall[];
  /** What each running tool last reported, by call id. */
  progress: Record<string, Json>;
  /** Stored messages that wait for their turn, or for the time `at`. */
  queued: QueuedMessage[];
  /** The messages that this client is still sending, in the order in which they will arrive. */
  sending: SendingMessage[];
  /** Set while the conversation is paused: messages are stored, and no request goes to a model. */
  paused?: boolean;
  /** The title that was set, or else the start of the first message. */
  title?: string;
  /** In a fork: the id of the conversation that it was copied from. */
  forkedFrom?: string;
  /** In a sub-agent's conversation: the id of the conversation that called it. */
  parent?: string;
  /** The public stores that have been written. */
  stores: Record<string, Json>;
  /** Why the latest turn failed, if it did. */
  failure?: ErrorInfo;
  /** The `seq` of the last stored event that the view includes. */
  seq: number;
  /**
   * The `seq` of the `Redacted` event that made the view reload. When it changes, drop your own copies of earlier
   * views.
   */
  redactedSeq?: number;
  connection: Connection;
  /** Why the connection is not open. */
  error?: ClientError;
}

export const EMPTY_VIEW: View = {
  loaded: false,
  status: "idle",
  canRetry: false,
  messages: [],
  endings: [],
  outcomes: [],
  prunings: [],
  unavailable: [],
  runningCalls: [],
  pendingCalls: [],
  suspendedCalls: [],
  progress: {},
  queued: [],
  sending: [],
  stores: {},
  seq: 0,
  connection: "closed",
};

/** One entry of the history. A `job` entry is the outcome of a background call, which no person wrote. */
export type HistoryEntry =
  | Message
  | (Omit<Extract<Message, { role: "user" }>, "role"> & { role: "job" })
  | (Ending & { role: "ending"; id: string });

/**
 * Merges the messages and the endings, in order. An entry keeps its identity from one view to the next.
 *
 * @example
 * for (const entry of historyOf(view)) console.log(entry.role === "ending" ? entry.reason : entry.content);
 */
export function historyOf({ messages, endings }: Pick<View, "messages" | "endings">): HistoryEntry[] {
  const turns = new Set(messages.map(({ turn }) => turn));
  // A message that was withdrawn from the queue leaves no trace.
  const shown = endings.filter(({ reason, turn }) => reason !== "cancelled" || turns.has(turn));
  return [...messages, ...shown].sort((a, b) => a.seq - b.seq).map(entryOf);
}

const entries = new WeakMap<Message | Ending, HistoryEntry>();

function entryOf(item: Message | Ending): HistoryEntry {
  if ("role" in item && !(item.role === "user" && item.job)) return item;
  const entry: HistoryEntry =
    entries.get(item) ??
    ("role" in item ? { ...item, role: "job" } : { ...item, role: "ending", id: `ending-${item.seq}` });
  entries.set(item, entry);
  return entry;
}

/** Whether the server has stored the message with this id, as far as the view shows. */
export function hasMessage({ messages, queued }: View, id: string): boolean {
  return queued.some((message) => message.id === id) || messages.some((message) => message.id === id);
}

/** The last reply's calls that have no result yet. */
export function openCalls(messages: Message[]): ToolCall[] {
  const at = messages.findLastIndex(({ role }) => role !== "tool");
  const reply = messages[at];
  const closed = new Set(messages.slice(at + 1).map((message) => message.role === "tool" && message.toolCall.id));
  return reply?.role === "assistant" ? reply.toolCalls.filter(({ id }) => !closed.has(id)) : [];
}
