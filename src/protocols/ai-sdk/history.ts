// The log as `UIMessage`s. A stored reply is built from the chunks that would stream it, so the two cannot differ.

import { isRecord } from "../../common/json.ts";
import { DEFAULT_PAGE_ITEMS, MAX_PAGE_CHARS } from "../../common/limits.ts";
import { suspensionOf } from "../../kernel/log/calls.ts";
import { parseCursor } from "../../kernel/log/feed.ts";
import { findJob, progressOf } from "../../kernel/log/state.ts";
import { jobOutcome, otherAuthor } from "../frontend.ts";
import type { ConversationPort } from "../port.ts";
import type { ShowFiles } from "../shown-files.ts";
import { type Span, spansBefore } from "../spans.ts";
import { type Chunk, fileChunks, messageIdOf, type UiPart, userParts } from "./chunks.ts";
import { MessageWriter } from "./writer.ts";

export interface UiMessage {
  id: string;
  role: "user" | "assistant";
  metadata?: object;
  parts: UiPart[];
}

/** A page of whole messages, oldest first. */
export function readHistory(
  conversation: ConversationPort,
  { before, limit = DEFAULT_PAGE_ITEMS }: { before?: string | number; limit?: number },
  show: ShowFiles,
  reader: string,
): { messages: UiMessage[]; before?: string } {
  const { seq } = conversation.state;
  const messages: UiMessage[] = [];
  let oldest = before === undefined ? seq + 1 : parseCursor(before, conversation.state, "before").seq;
  let chars = 0;
  for (const span of spansBefore(conversation, oldest - 1)) {
    if (messages.length >= limit || chars > MAX_PAGE_CHARS)
      return { messages: messages.reverse(), before: `${oldest}` };
    messages.push(uiMessageOf(conversation, span, { show, reader, isNewest: oldest > seq }));
    oldest = span.first.seq;
    chars += span.chars;
  }
  return { messages: messages.reverse() };
}

function uiMessageOf(
  conversation: ConversationPort,
  { first, events }: Span,
  { show, reader, isNewest }: { show: ShowFiles; reader: string; isNewest: boolean },
): UiMessage {
  const { desc } = first;
  const id = messageIdOf(first);
  const author =
    "author" in desc ? otherAuthor(desc.author, desc.type === "UserMessage" ? reader : undefined) : undefined;
  const by = author === undefined ? undefined : { author };
  if (desc.type === "UserMessage" && !desc.job)
    return { id, role: "user", metadata: by ? { ...desc.meta, ...by } : desc.meta, parts: userParts(desc, show) };
  if (desc.type === "UserMessage" && desc.job) {
    const data = jobOutcome(conversation, id, desc.job);
    return { id, role: "assistant", parts: [{ type: "data-job", data }, ...fileChunks(desc, show)] };
  }
  const writer = new MessageWriter(conversation, () => show);
  const message: UiMessage = { id, role: "assistant", metadata: by, parts: [] };
  for (const chunk of [...events.flatMap((event) => writer.add(event)), ...writer.end(isNewest, reader)])
    applyChunk(message, chunk);
  // A background call continues after its turn's stream has ended, so its current state comes from the fold.
  for (const part of message.parts) {
    const job = part.toolMetadata ? findJob(conversation.state, `${part.toolCallId}`) : undefined;
    if (job?.background)
      Object.assign(part, {
        toolMetadata: { ...suspensionOf(job), progress: progressOf(conversation.state, job.toolCall.id) },
      });
  }
  return message;
}

/** Applies a chunk to a message as `useChat` does. A stored reply has one delta for each part. */
function applyChunk(message: UiMessage, chunk: Chunk): void {
  const { parts } = message;
  const update = (toolCallId: string, fields: Record<string, unknown>): void => {
    const part = parts.findLast((one) => one.toolCallId === toolCallId);
    if (!part) return;
    Object.assign(part, fields);
    // The AI SDK's validator rejects a part that has both an error and an approval that was not granted.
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
    case "data-unavailable":
    case "data-signIn":
      parts.push(chunk);
      break;
    case "data-job":
      if (!chunk.transient) parts.push(chunk);
      break;
    case "tool-input-available": {
      const { toolCallId, toolName, input, providerExecuted, toolMetadata } = chunk;
      if (!parts.findLast((one) => one.toolCallId === toolCallId)) parts.push({ type: `tool-${toolName}`, toolCallId });
      update(toolCallId, {
        state: "input-available",
        input,
        providerExecuted,
        output: undefined,
        errorText: undefined,
        preliminary: undefined,
        ...(toolMetadata && { toolMetadata }),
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
    case "tool-output-available": {
      const { toolCallId, output, preliminary, toolMetadata } = chunk;
      update(toolCallId, {
        state: "output-available",
        output,
        errorText: undefined,
        preliminary,
        ...(toolMetadata && { toolMetadata }),
      });
      break;
    }
    case "tool-output-error":
      update(chunk.toolCallId, {
        state: "output-error",
        output: undefined,
        errorText: chunk.errorText,
        preliminary: undefined,
      });
      break;
    case "tool-output-denied":
      update(chunk.toolCallId, { state: "output-denied" });
      break;
    case "message-metadata":
      message.metadata = merged(message.metadata, chunk.messageMetadata);
      break;
    default:
  }
}

function merged(earlier: unknown, later: object): object {
  if (!isRecord(earlier)) return later;
  const given = Object.entries(later).filter(([, value]) => value !== undefined);
  const fields = given.map(([key, value]) => [key, isRecord(value) ? merged(earlier[key], value) : value]);
  return { ...earlier, ...Object.fromEntries(fields) };
}
