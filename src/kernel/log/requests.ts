// Rebuilds from the log the request that the model was sent for a stored reply.

import { TurnlogError } from "../../common/error.ts";
import { canonicalText } from "../../common/json.ts";
import type { Desc, EventDesc, StoredEvent } from "../events/schema.ts";
import type { ModelMessage, ToolSpec } from "../events/values.ts";
import { apply } from "./fold.ts";
import type { Commits } from "./journal.ts";
import { descAt, eventsAfter, eventsBefore } from "./read.ts";
import { emptyState, type State } from "./state.ts";
import { messagesOf, windowWithout } from "./window.ts";

/** The request that a reply answered. */
export interface PastRequest {
  model: string;
  /** The instructions come first, as a system message. Files are given by their `url`. */
  messages: ModelMessage[];
  tools: ToolSpec[];
  /** False if `onBeforeModelInvocation` edited the request. The other fields then show the request before the edit. */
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

/** The request for a reply, given the state just before the reply's event. */
export function askedOf(
  { window, loaded }: State,
  { without, edited }: Pick<Desc<"AssistantMessage">, "without" | "edited">,
): Asked {
  const sent = windowWithout(window, without);
  return { model: loaded.model ?? "", prompt: loaded.prompt, tools: loaded.tools, messages: messagesOf(sent), edited };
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
  Pruned: "pruning",
  FilesPrepared: "pruning",
  ContextPruned: "pruning",
  Rewound: "rewind",
};

/**
 * The request for the `AssistantMessage` at `seq`, found by folding the log up to that event. `repair` makes the same
 * changes to the messages that are made before they go to a provider.
 */
export function pastRequest(
  log: Commits,
  seq: number,
  repair: (messages: ModelMessage[]) => ModelMessage[],
): PastRequest {
  const reply = descAt(log, seq, "AssistantMessage");
  if (!reply) throw new TurnlogError("not_found", "seq: no reply of the model stands there.");
  if (!reply.usage)
    throw new TurnlogError("not_found", "seq: a hook or `append` gave this reply, so no model was asked.");
  const beforeSeq = previousReply(log, seq);
  const state = emptyState();
  const sent = (desc: Desc<"AssistantMessage">): Asked => {
    const { messages, ...rest } = askedOf(state, desc);
    return {
      ...rest,
      messages: repair(rest.prompt === null ? messages : [{ role: "system", content: rest.prompt }, ...messages]),
    };
  };
  let before: Asked | undefined;
  const causes: StoredEvent[] = [];
  for (const event of eventsAfter(log, 0, seq - 1)) {
    if (event.seq === beforeSeq && event.desc.type === "AssistantMessage") before = sent(event.desc);
    if (before && CAUSES[event.desc.type]) causes.push(event);
    apply(state, event, log);
  }
  const asked = sent(reply);
  const { messages, tools } = asked;
  return {
    model: reply.usage.model ?? asked.model,
    messages,
    tools,
    exact: reply.edited === undefined,
    changed: before ? changeOf(before, asked, causes) : null,
  };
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
