// Reading a conversation a page at a time.

import { type Json, weightOf } from "../../common/json.ts";
import { DEFAULT_PAGE_ITEMS, MAX_PAGE_CHARS, MAX_PAGE_ITEMS, MAX_TURN_PAGE_CHARS } from "../../common/limits.ts";
import { privateView } from "../events/privacy.ts";
import type { Desc, StoredEvent } from "../events/schema.ts";
import type { ErrorInfo, Usage } from "../events/values.ts";
import { type PendingCall, pendingCallOf, type RunningCall, type SuspendedCall, suspensionOf } from "./calls.ts";
import { formatCursor, parseCursor } from "./feed.ts";
import { TurnFilter } from "./follower.ts";
import { reportKey, turnKey } from "./journal.ts";
import type { Log } from "./log.ts";
import {
  type CallOutcome,
  callOutcomeOf,
  type Ending,
  endingOf,
  isReceipt,
  type Message,
  messageOf,
  type Pruning,
  pruningOf,
  type QueuedMessage,
  queuedMessageOf,
  type Retry,
  type UnavailableServer,
  unavailableServerOf,
} from "./messages.ts";
import { descAt, historyCommitsBefore, pageAfter } from "./read.ts";
import { findJob, openCalls, pendingOf, progressOf, type State, type Status, statusOf, usageSoFar } from "./state.ts";

/**
 * The current state of a conversation, with a page of its newest messages.
 *
 * @example
 * const { messages, before } = await agent.state({ limit: 20 });
 * const older = before && (await agent.state({ before }));
 */
export interface ConversationState {
  status: Status;
  /** The turn that is running or waiting. */
  turn?: string;
  /** Why the latest turn failed, if it did. */
  error?: ErrorInfo;
  /** Oldest first. */
  messages: Message[];
  /** How the turns on this page ended, for those that neither completed nor wait. */
  endings: Ending[];
  /** How background calls ended: those that ended on this page, and those that began on it. Oldest first. */
  outcomes: CallOutcome[];
  /** What was taken out of the model's context on this page, if anything was. Oldest first. */
  prunings?: Pruning[];
  /** The MCP servers whose tools the turns on this page lacked, if there were any. Oldest first. */
  unavailable?: UnavailableServer[];
  /** Set while the running turn is retrying a request to the model. */
  retry?: Retry;
  /** Set if there may be older messages. Pass it as `before` to get them. */
  before?: string;
  /** The calls whose handlers are running, or wait for their nested calls. */
  runningCalls: RunningCall[];
  /** The calls that wait for an answer, including those of sub-agents. */
  pendingCalls: PendingCall[];
  /** The jobs and sub-agents that have not finished. */
  suspendedCalls: SuspendedCall[];
  /** The stored messages that wait for their turn, or for the time `at`. */
  queued: QueuedMessage[];
  /** Set while the conversation is paused: messages are stored, and no request goes to a model. */
  paused?: boolean;
  /** The title that was set, or else the start of the first message. The owner's list has the same. */
  title?: string;
  /** In a fork: the id of the conversation that it was copied from. */
  forkedFrom?: string;
  /** In a sub-agent's conversation: the id of the conversation that called it. */
  parent?: string;
  /** The stores that have been written. */
  stores: Record<string, Json>;
  usage: Usage;
  /** Follow events from this cursor to get everything that happens next, including a reply in progress. */
  cursor: string;
}

/** Stored events in order. If `more` is true, ask again after `cursor`. */
export interface EventPage {
  events: StoredEvent[];
  cursor: string;
  more: boolean;
}

interface PageOptions {
  limit?: number;
  /** Include what only an admin may see. */
  private?: boolean;
}

export function pendingCallsOf(state: State, userId?: string): PendingCall[] {
  return pendingOf(state, true).map((pending) => pendingCallOf(pending, userId));
}

export function suspendedCallsOf(state: State): SuspendedCall[] {
  return state.jobs.map((job) => ({
    ...job.toolCall,
    parent: job.parent,
    ...suspensionOf(job),
    progress: progressOf(state, job.toolCall.id),
  }));
}

/** The stores are left out, because only the agent knows which of them are public. */
export function readState(
  log: Log,
  options: PageOptions & { before?: string | number },
  userId?: string,
): Omit<ConversationState, "stores"> {
  const { state } = log;
  return {
    status: statusOf(state, Date.now()),
    turn: (state.turn ?? state.waiting)?.id,
    error: state.error,
    retry: state.turn?.retry,
    ...readMessages(log, options.before, options.limit ?? DEFAULT_PAGE_ITEMS),
    runningCalls: [...openCalls(state), ...(state.nested ?? [])].flatMap(({ started, parent }) =>
      started && !findJob(state, started.id) ? { ...started, parent } : [],
    ),
    pendingCalls: pendingCallsOf(state, userId),
    suspendedCalls: suspendedCallsOf(state),
    paused: state.paused,
    queued: state.queue.filter(({ kind }) => kind !== "diagnostics" || options.private).map(queuedMessageOf),
    usage: usageSoFar(state),
    cursor: formatCursor(state, state),
  };
}

