// The log as turns, with the time of each model call and tool: a pure fold, by the server's clock.
import { type AgentEvent, isStopping, type Usage } from "turnlog/client";

export interface Span {
  /** A call's id, or `MODEL`. */
  id: string;
  name: string;
  kind: "model" | "tool" | "failed";
  start: number;
  end?: number;
  /** When the first delta came. Deltas are not stored, so it is known only of a reply that was seen live. */
  firstDelta?: number;
}

export interface Turn {
  key: string;
  id?: string;
  title: string;
  start: number;
  /** The time of its latest event. */
  end: number;
  outcome?: string;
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

const MAX_TURNS = 30;
const MODEL = "model";
const TITLES = { message: "Message", step: "Step", answers: "After the answer", regenerate: "Regenerated" };

export function addEvent({ turns, context }: Timeline, event: AgentEvent): Timeline {
  const { id, created, desc } = event;
  if (desc.type === "TokenCounted") context = { tokens: desc.tokenCount, budget: desc.budget };
  if (desc.type === "ContextPruned") context = { ...context, tokens: desc.prunedTokenCount };

  // Events stay in the log's order, so one that is about another turn is listed with the turn that was running.
  const last = turns.at(-1);
  if (last && !(last.outcome && event.turn !== undefined && event.turn !== last.id))
    return { context, turns: turns.with(-1, addToTurn(last, event)) };
  const fresh = { key: id, id: event.turn, title: "", start: created, end: created, events: [], spans: [] };
  return { context, turns: [...turns.slice(1 - MAX_TURNS), addToTurn(fresh, event)] };
}

function addToTurn(old: Turn, event: AgentEvent): Turn {
  const { seq, created, desc } = event;
  const turn = { ...old, end: old.outcome ? old.end : created, spans: addToSpans(old.spans, event) };
  if (seq === undefined) {
    return { ...turn, live: { type: desc.type, count: old.live?.type === desc.type ? old.live.count + 1 : 1 } };
  }
  turn.live = undefined;
  turn.events = [...old.events, event];
  if (desc.type === "UserMessage") turn.title ||= desc.content.slice(0, 100);
  if (desc.type === "PreConversation")
    return { ...turn, id: event.turn, start: created, title: turn.title || TITLES[desc.trigger] };
  if (!isStopping(event) || event.turn !== turn.id) return turn;
  const outcome = event.desc.type === "Failed" ? "failed" : event.desc.reason;
  const spans = turn.spans.map((span) => ({ ...span, end: span.end ?? created }));
  return { ...turn, outcome, spans, usage: event.desc.usage };
}

function addToSpans(spans: Span[], { created, desc }: AgentEvent): Span[] {
  const changeOpen = (id: string, change: Partial<Span>): Span[] =>
    spans.map((span) => (span.id === id && span.end === undefined ? { ...span, ...change } : span));
  switch (desc.type) {
    case "TokenCounted":
      return [...changeOpen(MODEL, { end: created }), { id: MODEL, name: "model", kind: "model", start: created }];
    case "AssistantMessageDelta":
    case "ReasoningDelta":
    case "ToolCallDelta":
      return spans.at(-1)?.firstDelta ? spans : changeOpen(MODEL, { firstDelta: created });
    case "AssistantMessage":
      return changeOpen(MODEL, { end: created });
    case "StepRetried":
      return changeOpen(MODEL, { end: created, kind: "failed" });
    case "PreToolCall": {
      const { id, name } = desc.toolCall;
      return [...changeOpen(id, { end: created, kind: "failed" }), { id, name, kind: "tool", start: created }];
    }
    case "PostToolCall":
      return changeOpen(desc.toolCall.id, { end: created, kind: desc.error === undefined ? "tool" : "failed" });
    default:
      return spans;
  }
}
