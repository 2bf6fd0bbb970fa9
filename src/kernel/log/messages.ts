// Messages as people read them. The browser client shares this file, so it imports types only.

import type { Json } from "../../common/json.ts";
import type { Desc, EventDesc, StoredEvent } from "../events/schema.ts";
import type {
  Attachment,
  ErrorInfo,
  FinishReason,
  Payload,
  ProviderCall,
  Source,
  ToolCall,
  Usage,
} from "../events/values.ts";

/** One message of a conversation's history. Its `id` is the same in the stream and in every page. */
export type Message = { id: string; seq: number; created: number; turn?: string } & (
  | ({
      role: "user";
      steered?: boolean;
      author?: string;
      /** Set if no person wrote the message. It then tells the model how this background call ended. */
      job?: { toolCallId: string; name: string };
    } & Payload)
  | {
      role: "assistant";
      content: string;
      toolCalls: ToolCall[];
      reasoning?: string;
      finishReason: FinishReason;
      usage?: Usage;
      sources?: Source[];
      /** The tools that the provider ran itself. */
      providerCalls?: ProviderCall[];
      /** Who wrote the message, if it was appended in place of a model's reply. */
      author?: string;
      /** What the reply's request lacked, because the provider had refused it or the model cannot read it. */
      without?: Desc<"Pruned">[];
    }
  | {
      role: "tool";
      content: string;
      toolCall: ToolCall;
      result?: Json;
      error?: string;
      code?: Desc<"PostToolCall">["code"];
      attachments?: Attachment[];
      /** Set if `result` was shortened, because it was too large to store or too large for this page. */
      cut?: boolean;
    }
);

/** A message that waits for its turn, for the next step (`steer`), or for the time `at`. */
export interface QueuedMessage extends Payload {
  id: string;
  kind: Desc<"MessageQueued">["kind"];
  at?: number;
  /** Set on a recurring message. `at` is then the time of its next run. */
  cron?: string;
  timeZone?: string;
  /** Set if the message reports the outcome of a background call. */
  job?: { toolCallId: string; name: string };
  /** The call whose handler scheduled the message. */
  toolCallId?: string;
}

/** How a background call ended. The call's `tool` message is only a receipt. `seq` places the end among the messages. */
export type CallOutcome = Pick<
  Extract<Message, { role: "tool" }>,
  "seq" | "created" | "toolCall" | "result" | "error" | "code" | "attachments" | "cut"
>;

export function callOutcomeOf({ seq, created, desc }: StoredEvent): CallOutcome | undefined {
  if (desc.type !== "ToolCallFinished") return undefined;
  const { toolCall, result, error, code, attachments, cut } = desc;
  return { seq, created, toolCall, result, error, code, attachments, cut };
}

/** How the text of a background call's receipt begins. Stored receipts are recognized by it, so it never changes. */
export const RECEIPT_START = "Started in the background, as call";

/** Whether a call's message only says that the call goes on in the background. */
export function isReceipt({ content, toolCall }: Extract<Message, { role: "tool" }>): boolean {
  return content.startsWith(`${RECEIPT_START} ${toolCall.id}.`);
}

/** The message that an event adds to the history, if any. The message has no private field. */
export function messageOf({ id, seq, created, turn, desc }: StoredEvent): Message | undefined {
  const base = { id, seq, created, turn };
  switch (desc.type) {
    case "UserMessage": {
      const { messageId = id, content, attachments, meta, steered, author, job } = desc;
      return { ...base, id: messageId, role: "user", content, attachments, meta, steered, author, job };
    }
    case "AssistantMessage": {
      const { content, toolCalls, reasoning, finishReason, usage, sources, providerCalls, author, without } = desc;
      return {
        ...base,
        role: "assistant",
        content,
        toolCalls,
        reasoning,
        finishReason,
        usage,
        sources,
        providerCalls,
        author,
        without,
      };
    }
    case "PostToolCall": {
      if (desc.parent !== undefined) return undefined;
      const { rendered, toolCall, result, error, code, attachments, cut } = desc;
      return { ...base, role: "tool", content: rendered, toolCall, result, error, code, attachments, cut };
    }
    default:
      return undefined;
  }
}

export function queuedMessageOf(queued: Desc<"MessageQueued">): QueuedMessage {
  const { messageId, kind, content, attachments, meta, at, cron, timeZone, job, toolCallId } = queued;
  return { id: messageId, kind, content, attachments, meta, at, cron, timeZone, job, toolCallId };
}

/** One entry in an owner's list of conversations. Times are epoch milliseconds. `updated` is accurate to the minute. */
export type ListedConversation = { id: string; title: string; created: number; updated: number };

/** A page of an owner's conversations, newest first. If there are more, pass `before` to get them. */
export interface ConversationList {
  conversations: ListedConversation[];
  before?: string;
}

