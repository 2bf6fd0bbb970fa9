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

/** Settings of one request. Nothing is sent for a setting that is left out. */
export interface ModelSettings {
  temperature?: number;
  topP?: number;
  /** The limit for one reply, reasoning included. This much of the context window is kept free. */
  maxOutputTokens?: number;
  reasoningEffort?: "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | (string & {});
  /** Whether the model may, must not or must call a tool, or which one it must call. */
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
  /** The same for all the requests of a conversation, for a provider's cache. It is a hash, and names nobody. */
  cacheKey?: string;
  /** Gives the bytes of an attachment that is a stored file. */
  openFile?(attachment: Attachment): Promise<ReadableStream<Uint8Array>>;
  /** `settings.maxOutputTokens` is from `onBeforeRequest`, which does not know how much the model takes. */
  isLimitImposed?: boolean;
  /** Names from the model's `addedFields` that this request must go without. */
  withoutFields?: readonly string[];
}

/** One streamed piece of a reply. The pieces, joined, are the reply. */
export type ModelDelta = {
  /** The `id` of its part in `ReplyEnd.parts`. Without one, a part ends where a piece of another kind comes. */
  part?: number;
} & (
  | { kind: "text" | "reasoning"; content: string }
  /** `index` counts the reply's calls from 0, `name` is the name so far, and `content` continues the arguments. */
  | { kind: "toolCall"; index: number; name: string; content: string }
);

/** Where a model sends a reply as it arrives. */
export interface ReplySink {
  /** Aborts on a cancel or a time-out. Then close the request. */
  signal: AbortSignal;
  /** If this returns a promise, await it before the next call. If it throws, close the request and pass that on. */
  delta(delta: ModelDelta): void | Promise<void>;
  /** The provider's latest report for the whole request, as soon as it is known. It replaces the one before. */
  usage(usage: Usage): void;
  /** Puts off the time-out, for work that gives no delta, such as hidden reasoning. */
  progress?(): void;
}

/** Empties `deltas` into the sink, in order. There is a promise only if the sink made one. */
export function deliver(deltas: ModelDelta[], sink: Pick<ReplySink, "delta">): Promise<void> | undefined {
  for (let delta = deltas.shift(); delta; delta = deltas.shift()) {
    const waiting = sink.delta(delta);
    if (waiting) return waiting.then(() => deliver(deltas, sink));
  }
  return undefined;
}

/** What is known of a reply only at its end. */
export interface ReplyEnd {
  finishReason: FinishReason;
  /** Its `origin` also says who gets the fields of `parts` back. */
  providerState?: ProviderState;
  /** All the parts in order, from a model that has fields for them. One that no delta named has no words. */
  parts?: (Omit<StoredPart, "chars"> & { id: number })[];
  sources?: Source[];
  /** For clients. What goes back to the provider is in `parts`. */
  providerCalls?: ProviderCall[];
}

/** How long a model may be silent. Time spent in hooks is not counted. */
export interface Timeouts {
  /** The longest wait for a reply's first piece. Default: 300,000. */
  firstTokenTimeoutMs?: number;
  /** The longest wait for each later piece. Default: 120,000. */
  nextTokenTimeoutMs?: number;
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

/** What a built-in model takes as options, and a model of your own may have as fields. */
export interface Traits extends Timeouts {
  /** The model's own, which a request's are laid over. */
  settings?: ModelSettings;
  /** Default: 4 attempts, with waits from 500 ms up to a minute. */
  retry?: Partial<RetryPolicy>;
  /**
   * Text that begins with `<think>` is reasoning as far as `</think>`. `implied` is for a server whose template writes
   * the opening tag itself, and `ignored` leaves the tags in the text.
   */
  thinkTag?: "implied" | "ignored";
  /** Dollars for a million tokens. They give `usage.cost` where the provider does not. */
  prices?: { input: number; output: number; cachedInput?: number; cacheWrite?: number };
}

/** The traits alone, without such options as a key. */
export function traitsOf(source: Traits): Traits {
  const { settings, retry, thinkTag, prices, firstTokenTimeoutMs, nextTokenTimeoutMs } = source;
  return { settings, retry, thinkTag, prices, firstTokenTimeoutMs, nextTokenTimeoutMs };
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
  /** Names the model in events, usage and traces. */
  name: string;
  /** Names the provider's API in traces. */
  provider?: string;
  /** Tokens of input and output together. */
  contextWindow: number;
  /** It reads stored files with `openFile`. Any other model gets them as `data:` URLs. */
  opensFiles?: boolean;
  /** It reads the `attachments` of a tool's result. Any other model gets them in a user message after the results. */
  takesResultFiles?: boolean;
  /** Whether it made the state of this `origin`. Only then is it sent a reply with no words, or left to go on from a paused one. */
  isOrigin?(origin: string): boolean;
  /** Tried in order once this model has failed for good. */
  fallbacks?: readonly Model[];
  /** The output that a request can be billed for, if there is more to that than `maxOutputTokens` here or in `settings`. */
  outputOf?(settings: ModelSettings): BilledOutput;
  /**
   * The names of the optional fields that the model adds to this request by itself, such as `cache_control`. Fields that
   * are in `request.withoutFields` are not added, so they are not listed. It is called only after a request has failed.
   */
  addedFields?(request: ModelRequest): readonly string[];
  /** Makes one request, with no retry. Rejects with a `ModelError`, or with the signal's reason on an abort. */
  generate(request: ModelRequest, sink: ReplySink): Promise<ReplyEnd>;
}

/** Why a model request failed. */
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
  /** The same request may pass if it is made again. */
  retryable?: boolean;
  /** How long the provider asked us to wait. */
  retryAfterMs?: number;
  /** The provider's own words, with keys removed. Only an admin sees them. */
  detail?: string;
  /** The request was turned away before any work, so it used no tokens. */
  refused?: boolean;
  /** The model's name, its address or a setting is wrong, so no other history would fare better. */
  misconfigured?: boolean;
  /** The provider itself reported the error, by a status or in its stream. A failed connection is not that. */
  reported?: boolean;
  /** The provider's words point at reasoning that was sent back, such as its signature. It is a hint, not proof. */
  blamesReasoning?: boolean;
  /** The provider says that it is too busy, so the history is not the cause. */
  overloaded?: boolean;
  /** The provider took the request, and its filter withheld or cut off the reply. The cause is the content, not a field. */
  filtered?: boolean;
}

/**
 * A failed model request. Clients see `code` and `message`, so the message holds nothing that a provider said.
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

/** The limit that a request is sent with, and the tokens of thinking that may come on top of it. */
export interface BilledOutput {
  maxOutputTokens: number | undefined;
  thinkingTokens?: number;
}

export function billedOutputOf(model: Model, settings: ModelSettings): BilledOutput {
  return model.outputOf?.(settings) ?? { maxOutputTokens: settings.maxOutputTokens ?? model.settings?.maxOutputTokens };
}
