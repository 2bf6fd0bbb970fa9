import { endsReply } from "../events/event.ts";
import type { AgentEvent } from "../events/schema.ts";
import type { Batch } from "./format.ts";

/** A reply in progress, kept so that its deltas can resume from any cursor. */
export interface LiveReply {
  /** The `seq` that it began after. That is new for each attempt, also across restarts. */
  epoch: number;
  deltas: AgentEvent[];
}

export interface Subscriber {
  /** `reply` is given when the one event is its latest delta. */
  push(events: readonly AgentEvent[], chars: number, reply?: LiveReply): void;
  /** Nothing more will come. */
  close(reason: unknown): void;
}

/** What may be told to others: events once they are durable, and live ones. */
export class Feed {
  /** The last durable event. */
  seq: number;
  reply: LiveReply | undefined;
  readonly subscribers = new Set<Subscriber>();
  #replyTurn: string | undefined;

  constructor(seq: number) {
    this.seq = seq;
  }

  publish({ events, chars }: Batch): void {
    this.seq += events.length;
    if (events.some((event) => event.turn === this.#replyTurn && endsReply(event))) this.reply = undefined;
    for (const subscriber of this.subscribers) subscriber.push(events, chars);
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

  /** Sends a live event that cannot be resumed. */
  publishTransient(event: AgentEvent, chars: number): void {
    for (const subscriber of this.subscribers) subscriber.push([event], chars);
  }

  close(reason: unknown): void {
    for (const subscriber of this.subscribers) subscriber.close(reason);
    this.subscribers.clear();
  }
}
