import { sleep } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { Follower } from "../../conversation/follower.ts";
import type { Log } from "../../conversation/log.ts";
import { statusOf } from "../../conversation/state.ts";
import type { Encoder } from "../../protocols/encoder.ts";
import { PROBE, type StreamLimits, type StreamOptions } from "../wire.ts";
import { openStream, type Stream } from "./stream.ts";

/** A dead connection shows at the second write, so at the limit it is written to a few times before anyone is refused. */
const PROBES = 3;
const PROBE_MS = 20;
/** Requests that wait for their own turn are counted apart, so that onlookers cannot lock a sender out. */
const SENDERS_PER_FOLLOWER = 2;

/**
 * Everyone who is being streamed to. An open response would keep the object awake and billed, so a follower of the
 * whole conversation has a response only while a turn runs. In between, its Worker waits on a hibernatable socket,
 * which is sent the cursor to ask from when there is something new.
 */
export class Followers {
  readonly #ctx: DurableObjectState;
  /** Streams of one turn, for which no socket stands. */
  readonly #turnStreams = new Set<Stream>();
  #senders = 0;

  constructor(ctx: DurableObjectState) {
    this.#ctx = ctx;
  }

  /** Wakes the waiting sockets whenever `log` has a new event, and closes them when it closes. */
  listenTo(log: Log): void {
    log.feed.subscribers.add({
      push: ([event]) => {
        if (event?.seq !== undefined) for (const socket of this.#sockets()) ring(socket);
      },
      close: () => {
        for (const socket of this.#sockets()) socket.close();
      },
    });
  }

  async watch(watcher: string, maxFollowers: number): Promise<Response> {
    while (this.#isFull(maxFollowers)) await this.#makeRoom(maxFollowers);
    const { 0: theirs, 1: ours } = new WebSocketPair();
    this.#ctx.acceptWebSocket(ours, [watcher]);
    return new Response(null, { status: 101, webSocket: theirs });
  }

  /** The whole conversation, until it is idle. */
  followAll(log: Log, watcher: string, encoder: Encoder, { after, limits }: StreamOptions): Response {
    const follower = new Follower(log, { after });
    const park = (): boolean => {
      if (statusOf(log.state, Date.now()) === "running") return false;
      for (const socket of this.#sockets(watcher)) socket.serializeAttachment(follower.cursor);
      return true;
    };
    const { response, done } = openStream(follower, encoder, limits, park);
    void done.then((whole) => {
      if (!whole) for (const socket of this.#sockets(watcher)) socket.close();
    });
    return response;
  }

  /** One turn, for an onlooker. */
  async followTurn(log: Log, turn: string, encoder: Encoder, options: StreamOptions): Promise<Response> {
    while (this.#isFull(options.limits.maxFollowers)) await this.#makeRoom(options.limits.maxFollowers);
    const stream = streamTurn(log, turn, encoder, options);
    if (!stream) return new Response(null, { status: 204 });
    this.#turnStreams.add(stream);
    void stream.done.then(() => this.#turnStreams.delete(stream));
    return stream.response;
  }

  /** Runs a request that waits for its own turn, if there is room. Its place is held until its stream is over. */
  async asSender(
    { maxFollowers }: StreamLimits,
    work: () => Promise<Response | Stream | undefined>,
  ): Promise<Response> {
    if (this.#senders >= maxFollowers * SENDERS_PER_FOLLOWER) throw tooMany(maxFollowers);
    this.#senders++;
    let over: Promise<unknown> = Promise.resolve();
    try {
      const reply = (await work()) ?? new Response(null, { status: 204 });
      if (reply instanceof Response) return reply;
      over = reply.done;
      return reply.response;
    } finally {
      void over.then(() => this.#senders--);
    }
  }

  #sockets(watcher?: string): WebSocket[] {
    return this.#ctx.getWebSockets(watcher).filter((socket) => socket.readyState === WebSocket.OPEN);
  }

  #isFull(maxFollowers: number): boolean {
    return this.#turnStreams.size + this.#sockets().length >= maxFollowers;
  }

  async #makeRoom(maxFollowers: number): Promise<void> {
    for (let round = 0; round < PROBES; round++) {
      for (const stream of this.#turnStreams) stream.probe();
      for (const socket of this.#sockets()) socket.send(PROBE);
      await sleep(PROBE_MS);
      if (!this.#isFull(maxFollowers)) return;
    }
    throw tooMany(maxFollowers);
  }
}

/** A stream of one turn, or nothing if the cursor is past its end. */
export function streamTurn(
  log: Log,
  turn: string,
  encoder: Encoder,
  { after, limits }: StreamOptions,
): Stream | undefined {
  const follower = new Follower(log, { after, turn });
  return follower.ended ? undefined : openStream(follower, encoder, limits);
}

function ring(socket: WebSocket): void {
  const cursor: unknown = socket.deserializeAttachment();
  if (typeof cursor !== "string") return;
  socket.serializeAttachment(null);
  socket.send(cursor);
}

function tooMany(maxFollowers: number): TurnlogError {
  return new TurnlogError("too_many_followers", `This conversation is at maxFollowers (${maxFollowers}).`);
}
