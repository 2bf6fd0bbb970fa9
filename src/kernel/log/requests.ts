// Rebuilds from the log the request that the model was sent for a reply, a failed attempt or a summary.

import { TurnlogError } from "../../common/error.ts";
import { canonicalText } from "../../common/json.ts";
import { createEvent, isStopping } from "../events/event.ts";
import type { Desc, EventDesc, SeqRange, StoredEvent } from "../events/schema.ts";
import type { ModelMessage, ToolSpec } from "../events/values.ts";
import { summaryMessage, uncutMessage } from "./entry.ts";
import { apply } from "./fold.ts";
import { readEvent } from "./format.ts";
import type { Commits } from "./journal.ts";
import { eventsAfter, eventsBefore, visibleEventsBefore } from "./read.ts";
import { emptyState, promptOf, type State } from "./state.ts";
import { applyToWindow, messagesOf, windowWithout } from "./window.ts";

/** A request that was sent to a model. For a summary it holds what `summarize` was given, and `model` is "summarize". */
export interface PastRequest {
  model: string;
  /** The instructions come first, as a system message. Files are given by their `url`. */
  messages: ModelMessage[];
  tools: ToolSpec[];
  /**
   * False if `onBeforeModelInvocation` edited the request. The other fields then show the request before the edit. Also
   * false for a summary, and for a request that a stop or a restart cut off, which is shown without its own pruning.
   */
  exact: boolean;
  /** The first difference from the previous request, which is where the provider's cache stopped matching. */
  changed: Change | null;
}

/** How a request differs from the previous request. */
export interface Change {
  kind: "model" | "tool" | "instructions" | "pruning" | "rewind" | "hook";
  /** The event that made the change. */
  event?: StoredEvent;
  /** The name of the first tool that was added, changed or removed. */
  name?: string;
  /** The index of the first of `messages` that differs. */
  index?: number;
}

/** The parts of a request that the log records. */
export interface Asked {
  model: string;
  prompt: string | null;
  tools: ToolSpec[];
  messages: ModelMessage[];
  edited: string | undefined;
}

type Marks = Pick<Desc<"AssistantMessage">, "without" | "edited">;

/** The request for a reply, given the state just before the reply's event. */
export function askedOf({ window, loaded }: State, { without, edited }: Marks): Asked {
  const sent = windowWithout(window, without);
  return {
    model: loaded.model ?? "",
    prompt: promptOf(loaded),
    tools: loaded.tools,
    messages: messagesOf(sent),
    edited,
  };
}

/** The index of the first item of `before` that differs in `after`, or -1 if `after` starts with `before`. */
export function firstDifference(before: readonly unknown[], after: readonly unknown[]): number {
  return before.findIndex((item, at) => item !== after[at] && canonicalText(item) !== canonicalText(after[at]));
}

const CAUSES: Partial<Record<EventDesc["type"], Change["kind"]>> = {
  ModelLoaded: "model",
  ToolAdded: "tool",
  ToolRemoved: "tool",
  SystemPromptSet: "instructions",
  ToolsListed: "instructions",
  Pruned: "pruning",
  FilesPrepared: "pruning",
  ContextPruned: "pruning",
  Rewound: "rewind",
};

/**
 * The request that the event at `seq` ended, found by folding the log up to that event. `repair` makes the same changes
 * to the messages that are made before they go to a provider.
 */
export function pastRequest(
  log: Commits,
  seq: number,
  repair: (messages: ModelMessage[], tools: ToolSpec[]) => ModelMessage[],
): PastRequest {
  const desc = readEvent(log, seq)?.desc;
  if (desc?.type === "SummaryAttempted") return summaryInput(log, seq, desc.range);
  const ended = desc?.type === "AssistantMessage" ? answered(desc) : desc && unanswered(log, seq, desc);
  if (!ended) throw new TurnlogError("not_found", "seq: no request to a model ended with that event.");
  const beforeSeq = previousReply(log, seq);
  const state = emptyState();
  const sent = (marks: Marks): Asked => {
    const { messages, ...rest } = askedOf(state, marks);
    return {
      ...rest,
      messages: repair(
        rest.prompt === null ? messages : [{ role: "system", content: rest.prompt }, ...messages],
        rest.tools,
      ),
    };
  };
  let before: Asked | undefined;
  const causes: StoredEvent[] = [];
  for (const event of eventsAfter(log, 0, seq - 1)) {
    if (event.seq === beforeSeq && event.desc.type === "AssistantMessage") before = sent(event.desc);
    if (before && CAUSES[event.desc.type]) causes.push(event);
    apply(state, event, log);
  }
  for (const change of ended.changes ?? []) applyToWindow(state.window, { seq, ...createEvent(change) });
  const asked = sent(ended);
  const { messages, tools } = asked;
  return {
    model: ended.model ?? asked.model,
    messages,
    tools,
    exact: ended.edited === undefined && !ended.isUnrecorded,
    changed: before ? changeOf(before, asked, causes) : null,
  };
}

