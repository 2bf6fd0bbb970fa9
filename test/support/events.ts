import type { AgentEvent, Desc, EventDesc } from "turnlog";

export function typesOf(events: AgentEvent[]) {
  return events.map(({ desc }) => desc.type);
}

export function descsOf<Type extends EventDesc["type"]>(events: AgentEvent[], type: Type) {
  return events.map(({ desc }) => desc).filter((desc) => desc.type === type) as Desc<Type>[];
}

/** The text that the deltas among `events` spell. */
export function streamedText(events: AgentEvent[]) {
  return descsOf(events, "AssistantMessageDelta")
    .map(({ content }) => content)
    .join("");
}
