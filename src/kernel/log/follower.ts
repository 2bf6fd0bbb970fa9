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
  /** Default: the start. */
  after?: string | number;
  /** Only this turn, up to its stopping event. */
  turn?: string;
}

/**
 * One reader of a conversation. While it keeps up it is handed events from memory. When it is behind, it holds
 * nothing but its position and reads from the log at its own pace, so it never costs the turn anything.
 */
export class Follower implements Subscriber {
  /** Why the log closed under it. */
  failure: unknown;
  readonly #log: Log;
  readonly #filter: TurnFilter | undefined;
  /** After the last frame that was taken. */
  #position: Position;
  /** Nothing while it is behind. */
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

  /** Resolves when all that has been appended is durable, for a frame that tells more than its event does. */
  durable(): Promise<void> {
    return this.#log.durable();
  }

  get cursor(): string {
    return formatCursor(this.#log.state, this.#position);
  }

  /** The frames that are ready, at most about a page. There may be none even though it is not caught up. */
  take(): Frame[] {
    const frames: Frame[] = [];
    if (this.#closed) return frames;
    if (!this.#unread) this.#readPage(frames);
    for (const { event, epoch } of this.#unread?.splice(0) ?? []) this.#pass(event, epoch, frames);
    this.#unreadChars = 0;
    if (this.ended) this.close();
    return frames;
  }

  /** Resolves when there is more to take, when it has ended, or at `interrupt`. */
  async ready(): Promise<void> {
    if (this.caughtUp && !this.ended) await new Promise<void>((resolve) => (this.#wake = resolve));
  }

  interrupt(): void {
    this.#wake?.();
  }

  push(events: readonly AgentEvent[], chars: number, reply?: LiveReply): void {
    // What is already waiting is judged, not what is new, so a follower that keeps up takes a commit of any size.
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
      this.#pass(event, undefined, frames);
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

  /** Moves past an event. `epoch` is given for a delta. */
  #pass(event: AgentEvent, epoch: number | undefined, frames: Frame[]): void {
    const position = this.#position;
    if (event.seq !== undefined) {
      // A position may be ahead of the feed by a commit that was not yet durable when it began.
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

/** Picks out one turn's events. A steering message that joins another turn stands for that turn from then on. */
export class TurnFilter {
  /** The turn has no event up to here. */
  readonly afterSeq: number;
  ended = false;
  #id: string;

  /** `seenSeq` is how far the reader already is. */
  constructor(log: Log, id: string, seenSeq: number) {
    const seq = log.find(turnKey(id));
    if (seq === undefined) throw new TurnlogError("not_found", "turn: this conversation has no turn with that id.");
    this.afterSeq = seq - 1;
    this.#id = id;
    for (const event of eventsAfter(log, this.afterSeq, seenSeq)) {
      if (this.accepts(event) && this.ended) break;
    }
  }

  /** Must see every later event, in order. */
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
