// A conversation's timeline: the end of its log, older parts when they are asked for, and its events as they come.
import type { AgentEvent, Chat, StoredEvent } from "turnlog/client";
import { messageOf } from "../format.ts";
import type { Source } from "../hooks.ts";
import { addEvent, type Timeline } from "./timeline.ts";

/** How far back into the log one read goes. */
const PAST_EVENTS = 300;

export interface Log extends Timeline {
  /** Whether any of the past has been read. */
  loaded: boolean;
  hasOlder: boolean;
  problem?: string;
}

const UNREAD: Log = { turns: [], loaded: false, hasOlder: false };

export class LogSource implements Source<Log> {
  readonly #chat: Chat;
  #log = UNREAD;
  #onChange = (): void => {};
  /** The stored events, and all since the last of them. It is a new list after an erasure. */
  #held: { events: AgentEvent[]; afterSeq: number; isReading?: boolean } | undefined;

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
      const known = new Set(held.events.map(({ seq }) => seq));
      const fresh = past.filter(({ seq }) => seq <= lastSeq && !known.has(seq) && known.add(seq));
      const place = ({ seq }: AgentEvent): number => seq ?? Number.MAX_SAFE_INTEGER;
      held.events = [...fresh, ...held.events].sort((a, b) => place(a) - place(b));
      held.afterSeq = afterSeq;
      this.#show({ ...held.events.reduce(addEvent, { turns: [] }), loaded: true, hasOlder: afterSeq > 0 });
    } catch (error) {
      if (held === this.#held) this.#show({ problem: `The log could not be read. ${messageOf(error)}` });
    } finally {
      held.isReading = false;
    }
  }

  #follow(): void {
    const { loaded, seq } = this.#chat.getSnapshot();
    if (loaded === (this.#held !== undefined)) return;
    this.#held = loaded ? { events: [], afterSeq: seq } : undefined;
    this.#log = UNREAD;
    this.#onChange();
    void this.loadOlder();
  }

  #add(event: AgentEvent): void {
    const events = this.#held?.events ?? [];
    if (event.seq !== undefined) while (events.length > 0 && events.at(-1)?.seq === undefined) events.pop();
    events.push(event);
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
