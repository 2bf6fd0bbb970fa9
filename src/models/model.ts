import type {
  Attachment,
  FinishReason,
  ModelMessage,
  ProviderCall,
  ProviderState,
  Source,
  StoredPart,
  ToolSpec,
  Usage,
} from "../kernel/events/values.ts";

/** The settings of one request. A setting that is left out is not sent to the provider. */
export interface ModelSettings {
  temperature?: number;
  topP?: number;
  /** The token limit for one reply, including reasoning. This much of the context window is kept free. */
  maxOutputTokens?: number;
  reasoningEffort?: "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | (string & {});
  /** Whether the model may, must not or must call a tool, or which one it must call. */
  toolChoice?: "auto" | "none" | "required" | { name: string };
  parallelToolCalls?: boolean;
  /** Extra request headers. */
  headers?: Record<string, string>;
  /** Extra fields for the request body, named as the provider's API names them. */
  body?: Record<string, unknown>;
}

/** One request to a model. Messages and tools are never mutated, so a model may cache by their identity. */
export interface ModelRequest {
  /** The instructions come first, as a system message. */
  messages: readonly ModelMessage[];
  tools: readonly ToolSpec[];
  /** These override the model's own settings. */
  settings: ModelSettings;
  /** The JSON Schema that the final reply must match. */
  output?: Record<string, unknown>;
  /**
   * A key for the provider's prompt cache, the same for all of a conversation's requests. It is a hash, so it reveals
   * no ids.
   */
  cacheKey?: string;
  /** Opens an attachment that is a stored file. */
  openFile?(attachment: Attachment): Promise<ReadableStream<Uint8Array>>;
  /** Set when `settings.maxOutputTokens` came from `onBeforeRequest`, and so may be more than the model accepts. */
  isLimitImposed?: boolean;
  /** The names, from the model's `addedFields`, of the fields that must be left out of this request. */
  withoutFields?: readonly string[];
}

/** One streamed piece of a reply. Concatenating the deltas gives the whole reply. */
export type ModelDelta = {
  /** The `id` of the delta's part in `ReplyEnd.parts`. Without it, a delta of a different kind starts a new part. */
  part?: number;
} & (
  | { kind: "text" | "reasoning"; content: string }
  /** `index` counts the reply's calls from 0, `name` is the name so far, and `content` continues the arguments. */
  | { kind: "toolCall"; index: number; name: string; content: string }
);

/** Receives a reply from a model as it streams. */
export interface ReplySink {
  /** Aborts on a cancel or a timeout. The model should then close its request. */
  signal: AbortSignal;
  /**
   * Receives the next delta. If this returns a promise, await it before sending another. If it throws, close the
   * request and rethrow the error.
   */
  delta(delta: ModelDelta): void | Promise<void>;
  /**
   * Receives the provider's usage for the whole request. Call it as soon as that is known. Each call replaces the last.
   */
  usage(usage: Usage): void;
  /** Resets the timeout during work that produces no delta, such as hidden reasoning. */
  progress?(): void;
}

/** Moves `deltas` into the sink, in order. Returns a promise only if the sink returned one. */
export function deliver(deltas: ModelDelta[], sink: Pick<ReplySink, "delta">): Promise<void> | undefined {
  for (let delta = deltas.shift(); delta; delta = deltas.shift()) {
    const waiting = sink.delta(delta);
    if (waiting) return waiting.then(() => deliver(deltas, sink));
  }
  return undefined;
}

/** What `generate` returns: the details of a reply that are known only when it ends. */
export interface ReplyEnd {
  finishReason: FinishReason;
  /**
   * Opaque data to send back with this reply. Its `origin` also decides which model gets the fields of `parts` back.
   */
  providerState?: ProviderState;
  /**
   * All the reply's parts in order, if the model has fields to keep for them. A part that no delta named has no text.
   */
  parts?: (Omit<StoredPart, "chars"> & { id: number })[];
  sources?: Source[];
  /**
   * Calls that the provider ran itself, for clients to show. What must be sent back to the provider goes in `parts`.
   */
  providerCalls?: ProviderCall[];
}

/** How long a model may be silent. Time spent in hooks is not counted. */
export interface Timeouts {
  /** The longest wait for a reply's first delta. Default: 300,000. */
  firstTokenTimeoutMs?: number;
  /** The longest wait for each later delta. Default: 120,000. */
  nextTokenTimeoutMs?: number;
}

/** How many times a failed request is retried, and with what delays. */
export interface RetryPolicy {
  /** The number of requests to this model in one step, including the first. */
  maxAttempts: number;
  /** The delay before the first retry. It doubles with each retry, with jitter. */
  baseDelayMs: number;
  /** The longest delay. If the provider asks for a longer one, the request is not retried on this model. */
  maxDelayMs: number;
}

/** Options of the built-in models, which a custom model can also have as fields. */
export interface Traits extends Timeouts {
  /** The model's default settings. A request's settings override them. */
  settings?: ModelSettings;
  /** Default: 4 attempts, with delays from 500 ms up to a minute. */
  retry?: Partial<RetryPolicy>;
  /**
   * By default, a reply that begins with `<think>` is treated as reasoning up to `</think>`. Use `implied` for a server
   * whose chat template writes the opening tag itself, and `ignored` to leave the tags in the text.
   */
  thinkTag?: "implied" | "ignored";
  /**
   * The media types that the model reads besides text, such as `["image/*", "application/pdf"]`. A stored file of any
   * other type is converted or named, and is not sent. Default: JPEG, PNG, GIF, WebP, PDF, audio and video.
   */
  fileTypes?: readonly string[];
  /** Dollars per million tokens. They are used to compute `usage.cost` if the provider does not report it. */
  prices?: { input: number; output: number; cachedInput?: number; cacheWrite?: number };
}

