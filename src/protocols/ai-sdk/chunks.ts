// Events as chunks of the AI SDK's UI message stream. One assistant message is a turn with the turns that continue it.

import type { Json } from "../../common/json.ts";
import { isStopping } from "../../events/event.ts";
import type { AgentEvent, Desc } from "../../events/schema.ts";
import type { FinishReason, Payload, Source, ToolCall } from "../../events/values.ts";
import { type Removal, removalOf } from "../../log/messages.ts";
import { type Answer, type Change, framesOf, frontendEncoder, ReplyParts } from "../frontend.ts";
import type { ConversationPort, Encoder } from "../port.ts";
import type { ShowFiles, ShownFiles } from "../shown-files.ts";

export const UI_HEADERS = { "x-vercel-ai-ui-message-stream": "v1" };
export const DONE = "data: [DONE]\n\n";

const FINISH_REASONS: Partial<Record<FinishReason, string>> = { length: "length", content_filter: "content-filter" };

export type UiPart = { type: string; [field: string]: unknown };

type Outcome = Desc<"PostToolCall" | "ToolCallPending">;

export type Chunk =
  | { type: "start"; messageId?: string }
  | { type: "start-step" | "finish-step" | "reset-step" | "abort" }
  | { type: `${"text" | "reasoning"}-${"start" | "end"}`; id: string }
  | { type: `${"text" | "reasoning"}-delta`; id: string; delta: string }
  | ({ toolCallId: string; providerExecuted?: boolean } & (
      | { type: "tool-input-start"; toolName?: string }
      | { type: "tool-input-delta"; inputTextDelta: string }
      | { type: "tool-input-available"; toolName: string; input: Json }
      | { type: "tool-approval-request"; approvalId: string }
      | { type: "tool-output-available"; output: Json; preliminary?: true }
      | { type: "tool-output-error"; errorText: string }
      | { type: "tool-output-denied" }
    ))
  | { type: "tool-approval-response"; approvalId: string; approved: boolean; reason?: string }
  | { type: "file"; mediaType: string; url: string }
  | { type: "source-url"; sourceId: string; url: string; title?: string }
  | { type: "source-document"; sourceId: string; mediaType: string; title: string }
  | { type: "steering-message"; id: string; parts: UiPart[] }
  | { type: "data-store"; data: { name: string; value: Json }; transient: true }
  | { type: "data-removed"; data: Removal }
  | { type: "message-metadata"; messageMetadata: object }
  | { type: "finish"; finishReason: string }
  | { type: "error"; errorText: string };

/** A message's turn has that message's id, so the reply needs another. */
export const replyId = (firstTurn: string): string => `reply:${firstTurn}`;

export function userParts(payload: Payload, show: ShowFiles): UiPart[] {
  const { content } = payload;
  const files = show(payload).map(({ mediaType, name, url }) => ({ type: "file", mediaType, filename: name, url }));
  return content === "" ? files : [...files, { type: "text", text: content }];
}

export function storeChunk(name: string, value: Json): Chunk {
  return { type: "data-store", data: { name, value }, transient: true };
}

/** A call's approval has the call's id. */
export function answerChunk(answer: Omit<Answer, "params">): Chunk {
  const { toolCallId, approved, comment } = answer;
  if (approved === undefined) return outputChunk(toolCallId, answer);
  return { type: "tool-approval-response", approvalId: toolCallId, approved, reason: comment };
}

// The client runs a call, and sends its outcome back, unless it is marked `providerExecuted`. So every call has the
// mark except while it waits for the client, and neither a replay nor an automatic send can repeat one.
function inputChunk({ id, name, arguments: text }: ToolCall, providerExecuted = true): Chunk {
  return { type: "tool-input-available", toolCallId: id, toolName: name, input: inputOf(text), providerExecuted };
}

function outputChunk(toolCallId: string, { result = null, error }: { result?: Json; error?: string }): Chunk {
  return error === undefined
    ? { type: "tool-output-available", toolCallId, output: result, providerExecuted: true }
    : { type: "tool-output-error", toolCallId, errorText: error, providerExecuted: true };
}

