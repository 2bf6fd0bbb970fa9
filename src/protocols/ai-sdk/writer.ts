// Turns events into the chunks of one assistant message.

import { isStopping } from "../../kernel/events/event.ts";
import type { AgentEvent, Desc, EventDesc } from "../../kernel/events/schema.ts";
import type { FinishReason, ToolCall } from "../../kernel/events/values.ts";
import {
  findOpenCall,
  type OpenCall,
  type OpenCalls,
  pendingCallOf,
  pendingCallsIn,
  reduceCalls,
} from "../../kernel/log/calls.ts";
import { removalReader, retryOf } from "../../kernel/log/messages.ts";
import { callsToAsk, jobOutcome } from "../frontend.ts";
import type { ConversationPort } from "../port.ts";
import { ReplyParts } from "../reply-parts.ts";
import type { ShowFiles } from "../shown-files.ts";
import {
  answerChunk,
  type Chunk,
  fileChunks,
  innerCallChunks,
  inputChunk,
  outputChunk,
  partChunks,
  sourceChunk,
  storeChunk,
  userParts,
} from "./chunks.ts";

const FINISH_REASONS: Partial<Record<FinishReason, string>> = { length: "length", content_filter: "content-filter" };

/** What the client has been sent of a call of the latest reply. */
interface ShownCall {
  toolCall: ToolCall;
  toolMetadata?: OpenCall["suspended"];
  hasStarted?: boolean;
  result?: Desc<"PostToolCall">;
}

/** Writes one assistant message from its events, which may be live or stored. */
export class MessageWriter {
  readonly #parts = new ReplyParts({ splitsReopened: true });
  /** The client's open step, if any: `drafting` until the step's reply is complete, and `replied` after that. */
  #step: "none" | "drafting" | "replied" = "none";
  /** The latest reply, until its turn ends. */
  #reply: AgentEvent | undefined;
  /** The ids of the latest reply's calls. */
  #ids = new Set<string>();
  /** The model's own open calls. */
  #openCalls: OpenCalls = [];
  readonly #shownCalls = new Map<string, ShownCall>();
  /** The provider's own calls, with the id of the reply that made each. */
  readonly #providerCalls = new Map<string, string>();
  readonly #newRemovals = removalReader();
  /** The servers that the message has named as unavailable. Each turn that continues the reply reports them again. */
  readonly #unavailable = new Set<string>();
  readonly #conversation: ConversationPort;
  readonly #page: () => ShowFiles;
  #finishReason: FinishReason | undefined;
  #waitedForInnerCalls = false;
  #ending: Desc<"PostConversation" | "Failed"> | undefined;

  constructor(conversation: ConversationPort, page: () => ShowFiles) {
    this.#conversation = conversation;
    this.#page = page;
  }

