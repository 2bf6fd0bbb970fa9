// What a page shows of a conversation, as a pure fold over its events.

import type { Json } from "../common/json.ts";
import { endsReply, hasSeq } from "../events/event.ts";
import type { AgentEvent, StoredEvent } from "../events/schema.ts";
import type { ErrorInfo, ProviderCall, ToolCall } from "../events/values.ts";
import {
  isDue,
  type Message,
  messageOf,
  type PendingCall,
  pendingCallOf,
  type QueuedMessage,
  queuedMessageOf,
} from "../log/messages.ts";
import type { ConversationState } from "../log/pages.ts";
import type { Status } from "../log/state.ts";
import type { ClientError } from "./http.ts";

/** The reply that is streaming. `id` is that of the message which will replace it. */
export interface Reply {
  id: string;
  turn?: string;
  content: string;
  reasoning: string;
  /** `arguments` is as much of the JSON as has arrived. */
  toolCalls: ToolCall[];
}

/** `closed` means that nobody is subscribed or, if there is an `error`, that the server has refused for good. */
export type Connection = "connecting" | "open" | "reconnecting" | "closed";

/** A conversation as it stands. It is never changed in place, and a part that has not changed keeps its identity. */
export interface View {
  /** False until the first page of messages has arrived, and while an erased conversation is loaded again. */
  loaded: boolean;
  status: Status;
  /** The turn that is running. */
  turn?: string;
  /** Oldest first. */
  messages: Message[];
  /** Set while `loadOlder` may find more messages. */
  before?: string;
  reply?: Reply;
  pendingCalls: PendingCall[];
  /** What each running tool last reported, by call id. */
  progress: Record<string, Json>;
  queued: QueuedMessage[];
  /** The public stores that have been written. */
  stores: Record<string, Json>;
  /** Why the latest turn failed, if it did. */
  failure?: ErrorInfo;
  /** The last stored event that the view includes. */
  seq: number;
  connection: Connection;
  /** Why the connection is not open. */
  error?: ClientError;
}

export const EMPTY_VIEW: View = {
  loaded: false,
  status: "idle",
  messages: [],
  pendingCalls: [],
  progress: {},
  queued: [],
  stores: {},
  seq: 0,
  connection: "closed",
};

export function viewOf(state: ConversationState, connection: Connection): View {
  const { status, messages, before, pendingCalls, queued, stores, error: failure } = state;
  const turn = status === "running" ? state.turn : undefined;
  const seq = Number.parseInt(state.cursor, 10);
  return {
    ...EMPTY_VIEW,
    loaded: true,
    status,
    turn,
    messages: joinProviderCalls(messages),
    before,
    pendingCalls,
    queued,
    stores,
    failure,
    seq,
    connection,
  };
}

export function applyEvent(view: View, event: AgentEvent): View {
  if (!hasSeq(event)) return { ...view, ...liveChange(view, event) };
  const next = { ...view, ...storedChange(view, event), seq: event.seq };
  const message = messageOf(event);
  if (message) next.messages = [...next.messages, message];
  if (message?.role === "assistant" && message.providerCalls) next.messages = joinProviderCalls(next.messages);
  // The stopping event of a withdrawn message leaves another turn's reply alone.
  if (endsReply(event) && event.turn === view.reply?.turn) next.reply = undefined;
  // The event's time is the server's, so this device's clock does not matter.
  const isRunning = next.turn !== undefined || next.queued.some((queued) => isDue(queued, event.created));
  next.status = next.pendingCalls.length > 0 ? "waiting" : isRunning ? "running" : "idle";
  return next;
}

/** A provider's tool may give its result in a later reply, as an entry with no arguments. That goes to its call. */
export function joinProviderCalls(messages: Message[]): Message[] {
  const late = new Map<string, ProviderCall>();
  const asked = new Set<string>();
  for (const message of messages) {
    for (const call of (message.role === "assistant" && message.providerCalls) || []) {
      if (call.arguments === "" && asked.has(call.id)) late.set(call.id, call);
      else asked.add(call.id);
    }
  }
  return messages.map((message) => {
    if (message.role !== "assistant" || !message.providerCalls?.some(({ id }) => late.has(id))) return message;
    const providerCalls = message.providerCalls
      .filter((call) => late.get(call.id) !== call)
      .map((call) => ({ ...call, ...late.get(call.id), arguments: call.arguments }));
    return { ...message, providerCalls };
  });
}

function liveChange(view: View, { id, turn, desc }: AgentEvent): Partial<View> | undefined {
  const reply = view.reply?.id === id ? view.reply : { id, turn, content: "", reasoning: "", toolCalls: [] };
  switch (desc.type) {
    case "AssistantMessageDelta":
      return { reply: { ...reply, content: reply.content + desc.content } };
    case "ReasoningDelta":
      return { reply: { ...reply, reasoning: reply.reasoning + desc.content } };
    case "ToolCallDelta": {
      const old = reply.toolCalls.find((call) => call.id === desc.toolCallId);
      const call = { id: desc.toolCallId, name: desc.name, arguments: (old?.arguments ?? "") + desc.content };
      const toolCalls = old ? reply.toolCalls.map((each) => (each === old ? call : each)) : [...reply.toolCalls, call];
      return { reply: { ...reply, toolCalls } };
    }
    case "ToolProgress":
      return { progress: { ...view.progress, [desc.toolCallId]: desc.data } };
    default:
      return undefined;
  }
}

function storedChange(view: View, { turn, desc }: StoredEvent): Partial<View> | undefined {
  const ended = turn === view.turn ? { turn: undefined } : undefined;
  switch (desc.type) {
    case "MessageQueued":
      return desc.kind === "diagnostics" ? undefined : { queued: [...view.queued, queuedMessageOf(desc)] };
    case "MessageUnqueued":
      return { queued: without(view.queued, desc.messageId) };
    case "PreConversation":
      return { turn, failure: undefined };
    case "PostConversation":
      return ended && { ...ended, failure: undefined };
    case "Failed":
      return { ...ended, failure: desc.error };
    case "ToolCallPending":
      return { pendingCalls: [...without(view.pendingCalls, desc.toolCall.id), pendingCallOf(desc)] };
    case "ToolCallAnswered":
      return { pendingCalls: without(view.pendingCalls, desc.toolCallId) };
    case "PostToolCall": {
      const { [desc.toolCall.id]: _, ...progress } = view.progress;
      return { pendingCalls: without(view.pendingCalls, desc.toolCall.id), progress };
    }
    case "StoreChanged":
      return { stores: { ...view.stores, [desc.name]: desc.value } };
    case "Rewound":
      return {
        messages: view.messages.filter(({ seq }) => seq <= desc.toSeq),
        // Older pages must start below what has just been hidden.
        before: view.before && `${Math.min(Number(view.before), desc.toSeq + 1)}`,
      };
    default:
      return undefined;
  }
}

function without<T extends { id: string }>(items: T[], id: string): T[] {
  return items.some((item) => item.id === id) ? items.filter((item) => item.id !== id) : items;
}
