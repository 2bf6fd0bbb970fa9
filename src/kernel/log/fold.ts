// The fold: the state of a conversation follows from its events alone, one event at a time.

import { isFromCaller } from "../events/event.ts";
import type { Desc, EventDesc, StoredEvent } from "../events/schema.ts";
import { addSources, addUsage, NO_USAGE, type Usage } from "../events/values.ts";
import { reduceCalls } from "./calls.ts";
import { applyToGaps } from "./gaps.ts";
import { applyToJobs } from "./jobs.ts";
import type { Commits } from "./journal.ts";
import { retryOf } from "./messages.ts";
import { applyToNested } from "./nested.ts";
import { applyToOutbox } from "./outbox.ts";
import { type CallState, findCall, findQueued, openCalls, type State, scheduledCount } from "./state.ts";
import { applyToWindow, rewind } from "./window.ts";

/** The `cause` of the `StepRetried` event that counts a restart. */
export const RESTART = "restart";

const MARK_CHARS = 6;

/** The events that show that a conversation is in use. Features call `markActive` for their own. */
const ACTIVITY = new Set<EventDesc["type"]>([
  "MessageQueued",
  "PreConversation",
  "PostConversation",
  "Failed",
  "Cancelled",
  "ToolCallAnswered",
  "ToolCallFinished",
  "StoreChanged",
  "Paused",
  "Resumed",
]);

/** Folds one event into one part of the state, in place. */
export type Reducer = (state: State, event: StoredEvent) => void;

/**
 * Folds one event into the state, in place. The result depends only on the events. `earlier` lets a `Rewound` event
 * read earlier events again.
 */
export function apply(state: State, event: StoredEvent, earlier: Commits, reducers: readonly Reducer[] = []): void {
  // The features' reducers see the rest of the state as it was before the event.
  for (const reduce of reducers) reduce(state, event);
  if (event.desc.type === "Rewound") state.window = rewind(state.window, event.desc, earlier);
  else applyToWindow(state.window, event);
  applyBesideWindow(state, event);
}

/** Each part ignores the types of event that are not its own, including those that a later release has added. */
export function applyBesideWindow(state: State, event: StoredEvent): void {
  state.seq = event.seq;
  state.mark ||= event.id.slice(0, MARK_CHARS);

  applyToOutbox(state, event);
  applyToNested(state, event);
  state.open = reduceCalls(state.open, event.desc);
  applyToJobs(state, event);
  applyToGaps(state, event);
  applyToConversation(state, event);
  applyToAgent(state, event);
  applyToQueue(state, event);
  applyToTurn(state, event);
  applyToCalls(state, event);
}

/** The agent as it was last logged, and its stores. */
function applyToAgent(state: State, { desc, seq }: StoredEvent): void {
  const { loaded } = state;
  switch (desc.type) {
    case "ModelLoaded":
      loaded.model = desc.name;
      return;
    case "SystemPromptSet":
      loaded.prompt = desc.prompt;
      return;
    case "ToolAdded":
      loaded.tools = [...new Map([...loaded.tools, desc.tool].map((tool) => [tool.name, tool])).values()];
      return;
    case "ToolsListed":
      loaded.toolList = desc;
      return;
    case "ToolRemoved":
      loaded.tools = loaded.tools.filter(({ name }) => name !== desc.name);
      return;

    case "StoreChanged":
      state.stores[desc.name] = seq;
      return;

    case "AgentConfigured":
      if (desc.turnEndRetry !== undefined) loaded.turnEndRetry = desc.turnEndRetry;
      if (desc.features) loaded.features = desc.features;
      return;
    default:
  }
}

function applyToQueue(state: State, { desc, seq, created }: StoredEvent): void {
  switch (desc.type) {
    case "MessageQueued":
      state.queue.push({ ...desc, seq });
      state.hasMessage ||= desc.kind !== "diagnostics" && desc.content !== "";
      if (desc.scheduledBy !== undefined) countUnattended(state, created);
      else if (isFromCaller(desc)) state.scheduled.count = 0;
      return;
    case "MessageUnqueued": {
      const message = findQueued(state, desc.messageId);
      state.queue = state.queue.filter((other) => other !== message);
      if (!desc.withdrawn && message?.kind === "steer") state.turn?.joined.push(desc.messageId);
      return;
    }
    default:
  }
}

