import type { AgentEvent, Desc, EventDesc, StoredEvent } from "./schema.ts";

/**
 * Creates an event. Its `id` defaults to a new UUID, and `created` to the current time.
 *
 * @example
 * agent.events.dispatch(createEvent({ type: "Diagnostics", content: "The disk is full." }));
 */
export function createEvent(
  desc: EventDesc,
  fields: { id?: string; created?: number; turn?: string } = {},
): AgentEvent {
  const { id = crypto.randomUUID(), created = Date.now(), turn } = fields;
  return turn === undefined ? { id, created, desc } : { id, created, turn, desc };
}

/**
 * Whether the event can come from outside: `UserMessage`, `Diagnostics` or `Cancelled`.
 *
 * @example
 * const fromOutside = events.filter(isIncoming);
 */
export function isIncoming<E extends AgentEvent>(
  event: E,
): event is E & { desc: Desc<"UserMessage" | "Diagnostics" | "Cancelled"> } {
  return event.desc.type === "UserMessage" || event.desc.type === "Diagnostics" || isCancellation(event);
}

/**
 * Whether the event starts a turn: `PreConversation`.
 *
 * @example
 * const turns = events.filter(isStarting).length;
 */
export function isStarting(event: AgentEvent): boolean {
  return event.desc.type === "PreConversation";
}

/**
 * Whether the event ends a turn: `PostConversation` or `Failed`. Every turn has exactly one.
 *
 * @example
 * if (isStopping(event)) console.log(event.turn, event.desc.usage);
 */
export function isStopping<E extends AgentEvent>(event: E): event is E & { desc: Desc<"PostConversation" | "Failed"> } {
  return event.desc.type === "PostConversation" || event.desc.type === "Failed";
}

/**
 * Whether the event is `Cancelled`.
 *
 * @example
 * const wasCancelled = events.some(isCancellation);
 */
export function isCancellation(event: AgentEvent): boolean {
  return event.desc.type === "Cancelled";
}

export function hasSeq(event: AgentEvent): event is StoredEvent {
  return event.seq !== undefined;
}

/**
 * Whether this event makes the preceding deltas obsolete, because the whole reply replaces them or they are dropped.
 */
export function endsReply(event: AgentEvent): boolean {
  return event.desc.type === "AssistantMessage" || event.desc.type === "StepRetried" || isStopping(event);
}

export function isOfType<Type extends EventDesc["type"]>(desc: EventDesc, type: Type): desc is Desc<Type> {
  return desc.type === type;
}

/** Whether a caller sent this message, as opposed to a notice or a message that the conversation queued by itself. */
export function isFromCaller({ kind, job, series }: Desc<"MessageQueued">): boolean {
  return kind !== "diagnostics" && !job && !series;
}
