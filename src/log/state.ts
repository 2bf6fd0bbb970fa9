// What the fold holds, and the questions asked of it. All of it is plain JSON, because a snapshot is its text.

import type { Json } from "../common/json.ts";
import type { Desc, Stop } from "../events/schema.ts";
import {
  addUsage,
  type ErrorInfo,
  NO_USAGE,
  type ToolCall,
  type ToolSpec,
  type Usage,
  type User,
} from "../events/values.ts";
import { SNAPSHOT_VERSION } from "./journal.ts";
import { isDue } from "./messages.ts";
import { emptyWindow, type Window } from "./window.ts";

export type Queued = Desc<"MessageQueued"> & { seq: number };

export interface TurnState {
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
  /** Requests that looked for what the provider refuses, and whether it has taken any of them. */
  searches: number;
  probePassed?: boolean;
  stop?: Stop;
}

/** A call of the latest reply. */
export interface CallState {
  toolCall: ToolCall;
  /** Its reply ran out of tokens. */
  isCut?: boolean;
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

/** Something that the outside is still to be told. It is folded from its cause, so the two are stored together. */
export interface Delivery {
  kind: "turnEnd";
  /** What it is about: here, the turn. */
  id: string;
  /** Where its cause stands. */
  seq: number;
  user: User | undefined;
  attempts: number;
  dueAt: number;
}

export interface State {
  version: number;
  seq: number;
  /** From the first event's id. It tells this log's cursors from those of an erased one under the same name. */
  mark: string;
  window: Window;
  queue: Queued[];
  turn?: TurnState;
  calls: CallState[];
  /** The step that made them. */
  lastReplyStep: number;
  /** The turn that ended as `waiting`, while its calls are open. */
  waiting?: { id: string; user: User | undefined };
  /** Why the latest turn failed, if it did. */
  error?: ErrorInfo;
  /** Each written store's value, and where it was written. */
  stores: Record<string, { value: Json; seq: number }>;
  /** The messages that user code has scheduled in the day from `since`, with nobody starting a turn. */
  scheduled: { count: number; since: number };
  usage: Usage;
  /** Whether a user has written anything yet. */
  hasMessage: boolean;
  /** The agent as last logged. */
  loaded: { model?: string; prompt: string | null; tools: ToolSpec[]; turnEndRetry: Desc<"TurnEndWatched">["retry"] };
  outbox: Delivery[];
  /** The messages that the latest search for a refusal's cause came down to. */
  suspects: string[];
  /** The turns in a row in which the provider took no request however bare, and when the last one ended. */
  outage: { turns: number; at: number };
}

/** Whether a turn is running or about to, calls wait for an answer, or neither. */
export type Status = "idle" | "running" | "waiting";

export function emptyState(): State {
  return {
    version: SNAPSHOT_VERSION,
    seq: 0,
    mark: "",
    window: emptyWindow(),
    queue: [],
    calls: [],
    lastReplyStep: 0,
    stores: {},
    scheduled: { count: 0, since: 0 },
    usage: NO_USAGE,
    hasMessage: false,
    loaded: { prompt: null, tools: [], turnEndRetry: null },
    outbox: [],
    suspects: [],
    outage: { turns: 0, at: 0 },
  };
}

export function openCalls(state: State): CallState[] {
  return state.calls.filter((call) => call.resultSeq === undefined);
}

export function findCall({ calls }: State, toolCallId: string): CallState | undefined {
  return calls.find(({ toolCall }) => toolCall.id === toolCallId);
}

/** A message that is due counts as running from its acceptance on. */
export function statusOf(state: State, now: number): Status {
  if (state.waiting) return "waiting";
  return state.turn || state.queue.some((message) => isDue(message, now)) ? "running" : "idle";
}

/** The conversation's total, with the running turn's. */
export function usageSoFar({ usage, turn }: State): Usage {
  return addUsage(usage, turn?.usage);
}

const DAY_MS = 24 * 60 * 60 * 1_000;

/** How many scheduled messages count against `maxScheduledTurns`. */
export function scheduledCount({ scheduled: { count, since } }: State, now: number): number {
  return now - since < DAY_MS ? count : 0;
}

/** Work that needs no request, and the time from which it can be done. */
export type Due = { at: number } & (
  | { kind: "turn"; turn: TurnState }
  | { kind: "message"; message: Queued }
  | { kind: "delivery"; delivery: Delivery }
);

/** All such work, in the order to take it up. What starts next and when the alarm rings both follow from this list. */
export function dueList({ turn, waiting, queue, outbox }: State): Due[] {
  const list: Due[] = turn ? [{ at: 0, kind: "turn", turn }] : [];
  for (const message of waiting ? [] : queue) {
    if (message.kind !== "diagnostics") list.push({ at: message.at ?? 0, kind: "message", message });
  }
  for (const delivery of outbox) list.push({ at: delivery.dueAt, kind: "delivery", delivery });
  return list;
}

/** What a conversation needs of a clock: whether work is under way, and when more falls due. */
export interface Agenda {
  busy: boolean;
  nextAt: number | undefined;
}

export function agendaOf(state: State, now: number): Agenda {
  const agenda: Agenda = { busy: false, nextAt: undefined };
  for (const { at } of dueList(state)) {
    if (at <= now) agenda.busy = true;
    else agenda.nextAt = Math.min(at, agenda.nextAt ?? at);
  }
  return agenda;
}
