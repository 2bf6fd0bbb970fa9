// Divides the log into the messages that frontends show. One reply is a turn, together with the turns that continue it
// after answers or a failure.

import { MAX_TURN_PAGE_CHARS } from "../common/limits.ts";
import { isStopping } from "../kernel/events/event.ts";
import type { AgentEvent, EventDesc, StoredEvent } from "../kernel/events/schema.ts";
import { isNested } from "../kernel/log/calls.ts";
import { progressOf } from "../kernel/log/state.ts";
import type { ConversationPort } from "./port.ts";

const LEFT_OUT = "[Left out: this message is too large. GET /chat/:id has the result.]";

/**
 * The public events of one frontend message. `first` is a user's message, an appended message, or the start of the
 * reply's first turn.
 */
export interface Span {
  first: StoredEvent;
  events: StoredEvent[];
  chars: number;
}

/**
 * The event as a frontend may see it. A handler can make thousands of nested calls, and none is the model's own, so a
 * frontend hears only of those that wait for an answer.
 */
export function shownEvent<E extends AgentEvent>(conversation: ConversationPort, event: E): E | undefined {
  return isNested(event.desc) && event.desc.type !== "ToolCallPending" ? undefined : conversation.publicEvent(event);
}

function beginsMessage(desc: EventDesc): boolean {
  if (desc.type === "UserMessage") return !desc.steered;
  return desc.type === "AssistantMessage" ? desc.appended === true : desc.type === "PreConversation" && !desc.continues;
}

export function hasFailed({ events }: Span): boolean {
  return events.findLast(isStopping)?.desc.type === "Failed" && !isRunning(events);
}

function isRunning(events: StoredEvent[]): boolean {
  return events.findLastIndex(({ desc }) => desc.type === "PreConversation") > events.findLastIndex(isStopping);
}

export function hasTurn({ events }: Span, id: string): boolean {
  return events.some(({ turn, desc }) => turn === id && desc.type === "PreConversation");
}

/** The messages up to `seq`, newest first. */
export function* spansBefore(conversation: ConversationPort, seq: number): Generator<Span, undefined> {
  /**
   * A span that the `step` command began. It is held until the span before it shows whether it continues a failed
   * reply.
   */
  let held: Span | undefined;
  for (const earlier of piecesBefore(conversation, seq)) {
    let span = earlier;
    if (held && hasFailed(earlier) && held.chars < MAX_TURN_PAGE_CHARS) {
      const events = [...earlier.events.filter(({ desc }) => desc.type !== "Failed"), ...held.events];
      span = { first: earlier.first, events, chars: earlier.chars + held.chars };
    } else if (held) yield held;
    const { desc } = span.first;
    held = desc.type === "PreConversation" && desc.trigger === "step" ? span : undefined;
    if (!held) yield span;
  }
  if (held) yield held;
}

function* piecesBefore(conversation: ConversationPort, seq: number): Generator<Span> {
  let later: StoredEvent[] = [];
  let chars = 0;
  for (const commit of conversation.commitsBefore(seq)) {
    chars += commit.chars;
    for (const event of commit.events.flatMap((stored) => shownEvent(conversation, stored) ?? [])) {
      const { desc } = event;
      if (desc.type === "MessageQueued" || desc.type === "StoreChanged" || desc.type === "ToolProgress") continue;
      if (desc.type === "ToolCallSuspended") {
        // Long runs of progress reports are skipped, so the latest report comes from the state.
        const { toolCallId } = desc;
        const data = progressOf(conversation.state, toolCallId);
        if (data !== undefined) later.push({ ...event, desc: { type: "ToolProgress", toolCallId, data } });
      }
      if (desc.type === "PostToolCall" && chars > MAX_TURN_PAGE_CHARS)
        event.desc = { ...desc, result: LEFT_OUT, rendered: "" };
      later.push(event);
      if (!beginsMessage(desc)) continue;
      // A withdrawn message has a stopping event too, in the middle of whatever was running.
      const turns = new Set(later.filter((one) => one.desc.type === "PreConversation").map(({ turn }) => turn));
      yield { first: event, events: later.reverse().filter((one) => !isStopping(one) || turns.has(one.turn)), chars };
      later = [];
      chars = 0;
    }
  }
}

/** The message that is the newest at `seq`, if a turn made it. */
export function latestReply(conversation: ConversationPort, seq = conversation.state.seq): Span | undefined {
  const [span] = spansBefore(conversation, seq);
  return span?.first.desc.type === "PreConversation" ? span : undefined;
}
