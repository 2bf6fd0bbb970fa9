// The requests of one `useChat`, on the routes under /ai-sdk.

import { EventSourceParserStream } from "eventsource-parser/stream";
import { type Chat, createChat } from "../client/chat.ts";
import {
  ClientError,
  type ClientOptions,
  call,
  createId,
  headersOf,
  isRetryable,
  type RequestParts,
  segment,
} from "../client/http.ts";
import type { Attachment } from "../kernel/events/values.ts";
import { answerKey, answersOf, isAnswer, isAwaited, isFromPerson, type UiMessage, type UiPart } from "./ui-messages.ts";

/** The options of `turnlogTransport`: those of `createClient`, and `body`. */
export interface TransportOptions extends ClientOptions {
  /**
   * Sent with every request that starts a turn. A request's own `body` overrides its fields. The agent reads it as
   * `context.turn.body`.
   */
  body?: object | (() => object | Promise<object>);
}

export interface UiRequest {
  chatId: string;
  abortSignal?: AbortSignal;
  headers?: Record<string, string> | Headers;
  body?: object;
}

export interface UiSend extends UiRequest {
  trigger: string;
  messageId?: string;
  messages: UiMessage[];
}

export interface UiPage<Message> {
  messages: Message[];
  before?: string;
}

const ROOT = "/ai-sdk";
const SUBMIT = "submit-message";

export class UiSession {
  readonly options: TransportOptions;
  readonly chat: Chat;
  startedRequests = 0;
  openRequests = 0;
  /** The latest message, or reply with answers, until the server confirms that it has arrived. */
  unsent: { message: UiMessage; body?: object } | undefined;
  /** New messages that failed for a reason that may pass, by id and oldest first. They go out before the next message. */
  readonly backlog = new Map<string, () => Promise<RequestParts>>();
  /** The keys of the answers that have been posted, whether or not they arrived. */
  readonly postedAnswers = new Set<string>();
  /** A person's answers that the server has refused, by key. The hook takes these back, so that the page asks again. */
  readonly refusedAnswers = new Map<string, UiPart>();
  /** A person's answers that were given while a request was open, by key. That request's stream may erase them. */
  readonly lateAnswers = new Map<string, UiPart>();
  /** The turn that the latest message starts. */
  turn: string | undefined;
  /** The calls that the page has been asked to run. */
  readonly deliveredCalls = new Set<string>();
  /** Called when a request ends. The hook sets it, to resume a reply whose stream was cut. */
  onSettled: ((isComplete: boolean) => void) | undefined;
  /** Each send waits until the server has the one before, so that they arrive in order. */
  #previous: Promise<unknown> = Promise.resolve();
  /** The latest message's uploads, by `data:` URL. A message that is resent has to refer to the same stored files. */
  #uploads = new Map<string, Attachment>();
  /** `postedAnswers` at the start of the latest request. */
  #postedAtStart = new Set<string>();

  constructor(options: TransportOptions, id: string) {
    this.options = options;
    this.chat = createChat(options, id);
  }

  readPage<Message>(query: { before?: string; limit?: number }, signal?: AbortSignal): Promise<UiPage<Message>> {
    return call(this.options, segment(this.chat.id), { root: ROOT, query, signal });
  }

  async bodyWith(own?: object): Promise<object> {
    const { body } = this.options;
    return { ...(typeof body === "function" ? await body() : body), ...own };
  }

