// What the fold holds, and the questions asked of it. All of it is plain JSON, because a snapshot is its text.

import type { Json } from "../../common/json.ts";
import { DAY_MS } from "../../common/limits.ts";
import type { Effect } from "../events/effects.ts";
import type { Desc, Lineage, Stop } from "../events/schema.ts";
import {
  addUsage,
  type ErrorInfo,
  NO_USAGE,
  type Payload,
  type Source,
  type ToolCall,
  type ToolSpec,
  type Usage,
  type User,
} from "../events/values.ts";
import type { Gaps } from "./gaps.ts";
import { SNAPSHOT_VERSION } from "./journal.ts";
import { isDue, type Retry } from "./messages.ts";
import { emptyWindow, type Window } from "./window.ts";

export type Queued = Desc<"MessageQueued"> & { seq: number };

/** A request to a model, and when it was recorded. Once it `isClosed`, `estimate` is its final cost. */
export type OpenedRequest = Desc<"RequestOpened"> & { at: number; isClosed?: boolean };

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
  /** When that request was counted, and its limit on output. */
  requestAt?: number;
  requestLimit?: number;
  /** Requests of this step that were given up. */
  retries: number;
  retry?: Retry;
  /** Restarts since a step or a call last finished. */
  restarts: number;
  repairs: number;
  stop?: Stop;
  /** All that it can do is wait for suspended calls. */
  asleep?: boolean;
  /** The `cron` message that it is a run of. */
  series?: string;
  /** A background call's outcome started it, and no person. */
  byJob?: boolean;
  body?: Payload["meta"];
}

/** A call of the latest reply. */
export interface CallState {
  toolCall: ToolCall;
  /** Its reply ran out of tokens, or a filter ended it. */
  isCut?: boolean;
  /** Set if the request did not offer its tool: the nearest names among the tools that it did offer. */
  nearest?: string[];
  /** The call as its handler got it. */
  started?: ToolCall;
  /** What it waits for. */
  pending?: Desc<"ToolCallPending">;
  /** The call as whoever answered saw it. */
  shown?: ToolCall;
  approval?: Desc<"ToolCallAnswered">;
  /** A dynamic call's result or error, from outside. */
  supplied?: Desc<"ToolCallAnswered">;
  /** Its tool has an `onCancel`. */
  onCancel?: boolean;
  /** What was reported while its handler ran. */
  early?: Pick<Job, "reportSeq" | "progress">;
  /** Where its result stands. */
  resultSeq?: number;
  afterHookRan?: boolean;
}

/** A call that is suspended, until the model has been given its outcome. */
export interface Job extends Pick<Desc<"ToolCallSuspended">, "deadline" | "background" | "child"> {
  toolCall: ToolCall;
  /** Where it was suspended, in which turn and for whom. */
  seq: number;
  turn: string;
  user: User | undefined;
  onCancel?: boolean;
  progress?: Json;
  /** Where its outcome stands. */
  reportSeq?: number;
  /** The calls that its child waits for. */
  pending: Desc<"ToolCallPending">[];
  /** Since when one of those has been an approval, for which the deadline stands still. */
  pausedAt?: number;
}

/** Something that the outside is still to be told. It is folded from its cause, so the two are stored together. */
export type Delivery = Effect & {
  id: string;
  /** Where its cause stands. */
  seq: number;
  user?: User;
  attempts: number;
  dueAt: number;
  /** It is about a conversation that has been erased since, and so brings its turn's body along. */
  outlives?: boolean;
  body?: Payload["meta"];
};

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
  /** The turn that ended as `waiting`, while its calls are open, and when it did. */
  waiting?: Pick<TurnState, "id" | "user" | "series" | "body"> & { since?: number };
  /** The latest turn that has started. */
  lastTurn?: string;
  jobs: Job[];
  hasChildren?: boolean;
  gaps?: Gaps;
  /** Set in a sub-agent's conversation. */
  lineage?: Lineage;
  /** The recorded requests to a model whose cost is not yet in the totals. */
  requests: OpenedRequest[];
  paused?: boolean;
  title?: string;
  /** Who wrote first, and when anything last happened. */
  startedBy?: string;
  activeAt: number;
  /** Set while the log is only part of a fork, and once it is a whole one. */
  copying?: string;
  forked?: Desc<"Forked">;
  /** Set while the log holds only what an erased conversation still owed. */
  erased?: Pick<Desc<"Erased">, "agent">;
  /** While an erased conversation still owes anything: the last event that holds its data. */
  remnantSeq?: number;
  /** Why the latest turn failed, if it did. */
  error?: ErrorInfo;
  /** Where each store was last written. Its value is read from there when it is needed. */
  stores: Record<string, number>;
  fileBytes: number;
  /** What tools have drawn on for the reply that is to come. */
  sources: Source[];
  /** The messages that user code has scheduled in the day from `since`, with nobody starting a turn. */
  scheduled: { count: number; since: number };
  usage: Usage;
  /** Whether a user has written anything yet. */
  hasMessage: boolean;
  /** The agent as last logged. */
  loaded: {
    model?: string;
    prompt: string | null;
    tools: ToolSpec[];
    turnEndRetry: Desc<"TurnEndWatched">["retry"];
    watched: Omit<Desc<"Watched">, "type">;
  };
  outbox: Delivery[];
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
    fileBytes: 0,
    sources: [],
    scheduled: { count: 0, since: 0 },
    usage: NO_USAGE,
    hasMessage: false,
    loaded: { prompt: null, tools: [], turnEndRetry: null, watched: {} },
    jobs: [],
    requests: [],
    activeAt: 0,
    outbox: [],
  };
}

