import { TurnlogError } from "../../common/error.ts";
import { MAX_UNREAD_CHARS } from "../../common/limits.ts";
import { endsReply, isStopping } from "../events/event.ts";
import { privateView } from "../events/privacy.ts";
import type { AgentEvent } from "../events/schema.ts";
import { FRAME_CHARS, formatCursor, type LiveReply, type Position, parseCursor, type Subscriber } from "./feed.ts";
import { turnKey } from "./journal.ts";
import type { Log } from "./log.ts";
import { eventsAfter, pageAfter } from "./read.ts";

/** An event, and the cursor that resumes after it. */
export interface Frame {
  event: AgentEvent;
  cursor: string;
}

interface FollowOptions {
  /** The cursor to resume from. Default: the start of the log. */
  after?: string | number;
  /** Follow only this turn, and end after its stopping event. */
  turn?: string;
}

/**
 * One reader of a conversation. While a follower keeps up, it receives events from memory. When it falls behind, it
 * keeps only its position and reads from the log at its own pace, so it never slows the turn down.
 */
export class Follower implements Subscriber {
  /** The reason, if the follower ended because the log was closed. */
  failure: unknown;
  readonly #log: Log;
  readonly #filter: TurnFilter | undefined;
  /** The position after the last frame that was taken. */
  #position: Position;
  /** The buffered events. It is `undefined` while the follower is behind, and has to read from the log. */
  #unread: { event: AgentEvent; epoch?: number }[] | undefined;
  #unreadChars = 0;
  #wake: (() => void) | undefined;
  #closed = false;

  constructor(log: Log, { after = 0, turn }: FollowOptions) {
    log.life.check();
    this.#log = log;
    this.#position = parseCursor(after, log.state);
    if (turn !== undefined) {
      this.#filter = new TurnFilter(log, turn, this.#position.seq);
      this.#position.seq = Math.max(this.#position.seq, this.#filter.afterSeq);
    }
    this.#joinIfCaughtUp();
    if (!this.ended) log.feed.subscribers.add(this);
  }

  get ended(): boolean {
    return this.#closed || (this.#filter?.ended ?? false);
  }

  get caughtUp(): boolean {
    return this.#unread?.length === 0;
  }

  /**
   * Resolves when everything appended so far is durable. Await it before sending a frame that reveals more than its
   * event.
   */
  durable(): Promise<void> {
    return this.#log.durable();
  }

  get cursor(): string {
    return formatCursor(this.#log.state, this.#position);
  }

  /**
   * Returns the frames that are ready, up to about a page. The result can be empty even if the follower is not caught
   * up.
   */
  take(): Frame[] {
    const frames: Frame[] = [];
    if (this.#closed) return frames;
    if (!this.#unread) this.#readPage(frames);
    for (const { event, epoch } of this.#unread?.splice(0) ?? []) this.#advance(event, epoch, frames);
    this.#unreadChars = 0;
    if (this.ended) this.close();
    return frames;
  }

  /** Resolves when there is more to take, when the follower has ended, or when `interrupt` is called. */
  async ready(): Promise<void> {
    if (this.caughtUp && !this.ended) await new Promise<void>((resolve) => (this.#wake = resolve));
  }

  interrupt(): void {
    this.#wake?.();
  }

  push(events: readonly AgentEvent[], chars: number, reply?: LiveReply): void {
    // The limit applies to what was already buffered, so a follower that keeps up can receive a commit of any size.
    if (this.#unreadChars > MAX_UNREAD_CHARS) this.#unread = undefined;
    for (const event of events) this.#unread?.push({ event, epoch: reply?.epoch });
    this.#unreadChars += chars + FRAME_CHARS;
    this.interrupt();
  }

  forgetUnread(): void {
    this.#unread = undefined;
    this.interrupt();
  }

  close(failure?: unknown): void {
    this.#closed = true;
    this.failure ??= failure;
    this.#unread = [];
    this.#log.feed.subscribers.delete(this);
    this.interrupt();
  }

  #readPage(frames: Frame[]): void {
    for (const event of pageAfter(this.#log, this.#position.seq, this.#log.feed.seq)) {
      this.#advance(event, undefined, frames);
      if (this.ended) break;
    }
    this.#joinIfCaughtUp();
  }

  #joinIfCaughtUp(): void {
    const { seq, reply } = this.#log.feed;
    if (this.#position.seq < seq) return;
    const seen = reply?.epoch === this.#position.epoch ? this.#position.deltas : 0;
    this.#unread = reply ? reply.deltas.slice(seen).map((event) => ({ event, epoch: reply.epoch })) : [];
  }

  /** Advances the position past an event, and adds its frame if the filter accepts it. `epoch` is given for a delta. */
  #advance(event: AgentEvent, epoch: number | undefined, frames: Frame[]): void {
    const position = this.#position;
    if (event.seq !== undefined) {
      // The position can be ahead of the feed, if the follower started after a commit that was not yet durable.
      if (event.seq <= position.seq) return;
      position.seq = event.seq;
      if (endsReply(event) && this.#log.feed.reply?.epoch !== position.epoch) position.deltas = 0;
    } else if (epoch !== undefined) {
      position.deltas = epoch === position.epoch ? position.deltas + 1 : 1;
      position.epoch = epoch;
    }
    if (this.#filter?.accepts(event) ?? true) frames.push({ event: privateView(event), cursor: this.cursor });
  }
}

/** Selects one turn's events. If a steering message joins another turn, the filter follows that turn from then on. */
export class TurnFilter {
  /** The turn has no event at or before this `seq`. */
  readonly afterSeq: number;
  ended = false;
  #id: string;

  /** `seenSeq` is the last event that the reader has already seen. */
  constructor(log: Log, id: string, seenSeq: number) {
    const seq = log.find(turnKey(id));
    if (seq === undefined) throw new TurnlogError("not_found", "turn: this conversation has no turn with that id.");
    this.afterSeq = seq - 1;
    this.#id = id;
    for (const event of eventsAfter(log, this.afterSeq, seenSeq)) {
      if (this.accepts(event) && this.ended) break;
    }
  }

  /** Whether the event belongs to the turn. It must be called for every event after `seenSeq`, in order. */
  accepts(event: AgentEvent): boolean {
    const { desc, turn } = event;
    if (this.ended) return false;
    if ((desc.type === "MessageQueued" || desc.type === "MessageUnqueued") && desc.messageId === this.#id) {
      if (desc.type === "MessageUnqueued") this.#id = turn ?? this.#id;
      else if (desc.kind === "diagnostics") this.ended = true;
      return true;
    }
    if (desc.type === "MessageRescheduled") return desc.messageId === this.#id;
    // An appended message has no turn.
    if ("appended" in desc && event.id === this.#id) this.ended = true;
    if (turn !== this.#id) return false;
    this.ended = isStopping(event);
    return true;
  }
}
