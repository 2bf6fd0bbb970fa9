// The native routes' bodies.

import * as z from "zod";
import type { Json } from "../../common/json.ts";
import { MAX_PAGE_ITEMS } from "../../common/limits.ts";
import { ForkInput } from "../../features/fork/make-fork.ts";
import { AppendInput } from "../../features/import/input.ts";
import { TitleInput } from "../../features/titles/index.ts";
import {
  AnswerInput,
  AnswersInput,
  CancelInput,
  ExternalInput,
  MessageInput,
  RegenerateInput,
  StepInput,
} from "../../kernel/events/inputs.ts";
import { CALL_CODES, eventSchemas } from "../../kernel/events/schema.ts";
import {
  Attachment,
  ErrorInfo,
  FinishReason,
  JsonValue,
  Payload,
  ProviderCall,
  Source,
  ToolCall,
  ToolSpec,
  Usage,
} from "../../kernel/events/values.ts";
import type { ConversationList } from "../../kernel/log/messages.ts";
import type { ConversationState, EventPage } from "../../kernel/log/pages.ts";
import type { Receipt, TurnResult } from "../../kernel/log/result.ts";

export const ListQuery = z.strictObject({
  limit: z.int().min(1).max(MAX_PAGE_ITEMS).optional(),
  before: z
    .string()
    .regex(/^\d{1,15}(-\d{1,15})?$/, "expected the `before` of the previous page")
    .optional(),
  order: z.enum(["created", "updated"]).optional(),
  id: z.string().optional(),
});

export const ExportQuery = z.strictObject({
  limit: ListQuery.shape.limit,
  from: z
    .string()
    .regex(/^\d{1,15}(\.\d{1,15})?$/, "expected a `cursor` of an export")
    .optional(),
});

export const NoInput = z.strictObject({});

/** A type with no field optional, at any depth but in free-form JSON. */
type Filled<T> = Json extends T
  ? Json
  : T extends object
    ? { [Key in keyof T]-?: Filled<Exclude<T[Key], undefined>> }
    : T;

/**
 * The public types are written out, since an inferred one loses its fields' comments in an editor. This holds a schema
 * to its type: it does not compile if it lacks a field, even an optional one.
 */
function describing<T>(): <Schema extends z.ZodType<T>>(
  schema: Filled<z.infer<Schema>> extends Filled<T> ? Schema : never,
) => Schema {
  return (schema) => schema;
}

export type NativeSchema = keyof ReturnType<typeof nativeSchemas>;

