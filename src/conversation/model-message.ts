import type { Attachment, ProviderState, ToolCall } from "../events/values.ts";

/** A whole reply of the model. */
export interface AssistantMessage {
  role: "assistant";
  content: string;
  toolCalls: ToolCall[];
  reasoning?: string;
  providerState?: ProviderState;
}

/** A message as a model reads it, in a form that belongs to no provider. */
export type ModelMessage =
  | { role: "system"; content: string }
  | { role: "user"; content: string; attachments?: Attachment[] }
  | AssistantMessage
  | { role: "tool"; content: string; toolCallId: string; name: string };
