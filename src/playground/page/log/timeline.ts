// A pure fold of the log into turns, with the duration of each model call and tool call by the server's clock.
import { type AgentEvent, type Desc, isStopping, type Usage } from "turnlog/client";
import { formatFile } from "../format.ts";

export interface Span {
  /** A call's id, `MODEL`, `SUMMARY` or `NESTED`. */
  id: string;
  name: string;
  kind: "model" | "tool" | "failed" | "cancelled";
  startedAt: number;
  endedAt?: number;
  /** The `seq` of the event that ended a request, by which an admin can read that request. */
  seq?: number;
  /** Set if the request's reply was stored. */
  hasReply?: boolean;
  /** Set if another request follows this one: the earliest time at which it can start. */
  retryAt?: number;
  /** When the first delta arrived. Deltas are not stored, so this is known only for a reply that was seen live. */
  firstDeltaAt?: number;
  /** Set on the one bar that stands for all of a turn's nested calls of a tool. */
  nested?: { count: number; failures: number; runningIds: string[] };
}

export interface Turn {
  /** The id of the turn's first event. */
  key: string;
  id?: string;
  title: string;
  /** Absent on a card of events that belong to no turn. */
  state?: "queued" | "scheduled" | "running" | "withdrawn" | "rewound" | "failed" | Desc<"PostConversation">["reason"];
  /** Set once the turn has started running. */
  startedAt?: number;
  endedAt?: number;
  /** The `seq` of the event that ended a turn which ran. */
  endSeq?: number;
  usage?: Usage;
  events: AgentEvent[];
  spans: Span[];
  /** The live events since the last stored one. */
  live?: { type: string; count: number };
}

export interface Timeline {
  turns: Turn[];
  context?: { tokens: number; budget?: number };
}

const MODEL = "model";
export const SUMMARY = "summary";
const NESTED = "nested";
const TITLE_CHARS = 100;
const TITLES = { message: "Message", step: "Going on", answers: "After the answer", regenerate: "Regenerated" };
const SIGNS_OF_REQUEST = new Set([
  "AssistantMessageDelta",
  "ReasoningDelta",
  "ToolCallDelta",
  "AssistantMessage",
  "Failed",
]);

export function addEvent({ turns, context }: Timeline, event: AgentEvent): Timeline {
  const { desc } = event;
  if (desc.type === "TokenCounted") context = { tokens: desc.tokenCount, budget: desc.budget };
  if (desc.type === "ContextPruned") context = { ...context, tokens: desc.prunedTokenCount };
  if (desc.type === "Rewound") {
    turns = turns.map((turn) => ((turn.endSeq ?? 0) > desc.toSeq ? { ...turn, state: "rewound" } : turn));
  }

  const at = cardIndexOf(turns, event);
  const old = turns[at];
  const title = event.turn === undefined ? "Outside a turn" : "";
  const turn = addToTurn(old ?? { key: event.id, id: event.turn, title, events: [], spans: [] }, event);
  if (!old) return { context, turns: [...turns, turn] };
  // A queued message's card moves to the end when its turn starts.
  turns = desc.type === "PreConversation" ? [...turns.toSpliced(at, 1), turn] : turns.with(at, turn);
  return { context, turns };
}

/**
 * The index of an event's card, or -1 for a new card. An event with no turn joins the card of its tool call, or else
 * the last card if that card also belongs to no turn.
 */
function cardIndexOf(turns: Turn[], { turn, desc }: AgentEvent): number {
  if (turn !== undefined) return turns.findLastIndex(({ id }) => id === turn);
  const call = "toolCallId" in desc ? desc.toolCallId : "toolCall" in desc && desc.toolCall.id;
  const owner = call
    ? turns.findLastIndex(({ spans }) =>
        spans.some(({ id, nested }) => id === call || nested?.runningIds.includes(call)),
      )
    : -1;
  if (owner >= 0) return owner;
  return turns.at(-1)?.id === undefined ? turns.length - 1 : -1;
}

function addToTurn(old: Turn, event: AgentEvent): Turn {
  const { seq, created, desc } = event;
  const turn = { ...old, spans: addToSpans(withRetry(old.spans, event), event) };
  if (seq === undefined) {
    return { ...turn, live: { type: desc.type, count: old.live?.type === desc.type ? old.live.count + 1 : 1 } };
  }
  turn.live = undefined;
  turn.events = [...old.events, event];
  if (desc.type === "MessageQueued" || desc.type === "UserMessage") {
    const files = desc.attachments?.map(formatFile).join(", ") ?? "";
    turn.title ||= desc.job ? `Outcome of ${desc.job.name}` : (desc.content || files).slice(0, TITLE_CHARS);
  }
  if (desc.type === "MessageQueued" && desc.messageId === turn.id) turn.state = desc.at ? "scheduled" : "queued";
  if (desc.type === "PreConversation")
    return { ...turn, startedAt: created, state: "running", title: turn.title || TITLES[desc.trigger] };
  if (!isStopping(event)) return turn;
  const outcome = event.desc.type === "Failed" ? "failed" : event.desc.reason;
  if (turn.startedAt === undefined) return { ...turn, state: outcome === "cancelled" ? "withdrawn" : outcome };
  const kind = outcome === "failed" ? "failed" : outcome === "waiting" ? "tool" : "cancelled";
  const wasCutOff = outcome === "failed" || outcome === "cancelled";
  const spans = turn.spans.map(
    (span): Span =>
      span.endedAt === undefined
        ? { ...span, endedAt: created, kind, seq: wasCutOff && span.id === MODEL ? seq : undefined }
        : span,
  );
  return { ...turn, state: outcome, endedAt: created, endSeq: seq, spans, usage: event.desc.usage };
}