function sourceChunk({ url, title, id }: Source): Chunk {
  if (url !== undefined) return { type: "source-url", sourceId: id ?? url, url, title };
  return { type: "source-document", sourceId: id ?? title ?? "", mediaType: "text/plain", title: title ?? id ?? "" };
}

function inputOf(text: string): Json {
  try {
    return JSON.parse(text.trim() || "{}");
  } catch {
    return text;
  }
}

function partChunks(change: Change): Chunk[] {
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

/** Tells one assistant message from its events, live or stored. */
export class MessageWriter {
  readonly #parts = new ReplyParts();
  /** The step that the client has open, if any: one whose reply is still to come, or one that has it. */
  #step: "none" | "drafting" | "replied" = "none";
  /** The latest reply, and what has become of its calls. */
  #reply: AgentEvent | undefined;
  #outcomes: Outcome[] = [];
  /** The arguments that each of its calls is shown with. */
  readonly #shown = new Map<string, string>();
  readonly #forClient = new Map<string, ToolCall>();
  /** The provider's own calls, with the id of the reply that made each. */
  readonly #providerCalls = new Map<string, string>();
  readonly #page: () => ShowFiles;
  #started = false;
  #finishReason: FinishReason | undefined;
  #ending: Desc<"PostConversation" | "Failed"> | undefined;

  constructor(page: () => ShowFiles) {
    this.#page = page;
  }

  add(event: AgentEvent): Chunk[] {
    const changes = this.#parts.add(event);
    const chunks = changes.flatMap(partChunks);
    if (changes.length > 0 && this.#step !== "drafting") {
      chunks.unshift(...this.#finishStep(), { type: "start-step" });
      this.#step = "drafting";
    }
    return [...chunks, ...this.#chunksOf(event)];
  }

  /** What follows the last event. Only now is the client asked to run its calls: in a replay, most have answers. */
  end(): Chunk[] {
    const ending = this.#ending;
    if (ending?.type === "Failed") return [{ type: "error", errorText: ending.error.message }];
    const chunks = [...this.#forClient.values()].map((call) => inputChunk(call, false));
    if (ending?.reason === "cancelled") chunks.push({ type: "abort" });
    const byReason: Record<string, string> = {
      completed: FINISH_REASONS[this.#finishReason ?? "stop"] ?? "stop",
      waiting: "tool-calls",
    };
    const finishReason = byReason[ending?.reason ?? ""] ?? "other";
    return [...chunks, ...this.#finishStep(), { type: "finish", finishReason }];
  }

  #chunksOf(event: AgentEvent): Chunk[] {
    const { id, desc, turn } = event;
    if (isStopping(event)) {
      this.#ending = event.desc;
      const { type, ...fields } = event.desc;
      const messageMetadata = {
        turn,
        finishReason: this.#finishReason,
        ...fields,
        ...(type === "Failed" && { reason: "failed" }),
      };
      return [...this.#hideHeldCalls(), { type: "message-metadata", messageMetadata }];
    }
    switch (desc.type) {
      case "PreConversation":
        this.#started = true;
        return [];
      case "UserMessage":
        if (!desc.steered) return [];
        return [
          ...this.#finishStep(),
          { type: "steering-message", id: desc.messageId ?? id, parts: userParts(desc, this.#page()) },
        ];
      case "AssistantMessage":
        this.#started = true;
        this.#reply = event;
        this.#outcomes = [];
        this.#shown.clear();
        if (this.#step === "drafting") this.#step = "replied";
        this.#finishReason = desc.finishReason;
        return [...this.#findings(id, desc), ...desc.toolCalls.flatMap((call) => this.#show(call))];
      case "PreToolCall":
        return this.#show(desc.toolCall);
      case "ToolProgress":
        return [{ type: "tool-output-available", toolCallId: desc.toolCallId, output: desc.data, preliminary: true }];
      case "PostToolCall":
      case "ToolCallPending":
        // A new message first closes the calls of the reply before, which is not this stream's.
        if (!this.#started) return [];
        this.#outcomes.push(desc);
        if (desc.type === "PostToolCall") this.#forClient.delete(desc.toolCall.id);
        else if (desc.kind === "dynamic") this.#forClient.set(desc.toolCall.id, desc.toolCall);
        return [...this.#show(desc.toolCall), ...outcomeChunks(desc, this.#page())];
      case "ToolCallAnswered":
        this.#forClient.delete(desc.toolCallId);
        return [answerChunk(desc)];
      case "Pruned":
        return desc.rejected ? [{ type: "data-removed", data: removalOf(desc) }] : [];
      case "StoreChanged":
        return [storeChunk(desc.name, desc.value)];
      default:
        return [];
    }
  }

  /**
   * The provider's own calls, and the sources. A call with no result gets a null one, since the client sends no
   * approval while any call is open. A result that comes in a later reply replaces that.
   */
  #findings(id: string, { providerCalls = [], sources = [] }: Desc<"AssistantMessage">): Chunk[] {
    const calls = providerCalls.flatMap((call) => {
      const isEarlier = call.arguments === "" && (this.#providerCalls.get(call.id) ?? id) !== id;
      if (!isEarlier) this.#providerCalls.set(call.id, id);
      return [...(isEarlier ? [] : [inputChunk(call)]), outputChunk(call.id, call)];
    });
    return [...calls, ...sources.map(sourceChunk)];
  }

  /** A hook or an approver may have changed the arguments since the model wrote them. */
  #show(call: ToolCall): Chunk[] {
    if (this.#shown.get(call.id) === call.arguments) return [];
    this.#shown.set(call.id, call.arguments);
    return [inputChunk(call)];
  }

  /**
   * The client sends approvals only once every call of the step has an outcome or a decision. A call that is held
   * behind a waiting one has neither, so the step is told again without it, and it is shown when it starts.
   */
  #hideHeldCalls(): Chunk[] {
    const reply = this.#reply;
    const outcomes = this.#outcomes;
    this.#reply = undefined;
    if (reply?.desc.type !== "AssistantMessage") return [];
    const held = reply.desc.toolCalls.filter(({ id }) => !outcomes.some(({ toolCall }) => toolCall.id === id));
    if (held.length === 0) return [];
    for (const { id } of held) this.#shown.delete(id);
    return [
      { type: "reset-step" },
      ...new ReplyParts().add({ ...reply, desc: { ...reply.desc, toolCalls: [] } }).flatMap(partChunks),
      ...this.#findings(reply.id, reply.desc),
      ...outcomes.flatMap((desc) => [inputChunk(desc.toolCall), ...outcomeChunks(desc, this.#page())]),
    ];
  }

  #finishStep(): Chunk[] {
    const chunks: Chunk[] = this.#step === "none" ? [] : [{ type: "finish-step" }];
    this.#step = "none";
    return chunks;
  }
}

function outcomeChunks(desc: Outcome, show: ShowFiles): Chunk[] {
  const toolCallId = desc.toolCall.id;
  if (desc.type === "PostToolCall")
    return [
      desc.code === "denied" ? { type: "tool-output-denied", toolCallId } : outputChunk(toolCallId, desc),
      ...show(desc).map(({ mediaType, url }): Chunk => ({ type: "file", mediaType, url })),
    ];
  return desc.kind === "approval" ? [{ type: "tool-approval-request", toolCallId, approvalId: toolCallId }] : [];
}

/** Encodes one turn, after `opening`. */
export function turnEncoder(
  conversation: ConversationPort,
  files: ShownFiles,
  opening: Chunk[],
  writer = new MessageWriter(() => files.page()),
): Encoder {
  return frontendEncoder(
    conversation,
    files,
    opening,
    (event) => framesOf(writer.add(event)) + (isStopping(event) ? framesOf(writer.end()) + DONE : ""),
    UI_HEADERS,
  );
}
