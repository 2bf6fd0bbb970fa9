import * as z from "zod";
import {
  ErrorInfo,
  FinishReason,
  JsonValue,
  Payload,
  ProviderState,
  StoredPart,
  ToolCall,
  ToolSpec,
  Usage,
  User,
} from "./values.ts";

const Stop = z.object({ detail: z.string().optional() });
/** What `context.stop` was given. */
export type Stop = z.infer<typeof Stop>;

function desc<Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) {
  return z.object({ type: z.literal(type), ...shape });
}

/** What happened. `privacy.ts` says which types and fields only an admin sees. */
export const EventDesc = z.discriminatedUnion("type", [
  desc("ModelLoaded", { name: z.string() }),
  desc("SystemPromptSet", { prompt: z.string().nullable() }),
  desc("ToolAdded", { tool: ToolSpec }),
  desc("ToolRemoved", { name: z.string() }),

  desc("MessageQueued", {
    messageId: z.string(),
    kind: z.enum(["turn", "steer", "diagnostics"]),
    ...Payload.shape,
    at: z.number().optional(),
    user: User.optional(),
    digest: z.string().optional(),
    stop: Stop.optional(),
    byAdmin: z.boolean().optional(),
    scheduledBy: z.string().optional(),
  }),
  desc("MessageUnqueued", { messageId: z.string(), withdrawn: z.boolean().optional() }),
  desc("UserMessage", { ...Payload.shape, messageId: z.string().optional(), steered: z.boolean().optional() }),
  desc("Diagnostics", { content: z.string(), repair: z.boolean().optional(), loop: z.boolean().optional() }),
  desc("Cancelled", {}),

  desc("PreConversation", {
    trigger: z.enum(["message", "step", "answers", "regenerate"]),
    continues: z.string().optional(),
    user: User.optional(),
    digest: z.string().optional(),
  }),
  desc("PostConversation", {
    reason: z.enum(["completed", "stopped", "cancelled", "maxStep", "waiting"]),
    detail: z.string().optional(),
    output: JsonValue.optional(),
    usage: Usage,
  }),
  desc("Failed", { error: ErrorInfo, usage: Usage, cause: z.string().optional() }),

  desc("TokenCounted", { tokenCount: z.number(), budget: z.number().optional(), fixedTokens: z.number().optional() }),
  desc("Pruned", {
    id: z.string(),
    keptChars: z.number().optional(),
    rejected: z.boolean().optional(),
    part: z.enum(["text", "file", "reasoning"]).optional(),
    index: z.number().optional(),
    name: z.string().optional(),
    cause: z.string().optional(),
  }),
  desc("Summarized", { usage: Usage }),
  desc("ContextPruned", {
    originTokenCount: z.number(),
    prunedTokenCount: z.number(),
    beforeSeq: z.number().optional(),
    summary: z.string().optional(),
    usage: Usage.optional(),
  }),

  desc("AssistantMessageDelta", { content: z.string() }),
  desc("ReasoningDelta", { content: z.string() }),
  desc("ToolCallDelta", { content: z.string(), toolCallId: z.string(), name: z.string() }),
  desc("StepRetried", {
    attempt: z.number(),
    cause: z.string(),
    usage: Usage.optional(),
    retryAt: z.number().optional(),
    searching: z.boolean().optional(),
    suspects: z.array(z.string()).optional(),
    detail: z.string().optional(),
  }),
  desc("AssistantMessage", {
    content: z.string(),
    toolCalls: z.array(ToolCall),
    reasoning: z.string().optional(),
    finishReason: FinishReason,
    usage: Usage.optional(),
    providerState: ProviderState.optional(),
    parts: z.array(StoredPart).optional(),
  }),

  desc("PreToolCall", { toolCall: ToolCall }),
  desc("ToolProgress", { toolCallId: z.string(), data: JsonValue }),
  desc("PostToolCall", {
    toolCall: ToolCall,
    result: JsonValue.optional(),
    error: z.string().optional(),
    code: z.enum(["failed", "invalid_call", "timeout", "denied", "outcome_unknown", "not_run"]).optional(),
    rendered: z.string(),
    cut: z.boolean().optional(),
    cause: z.string().optional(),
  }),
  desc("ToolCallPending", {
    toolCall: ToolCall,
    kind: z.enum(["approval", "dynamic"]),
    whileWaiting: z.literal("queue").optional(),
  }),
  desc("ToolCallAnswered", {
    toolCallId: z.string(),
    approved: z.boolean().optional(),
    comment: z.string().optional(),
    params: JsonValue.optional(),
    result: JsonValue.optional(),
    error: z.string().optional(),
    by: z.string(),
    digest: z.string().optional(),
  }),

  desc("StoreChanged", {
    name: z.string(),
    value: JsonValue,
    public: z.boolean().optional(),
    by: z.string().optional(),
    previousSeq: z.number().optional(),
  }),
  desc("Rewound", { toSeq: z.number() }),

  // Bookkeeping, so that a restart finds in the log what user code has asked for and which hooks are still owed.
  desc("StopRequested", Stop.shape),
  desc("HookRan", { hook: z.enum(["after:toolCall", "after:step"]), toolCallId: z.string().optional() }),
  desc("TurnEndWatched", { retry: z.object({ maxAttempts: z.number(), delayMs: z.number() }).nullable() }),
  desc("TurnEndAttempted", { turnId: z.string(), attempt: z.number(), retryAt: z.number() }),
  desc("TurnEndSettled", { turnId: z.string(), delivered: z.boolean(), cause: z.string().optional() }),
]);
export type EventDesc = z.infer<typeof EventDesc>;

/** The description of one type of event, such as `Desc<"UserMessage">`. */
export type Desc<Type extends EventDesc["type"]> = Extract<EventDesc, { type: Type }>;

/**
 * One event, stored or live. The schema round-trips JSON.
 *
 * @example
 * const event = AgentEvent.parse(JSON.parse(frame.data));
 */
export const AgentEvent = z.object({
  /** Counts stored events from 1 and alone decides their order. Live events have none. */
  seq: z.number().optional(),
  id: z.string(),
  /** Epoch milliseconds. */
  created: z.number(),
  turn: z.string().optional(),
  desc: EventDesc,
});
export type AgentEvent = z.infer<typeof AgentEvent>;

/** An event of the log. */
export type StoredEvent = AgentEvent & { seq: number };