function applyToTurn(state: State, event: StoredEvent): void {
  const { desc, seq } = event;
  const { turn } = state;
  switch (desc.type) {
    case "UserMessage":
    case "Diagnostics":
      if (turn) turn.reply = undefined;
      if (desc.type === "UserMessage" && !desc.steered) state.sources = [];
      if (turn && desc.type === "Diagnostics" && desc.repair) turn.repairs++;
      return;

    case "PreConversation":
      state.turn = {
        id: event.turn ?? event.id,
        user: desc.user,
        joined: [],
        steps: 0,
        usage: NO_USAGE,
        retries: 0,
        restarts: 0,
        repairs: 0,
        byJob: desc.byJob,
        body: desc.body,
      };
      state.lastTurn = state.turn.id;
      if (desc.trigger === "regenerate" || desc.trigger === "step") state.scheduled.count = 0;
      // `onAfterStep` runs again for the step that waited, with the results that its calls get from here on.
      if (state.waiting) state.turn.reply = { seq, final: false, usage: undefined };
      state.waiting = state.error = undefined;
      return;
    case "StopRequested":
      if (turn) turn.stop ??= { detail: desc.detail };
      return;
    case "PostConversation":
    case "Failed":
      if (desc.type === "Failed") state.error = desc.error;
      // The stopping event of a withdrawn message leaves the running turn alone.
      if (!turn || turn.id !== event.turn) return;
      state.turn = undefined;
      if (desc.type === "PostConversation") state.error = undefined;
      state.calls = openCalls(state);
      if (state.calls.length > 0)
        state.waiting = { id: turn.id, user: turn.user, body: turn.body, byJob: turn.byJob, since: event.created };
      state.usage = addUsage(state.usage, desc.usage);
      return;

    case "TokenCounted":
      state.calls = [];
      if (turn)
        Object.assign(turn, {
          reply: undefined,
          requestTokens: desc.tokenCount,
          requestAt: event.created,
          requestLimit: desc.maxOutputTokens,
        });
      return;
    case "ContextPruned":
      spend(state, desc.usage);
      return;
    case "UsageCounted":
      if (turn && turn.id === event.turn) spend(state, desc.usage);
      else state.usage = addUsage(state.usage, desc.usage);
      return;
    case "StepRetried":
      spend(state, desc.usage);
      if (!turn) return;
      // Unless the turn waits or has been restarted, a request of the same size follows at once.
      if (desc.retryAt !== undefined || desc.cause === RESTART) turn.requestTokens = undefined;
      turn.requestAt = event.created;
      turn.retries++;
      turn.retry = retryOf(desc);
      if (desc.cause === RESTART) turn.restarts++;
      return;
    case "AssistantMessage":
      spend(state, desc.usage);
      state.calls = desc.toolCalls.map((toolCall) => ({
        toolCall,
        isCut: desc.finishReason === "length" || desc.finishReason === "content_filter" || undefined,
        nearest: desc.unknownCalls?.find(({ toolCallId }) => toolCallId === toolCall.id)?.nearest,
      }));
      state.withheld = desc.withheld;
      if (isFinal(desc)) state.sources = [];
      if (!turn) return;
      state.lastReplyStep = turn.steps + 1;
      turn.reply = { seq, final: isFinal(desc), usage: desc.usage };
      Object.assign(turn, {
        steps: turn.steps + 1,
        requestTokens: undefined,
        retries: 0,
        retry: undefined,
        restarts: 0,
      });
      return;

    case "Rewound":
      state.sources = [];
      return;
    default:
  }
}

/** The calls of the latest reply. */
function applyToCalls(state: State, { desc, seq, created }: StoredEvent): void {
  const { turn } = state;
  switch (desc.type) {
    case "PreToolCall":
      updateCall(state, desc.toolCall.id, { started: desc.toolCall, onCancel: desc.onCancel });
      return;
    case "ToolCallSuspended":
      if (desc.background && turn?.byJob) countUnattended(state, created);
      return;
    case "ToolCallPending":
      if (desc.via === undefined) updateCall(state, desc.toolCall.id, { shown: desc.toolCall, supplied: undefined });
      return;
    case "ToolCallAnswered":
      updateCall(state, desc.toolCallId, desc.approved === undefined ? { supplied: desc } : { approval: desc });
      return;
    case "PostToolCall":
      updateCall(state, desc.toolCall.id, { resultSeq: seq, supplied: undefined });
      if (desc.sources) state.sources = addSources(state.sources, desc.sources);
      if (turn) Object.assign(turn, { restarts: 0, retry: undefined });
      else if (openCalls(state).length === 0) Object.assign(state, { calls: [], waiting: undefined });
      return;
    case "HookRan":
      if (desc.toolCallId !== undefined) updateCall(state, desc.toolCallId, { afterHookRan: true });
      else if (turn?.reply) turn.reply.afterStepRan = true;
      return;

    default:
  }
}

export function isFinal({
  toolCalls,
  finishReason,
}: Pick<Desc<"AssistantMessage">, "toolCalls" | "finishReason">): boolean {
  return toolCalls.length === 0 && finishReason !== "paused";
}

/** Who began the conversation, when it was last used, and whether it is paused or erased. */
function applyToConversation(state: State, event: StoredEvent): void {
  const { desc, created } = event;
  if (ACTIVITY.has(desc.type)) markActive(state, event);
  // A refused message may leave only its usage in the log, and the idle time has to count from something.
  if (desc.type === "AgentConfigured" && desc.features) state.activeAt ||= created;
  if (desc.type === "Paused" || desc.type === "Resumed") state.paused = desc.type === "Paused" || undefined;
  if (desc.type === "Erased") state.erased = { agent: desc.agent };
}

/** Counts `event` as a use of the conversation. */
export function markActive(state: State, { desc, created }: StoredEvent): void {
  state.activeAt = created;
  state.erased = undefined;
  state.startedBy ??= "by" in desc ? desc.by : "user" in desc ? desc.user?.id : undefined;
}

function countUnattended(state: State, now: number): void {
  const count = scheduledCount(state, now);
  state.scheduled = { count: count + 1, since: count > 0 ? state.scheduled.since : now };
}

function updateCall(state: State, toolCallId: string, change: Partial<CallState>): void {
  const call = findCall(state, toolCallId);
  if (call) Object.assign(call, change);
}

function spend({ turn }: State, usage: Usage | undefined): void {
  if (turn) turn.usage = addUsage(turn.usage, usage);
}