/**
 * Whether a queued message starts a turn when its time comes. A notice never does. Nor does a recurring message, because
 * each of its runs is queued as a separate message.
 */
export function startsTurn({ kind, cron }: Pick<QueuedMessage, "kind" | "cron">): boolean {
  return kind !== "diagnostics" && cron === undefined;
}

/** Whether a queued message wants a turn now. */
export function isDue(message: Pick<QueuedMessage, "kind" | "at" | "cron">, now: number): boolean {
  return startsTurn(message) && (message.at ?? 0) <= now;
}

/** Something that was left out of a request, because the provider refused it or the model cannot read it. */
export interface Removal {
  /** The message's id. It is empty for a `field`. */
  id: string;
  /** The message's text, one of its files, the opaque reasoning up to it, or a field that turnlog adds to requests. */
  part: NonNullable<Desc<"Pruned">["part"]>;
  /** The file's or the field's name. */
  name?: string;
  /** Why the model could not read all of a file, in words for a person. */
  reason?: string;
  /** The code of the provider's error, or `file_unreadable` or `file_too_long`. */
  cause: string;
}

/**
 * Returns a function to call with each event of one turn. It returns each removal once, even if several requests lacked
 * the same part.
 */
export function removalReader(): (desc: EventDesc) => Removal[] {
  const seen = new Set<string>();
  return (desc) => {
    const parts = desc.type === "Pruned" && desc.rejected ? [desc] : "without" in desc ? (desc.without ?? []) : [];
    const key = ({ id, part, index, name }: Desc<"Pruned">): string => JSON.stringify([id, part, index, name]);
    const fresh = desc.type === "Pruned" ? parts : parts.filter((part) => !seen.has(key(part)));
    for (const part of fresh) seen.add(key(part));
    return fresh.map(({ id, part = "text", name, cause = "provider_rejected", reason }) => ({
      id,
      part,
      name,
      cause,
      ...(reason && { reason }),
    }));
  };
}

/** Something that was taken out of the model's context to make room. The first reply after `seq` and all later ones lack it. */
export interface Pruning {
  seq: number;
  /** The message that lost its files. A tool's message may have lost its result too. */
  id?: string;
  /** The messages before this `seq` were left out, or replaced by a summary. */
  beforeSeq?: number;
}

export function pruningOf({ seq, desc }: StoredEvent): Pruning | undefined {
  if (desc.type === "Pruned" && !desc.rejected) return { seq, id: desc.id };
  return desc.type === "ContextPruned" && desc.beforeSeq ? { seq, beforeSeq: desc.beforeSeq } : undefined;
}

/** An MCP server whose tools a turn lacked. `message` is a sentence to show, and `seq` places it among the messages. */
export interface UnavailableServer {
  seq: number;
  server: string;
  message: string;
}

export function unavailableServerOf(seq: number, { server, message }: Desc<"ToolsUnavailable">): UnavailableServer {
  return { seq, server, message };
}

/** The end of a turn that failed, was stopped or cancelled, or ran out of steps. `seq` places it among the messages. */
export interface Ending {
  turn: string;
  seq: number;
  created: number;
  reason: "stopped" | "cancelled" | "maxStep" | "failed";
  detail?: string;
  error?: ErrorInfo;
  /** Set if the turn is that of a scheduled message, which was withdrawn before its time. */
  withdrawn?: Withdrawn;
}

/** A scheduled message that was withdrawn. `content` is its first 200 characters. */
export type Withdrawn = Pick<QueuedMessage, "content" | "toolCallId">;

const WITHDRAWN_CHARS = 200;

/** `findQueued` gives the queued message of a turn that never started. */
export function endingOf(
  { turn = "", seq, created, desc }: StoredEvent,
  findQueued?: (id: string) => Pick<QueuedMessage, "content" | "at" | "toolCallId"> | undefined,
): Ending | undefined {
  if (desc.type === "Failed") return { turn, seq, created, reason: "failed", error: desc.error };
  if (desc.type !== "PostConversation" || desc.reason === "completed" || desc.reason === "waiting") return undefined;
  const ending = { turn, seq, created, reason: desc.reason, detail: desc.detail };
  const queued = desc.reason === "cancelled" ? findQueued?.(turn) : undefined;
  if (queued?.at === undefined) return ending;
  return { ...ending, withdrawn: { content: queued.content.slice(0, WITHDRAWN_CHARS), toolCallId: queued.toolCallId } };
}

/** Why the running turn is asking the model again, and when it will. */
export type Retry = Pick<Desc<"StepRetried">, "attempt" | "cause" | "retryAt">;

export function retryOf({ attempt, cause, retryAt }: Retry): Retry {
  return { attempt, cause, retryAt };
}
