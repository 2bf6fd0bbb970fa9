import { createParser } from "eventsource-parser";
import type { AgentEvent } from "../events/schema.ts";
import type { ConversationState } from "../log/pages.ts";
import {
  backOff,
  ClientError,
  type ClientOptions,
  mayHeal,
  type RequestParts,
  readJson,
  request,
  toClientError,
} from "./http.ts";
import { applyEvent, EMPTY_VIEW, type View, viewOf } from "./view.ts";

interface Listener {
  onChange?(): void;
  onEvent?(event: AgentEvent): void;
}

/** A request under the conversation's path, within one attempt. */
type Get = (path: string, parts: RequestParts) => Promise<Response>;

const GONE = 410;

/** Keeps a view of one conversation up to date for as long as anyone listens. */
export class Subscription {
  view: View = EMPTY_VIEW;
  readonly #options: ClientOptions;
  readonly #path: string;
  readonly #listeners = new Set<Listener>();
  /** Nothing until the conversation is loaded. */
  #cursor: string | undefined;
  #run: AbortController | undefined;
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
    this.#run?.abort();
    this.#run = this.#listeners.size > 0 ? new AbortController() : undefined;
    this.#failures = 0;
    if (this.#run) void this.#follow(this.#run.signal);
    this.update({ connection: this.#run ? "connecting" : "closed", error: undefined });
  }

  update(change: Partial<View>, events: AgentEvent[] = []): void {
    this.view = { ...this.view, ...change };
    for (const event of events) this.#tell((listener) => listener.onEvent?.(event));
    this.#tell((listener) => listener.onChange?.());
  }

  #tell(call: (listener: Listener) => void): void {
    for (const listener of [...this.#listeners]) {
      try {
        if (this.#listeners.has(listener)) call(listener);
      } catch (error) {
        console.error(error);
      }
    }
  }

  async #follow(stopped: AbortSignal): Promise<void> {
    while (!stopped.aborted) {
      const error = await this.#attempt(stopped);
      if (stopped.aborted) return;
      if (error.status === GONE) {
        this.#cursor = undefined;
        this.view = EMPTY_VIEW;
        this.update({ connection: "connecting" });
      } else if (mayHeal(error)) {
        this.update({ connection: "reconnecting", error });
      } else {
        this.update({ connection: "closed", error });
        return;
      }
      await backOff(this.#options, this.#failures++, error, stopped);
    }
  }

  /** Follows until something goes wrong, and gives what did. */
  async #attempt(stopped: AbortSignal): Promise<ClientError> {
    const attempt = new AbortController();
    const abort = (): void => attempt.abort();
    const { silenceMs = 40_000 } = this.#options;
    let timer = setTimeout(abort, silenceMs);
    const heard = (): void => {
      clearTimeout(timer);
      timer = setTimeout(abort, silenceMs);
    };
    stopped.addEventListener("abort", abort);
    try {
      const { signal } = attempt;
      const get: Get = async (path, parts) => {
        const { body } = await request(this.#options, this.#path + path, { ...parts, signal });
        signal.throwIfAborted();
        // Every chunk counts as a sign of life, so a large page on a slow line is not taken for silence.
        const listening = new TransformStream({
          transform(chunk, controller) {
            heard();
            controller.enqueue(chunk);
          },
        });
        return new Response(body?.pipeThrough(listening));
      };
      if (this.#cursor === undefined) await this.#load(get, signal);
      await this.#stream(get, signal);
      return new ClientError("network", "The stream ended.");
    } catch (error) {
      return toClientError(error);
    } finally {
      clearTimeout(timer);
      stopped.removeEventListener("abort", abort);
      abort();
    }
  }

  async #load(get: Get, signal: AbortSignal): Promise<void> {
    const state = await readJson<ConversationState>(await get("", {}));
    signal.throwIfAborted();
    if (!state?.messages) throw new ClientError("bad_response", "The response is not a conversation. Check `url`.");
    this.#cursor = state.cursor;
    this.view = viewOf(state, "connecting");
    this.update({});
  }

  async #stream(get: Get, signal: AbortSignal): Promise<void> {
    const parts = { query: { after: this.#cursor }, headers: { Accept: "text/event-stream" } };
    const { body } = await get("/events", parts);
    signal.throwIfAborted();
    if (!body) return;
    this.update({ connection: "open", error: undefined });

    const events: AgentEvent[] = [];
    const parser = createParser({
      onEvent: ({ id, data }) => {
        const event: AgentEvent = JSON.parse(data);
        this.view = applyEvent(this.view, event);
        this.#cursor = id ?? this.#cursor;
        events.push(event);
      },
    });
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunks = 0; ; chunks++) {
      const { done, value } = await reader.read();
      if (done || signal.aborted) return;
      parser.feed(value);
      // Every stream opens with a comment, so only what comes after it shows that this one works.
      if (chunks > 0 || events.length > 0) this.#failures = 0;
      // The events of one commit arrive together, and are shown together.
      if (events.length > 0) this.update({}, events.splice(0));
    }
  }
}
