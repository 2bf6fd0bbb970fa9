// How a page of the state, and the events after it, become a view.

import { endsReply, hasSeq, isStopping } from "../events/event.ts";
import type { AgentEvent, StoredEvent } from "../events/schema.ts";
import type { ProviderCall, ToolCall } from "../events/values.ts";
import { endingOf, isDue, type Message, messageOf, pendingCallOf, queuedMessageOf } from "../log/messages.ts";
import type { ConversationState } from "../log/pages.ts";
import { EMPTY_VIEW, type Reply, type View } from "./view.ts";

export function viewOf(state: ConversationState): View {
  const { status, turn, endings, before, pendingCalls, suspendedCalls, queued, stores, paused, title, parent } = state;
  return summarize({
    ...EMPTY_VIEW,
    ...{ status, endings, before, pendingCalls, suspendedCalls, queued, stores, paused, title, parent },
    loaded: true,
    turn: status === "running" ? turn : undefined,
    waitingTurn: status === "waiting" ? turn : undefined,
    retrying: state.retry,
    messages: joinProviderCalls(state.messages),
    progress: Object.fromEntries(
      suspendedCalls.flatMap(({ id, progress }) => (progress === undefined ? [] : [[id, progress]])),
    ),
    failure: state.error,
    seq: Number.parseInt(state.cursor, 10),
  });
}

export function withOlder(view: View, { messages, endings, before }: ConversationState): View {
  return summarize({
    ...view,
    messages: joinProviderCalls([...messages, ...view.messages]),
    endings: [...endings, ...view.endings],
    before,
  });
}

/** The view after `events`. A list that grows is copied once, however many of them add to it. */
export function applyEvents(view: View, events: AgentEvent[]): View {
  const next = { ...view };
  for (const event of events) {
    const { desc } = event;
    if (desc.type === "ToolProgress") next.progress = { ...next.progress, [desc.toolCallId]: desc.data };
    if (!hasSeq(event)) {
      const reply = replyAfter(next, event);
      if (reply) Object.assign(next, { reply, retrying: undefined });
      continue;
    }
    const [message, ending] = [messageOf(event), endingOf(event)];
    if (message) next.messages = appended(next.messages, view.messages, message);
    if (ending) next.endings = appended(next.endings, view.endings, ending);
    if (message?.role === "assistant" && message.providerCalls?.some((call) => call.arguments === ""))
      next.messages.push(...joinProviderCalls(next.messages.splice(lastUserIndex(next.messages) + 1)));
    applyToTurn(next, event);
    Object.assign(next, callsChange(next, event), otherChange(next, event));
    next.seq = event.seq;
    // The event's time is the server's, so this device's clock does not matter.
    const isRunning = next.turn !== undefined || next.queued.some((queued) => isDue(queued, event.created));
    next.status = next.waitingTurn !== undefined ? "waiting" : isRunning ? "running" : "idle";
  }
  return summarize(next);
}

function appended<T>(list: T[], published: T[], item: T): T[] {
  const own = list === published ? list.slice() : list;
  own.push(item);
  return own;
}

function lastUserIndex(messages: Message[]): number {
  return messages.findLastIndex((message) => message.role === "user" && !message.steered);
}

/** Fills in the fields that follow from the others. */
function summarize(view: View): View {
  const { status, messages, endings, reply, retrying, paused, parent } = view;
  const doing = reply ? "writing" : retrying ? "retrying" : openCalls(messages).length > 0 ? "tools" : "thinking";
  view.activity = status === "running" && !paused ? doing : undefined;
  const last = messages.at(-1);
  const isAnswered =
    last?.role === "assistant" &&
    last.finishReason === "stop" &&
    /\S/.test(last.content) &&
    (last.turn === undefined || endings.at(-1)?.turn !== last.turn);
  view.canRetry = status === "idle" && !paused && !parent && last !== undefined && !isAnswered;
  return view;
}

/** The last reply's calls that have no result yet. */
function openCalls(messages: Message[]): ToolCall[] {
  const at = messages.findLastIndex(({ role }) => role !== "tool");
  const reply = messages[at];
  const closed = new Set(messages.slice(at + 1).map((message) => message.role === "tool" && message.toolCall.id));
  return reply?.role === "assistant" ? reply.toolCalls.filter(({ id }) => !closed.has(id)) : [];
}

