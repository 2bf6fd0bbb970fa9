// Turns a conversation's events into the events of one AG-UI run.

import type { Json } from "../../common/json.ts";
import { endsReply, isStopping } from "../../kernel/events/event.ts";
import type { AgentEvent, Desc } from "../../kernel/events/schema.ts";
import type { FinishReason, ToolCall, Usage } from "../../kernel/events/values.ts";
import { findOpenCall, type OpenCalls, type PendingCall, pendingCallOf, suspensionOf } from "../../kernel/log/calls.ts";
import { removalReader, retryOf } from "../../kernel/log/messages.ts";
import { progressOf } from "../../kernel/log/state.ts";
import { callsToAsk } from "../frontend.ts";
import type { ConversationPort } from "../port.ts";
import { type PartChange, ReplyParts, reasoningId } from "../reply-parts.ts";
import type { ShownFiles } from "../shown-files.ts";
import { providerCallsOf, resultContent, snapshotOf } from "./messages.ts";
import { APPROVAL_SCHEMA } from "./request.ts";

interface AgUiEvent {
  type: string;
  [field: string]: unknown;
}

function partEvents(change: Exclude<PartChange, { type: "drop" }>): AgUiEvent[] {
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

function wholeCall({ id, name, arguments: content }: ToolCall, replyId: string, metadata?: object): AgUiEvent[] {
  const part = { kind: "call", id, replyId, name } as const;
  return [
    ...partEvents({ type: "open", part }).map((event) => ({ ...event, metadata })),
    ...partEvents({ type: "grow", part, content }),
    ...partEvents({ type: "close", part }),
  ];
}

const INTERRUPT_REASONS = { approval: "tool_call", question: "input_required", signIn: "turnlog:sign_in" };

/** The interrupt for a call that waits for a person. A frontend tool needs none. */
function interruptsOf(open: OpenCalls, call: PendingCall): object[] {
  const { id, kind, name, arguments: text, message = `Allow ${name}?`, schema, parent, child, url } = call;
  if (kind === "dynamic") return [];
  const responseSchema = kind === "approval" ? APPROVAL_SCHEMA : schema;
  // A hook may have changed the arguments since the model wrote them.
  const metadata = { name, arguments: text, parent, child, url };
  return [
    { id, reason: INTERRUPT_REASONS[kind], message, toolCallId: outermostId(open, id), responseSchema, metadata },
  ];
}

/** A call inside a handler or a sub-agent is in no message, so its interrupt refers to the call that the model made. */
function outermostId(open: OpenCalls, id: string): string {
  const parent = findOpenCall(open, id)?.parent;
  return parent === undefined ? id : outermostId(open, parent);
}

function custom(name: string, value: object): AgUiEvent {
  return { type: "CUSTOM", name, value };
}

/** The events for the provider's own calls and for the sources. */
function providerCallEvents(replyId: string, reply: Desc<"AssistantMessage">): AgUiEvent[] {
  const { calls, results } = providerCallsOf(reply);
  const { sources } = reply;
  return [
    ...calls.flatMap((call) => wholeCall(call, replyId)),
    ...results.map(({ id: messageId, error, ...result }) => ({
      type: "TOOL_CALL_RESULT",
      messageId,
      role: "tool",
      ...result,
      metadata: error === undefined ? undefined : { error: "failed" },
    })),
    ...(sources ? [custom("Sources", { messageId: replyId, sources })] : []),
  ];
}

function agUiUsage({ estimated: _estimated, ...usage }: Usage): object[] {
  return [{ ...usage, totalTokens: usage.inputTokens + usage.outputTokens }];
}

/** Writes the events of one run. */
export class RunWriter {
  readonly #newRemovals = removalReader();
  readonly #conversation: ConversationPort;
  readonly #files: ShownFiles;
  readonly #ids: { threadId: string; runId: string };
  readonly #reader: string;
  /** The calls for which the client has a tool message of its own. */
  readonly #supplied: Set<string>;
  readonly #parts = new ReplyParts();
  /** The stores as the client has them. */
  readonly #state: Record<string, Json>;
  #stateSeq = 0;
  /** The `seq` up to which a snapshot has given the client the messages. */
  #messagesSeq = 0;
  #missesMessages = false;
  #isStreaming = false;
  #finishReason: FinishReason | undefined;

  constructor(
    conversation: ConversationPort,
    files: ShownFiles,
    { reader, ...ids }: { threadId: string; runId: string; reader: string },
    initialStores: Record<string, Json>,
    supplied: string[],
  ) {
    this.#conversation = conversation;
    this.#files = files;
    this.#ids = ids;
    this.#reader = reader;
    this.#state = initialStores;
    this.#supplied = new Set(supplied);
  }

  /**
   * The events that open the run. With `sync: "now"`, a snapshot first replaces the client's messages, because the
   * client may already have any part of the turn. With `"later"`, the snapshot is sent when the turn starts, because
   * another turn runs first.
   */
  start(turn: string | undefined, sync?: "now" | "later"): AgUiEvent[] {
    const { state, live } = this.#conversation;
    this.#stateSeq = state.seq;
    const events: AgUiEvent[] = [
      {
        type: "RUN_STARTED",
        ...this.#ids,
        metadata: turn === undefined && !state.paused ? undefined : { turn, paused: state.paused },
      },
      { type: "STATE_SNAPSHOT", snapshot: { ...Object.assign(this.#state, this.#conversation.publicStores()) } },
    ];
    const thinking = live.reply?.deltas.find(({ desc }) => desc.type === "ReasoningDelta");
    if (sync === "now") events.push(this.#snapshot(live.seq, thinking && reasoningId(thinking.id)));
    for (const job of state.jobs.filter(({ parent }) => parent === undefined)) {
      const toolCallId = job.toolCall.id;
      events.push(custom("ToolCallSuspended", { toolCallId, ...suspensionOf(job) }));
      const data = progressOf(state, toolCallId);
      if (data !== undefined) events.push(custom("ToolProgress", { toolCallId, data }));
    }
    // The turn's own message is in no snapshot until it leaves the queue.
    this.#missesMessages = sync !== undefined;
    return events;
  }

  /**
   * Use this instead of `start` when a run's stream is resumed. If the run's turn has not begun yet, another turn has
   * run meanwhile, so the client needs a snapshot.
   */
  resume(): void {
    this.#missesMessages = true;
  }

  add(event: AgentEvent): AgUiEvent[] {
    const { seq = Infinity, desc } = event;
    const events = seq > this.#messagesSeq ? this.#messageEvents(event, seq) : [];
    if (desc.type === "StoreChanged" && seq > this.#stateSeq) events.push(this.#setStore(desc.name, desc.value));
    if (desc.type === "AssistantMessage") this.#finishReason = desc.finishReason;
    for (const removal of this.#newRemovals(desc)) events.push(custom("Removed", removal));
    if (desc.type === "ToolsUnavailable")
      events.push(custom(desc.type, { server: desc.server, message: desc.message }));
    if (isStopping(event)) events.push(...this.end(event.desc));
    return events;
  }

  /** The events that close the run. Without `ending`, no turn ran, and the run only reports the pending calls. */
  end(ending?: Partial<Desc<"PostConversation">> | Desc<"Failed">): AgUiEvent[] {
    const { state } = this.#conversation;
    // Another turn, or an admin, may have written a store since the run began.
    const events = Object.entries(this.#conversation.publicStores())
      .filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(this.#state[name]))
      .map(([name, value]) => this.#setStore(name, value));
    const usage = ending?.usage && agUiUsage(ending.usage);
    if (ending?.type === "Failed") return [...events, { type: "RUN_ERROR", ...ending.error, usage }];

    const pending = callsToAsk(state, this.#reader);
    const interrupts = pending.flatMap((call) => interruptsOf(state.open, call));
    const { reason, detail, output } = ending ?? {};
    let outcome: object = { type: "success", pendingToolCallIds: pending.map(({ id }) => id) };
    if (interrupts.length > 0) outcome = { type: "interrupt", interrupts };
    if (reason === "cancelled") outcome = { type: "cancelled" };
    // The client can only run a call that it has in a message.
    else if (interrupts.length === 0)
      for (const { parent, ...call } of pending)
        if (parent !== undefined) events.push(...wholeCall(call, `${pending[0]?.id}:call`, { parent }));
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
    if (desc.type === "UserMessage" && (desc.steered || desc.job)) return [this.#snapshot(seq)];
    // A client appends the messages that it lacks, so one snapshot removes its own message and a second puts that
    // message last.
    if (desc.type === "UserMessage" && this.#missesMessages) return [this.#snapshot(seq - 1), this.#snapshot(seq)];
    // A reply that is streaming will be dropped next, and the drop sends a snapshot anyway.
    if (desc.type === "Redacted") return this.#isStreaming ? [] : [this.#snapshot(seq)];
    if (desc.type === "ToolProgress") return [custom("ToolProgress", { toolCallId: desc.toolCallId, data: desc.data })];
    if (desc.type === "ToolCallSuspended")
      return [custom("ToolCallSuspended", { toolCallId: desc.toolCallId, ...suspensionOf(desc) })];
    if (desc.type === "ToolCallPending" && (desc.parent ?? desc.via))
      return [custom("ToolCallPending", pendingCallOf(desc))];
    if (desc.type === "PostToolCall") {
      // A client has its own message for a result that it supplied, and a second would show twice.
      if (this.#supplied.has(desc.toolCall.id)) return [];
      const metadata = desc.code && { error: desc.code };
      const content = resultContent(desc, this.#files.page()(desc));
      const fields = { messageId: id, toolCallId: desc.toolCall.id, role: "tool", content, metadata };
      return [{ type: "TOOL_CALL_RESULT", ...fields }];
    }
    this.#isStreaming = !endsReply(event) && (this.#isStreaming || event.seq === undefined);
    const events = this.#parts.add(event).flatMap((change) => {
      if (change.type !== "drop") return partEvents(change);
      return [this.#snapshot(seq - 1, change.parts.find(({ kind }) => kind === "reasoning")?.id)];
    });
    if (desc.type === "StepRetried") events.push(custom("StepRetried", retryOf(desc)));
    return desc.type === "AssistantMessage" ? [...events, ...providerCallEvents(id, desc)] : events;
  }

  #snapshot(seq: number, blankId?: string): AgUiEvent {
    this.#messagesSeq = seq;
    this.#missesMessages = false;
    this.#supplied.clear();
    return {
      type: "MESSAGES_SNAPSHOT",
      messages: snapshotOf(this.#conversation, this.#files.page(), this.#reader, seq, blankId),
    };
  }

  /** A store's name has no character that a JSON Pointer escapes. */
  #setStore(name: string, value: Json): AgUiEvent {
    this.#state[name] = value;
    return { type: "STATE_DELTA", delta: [{ op: "add", path: `/${name}`, value }] };
  }
}
