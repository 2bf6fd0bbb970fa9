// A pure fold of the log into turns, with the duration of each model call and tool call by the server's clock.
import { type AgentEvent, type Desc, isStopping, type Usage } from "turnlog/client";
import { formatFile } from "../format.ts";

export interface Span {
  /** A call's id, or `MODEL`. */
  id: string;
  name: string;
  kind: "model" | "tool" | "failed" | "cancelled";
  startedAt: number;
  endedAt?: number;
  /** The `seq` of the model's reply. */
  seq?: number;
  /** When the first delta arrived. Deltas are not stored, so this is known only for a reply that was seen live. */
  firstDeltaAt?: number;
}

export interface Turn {
  /** The id of the turn's first event. */
  key: string;
  id?: string;
  title: string;
  /** Absent on a card of events that belong to no turn. */
  state?: "queued" | "scheduled" | "running" | "withdrawn" | "failed" | Desc<"PostConversation">["reason"];
  /** Set once the turn has started running. */
  startedAt?: number;
  endedAt?: number;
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
const TITLE_CHARS = 100;
const TITLES = { message: "Message", step: "Going on", answers: "After the answer", regenerate: "Regenerated" };

export function addEvent({ turns, context }: Timeline, event: AgentEvent): Timeline {
  const { desc } = event;
  if (desc.type === "TokenCounted") context = { tokens: desc.tokenCount, budget: desc.budget };
  if (desc.type === "ContextPruned") context = { ...context, tokens: desc.prunedTokenCount };

  const at = cardIndexOf(turns, event);
  const old = turns[at];
  const title = event.turn === undefined ? "Outside a turn" : "";
  const turn = addToTurn(old ?? { key: event.id, id: event.turn, title, events: [], spans: [] }, event);
  if (!old) return { context, turns: [...turns, turn] };
  // A queued message's card moves to the end when its turn starts.
  return { context, turns: desc.type === "PreConversation" ? [...turns.toSpliced(at, 1), turn] : turns.with(at, turn) };
}

/**
 * The index of an event's card, or -1 for a new card. An event with no turn joins the card of its tool call, or else
 * the last card if that card also belongs to no turn.
 */
function cardIndexOf(turns: Turn[], { turn, desc }: AgentEvent): number {
  if (turn !== undefined) return turns.findLastIndex(({ id }) => id === turn);
  const call = "toolCallId" in desc ? desc.toolCallId : "toolCall" in desc && desc.toolCall.id;
  const owner = call ? turns.findLastIndex(({ spans }) => spans.some(({ id }) => id === call)) : -1;
  if (owner >= 0) return owner;
  return turns.at(-1)?.id === undefined ? turns.length - 1 : -1;
}

function addToTurn(old: Turn, event: AgentEvent): Turn {
  const { seq, created, desc } = event;
  const turn = { ...old, spans: addToSpans(old.spans, event) };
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
  const spans = turn.spans.map(
    (span): Span => (span.endedAt === undefined ? { ...span, endedAt: created, kind } : span),
  );
  return { ...turn, state: outcome, endedAt: created, spans, usage: event.desc.usage };
}

function addToSpans(spans: Span[], { seq, created, desc }: AgentEvent): Span[] {
  const changeOpen = (id: string, change: Partial<Span>): Span[] =>
    spans.map((span) => (span.id === id && span.endedAt === undefined ? { ...span, ...change } : span));
  switch (desc.type) {
    case "TokenCounted":
      return [
        ...changeOpen(MODEL, { endedAt: created }),
        { id: MODEL, name: "model", kind: "model", startedAt: created },
      ];
    case "AssistantMessageDelta":
    case "ReasoningDelta":
    case "ToolCallDelta":
      return spans.at(-1)?.firstDeltaAt ? spans : changeOpen(MODEL, { firstDeltaAt: created });
    case "AssistantMessage": {
      const { finishReason: reason, usage } = desc;
      const kind =
        reason === "cancelled" ? "cancelled" : reason === "error" || reason === "content_filter" ? "failed" : "model";
      return changeOpen(MODEL, { endedAt: created, kind, seq: usage && seq });
    }
    case "StepRetried":
      return changeOpen(MODEL, { endedAt: created, kind: "failed" });
    case "PreToolCall": {
      const { id, name } = desc.toolCall;
      return [...changeOpen(id, { endedAt: created, kind: "failed" }), { id, name, kind: "tool", startedAt: created }];
    }
    case "PostToolCall":
      return changeOpen(desc.toolCall.id, { endedAt: created, kind: desc.error === undefined ? "tool" : "failed" });
    default:
      return spans;
  }
}