/** A provider's tool may give its result in a later reply, as an entry with no arguments. That goes to its call. */
function joinProviderCalls(messages: Message[]): Message[] {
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

function replyAfter(view: View, { id, turn, desc }: AgentEvent): Reply | undefined {
  const reply = view.reply?.id === id ? view.reply : { id, turn, content: "", reasoning: "", toolCalls: [] };
  switch (desc.type) {
    case "AssistantMessageDelta":
      return { ...reply, content: reply.content + desc.content };
    case "ReasoningDelta":
      return { ...reply, reasoning: reply.reasoning + desc.content };
    case "ToolCallDelta": {
      const old = reply.toolCalls.find((call) => call.id === desc.toolCallId);
      const call = { id: desc.toolCallId, name: desc.name, arguments: (old?.arguments ?? "") + desc.content };
      const toolCalls = old ? reply.toolCalls.map((each) => (each === old ? call : each)) : [...reply.toolCalls, call];
      return { ...reply, toolCalls };
    }
    default:
      return undefined;
  }
}

function applyToTurn(view: View, event: StoredEvent): void {
  const { turn, desc } = event;
  if (desc.type === "PreConversation") Object.assign(view, { turn, waitingTurn: undefined, failure: undefined });
  if (desc.type === "Failed") view.failure = desc.error;
  // With no turn running, a result closes the calls that waited.
  if (desc.type === "PostToolCall") view.waitingTurn = view.retrying = undefined;
  // The stopping event of a withdrawn message leaves the running turn alone.
  if (!endsReply(event) || turn !== view.turn) return;
  view.reply = view.retrying = undefined;
  if (desc.type === "StepRetried") view.retrying = { attempt: desc.attempt, cause: desc.cause, retryAt: desc.retryAt };
  if (isStopping(event)) view.turn = undefined;
  if (desc.type !== "PostConversation") return;
  view.failure = undefined;
  if (desc.reason === "waiting") view.waitingTurn = turn;
}

function callsChange(view: View, { desc }: StoredEvent): Partial<View> | undefined {
  const { pendingCalls, suspendedCalls } = view;
  switch (desc.type) {
    case "ToolCallPending":
      return { pendingCalls: [...without(pendingCalls, desc.toolCall.id), pendingCallOf(desc)] };
    case "ToolCallAnswered":
      return { pendingCalls: without(pendingCalls, desc.toolCallId) };
    case "ToolCallReported":
      return { pendingCalls: without(pendingCalls, desc.toolCallId, "via") };
    case "ToolCallSuspended": {
      const { toolCallId: id, deadline, background, child } = desc;
      const call = openCalls(view.messages).find((open) => open.id === id) ?? { id, name: "", arguments: "" };
      return { suspendedCalls: [...suspendedCalls, { ...call, deadline, background, child }] };
    }
    case "ToolProgress": {
      const { toolCallId, data: progress } = desc;
      return { suspendedCalls: suspendedCalls.map((call) => (call.id === toolCallId ? { ...call, progress } : call)) };
    }
    case "PostToolCall":
    case "ToolCallFinished": {
      const { id } = desc.toolCall;
      // A background call's result is only its receipt.
      if (desc.type === "PostToolCall" && suspendedCalls.some((call) => call.id === id && call.background)) return;
      const { [id]: _, ...progress } = view.progress;
      const left = without(without(pendingCalls, id), id, "via");
      return { pendingCalls: left, suspendedCalls: without(suspendedCalls, id), progress };
    }
    default:
      return undefined;
  }
}

function otherChange(view: View, { desc }: StoredEvent): Partial<View> | undefined {
  switch (desc.type) {
    case "MessageQueued":
      return desc.kind === "diagnostics"
        ? undefined
        : { queued: [...view.queued, queuedMessageOf(desc)], sending: without(view.sending, desc.messageId) };
    case "MessageUnqueued":
      return { queued: without(view.queued, desc.messageId) };
    case "MessageRescheduled":
      return { queued: view.queued.map((held) => (held.id === desc.messageId ? { ...held, at: desc.at } : held)) };
    case "Paused":
    case "Resumed":
      return { paused: desc.type === "Paused" || undefined };
    case "TitleSet":
      return { title: desc.title };
    case "StoreChanged":
      return { stores: { ...view.stores, [desc.name]: desc.value } };
    case "Rewound":
      return {
        messages: view.messages.filter(({ seq }) => seq <= desc.toSeq),
        endings: view.endings.filter(({ seq }) => seq <= desc.toSeq),
        // Older pages must start below what has just been hidden.
        before: view.before && `${Math.min(Number(view.before), desc.toSeq + 1)}`,
      };
    default:
      return undefined;
  }
}

/** The same list, if nothing in it has that `id`. */
export function without<T extends { id: string }>(items: T[], id: string, key: keyof T = "id"): T[] {
  return items.some((item) => item[key] === id) ? items.filter((item) => item[key] !== id) : items;
}
