import type { FinishReason, ModelMessage, ProviderState, ToolSpec, Usage } from "../events/values.ts";

/** Settings of one request. Nothing is sent for a setting that is left out. */
export interface ModelSettings {
  temperature?: number;
  topP?: number;
  maxOutputTokens?: number;
  reasoningEffort?: "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | (string & {});
  toolChoice?: "auto" | "none" | "required" | { name: string };
  parallelToolCalls?: boolean;
  /** Extra request headers. */
  headers?: Record<string, string>;
  /** Extra fields of the request body, in the provider's own spelling. */
  body?: Record<string, unknown>;
}

/** One request. Messages and tools are never changed in place, so a model may cache by their identity. */
export interface ModelRequest {
  /** The instructions come first, as a system message. */
  messages: readonly ModelMessage[];
  tools: readonly ToolSpec[];
  /** Laid over the model's own settings. */
  settings: ModelSettings;
  /** The JSON Schema that the final reply is to match. */
  output?: Record<string, unknown>;
}

/** One streamed piece of a reply. The pieces, joined, are the reply. */
export type ModelDelta =
  | { kind: "text" | "reasoning"; content: string }
  /** `index` counts the reply's calls from 0, `name` is the name so far, and `content` continues the arguments. */
  | { kind: "toolCall"; index: number; name: string; content: string };

/** Where a model sends a reply as it arrives. */
export interface ReplySink {
  signal: AbortSignal;
  /** If this returns a promise, await it before the next call. If it throws, close the request and pass that on. */
  delta(delta: ModelDelta): void | Promise<void>;
  /** The provider's latest report for the whole request, as soon as it is known. It replaces the one before. */
  usage(usage: Usage): void;
}

/** What is known of a reply only at its end. */
export interface ReplyEnd {
  finishReason: FinishReason;
  providerState?: ProviderState;
}

/** How often and how patiently a failed request is made again. */
export interface RetryPolicy {
  /** Requests to this model in one step, the first included. */
  maxAttempts: number;
  /** The first wait. It doubles each time, with jitter. */
  baseDelayMs: number;
  /** The longest wait. A provider that asks for a longer one is not tried again. */
  maxDelayMs: number;
}

/** A language model. Implement it to add a provider that speaks neither OpenAI API. */
export interface Model {
  name: string;
  /** Names the provider's API in traces. */
  provider?: string;
  /** Tokens of input and output together. */
  contextWindow: number;
  settings?: ModelSettings;
  retry?: Partial<RetryPolicy>;
  /** Tried in order once this model has failed for good. */
  fallbacks?: readonly Model[];
  /** Makes one request, with no retry. Rejects with a `ModelError`, or with the signal's reason on an abort. */
  generate(request: ModelRequest, sink: ReplySink): Promise<ReplyEnd>;
}
