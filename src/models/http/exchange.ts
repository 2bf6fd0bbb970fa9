import type { EventSourceMessage } from "eventsource-parser";
import { abortable } from "../../common/async.ts";
import { isRecord } from "../../common/json.ts";
import { parseJson } from "../fields.ts";
import { type Model, ModelError, type ModelRequest, type ReplySink } from "../model.ts";
import {
  checkOptions,
  type Endpoint,
  mergeSettings,
  type ProviderOptions,
  post,
  resolveEndpoint,
} from "./connection.ts";
import { classify, StreamError, toDetail } from "./errors.ts";
import { BodyText, type ChunkReader, Frames, ReplyStream, type StreamEnd } from "./stream.ts";

const FIRST_TOKEN_TIMEOUT_MS = 300_000;
const NEXT_TOKEN_TIMEOUT_MS = 120_000;
/** The wait for usage after a whole reply, and for the body of an error. */
const TRAILER_TIMEOUT_MS = 5000;
/** The wait for the body's end after its last event. A body read to its end leaves the connection fit for reuse. */
const CLOSE_TIMEOUT_MS = 100;
const MAX_ERROR_CHARS = 64 * 1024;

/** One request to a provider, from the first byte sent to the last one read. */
class Exchange {
  readonly #options: ProviderOptions;
  readonly #endpoint: Endpoint;
  readonly #sink: ReplySink;
  readonly #reply: ReplyStream;
  readonly #reader: ChunkReader;
  readonly #connection = new AbortController();
  readonly #watchdog = new Watchdog(() => this.#close());
  #body: BodyText | undefined;

  constructor(options: ProviderOptions, endpoint: Endpoint, sink: ReplySink, reply: ReplyStream, reader: ChunkReader) {
    this.#options = options;
    this.#endpoint = endpoint;
    this.#sink = sink;
    this.#reply = reply;
    this.#reader = reader;
  }

  /** `write` makes the request's body, which can be megabytes and so is not kept while the reply streams. */
  async run(write: () => string): Promise<StreamEnd> {
    const { signal } = this.#sink;
    signal.throwIfAborted();
    const close = (): void => this.#close();
    signal.addEventListener("abort", close);
    try {
      this.#watchdog.allow(this.#patienceMs());
      await this.#readReply(await this.#open(write));
      const ending = this.#reader.end();
      await this.#deliver();
      signal.throwIfAborted();
      return ending;
    } catch (error) {
      this.#close();
      signal.throwIfAborted();
      if (!(error instanceof StreamError)) throw error;
      throw classify({ body: error.body, started: this.#reply.started }, this.#endpoint.secrets);
    } finally {
      this.#watchdog.stop();
      signal.removeEventListener("abort", close);
    }
  }

  #close(): void {
    this.#watchdog.stop();
    this.#connection.abort();
    this.#body?.cancel();
  }

  #patienceMs(): number {
    const { firstTokenTimeoutMs = FIRST_TOKEN_TIMEOUT_MS, nextTokenTimeoutMs = NEXT_TOKEN_TIMEOUT_MS } = this.#options;
    const { state, started } = this.#reply;
    if (state === "open") return started ? nextTokenTimeoutMs : firstTokenTimeoutMs;
    return Math.min(nextTokenTimeoutMs, state === "finished" ? TRAILER_TIMEOUT_MS : CLOSE_TIMEOUT_MS);
  }

