// The history as a provider is sent it. The log and the window hold calls under the real tools' names, and the model
// has to read them as the calls of `call_tool` that it made.

import { isRecord } from "../common/json.ts";
import {
  type AssistantMessage,
  type ModelMessage,
  parsedArguments,
  type ToolCall,
  type ToolSpec,
} from "../kernel/events/values.ts";
import { fieldsOf } from "../models/fields.ts";
import { memoize } from "../models/memoize.ts";

export const CALL_TOOL = "call_tool";

/** A result under the name of its wrapped call. Gemini pairs calls and results by name. */
const wrappedResult = memoize(
  (message: ModelMessage): ModelMessage => (message.role === "tool" ? { ...message, name: CALL_TOOL } : message),
);

/** Each list of tools has its own cache. A message that keeps its identity is not repaired and encoded again. */
const wrapperFor = memoize((tools: readonly ToolSpec[]) => {
  const names = new Set(tools.map(({ name }) => name));
  const declared = fieldsOf(tools.find(({ name }) => name === CALL_TOOL)?.parameters.properties).arguments;
  const takesText = fieldsOf(declared).type === "string";
  return memoize((reply: AssistantMessage): AssistantMessage => {
    const { providerState } = reply;
    const toolCalls = reply.toolCalls.map((call, index) => {
      if (!providerState) return names.has(call.name) ? call : wrapCall(call, takesText);
      // The provider may have signed the reply, so each call goes back in the form in which the model wrote it.
      const written = providerState.wrapped?.find((each) => each.index === index);
      return written ? wrapCall(call, written.asText) : call;
    });
    return toolCalls.every((call, index) => call === reply.toolCalls[index]) ? reply : { ...reply, toolCalls };
  });
});

function wrapCall(call: ToolCall, asText: boolean): ToolCall {
  const given = call.arguments.trim() || "{}";
  const value = asText || !isRecord(parsedArguments(call)) ? JSON.stringify(given) : given;
  return { id: call.id, name: CALL_TOOL, arguments: `{"name":${JSON.stringify(call.name)},"arguments":${value}}` };
}

/** Writes each call of a tool that is not among `tools` as a call of `call_tool`. */
export function wrapCalls(messages: readonly ModelMessage[], tools: readonly ToolSpec[]): ModelMessage[] {
  if (!tools.some(({ name }) => name === CALL_TOOL)) return [...messages];
  const wrapReply = wrapperFor(tools);
  let wrapped: readonly ToolCall[] = [];
  return messages.map((message) => {
    if (message.role === "tool") {
      const isWrapped = wrapped.some(({ id, name }) => name === CALL_TOOL && id === message.toolCallId);
      return isWrapped ? wrappedResult(message) : message;
    }
    if (message.role !== "assistant") return message;
    const reply = message.toolCalls.length > 0 ? wrapReply(message) : message;
    wrapped = reply === message ? [] : reply.toolCalls;
    return reply;
  });
}
