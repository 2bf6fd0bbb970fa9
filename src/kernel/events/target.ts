import { inTime, isThenable } from "../../common/async.ts";
import { describeCause, report } from "../../common/error.ts";
import { AGENT_LIMITS } from "../../common/limits.ts";
import { createEvent, isIncoming } from "./event.ts";
import type { AgentEvent, Desc, EventDesc } from "./schema.ts";

/** Receives events one at a time. If it returns a promise, the next event waits until that promise settles. */
type EventListener = (event: AgentEvent) => unknown;

/** The result of registering a hook or a listener. Call `remove` to unregister. */
export interface Registration {
  remove(): void;
}

/**
 * The options of `AgentEventTarget`. `uuid` and `clock` let tests control ids and time. `onError` receives listeners'
 * exceptions, which are logged by default.
 */
export interface AgentEventTargetOptions {
  uuid?: () => string;
  clock?: () => number;
  onError?: (error: unknown, event: AgentEvent) => void;
  /** How long the next event waits for a listener. Default: five minutes. */
  timeoutMs?: number;
}

/**
 * Delivers events to listeners in order, without ever blocking the code that emits them.
 *
 * @example
 * agent.events.addListener(({ desc }) => {
 *   if (desc.type === "AssistantMessage") console.log(desc.content);
 * });
 */
export class AgentEventTarget {
  readonly #options: AgentEventTargetOptions;
  readonly #listeners = new Set<{ listener: EventListener }>();
  #queue: AgentEvent[] = [];
  #draining: Promise<void> | undefined;
  #started = false;
  #closed = false;

  constructor(options: AgentEventTargetOptions = {}) {
    this.#options = options;
  }

  get hasListeners(): boolean {
    return this.#listeners.size > 0;
  }

  /** Enqueues a new event for the listeners. The event is not written to the conversation's log. */
  emit(desc: EventDesc, id?: string): void {
    this.dispatch(createEvent(desc, { id: id ?? this.#options.uuid?.(), created: this.#options.clock?.() }));
  }

  /** Enqueues an event that already has its id and time. */
  dispatch(event: AgentEvent): void {
    if (this.#closed) return;
    this.#queue.push(event);
    if (this.#started) void this.flush();
  }

  /** Adds a listener for every event that is delivered from now on. */
  addListener(listener: EventListener): Registration {
    const entry = { listener };
    this.#listeners.add(entry);
    return { remove: () => void this.#listeners.delete(entry) };
  }

  /** Starts delivering events as they are emitted. Before `start` is called, they are queued until `flush`. */
  start(): void {
    this.#started = true;
    void this.flush();
  }

  /**
   * Resolves when all the events emitted so far have been delivered. A listener that awaits this would wait for itself.
   */
  flush(): Promise<void> {
    // Delivery starts in a microtask, so that listeners never run inside the call that emitted the event.
    if (this.#queue.length > 0) this.#draining ??= Promise.resolve().then(() => this.#drain());
    return this.#draining ?? Promise.resolve();
  }

  /** Delivers the queued events, and ignores any that are emitted later. */
  close(): Promise<void> {
    this.#closed = true;
    return this.flush();
  }

  async #drain(): Promise<void> {
    while (this.#queue.length > 0) {
      const events = this.#queue;
      this.#queue = [];
      for (const event of events) await this.#deliver(event).catch((error: unknown) => reportFailure(error, event));
    }
    this.#draining = undefined;
  }

  async #deliver(event: AgentEvent): Promise<void> {
    for (const entry of [...this.#listeners]) {
      try {
        const returned = this.#listeners.has(entry) && entry.listener(event);
        if (isThenable(returned))
          await inTime(returned, this.#options.timeoutMs ?? AGENT_LIMITS.hookTimeoutMs, "A listener");
      } catch (error) {
        (this.#options.onError ?? reportFailure)(error, event);
      }
    }
  }
}

function reportFailure(error: unknown, { desc, turn }: AgentEvent): void {
  report("listener_failed", { type: desc.type, turn, cause: describeCause(error) });
}

/** An event that the environment may send to an agent. */
export type IncomingEvent = AgentEvent & { desc: Desc<"UserMessage" | "Diagnostics" | "Cancelled"> };

/**
 * Carries events from the environment to an agent.
 *
 * @example
 * await agent.external.send({ type: "UserMessage", content: "Use metric units." });
 */
export class ExternalEventQueue {
  readonly #onSend: (() => Promise<void>) | undefined;
  #events: IncomingEvent[] = [];

  /**
   * `onSend` tells the consumer that there are events to poll. Its promise settles when the consumer has stored them.
   */
  constructor(onSend?: () => Promise<void>) {
    this.#onSend = onSend;
  }

  /**
   * Enqueues an event immediately. On an agent's queue, the promise resolves when the event is stored and rejects if
   * the event is refused. It is safe not to await it. An event for which `isIncoming` is false is ignored.
   */
  send(desc: EventDesc, id?: string): Promise<void> {
    const event = createEvent(desc, { id });
    if (isIncoming(event)) this.#events.push(event);
    const stored = this.#onSend?.() ?? Promise.resolve();
    stored.catch(() => {});
    return stored;
  }

  /** Removes and returns all the queued events, in order. */
  poll(): IncomingEvent[] {
    const events = this.#events;
    this.#events = [];
    return events;
  }
}