  /** Sends the request, and gives the body of a successful response. */
  async #open(write: () => string): Promise<BodyText> {
    const request = write();
    const { signal } = this.#connection;
    let response: Response;
    try {
      response = await abortable(post(this.#endpoint, request, signal, this.#options.fetch), signal);
    } catch (error) {
      if (signal.aborted) throw this.#timedOut();
      throw this.#unavailable("The model provider could not be reached. If this lasts, check `baseURL`.", error, true);
    }
    this.#body = new BodyText(response);
    if (response.ok) return this.#body;

    this.#watchdog.allow(Math.min(this.#patienceMs(), TRAILER_TIMEOUT_MS));
    const text = await this.#body.start(MAX_ERROR_CHARS);
    throw classify({ body: parseJson(text) ?? text, response }, this.#endpoint.secrets);
  }

  async #readReply(body: BodyText): Promise<void> {
    const reply = this.#reply;
    const frames = new Frames();
    for (let ended = false; !ended; ) {
      const text = await body.next();
      ended = text === undefined;
      const { size, state } = reply;
      for (const event of text === undefined ? frames.end() : frames.feed(text)) {
        this.#readEvent(event, ended);
        const waiting = this.#deliver();
        if (waiting) await waiting;
      }
      if (reply.size !== size || reply.state !== state) this.#watchdog.allow(this.#patienceMs());
    }

    const stalled = this.#connection.signal.aborted;
    if (frames.unframed !== undefined && !stalled && !body.failure) this.#readWhole(frames.unframed);
    if (reply.state === "open") {
      throw stalled ? this.#timedOut() : this.#unavailable("The model's reply was cut off. Try again.", body.failure);
    }
    if (!reply.started && !reply.usage && !this.#reader.finished) throw this.#empty();
  }

  #readEvent({ event, data }: EventSourceMessage, isLast: boolean): void {
    if (this.#reply.state === "closed") return;
    if (data.startsWith("[DONE]")) {
      this.#reply.state = "closed";
      return;
    }
    const chunk = data ? parseJson(data) : undefined;
    if (isRecord(chunk)) this.#reader.read(chunk);
    if (event === "error" || (Array.isArray(chunk) && isRecord(chunk[0]) && chunk[0].error)) {
      throw new StreamError(chunk ?? data);
    }
    // Words such as `ping` are harmless, but to skip a broken chunk would lose part of the reply unnoticed.
    if (chunk === undefined && data.startsWith("{") && !isLast) {
      throw this.#unavailable("The model provider sent a broken reply. Try again.", data);
    }
  }

  /** Reads a 200 that held no events: a reply that was not streamed, an error, or something else altogether. */
  #readWhole(text: string): void {
    if (/^\s*(?::|$)/.test(text)) throw this.#empty();
    const body = parseJson(text);
    if (isRecord(body)) this.#reader.read(body);
    if (this.#reply.started || this.#reply.state !== "open") this.#reply.state = "closed";
    else if (body !== undefined) throw new StreamError(body);
    else throw this.#unavailable("The model provider's answer is not a model's reply. Check `baseURL`.", text, true);
  }

  /** Hands the pending deltas to the sink. There is a promise only if the sink made one. */
  #deliver(): Promise<void> | undefined {
    for (let delta = this.#reply.pending.shift(); delta; delta = this.#reply.pending.shift()) {
      if (this.#connection.signal.aborted) this.#sink.signal.throwIfAborted();
      const waiting = this.#sink.delta(delta);
      if (!waiting) continue;
      this.#watchdog.pause();
      return waiting.then(() => this.#deliver());
    }
    return undefined;
  }

  #timedOut(): ModelError {
    const what = this.#reply.started ? "stalled in the middle of its reply" : "did not start its reply";
    const message = `The model ${what} (nothing for ${this.#patienceMs()} ms). Try again.`;
    return new ModelError("provider_timeout", message, { retryable: true });
  }

  #empty(): ModelError {
    return this.#unavailable("The model provider sent nothing. Some do that when `contextWindow` is set too high.");
  }

  #unavailable(message: string, cause?: unknown, refused = false): ModelError {
    const words = cause instanceof Error && cause.cause ? `${cause}: ${cause.cause}` : cause && String(cause);
    const detail = typeof words === "string" ? toDetail(words, this.#endpoint.secrets) : undefined;
    return new ModelError("provider_unavailable", message, { retryable: true, detail, refused });
  }
}

/** Looking this often costs less than setting the timer again whenever the deadline comes nearer. */
const MAX_WAIT_MS = 5000;

/** A deadline that is cheap to put off: its one timer looks at the clock when it fires, and is rarely set again. */
class Watchdog {
  readonly #onExpiry: () => void;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #firesAt = Number.POSITIVE_INFINITY;
  #deadline = Number.POSITIVE_INFINITY;
  #stopped = false;

  constructor(onExpiry: () => void) {
    this.#onExpiry = onExpiry;
  }

  /** Moves the deadline to `timeoutMs` from now. */
  allow(timeoutMs: number): void {
    this.#deadline = Date.now() + timeoutMs;
    if (this.#deadline < this.#firesAt) this.#arm();
  }

  /** Lifts the deadline until the next `allow`. */
  pause(): void {
    this.#deadline = Number.POSITIVE_INFINITY;
  }

  stop(): void {
    this.#stopped = true;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
  }

  #arm(): void {
    if (this.#stopped) return;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    const now = Date.now();
    this.#firesAt = Math.min(this.#deadline, now + MAX_WAIT_MS);
    const check = (): void => (Date.now() < this.#deadline ? this.#arm() : this.#onExpiry());
    this.#timer = setTimeout(check, this.#firesAt - now);
  }
}

/** What tells one HTTP API from another. The request's settings already include the model's own. */
interface Api<Options> {
  path: string;
  /** The request's body. `origin` is whose reasoning state may go into it, and is absent when none may. */
  body(request: ModelRequest, options: Options, origin: string | undefined): string;
  reader(reply: ReplyStream, request: ModelRequest): ChunkReader;
}

/** A model that speaks `api`. It does no work until the first request, since an object builds it on every wake. */
export function providerModel<Options extends ProviderOptions>(options: Options, api: Api<Options>): Model {
  checkOptions(options);
  const name = options.model.trim();
  return {
    name,
    provider: "openai",
    contextWindow: options.contextWindow,
    settings: options.settings,
    retry: options.retry,
    async generate(given, sink) {
      const request = { ...given, settings: mergeSettings(options.settings, given.settings) };
      const endpoint = resolveEndpoint(options, api.path, request.settings.headers);
      const origin = options.providerState === false ? undefined : endpoint.origin;
      const reply = new ReplyStream(name, sink);
      const exchange = new Exchange(options, endpoint, sink, reply, api.reader(reply, request));

      const { finishReason, data, quoted } = await exchange.run(() => api.body(request, options, origin));
      if (!origin || !data) return { finishReason };
      return { finishReason, providerState: { origin, data, ...(quoted ? { quoted } : {}) } };
    },
  };
}
