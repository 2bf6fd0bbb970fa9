import { TurnlogError } from "../../common/error.ts";
import { MAX_UNREAD_CHARS } from "../../common/limits.ts";
import { createEvent, endsReply } from "../events/event.ts";
import type { AgentEvent, Desc } from "../events/schema.ts";
import type { ToolCall } from "../events/values.ts";
import type { Batch } from "./format.ts";
import type { State } from "./state.ts";

/** A reply in progress, kept so that its deltas can resume from any cursor. */
export interface LiveReply {
  /** The `seq` that it began after. That is new for each attempt, also across restarts. */
  epoch: number;
  deltas: AgentEvent[];
}

export interface Subscriber {
  /** `reply` is given when the one event is its latest delta. */
  push(events: readonly AgentEvent[], chars: number, reply?: LiveReply): void;
  /** The log has been rewritten, so what it holds and has not passed on must be read again. */
  forgetUnread?(): void;
  /** Nothing more will come. */
  close(reason: unknown): void;
}

/** What a frame costs beyond its text, so that many tiny deltas count too. */
export const FRAME_CHARS = 150;

interface Held {
  event: AgentEvent;
  chars: number;
  afterSeq: number;
}

/** What may be told to others: events once they are durable, and live ones. */
export class Feed {
  /** The last durable event. */
  seq: number;
  reply: LiveReply | undefined;
  readonly subscribers = new Set<Subscriber>();
  #replyTurn: string | undefined;
  /** Live events that follow a stored one which is not yet durable, oldest first. */
  readonly #held = new Set<Held>();
  #heldChars = 0;

  constructor(seq: number) {
    this.seq = seq;
  }

  publish({ events, chars }: Batch): void {
    this.seq += events.length;
    if (events.some((event) => event.turn === this.#replyTurn && endsReply(event))) this.reply = undefined;
    const told: AgentEvent[] = [];
    for (const event of events) {
      told.push(event);
      for (const live of this.#held) {
        if (live.afterSeq > event.seq) break;
        told.push(live.event);
        chars += live.chars;
        this.#release(live);
      }
    }
    for (const subscriber of this.subscribers) subscriber.push(told, chars);
  }

  /** Starts a reply. Whatever ended the one before must be durable by now. */
  beginReply(turn: string): void {
    this.reply = { epoch: this.seq, deltas: [] };
    this.#replyTurn = turn;
  }

  publishDelta(delta: AgentEvent, chars: number): void {
    this.reply?.deltas.push(delta);
    for (const subscriber of this.subscribers) subscriber.push([delta], chars, this.reply);
  }

  /** Sends a live event that cannot be resumed, but not before the stored event `afterSeq`. */
  publishTransient(event: AgentEvent, chars: number, afterSeq: number): void {
    if (afterSeq <= this.seq) {
      for (const subscriber of this.subscribers) subscriber.push([event], chars);
      return;
    }
    // As for a follower that is behind, it is the oldest that are missed.
    for (const live of this.#held) {
      if (this.#heldChars <= MAX_UNREAD_CHARS) break;
      this.#release(live);
    }
    this.#held.add({ event, chars: chars + FRAME_CHARS, afterSeq });
    this.#heldChars += chars + FRAME_CHARS;
  }

  /** Drops the copies of events that wait in memory. Followers read the stored ones from the log again. */
  forgetUnread(): void {
    for (const live of this.#held) this.#release(live);
    for (const subscriber of this.subscribers) subscriber.forgetUnread?.();
  }

  #release(live: Held): void {
    this.#held.delete(live);
    this.#heldChars -= live.chars;
  }

  close(reason: unknown): void {
    for (const subscriber of this.subscribers) subscriber.close(reason);
    this.subscribers.clear();
  }
}

/** How far a follower has got: the last stored event, and how many deltas it has of the reply that began at `epoch`. */
export interface Position {
  seq: number;
  epoch: number;
  deltas: number;
}

/** `seq`, then the deltas if there are any, then the log's mark. A bare `seq` has neither. */
const CURSOR = /^(\d+)(?:\.(\d+)\.(\d+))?(?:-([0-9a-f]+))?$/;

export function formatCursor(
  { mark }: State,
  { seq, epoch, deltas }: Pick<Position, "seq"> & Partial<Position>,
): string {
  return `${seq}${deltas ? `.${epoch}.${deltas}` : ""}${mark && `-${mark}`}`;
}

/** Reads a cursor. With `log`, it must be a place in that one. */
export function parseCursor(cursor: string | number, log: State | undefined, field = "after"): Position {
  const [, seq, epoch = 0, deltas = 0, mark] = CURSOR.exec(`${cursor}`.trim()) ?? [];
  if (seq === undefined)
    throw new TurnlogError("invalid_request", `${field}: expected a cursor from this conversation, or a seq.`);
  if (log && (Number(seq) > log.seq || (mark ?? log.mark) !== log.mark)) {
    throw new TurnlogError(
      "gone",
      `${field}: this cursor is past the end of the conversation, or from before it was erased. Load it again.`,
    );
  }
  return { seq: Number(seq), epoch: Number(epoch), deltas: Number(deltas) };
}

type DeltaDesc = Desc<"AssistantMessageDelta" | "ReasoningDelta" | "ToolCallDelta">;

/**
 * Publishes a reply's deltas. The first of each part goes out at once; the others are held for at most `mergeMs`
 * and go out as one, because a frame costs far more than the text in it.
 */
export class DeltaStream {
  readonly #feed: Feed;
  readonly #fields: { id: string; turn: string };
  readonly #mergeMs: number;
  readonly #reply: LiveReply | undefined;
  /** The text, the reasoning or the call that the last delta belonged to. */
  #part: string | undefined;
  #held: DeltaDesc | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  /** When what is held must be out. */
  #dueAt = 0;
  #addedAt = 0;

  constructor(feed: Feed, fields: { id: string; turn: string }, mergeMs: number) {
    this.#feed = feed;
    this.#fields = fields;
    this.#mergeMs = mergeMs;
    feed.beginReply(fields.turn);
    this.#reply = feed.reply;
  }

  add({ kind, content }: { kind: string; content: string }, call: ToolCall | undefined): void {
    const part = call?.id ?? kind;
    const first = part !== this.#part;
    if (content === "" && !(first && call)) return;
    const now = Date.now();
    const nextExpectedAt = now + (now - this.#addedAt);
    this.#addedAt = now;
    if (first) this.flush();
    this.#part = part;
    if (this.#held) this.#held.content += content;
    else {
      this.#dueAt = now + this.#mergeMs;
      this.#held = call
        ? { type: "ToolCallDelta", content, toolCallId: call.id, name: call.name }
        : { type: kind === "text" ? "AssistantMessageDelta" : "ReasoningDelta", content };
    }
    // If the next delta will be too late to join, waiting would only cost a wake for the timer.
    if (first || nextExpectedAt >= this.#dueAt) this.flush();
    else this.#timer ??= setTimeout(() => this.flush(), this.#mergeMs);
  }

  flush(): void {
    const desc = this.#held;
    if (!desc) return;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    this.#held = this.#timer = undefined;
    // A reply that has been dropped tells nothing more.
    if (this.#feed.reply === this.#reply) this.#feed.publishDelta(createEvent(desc, this.#fields), desc.content.length);
  }
}
