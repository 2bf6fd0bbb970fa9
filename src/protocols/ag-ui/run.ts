// Events and the history as one AG-UI run.

import { type Json, toJsonText } from "../../common/json.ts";
import { MAX_PAGE_CHARS, MAX_PAGE_ITEMS } from "../../common/limits.ts";
import { isStopping } from "../../events/event.ts";
import type { AgentEvent, Desc } from "../../events/schema.ts";
import type { FinishReason, Payload, Usage } from "../../events/values.ts";
import { type Message, removalOf } from "../../log/messages.ts";
import { pendingCallsOf } from "../../log/pages.ts";
import { type Change, ReplyParts, reasoningId } from "../frontend.ts";
import type { ConversationPort } from "../port.ts";
import { RESPONSE_SCHEMA } from "./request.ts";

/** A client sends a snapshot back with every run, so it has to stay well within a request's size. */
const MAX_SNAPSHOT_CHARS = 2 * MAX_PAGE_CHARS;
const MAX_MESSAGE_CHARS = MAX_PAGE_CHARS;
const MAX_PAGES = 8;
const LEFT_OUT = "[Left out: this is too large. GET /chat/:id has it.]";

interface AgUiEvent {
  type: string;
  [field: string]: unknown;
}

function partEvents(change: Exclude<Change, { type: "drop" }>): AgUiEvent[] {
  const { kind, id, replyId, name } = change.part;
  const prefix = { text: "TEXT_MESSAGE", reasoning: "REASONING_MESSAGE", call: "TOOL_CALL" }[kind];
  const ids = kind === "call" ? { toolCallId: id } : { messageId: id };
  const span = (type: string): AgUiEvent[] => (kind === "reasoning" ? [{ type, ...ids }] : []);
  if (change.type === "grow")
    return [{ type: `${prefix}_${kind === "call" ? "ARGS" : "CONTENT"}`, ...ids, delta: change.content }];
  if (change.type === "close") return [{ type: `${prefix}_END`, ...ids }, ...span("REASONING_END")];
  const fields = {
    text: { role: "assistant" },
    reasoning: { role: "reasoning" },
    call: { toolCallName: name, parentMessageId: replyId },
  };
  return [...span("REASONING_START"), { type: `${prefix}_START`, ...ids, ...fields[kind] }];
}

function usageOf({ estimated: _estimated, ...usage }: Usage): object[] {
  return [{ ...usage, totalTokens: usage.inputTokens + usage.outputTokens }];
}

/** Tells one run. */
export class RunWriter {
  readonly #conversation: ConversationPort;
  readonly #ids: { threadId: string; runId: string };
  /** The calls for which the client has a tool message of its own. */
  readonly #supplied: Set<string>;
  readonly #parts = new ReplyParts();
  /** The stores as the client has them. */
  readonly #state: Record<string, Json>;
  #stateSeq = 0;
  /** The client has the messages up to here from a snapshot. */
  #messagesSeq = 0;
  #missesMessages = false;
  #finishReason: FinishReason | undefined;

  constructor(
    conversation: ConversationPort,
    ids: { threadId: string; runId: string },
    initialStores: Record<string, Json>,
    supplied: string[],
  ) {
    this.#conversation = conversation;
    this.#ids = ids;
    this.#state = initialStores;
    this.#supplied = new Set(supplied);
  }