/** Copies only the `Traits` fields, which leaves out options such as the API key. */
export function traitsOf(source: Traits & { attachments?: boolean }): Traits {
  const { settings, retry, thinkTag, prices, firstTokenTimeoutMs, nextTokenTimeoutMs } = source;
  const fileTypes = source.attachments === false ? [] : source.fileTypes;
  return { settings, retry, thinkTag, fileTypes, prices, firstTokenTimeoutMs, nextTokenTimeoutMs };
}

/**
 * A language model. Implement it to add a provider that speaks neither OpenAI API and has no AI SDK package.
 *
 * @example
 * const model: Model = {
 *   name: "echo",
 *   contextWindow: 32_000,
 *   async generate({ messages }, sink) {
 *     await sink.delta({ kind: "text", content: messages.at(-1)?.content ?? "" });
 *     return { finishReason: "stop" };
 *   },
 * };
 */
export interface Model extends Traits {
  /** The model's name in events, usage and traces. */
  name: string;
  /** The name of the provider's API in traces. */
  provider?: string;
  /** The most tokens of input and output together. */
  contextWindow: number;
  /** Set it if the model reads stored files with `request.openFile`. Otherwise it receives them as `data:` URLs. */
  opensFiles?: boolean;
  /**
   * Set it if the model reads the `attachments` of tool results. Otherwise it receives them in a user message after the
   * results.
   */
  takesResultFiles?: boolean;
  /**
   * Whether this model produced the provider state that has this `origin`. Only then is the model sent a reply that has
   * no text, or allowed to continue a paused reply.
   */
  isOrigin?(origin: string): boolean;
  /** Models to try, in order, when this one has failed and has no retries left. */
  fallbacks?: readonly Model[];
  /**
   * The most output that a request can be billed for. Implement it if `maxOutputTokens` alone does not determine that.
   */
  outputOf?(settings: ModelSettings): BilledOutput;
  /**
   * The names of the optional fields that the model adds to this request by itself, such as `cache_control`. Fields that
   * are in `request.withoutFields` are not added, so they are not listed. It is called only after a request has failed.
   */
  addedFields?(request: ModelRequest): readonly string[];
  /** Makes one request, with no retry. Rejects with a `ModelError`, or with the signal's reason on an abort. */
  generate(request: ModelRequest, sink: ReplySink): Promise<ReplyEnd>;
}

/** The reason why a model request failed. */
export type ModelErrorCode =
  | "provider_auth"
  | "provider_quota"
  | "provider_rate_limit"
  | "provider_region"
  | "provider_rejected"
  | "provider_unavailable"
  | "provider_timeout"
  | "request_too_large"
  | "context_overflow";

/** Details of a `ModelError`. */
export interface ModelErrorOptions {
  /** The same request may succeed if it is sent again. */
  retryable?: boolean;
  /** How long the provider asked us to wait. */
  retryAfterMs?: number;
  /** The provider's own error text, with credentials removed. Only an admin sees it. */
  detail?: string;
  /** The request was rejected before any work was done, so it used no tokens. */
  refused?: boolean;
  /** The model's name, its URL or a setting is wrong, so changing the history would not help. */
  misconfigured?: boolean;
  /**
   * The provider itself reported the error, by an HTTP status or in its stream. It is false for a failed connection.
   */
  reported?: boolean;
  /** The error text mentions reasoning that was sent back, such as its signature. This is a hint, and not proof. */
  blamesReasoning?: boolean;
  /** The provider says that it is too busy, so the history is not the cause. */
  overloaded?: boolean;
  /**
   * The provider accepted the request, but its content filter withheld or cut off the reply. The cause is the content,
   * and not a field of the request.
   */
  filtered?: boolean;
}

/**
 * A failed model request. Clients see `code` and `message`, so put the provider's own text in `detail` instead.
 *
 * @example
 * throw new ModelError("provider_rate_limit", "Too many requests.", { retryable: true, refused: true });
 */
export class ModelError extends Error {
  override readonly name = "ModelError";
  readonly code: ModelErrorCode;
  readonly retryable: boolean;
  readonly retryAfterMs: number | undefined;
  readonly detail: string | undefined;
  readonly refused: boolean;
  readonly misconfigured: boolean;
  readonly reported: boolean;
  readonly blamesReasoning: boolean;
  readonly overloaded: boolean;
  readonly filtered: boolean;

  constructor(code: ModelErrorCode, message: string, options: ModelErrorOptions = {}) {
    super(message);
    this.code = code;
    this.retryable = options.retryable ?? false;
    this.retryAfterMs = options.retryAfterMs;
    this.detail = options.detail;
    this.refused = options.refused ?? false;
    this.misconfigured = options.misconfigured ?? false;
    this.reported = options.reported ?? false;
    this.blamesReasoning = options.blamesReasoning ?? false;
    this.overloaded = options.overloaded ?? false;
    this.filtered = options.filtered ?? false;
  }
}

/** The output limit that a request is sent with, and any thinking tokens that can be billed on top of that limit. */
export interface BilledOutput {
  maxOutputTokens: number | undefined;
  thinkingTokens?: number;
}

export function billedOutputOf(model: Model, settings: ModelSettings): BilledOutput {
  return model.outputOf?.(settings) ?? { maxOutputTokens: settings.maxOutputTokens ?? model.settings?.maxOutputTokens };
}
