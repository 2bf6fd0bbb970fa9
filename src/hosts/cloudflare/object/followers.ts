import { type MaybePromise, sleep } from "../../../common/async.ts";
import { TurnlogError } from "../../../common/error.ts";
import type { AgentEvent } from "../../../kernel/events/schema.ts";
import type { Subscriber } from "../../../kernel/log/feed.ts";
import type { Follower } from "../../../kernel/log/follower.ts";
import type { Encoder, StreamLimits } from "../../../protocols/port.ts";
import { PARKED, PROBE } from "../wire.ts";
import { openStream, type Stream } from "./streams.ts";

/** A dead connection shows at the second write, so at a limit all are written to a few times before anyone is refused. */
const PROBE_WAITS_MS = [10, 20, 40, 80, 160, 320];
/** Requests that wait for their own turn are counted apart, so that onlookers cannot lock a sender out. */
const SENDERS_PER_FOLLOWER = 2;

/** The tag of a socket on which a request waits for one turn. */
const WAIT = "wait";

/** What a socket has attached while its Worker waits: the cursor to ask from, alone if any event is news. */
type Parked = string | { cursor: string; turn: string };

/**
 * Everyone who waits on the conversation. An open response would keep the object awake and billed, so there is one
 * only while there is something to tell. In between, the Worker waits on a hibernatable socket, which is sent the
 * cursor to ask from when there is news.
 */
export class Followers implements Subscriber {
  readonly #ctx: DurableObjectState;
  readonly #streams = new Set<Stream>();
  /** The streams that have no socket yet, by the name that it would have. Each is told when it gets one. */
  readonly #unwatched = new Map<string, () => void>();
  /** The open requests for which no socket stands. */
  readonly #open = { follower: 0, sender: 0 };

  constructor(ctx: DurableObjectState) {
    this.#ctx = ctx;
  }

  /** Tells the parked sockets for which these events are news. */
  push(events: readonly AgentEvent[]): void {
    if (events[0]?.seq === undefined) return;
    for (const socket of this.#sockets()) {
      const parked: Parked | null = socket.deserializeAttachment();
      if (!parked || (typeof parked !== "string" && !events.some((event) => concerns(event, parked.turn)))) continue;
      socket.serializeAttachment(null);
      socket.send(typeof parked === "string" ? parked : parked.cursor);
    }
  }

  close(): void {
    for (const socket of this.#sockets()) socket.close();
  }

  /**
   * Opens the socket of a follower of the whole conversation, or of a wait for one turn, if fewer than `max` are open.
   * One that `joins` is for a stream that has begun, and is not needed if that is over.
   */
  async watch(watcher: string, max: number, isWait: boolean, joins: boolean): Promise<Response> {
    const isFull = (): boolean => (isWait ? this.#sockets(WAIT).length : this.#count("follower")) >= max;
    while (isFull()) await this.#makeRoom(isFull, `${isWait ? "maxWaits" : "maxFollowers"} (${max})`);
    const onWatched = this.#unwatched.get(watcher);
    if (joins && !onWatched) return new Response(null, { status: 204 });
    const { 0: theirs, 1: ours } = new WebSocketPair();
    this.#ctx.acceptWebSocket(ours, isWait ? [watcher, WAIT] : [watcher]);
    onWatched?.();
    return new Response(null, { status: 101, webSocket: theirs });
  }

  /** From now on the watcher waits for an event after `cursor`: one of `turn`, if that is given. */
  park(watcher: string, cursor: string, turn: string | undefined): void {
    for (const socket of this.#sockets(watcher)) {
      socket.serializeAttachment((turn === undefined ? cursor : { cursor, turn }) satisfies Parked);
      if (turn !== undefined) socket.send(PARKED + cursor);
    }
  }

  /**
   * A stream that ends, and parks its watcher, once it `isWatched` and `asleep` says what to wait for. If it ends in any
   * other way, so does the socket.
   */
  stream(
    watcher: string,
    isWatched: boolean,
    follower: Follower,
    encoder: Encoder,
    limits: StreamLimits,
    asleep: () => { turn?: string } | undefined,
  ): Stream {
    let isParked = false;
    const onWatched = (): void => {
      this.#unwatched.delete(watcher);
      follower.interrupt();
    };
    if (!isWatched) this.#unwatched.set(watcher, onWatched);
    const stream = openStream(follower, encoder, limits, () => {
      const awaited = this.#unwatched.has(watcher) ? undefined : asleep();
      if (awaited) this.park(watcher, follower.cursor, awaited.turn);
      isParked = awaited !== undefined;
      return isParked;
    });
    void stream.done.then(() => {
      if (!this.#unwatched.delete(watcher) && !isParked) for (const socket of this.#sockets(watcher)) socket.close();
    });
    return stream;
  }

  /** Runs a request that has no socket, if there is room. Its place is held until its stream is over. */
  async admit(
    kind: "follower" | "sender",
    { maxFollowers }: StreamLimits,
    work: () => MaybePromise<Response | Stream>,
  ): Promise<Response> {
    const isFull = (): boolean => this.#count(kind) >= maxFollowers * (kind === "sender" ? SENDERS_PER_FOLLOWER : 1);
    while (isFull()) await this.#makeRoom(isFull, `maxFollowers (${maxFollowers})`);
    this.#open[kind]++;
    let streaming = false;
    try {
      const reply = await work();
      if (reply instanceof Response) return reply;
      streaming = true;
      return this.keep(reply, () => this.#open[kind]--);
    } finally {
      if (!streaming) this.#open[kind]--;
    }
  }

  /** Keeps a stream where it can be probed, until it is over. */
  keep(stream: Stream | Response, onOver?: () => void): Response {
    if (stream instanceof Response) return stream;
    this.#streams.add(stream);
    void stream.done.then(() => {
      this.#streams.delete(stream);
      onOver?.();
    });
    return stream.response;
  }

  #sockets(tag?: string): WebSocket[] {
    return this.#ctx.getWebSockets(tag).filter((socket) => socket.readyState === WebSocket.OPEN);
  }

  #count(kind: "follower" | "sender"): number {
    return this.#open[kind] + (kind === "follower" ? this.#sockets().length - this.#sockets(WAIT).length : 0);
  }

  /** Another request may take the room before the caller goes on, so the caller checks again. */
  async #makeRoom(isFull: () => boolean, limit: string): Promise<void> {
    for (const waitMs of PROBE_WAITS_MS) {
      for (const stream of this.#streams) stream.probe();
      for (const socket of this.#sockets()) socket.send(PROBE);
      await sleep(waitMs);
      if (!isFull()) return;
    }
    throw new TurnlogError("too_many_followers", `This conversation is at ${limit}.`);
  }
}

/** A steering message leaves the queue under the id of the turn that it joins, and a series has no turn. */
function concerns({ turn, desc }: AgentEvent, id: string): boolean {
  return (
    turn === id || ((desc.type === "MessageUnqueued" || desc.type === "MessageRescheduled") && desc.messageId === id)
  );
}
