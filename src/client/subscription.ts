import { createParser } from "eventsource-parser";
import type { AgentEvent } from "../kernel/events/schema.ts";
import type { PendingCall } from "../kernel/log/calls.ts";
import type { ConversationState } from "../kernel/log/pages.ts";
import { isHidden, watchVisibility } from "./browser.ts";
import { applyEvents, viewOf, without } from "./fold.ts";
import {
  backOff,
  ClientError,
  type ClientOptions,
  isRetryable,
  mayRenewToken,
  readJson,
  request,
  toClientError,
} from "./http.ts";
import { EMPTY_VIEW, hasMessage, type SendingMessage, type View } from "./view.ts";

interface Listener {
  onChange?(): void;
  onEvent?(event: AgentEvent): void;
}

const GONE = 410;

/** Keeps a view of one conversation up to date for as long as anyone listens. */
export class Subscription {
  view: View = EMPTY_VIEW;
  readonly #options: ClientOptions;
  readonly #path: string;
  readonly #listeners = new Set<Listener>();
  /** The ids in `sending` that the server has stored. They stay in `sending` until the stream has caught up. */
  readonly #stored = new Set<string>();
  /** Where the stream continues. It is unset until the conversation is loaded. */
  #cursor: string | undefined;
  /** A `Redacted` event for which the view still has to be reloaded. */
  #redaction: AgentEvent | undefined;
  /** A sign-in has begun whose link has not been read from the state yet. */
  #needsLinks = false;
  /** Aborts the stream and its retries. It is unset while nobody listens, or while the tab is hidden and idle. */
  #following: AbortController | undefined;
  #failures = 0;

  constructor(options: ClientOptions, path: string) {
    this.#options = options;
    this.#path = path;
  }

