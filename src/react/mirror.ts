// Keeps the messages of a `useChat` equal to the server's. It reloads them when the client's view shows a change.

import { backOff, type ClientError, isRetryable, toClientError } from "../client/http.ts";
import { EMPTY_VIEW, type View } from "../client/view.ts";
import type { Json } from "../common/json.ts";
import { answerKey, answersOf, isAsking, isAwaited, type UiMessage, type UiPart, withNewest } from "./ui-messages.ts";
import type { UiPage, UiSession } from "./ui-session.ts";

/** The part of the result of `useChat` that the hook uses. */
export interface UiChat<Message extends UiMessage = UiMessage> {
  readonly id: string;
  messages: Message[];
  status: "submitted" | "streaming" | "ready" | "error";
  error: Error | undefined;
  setMessages(change: (messages: Message[]) => Message[]): void;
  sendMessage(): Promise<void>;
  regenerate(options?: { messageId?: string; body?: object }): Promise<void>;
  resumeStream(): Promise<void>;
  stop(): Promise<void>;
  clearError(): void;
}

interface Mirrored {
  /** The view without `reply`. `useChat` already renders each delta, and `reply` would cause a second render. */
  view: View;
  loaded: boolean;
  before?: string;
  /** Why the messages could not be read. */
  readError?: ClientError;
}

export const NOT_LOADED: Mirrored = { view: EMPTY_VIEW, loaded: false };

/** Enough for a message, its reply, and one earlier message that the page already has. */
const NEWEST_MESSAGES = 3;

export class Mirror<Message extends UiMessage> {
  readonly session: UiSession;
  /** The result of `useChat` in the latest render. */
  ui: UiChat<Message>;
  #state = NOT_LOADED;
  #onChange: (() => void) | undefined;
  #subscribed: AbortController | undefined;
  /**
   * The revision that the messages show. It is unset after the page makes a request, since that changes the messages.
   */
  #shownRevision: string | undefined;
  /** The revision that was last read from the server. The page's requests do not unset it. */
  #readRevision: string | undefined;
  /** The ids of the messages whose position came from the server. A message that the page added may be out of order. */
  readonly #placed = new Set<string>();
  /** The `seq` of the latest redaction at the time when the messages were last read. */
  #redactedSeq: number | undefined;
  /** The ids of the calls whose answers the latest request was refused for. */
  readonly #refusedCalls = new Set<string | undefined>();
  #isReading = false;
  #failures = 0;
  /** The request of a `retry` that has not been answered yet. */
  #retrying: Promise<unknown> | undefined;

  constructor(session: UiSession, ui: UiChat<Message>) {
    this.session = session;
    this.ui = ui;
  }

  readonly getSnapshot = (): Mirrored => this.#state;

  readonly subscribe = (onChange: () => void): (() => void) => {
    const { session } = this;
    const subscribed = new AbortController();
    this.#subscribed = subscribed;
    this.#onChange = onChange;
    this.#shownRevision = undefined;
    session.onSettled = (isComplete) => {
      this.#shownRevision = undefined;
      this.#refusedCalls.clear();
      this.#failures = isComplete ? 0 : this.#failures + 1;
      void this.#catchUp();
    };
    const unsubscribe = session.chat.subscribe(() => {
      const view = { ...session.chat.getSnapshot(), reply: undefined };
      const old: Record<string, unknown> = { ...this.#state.view };
      if (Object.entries(view).some(([key, value]) => old[key] !== value)) this.#set({ view });
      void this.#catchUp();
    });
    return () => {
      subscribed.abort();
      session.onSettled = this.#onChange = undefined;
      unsubscribe();
    };
  };

  readonly loadOlder = async (limit?: number): Promise<void> => {
    const { before } = this.#state;
    if (before === undefined) return;
    const { redactedSeq } = this.session.chat.getSnapshot();
    const page = await this.session.readPage<Message>({ before, limit });
    if (this.#state.before !== before || this.session.chat.getSnapshot().redactedSeq !== redactedSeq) return;
    this.ui.setMessages((shown) => [...page.messages, ...shown]);
    this.#set({ before: page.before });
  };

  readonly stop = async (): Promise<void> => {
    const { chat, unsent, openRequests, turn } = this.session;
    // Abort a message that is still being sent, including its uploads.
    if (unsent && openRequests > 0) await this.ui.stop();
    const { cancelled } = await chat.stop();
    if (cancelled.length === 0 && openRequests > 0 && turn !== undefined) await chat.withdraw(turn);
  };

  readonly retry = async (options?: { body?: object }): Promise<void> => {
    const { session, ui } = this;
    // A second call, as from a double click, does not start a second attempt.
    if (session.unsent && session.openRequests > 0) return;
    if (session.unsent) return session.unsent.message.role === "user" ? ui.regenerate(options) : ui.sendMessage();
    this.#retrying ??= this.#continueTurn(options?.body).finally(() => {
      this.#retrying = undefined;
    });
    await this.#retrying;
  };

  /**
   * Sends the page's answers that the server still waits for. `useChat` sends only when this page gives a step's last
   * answer, which never happens if that answer is given elsewhere.
   */
  sendAnswers(messages: Message[]): void {
    const { session, ui } = this;
    const reply = messages.at(-1);
    if (reply?.role !== "assistant" || session.openRequests > 0) return;
    const { pendingCalls } = session.chat.getSnapshot();
    const isDue = (part: UiPart): boolean =>
      isAwaited(part, pendingCalls) && !session.postedAnswers.has(answerKey(part));
    if (answersOf(reply).parts.some(isDue)) void ui.sendMessage();
  }

  /** Call it when the page leaves the conversation. An answer that was given just before is in no render's messages. */
  sendLastAnswers(): void {
    this.ui.setMessages((latest) => {
      setTimeout(() => this.sendAnswers(latest));
      return latest;
    });
  }