export function nativeSchemas() {
  const { AgentEvent, Pruned } = eventSchemas();
  const text = z.string();
  const maybe = text.optional();
  const number = z.number();
  const stores = z.record(text, JsonValue);
  const status = z.enum(["idle", "running", "waiting"]);
  const sources = z.array(Source).optional();
  const flag = z.boolean().optional();
  const job = z.object({ toolCallId: text, name: text }).optional();
  const base = { id: text, seq: number, created: number, turn: maybe, content: text };
  const Message = z.discriminatedUnion("role", [
    Payload.extend({ ...base, role: z.literal("user"), steered: flag, author: maybe, job }),
    z.object({
      ...base,
      role: z.literal("assistant"),
      toolCalls: z.array(ToolCall),
      reasoning: maybe,
      finishReason: FinishReason,
      usage: Usage.optional(),
      sources,
      providerCalls: z.array(ProviderCall).optional(),
      author: maybe,
      without: z.array(Pruned).optional(),
    }),
    z.object({
      ...base,
      role: z.literal("tool"),
      toolCall: ToolCall,
      result: JsonValue.optional(),
      error: maybe,
      code: z.enum(CALL_CODES).optional(),
      attachments: Payload.shape.attachments,
      cut: flag,
    }),
  ]);
  const PendingCall = ToolCall.extend({
    kind: z.enum(["approval", "dynamic", "question", "signIn"]),
    parent: maybe,
    message: maybe,
    schema: z.record(z.string(), z.unknown()).optional(),
    url: maybe,
    deadline: number.optional(),
    child: maybe,
    via: maybe,
  });
  const pendingCalls = z.array(PendingCall);
  const Conversation = z.object({ id: text, title: text, created: number, updated: number });
  return {
    ...{ MessageInput, StepInput, RegenerateInput, AnswerInput, CancelInput, ExternalInput, RenameInput: TitleInput },
    ...{ AnswersInput, AppendInput, ForkInput, NoInput },
    ...{ AgentEvent, Message, ToolCall, PendingCall, Usage, Conversation, Attachment, Source, ProviderCall },
    Receipt: describing<Receipt>()(
      z.object({
        turn: text,
        pendingCalls: pendingCalls.optional(),
        startedNoTurn: z.literal(true).optional(),
      }),
    ),
    Accepted: z.union([z.object({ id: text, turn: maybe }), z.object({ cancelled: z.array(text) })]),
    Erased: z.object({ erased: z.literal(true) }),
    ErasedAll: z.object({ erased: number, more: z.boolean(), before: maybe }),
    Appended: z.object({ ids: z.array(text) }),
    Paused: z.object({ paused: z.boolean() }),
    User: z.object({ id: text, owner: maybe, admin: z.boolean() }),
    Title: z.object({ title: text }),
    Forked: z.object({ id: text }),
    PastRequest: z.object({
      model: text,
      messages: z.array(z.looseObject({ role: z.enum(["system", "user", "assistant", "tool"]), content: text })),
      tools: z.array(ToolSpec),
      exact: z.boolean(),
      changed: z
        .object({
          kind: z.enum(["model", "tool", "instructions", "pruning", "rewind", "hook"]),
          event: AgentEvent.optional(),
          name: maybe,
          index: number.optional(),
        })
        .nullable(),
    }),
    TurnResult: describing<TurnResult>()(
      z.object({
        turn: text,
        reason: z.enum(["completed", "stopped", "cancelled", "maxStep", "waiting", "failed"]),
        content: text,
        finishReason: FinishReason.optional(),
        sources,
        removed: z
          .array(
            z.object({
              id: text,
              part: z.enum(["text", "file", "reasoning", "field"]),
              name: maybe,
              reason: maybe,
              cause: text,
            }),
          )
          .optional(),
        unavailable: z.array(z.object({ server: text, message: text })).optional(),
        attachments: z.array(Attachment).optional(),
        output: JsonValue.optional(),
        usage: Usage,
        pendingCalls,
        detail: maybe,
        error: ErrorInfo.optional(),
      }),
    ),
    ConversationState: describing<ConversationState>()(
      z.object({
        status,
        turn: maybe,
        error: ErrorInfo.optional(),
        messages: z.array(Message),
        endings: z.array(
          z.object({
            turn: text,
            seq: number,
            created: number,
            reason: z.enum(["stopped", "cancelled", "maxStep", "failed"]),
            detail: maybe,
            error: ErrorInfo.optional(),
            withdrawn: z.object({ content: text, toolCallId: maybe }).optional(),
          }),
        ),
        outcomes: z.array(
          z.object({
            seq: number,
            created: number,
            toolCall: ToolCall,
            result: JsonValue.optional(),
            error: maybe,
            code: z.enum(CALL_CODES).optional(),
            attachments: z.array(Attachment).optional(),
            cut: flag,
          }),
        ),
        runningCalls: z.array(ToolCall.extend({ parent: maybe })),
        retry: z.object({ attempt: number, cause: text, retryAt: number.optional() }).optional(),
        before: maybe,
        pendingCalls,
        suspendedCalls: z.array(
          ToolCall.extend({
            parent: maybe,
            deadline: number,
            background: flag,
            child: maybe,
            progress: JsonValue.optional(),
          }),
        ),
        queued: z.array(
          Payload.extend({
            id: text,
            kind: z.enum(["turn", "steer", "diagnostics"]),
            at: number.optional(),
            cron: maybe,
            timeZone: maybe,
            job,
            toolCallId: maybe,
          }),
        ),

        paused: flag,
        prunings: z.array(z.object({ seq: number, id: maybe, beforeSeq: number.optional() })).optional(),
        unavailable: z.array(z.object({ seq: number, server: text, message: text })).optional(),
        title: maybe,
        forkedFrom: maybe,
        parent: maybe,
        stores,
        usage: Usage,
        cursor: text,
      }),
    ),
    EventPage: z.object({ events: z.array(AgentEvent), cursor: text, more: z.boolean() }) satisfies z.ZodType<
      Omit<EventPage, "events">
    >,
    ConversationList: describing<ConversationList>()(
      z.object({
        conversations: z.array(Conversation),
        before: maybe,
      }),
    ),
  };
}
