import { TurnlogError } from "../../common/error.ts";
import { MAX_UNREAD_CHARS } from "../../common/limits.ts";
import { createEvent, endsReply } from "../events/event.ts";
import type { AgentEvent, Desc } from "../events/schema.ts";
import type { ToolCall } from "../events/values.ts";
import type { Batch } from "./format.ts";
import type { State } from "./state.ts";

/** The reply that is streaming. Its deltas are kept, so that a follower can resume from any cursor. */
export interface LiveReply {
  /** The `seq` after which the reply began. It differs for each attempt, even across restarts. */
  epoch: number;
  deltas: AgentEvent[];
  /** Publishes the delta that is still buffered, if there is one. */
  flush(): void;
}

export interface Subscriber {
  /** Receives new events. `reply` is given when the only event is that reply's latest delta. */
  push(events: readonly AgentEvent[], chars: number, reply?: LiveReply): void;
  /** Called when the log has been rewritten. The subscriber must drop its buffered events and read them again. */
  forgetUnread?(): void;
  /** Called when no more events will come. */
  close(reason: unknown): void;
}

/** The overhead that is counted for each frame, so that many tiny deltas also count towards buffer limits. */
export const FRAME_CHARS = 150;

interface HeldEvent {
  event: AgentEvent;
  chars: number;
  afterSeq: number;
}

/** Publishes events to subscribers: stored events once they are durable, and live events, which are never stored. */
export class Feed {
  /** The `seq` of the last durable event. */
  seq: number;
  reply: LiveReply | undefined;
  readonly subscribers = new Set<Subscriber>();
  #replyTurn: string | undefined;
  /** Live events that are waiting for the stored event before them to become durable, oldest first. */
  readonly #held = new Set<HeldEvent>();
  #heldChars = 0;

  constructor(seq: number) {
    this.seq = seq;
  }

  publish({ events, chars }: Batch): void {
    this.reply?.flush();
    this.seq += events.length;
    if (events.some((event) => event.turn === this.#replyTurn && endsReply(event))) this.reply = undefined;
    const published: AgentEvent[] = [];
    for (const event of events) {
      published.push(event);
      for (const live of this.#held) {
        if (live.afterSeq > event.seq) break;
        published.push(live.event);
        chars += live.chars;
        this.#release(live);
      }
    }
    for (const subscriber of this.subscribers) subscriber.push(published, chars);
  }

  /**
   * Starts a reply. The event that ended the previous reply must already be durable. `flush` is called before any
   * stored event is published.
   */
  beginReply(turn: string, flush: () => void): void {
    this.reply = { epoch: this.seq, deltas: [], flush };
    this.#replyTurn = turn;
  }

  publishDelta(delta: AgentEvent, chars: number): void {
    this.reply?.deltas.push(delta);
    for (const subscriber of this.subscribers) subscriber.push([delta], chars, this.reply);
  }

  /** Publishes a live event that cannot be resumed. It is held until the stored event `afterSeq` has been published. */
  publishTransient(event: AgentEvent, chars: number, afterSeq: number): void {
    if (afterSeq <= this.seq) {
      for (const subscriber of this.subscribers) subscriber.push([event], chars);
      return;
    }
    // If too much is held, the oldest events are dropped, as they are for a follower that has fallen behind.
    for (const live of this.#held) {
      if (this.#heldChars <= MAX_UNREAD_CHARS) break;
      this.#release(live);
    }
    this.#held.add({ event, chars: chars + FRAME_CHARS, afterSeq });
    this.#heldChars += chars + FRAME_CHARS;
  }

  /** Drops all the events that are buffered in memory. Followers then read the stored ones from the log again. */
  forgetUnread(): void {
    for (const live of this.#held) this.#release(live);
    for (const subscriber of this.subscribers) subscriber.forgetUnread?.();
  }

  #release(live: HeldEvent): void {
    this.#held.delete(live);
    this.#heldChars -= live.chars;
  }

  close(reason: unknown): void {
    for (const subscriber of this.subscribers) subscriber.close(reason);
    this.subscribers.clear();
    this.reply?.flush();
  }
}

/** A follower's position: the last stored event, and the number of deltas it has of the reply that began at `epoch`. */
export interface Position {
  seq: number;
  epoch: number;
  deltas: number;
}

/**
 * A cursor is `seq`, then `.epoch.deltas` if there are deltas, then `-mark` for the log's mark. A bare `seq` is valid
 * too.
 */
const CURSOR = /^(\d+)(?:\.(\d+)\.(\d+))?(?:-([0-9a-f]+))?$/;

export function formatCursor(
  { mark }: State,
  { seq, epoch, deltas }: Pick<Position, "seq"> & Partial<Position>,
): string {
  return `${seq}${deltas ? `.${epoch}.${deltas}` : ""}${mark && `-${mark}`}`;
}

/** Parses a cursor. If `log` is given, the cursor must be a position in that log. */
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
 * Publishes a reply's deltas. The first delta of a text or of reasoning is sent immediately. The others are buffered for
 * at most `mergeMs` and sent as one, because a frame costs far more than the text in it. The last delta usually leaves
 * together with the stored reply, so that the two take one write.
 */
export class DeltaStream {
  readonly #feed: Feed;
  readonly #fields: { id: string; turn: string };
  readonly #mergeMs: number;
  readonly #reply: LiveReply | undefined;
  /** The part that the last delta belonged to: the text, the reasoning or a call's id. */
  #part: string | undefined;
  #held: DeltaDesc | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  /** The time by which the buffered delta must be sent. */
  #dueAt = 0;
  #addedAt = 0;

  constructor(feed: Feed, fields: { id: string; turn: string }, mergeMs: number) {
    this.#feed = feed;
    this.#fields = fields;
    this.#mergeMs = mergeMs;
    feed.beginReply(fields.turn, () => this.#flush());
    this.#reply = feed.reply;
  }

  add({ kind, content }: { kind: string; content: string }, call: ToolCall | undefined): void {
    const part = call?.id ?? kind;
    const first = part !== this.#part;
    if (content === "" && !(first && call)) return;
    const now = Date.now();
    const nextExpectedAt = first ? now : now + (now - this.#addedAt);
    this.#addedAt = now;
    if (first) this.#flush();
    this.#part = part;
    if (!this.#held) this.#dueAt = now + this.#mergeMs;
    const merged = (this.#held?.content ?? "") + content;
    // A call's name can come in pieces too.
    this.#held = call
      ? { type: "ToolCallDelta", content: merged, toolCallId: call.id, name: call.name }
      : { type: kind === "text" ? "AssistantMessageDelta" : "ReasoningDelta", content: merged };
    // If the next delta is expected too late to be merged, waiting would only cost a timer wake-up.
    if ((first && !call) || nextExpectedAt >= this.#dueAt) this.#flush();
    else this.#timer ??= setTimeout(() => this.#flush(), this.#mergeMs);
  }

  #flush(): void {
    const desc = this.#held;
    if (!desc) return;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    this.#held = this.#timer = undefined;
    // If the reply has been dropped, its remaining deltas are not published.
    if (this.#feed.reply === this.#reply) this.#feed.publishDelta(createEvent(desc, this.#fields), desc.content.length);
  }
}
