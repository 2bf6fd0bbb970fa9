// The bodies that the OpenAPI document names. A response's schema is checked against its type by the compiler.
import * as z from "zod";
import {
  AnswerInput,
  CancelInput,
  ExternalInput,
  MessageInput,
  RegenerateInput,
  StepInput,
} from "../../events/inputs.ts";
import { AgentEvent } from "../../events/schema.ts";
import { ErrorInfo, FinishReason, JsonValue, Payload, ToolCall, Usage } from "../../events/values.ts";
import type { ConversationList } from "../../log/messages.ts";
import type { ConversationState, EventPage, Receipt, TurnResult } from "../../log/pages.ts";
import { AgUiInput } from "../../protocols/ag-ui/request.ts";
import { AiSdkInput, StopInput } from "../../protocols/ai-sdk/request.ts";
import { RenameInput } from "./index-routes.ts";

export type SchemaName = keyof ReturnType<typeof namedSchemas>;

export function namedSchemas() {
  const text = z.string();
  const maybe = text.optional();
  const number = z.number();
  const stores = z.record(text, JsonValue);
  const status = z.enum(["idle", "running", "waiting"]);
  const base = { id: text, seq: number, created: number, turn: maybe, content: text };
  const Message = z.discriminatedUnion("role", [
    Payload.extend({ ...base, role: z.literal("user"), steered: z.boolean().optional() }),
    z.object({
      ...base,
      role: z.literal("assistant"),
      toolCalls: z.array(ToolCall),
      reasoning: maybe,
      finishReason: FinishReason,
      usage: Usage.optional(),
    }),
    z.object({
      ...base,
      role: z.literal("tool"),
      toolCall: ToolCall,
      result: JsonValue.optional(),
      error: maybe,
      code: z.enum(["failed", "invalid_call", "timeout", "denied", "outcome_unknown", "not_run"]).optional(),
    }),
  ]);
  const PendingCall = ToolCall.extend({ kind: z.enum(["approval", "dynamic"]) });
  const pendingCalls = z.array(PendingCall);
  const Conversation = z.object({ id: text, title: text, created: number });
  const UiMessage = z.object({
    id: text,
    role: z.enum(["user", "assistant"]),
    metadata: stores.optional(),
    parts: z.array(z.looseObject({ type: text })),
  });
  return {
    ...{ MessageInput, StepInput, RegenerateInput, AnswerInput, CancelInput, ExternalInput, RenameInput },
    ...{ AiSdkInput, StopInput, AgUiInput },
    ...{ AgentEvent, Message, ToolCall, PendingCall, Usage, Conversation, UiMessage },
    Value: z.unknown(),
    Error: z.object({ error: ErrorInfo }),
    Receipt: z.object({ turn: text, pendingCalls: pendingCalls.optional() }) satisfies z.ZodType<Receipt>,
    Accepted: z.union([z.object({ id: text, turn: maybe }), z.object({ cancelled: z.array(text) })]),
    Cancelled: z.object({ cancelled: z.array(text) }),
    Erased: z.object({ erased: z.literal(true) }),
    ErasedAll: z.object({ erased: number, more: z.boolean() }),
    TurnResult: z.object({
      turn: text,
      reason: z.enum(["completed", "stopped", "cancelled", "maxStep", "waiting", "failed"]),
      content: text,
      output: JsonValue.optional(),
      usage: Usage,
      pendingCalls,
      detail: maybe,
      error: ErrorInfo.optional(),
    }) satisfies z.ZodType<TurnResult>,
    ConversationState: z.object({
      status,
      turn: maybe,
      error: ErrorInfo.optional(),
      messages: z.array(Message),
      before: maybe,
      pendingCalls,
      queued: z.array(
        Payload.extend({ id: text, kind: z.enum(["turn", "steer", "diagnostics"]), at: number.optional() }),
      ),
      stores,
      usage: Usage,
      cursor: text,
    }) satisfies z.ZodType<ConversationState>,
    EventPage: z.object({ events: z.array(AgentEvent), cursor: text, more: z.boolean() }) satisfies z.ZodType<
      Omit<EventPage, "events">
    >,
    ConversationList: z.object({
      conversations: z.array(Conversation),
      before: maybe,
    }) satisfies z.ZodType<ConversationList>,
    UiHistory: z.object({ status, messages: z.array(UiMessage), before: maybe, stores, cursor: text }),
  };
}
