// The state that the fold works out from the log, and queries on it. The state is plain JSON, because a snapshot
// stores it as text. A feature adds its own fields to `State` in its own folder.

import type { Json } from "../../common/json.ts";
import { DAY_MS } from "../../common/limits.ts";
import type { Effect } from "../events/effects.ts";
import type { Desc, FeatureConfig, Stop } from "../events/schema.ts";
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
import type { Suspension } from "./calls.ts";
import { findOpenCall, type OpenCalls } from "./calls.ts";
import type { Gaps } from "./gaps.ts";
import { SNAPSHOT_VERSION } from "./journal.ts";
import { isDue, type Retry } from "./messages.ts";
import { emptyWindow, type Window } from "./window.ts";

export type Queued = Desc<"MessageQueued"> & { seq: number };

/** A request to a model, and when it was recorded. Once the request `isClosed`, `estimate` is its final cost. */
export type OpenedRequest = Desc<"RequestOpened"> & { at: number; isClosed?: boolean };

export interface TurnState {
  id: string;
  user: User | undefined;
  /** The ids of the steering messages that have joined the turn. */
  joined: string[];
  /** The number of replies so far. */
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
  /** The turn has left memory, because all that it can do is wait for suspended calls. */
  asleep?: boolean;
  /** The turn was started by a background call's outcome, not by a person. */
  byJob?: boolean;
  body?: Payload["meta"];
}

/** What the fold keeps of the nested calls that a call's handler has made. */
export interface Nesting {
  /** The `seq` of the first request, and how many there have been. */
  firstSeq: number;
  count: number;
  /** `State.stores` at the first request. */
  stores: Record<string, number>;
  /** The first of the calls with side effects that have started, at any depth, and how many more there are. */
  effects: { id: string; text: string; outcome?: "done" | "failed" }[];
  unlistedEffects: number;
}

/** A call of the latest reply, or a nested call. */
export interface CallState extends Partial<Omit<Desc<"ToolCallRequested">, "type">> {
  toolCall: ToolCall;
  nesting?: Nesting;
  /** Set while the handler is out of memory. `isWoken` means that something it waits for has come. */
  released?: { needsRoom?: boolean; isWoken?: boolean };
  /** The handler has waited for a poll. From there on it is safe to run again after a restart. */
  isRepeatable?: boolean;
  /** The reply that made the call ran out of tokens, or a filter ended it. */
  isCut?: boolean;
  /** Set if the request did not offer its tool: the nearest names among the tools that it did offer. */
  nearest?: string[];
  /** The call as its handler got it. */
  started?: ToolCall;
  /** The call as whoever answered saw it. */
  shown?: ToolCall;
  approval?: Desc<"ToolCallAnswered">;
  /** A dynamic call's result or error, from outside. */
  supplied?: Desc<"ToolCallAnswered">;
  /** The call's tool has an `onCancel`. */
  onCancel?: boolean;
  /** Set if progress or an outcome was reported while the handler was still running. */
  early?: Pick<Job, "reportSeq">;
  /** The `seq` of the call's result. */
  resultSeq?: number;
  afterHookRan?: boolean;
}

/** A suspended call. It stays in the state until the model has been given its outcome. */
export interface Job extends Suspension {
  toolCall: ToolCall;
  parent?: string;
  /** The `seq` of the `ToolCallSuspended` event. */
  seq: number;
  turn: string;
  user: User | undefined;
  onCancel?: boolean;
  /** The `seq` of the event that reported the outcome. */
  reportSeq?: number;
  /** Since when a call inside the job has waited for an approval. The deadline does not count that time. */
  pausedAt?: number;
}

/** An effect in the outbox. It is folded from the event that causes it, so a crash cannot store one without the other. */
export type Delivery = Effect & {
  id: string;
  /** The `seq` of the event that caused the effect. */
  seq: number;
  user?: User;
  attempts: number;
  dueAt: number;
  /** The effect is from a conversation that has since been erased, so it carries its turn's `body` with it. */
  outlives?: boolean;
  body?: Payload["meta"];
};

export interface State {
  version: number;
  seq: number;
  /** The start of the first event's id. It distinguishes this log's cursors from those of an erased log with the same name. */
  mark: string;
  window: Window;
  queue: Queued[];
  turn?: TurnState;
  calls: CallState[];
  /** The nested calls that are open, if there are any. */
  nested?: CallState[];
  /** What each open call waits for, from the reducer that clients share. `calls` and `jobs` add what only the server needs. */
  open: OpenCalls;
  /** The tools that a hook took out of the request whose reply made `calls`. */
  withheld?: string[];
  /** The step whose reply made `calls`. */
  lastReplyStep: number;
  /** The turn that ended as `waiting`, for as long as its calls are open, and the time at which it ended. */
  waiting?: Pick<TurnState, "id" | "user" | "body" | "byJob"> & { since?: number };
  /** The latest turn that has started. */
  lastTurn?: string;
  jobs: Job[];
  gaps?: Gaps;
  /** Set if this conversation runs another agent than the default one: its name, and the output that it must give. */
  agent?: { name: string; output?: Record<string, unknown> };
  /** The recorded requests to a model whose cost is not yet in the totals. */
  requests: OpenedRequest[];
  /** Whether each request is recorded in `requests` before it is sent. */
  recordsRequests?: boolean;
  paused?: boolean;
  /** The id of the user who wrote first. */
  startedBy?: string;
  /** When the conversation was last used. */
  activeAt: number;
  /** Set while the log holds only the effects that outlived an erasure. */
  erased?: Pick<Desc<"Erased">, "agent">;
  /** While such effects are in the outbox: the `seq` of the last event that holds erased data. */
  erasedDataSeq?: number;
  /** Why the latest turn failed, if it did. */
  error?: ErrorInfo;
  /** The `seq` of each store's last write. The value is read from that event when it is needed. */
  stores: Record<string, number>;
  /** The sources that tools have added for the next reply. */
  sources: Source[];
  /** How many messages user code has scheduled in the day after `since`, while no person started a turn. */
  scheduled: { count: number; since: number };
  usage: Usage;
  /** Whether a user has written anything yet. */
  hasMessage: boolean;
  /** The agent as last logged. */
  loaded: {
    model?: string;
    prompt: string | null;
    tools: ToolSpec[];
    toolList?: Desc<"ToolsListed">;
    turnEndRetry: Exclude<Desc<"AgentConfigured">["turnEndRetry"], undefined>;
    features: FeatureConfig;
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
    open: [],
    lastReplyStep: 0,
    stores: {},
    sources: [],
    scheduled: { count: 0, since: 0 },
    usage: NO_USAGE,
    hasMessage: false,
    loaded: { prompt: null, tools: [], turnEndRetry: null, features: {} },
    jobs: [],
    requests: [],
    activeAt: 0,
    outbox: [],
  };
}

