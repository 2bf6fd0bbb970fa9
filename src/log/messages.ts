// Messages as people read them. The browser client shares this file, so it imports types only.
import type { Json } from "../common/json.ts";
import type { Desc, StoredEvent } from "../events/schema.ts";
import type { FinishReason, Payload, ToolCall, Usage } from "../events/values.ts";

/** One message of a conversation's history. Its `id` is the same in the stream and in every page. */
export type Message = { id: string; seq: number; created: number; turn?: string } & (
  | ({ role: "user"; steered?: boolean } & Payload)
  | {
      role: "assistant";
      content: string;
      toolCalls: ToolCall[];
      reasoning?: string;
      finishReason: FinishReason;
      usage?: Usage;
    }
  | {
      role: "tool";
      content: string;
      toolCall: ToolCall;
      result?: Json;
      error?: string;
      code?: Desc<"PostToolCall">["code"];
    }
);

/** A call that waits for an answer. `arguments` is the JSON that it would run with. */
export interface PendingCall extends ToolCall {
  kind: Desc<"ToolCallPending">["kind"];
}

/** A message that waits for its turn, for the next step (`steer`), or for the time `at`. */
export interface QueuedMessage extends Payload {
  id: string;
  kind: Desc<"MessageQueued">["kind"];
  at?: number;
}

/** The message that an event adds to the history, if any. It has no private field. */
export function messageOf({ id, seq, created, turn, desc }: StoredEvent): Message | undefined {
  const base = { id, seq, created, turn };
  switch (desc.type) {
    case "UserMessage": {
      const { messageId = id, content, attachments, meta, steered } = desc;
      return { ...base, id: messageId, role: "user", content, attachments, meta, steered };
    }
    case "AssistantMessage": {
      const { content, toolCalls, reasoning, finishReason, usage } = desc;
      return { ...base, role: "assistant", content, toolCalls, reasoning, finishReason, usage };
    }
    case "PostToolCall": {
      const { rendered, toolCall, result, error, code } = desc;
      return { ...base, role: "tool", content: rendered, toolCall, result, error, code };
    }
    default:
      return undefined;
  }
}

export function pendingCallOf({ toolCall, kind }: Desc<"ToolCallPending">): PendingCall {
  return { ...toolCall, kind };
}

export function queuedMessageOf(queued: Desc<"MessageQueued">): QueuedMessage {
  const { messageId, kind, content, attachments, meta, at } = queued;
  return { id: messageId, kind, content, attachments, meta, at };
}

/** One line of an owner's list. `created` is epoch milliseconds. */
export type ListedConversation = { id: string; title: string; created: number };

/** A page of an owner's conversations, newest first. If there are more, pass `before` to get them. */
export interface ConversationList {
  conversations: ListedConversation[];
  before?: string;
}

/** Whether a message wants a turn now. A notice never does. */
export function isDue({ kind, at = 0 }: Pick<QueuedMessage, "kind" | "at">, now: number): boolean {
  return kind !== "diagnostics" && at <= now;
}

/** Something that a provider refused: a message's text, one of its files, or the reasoning up to it. */
export interface Removal {
  /** The message's. */
  id: string;
  part: "text" | "file" | "reasoning";
  /** The file's. */
  name?: string;
  /** The code of the provider's error. */
  cause: string;
}

export function removalOf({ id, part = "text", name, cause = "provider_rejected" }: Desc<"Pruned">): Removal {
  return { id, part, name, cause };
}
