// A conversation's timeline: the end of its log, older parts when they are asked for, and its events as they come.
import type { AgentEvent, Chat, StoredEvent } from "turnlog/client";
import { hasSeq } from "../../../kernel/events/event.ts";
import { problemOf, type Watchable } from "../hooks.ts";
import { addEvent, type Timeline } from "./timeline.ts";

/** How far back into the log one read goes. */
const PAST_EVENTS = 300;

interface Log extends Timeline {
  /** Whether any of the past has been read. */
  loaded: boolean;
  hasOlder: boolean;
  problem?: string;
}

/** The events that the timeline is folded from again when older ones arrive. */
interface Held {
  /** By `seq`. It has all those after `afterSeq`. */
  stored: Map<number, StoredEvent>;
  afterSeq: number;
  /** Those since the last stored one. */
  live: AgentEvent[];
  /** The view's, when these were first read. */
  redactedSeq: number | undefined;
  isReading?: boolean;
}

const UNREAD: Log = { turns: [], loaded: false, hasOlder: false };

export class LogReader implements Watchable<Log> {
  readonly #chat: Chat;
  #log = UNREAD;
  #onChange = (): void => {};
  /** Nothing while the view is not loaded, so an erasure begins it anew. So does a redaction. */
  #held: Held | undefined;

  constructor(chat: Chat) {
    this.#chat = chat;
  }

  getSnapshot(): Log {
    return this.#log;
  }

  subscribe(onChange: () => void): () => void {
    this.#onChange = onChange;
    const stopEvents = this.#chat.onEvent((event) => this.#add(event));
    const stopViews = this.#chat.subscribe(() => this.#follow());
    this.#follow();
    return () => {
      stopViews();
      stopEvents();
    };
  }

  /** Reads the next part of the past, or the one that failed. */
  async loadOlder(): Promise<void> {
    const held = this.#held;
    if (!held || held.isReading) return;
    held.isReading = true;
    this.#show({ problem: undefined });
    try {
      const afterSeq = Math.max(0, held.afterSeq - PAST_EVENTS);
      const past = await readWholeTurns(this.#chat, afterSeq, held.afterSeq);
      if (held !== this.#held) return;
      // What is newer than the view comes through its stream.
      const { seq: lastSeq } = this.#chat.getSnapshot();
      for (const event of past) if (event.seq <= lastSeq) held.stored.set(event.seq, event);
      held.afterSeq = afterSeq;
      const stored = [...held.stored.values()].sort((a, b) => a.seq - b.seq);
      this.#show({
        ...[...stored, ...held.live].reduce(addEvent, { turns: [] }),
        loaded: true,
        hasOlder: afterSeq > 0,
      });
    } catch (error) {
      if (held === this.#held) this.#show({ problem: `The log could not be read. ${problemOf(error)}` });
    } finally {
      held.isReading = false;
    }
  }

  #follow(): void {
    const { loaded, seq, redactedSeq } = this.#chat.getSnapshot();
    if (loaded === (this.#held !== undefined) && redactedSeq === this.#held?.redactedSeq) return;
    this.#held = loaded ? { stored: new Map(), afterSeq: seq, live: [], redactedSeq } : undefined;
    this.#log = UNREAD;
    this.#onChange();
    void this.loadOlder();
  }

  #add(event: AgentEvent): void {
    const held = this.#held;
    if (!held) return;
    if (hasSeq(event)) {
      // After a redaction the stream brings events again that have been read with the past.
      if (held.stored.has(event.seq)) return;
      held.stored.set(event.seq, event);
      held.live = [];
    } else held.live.push(event);
    if (this.#log.loaded) this.#show(addEvent(this.#log, event));
  }

  #show(change: Partial<Log>): void {
    this.#log = { ...this.#log, ...change };
    this.#onChange();
  }
}

/** The events of a stretch of the log, and the rest of each turn that reaches into it from before. */
async function readWholeTurns(chat: Chat, afterSeq: number, toSeq: number): Promise<StoredEvent[]> {
  const events = await read(chat, afterSeq, toSeq);
  if (afterSeq === 0) return events;
  const turns = Map.groupBy(events, ({ turn }) => turn);
  turns.delete(undefined);
  const cut = [...turns].filter(([id, own], index) => {
    const hasBeginning = own.some(
      ({ desc }) =>
        (desc.type === "MessageQueued" && desc.messageId === id) ||
        (desc.type === "PreConversation" && desc.trigger !== "message"),
    );
    // A turn's first events come just before its `PreConversation`.
    return index === 0 || (!hasBeginning && own.some(({ desc }) => desc.type !== "MessageRescheduled"));
  });
  for (const [turn] of cut) events.push(...(await read(chat, 0, afterSeq, turn)));
  return events;
}

async function read(chat: Chat, afterSeq: number, toSeq: number, turn?: string): Promise<StoredEvent[]> {
  const events: StoredEvent[] = [];
  for (let after = afterSeq; after < toSeq; ) {
    const page = await chat.readEvents({ after, turn, limit: PAST_EVENTS });
    events.push(...page.events.filter(({ seq }) => seq <= toSeq));
    after = page.more ? Number.parseInt(page.cursor, 10) : toSeq;
  }
  return events;
}