/** What the log says of a request, besides the window. */
interface EndedRequest extends Marks {
  model?: string;
  changes?: EventDesc[];
  /** The request was cut off, so the log does not say whether it was pruned or edited. */
  isUnrecorded?: boolean;
}

function answered({ usage, without, edited }: Desc<"AssistantMessage">): EndedRequest {
  if (!usage) throw new TurnlogError("not_found", "seq: a hook or `append` gave this reply, so no model was asked.");
  return { model: usage.model, without, edited };
}

/** The request that got no reply and was ended by `desc`, if a request was under way at `seq`. */
function unanswered(log: Commits, seq: number, desc: EventDesc): EndedRequest | undefined {
  if (desc.type !== "StepRetried" && desc.type !== "Failed" && desc.type !== "PostConversation") return undefined;
  const isUnrecorded = desc.type === "PostConversation" || (desc.type === "StepRetried" && desc.cause === "restart");
  for (const event of eventsBefore(log, seq - 1)) {
    const { type } = event.desc;
    if (event.desc.type === "RequestUnanswered") return event.desc;
    if (type === "TokenCounted" || type === "StepRetried") return { isUnrecorded };
    if (type === "AssistantMessage" || type === "PreConversation" || isStopping(event)) break;
  }
  return undefined;
}

/** The earlier summary and the messages of `range`. `summarize` is the agent's code, so its own request is not known. */
function summaryInput(log: Commits, seq: number, [from, to]: SeqRange): PastRequest {
  const messages: ModelMessage[] = [];
  for (const event of visibleEventsBefore(log, to)) {
    if (event.seq < from) break;
    const message = uncutMessage(event.desc);
    if (message) messages.push(message);
  }
  for (const { desc } of visibleEventsBefore(log, seq)) {
    if (desc.type !== "ContextPruned" || desc.summary === undefined) continue;
    messages.push(summaryMessage(desc.summary));
    break;
  }
  return { model: "summarize", messages: messages.reverse(), tools: [], exact: false, changed: null };
}

function previousReply(log: Commits, seq: number): number | undefined {
  for (const { seq: at, desc } of eventsBefore(log, seq - 1))
    if (desc.type === "AssistantMessage" && desc.usage) return at;
  return undefined;
}

/**
 * Finds the first difference, in the order in which a provider's cache reads a request: model, tools, prompt, messages.
 */
function changeOf(before: Asked, after: Asked, causes: StoredEvent[]): Change | null {
  const firstEvent = (...kinds: Change["kind"][]): StoredEvent | undefined =>
    causes.find(({ desc }) => kinds.some((kind) => kind === CAUSES[desc.type]));
  if (before.model !== after.model) return { kind: "model", event: firstEvent("model") };
  if (canonicalText(before.tools) !== canonicalText(after.tools)) {
    const event = firstEvent("tool");
    const { desc } = event ?? {};
    return {
      kind: "tool",
      event,
      name: desc?.type === "ToolAdded" ? desc.tool.name : desc?.type === "ToolRemoved" ? desc.name : undefined,
    };
  }
  if (before.prompt !== after.prompt) return { kind: "instructions", event: firstEvent("instructions") };
  const index = firstDifference(before.messages, after.messages);
  const event = firstEvent("pruning", "rewind");
  if (index >= 0) return { kind: event?.desc.type === "Rewound" ? "rewind" : "pruning", event, index };
  return before.edited === undefined && after.edited === undefined ? null : { kind: "hook" };
}
