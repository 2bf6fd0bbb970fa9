import type { EventSourceMessage } from "eventsource-parser";
import { abortable } from "../../common/async.ts";
import { isRecord, parseJson } from "../../common/json.ts";
import { FileError } from "../files.ts";
import { ModelError } from "../model.ts";
import { toDetail } from "../redact.ts";
import { CLOSE_TIMEOUT_MS, CUT_OFF, type ReplyStream } from "../reply-stream.ts";
import type { TimedSink } from "../timeouts.ts";
import type { ChunkReader, StreamEnd } from "./chunks.ts";
import type { Endpoint, ProviderOptions } from "./connection.ts";
import { classify, type Sent, StreamError } from "./errors.ts";
import { BodyText, Frames } from "./response.ts";
import { post } from "./send.ts";
import type { SentTool } from "./tool-errors.ts";
import type { Upload } from "./upload.ts";

/** How long to wait for the usage after a complete reply, and for the body of an error response. */
const TRAILER_TIMEOUT_MS = 5000;
const MAX_ERROR_CHARS = 64 * 1024;

const UNREACHABLE = "The model provider could not be reached. If this lasts, check `baseURL`.";
const NOT_A_REPLY = "The model provider's answer is not a model's reply. Check `baseURL`.";

/** One request to a provider, from the first byte sent to the last one read. */
export class Exchange {
  readonly #options: ProviderOptions;
  readonly #endpoint: Endpoint;
  readonly #sink: TimedSink;
  readonly #reply: ReplyStream;
  readonly #reader: ChunkReader;
  #body: BodyText | undefined;
  #upload: Upload | undefined;
  #tools: readonly SentTool[] = [];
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

  /**
   * Sends the request and reads the reply. `write` is a function so that the body, which can be megabytes, is not kept
   * in memory while the reply streams.
   */
  async run(write: () => string, upload: Upload | undefined, tools: readonly SentTool[]): Promise<StreamEnd> {
    this.#tools = tools;
    this.#upload = upload;
    const { signal } = this.#sink;
    signal.throwIfAborted();
    signal.addEventListener("abort", this.#close);
    try {
      await this.#readReply(await this.#open(write));
      const end = this.#reader.end();
      await this.#reply.flush();
      signal.throwIfAborted();
      return end;
    } catch (error) {
      this.#close();
      // End any `linger`, because a model that wraps this one may make another request with the same sink.
      this.#sink.progress();
      signal.throwIfAborted();
      if (!(error instanceof StreamError)) throw error;
      throw classify({ body: error.body, started: this.#reply.started }, this.#sent);
    } finally {
      upload?.close();
      signal.removeEventListener("abort", this.#close);
    }
  }

  get #sent(): Sent {
    return { secrets: this.#endpoint.secrets, tools: this.#tools };
  }

  /** Sends the request, and returns the body of a successful response. */
  async #open(write: () => string): Promise<BodyText> {
    const upload = this.#upload;
    const body = upload ? await upload.body(write()) : write();
    const { signal } = this.#sink;
    let response: Response;
    try {
      const sent = post(this.#options, this.#endpoint, body, signal);
      // If reading a file fails, `fetch` may report a lost connection or nothing at all, so watch the upload's signal
      // too.
      response = await abortable(upload ? abortable(sent, upload.signal) : sent, signal);
    } catch (error) {
      if (error instanceof FileError) throw error;
      throw this.#unavailable(UNREACHABLE, error, { refused: true });
    }
    this.#body = new BodyText(response);
    if (response.ok) return this.#body;

    this.#sink.linger(TRAILER_TIMEOUT_MS, this.#close);
    const text = await this.#body.start(MAX_ERROR_CHARS);
    throw classify({ body: parseJson(text) ?? text, response }, this.#sent);
  }

  async #readReply(body: BodyText): Promise<void> {
    const reply = this.#reply;
    const frames = new Frames();
    for (let ended = false; !ended; ) {
      const text = await body.next();
      ended = text === undefined;
      const { chars, state } = reply;
      for (const event of text === undefined ? frames.end() : frames.feed(text)) {
        this.#readEvent(event, ended);
        const waiting = reply.flush();
        if (waiting) await waiting;
      }
      if (reply.chars === chars && reply.state === state) continue;
      if (reply.state === "open") this.#sink.progress();
      else this.#sink.linger(reply.state === "finished" ? TRAILER_TIMEOUT_MS : CLOSE_TIMEOUT_MS, this.#close);
    }

    if (frames.unframed !== undefined && !body.failure) this.#readWhole(frames.unframed);
    if (reply.state === "open") throw this.#unavailable(CUT_OFF, body.failure);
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
    // Data such as `ping` can be ignored, but skipping a broken JSON chunk would silently lose part of the reply.
    if (chunk === undefined && data.startsWith("{") && !isLast) {
      throw this.#unavailable("The model provider sent a broken reply. Try again.", data);
    }
  }

  /**
   * Reads a 200 response that had no events. It may be a reply that was not streamed, an error, or unrelated content.
   */
  #readWhole(text: string): void {
    const hasOnlyComments = /^\s*(?::|$)/.test(text);
    if (hasOnlyComments) throw this.#empty();
    const body = parseJson(text);
    if (isRecord(body)) this.#reader.read(body);
    if (this.#reply.started || this.#reply.state !== "open") this.#reply.state = "closed";
    else if (body !== undefined) throw new StreamError(body);
    else throw this.#unavailable(NOT_A_REPLY, text, { refused: true });
  }

  #empty(): ModelError {
    return this.#unavailable("The model provider sent nothing. Some do that when `contextWindow` is set too high.");
  }

  #unavailable(message: string, cause?: unknown, { refused = false } = {}): ModelError {
    const causeText = cause instanceof Error && cause.cause ? `${cause}: ${cause.cause}` : cause && String(cause);
    const detail = typeof causeText === "string" ? toDetail(causeText, this.#endpoint.secrets) : undefined;
    return new ModelError("provider_unavailable", message, { retryable: true, detail, refused });
  }
}
