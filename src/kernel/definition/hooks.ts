import type { MaybePromise } from "../../common/async.ts";
import type { Json } from "../../common/json.ts";
import type { Model, ModelDelta, ModelSettings } from "../../models/model.ts";
import type { Effect, RequestKind } from "../events/effects.ts";
import type { AnswerInput } from "../events/inputs.ts";
import type { Registration } from "../events/target.ts";
import type {
  Attachment,
  FinishReason,
  ModelMessage,
  Payload,
  ToolCall,
  ToolSpec,
  Usage,
  User,
} from "../events/values.ts";
import type { TurnResult } from "../log/result.ts";
import type { Context, UserMessage } from "./context.ts";
import type { Tool } from "./tool.ts";

/** The options for one step, which `onBeforeStep` can change. */
export interface StepOptions {
  maxStep: number;
  settings: ModelSettings;
}

/** The contents of one model request. Changes that a hook makes apply to this request only. */
export interface ModelConfig {
  /** The instructions come first, as a system message. */
  messages: ModelMessage[];
  tools: ToolSpec[];
  settings: ModelSettings;
}

/** The model's whole reply. */
export interface AiMessage {
  content: string;
  toolCalls: ToolCall[];
  reasoning?: string;
}

/** A reply that a hook supplies in place of the model's. A call's `id` may be left out. */
export interface SuppliedMessage {
  content: string;
  toolCalls?: (Omit<ToolCall, "id"> & { id?: string })[];
  reasoning?: string;
}

/** A person's answer to a call that needed approval. `by` is that person's user id. */
export interface Approval {
  approved: boolean;
  by: string;
  comment?: string;
}

/** An answer to a waiting call, as `onAnswer` receives it. */
export type CallAnswer = Omit<AnswerInput, "id" | "body" | "progress">;

/** A model request that is about to be made, as `onBeforeRequest` receives it. */
export interface PlannedRequest {
  requestId: string;
  kind: RequestKind;
  model: Pick<Model, "name" | "prices" | "contextWindow">;
  /** An estimate of the request's input. */
  inputTokens: number;
  /**
   * The most input tokens that the request can be billed for. If the request has a file whose token count is unknown,
   * such as a new PDF, this is the model's `contextWindow`.
   */
  maxInputTokens: number;
  maxOutputTokens: number | undefined;
  /** Reasoning tokens that the model may use on top of `maxOutputTokens`, if it has a separate budget for them. */
  thinkingTokens?: number;
  /** The sub-agent's conversation id, if a sub-agent makes the request. */
  child?: string;
}

/** A finished model request, as `onUsage` receives it. `requestId` is the same if the hook runs again. */
export interface UsedRequest extends Pick<PlannedRequest, "requestId" | "kind" | "child"> {
  usage: Usage;
}

export interface ReplyPayload {
  message: AiMessage;
  finishReason: FinishReason;
  usage: Usage;
}

export interface CallPayload {
  toolCall: ToolCall;
  /** The validated arguments. They are empty if the tool is unknown or the arguments are invalid. */
  params: Record<string, unknown>;
  approval?: Approval;
}

interface OutcomePayload extends CallPayload {
  /** `undefined` if the model called a tool that does not exist. */
  tool: Tool | undefined;
  result?: unknown;
  error?: string;
}

/** The payload that each hook receives, besides `context`. */
export interface HookPayloads<Output = Json> {
  userMessage: { message: UserMessage };
  answer: {
    answer: CallAnswer;
    toolCall: ToolCall;
    /** What the call waits for: an approval, a dynamic tool's result, or the answer to `context.ask`. */
    kind: "approval" | "dynamic" | "question";
    by: User;
  };
  "before:step": { step: number; options: StepOptions };
  "before:modelInvocation": { readonly config: ModelConfig };
  modelInvocation: { delta: ModelDelta };
  aiMessage: ReplyPayload;
  "after:modelInvocation": ReplyPayload;
  "before:toolCall": CallPayload & { tool: Tool; result?: unknown };
  toolCall: OutcomePayload & { attachments: Attachment[] };
  "after:toolCall": OutcomePayload;
  "after:step": { step: number; newMessages: ModelMessage[]; usage: Usage };
  turnEnd: { result: TurnResult<Output> };
  "before:request": PlannedRequest;
  /** `usage` is `undefined` if the request was never made, or if the provider rejected it. */
  "after:request": Omit<UsedRequest, "usage"> & { usage: Usage | undefined };
  usage: UsedRequest;
  /** The conversation has already been erased, so `stores` carries the values that its stores held. */
  erase: Pick<Extract<Effect, { kind: "onErase" }>, "reason" | "stores">;
  /** The hook is not told what was removed, because that is stored nowhere. */
  redact: Record<never, never>;
}