  /**
   * With `sync: "now"` the client's messages are replaced first, because it may have any part of what follows.
   * With `"later"` that happens when the turn starts, because another runs before it.
   */
  start(turn: string | undefined, sync?: "now" | "later"): AgUiEvent[] {
    const { state, live } = this.#conversation;
    this.#stateSeq = state.seq;
    const events: AgUiEvent[] = [
      { type: "RUN_STARTED", ...this.#ids, metadata: turn === undefined ? undefined : { turn } },
      { type: "STATE_SNAPSHOT", snapshot: { ...Object.assign(this.#state, this.#conversation.publicStores()) } },
    ];
    const thinking = live.reply?.deltas.find(({ desc }) => desc.type === "ReasoningDelta");
    if (sync === "now") events.push(this.#snapshot(live.seq, thinking && reasoningId(thinking.id)));
    // The turn's own message is in no snapshot until it leaves the queue.
    this.#missesMessages = sync !== undefined;
    return events;
  }

  add(event: AgentEvent): AgUiEvent[] {
    const { seq = Infinity, desc } = event;
    const events = seq > this.#messagesSeq ? this.#messageEvents(event, seq) : [];
    if (desc.type === "StoreChanged" && seq > this.#stateSeq) events.push(this.#setStore(desc.name, desc.value));
    if (desc.type === "AssistantMessage") this.#finishReason = desc.finishReason;
    if (desc.type === "Pruned" && desc.rejected)
      events.push({ type: "CUSTOM", name: "Removed", value: removalOf(desc) });
    if (isStopping(event)) events.push(...this.end(event.desc));
    return events;
  }

  /** Without `ending`, no turn ran, and the run only says what the conversation waits for. */
  end(ending?: Partial<Desc<"PostConversation">> | Desc<"Failed">): AgUiEvent[] {
    const { state } = this.#conversation;
    // Another turn, or an admin, may have written a store since the run began.
    const events = Object.entries(this.#conversation.publicStores())
      .filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(this.#state[name]))
      .map(([name, value]) => this.#setStore(name, value));
    const usage = ending?.usage && usageOf(ending.usage);
    if (ending?.type === "Failed") return [...events, { type: "RUN_ERROR", ...ending.error, usage }];

    const pending = pendingCallsOf(state);
    const interrupts = pending
      .filter(({ kind }) => kind === "approval")
      .map(({ id, name, arguments: text }) => ({
        id,
        reason: "tool_call",
        message: `Allow ${name}?`,
        toolCallId: id,
        responseSchema: RESPONSE_SCHEMA,
        // A hook may have changed them since the model wrote them.
        metadata: { name, arguments: text },
      }));
    const { reason, detail, output } = ending ?? {};
    let outcome: object = { type: "success", pendingToolCallIds: pending.map(({ id }) => id) };
    if (interrupts.length > 0) outcome = { type: "interrupt", interrupts };
    if (reason === "cancelled") outcome = { type: "cancelled" };
    const result = output ?? undefined;
    return [
      ...events,
      {
        type: "RUN_FINISHED",
        ...this.#ids,
        outcome,
        result,
        usage,
        metadata: { reason, detail, finishReason: this.#finishReason },
      },
    ];
  }

  #messageEvents(event: AgentEvent, seq: number): AgUiEvent[] {
    const { id, desc } = event;
    if (desc.type === "UserMessage" && desc.steered) return [this.#snapshot(seq)];
    // A client adds what it lacks at the end, so its own message has to leave before it can come last.
    if (desc.type === "UserMessage" && this.#missesMessages) return [this.#snapshot(seq - 1), this.#snapshot(seq)];
    if (desc.type === "ToolProgress")
      return [{ type: "CUSTOM", name: "ToolProgress", value: { toolCallId: desc.toolCallId, data: desc.data } }];
    if (desc.type === "PostToolCall") {
      // A client has its own message for a result that it supplied, and a second would show twice.
      if (this.#supplied.has(desc.toolCall.id)) return [];
      const metadata = desc.code && { error: desc.code };
      const fields = { messageId: id, toolCallId: desc.toolCall.id, role: "tool", content: resultText(desc), metadata };
      return [{ type: "TOOL_CALL_RESULT", ...fields }];
    }
    return this.#parts.add(event).flatMap((change) => {
      if (change.type !== "drop") return partEvents(change);
      return [this.#snapshot(seq - 1, change.parts.find(({ kind }) => kind === "reasoning")?.id)];
    });
  }

  #snapshot(seq: number, blankId?: string): AgUiEvent {
    this.#messagesSeq = seq;
    this.#missesMessages = false;
    this.#supplied.clear();
    return messagesSnapshot(this.#conversation, seq, blankId);
  }

  /** A store's name has no character that a JSON Pointer escapes. */
  #setStore(name: string, value: Json): AgUiEvent {
    this.#state[name] = value;
    return { type: "STATE_DELTA", delta: [{ op: "add", path: `/${name}`, value }] };
  }
}

function resultText({ result, error }: { result?: Json; error?: string }): string {
  return error ?? (typeof result === "string" ? result : toJsonText(result));
}

/**
 * The history up to `seq`, which is the protocol's only way to take something back. Clients keep their reasoning
 * unless a snapshot has some, so the reasoning `blankId` is emptied by name.
 */
function messagesSnapshot(conversation: ConversationPort, seq: number, blankId?: string): AgUiEvent {
  const newestFirst: object[][] = [];
  let chars = 0;
  for (const message of messagesBefore(conversation, seq)) {
    const whole = messagesOf(message);
    const { length } = JSON.stringify(whole);
    const isTooLarge = length > MAX_MESSAGE_CHARS && message.role !== "assistant";
    chars += isTooLarge ? LEFT_OUT.length : length;
    if (chars > MAX_SNAPSHOT_CHARS && newestFirst.length > 0) break;
    newestFirst.push(isTooLarge ? whole.map((item) => ({ ...item, content: LEFT_OUT })) : whole);
  }
  const messages = newestFirst.reverse().flat();
  if (blankId !== undefined) messages.push({ id: blankId, role: "reasoning", content: "" });
  return { type: "MESSAGES_SNAPSHOT", messages };
}

function* messagesBefore(conversation: ConversationPort, seq: number): Generator<Message> {
  let before = seq < conversation.state.seq ? `${seq + 1}` : undefined;
  for (let pages = 0; pages < MAX_PAGES; pages++) {
    const page = conversation.messages({ before, limit: MAX_PAGE_ITEMS });
    yield* page.messages.reverse();
    before = page.before;
    if (before === undefined) return;
  }
}

function messagesOf(message: Message): object[] {
  const { id, role } = message;
  if (role === "user") return [{ id, role, content: userContent(message) }];
  if (role === "tool")
    return [{ id, role, toolCallId: message.toolCall.id, content: resultText(message), error: message.error }];
  const { reasoning, content } = message;
  const calls = message.toolCalls.map(({ id, ...call }) => ({ id, type: "function", function: call }));
  const reply = { id, role, content: content || undefined, toolCalls: calls.length > 0 ? calls : undefined };
  return [
    ...(reasoning ? [{ id: reasoningId(id), role: "reasoning", content: reasoning }] : []),
    ...(reply.content || reply.toolCalls ? [reply] : []),
  ];
}

function userContent({ content, attachments }: Payload): string | object[] {
  if (!attachments?.length) return content;
  const media = attachments.map(({ mediaType: mimeType, url }) => {
    const prefix = `data:${mimeType};base64,`;
    const source = url.startsWith(prefix)
      ? { type: "data", value: url.slice(prefix.length) }
      : { type: "url", value: url };
    return { type: /^(image|audio|video)\//.exec(mimeType)?.[1] ?? "document", source: { ...source, mimeType } };
  });
  return content === "" ? media : [{ type: "text", text: content }, ...media];
}
