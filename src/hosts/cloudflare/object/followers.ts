import { describeLimit } from "../../../common/amounts.ts";
import { type MaybePromise, sleep } from "../../../common/async.ts";
import { TurnlogError } from "../../../common/error.ts";
import type { AgentEvent } from "../../../kernel/events/schema.ts";
import type { Subscriber } from "../../../kernel/log/feed.ts";
import type { Follower } from "../../../kernel/log/follower.ts";
import type { Encoder, StreamLimits } from "../../../protocols/port.ts";
import { PARKED, PROBE } from "../wire.ts";
import { openStream, type Stream } from "./streams.ts";

/**
 * The delays between probes. A dead connection is detected only on the second write to it, so when a limit is reached,
 * every connection is probed a few times before a request is refused.
 */
const PROBE_WAITS_MS = [10, 20, 40, 80, 160, 320];
/** Requests that send a message are counted separately, so that readers cannot lock out a sender. */
const SENDERS_PER_FOLLOWER = 2;

/** The tag of a socket on which a request waits for one turn. */
const WAIT = "wait";

/** The attachment of a parked socket: the cursor to resume from, with a turn's id if only that turn's events matter. */
type Parked = string | { cursor: string; turn: string };

/**
 * All the requests that are waiting on the conversation. An open response keeps the Durable Object awake and billed, so
 * one is open only while there are events to send. In between, the request is "parked": its Worker waits on a
 * hibernatable WebSocket, and is sent the cursor to resume from when there are new events. See ../watcher.ts.
 */
export class Followers implements Subscriber {
  readonly #ctx: DurableObjectState;
  readonly #streams = new Set<Stream>();
  /** The streams that have no socket yet, by watcher id. Each callback is called when its stream's socket opens. */
  readonly #unwatched = new Map<string, () => void>();
  /** The number of open requests that have no socket. */
  readonly #open = { follower: 0, sender: 0 };

  constructor(ctx: DurableObjectState) {
    this.#ctx = ctx;
  }

  /** Notifies the parked sockets that are waiting for these events. */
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
   * Opens the socket for a follower of the whole conversation, or for a wait on one turn, if fewer than `max` are open.
   * With `joins`, the socket is for a stream that has already begun, and is not opened if that stream has ended.
   */
  async watch(watcher: string, max: number, isWait: boolean, joins: boolean): Promise<Response> {
    const isFull = (): boolean => (isWait ? this.#sockets(WAIT).length : this.#count("follower")) >= max;
    while (isFull()) await this.#makeRoom(isFull, isWait ? "maxWaits" : "maxFollowers", max);
    const onWatched = this.#unwatched.get(watcher);
    if (joins && !onWatched) return new Response(null, { status: 204 });
    const { 0: theirs, 1: ours } = new WebSocketPair();
    this.#ctx.acceptWebSocket(ours, isWait ? [watcher, WAIT] : [watcher]);
    onWatched?.();
    return new Response(null, { status: 101, webSocket: theirs });
  }

  /** Parks the watcher until there is an event after `cursor`. If `turn` is given, only that turn's events count. */
  park(watcher: string, cursor: string, turn: string | undefined): void {
    for (const socket of this.#sockets(watcher)) {
      socket.serializeAttachment((turn === undefined ? cursor : { cursor, turn }) satisfies Parked);
      if (turn !== undefined) socket.send(PARKED + cursor);
    }
  }

  /**
   * Opens a stream that can be parked. Once the watcher has a socket and `asleep` returns what to wait for, the stream
   * ends and the watcher is parked. If the stream ends in any other way, its socket is closed.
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

  /**
   * Runs a request that has no socket, if the limit allows it. The request counts towards the limit until its stream
   * ends.
   */
  async admit(
    kind: "follower" | "sender",
    { maxFollowers }: StreamLimits,
    work: () => MaybePromise<Response | Stream>,
  ): Promise<Response> {
    const isFull = (): boolean => this.#count(kind) >= maxFollowers * (kind === "sender" ? SENDERS_PER_FOLLOWER : 1);
    while (isFull()) await this.#makeRoom(isFull, "maxFollowers", maxFollowers);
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

  /** Tracks a stream until it ends, so that it can be probed. */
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

  /**
   * Probes the connections to find dead ones, and throws if the limit is still reached. Another request may take the
   * free slot before the caller resumes, so the caller must check again.
   */
  async #makeRoom(isFull: () => boolean, limit: string, max: number): Promise<void> {
    for (const waitMs of PROBE_WAITS_MS) {
      for (const stream of this.#streams) stream.probe();
      for (const socket of this.#sockets()) socket.send(PROBE);
      await sleep(waitMs);
      if (!isFull()) return;
    }
    throw new TurnlogError(
      "too_many_followers",
      `This conversation already has ${describeLimit(limit, max, "open connections")}. Close one, or try again later.`,
    );
  }
}

/**
 * Whether the event is about the turn or queued message `id`. The message's id is checked too, because a steering
 * message is dequeued under the id of the turn that it joins, and a cron series has no turn.
 */
function concerns({ turn, desc }: AgentEvent, id: string): boolean {
  return (
    turn === id || ((desc.type === "MessageUnqueued" || desc.type === "MessageRescheduled") && desc.messageId === id)
  );
}
