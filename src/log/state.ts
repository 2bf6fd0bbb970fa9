// What the fold holds, and the questions asked of it. All of it is plain JSON, because a snapshot is its text.
import type { Json } from "../common/json.ts";
import type { Desc } from "../events/schema.ts";
import type { ErrorInfo, ToolCall, ToolSpec, Usage, User } from "../events/values.ts";
import { NO_USAGE } from "../events/values.ts";
import { emptyWindow, type Window } from "./window.ts";

export type Queued = Desc<"MessageQueued"> & { seq: number };

export interface Turn {
  id: string;
  user: User | undefined;
  /** The ids of the steering messages that have joined it. */
  joined: string[];
  /** Replies so far. */
  steps: number;
  usage: Usage;
  /** The latest reply, until the next request or message. */
  reply?: { seq: number; final: boolean; usage: Usage | undefined; afterStepRan?: boolean };
  /** The size of the request that is under way. */
  requestTokens?: number;
  /** Requests of this step that were given up. */
  retries: number;
  /** Restarts since a step or a call last finished. */
  restarts: number;
  repairs: number;
  stop?: { detail?: string };
}

/** A call of the latest reply. */
export interface Call {
  toolCall: ToolCall;
  /** The call as its handler got it. */
  started?: ToolCall;
  /** What it waits for. */
  pending?: Desc<"ToolCallPending">;
  /** The call as whoever answered saw it. */
  shown?: ToolCall;
  approval?: Desc<"ToolCallAnswered">;
  /** A dynamic call's result or error, from outside. */
  supplied?: Desc<"ToolCallAnswered">;
  /** Where its result stands. */
  resultSeq?: number;
  afterHookRan?: boolean;
}

/** A turn whose end `onTurnEnd` has not yet accepted. */
export interface OwedTurnEnd {
  turnId: string;
  /** Where the turn ended. */
  seq: number;
  user: User | undefined;
  attempts: number;
  dueAt: number;
}

export interface State {
  seq: number;
  /** From the first event's id. It tells this log's cursors from those of an erased one under the same name. */
  mark: string;
  window: Window;
  queue: Queued[];
  turn?: Turn;
  calls: Call[];
  /** The step that made them. */
  lastReplyStep: number;
  /** The turn that ended as `waiting`, while its calls are open. */
  waiting?: { id: string; user: User | undefined };
  /** Why the latest turn failed, if it did. */
  error?: ErrorInfo;
  stores: Record<string, { value: Json; public?: boolean }>;
  usage: Usage;
  /** Whether a user has written anything yet. */
  hasMessage: boolean;
  /** The agent as last logged. */
  loaded: { model?: string; prompt: string | null; tools: ToolSpec[]; turnEndRetry: Desc<"TurnEndWatched">["retry"] };
  owedTurnEnds: OwedTurnEnd[];
}

/** Whether a turn is running or about to, calls wait for an answer, or neither. */
export type Status = "idle" | "running" | "waiting";

export function emptyState(): State {
  return {
    seq: 0,
    mark: "",
    window: emptyWindow(),
    queue: [],
    calls: [],
    lastReplyStep: 0,
    stores: {},
    usage: NO_USAGE,
    hasMessage: false,
    loaded: { prompt: null, tools: [], turnEndRetry: null },
    owedTurnEnds: [],
  };
}

export function openCalls(state: State): Call[] {
  return state.calls.filter((call) => call.resultSeq === undefined);
}

/** Whether a message wants a turn now. A notice never does. */
export function isDue({ kind, at = 0 }: Pick<Queued, "kind" | "at">, now: number): boolean {
  return kind !== "diagnostics" && at <= now;
}

/** A message that is due counts as running from its acceptance on. */
export function statusOf(state: State, now: number): Status {
  if (state.waiting) return "waiting";
  return state.turn || state.queue.some((message) => isDue(message, now)) ? "running" : "idle";
}

/** What a conversation needs of a clock: whether work is under way, and when more falls due. */
export interface Agenda {
  busy: boolean;
  nextAt: number | undefined;
}

export function agendaOf(state: State, now: number): Agenda {
  const scheduled = state.waiting ? [] : state.queue.map(({ at = 0 }) => at);
  const retries = state.owedTurnEnds.map(({ dueAt }) => dueAt);
  const later = [...scheduled, ...retries].filter((at) => at > now);
  return {
    busy: statusOf(state, now) === "running" || retries.some((at) => at <= now),
    nextAt: later.length > 0 ? Math.min(...later) : undefined,
  };
}