function readMessages(
  log: Log,
  before: string | number | undefined,
  limit: number,
): Pick<ConversationState, "messages" | "endings" | "outcomes" | "prunings" | "unavailable" | "before"> {
  let nextSeq = before === undefined ? log.state.seq : parseCursor(before, log.state, "before").seq - 1;
  const messages: Message[] = [];
  const endings: Ending[] = [];
  const outcomes: CallOutcome[] = [];
  const prunings: Pruning[] = [];
  const unavailable: UnavailableServer[] = [];
  let chars = 0;
  let resultChars = 0;
  const addOutcome = (outcome: CallOutcome): void => {
    resultChars += weightOf(outcome.result);
    outcomes.push(resultChars > MAX_TURN_PAGE_CHARS ? { ...outcome, result: undefined, cut: true } : outcome);
  };
  const page = (more: boolean): ReturnType<typeof readMessages> => ({
    messages: messages.reverse(),
    endings: endings.reverse(),
    outcomes: outcomes.sort((a, b) => a.seq - b.seq),
    prunings: prunings.length > 0 ? prunings.reverse() : undefined,
    unavailable: unavailable.length > 0 ? unavailable.reverse() : undefined,
    before: more ? `${nextSeq + 1}` : undefined,
  });
  for (const commit of historyCommitsBefore(log, nextSeq)) {
    for (const event of commit.events) {
      const message = messageOf(event);
      const ending = endingOf(event, (id) => unstartedMessage(log, id));
      const oldest = messages.at(-1);
      const isWholeTurn = oldest?.role === "user" && !oldest.steered;
      if (
        (message || ending) &&
        (messages.length >= limit || endings.length >= MAX_PAGE_ITEMS || (isWholeTurn && chars > MAX_PAGE_CHARS))
      )
        return page(true);
      if (message?.role === "tool" && commit.chars > MAX_PAGE_CHARS / 16) resultChars += weightOf(message.result);
      if (message?.role === "tool" && resultChars > MAX_TURN_PAGE_CHARS)
        Object.assign(message, { result: message.content, cut: true });
      if (message) messages.push(message);
      if (ending) endings.push(ending);
      const outcome = message?.role === "tool" ? outcomeElsewhere(log, message, outcomes) : callOutcomeOf(event);
      if (outcome) addOutcome(outcome);
      const pruning = pruningOf(event);
      if (pruning) prunings.push(pruning);
      if (event.desc.type === "ToolsUnavailable") unavailable.push(unavailableServerOf(event.seq, event.desc));
      nextSeq = event.desc.type === "Rewound" ? event.desc.toSeq : event.seq - 1;
    }
    chars += commit.chars;
  }
  return page(false);
}

/** A scheduled message's key moves on when its turn starts, so the key leads here only if the turn never did. */
function unstartedMessage(log: Log, id: string): Desc<"MessageQueued"> | undefined {
  return descAt(log, log.find(turnKey(id)), "MessageQueued");
}

/** If `message` is the receipt of a call that ended on a newer page or behind a rewind, finds how the call ended. */
function outcomeElsewhere(
  log: Log,
  message: Extract<Message, { role: "tool" }>,
  found: CallOutcome[],
): CallOutcome | undefined {
  const { id } = message.toolCall;
  if (!isReceipt(message) || findJob(log.state, id) || found.some(({ toolCall }) => toolCall.id === id))
    return undefined;
  for (const event of pageAfter(log, log.find(reportKey(id)) ?? message.seq)) {
    const outcome = callOutcomeOf(event);
    if (outcome?.toolCall.id === id) return outcome;
  }
  return undefined;
}

/** `view` returns the public part of an event, or nothing if the event is private. */
export function readEvents(
  log: Log,
  options: PageOptions & { after?: string | number; turn?: string },
  view: (event: StoredEvent) => StoredEvent | undefined,
): EventPage {
  const { state } = log;
  const { after = 0, turn, limit = MAX_PAGE_ITEMS } = options;
  let { seq } = parseCursor(after, state);
  const filter = turn === undefined ? undefined : new TurnFilter(log, turn, seq);
  seq = Math.max(seq, filter?.afterSeq ?? 0);
  const events: StoredEvent[] = [];
  for (const event of pageAfter(log, seq)) {
    if (events.length >= limit || filter?.ended) break;
    seq = event.seq;
    const shown = options.private ? privateView(event) : view(event);
    if ((filter?.accepts(event) ?? true) && shown) events.push(shown);
  }
  return { events, cursor: formatCursor(state, { seq }), more: seq < state.seq && !filter?.ended };
}