  async #continueTurn(own: object | undefined): Promise<void> {
    // The body can be any object, and the server gets its JSON form.
    const body: Record<string, Json> = JSON.parse(JSON.stringify(await this.session.bodyWith(own)));
    await this.session.chat.retry(Object.keys(body).length > 0 ? { body } : {});
  }

  #set(change: Partial<Mirrored>): void {
    this.#state = { ...this.#state, ...change };
    this.#onChange?.();
  }

  /**
   * Whether the messages need reloading. While the page has a request open, that stream updates them, so a reload
   * waits.
   */
  #isBehind(): boolean {
    const view = this.session.chat.getSnapshot();
    if (!view.loaded || view.error || this.#subscribed?.signal.aborted) return false;
    return !this.#state.loaded || (this.session.openRequests === 0 && revisionOf(view) !== this.#shownRevision);
  }

  async #catchUp(): Promise<void> {
    if (this.#isReading) return;
    this.#isReading = true;
    while (this.#isBehind()) {
      const signal = this.#subscribed?.signal;
      try {
        if (this.#failures > 0) await backOff(this.session.options, this.#failures - 1, signal);
        await this.#read(signal);
      } catch (thrown) {
        if (signal?.aborted) continue;
        const error = toClientError(thrown);
        this.#set({ readError: error });
        this.#failures++;
        if (!isRetryable(error)) break;
      }
    }
    this.#isReading = false;
  }

  async #read(signal: AbortSignal | undefined): Promise<void> {
    const { session } = this;
    const { startedRequests } = session;
    const { loaded } = this.#state;
    const view = session.chat.getSnapshot();
    // A redaction may have changed any message, so a new page then replaces all of them.
    if (view.redactedSeq !== this.#redactedSeq) this.#placed.clear();
    const joins = loaded && view.redactedSeq === this.#redactedSeq;
    let page = await session.readPage<Message>(joins ? { limit: NEWEST_MESSAGES } : {}, signal);
    if (joins && page.before !== undefined && this.#startOf(page, this.ui.messages) < 0)
      page = await session.readPage({}, signal);
    signal?.throwIfAborted();
    if (session.openRequests === 0 && session.startedRequests === startedRequests) return this.#show(page, view);
    if (loaded) return;
    // A message was sent before the history had come.
    this.ui.setMessages((shown) => [...page.messages.filter((message) => !has(shown, message)), ...shown]);
    this.#set({ loaded: true, before: page.before, readError: undefined });
  }

  /** The index of a page's first message among the messages that are shown, or -1 if the page does not overlap them. */
  #startOf({ messages: [first], before }: UiPage<Message>, shown: Message[]): number {
    return first && before !== undefined && this.#placed.has(first.id)
      ? shown.findIndex(({ id }) => id === first.id)
      : -1;
  }

  /** Shows `page`. `view` must be no newer than `page`. */
  #show(page: UiPage<Message>, view: View): void {
    const { session, ui } = this;
    const unsent = session.unsent?.message;
    if (unsent && (unsent.role === "user" ? has(page.messages, unsent) : view.pendingCalls.length === 0))
      session.unsent = undefined;
    for (const { id } of page.messages) session.backlog.delete(id);
    let { before } = page;
    ui.setMessages((shown) => {
      const start = this.#startOf(page, shown);
      if (start >= 0) before = this.#state.before;
      const isUnsent = (message: Message): boolean =>
        message === session.unsent?.message || session.backlog.has(message.id);
      const own = shown.filter((message) => isUnsent(message) && !has(page.messages, message));
      return [
        ...withNewest(shown, Math.max(start, 0), page.messages, session.refusedAnswers, session.lateAnswers.values()),
        ...own,
      ];
    });
    for (const [key, { toolCallId }] of session.refusedAnswers) {
      session.postedAnswers.delete(key);
      this.#refusedCalls.add(toolCallId);
    }
    session.refusedAnswers.clear();
    session.lateAnswers.clear();
    for (const { id } of page.messages) this.#placed.add(id);
    this.#redactedSeq = view.redactedSeq;
    const revision = revisionOf(view);
    const asksAgain = page.messages
      .at(-1)
      ?.parts.some((part) => isAsking(part) && this.#refusedCalls.has(part.toolCallId));
    // The conversation has changed since the failed request, so its error is out of date, unless a refused call still waits.
    if (revision !== this.#readRevision && !session.unsent && !view.failure && !asksAgain) ui.clearError();
    this.#shownRevision = this.#readRevision = revision;
    this.#set({ loaded: true, before, readError: undefined });

    // `useChat` runs a client-side tool only when the call arrives in a stream.
    const { pendingCalls } = view;
    // The server shows the calls inside a handler or a sub-agent only when no other call waits.
    const showsInner = pendingCalls.every(({ parent }) => parent);
    const isAsked =
      view.status === "waiting" &&
      pendingCalls.some(
        ({ id, kind, parent }) => kind === "dynamic" && (showsInner || !parent) && !session.deliveredCalls.has(id),
      );
    if (view.turn !== undefined || isAsked) void ui.resumeStream();
    else this.#failures = 0;
  }
}

function has(messages: UiMessage[], { id }: UiMessage): boolean {
  return messages.some((message) => message.id === id);
}

/** A key that changes whenever the messages of a `useChat` would. */
function revisionOf({ messages, endings, turn, waitingTurn, pendingCalls, redactedSeq }: View): string {
  const last = messages.at(-1);
  return JSON.stringify([
    last?.id,
    last?.seq,
    endings.at(-1)?.seq,
    turn,
    waitingTurn,
    pendingCalls.length,
    redactedSeq,
  ]);
}