export function openCalls(state: State): CallState[] {
  return state.calls.filter((call) => call.resultSeq === undefined);
}

export function findCall({ calls }: State, toolCallId: string): CallState | undefined {
  return calls.find(({ toolCall }) => toolCall.id === toolCallId);
}

export function findQueued({ queue }: State, id: string): Queued | undefined {
  return queue.find(({ messageId }) => messageId === id);
}

export function findJob({ jobs }: State, toolCallId: string): Job | undefined {
  return jobs.find(({ toolCall }) => toolCall.id === toolCallId);
}

/** The job, if nothing has yet said how it ended. */
export function jobAtWork(state: State, toolCallId: string): Job | undefined {
  const job = findJob(state, toolCallId);
  return job?.reportSeq === undefined ? job : undefined;
}

/** Whether the call is suspended, or its handler is running, and nothing has yet said how it ended. */
export function takesReport(state: State, toolCallId: string): boolean {
  const [job, call] = [findJob(state, toolCallId), findCall(state, toolCallId)];
  if (job) return job.reportSeq === undefined;
  return call?.started !== undefined && call.resultSeq === undefined && call.early?.reportSeq === undefined;
}

/** The suspended calls that the latest reply still waits for. */
export function awaitedJobs({ jobs }: State): Job[] {
  return jobs.filter(({ background, reportSeq }) => !background && reportSeq === undefined);
}

export function childrenAtWork({ jobs }: State): Job[] {
  return jobs.filter(({ child, reportSeq }) => child !== undefined && reportSeq === undefined);
}

/** The calls that wait for an answer, here or in a child. Without `ofBackground`, only those that hold up a turn. */
export function pendingOf({ calls, jobs }: State, ofBackground = false): Desc<"ToolCallPending">[] {
  return [
    ...calls.flatMap(({ pending }) => pending ?? []),
    ...jobs.flatMap(({ pending, background }) => (background && !ofBackground ? [] : pending)),
  ];
}

/** Whether nothing is under way, waited for or scheduled. */
export function isAtRest({ turn, waiting, jobs, queue }: State): boolean {
  return !turn && !waiting && jobs.length === 0 && queue.every(({ kind }) => kind === "diagnostics");
}

/** Whether a conversation has anything that a user would miss. */
export function exists({ seq, erased }: State): boolean {
  return seq > 0 && !erased;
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

/** How many scheduled messages count against `maxScheduledTurns`. */
export function scheduledCount({ scheduled: { count, since } }: State, now: number): number {
  return now - since < DAY_MS ? count : 0;
}

/** Which agent `createAgent` is asked for. */
export function agentNameOf({ lineage, erased }: State): string | undefined {
  return (lineage ?? erased)?.agent;
}

/** Whether anybody is to be told of each request to a model, so that each is recorded. */
export function isMetered({ loaded: { watched }, lineage }: State): boolean {
  return Boolean(watched.usage || watched.release || lineage?.tells || lineage?.caps?.length);
}

export function openReply({ requests }: State): OpenedRequest | undefined {
  return requests.find(({ kind }) => kind === "reply");
}

/** Whether a call of the latest reply has an outcome that is not yet its result. */
export function hasReports({ jobs }: State): boolean {
  return jobs.some(({ background, reportSeq }) => !background && reportSeq !== undefined);
}

/** Where a store was last written, or 0. */
export function lastWrite({ stores }: State, name: string): number {
  return (Object.hasOwn(stores, name) && stores[name]) || 0;
}
