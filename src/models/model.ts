import { withDefaults } from "../common/limits.ts";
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
} from "../events/values.ts";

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
  }
}

/**
 * Asks the first model, and the next whenever one has failed for good. Every step starts again with the first.
 * The context window is the smallest of them all, so that whatever one was sent, the next can take.
 *
 * @example
 * const model = fallbackModel([
 *   responsesModel({ model: "gpt-5.5", apiKey: env.OPENAI_API_KEY, contextWindow: 272_000 }),
 *   chatCompletionsModel({ model: "openai/gpt-oss-120b", baseURL, apiKey, contextWindow: 128_000 }),
 * ]);
 */
export function fallbackModel(models: readonly Model[]): Model {
  const all = models.flatMap((model) => [model, ...(model.fallbacks ?? [])]);
  const [first, ...fallbacks] = all;
  if (!first) throw new TypeError("`fallbackModel` needs at least one model");

  const contextWindow = Math.min(...all.map((model) => model.contextWindow));
  const inputTokens = Math.min(...all.map((model) => model.contextWindow - (model.settings?.maxOutputTokens ?? 0)));
  const reservedTokens = contextWindow - inputTokens;
  return {
    name: first.name,
    provider: first.provider,
    contextWindow,
    ...traitsOf(first),
    // This only says how much of the window to keep free. Each model sends its own limit.
    settings: { ...first.settings, maxOutputTokens: reservedTokens > 0 ? reservedTokens : undefined },
    isOrigin: (origin) => first.isOrigin?.(origin) ?? false,
    opensFiles: first.opensFiles,
    takesResultFiles: first.takesResultFiles,
    fallbacks,
    generate: (request, sink) => first.generate(request, sink),
  };
}

const DEFAULT_RETRY: RetryPolicy = { maxAttempts: 4, baseDelayMs: 500, maxDelayMs: 60_000 };
/** Time-outs of one model in one step. Each takes minutes, and may be billed. */
const MAX_TIMEOUTS = 2;

/** The requests that one step may make: each model's retries, then the next fallback's. */
export class Attempts {
  /** The model to ask now. */
  model: Model;
  readonly #fallbacks: Model[];
  #failures = 0;
  #timeouts = 0;

  constructor(model: Model) {
    this.model = model;
    this.#fallbacks = [...(model.fallbacks ?? [])];
  }

  /** Moves on after a failure. Gives the milliseconds to wait first, or nothing when no attempt is left. */
  next(error: ModelError): number | undefined {
    const { maxAttempts, baseDelayMs, maxDelayMs } = withDefaults(DEFAULT_RETRY, this.model.retry);
    const backOffMs = Math.min(maxDelayMs, baseDelayMs * 2 ** this.#failures++) * (0.5 + Math.random() / 2);
    const delayMs = error.retryAfterMs ?? backOffMs;
    if (error.code === "provider_timeout") this.#timeouts++;
    const hasAttempts = this.#failures < maxAttempts && this.#timeouts < MAX_TIMEOUTS;
    if (error.retryable && hasAttempts && delayMs <= maxDelayMs) return delayMs;

    const fallback = this.#fallbacks.shift();
    if (!fallback) return undefined;
    this.model = fallback;
    this.#failures = this.#timeouts = 0;
    return 0;
  }
}
