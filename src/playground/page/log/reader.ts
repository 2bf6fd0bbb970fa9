// Reads a conversation's timeline: first the end of the log, then older parts on request, and live events as they
// arrive.
import type { AgentEvent, Chat, StoredEvent } from "turnlog/client";
import { hasSeq } from "../../../kernel/events/event.ts";
import { readRange } from "../events.ts";
import { problemOf, type Watchable } from "../hooks.ts";
import { addEvent, type Timeline } from "./timeline.ts";

/** How many events one read goes back. */
const PAGE_EVENTS = 300;

interface Log extends Timeline {
  /** Whether the first read of stored events has finished. */
  loaded: boolean;
  hasOlder: boolean;
  problem?: string;
}

/** The events that have been read. The timeline is folded from them again when older events are loaded. */
interface EventCache {
  /** Stored events by `seq`, including every event after `afterSeq`. */
  stored: Map<number, StoredEvent>;
  afterSeq: number;
  /** The live events since the last stored event. */
  live: AgentEvent[];
  /** The view's `redactedSeq` when these events were first read. */
  redactedSeq: number | undefined;
  isReading?: boolean;
}

const UNREAD: Log = { turns: [], loaded: false, hasOlder: false };

export class LogReader implements Watchable<Log> {
  readonly #chat: Chat;
  #log = UNREAD;
  readonly #listeners = new Set<() => void>();
  /** `undefined` while the view is not loaded. It is reset after an erasure or a redaction. */
  #cache: EventCache | undefined;

  constructor(chat: Chat) {
    this.#chat = chat;
  }

  getSnapshot(): Log {
    return this.#log;
  }

  subscribe(onChange: () => void): () => void {
    this.#listeners.add(onChange);
    return () => this.#listeners.delete(onChange);
  }

  /** Reads the end of the log, and adds each new event until the returned function is called. */
  follow(): () => void {
    const stopEvents = this.#chat.onEvent((event) => this.#add(event));
    const stopViews = this.#chat.subscribe(() => this.#resetIfReloaded());
    this.#resetIfReloaded();
    return () => {
      stopViews();
      stopEvents();
    };
  }

  /** Reads the next older part of the log, or retries the read that failed. */
  async loadOlder(): Promise<void> {
    const cache = this.#cache;
    if (!cache || cache.isReading) return;
    cache.isReading = true;
    this.#show({ problem: undefined });
    try {
      const afterSeq = Math.max(0, cache.afterSeq - PAGE_EVENTS);
      const past = await readWholeTurns(this.#chat, afterSeq, cache.afterSeq);
      if (cache !== this.#cache) return;
      // Events that are newer than the view arrive through the view's stream.
      const { seq: lastSeq } = this.#chat.getSnapshot();
      for (const event of past) if (event.seq <= lastSeq) cache.stored.set(event.seq, event);
      cache.afterSeq = afterSeq;
      const stored = [...cache.stored.values()].sort((a, b) => a.seq - b.seq);
      this.#show({
        ...[...stored, ...cache.live].reduce(addEvent, { turns: [] }),
        loaded: true,
        hasOlder: afterSeq > 0,
      });
    } catch (error) {
      if (cache === this.#cache) this.#show({ problem: `The log could not be read. ${problemOf(error)}` });
    } finally {
      cache.isReading = false;
    }
  }

  #resetIfReloaded(): void {
    const { loaded, seq, redactedSeq } = this.#chat.getSnapshot();
    if (loaded === (this.#cache !== undefined) && redactedSeq === this.#cache?.redactedSeq) return;
    this.#cache = loaded ? { stored: new Map(), afterSeq: seq, live: [], redactedSeq } : undefined;
    this.#log = UNREAD;
    this.#show({});
    void this.loadOlder();
  }

  #add(event: AgentEvent): void {
    const cache = this.#cache;
    if (!cache) return;
    if (hasSeq(event)) {
      // After a redaction, the stream repeats events that `loadOlder` has already read.
      if (cache.stored.has(event.seq)) return;
      cache.stored.set(event.seq, event);
      cache.live = [];
    } else cache.live.push(event);
    if (this.#log.loaded) this.#show(addEvent(this.#log, event));
  }

  #show(change: Partial<Log>): void {
    this.#log = { ...this.#log, ...change };
    for (const listener of this.#listeners) listener();
  }
}

/** The events in a range of the log, plus the earlier events of each turn that began before that range. */
async function readWholeTurns(chat: Chat, afterSeq: number, toSeq: number): Promise<StoredEvent[]> {
  const events = await readRange(chat, afterSeq, toSeq);
  if (afterSeq === 0) return events;
  const turns = Map.groupBy(events, ({ turn }) => turn);
  turns.delete(undefined);
  const partialTurns = [...turns].filter(([id, own], index) => {
    const hasBeginning = own.some(
      ({ desc }) =>
        (desc.type === "MessageQueued" && desc.messageId === id) ||
        (desc.type === "PreConversation" && desc.trigger !== "message"),
    );
    // A turn's first events come just before its `PreConversation`.
    return index === 0 || (!hasBeginning && own.some(({ desc }) => desc.type !== "MessageRescheduled"));
  });
  for (const [turn] of partialTurns) events.push(...(await readRange(chat, 0, afterSeq, turn)));
  return events;
}
