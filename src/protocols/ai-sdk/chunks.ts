// The chunks of the AI SDK's UI message stream.

import type { Json } from "../../common/json.ts";
import type { AgentEvent } from "../../kernel/events/schema.ts";
import { type Payload, parsedArguments, type Source, type ToolCall } from "../../kernel/events/values.ts";
import type { PendingCall } from "../../kernel/log/calls.ts";
import type { Removal, Retry } from "../../kernel/log/messages.ts";
import type { Answer, JobOutcome } from "../frontend.ts";
import type { Attached } from "../port.ts";
import type { PartChange } from "../reply-parts.ts";
import type { ShowFiles } from "../shown-files.ts";

export const UI_HEADERS = { "x-vercel-ai-ui-message-stream": "v1" };
export const DONE = "data: [DONE]\n\n";

export type UiPart = { type: string; [field: string]: unknown };

/** What the protocol has no field for. A file chunk cannot have a `filename`. */
type FileMetadata = { turnlog: { filename?: string; forModel?: boolean } };

export type Chunk =
  | { type: "start"; messageId?: string; messageMetadata?: object }
  | { type: "start-step" | "finish-step" | "reset-step" | "abort" }
  | { type: `${"text" | "reasoning"}-${"start" | "end"}`; id: string }
  | { type: `${"text" | "reasoning"}-delta`; id: string; delta: string }
  | ({ toolCallId: string; providerExecuted?: boolean; toolMetadata?: object } & (
      | { type: "tool-input-start"; toolName?: string }
      | { type: "tool-input-delta"; inputTextDelta: string }
      | { type: "tool-input-available"; toolName: string; input: Json }
      | { type: "tool-approval-request"; approvalId: string }
      | { type: "tool-output-available"; output: Json; preliminary?: true }
      | { type: "tool-output-error"; errorText: string }
      | { type: "tool-output-denied" }
    ))
  | { type: "tool-approval-response"; approvalId: string; approved: boolean; reason?: string }
  | { type: "file"; mediaType: string; url: string; providerMetadata?: FileMetadata }
  | { type: "source-url"; sourceId: string; url: string; title?: string }
  | { type: "source-document"; sourceId: string; mediaType: string; title: string }
  | { type: "steering-message"; id: string; parts: UiPart[] }
  | { type: "data-store"; data: { name: string; value: Json }; transient: true }
  | { type: "data-removed"; data: Removal }
  | { type: "data-unavailable"; data: { server: string; message: string } }
  | { type: "data-job"; data: JobOutcome; transient?: true }
  | { type: "data-pending"; data: PendingCall; transient: true }
  | { type: "data-signIn"; data: PendingCall }
  | { type: "data-retry"; data: Retry; transient: true }
  | { type: "message-metadata"; messageMetadata: object }
  | { type: "finish"; finishReason: string }
  | { type: "error"; errorText: string };

/** The id of a reply. It needs a prefix, because a turn has the same id as its user message. */
export const replyId = (firstTurn: string): string => `reply:${firstTurn}`;

/** The id of the `UIMessage` that an event begins. */
export function messageIdOf({ id, turn = id, desc }: AgentEvent): string {
  if (desc.type === "UserMessage") return desc.messageId ?? id;
  return desc.type === "PreConversation" ? replyId(turn) : id;
}

export function userParts(payload: Payload, show: ShowFiles): UiPart[] {
  const { content } = payload;
  const files = show(payload).map(({ mediaType, name, url, forModel }) => ({
    type: "file",
    mediaType,
    filename: name,
    url,
    providerMetadata: forModel === false ? { turnlog: { forModel } } : undefined,
  }));
  return content === "" ? files : [...files, { type: "text", text: content }];
}

export function storeChunk(name: string, value: Json): Chunk {
  return { type: "data-store", data: { name, value }, transient: true };
}

/** The chunk for an answer. An approval's id is the id of its call. */
export function answerChunk(answer: Omit<Answer, "params">): Chunk {
  const { toolCallId, approved, comment } = answer;
  if (approved === undefined) return outputChunk(toolCallId, answer);
  return { type: "tool-approval-response", approvalId: toolCallId, approved, reason: comment };
}

// The client runs a call, and sends its outcome back, unless the call is marked `providerExecuted`. So every call is
// marked except while it waits for the client, and neither a replay nor an automatic send can repeat a call.
export function inputChunk(call: ToolCall, providerExecuted = true, toolMetadata?: object): Chunk {
  const { id: toolCallId, name: toolName } = call;
  return {
    type: "tool-input-available",
    toolCallId,
    toolName,
    input: parsedArguments(call),
    providerExecuted,
    toolMetadata,
  };
}

/**
 * The chunks that ask for the answer to a call inside a handler or a sub-agent. A question is a client-side tool. A
 * sign-in is not a tool part, because the client would hold back the step's other answers until that part had one.
 */
export function innerCallChunks(call: PendingCall, turn: string | undefined): Chunk[] {
  const { id, kind, parent, child, via, message, schema } = call;
  if (kind === "signIn") return [{ type: "data-signIn", data: call }];
  const shown = kind === "question" ? { ...call, arguments: JSON.stringify({ message, schema }) } : call;
  const input = inputChunk(shown, kind === "approval", { kind, parent, child, via });
  if (kind !== "approval") return [input];
  // The approval's id has the turn in it, because the client may still have the same call in an earlier message.
  return [input, { type: "tool-approval-request", toolCallId: id, approvalId: `${id}:${turn}` }];
}

export function outputChunk(toolCallId: string, { result = null, error }: { result?: Json; error?: string }): Chunk {
  return error === undefined
    ? { type: "tool-output-available", toolCallId, output: result, providerExecuted: true }
    : { type: "tool-output-error", toolCallId, errorText: error, providerExecuted: true };
}

export function fileChunks(holder: Attached, show: ShowFiles): Chunk[] {
  return show(holder).map(({ mediaType, url, name, forModel }) => ({
    type: "file",
    mediaType,
    url,
    providerMetadata: name !== undefined || forModel === false ? { turnlog: { filename: name, forModel } } : undefined,
  }));
}

export function sourceChunk({ url, title, id }: Source): Chunk {
  if (url !== undefined) return { type: "source-url", sourceId: id ?? url, url, title };
  return { type: "source-document", sourceId: id ?? title ?? "", mediaType: "text/plain", title: title ?? id ?? "" };
}

export function partChunks(change: PartChange): Chunk[] {
  if (change.type === "drop") return [{ type: "reset-step" }];
  const { kind, id, name } = change.part;
  if (kind !== "call") {
    if (change.type === "grow") return [{ type: `${kind}-delta`, id, delta: change.content }];
    return [{ type: `${kind}-${change.type === "open" ? "start" : "end"}`, id }];
  }
  if (change.type === "grow") return [{ type: "tool-input-delta", toolCallId: id, inputTextDelta: change.content }];
  return change.type === "open"
    ? [{ type: "tool-input-start", toolCallId: id, toolName: name, providerExecuted: true }]
    : [];
}
