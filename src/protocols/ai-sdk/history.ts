// The log as `UIMessage`s. A stored reply is built from the chunks that would stream it, so the two cannot differ.

import { isRecord } from "../../common/json.ts";
import { MAX_PAGE_CHARS } from "../../common/limits.ts";
import { isStopping } from "../../events/event.ts";
import type { StoredEvent } from "../../events/schema.ts";
import { parseCursor } from "../../log/feed.ts";
import type { ConversationPort } from "../port.ts";
import type { ShowFiles } from "../shown-files.ts";
import { type Chunk, MessageWriter, replyId, type UiPart, userParts } from "./chunks.ts";

const DEFAULT_MESSAGES = 50;
/** A message is never split, so this bounds one: past it, its older tool results are left out. */
const MAX_MESSAGE_CHARS = 16 * MAX_PAGE_CHARS;
const LEFT_OUT = "[Left out: this message is too large. GET /chat/:id has the result.]";

export interface UiMessage {
  id: string;
  role: "user" | "assistant";
  metadata?: object;
  parts: UiPart[];
}

/** The public events of one `UIMessage`. `first` is a user's message, or starts the reply's first turn. */
export interface Span {
  first: StoredEvent;
  events: StoredEvent[];
  chars: number;
}

/** The messages up to `seq`, newest first. */
function* spansBefore(conversation: ConversationPort, seq: number): Generator<Span> {
  let later: StoredEvent[] = [];
  let chars = 0;
  for (const commit of conversation.commitsBefore(seq)) {
    chars += commit.chars;
    for (const event of commit.events.flatMap((stored) => conversation.publicEvent(stored) ?? [])) {
      const { desc } = event;
      if (desc.type === "MessageQueued" || desc.type === "StoreChanged") continue;
      if (desc.type === "PostToolCall" && chars > MAX_MESSAGE_CHARS)
        event.desc = { ...desc, result: LEFT_OUT, rendered: "" };
      later.push(event);
      if (desc.type === "UserMessage" ? desc.steered : desc.type !== "PreConversation" || desc.continues) continue;
      // A withdrawn message has a stopping event too, in the middle of whatever was running.
      const turns = new Set(later.filter((one) => one.desc.type === "PreConversation").map(({ turn }) => turn));
      yield { first: event, events: later.reverse().filter((one) => !isStopping(one) || turns.has(one.turn)), chars };
      later = [];
      chars = 0;
    }
  }
}

export function latestReply(conversation: ConversationPort): Span | undefined {
  const [span] = spansBefore(conversation, conversation.state.seq);
  return span?.first.desc.type === "PreConversation" ? span : undefined;
}

/** A page of whole messages, oldest first. */
export function readHistory(
  conversation: ConversationPort,
  { before, limit = DEFAULT_MESSAGES }: { before?: string | number; limit?: number },
  show: ShowFiles,
): { messages: UiMessage[]; before?: string } {
  const { seq } = conversation.state;
  const messages: UiMessage[] = [];
  let oldest = before === undefined ? seq + 1 : parseCursor(before, conversation.state, "before").seq;
  let chars = 0;
  for (const span of spansBefore(conversation, oldest - 1)) {
    if (messages.length >= limit || chars > MAX_PAGE_CHARS)
      return { messages: messages.reverse(), before: `${oldest}` };
    messages.push(messageOf(span, show));
    oldest = span.first.seq;
    chars += span.chars;
  }
  return { messages: messages.reverse() };
}

function messageOf({ first: { id, turn = id, desc }, events }: Span, show: ShowFiles): UiMessage {
  if (desc.type === "UserMessage")
    return { id: desc.messageId ?? id, role: "user", metadata: desc.meta, parts: userParts(desc, show) };
  const writer = new MessageWriter(() => show);
  const message: UiMessage = { id: replyId(turn), role: "assistant", parts: [] };
  for (const chunk of [...events.flatMap((event) => writer.add(event)), ...writer.end()]) apply(message, chunk);
  return message;
}

/** What the client does with a chunk. A stored reply has one delta for each part. */
function apply(message: UiMessage, chunk: Chunk): void {
  const { parts } = message;
  const update = (toolCallId: string, fields: Record<string, unknown>): void => {
    const part = parts.findLast((one) => one.toolCallId === toolCallId);
    if (!part) return;
    Object.assign(part, fields);
    // The library's own validator allows no open question beside an outcome.
    const isOpen = isRecord(part.approval) && part.approval.approved !== true;
    if (isOpen && part.state === "output-error") part.approval = undefined;
  };
  switch (chunk.type) {
    case "start-step":
      parts.push({ type: "step-start" });
      break;
    case "reset-step":
      parts.length = parts.findLastIndex(({ type }) => type === "step-start") + 1;
      break;
    case "text-delta":
      parts.push({ type: "text", text: chunk.delta, state: "done" });
      break;
    case "reasoning-delta":
      parts.push({ type: "reasoning", id: chunk.id, text: chunk.delta, state: "done" });
      break;
    case "steering-message":
    case "file":
    case "source-url":
    case "source-document":
    case "data-removed":
      parts.push(chunk);
      break;
    case "tool-input-available": {
      const { toolCallId, toolName, input, providerExecuted } = chunk;
      if (!parts.findLast((one) => one.toolCallId === toolCallId)) parts.push({ type: `tool-${toolName}`, toolCallId });
      update(toolCallId, {
        state: "input-available",
        input,
        providerExecuted,
        output: undefined,
        errorText: undefined,
      });
      break;
    }
    case "tool-approval-request":
      update(chunk.toolCallId, { state: "approval-requested", approval: { id: chunk.approvalId } });
      break;
    case "tool-approval-response": {
      const { approvalId: id, approved, reason } = chunk;
      update(id, { state: "approval-responded", approval: { id, approved, reason } });
      break;
    }
    case "tool-output-available":
      update(chunk.toolCallId, { state: "output-available", output: chunk.output, errorText: undefined });
      break;
    case "tool-output-error":
      update(chunk.toolCallId, { state: "output-error", output: undefined, errorText: chunk.errorText });
      break;
    case "tool-output-denied":
      update(chunk.toolCallId, { state: "output-denied" });
      break;
    case "message-metadata":
      message.metadata = chunk.messageMetadata;
      break;
    default:
  }
}