  listen(listener: Listener): () => void {
    if (this.#listeners.add(listener).size === 1) this.restart();
    return () => {
      if (this.#listeners.delete(listener) && this.#listeners.size === 0) this.restart();
    };
  }

  /** Drops the connection and, if anyone listens, opens another. */
  restart(): void {
    const isWanted = this.#listeners.size > 0;
    watchVisibility(this.#onVisibility, isWanted);
    this.#setConnected(isWanted);
  }

  /** Reconnects if the stream is down. Call it after a command succeeds, which shows that the server is reachable. */
  wake(): void {
    if (this.view.error || (!this.#following && this.#listeners.size > 0)) this.restart();
  }

  /** Shows `message` as being sent, until the view has it or `sent` rejects. */
  showSending(message: SendingMessage, sent: Promise<unknown>): void {
    const { id } = message;
    if (!hasMessage(this.view, id)) this.update({ sending: [...without(this.view.sending, id), message] });
    const drop = (): void => this.update({ sending: without(this.view.sending, id) });
    sent.then(() => (this.#following ? this.#stored.add(id) : drop()), drop);
  }

  update(change: Partial<View>, events: AgentEvent[] = []): void {
    this.view = { ...this.view, ...change };
    for (const event of events) this.#notify((listener) => listener.onEvent?.(event));
    this.#notify((listener) => listener.onChange?.());
  }

  #notify(call: (listener: Listener) => void): void {
    for (const listener of [...this.#listeners]) {
      try {
        if (this.#listeners.has(listener)) call(listener);
      } catch (error) {
        console.error(error);
      }
    }
  }

  #setConnected(isWanted: boolean): void {
    this.#following?.abort();
    this.#following = isWanted ? new AbortController() : undefined;
    this.#failures = 0;
    if (this.#following) void this.#follow(this.#following.signal);
    else this.#dropStored();
    this.update({ connection: isWanted ? "connecting" : "closed", error: undefined });
  }

  readonly #onVisibility = (): void => {
    if (isHidden()) this.#disconnectIfHidden();
    else if (!this.#following) this.restart();
  };

  /** Over HTTP/1.1, all of a browser's tabs share six connections to a host, so a hidden tab closes its idle stream. */
  #disconnectIfHidden(): void {
    const { loaded, status, sending, suspendedCalls } = this.view;
    const isBusy = sending.length > 0 || (status === "running" && suspendedCalls.every((call) => call.background));
    if (isHidden() && loaded && !isBusy && !this.#options.whileHidden) this.#setConnected(false);
  }

  /** Removes the stored messages from `sending`. A message that repeats an old id causes no event that would do so. */
  #dropStored(): void {
    const sending = this.view.sending.filter(({ id }) => !this.#stored.has(id));
    this.#stored.clear();
    if (sending.length < this.view.sending.length) this.update({ sending });
  }

  async #follow(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const error = await this.#attempt(signal).catch(toClientError);
      if (signal.aborted) return;
      if (!error) continue;
      if (error.status === GONE) {
        this.#cursor = this.#redaction = undefined;
        this.#replace(EMPTY_VIEW);
      } else if (isRetryable(error) || mayRenewToken(this.#options, error, this.#failures)) {
        this.update({ connection: "reconnecting", error });
      } else {
        this.update({ connection: "closed", error });
        return;
      }
      await backOff(this.#options, this.#failures++, signal, error.retryAfterMs);
    }
  }

  #replace(view: View, events?: AgentEvent[]): void {
    const sending = this.view.sending.filter(({ id }) => !hasMessage(view, id));
    this.view = view;
    this.update({ connection: "connecting", sending }, events);
  }

  /** Loads the conversation if necessary, and reads its stream. Returns an error, unless it stopped at a redaction. */
  async #attempt(signal: AbortSignal): Promise<ClientError | undefined> {
    const redaction = this.#redaction;
    if (this.#cursor === undefined || redaction) {
      const state = await request(this.#options, this.#path, { signal }, readJson<ConversationState>);
      signal.throwIfAborted();
      if (!state?.messages) throw new ClientError("bad_response", "The response is not a conversation. Check `url`.");
      const view = viewOf(state);
      // The stream continues from the redaction, so that listeners miss no event and a live reply is sent from its
      // start.
      this.#cursor = (redaction && this.#cursor?.replace(/^[\d.]+/, `${redaction.seq}`)) ?? state.cursor;
      this.#redaction = undefined;
      this.#replace(redaction ? { ...view, redactedSeq: redaction.seq } : view, redaction && [redaction]);
      this.#disconnectIfHidden();
    }
    const parts = { query: { after: this.#cursor }, headers: { Accept: "text/event-stream" }, signal };
    await request(this.#options, `${this.#path}/events`, parts, (response) => this.#read(response, signal));
    return this.#redaction ? undefined : new ClientError("network", "The stream ended.");
  }

  async #read({ body }: Response, signal: AbortSignal): Promise<void> {
    if (!body) return;
    this.update({ connection: "open", error: undefined });
    const events: AgentEvent[] = [];
    let cursor = this.#cursor;
    let comments = 0;
    const parser = createParser({
      onComment: () => comments++,
      onEvent: ({ id = cursor, data }) => {
        if (this.#redaction) return;
        const event: AgentEvent = JSON.parse(data);
        if (event.desc.type === "Redacted") this.#redaction = event;
        else events.push(event);
        this.#needsLinks ||= event.desc.type === "ToolCallPending" && event.desc.kind === "signIn";
        cursor = id;
      },
    });
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (;;) {
      const { done, value } = await reader.read();
      if (done || signal.aborted) return;
      parser.feed(value);
      // The events of one commit arrive together, and are shown together.
      if (events.length > 0) {
        this.#failures = 0;
        this.#cursor = cursor;
        // After a redaction, the view is ahead of the stream for a while.
        const unseen = events.filter(({ seq = Infinity }) => seq > this.view.seq);
        this.update(applyEvents(this.view, unseen), events.splice(0));
      }
      if (this.#redaction) return reader.cancel();
      if (this.#needsLinks) await this.#readLinks(signal);
      // Every stream opens with a comment. Any later one is a heartbeat: the stream works, and has caught up.
      if (comments < 2) continue;
      comments = 1;
      this.#failures = 0;
      this.#dropStored();
      this.#disconnectIfHidden();
    }
  }

  /** Adds each sign-in's `url` to the view. No event has it, because it is for one user. */
  async #readLinks(signal: AbortSignal): Promise<void> {
    const parts = { query: { limit: 1 }, signal };
    const state = await request(this.#options, this.#path, parts, readJson<ConversationState>);
    this.#needsLinks = false;
    const withLink = (id: string): PendingCall | undefined =>
      state.pendingCalls.find((call) => call.id === id && call.url);
    this.update({ pendingCalls: this.view.pendingCalls.map((call) => withLink(call.id) ?? call) });
  }
}