/** A request that is repeated without a new count of its tokens has no event for its start. Its bar begins at its first sign. */
function withRetry(spans: Span[], { created, desc }: AgentEvent): Span[] {
  const retryAt = spans.at(-1)?.retryAt;
  const isSign = desc.type === "StepRetried" ? desc.cause !== "restart" : SIGNS_OF_REQUEST.has(desc.type);
  return retryAt !== undefined && isSign ? [...spans, modelSpan(Math.min(retryAt, created))] : spans;
}

function modelSpan(startedAt: number): Span {
  return { id: MODEL, name: "model", kind: "model", startedAt };
}

function addToSpans(spans: Span[], { seq, created, desc }: AgentEvent): Span[] {
  if ((desc.type === "PreToolCall" || desc.type === "PostToolCall") && desc.parent !== undefined)
    return addNestedCall(spans, desc, created);
  const changeOpen = (id: string, change: Partial<Span>): Span[] =>
    spans.map((span) => (span.id === id && span.endedAt === undefined ? { ...span, ...change } : span));
  switch (desc.type) {
    case "TokenCounted":
      return [...changeOpen(MODEL, { endedAt: created }), modelSpan(created)];
    case "SummaryAttempted": {
      // A summary is written between the count of the tokens and the reply's request.
      const kind = desc.failed ? "failed" : "model";
      return [...changeOpen(MODEL, { id: SUMMARY, name: "summary", endedAt: created, kind, seq }), modelSpan(created)];
    }
    case "AssistantMessageDelta":
    case "ReasoningDelta":
    case "ToolCallDelta":
      return spans.at(-1)?.firstDeltaAt ? spans : changeOpen(MODEL, { firstDeltaAt: created });
    case "AssistantMessage": {
      const { finishReason: reason, usage } = desc;
      const kind =
        reason === "cancelled" ? "cancelled" : reason === "error" || reason === "content_filter" ? "failed" : "model";
      return changeOpen(MODEL, { endedAt: created, kind, seq: usage && seq, hasReply: usage !== undefined });
    }
    case "StepRetried":
      return changeOpen(MODEL, { endedAt: created, kind: "failed", seq, retryAt: desc.retryAt ?? created });
    case "PreToolCall": {
      const { id, name } = desc.toolCall;
      return [...changeOpen(id, { endedAt: created, kind: "failed" }), { id, name, kind: "tool", startedAt: created }];
    }
    case "PostToolCall":
      return changeOpen(desc.toolCall.id, { endedAt: created, kind: desc.error === undefined ? "tool" : "failed" });
    case "ToolCallFinished": {
      // The span of a background call ended with its receipt, which was no success yet.
      const kind = desc.error === undefined ? "tool" : desc.code === "cancelled" ? "cancelled" : "failed";
      return spans.map((span) => (span.id === desc.toolCall.id ? { ...span, kind } : span));
    }
    default:
      return spans;
  }
}

/** A script can make thousands of calls, so those of one tool share a bar, from the first start to the last end. */
function addNestedCall(spans: Span[], desc: Desc<"PreToolCall" | "PostToolCall">, time: number): Span[] {
  const { id, name } = desc.toolCall;
  const at = spans.findIndex((span) => span.nested && span.name === name);
  const { startedAt = time, nested: old = { count: 0, failures: 0, runningIds: [] } } = spans[at] ?? {};
  const others = old.runningIds.filter((each) => each !== id);
  const nested = {
    // A denied call ends without having started, and a restart starts a call twice.
    count: old.count + Number(others.length === old.runningIds.length),
    failures: old.failures + Number(desc.type === "PostToolCall" && desc.error !== undefined),
    runningIds: desc.type === "PreToolCall" ? [...others, id] : others,
  };
  const endedAt = nested.runningIds.length === 0 ? time : undefined;
  const span: Span = { id: NESTED, name, kind: nested.failures > 0 ? "failed" : "tool", startedAt, endedAt, nested };
  return at < 0 ? [...spans, span] : spans.with(at, span);
}
