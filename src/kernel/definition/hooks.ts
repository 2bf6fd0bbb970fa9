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

/** What holds for one pass of the loop. */
export interface StepOptions {
  maxStep: number;
  settings: ModelSettings;
}

/** One request to the model. Edits hold for this request only. */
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

/** A reply that a hook supplies. A call's `id` may be left out. */
export interface SuppliedMessage {
  content: string;
  toolCalls?: (Omit<ToolCall, "id"> & { id?: string })[];
  reasoning?: string;
}

/** The answer that let a call go on. */
export interface Approval {
  approved: boolean;
  by: string;
  comment?: string;
}

/** What someone sent for a call that waits. */
export type CallAnswer = Omit<AnswerInput, "id" | "body" | "progress">;

/** A request to a model that is about to be made. */
export interface PlannedRequest {
  requestId: string;
  kind: RequestKind;
  model: Pick<Model, "name" | "prices" | "contextWindow">;
  /** An estimate. */
  inputTokens: number;
  /** The most input that it can be billed for. With a file of unknown length, such as a new PDF, that is `contextWindow`. */
  maxInputTokens: number;
  maxOutputTokens: number | undefined;
  /** What the model may think on top of that, where it has a budget of its own for it. */
  thinkingTokens?: number;
  /** The conversation of the sub-agent that makes it, if one does. */
  child?: string;
}

/** A request that is over. `requestId` is the same if the hook runs again. */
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
  /** Validated. Empty for a call whose tool is unknown or whose arguments are not valid. */
  params: Record<string, unknown>;
  approval?: Approval;
}

interface OutcomePayload extends CallPayload {
  /** Missing if the model named a tool that there is not. */
  tool: Tool | undefined;
  result?: unknown;
  error?: string;
}

/** What each hook is given, besides `context`. */
export interface HookPayloads<Output = Json> {
  userMessage: { message: UserMessage };
  answer: { answer: CallAnswer; toolCall: ToolCall; by: User };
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
  /** There is no usage if the request was not made, or was turned away. */
  "after:request": Omit<UsedRequest, "usage"> & { usage: Usage | undefined };
  usage: UsedRequest;
  /** The conversation is empty by now, so `stores` has what they held. */
  erase: Pick<Extract<Effect, { kind: "onErase" }>, "reason" | "stores">;
}

/** What each hook may return. Returning nothing keeps the value, edits in place included. */
export interface HookResults {
  userMessage: Payload;
  answer: CallAnswer;
  "before:step": Partial<StepOptions>;
  "before:modelInvocation": Partial<ModelConfig> | { injectMessage: SuppliedMessage | string };
  modelInvocation: { content: string };
  aiMessage: SuppliedMessage;
  "after:modelInvocation": unknown;
  "before:toolCall": { params?: Record<string, unknown>; result?: unknown; error?: string; needsApproval?: boolean };
  /** `attachments` are those of the given ones that stay. */
  toolCall: { result?: unknown; error?: string; attachments?: Attachment[] };
  "after:toolCall": unknown;
  "after:step": unknown;
  turnEnd: unknown;
  /** The lowest `maxOutputTokens` that is given holds. After `waitMs`, the handlers are asked about the request again. */
  "before:request": { refuse?: string; waitMs?: number; maxOutputTokens?: number };
  "after:request": unknown;
  usage: unknown;
  erase: unknown;
}

/** The id of a lifecycle hook, as `agent.on` takes it. */
export type HookId = keyof HookPayloads;

/** A handler of the hook `Id`. */
export type Hook<Id extends HookId, Output = Json> = (
  payload: HookPayloads<Output>[Id] & { context: Context },
  // biome-ignore lint/suspicious/noConfusingVoidType: a handler with no return statement has the type `void`
) => MaybePromise<HookResults[Id] | void>;

/** An agent's handlers. */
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

  /** In order of registration. Each entry is one registration, also of a function that has several. */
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
};
