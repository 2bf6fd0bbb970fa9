// `context.files()` has methods such as `find`, whose types are newer than the `lib` of most projects.
/// <reference lib="esnext.iterator" preserve="true" />

export { Agent, type Bundle } from "./agent/agent.ts";
export { type InputGuardrailOptions, inputGuardrail } from "./agent/bundles/input-guardrail.ts";
export { type OutputGuardrailOptions, outputGuardrail } from "./agent/bundles/output-guardrail.ts";
export { readBack } from "./agent/bundles/read-back.ts";
export { summarizeWith } from "./agent/bundles/summarize.ts";
export { titleWith } from "./agent/bundles/title.ts";
export { type TokenBudgetOptions, tokenBudget } from "./agent/bundles/token-budget.ts";
export type { FollowOptions } from "./agent/follow.ts";
export type { Report, Verbs } from "./agent/verbs.ts";
export { type ErrorCode, TurnlogError } from "./common/error.ts";
export type { Json } from "./common/json.ts";
export type { AgentLimits } from "./common/limits.ts";
export type { ForkInput } from "./features/fork/make-fork.ts";
export type { AppendedMessage } from "./features/import/input.ts";
export { type AgentToolOptions, agentTool } from "./features/sub-agents/tool.ts";
export type { CallContext, Context, Question, ToolContext, UserMessage } from "./kernel/definition/context.ts";
export type { AgentOptions, Dynamic, Summarize } from "./kernel/definition/definition.ts";
export type {
  AiMessage,
  Approval,
  CallAnswer,
  Hook,
  HookId,
  HookPayloads,
  HookResults,
  ModelConfig,
  PlannedRequest,
  StepOptions,
  SuppliedMessage,
  UsedRequest,
} from "./kernel/definition/hooks.ts";
export type { JsonSchema } from "./kernel/definition/schema.ts";
export { type Store, type StoreHandle, store } from "./kernel/definition/store.ts";
export {
  type Tool,
  ToolError,
  type ToolOptions,
  tool,
} from "./kernel/definition/tool.ts";
export { createEvent, isCancellation, isIncoming, isStarting, isStopping } from "./kernel/events/event.ts";
export type {
  AnswerInput,
  AnswersInput,
  CancelInput,
  EventsQuery,
  MessageInput,
  MessageLike,
  RegenerateInput,
  StateQuery,
  StepInput,
} from "./kernel/events/inputs.ts";
export { AgentEvent, type Desc, type EventDesc, type StoredEvent } from "./kernel/events/schema.ts";
export {
  AgentEventTarget,
  type AgentEventTargetOptions,
  ExternalEventQueue,
  type Registration,
} from "./kernel/events/target.ts";
export type {
  Attachment,
  FinishReason,
  ModelMessage,
  NewFile,
  ProviderCall,
  ProviderState,
  Source,
  ToolCall,
  ToolSpec,
  Usage,
  User,
} from "./kernel/events/values.ts";
export { isStored } from "./kernel/events/values.ts";
export type { PendingCall, RunningCall, SuspendedCall } from "./kernel/log/calls.ts";
export type { Ending, Message, QueuedMessage, Removal, Retry } from "./kernel/log/messages.ts";
export type { ConversationState, EventPage } from "./kernel/log/pages.ts";
export type { Change, PastRequest } from "./kernel/log/requests.ts";
export type { Receipt, TurnResult } from "./kernel/log/result.ts";
export type { Status } from "./kernel/log/state.ts";
export { fallbackModel } from "./models/attempts.ts";
export { type ChatCompletionsOptions, chatCompletionsModel } from "./models/chat-completions/model.ts";
export { FileError } from "./models/files.ts";
export type { Fetch, OpenAIClient, ProviderOptions } from "./models/http/connection.ts";
export type {
  Model,
  ModelDelta,
  ModelRequest,
  ModelSettings,
  ReplyEnd,
  ReplySink,
  RetryPolicy,
} from "./models/model.ts";
export { ModelError, type ModelErrorCode, type ModelErrorOptions } from "./models/model.ts";
export { partsOf, type ReplyPart } from "./models/reply.ts";
export { type Completion, complete } from "./models/request.ts";
export { type ResponsesOptions, responsesModel } from "./models/responses/model.ts";
export { type AgUiData, agUiData, agUiFacts } from "./protocols/ag-ui/client-data.ts";