  add(event: AgentEvent): Chunk[] {
    const { desc } = event;
    if (desc.type === "ToolCallPending" && (desc.parent ?? desc.via))
      return [{ type: "data-pending", data: pendingCallOf(desc), transient: true }];
    this.#openCalls = reduceCalls(this.#openCalls, desc);
    const changes = this.#parts.add(event);
    const chunks = changes.flatMap(partChunks);
    if (changes.length > 0 && this.#step !== "drafting") {
      chunks.unshift(...this.#finishStep(), { type: "start-step" });
      this.#step = "drafting";
    }
    return [...chunks, ...this.#chunksOf(event)];
  }

  /** Whether the latest turn ended to wait for calls inside a handler or a sub-agent, and for no others. */
  get waitedForInnerCalls(): boolean {
    return this.#waitedForInnerCalls;
  }

  /** Clears the step that showed the inner calls. The next chunks go into that step. */
  dropInnerCalls(): Chunk {
    this.#step = "drafting";
    return { type: "reset-step" };
  }

  /**
   * The chunks after the last event. The client is asked to run its calls only now, because in a replay most of them
   * turn out to have answers.
   */
  end(isNewest: boolean, reader: string): Chunk[] {
    const ending = this.#ending;
    if (ending?.type === "Failed") return [{ type: "error", errorText: ending.error.message }];
    const chunks = pendingCallsIn(this.#openCalls)
      .filter(({ id, kind }) => kind === "dynamic" && this.#lacksResult(id))
      .map((call) => inputChunk(call, false));
    if (isNewest) chunks.push(...this.#innerCallChunks(reader));
    if (ending?.reason === "cancelled") chunks.push({ type: "abort" });
    const byReason: Record<string, string> = {
      completed: FINISH_REASONS[this.#finishReason ?? "stop"] ?? "stop",
      waiting: "tool-calls",
    };
    const finishReason = byReason[ending?.reason ?? ""] ?? "other";
    return [...chunks, ...this.#finishStep(), { type: "finish", finishReason }];
  }

  /**
   * The chunks for the calls that wait inside a handler or a sub-agent. These inner calls belong to no reply, so the
   * newest message shows them while they wait. They get their own step, because the client sends answers only when no
   * call of the last step is running.
   */
  #innerCallChunks(reader: string): Chunk[] {
    const { state } = this.#conversation;
    const calls = callsToAsk(state, reader);
    if (state.turn || calls.length === 0 || calls.some(({ parent }) => parent === undefined)) return [];
    const opening: Chunk[] = this.#step === "drafting" ? [] : [...this.#finishStep(), { type: "start-step" }];
    this.#step = "replied";
    return [...opening, ...calls.flatMap((call) => innerCallChunks(call, state.lastTurn))];
  }

  #chunksOf(event: AgentEvent): Chunk[] {
    const { id, desc, turn } = event;
    if (isStopping(event)) {
      this.#ending = event.desc;
      const isWaiting = event.desc.type === "PostConversation" && event.desc.reason === "waiting";
      this.#waitedForInnerCalls = isWaiting && pendingCallsIn(this.#openCalls).length === 0;
      const { type, without: _without, ...fields } = { without: undefined, ...event.desc };
      const messageMetadata = {
        turn,
        finishReason: this.#finishReason,
        ...fields,
        ...(type === "Failed" && { reason: "failed" }),
      };
      return [...this.#removals(desc), ...this.#hideHeldCalls(), { type: "message-metadata", messageMetadata }];
    }
    switch (desc.type) {
      case "PreConversation":
        this.#ending = undefined;
        return [];
      case "UserMessage": {
        const { messageId = id, job, steered } = desc;
        const data = job && jobOutcome(this.#conversation, messageId, job);
        // A message that starts a turn is a separate message in the history.
        if (!steered) return data ? [{ type: "data-job", data, transient: true }] : [];
        if (data) return [...this.#finishStep(), { type: "data-job", data }, ...fileChunks(desc, this.#page())];
        return [
          ...this.#finishStep(),
          { type: "steering-message", id: messageId, parts: userParts(desc, this.#page()) },
        ];
      }
      case "AssistantMessage":
        this.#reply = event;
        this.#shownCalls.clear();
        this.#finishReason = desc.finishReason;
        if (this.#step === "drafting") this.#step = "replied";
        this.#ids = new Set(desc.toolCalls.map((call) => call.id));
        return [
          ...this.#removals(desc),
          ...this.#providerCallChunks(id, desc),
          ...desc.toolCalls.flatMap((call) => this.#show(call)),
        ];
      case "StepRetried":
        return [{ type: "data-retry", data: retryOf(desc), transient: true }];
      case "PreToolCall":
        return this.#show(desc.toolCall, true);
      case "ToolCallSuspended":
      case "ToolProgress":
        return this.#update(desc.toolCallId);
      case "ToolCallPending":
        return [...this.#show(desc.toolCall), ...this.#update(desc.toolCall.id)];
      case "PostToolCall":
        return [...this.#show(desc.toolCall), ...this.#update(desc.toolCall.id, desc)];
      case "ToolCallAnswered":
        return this.#shownCalls.has(desc.toolCallId) ? [answerChunk(desc)] : [];
      case "Pruned":
        return this.#removals(desc);
      case "ToolsUnavailable": {
        const { server, message } = desc;
        if (this.#unavailable.has(server)) return [];
        this.#unavailable.add(server);
        return [...this.#finishStep(), { type: "data-unavailable", data: { server, message } }];
      }
      case "StoreChanged":
        return [storeChunk(desc.name, desc.value)];
      default:
        return [];
    }
  }

  #removals(desc: EventDesc): Chunk[] {
    return this.#newRemovals(desc).map((data) => ({ type: "data-removed", data }));
  }

  /**
   * The chunks for the provider's own calls and for the sources. A call with no result gets a null result, because the
   * client sends no approval while any call is open. A result in a later reply replaces the null.
   */
  #providerCallChunks(id: string, { providerCalls = [], sources = [] }: Desc<"AssistantMessage">): Chunk[] {
    const calls = providerCalls.flatMap((call) => {
      const isEarlier = call.arguments === "" && (this.#providerCalls.get(call.id) ?? id) !== id;
      if (!isEarlier) this.#providerCalls.set(call.id, id);
      return [...(isEarlier ? [] : [inputChunk(call)]), outputChunk(call.id, call)];
    });
    return [...calls, ...sources.map(sourceChunk)];
  }

  /** Sends a call's input if the client lacks it, or if a hook or an approver has changed the arguments. */
  #show(call: ToolCall, hasStarted?: boolean): Chunk[] {
    if (!this.#ids.has(call.id)) return [];
    const shown = this.#shownCalls.get(call.id);
    this.#shownCalls.set(call.id, { ...shown, toolCall: call, hasStarted });
    if (shown?.toolCall.arguments === call.arguments) return [];
    if (this.#step === "drafting") this.#step = "replied";
    return [inputChunk(call)];
  }

  /** Whether the client has been shown the call, and not yet its result. */
  #lacksResult(toolCallId: string): boolean {
    const shown = this.#shownCalls.get(toolCallId);
    return shown !== undefined && !shown.result;
  }

  /** The chunks that bring a call's part up to date. */
  #update(toolCallId: string, result?: Desc<"PostToolCall">): Chunk[] {
    const shown = this.#shownCalls.get(toolCallId);
    // A call of an earlier message is not in this stream. A background call's progress must not replace its result.
    if (!shown || shown.result) return [];
    shown.result = result;
    // The result's files go into the open step, so a later draft must not share that step and take them when it is reset.
    if (result?.attachments && this.#step === "drafting") this.#step = "replied";
    shown.toolMetadata ??= findOpenCall(this.#openCalls, toolCallId)?.suspended;
    return this.#stateChunks(shown);
  }

  #stateChunks({ toolCall, toolMetadata, result }: ShownCall): Chunk[] {
    const toolCallId = toolCall.id;
    if (result)
      return [
        result.code === "denied" ? { type: "tool-output-denied", toolCallId } : outputChunk(toolCallId, result),
        ...fileChunks(result, this.#page()),
      ];
    const { pending, progress, approved } = findOpenCall(this.#openCalls, toolCallId) ?? {};
    if (pending)
      return pending.kind === "approval" ? [{ type: "tool-approval-request", toolCallId, approvalId: toolCallId }] : [];
    // A part that has an approval cannot go back to waiting for its output.
    if (progress === undefined && !approved) return [inputChunk(toolCall, true, toolMetadata)];
    return [
      {
        type: "tool-output-available",
        toolCallId,
        output: progress ?? null,
        preliminary: true,
        toolMetadata,
      },
    ];
  }

  /**
   * The client sends approvals only once every call of the step has an outcome or a decision. A call that is held
   * behind a pending call has neither, so the step is resent without it, and the call is shown when it starts.
   */
  #hideHeldCalls(): Chunk[] {
    const reply = this.#reply;
    this.#reply = undefined;
    if (reply?.desc.type !== "AssistantMessage") return [];
    const held = this.#openCalls.filter(
      ({ toolCall: { id }, pending }) => !pending && this.#lacksResult(id) && !this.#shownCalls.get(id)?.hasStarted,
    );
    if (held.length === 0) return [];
    for (const { toolCall } of held) this.#shownCalls.delete(toolCall.id);
    return [
      { type: "reset-step" },
      ...new ReplyParts().add({ ...reply, desc: { ...reply.desc, toolCalls: [] } }).flatMap(partChunks),
      ...this.#providerCallChunks(reply.id, reply.desc),
      ...[...this.#shownCalls.values()].flatMap((call) => [
        inputChunk(call.toolCall, true, call.toolMetadata),
        ...this.#stateChunks(call),
      ]),
    ];
  }

  #finishStep(): Chunk[] {
    const chunks: Chunk[] = this.#step === "none" ? [] : [{ type: "finish-step" }];
    this.#step = "none";
    return chunks;
  }
}