/** The instructions as the model reads them, followed by the names of any deferred tools. */
export function promptOf({ prompt, toolList }: Pick<State["loaded"], "prompt" | "toolList">): string | null {
  return [prompt, toolList?.content].filter(Boolean).join("\n\n") || null;
}

export function openCalls(state: State): CallState[] {
  return state.calls.filter((call) => call.resultSeq === undefined);
}

export function findCall({ calls, nested }: State, toolCallId: string): CallState | undefined {
  const hasId = ({ toolCall }: CallState): boolean => toolCall.id === toolCallId;
  return calls.find(hasId) ?? nested?.find(hasId);
}

export function findQueued({ queue }: State, id: string): Queued | undefined {
  return queue.find(({ messageId }) => messageId === id);
}

export function findJob({ jobs }: State, toolCallId: string): Job | undefined {
  return jobs.find(({ toolCall }) => toolCall.id === toolCallId);
}

/** The job, unless its outcome has been reported. */
export function jobAtWork(state: State, toolCallId: string): Job | undefined {
  const job = findJob(state, toolCallId);
  return job?.reportSeq === undefined ? job : undefined;
}

/** Whether the call is suspended, or its handler is running, and no outcome has been reported. */
export function takesReport(state: State, toolCallId: string): boolean {
  const [job, call] = [findJob(state, toolCallId), findCall(state, toolCallId)];
  if (job) return job.reportSeq === undefined;
  return call?.started !== undefined && call.resultSeq === undefined && call.early?.reportSeq === undefined;
}

/** The suspended calls that the latest reply still waits for. */
export function awaitedJobs({ jobs }: State): Job[] {
  return jobs.filter(({ background, reportSeq }) => !background && reportSeq === undefined);
}

/** The calls that wait for an answer, also inside jobs. Those inside background jobs are left out unless `ofBackground`. */
export function pendingOf(state: State, ofBackground = false): Desc<"ToolCallPending">[] {
  const jobs = state.jobs.filter(({ background }) => ofBackground || !background);
  return [...ownPending(state), ...jobs.flatMap(({ toolCall }) => pendingInside(state, toolCall.id))];
}

/** The calls of this conversation that wait for an answer, nested or not. */
export function ownPending({ open }: State): Desc<"ToolCallPending">[] {
  return open.flatMap(({ pending }) => (pending && pending.via === undefined ? pending : []));
}

/** A turn whose calls all wait sleeps while a job is at work. If only a person can move it on, it ends as waiting. */
export function mustSleep(state: State): boolean {
  const isAtWork = ({ toolCall }: Job): boolean => pendingInside(state, toolCall.id).length === 0;
  return ownPending(state).length === 0 && awaitedJobs(state).some(isAtWork);
}

/** The calls that wait for an answer directly inside the call `parentId` or, without one, in the latest reply. */
export function pendingInside({ open }: State, parentId: string | undefined): Desc<"ToolCallPending">[] {
  return open.flatMap(({ pending, parent }) => (pending && parent === parentId ? pending : []));
}

export function findPending({ open }: State, toolCallId: string): Desc<"ToolCallPending"> | undefined {
  return findOpenCall(open, toolCallId)?.pending;
}

/** The latest stored progress report of an open call. */
export function progressOf({ open }: State, toolCallId: string): Json | undefined {
  return findOpenCall(open, toolCallId)?.progress;
}

/** Whether no turn is running or waiting, and no job or message is still to come. */
export function isAtRest({ turn, waiting, jobs, queue }: State): boolean {
  return !turn && !waiting && jobs.length === 0 && queue.every(({ kind }) => kind === "diagnostics");
}

/** Whether the log holds a conversation, as opposed to nothing or only the effects that outlived an erasure. */
export function exists({ seq, erased }: State): boolean {
  return seq > 0 && !erased;
}

/** A conversation counts as running as soon as a message that is due has been accepted. */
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
export function agentNameOf({ agent, erased }: State): string | undefined {
  return agent?.name ?? erased?.agent;
}

export function openReply({ requests }: State): OpenedRequest | undefined {
  return requests.find(({ kind }) => kind === "reply");
}

/** Whether a call of the latest reply has an outcome that is not yet its result. */
export function hasReports({ jobs }: State): boolean {
  return jobs.some(({ background, parent, reportSeq }) => !background && !parent && reportSeq !== undefined);
}

/** The `seq` of a store's last write, or 0. */
export function lastWrite({ stores }: State, name: string): number {
  return (Object.hasOwn(stores, name) && stores[name]) || 0;
}
