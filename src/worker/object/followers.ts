import { sleep } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { Follower } from "../../log/follower.ts";
import type { Log } from "../../log/log.ts";
import { statusOf } from "../../log/state.ts";
import type { Encoder } from "../../protocols/encoder.ts";
import { PROBE, type StreamLimits, type StreamOptions } from "../wire.ts";
import { openStream, type Stream } from "./stream.ts";

/** A dead connection shows at the second write, so at a limit all are written to a few times before anyone is refused. */
const PROBE_WAITS_MS = [10, 20, 40, 80, 160, 320];
/** Requests that wait for their own turn are counted apart, so that onlookers cannot lock a sender out. */
const SENDERS_PER_FOLLOWER = 2;

/**
 * Everyone who is being streamed to. An open response would keep the object awake and billed, so a follower of the
 * whole conversation has a response only while a turn runs. In between, its Worker waits on a hibernatable socket,
 * which is sent the cursor to ask from when there is something new.
 */
export class Followers {
  readonly #ctx: DurableObjectState;
  readonly #streams = new Set<Stream>();
  /** Onlookers of one turn, for whom no socket stands. */
  #turnFollowers = 0;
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
    const isFull = (): boolean => this.#onlookers() >= maxFollowers;
    while (isFull()) await this.#makeRoom(isFull, maxFollowers);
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
    return this.#keep(openStream(follower, encoder, limits, park), (whole) => {
      if (!whole) for (const socket of this.#sockets(watcher)) socket.close();
    });
  }

  /** One turn, for an onlooker. */
  async followTurn(log: Log, turn: string, encoder: Encoder, options: StreamOptions): Promise<Response> {
    const { maxFollowers } = options.limits;
    const isFull = (): boolean => this.#onlookers() >= maxFollowers;
    while (isFull()) await this.#makeRoom(isFull, maxFollowers);
    const stream = streamTurn(log, turn, encoder, options);
    if (!stream) return new Response(null, { status: 204 });
    this.#turnFollowers++;
    return this.#keep(stream, () => this.#turnFollowers--);
  }

  /** Runs a request that waits for its own turn, if there is room. Its place is held until its stream is over. */
  async asSender(
    { maxFollowers }: StreamLimits,
    work: () => Promise<Response | Stream | undefined>,
  ): Promise<Response> {
    const isFull = (): boolean => this.#senders >= maxFollowers * SENDERS_PER_FOLLOWER;
    while (isFull()) await this.#makeRoom(isFull, maxFollowers);
    this.#senders++;
    let streaming = false;
    try {
      const reply = (await work()) ?? new Response(null, { status: 204 });
      if (reply instanceof Response) return reply;
      streaming = true;
      return this.#keep(reply, () => this.#senders--);
    } finally {
      if (!streaming) this.#senders--;
    }
  }

  /** Keeps a stream where it can be probed, until it is over. */
  #keep(stream: Stream, onOver: (whole: boolean) => void): Response {
    this.#streams.add(stream);
    void stream.done.then((whole) => {
      this.#streams.delete(stream);
      onOver(whole);
    });
    return stream.response;
  }

  #sockets(watcher?: string): WebSocket[] {
    return this.#ctx.getWebSockets(watcher).filter((socket) => socket.readyState === WebSocket.OPEN);
  }

  #onlookers(): number {
    return this.#turnFollowers + this.#sockets().length;
  }

  /** Another request may take the room before the caller goes on, so the caller checks again. */
  async #makeRoom(isFull: () => boolean, maxFollowers: number): Promise<void> {
    for (const waitMs of PROBE_WAITS_MS) {
      for (const stream of this.#streams) stream.probe();
      for (const socket of this.#sockets()) socket.send(PROBE);
      await sleep(waitMs);
      if (!isFull()) return;
    }
    throw new TurnlogError("too_many_followers", `This conversation is at maxFollowers (${maxFollowers}).`);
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
