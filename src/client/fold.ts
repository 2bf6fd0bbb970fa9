// Builds a view from a page of the conversation's state, and updates it with the events that follow.

import { endsReply, hasSeq, isStopping } from "../kernel/events/event.ts";
import type { AgentEvent, StoredEvent } from "../kernel/events/schema.ts";
import type { ProviderCall } from "../kernel/events/values.ts";
import {
  findOpenCall,
  type OpenCall,
  type OpenCalls,
  pendingCallsIn,
  reduceCalls,
  suspendedCallsIn,
} from "../kernel/log/calls.ts";
import { isMessageWithText, titleOf } from "../kernel/log/default-title.ts";
import {
  callOutcomeOf,
  endingOf,
  isDue,
  type Message,
  messageOf,
  pruningOf,
  queuedMessageOf,
  unavailableServerOf,
} from "../kernel/log/messages.ts";
import type { ConversationState } from "../kernel/log/pages.ts";
import { reuseUnchanged } from "./identity.ts";
import { EMPTY_VIEW, openCalls, type View } from "./view.ts";

export function viewOf(state: ConversationState): View {
  const { messages, turn, retry, error, cursor, usage: _, ...named } = state;
  const reported = state.suspendedCalls.flatMap(({ id, progress }) => (progress === undefined ? [] : [[id, progress]]));
  return withDerivedFields({
    ...EMPTY_VIEW,
    ...named,
    loaded: true,
    turn: state.status === "running" ? turn : undefined,
    waitingTurn: state.status === "waiting" ? turn : undefined,
    retrying: retry,
    messages: joinProviderCalls(messages),
    progress: Object.fromEntries(reported),
    failure: error,
    seq: Number.parseInt(cursor, 10),
  });
}

export function withOlder(view: View, page: ConversationState): View {
  const { messages, endings, outcomes, prunings = [], unavailable = [], before } = page;
  const known = new Set(view.outcomes.map(({ seq }) => seq));
  return withDerivedFields({
    ...view,
    messages: joinProviderCalls([...messages, ...view.messages]),
    endings: [...endings, ...view.endings],
    outcomes: [...outcomes.filter(({ seq }) => !known.has(seq)), ...view.outcomes].sort((a, b) => a.seq - b.seq),
    prunings: [...prunings, ...view.prunings],
    unavailable: [...unavailable, ...view.unavailable],
    before,
  });
}

/**
 * Returns the view after `events`. All the events change a single copy of `view`, which is not shared until the end.
 */
export function applyEvents(view: View, events: AgentEvent[]): View {
  const next = { ...view };
  let calls: OpenCalls | undefined;
  for (const event of events) {
    const { desc } = event;
    applyToReply(next, event);
    if (desc.type === "ToolProgress") next.progress = { ...next.progress, [desc.toolCallId]: desc.data };
    if (!hasSeq(event)) continue;
    calls = reduceCalls(calls ?? openCallsOf(view), desc);
    if ("toolCall" in desc && !findOpenCall(calls, desc.toolCall.id)) {
      const { [desc.toolCall.id]: _, ...progress } = next.progress;
      next.progress = progress;
    }
    applyToHistory(next, event, view);
    applyToTurn(next, event);
    applyToRest(next, event);
    next.seq = event.seq;
    // The event's time is the server's, so this device's clock does not matter.
    const isRunning = next.turn !== undefined || next.queued.some((queued) => isDue(queued, event.created));
    next.status = next.waitingTurn !== undefined ? "waiting" : isRunning ? "running" : "idle";
  }
  if (calls) {
    next.pendingCalls = reuseUnchanged(view.pendingCalls, pendingCallsIn(calls));
    next.suspendedCalls = reuseUnchanged(view.suspendedCalls, suspendedCallsIn(calls));
  }
  return withDerivedFields(next);
}

