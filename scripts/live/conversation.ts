// A conversation that records its requests. turnlog recovers from many rejections, which would hide them from a check.
import {
  Agent,
  type AgentOptions,
  type MessageLike,
  type Model,
  ModelError,
  type ModelRequest,
  type ModelSettings,
  type ReplySink,
  type TurnResult,
  type Usage,
} from "turnlog";

const MAX_STEPS = 3;
const TIMEOUT_MS = 60_000;

/** What all checks share. */
export interface Setup {
  model: Model;
  reasoningEffort: string | undefined;
  /** Each turn's usage is added to this list. */
  usages: Usage[];
}

/** One request to the provider. */
export interface Attempt {
  request: ModelRequest;
  hasReasoned: boolean;
  error?: ModelError;
}

export class CheckedConversation {
  readonly attempts: Attempt[] = [];
  /** A check lowers this to have the history pruned. */
  contextWindow: number;
  /** The size of the latest request, as turnlog counts it for pruning. */
  tokenCount = 0;
  readonly #setup: Setup;
  readonly #agent: Agent;

  constructor(setup: Setup, settings: ModelSettings, options: Pick<AgentOptions, "instructions" | "tools"> = {}) {
    this.#setup = setup;
    this.contextWindow = setup.model.contextWindow;
    const model = (): Model => ({
      ...setup.model,
      contextWindow: this.contextWindow,
      firstTokenTimeoutMs: TIMEOUT_MS,
      nextTokenTimeoutMs: TIMEOUT_MS,
      retry: { maxAttempts: 2 },
      generate: (request, sink) => this.#generate(request, sink),
    });
    this.#agent = new Agent({ ...options, model, maxStep: MAX_STEPS });
    this.#agent.onBeforeStep(() => ({ settings }));
    this.#agent.events.addListener(({ desc }) => {
      if (desc.type === "TokenCounted") this.tokenCount = desc.tokenCount;
    });
  }

  /** Runs a turn, and throws unless it completes with nothing rejected or left out. A passing fault may be retried. */
  async say(message: MessageLike | string): Promise<TurnResult> {
    const result = await this.#agent.userMessage(message);
    this.#setup.usages.push(result.usage);
    const errors = this.attempts.flatMap(({ error }) => error ?? []);
    const error = errors.find(({ retryable }) => !retryable) ?? (result.error && errors.at(-1));
    if (error) throw new Error(describe(error) + this.#recovery(result));
    if (result.reason !== "completed")
      throw new Error(`The turn ended as ${result.reason}. ${result.error?.message ?? result.detail ?? ""}`);
    if (result.removed?.length) throw new Error(`The reply was made without ${JSON.stringify(result.removed)}.`);
    if (result.finishReason === "length") throw new Error("The reply ran out of tokens. Raise MAX_OUTPUT_TOKENS.");
    return result;
  }

  /** What turnlog left out to get an answer after a rejection, which points at the cause. */
  #recovery({ reason, removed = [] }: TurnResult): string {
    const leftOut = [...(this.attempts.at(-1)?.request.withoutFields ?? []), ...removed.map(({ part }) => part)];
    return reason === "completed" && leftOut.length > 0 ? ` It passed without: ${leftOut.join(", ")}.` : "";
  }

  async #generate(request: ModelRequest, sink: ReplySink): ReturnType<Model["generate"]> {
    const attempt: Attempt = { request, hasReasoned: false };
    this.attempts.push(attempt);
    try {
      const end = await this.#setup.model.generate(request, {
        signal: sink.signal,
        progress: () => sink.progress?.(),
        delta(delta) {
          attempt.hasReasoned ||= delta.kind === "reasoning";
          return sink.delta(delta);
        },
        usage(usage) {
          attempt.hasReasoned ||= Boolean(usage.reasoningTokens);
          sink.usage(usage);
        },
      });
      // Hidden reasoning streams no text, but has a part.
      attempt.hasReasoned ||= end.parts?.some(({ kind }) => kind === "reasoning") ?? false;
      return end;
    } catch (error) {
      if (error instanceof ModelError) attempt.error = error;
      throw error;
    }
  }
}

export function describe({ code, message, detail }: ModelError): string {
  return `${code}: ${message}${detail ? ` The provider said: ${detail}` : ""}`;
}
