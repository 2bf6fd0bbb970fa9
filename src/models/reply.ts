import type { AssistantMessage, ToolCall } from "../events/values.ts";
import type { ModelDelta } from "./model.ts";

export function newToolCallId(): string {
  return `call_${crypto.randomUUID().replaceAll("-", "")}`;
}

/** A reply being put together from its deltas. */
export class ReplyBuilder {
  content = "";
  reasoning = "";
  readonly #calls = new Map<number, ToolCall>();

  /** Adds a piece, and gives the call that it belongs to, if any. */
  add(delta: ModelDelta): ToolCall | undefined {
    if (delta.kind !== "toolCall") {
      if (delta.kind === "text") this.content += delta.content;
      else this.reasoning += delta.content;
      return undefined;
    }
    const call = this.#calls.get(delta.index) ?? { id: newToolCallId(), name: "", arguments: "" };
    this.#calls.set(delta.index, call);
    call.name = delta.name;
    call.arguments += delta.content;
    return call;
  }

  /** The reply so far. */
  message(): AssistantMessage {
    const toolCalls = Array.from(this.#calls.values(), (call) => ({ ...call }));
    return {
      role: "assistant",
      content: this.content,
      toolCalls,
      ...(this.reasoning && { reasoning: this.reasoning }),
    };
  }
}
