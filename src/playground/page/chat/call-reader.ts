// Reads what happened inside one of the model's calls. A view has only the nested calls that are open, so the finished
// ones come from the events between the call and its result.
import type { AgentEvent, CallEntry, Chat } from "turnlog/client";
import { stateOfOutcome } from "../../../client/calls.ts";
import { readRange } from "../events.ts";
import { problemOf, type Watchable } from "../hooks.ts";

export interface CallDetails {
  /** The finished calls that the call with this id has made, in no order. */
  finishedIn(callId: string): CallEntry[];
  /** The conversation of the sub-agent that the call with this id has started. */
  childOf(callId: string): string | undefined;
  isReading?: boolean;
  problem?: string;
}

export class CallReader implements Watchable<CallDetails> {
  readonly #chat: Chat;
  readonly #callId: string;
  readonly #isOpen: boolean;
  /** By the outer call's id, and then by their own. */
  readonly #finished = new Map<string, Map<string, CallEntry>>();
  readonly #children = new Map<string, string>();
  /** The view has these calls and their outcomes. Their `PostToolCall` only says that they have started. */
  readonly #backgroundIds = new Set<string>();
  #hasAsked = false;
  #onChange = (): void => {};
  #details: CallDetails = {
    finishedIn: (id) =>
      [...(this.#finished.get(id)?.values() ?? [])].filter((call) => !this.#backgroundIds.has(call.id)),
    childOf: (id) => this.#children.get(id),
  };

  constructor(chat: Chat, callId: string, isOpen: boolean) {
    this.#chat = chat;
    this.#callId = callId;
    this.#isOpen = isOpen;
  }

  getSnapshot(): CallDetails {
    return this.#details;
  }

  subscribe(onChange: () => void): () => void {
    this.#onChange = onChange;
    // A listener keeps the stream open, which a call that has ended does not need.
    if (!this.#isOpen) return () => {};
    return this.#chat.onEvent((event) => {
      const { desc } = event;
      // Most calls make no nested call, and then cost no request.
      if ("parent" in desc && desc.parent === this.#callId) this.readOnce();
      if (this.#hasAsked && this.#add(event)) this.#show({});
    });
  }

  readOnce(): void {
    if (!this.#hasAsked) void this.read();
  }

  /** Reads the call's stored events. Later ones arrive through the stream. */
  async read(): Promise<void> {
    this.#hasAsked = true;
    this.#show({ isReading: true, problem: undefined });
    try {
      for (const event of await readRange(this.#chat, ...(await this.#range()))) this.#add(event);
      this.#show({ isReading: false });
    } catch (error) {
      this.#show({ isReading: false, problem: `The call's events could not be read. ${problemOf(error)}` });
    }
  }

  /** From the reply that made the call to the call's result, or to the present. */
  async #range(): Promise<[afterSeq: number, toSeq: number]> {
    const { messages, before, seq } = this.#chat.getSnapshot();
    const id = this.#callId;
    const reply = messages.findLast((each) => each.role === "assistant" && each.toolCalls.some((c) => c.id === id));
    const result = messages.findLast((each) => each.role === "tool" && each.toolCall.id === id);
    if (reply) return [reply.seq, result?.seq ?? seq];
    // A page of messages can begin between a reply and its results.
    if (before === undefined || messages[0]?.role !== "tool") return [seq, seq];
    await this.#chat.loadOlder();
    return this.#range();
  }

  /** Returns whether the event added anything. An event may be added twice. */
  #add({ desc }: AgentEvent): boolean {
    if (desc.type === "ToolCallSuspended") {
      if (desc.child) this.#children.set(desc.toolCallId, desc.child);
      if (desc.background) this.#backgroundIds.add(desc.toolCallId);
      return true;
    }
    if (desc.type !== "PostToolCall" || desc.parent === undefined) return false;
    const { toolCall, parent, result, error, cut } = desc;
    const call = { ...toolCall, state: stateOfOutcome(desc), result, error, cut, withdrawn: [], calls: [] };
    this.#finished.set(parent, (this.#finished.get(parent) ?? new Map<string, CallEntry>()).set(call.id, call));
    return true;
  }

  #show(change: Partial<CallDetails>): void {
    this.#details = { ...this.#details, ...change };
    this.#onChange();
  }
}