  send<Chunk>(request: UiSend): Promise<ReadableStream<Chunk> | null> {
    const { messages } = request;
    // An edit names its message. Every other request is about the last message.
    const named = request.trigger === SUBMIT && messages.find(({ id }) => id === request.messageId);
    const message = named || messages.at(-1);
    const isUsers = message?.role === "user";
    // `regenerate()` after a failed send repeats that send, so the message runs once even if the first request did
    // arrive.
    const repeated = isUsers && this.unsent?.message === message ? this.unsent : undefined;
    const { trigger, messageId } = repeated ? { trigger: SUBMIT, messageId: undefined } : request;
    const body = request.body ?? repeated?.body;
    const isNew = isUsers && trigger === SUBMIT && messageId === undefined;
    const unsent = message && (isNew || (!isUsers && trigger === SUBMIT)) ? { message, body } : undefined;
    // A new message's own id makes a repeat harmless. Any other request needs one.
    const requestId = isNew ? undefined : createId();
    this.unsent = unsent;
    this.turn = requestId ?? message?.id;

    // Answers that the page has given and not yet sent go with the next message.
    const reply = isNew ? messages.at(-2) : message;
    const answers = reply?.role === "assistant" ? this.#takeAnswers(reply) : undefined;
    const prepare = async (): Promise<RequestParts> => {
      const sent = answers && (!isUsers || answers.parts.length > 0) ? [answers] : [];
      if (isUsers) sent.push(await this.#withUploads(message, request));
      const own = { id: this.chat.id, trigger, messageId, messages: sent };
      return { method: "POST", body: { requestId, ...(await this.bodyWith(body)), ...own } };
    };
    const previous = this.#previous;
    let hasBegun = false;
    const opened = this.#stream<Chunk>("", request, async () => {
      await previous;
      if (isNew) await this.#sendBacklog(message.id, request);
      hasBegun = true;
      return prepare();
    });
    this.#previous = opened.then(
      () => {
        if (this.unsent === unsent) this.unsent = undefined;
      },
      (error: unknown) => {
        if (request.abortSignal?.aborted) return;
        if (isNew && !(hasBegun && isRefusal(error))) this.backlog.set(message.id, prepare);
        if (isUsers || !isRefusal(error) || !answers?.parts.every(isFromPerson)) return;
        for (const part of answers.parts) this.refusedAnswers.set(answerKey(part), part);
        if (this.unsent === unsent) this.unsent = undefined;
      },
    );
    return opened;
  }

  /** Call it with the newest message of each render. */
  noteLateAnswers(reply: UiMessage | undefined): void {
    if (!reply || this.openRequests === 0) return;
    for (const part of reply.parts)
      if (isAnswer(part) && isFromPerson(part) && !this.#postedAtStart.has(answerKey(part)))
        this.lateAnswers.set(answerKey(part), part);
  }

  /** The answers of a reply that a request should carry. It notes them as posted. */
  #takeAnswers(reply: UiMessage): UiMessage {
    const answers = answersOf(reply);
    // The server refuses all the answers if one conflicts with another tab's, so only the awaited ones are sent. If there are
    // none, the request is a repeat, whose response is the rest of the reply.
    const awaited = answers.parts.filter((part) => isAwaited(part, this.chat.getSnapshot().pendingCalls));
    if (awaited.length > 0) answers.parts = awaited;
    for (const key of answers.parts.map(answerKey)) {
      this.postedAnswers.add(key);
      this.lateAnswers.delete(key);
    }
    return answers;
  }

  /** Sends the messages of the backlog that the page still shows, except `ownId`. Their replies come with a reload. */
  async #sendBacklog(ownId: string, { messages, abortSignal: signal, headers }: UiSend): Promise<void> {
    this.backlog.delete(ownId);
    for (const [id, prepare] of this.backlog) {
      try {
        if (messages.some((message) => message.id === id)) {
          const parts = { ...(await prepare()), root: ROOT, signal, headers: plain(headers) };
          await call(this.options, "", parts, async ({ body }) => body?.cancel());
        }
        this.backlog.delete(id);
      } catch (error) {
        if (isRefusal(error)) this.backlog.delete(id);
        throw error;
      }
    }
  }

  resume<Chunk>(request: UiRequest): Promise<ReadableStream<Chunk> | null> {
    return this.#stream(`${segment(this.chat.id)}/stream`, request, async () => ({}));
  }

  async #withUploads(message: UiMessage, { abortSignal: signal, headers }: UiRequest): Promise<UiMessage> {
    const both = async (): Promise<Record<string, string>> => ({
      ...plain(await headersOf(this.options)),
      ...plain(headers),
    });
    const { upload } = createChat({ ...this.options, headers: both }, this.chat.id);
    const earlier = this.#uploads;
    this.#uploads = new Map();
    const stored = async (part: UiPart): Promise<UiPart> => {
      const { type, url = "", mediaType, filename: name } = part;
      if (type !== "file" || !/^(data|blob):/.test(url)) return part;
      const file =
        earlier.get(url) ??
        (await upload(new Blob([await (await fetch(url)).blob()], { type: mediaType }), { name, signal }));
      this.#uploads.set(url, file);
      return { ...part, url: file.url, mediaType: file.mediaType };
    };
    return { ...message, parts: await Promise.all(message.parts.map(stored)) };
  }

  /** Resolves when the response begins: with its stream of chunks, or with `null` if it has no body. */
  #stream<Chunk>(
    path: string,
    { abortSignal, headers }: UiRequest,
    prepare: () => Promise<RequestParts>,
  ): Promise<ReadableStream<Chunk> | null> {
    this.startedRequests++;
    this.openRequests++;
    this.#postedAtStart = new Set(this.postedAnswers);
    let isComplete = false;
    return new Promise((resolve, reject) => {
      const read = async ({ body }: Response): Promise<void> => {
        if (!body) return resolve(null);
        const { readable, writable } = new TransformStream<Chunk, Chunk>();
        resolve(readable);
        const writer = writable.getWriter();
        isComplete = await this.#relay(body, writer).catch(() => false);
        // The SDK ignores an abort, and treats a `TypeError` with this message as a connection to resume.
        const cut = this.onSettled
          ? new DOMException("The stream was cut.", "AbortError")
          : new TypeError("network error");
        await (isComplete ? writer.close() : writer.abort(cut)).catch(() => {});
      };
      const own = { root: ROOT, signal: abortSignal, headers: { ...plain(headers), Accept: "text/event-stream" } };
      prepare()
        .then((parts) => call(this.options, path, { ...parts, ...own }, read))
        .catch(reject)
        .finally(() => {
          this.openRequests--;
          this.onSettled?.(isComplete);
        });
    });
  }

  /** Copies the chunks to `writer`. Returns whether the stream was complete. */
  async #relay<Chunk>(body: ReadableStream, writer: WritableStreamDefaultWriter<Chunk>): Promise<boolean> {
    const frames = body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream()).getReader();
    for (let frame = await frames.read(); !frame.done; frame = await frames.read()) {
      if (frame.value.data === "[DONE]") return true;
      const chunk = JSON.parse(frame.value.data);
      if (chunk.type === "tool-input-available" && !chunk.providerExecuted) this.deliveredCalls.add(chunk.toolCallId);
      // A question is put again, under the same id, if its answer has failed a rule of the tool's own.
      if (chunk.toolMetadata?.kind === "question")
        for (const state of ["output-available", "output-error"])
          this.postedAnswers.delete(answerKey({ toolCallId: chunk.toolCallId, state }));
      await writer.write(chunk);
      if (chunk.type === "error") return true;
    }
    return false;
  }
}

function isRefusal(error: unknown): boolean {
  return error instanceof ClientError && !isRetryable(error);
}

function plain(headers: UiRequest["headers"]): Record<string, string> {
  return Object.fromEntries(new Headers(headers));
}
