import { createEvent, isIncoming } from "./event.ts";
import type { AgentEvent, Desc, EventDesc } from "./schema.ts";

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

  /** `onSend` tells the reader that there is something to poll, and settles when the reader has stored it. */
  constructor(onSend?: () => Promise<void>) {
    this.#onSend = onSend;
  }

  /**
   * Enqueues at once. On an agent's queue the promise resolves when the event is stored, and rejects if it is
   * refused; it is safe not to await it. An event that is not incoming is ignored.
   */
  send(desc: EventDesc, id?: string): Promise<void> {
    const event = createEvent(desc, { id });
    if (isIncoming(event)) this.#events.push(event);
    const stored = this.#onSend?.() ?? Promise.resolve();
    stored.catch(() => {});
    return stored;
  }

  /** Takes all the events sent so far, in order. */
  poll(): IncomingEvent[] {
    const events = this.#events;
    this.#events = [];
    return events;
  }
}