/** What each hook may return. A hook that returns nothing keeps the payload's value, with any changes made in place. */
export interface HookResults {
  userMessage: Payload;
  answer: CallAnswer;
  "before:step": Partial<StepOptions>;
  "before:modelInvocation": Partial<ModelConfig> | { injectMessage: SuppliedMessage | string };
  modelInvocation: { content: string };
  aiMessage: SuppliedMessage;
  "after:modelInvocation": unknown;
  "before:toolCall": { params?: Record<string, unknown>; result?: unknown; error?: string; needsApproval?: boolean };
  /** `attachments` lists which of the payload's attachments to keep. */
  toolCall: { result?: unknown; error?: string; attachments?: Attachment[] };
  "after:toolCall": unknown;
  "after:step": unknown;
  turnEnd: unknown;
  /**
   * If several handlers return `maxOutputTokens`, the lowest applies. With `waitMs`, the request is delayed for that
   * long and the handlers then run again.
   */
  "before:request": { refuse?: string; waitMs?: number; maxOutputTokens?: number };
  "after:request": unknown;
  usage: unknown;
  erase: unknown;
  redact: unknown;
}

/** The id of a lifecycle hook, as `agent.on` takes it. */
export type HookId = keyof HookPayloads;

/** A handler for the hook with the id `Id`. */
export type Hook<Id extends HookId, Output = Json> = (
  payload: HookPayloads<Output>[Id] & { context: Context },
  // biome-ignore lint/suspicious/noConfusingVoidType: a handler with no return statement has the type `void`
) => MaybePromise<HookResults[Id] | void>;

/** The hook handlers that are registered on an agent. */
export class Hooks {
  readonly #handlers: { [Id in HookId]?: Set<{ handler: Hook<Id> }> } = {};

  add<Id extends HookId>(id: Id, handler: Hook<Id>): Registration {
    const all: { [Key in Id]?: Set<{ handler: Hook<Key> }> } = this.#handlers;
    const entry = { handler };
    all[id] ??= new Set();
    all[id].add(entry);
    return { remove: () => void all[id]?.delete(entry) };
  }

  clear(id: HookId): void {
    this.#handlers[id]?.clear();
  }

  /** The hook's handlers, in order of registration. A function that was registered twice has two entries. */
  of<Id extends HookId>(id: Id): ReadonlySet<{ handler: Hook<Id> }> | undefined {
    return this.#handlers[id];
  }

  has(id: HookId, except?: ReadonlySet<unknown>): boolean {
    for (const entry of this.#handlers[id] ?? []) if (!except?.has(entry)) return true;
    return false;
  }
}

/** The method of `Agent` that registers each hook. */
export const HOOK_METHODS: Record<HookId, string> = {
  userMessage: "onUserMessage",
  answer: "onAnswer",
  "before:step": "onBeforeStep",
  "before:modelInvocation": "onBeforeModelInvocation",
  modelInvocation: "onModelInvocation",
  aiMessage: "onAiMessage",
  "after:modelInvocation": "onAfterModelInvocation",
  "before:toolCall": "onBeforeToolCall",
  toolCall: "onToolCall",
  "after:toolCall": "onAfterToolCall",
  "after:step": "onAfterStep",
  turnEnd: "onTurnEnd",
  "before:request": "onBeforeRequest",
  "after:request": "onAfterRequest",
  usage: "onUsage",
  erase: "onErase",
  redact: "onRedact",
};