/** Sets the fields that are derived from the others. */
function withDerivedFields(view: View): View {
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

/**
 * A provider's own tool may give its result in a later reply, as an entry with no arguments. This moves each such
 * result to its call.
 */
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

function applyToReply(view: View, { id, turn, desc }: AgentEvent): void {
  const reply = view.reply?.id === id ? view.reply : { id, turn, content: "", reasoning: "", toolCalls: [] };
  switch (desc.type) {
    case "AssistantMessageDelta":
      view.reply = { ...reply, content: reply.content + desc.content };
      break;
    case "ReasoningDelta":
      view.reply = { ...reply, reasoning: reply.reasoning + desc.content };
      break;
    case "ToolCallDelta": {
      const old = reply.toolCalls.find((call) => call.id === desc.toolCallId);
      const call = { id: desc.toolCallId, name: desc.name, arguments: (old?.arguments ?? "") + desc.content };
      const toolCalls = old ? reply.toolCalls.map((each) => (each === old ? call : each)) : [...reply.toolCalls, call];
      view.reply = { ...reply, toolCalls };
      break;
    }
    default:
      return;
  }
  view.retrying = undefined;
}

/** A list that is still shared with `shown` is copied before it grows, so a batch of events costs one copy. */
function applyToHistory(view: View, event: StoredEvent, shown: View): void {
  const { desc } = event;
  const message = messageOf(event);
  const ending = endingOf(event, (id) => view.queued.find((queued) => queued.id === id));
  const outcome = callOutcomeOf(event);
  const pruning = pruningOf(event);
  if (desc.type === "ToolsUnavailable") view.unavailable = [...view.unavailable, unavailableServerOf(event.seq, desc)];
  if (pruning) view.prunings = appended(view.prunings, pruning, shown.prunings);
  if (message) view.messages = appended(view.messages, message, shown.messages);
  if (ending) view.endings = appended(view.endings, ending, shown.endings);
  if (outcome) view.outcomes = appended(view.outcomes, outcome, shown.outcomes);
  if (message?.role === "assistant" && message.providerCalls?.some((call) => call.arguments === "")) {
    const turnStart = view.messages.findLastIndex((each) => each.role === "user" && !each.steered);
    view.messages.push(...joinProviderCalls(view.messages.splice(turnStart + 1)));
  }
  if (desc.type === "Rewound") {
    const stays = ({ seq }: { seq: number }): boolean => seq <= desc.toSeq;
    view.messages = view.messages.filter(stays);
    view.endings = view.endings.filter(stays);
    view.prunings = view.prunings.filter(stays);
    view.unavailable = view.unavailable.filter(stays);
    // A call that stays in the history keeps its outcome, however late that came.
    const kept = new Set(view.messages.map((each) => each.role === "tool" && each.toolCall.id));
    view.outcomes = view.outcomes.filter((each) => stays(each) || kept.has(each.toolCall.id));
    // The next older page must start before the messages that the rewind has just removed.
    view.before &&= `${Math.min(Number(view.before), desc.toSeq + 1)}`;
  }
}

function appended<T>(list: T[], item: T, shown: T[]): T[] {
  // `slice` and then `push` would copy it twice.
  if (list === shown) return list.concat([item]);
  list.push(item);
  return list;
}

function applyToTurn(view: View, event: StoredEvent): void {
  const { turn, desc } = event;
  if (desc.type === "PreConversation") {
    view.turn = turn;
    view.waitingTurn = view.failure = undefined;
  }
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

/** The state from which `reduceCalls` continues. A view keeps no state besides its public fields. */
function openCallsOf({ messages, runningCalls, suspendedCalls, pendingCalls }: View): OpenCalls {
  const waiting: OpenCall[] = [
    ...suspendedCalls.map((call) => ({
      toolCall: call,
      parent: call.parent,
      suspended: call,
      progress: call.progress,
    })),
    ...pendingCalls.map(
      (call): OpenCall => ({
        toolCall: call,
        parent: call.parent,
        pending: { type: "ToolCallPending", toolCall: call, ...call },
      }),
    ),
  ];
  return [
    ...openCalls(messages).flatMap((toolCall) => (findOpenCall(waiting, toolCall.id) ? [] : { toolCall })),
    ...runningCalls.flatMap((toolCall) => (toolCall.parent ? { toolCall, parent: toolCall.parent } : [])),
    ...waiting,
  ];
}

function applyToRest(view: View, { turn = "", desc }: StoredEvent): void {
  if (isMessageWithText(desc)) view.title ??= titleOf(desc.content);
  switch (desc.type) {
    case "PreToolCall":
      view.runningCalls = [...view.runningCalls, { ...desc.toolCall, parent: desc.parent }];
      break;
    case "ToolCallSuspended":
      view.runningCalls = without(view.runningCalls, desc.toolCallId);
      break;
    case "ToolCallPending":
    case "PostToolCall":
      view.runningCalls = without(view.runningCalls, desc.toolCall.id);
      break;
    case "MessageQueued":
      if (desc.kind === "diagnostics") break;
      view.queued = [...view.queued, queuedMessageOf(desc)];
      view.sending = without(view.sending, desc.messageId);
      break;
    case "MessageUnqueued":
      // A withdrawn message stays until its turn's end, which follows at once and needs the message's text.
      if (!desc.withdrawn) view.queued = without(view.queued, desc.messageId);
      break;
    case "PostConversation":
    case "Failed":
      view.queued = without(view.queued, turn);
      break;
    case "MessageRescheduled":
      view.queued = view.queued.map((held) => (held.id === desc.messageId ? { ...held, at: desc.at } : held));
      break;
    case "Paused":
    case "Resumed":
      view.paused = desc.type === "Paused" || undefined;
      break;
    case "TitleSet":
      view.title = desc.title;
      break;
    case "Forked":
      view.forkedFrom = desc.from;
      break;
    case "StoreChanged":
      view.stores = { ...view.stores, [desc.name]: desc.value };
  }
}

/** Removes the item with this id. If there is none, the same list is returned. */
export function without<T extends { id: string }>(items: T[], id: string): T[] {
  return items.some((item) => item.id === id) ? items.filter((item) => item.id !== id) : items;
}
