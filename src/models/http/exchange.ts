import type { EventSourceMessage } from "eventsource-parser";
import { abortable } from "../../common/async.ts";
import { isRecord } from "../../common/json.ts";
import { parseJson } from "../fields.ts";
import { FileError, hasStoredFile } from "../files.ts";
import { deliver, type Model, ModelError, type ModelRequest, type ReplyEnd } from "../model.ts";
import { toDetail } from "../redact.ts";
import { type TimedSink, withTimeouts } from "../timeouts.ts";
import { checkOptions, type Endpoint, mergeSettings, type ProviderOptions, resolveEndpoint } from "./connection.ts";
import { classify, StreamError } from "./errors.ts";
import { cacheAt } from "./hosts.ts";
import { post } from "./send.ts";
import { BodyText, type ChunkReader, Frames, ReplyStream, type StreamEnd } from "./stream.ts";
import { Upload } from "./upload.ts";

/** The wait for usage after a whole reply, and for the body of an error. */
const TRAILER_TIMEOUT_MS = 5000;
/** The wait for the body's end after its last event. A body read to its end leaves the connection fit for reuse. */
const CLOSE_TIMEOUT_MS = 100;
const MAX_ERROR_CHARS = 64 * 1024;

/** One request to a provider, from the first byte sent to the last one read. */
class Exchange {
  readonly #options: ProviderOptions;
  readonly #endpoint: Endpoint;
  readonly #sink: TimedSink;
  readonly #reply: ReplyStream;
  readonly #reader: ChunkReader;
  #body: BodyText | undefined;
  #upload: Upload | undefined;
  readonly #close = (): void => {
    this.#body?.cancel();
    this.#upload?.close();
  };

  constructor(options: ProviderOptions, endpoint: Endpoint, sink: TimedSink, reply: ReplyStream, reader: ChunkReader) {
    this.#options = options;
    this.#endpoint = endpoint;
    this.#sink = sink;
    this.#reply = reply;
    this.#reader = reader;
  }

  /** `write` makes the request's body, which can be megabytes and so is not kept while the reply streams. */
  async run(write: () => string, upload: Upload | undefined): Promise<StreamEnd & Pick<ReplyEnd, "sources">> {
    this.#upload = upload;
    const { signal } = this.#sink;
    signal.throwIfAborted();
    signal.addEventListener("abort", this.#close);
    try {
      await this.#readReply(await this.#open(write));
      const end = this.#reader.end();
      await deliver(this.#reply.pending, this.#sink);
      signal.throwIfAborted();
      const { sources } = this.#reply;
      return sources.length > 0 ? { ...end, sources } : end;
    } catch (error) {
      this.#close();
      // A model that wraps this one may go on to make another request with the same sink.
      this.#sink.progress();
      signal.throwIfAborted();
      if (!(error instanceof StreamError)) throw error;
      throw classify({ body: error.body, started: this.#reply.started }, this.#endpoint.secrets);
    } finally {
      upload?.close();
      signal.removeEventListener("abort", this.#close);
    }
  }

  /** Sends the request, and gives the body of a successful response. */
  async #open(write: () => string): Promise<BodyText> {
    const upload = this.#upload;
    const request = upload ? await upload.body(write()) : write();
    const { signal } = this.#sink;
    let response: Response;
    try {
      const sent = post(this.#options, this.#endpoint, request, signal);
      // A `fetch` may report a body that failed as a lost connection, or not at all.
      response = await abortable(upload ? abortable(sent, upload.signal) : sent, signal);
    } catch (error) {
      if (error instanceof FileError) throw error;
      throw this.#unavailable("The model provider could not be reached. If this lasts, check `baseURL`.", error, true);
    }
    this.#body = new BodyText(response);
    if (response.ok) return this.#body;

    this.#sink.linger(TRAILER_TIMEOUT_MS, this.#close);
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
        const waiting = deliver(reply.pending, this.#sink);
        if (waiting) await waiting;
      }
      if (reply.size === size && reply.state === state) continue;
      if (reply.state === "open") this.#sink.progress();
      else this.#sink.linger(reply.state === "finished" ? TRAILER_TIMEOUT_MS : CLOSE_TIMEOUT_MS, this.#close);
    }

    if (frames.unframed !== undefined && !body.failure) this.#readWhole(frames.unframed);
    if (reply.state === "open") throw this.#unavailable("The model's reply was cut off. Try again.", body.failure);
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

  #empty(): ModelError {
    return this.#unavailable("The model provider sent nothing. Some do that when `contextWindow` is set too high.");
  }

  #unavailable(message: string, cause?: unknown, refused = false): ModelError {
    const words = cause instanceof Error && cause.cause ? `${cause}: ${cause.cause}` : cause && String(cause);
    const detail = typeof words === "string" ? toDetail(words, this.#endpoint.secrets) : undefined;
    return new ModelError("provider_unavailable", message, { retryable: true, detail, refused });
  }
}

/** Who a body is written for. */
export interface Target {
  url: string;
  /** Whose reasoning state may go into it. It is absent when none may. */
  origin: string | undefined;
  cache: ProviderOptions["cache"];
}

/** What tells one HTTP API from another. The request's settings already include the model's own. */
interface Api<Options> {
  path: string;
  takesResultFiles: boolean;
  /** The request's body, with placeholders for stored files. */
  body(request: ModelRequest, options: Options, target: Target): string;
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
    firstTokenTimeoutMs: options.firstTokenTimeoutMs,
    nextTokenTimeoutMs: options.nextTokenTimeoutMs,
    thinkTag: options.thinkTag,
    prices: options.prices,
    isOrigin: (origin) =>
      options.providerState !== false &&
      origin === resolveEndpoint(options, api.path, options.settings?.headers).origin,
    opensFiles: true,
    takesResultFiles: api.takesResultFiles,
    async generate(given, sink) {
      const request = { ...given, settings: mergeSettings(options.settings, given.settings) };
      const endpoint = resolveEndpoint(options, api.path, request.settings.headers);
      const origin = options.providerState === false ? undefined : endpoint.origin;
      // A request outside a conversation has no key, and would only pay to write what nobody reads.
      const { cacheKey = "" } = request;
      const cache = cacheKey !== "" && (options.cache ?? cacheAt(endpoint.url, name));
      if (cache === "affinity") endpoint.headers["x-session-affinity"] ??= cacheKey;
      const { data, quoted, ...end } = await withTimeouts(options, sink, (timed) => {
        const reply = new ReplyStream(name, timed);
        const exchange = new Exchange(options, endpoint, timed, reply, api.reader(reply, request));
        const upload = request.messages.some(hasStoredFile) ? new Upload(request) : undefined;
        return exchange.run(() => api.body(request, options, { url: endpoint.url, origin, cache }), upload);
      });
      if (!origin || !(data || end.parts?.some((part) => part.data))) return end;
      return { ...end, providerState: { origin, ...(data ? { data } : {}), ...(quoted ? { quoted } : {}) } };
    },
  };
}
