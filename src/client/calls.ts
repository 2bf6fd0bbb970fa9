// Works out from a view how each tool call stands, so that no page has to.

import type { Json } from "../common/json.ts";
import type { Attachment, ToolCall } from "../kernel/events/values.ts";
import type { PendingCall, SuspendedCall } from "../kernel/log/calls.ts";
import { type CallOutcome, isReceipt, type Message, type Withdrawn } from "../kernel/log/messages.ts";
import { isShallowEqual } from "./identity.ts";
import type { View } from "./view.ts";

/** How a call stands. The first five states are open, and the others are final. Only `done` is a success. */
export type CallState =
  | "writing"
  | "notStarted"
  | "running"
  | "waiting"
  | "suspended"
  | "done"
  | "failed"
  | "invalid"
  | "denied"
  | "cancelled"
  | "timedOut"
  | "notRun"
  | "unknown";

/** One tool call, with all that the view knows of it. `arguments` is the JSON that the call runs with, or ran with. */
export interface CallEntry extends ToolCall {
  state: CallState;
  /** While `waiting`: the kind of answer that the call needs. */
  pending?: PendingCall;
  /** While `suspended`: the job or the sub-agent. */
  suspended?: SuspendedCall;
  /** The latest progress report of a call that is open. */
  progress?: Json;
  result?: Json;
  error?: string;
  attachments?: Attachment[];
  /** Set if `result` was shortened or left out, because it is too large. */
  cut?: boolean;
  /** Set if the turn went on without waiting for the call. */
  background?: boolean;
  /** Set if the provider ran the tool itself. */
  byProvider?: boolean;
  /** The messages that the call scheduled, such as reminders, and that have since been withdrawn. */
  withdrawn: Withdrawn[];
  /** The open calls inside this one: those that its handler has made, or those of its sub-agent that wait. */
  calls: CallEntry[];
}

/** The fields of a view that its calls are worked out from. */
export type CallSources = Pick<
  View,
  "messages" | "endings" | "outcomes" | "runningCalls" | "pendingCalls" | "suspendedCalls"
> &
  Partial<Pick<View, "reply" | "progress">>;

const STATE_OF_CODE: Record<NonNullable<CallOutcome["code"]>, CallState> = {
  failed: "failed",
  invalid_call: "invalid",
  timeout: "timedOut",
  denied: "denied",
  outcome_unknown: "unknown",
  not_run: "notRun",
  cancelled: "cancelled",
};

export function stateOfOutcome({ error, code = "failed" }: Pick<CallOutcome, "error" | "code">): CallState {
  return error === undefined ? "done" : STATE_OF_CODE[code];
}

/**
 * Returns the entry of one call, if the view has the call. An entry that has not changed is the same object as before.
 * The history is searched once for each change of it, so this is cheap to call for every row of a page.
 *
 * @example
 * for (const { id } of message.toolCalls) console.log(callOf(view, id)?.state);
 */
export function callOf(view: CallSources, id: string): CallEntry | undefined {
  const hasId = (call: ToolCall): boolean => call.id === id;
  const { made, outcome, background, byProvider, withdrawn = [] } = historyIndexOf(view).get(id) ?? {};
  const pending = view.pendingCalls.find(hasId);
  const suspended = view.suspendedCalls.find(hasId);
  const running = view.runningCalls.find(hasId);
  const call = outcome?.toolCall ?? pending ?? suspended ?? running ?? made ?? view.reply?.toolCalls.find(hasId);
  if (!call) return undefined;
  const stateOf = (): CallState => {
    if (outcome) return stateOfOutcome(outcome);
    if (pending) return "waiting";
    if (suspended) return "suspended";
    if (running) return "running";
    if (background) return "unknown";
    return made ? "notStarted" : "writing";
  };
  return reuseEntry(made ?? call, {
    id,
    name: call.name,
    arguments: call.arguments,
    state: stateOf(),
    pending,
    suspended,
    progress: suspended?.progress ?? view.progress?.[id],
    result: outcome?.result,
    error: outcome?.error,
    attachments: outcome?.attachments,
    cut: outcome?.cut,
    background,
    byProvider,
    withdrawn,
    calls: openCallsIn(view, id).flatMap((inner) => callOf(view, inner.id) ?? []),
  });
}

/**
 * Returns an entry for each call in the view, oldest first. A call inside another is in that call's `calls`.
 *
 * @example
 * const running = callsOf(view).filter(({ state }) => state === "running");
 */
export function callsOf(view: CallSources): CallEntry[] {
  const latest = [...openCallsIn(view, undefined), ...(view.reply?.toolCalls ?? [])].map(({ id }) => id);
  return [...new Set([...historyIndexOf(view).keys(), ...latest])].flatMap((id) => callOf(view, id) ?? []);
}

function openCallsIn(view: CallSources, parentId: string | undefined): ToolCall[] {
  return [...view.suspendedCalls, ...view.pendingCalls, ...view.runningCalls].filter(
    ({ parent }) => parent === parentId,
  );
}

/** What the history says of one call. */
interface CallHistory extends Partial<Pick<CallEntry, "background" | "byProvider" | "withdrawn">> {
  made?: ToolCall;
  outcome?: Omit<CallOutcome, "seq" | "created">;
}

type History = Pick<View, "messages" | "endings" | "outcomes">;

const indexes = new WeakMap<Message[], History & { index: Map<string, CallHistory> }>();

function historyIndexOf({ messages, endings, outcomes }: History): Map<string, CallHistory> {
  const cached = indexes.get(messages);
  if (cached?.endings === endings && cached.outcomes === outcomes) return cached.index;
  const index = new Map<string, CallHistory>();
  const add = (id: string, facts: CallHistory): unknown => index.set(id, { ...index.get(id), ...facts });
  for (const message of messages) {
    if (message.role === "tool")
      add(message.toolCall.id, isReceipt(message) ? { background: true } : { outcome: message });
    if (message.role !== "assistant") continue;
    for (const made of message.providerCalls ?? [])
      add(made.id, { made, outcome: { ...made, toolCall: made }, byProvider: true });
    for (const made of message.toolCalls) add(made.id, { made });
  }
  for (const outcome of outcomes) add(outcome.toolCall.id, { outcome, background: true });
  for (const { withdrawn } of endings) {
    const id = withdrawn?.toolCallId;
    if (withdrawn && id) add(id, { withdrawn: [...(index.get(id)?.withdrawn ?? []), withdrawn] });
  }
  indexes.set(messages, { messages, endings, outcomes, index });
  return index;
}

const entries = new WeakMap<ToolCall, CallEntry>();

/** Returns the entry that was last made for `call` if it equals `entry`, so that a page need not draw it again. */
function reuseEntry(call: ToolCall, entry: CallEntry): CallEntry {
  const old = entries.get(call);
  if (old && isShallowEqual(old.calls, entry.calls)) entry.calls = old.calls;
  if (old && isShallowEqual(old.withdrawn, entry.withdrawn)) entry.withdrawn = old.withdrawn;
  if (old && isShallowEqual(old, entry)) return old;
  entries.set(call, entry);
  return entry;
}
