import { inTime, type MaybePromise, sleep } from "../../common/async.ts";
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import { HTTP_LIMITS } from "../../common/limits.ts";
import { cutToChars } from "../../common/text.ts";
import type { AgentEvent } from "../../events/schema.ts";
import type { Subscriber } from "../../log/feed.ts";
import type { Follower } from "../../log/follower.ts";
import { type Encoder, type Following, SSE_HEADERS, type StreamLimits } from "../../protocols/port.ts";
import { HEARTBEAT, PARKED, PROBE } from "../wire.ts";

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

  /** Opens the socket of a follower of the whole conversation, or of a wait for one turn, if fewer than `max` are open. */
  async watch(watcher: string, max: number, isWait: boolean): Promise<Response> {
    const isFull = (): boolean => (isWait ? this.#sockets(WAIT).length : this.#count("follower")) >= max;
    while (isFull()) await this.#makeRoom(isFull, `${isWait ? "maxWaits" : "maxFollowers"} (${max})`);
    const { 0: theirs, 1: ours } = new WebSocketPair();
    this.#ctx.acceptWebSocket(ours, isWait ? [watcher, WAIT] : [watcher]);
    return new Response(null, { status: 101, webSocket: theirs });
  }

  /** From now on the watcher waits for an event after `cursor`: one of `turn`, if that is given. */
  park(watcher: string, cursor: string, turn: string | undefined): void {
    for (const socket of this.#sockets(watcher)) {
      socket.serializeAttachment((turn === undefined ? cursor : { cursor, turn }) satisfies Parked);
      if (turn !== undefined) socket.send(PARKED + cursor);
    }
  }

  /** Streams to a watcher until `isAsleep`, and then parks it. If the stream ends in any other way, so does the socket. */
  streamTo(
    watcher: string,
    follower: Follower,
    { turn, encoder, limits }: Following,
    isAsleep: () => boolean,
  ): Response {
    let parked = false;
    const park = (): boolean => {
      parked = isAsleep();
      if (parked) this.park(watcher, follower.cursor, turn);
      return parked;
    };
    return this.#keep(openStream(follower, encoder, limits, park), () => {
      if (!parked) for (const socket of this.#sockets(watcher)) socket.close();
    });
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
      return this.#keep(reply, () => this.#open[kind]--);
    } finally {
      if (!streaming) this.#open[kind]--;
    }
  }

  /** Keeps a stream where it can be probed, until it is over. */
  #keep(stream: Stream, onOver: () => void): Response {
    this.#streams.add(stream);
    void stream.done.then(() => {
      this.#streams.delete(stream);
      onOver();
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

/** A steering message leaves the queue under the id of the turn that it joins. */
function concerns({ turn, desc }: AgentEvent, id: string): boolean {
  return turn === id || (desc.type === "MessageUnqueued" && desc.messageId === id);
}

const utf8 = new TextEncoder();
/** Larger text goes out in slices, so that a slow reader is seen to make progress and no event is copied whole. */
const MAX_WRITE_CHARS = 64 * 1024;

export interface Stream {
  response: Response;
  /** Settles when the stream is over, with whether it ended whole. It never rejects. */
  done: Promise<boolean>;
  /** Sends a comment now. Writing is the only sure way to learn that a client has gone. */
  probe(): void;
}

/** Writes a follower's events as SSE, at the pace of whoever reads them, until it ends or `isOver` says so. */
export function openStream(follower: Follower, encoder: Encoder, limits: StreamLimits, isOver?: () => boolean): Stream {
  const { readable, writable } = new IdentityTransformStream();
  const writer = writable.getWriter();
  const stalled = Promise.withResolvers<never>();
  let comment = true;
  let writingSince: number | undefined;

  const probe = (): void => {
    comment = true;
    follower.interrupt();
  };
  const heartbeat = setInterval(() => {
    if (writingSince !== undefined && Date.now() - writingSince >= limits.stalledFollowerMs) stalled.reject();
    else probe();
  }, limits.heartbeatMs);

  const write = (text: string): Promise<void> => {
    const pieces = encoder.expand?.(text);
    return pieces ? writeEach(pieces) : writeSlices(text);
  };
  const writeEach = async (pieces: AsyncIterable<string>): Promise<void> => {
    for await (const piece of pieces) await writeSlices(piece);
  };
  const writeSlices = async (text: string): Promise<void> => {
    for (let rest = text; rest !== ""; ) {
      const slice = cutToChars(rest, MAX_WRITE_CHARS);
      rest = rest.slice(slice.length);
      writingSince = Date.now();
      await writer.write(utf8.encode(slice));
      writingSince = undefined;
    }
  };

  const pump = async (): Promise<void> => {
    for (;;) {
      let text = comment ? HEARTBEAT : "";
      comment = false;
      for (const frame of follower.take()) {
        text += encoder.frame(frame);
        if (text.length < MAX_WRITE_CHARS) continue;
        await write(text);
        text = "";
      }
      if (follower.ended && text !== "") await follower.durable();
      await write(text);
      if (follower.ended || (follower.caughtUp && isOver?.())) return;
      if (!comment) await follower.ready();
    }
  };

  const finish = (whole: boolean): boolean => {
    clearInterval(heartbeat);
    follower.close();
    (whole ? writer.close() : writer.abort("The follower was dropped.")).catch(() => {});
    return whole;
  };
  const done = Promise.race([pump(), stalled.promise]).then(
    () => finish(true),
    (error: unknown) => {
      // A write that fails or stalls only means that the client has gone.
      if (writingSince === undefined) report("stream_failed", { cause: describeCause(error) });
      return finish(false);
    },
  );
  return { response: new Response(readable, { headers: { ...SSE_HEADERS, ...encoder.headers } }), done, probe };
}

/** Writes `pieces` at the client's pace. A client that stops reading is dropped, since it keeps the object awake. */
export function streamResponse(
  pieces: AsyncIterable<string | Uint8Array>,
  headers: Record<string, string>,
  size?: number,
): Response {
  const { readable, writable } = size === undefined ? new IdentityTransformStream() : new FixedLengthStream(size);
  const writer = writable.getWriter();
  let isWriting = false;
  const pump = async (): Promise<void> => {
    for await (const piece of pieces) {
      isWriting = true;
      const bytes = typeof piece === "string" ? utf8.encode(piece) : piece;
      await inTime(writer.write(bytes), HTTP_LIMITS.stalledFollowerMs, "The client");
      isWriting = false;
    }
    isWriting = true;
    await writer.close();
  };
  pump().catch((error: unknown) => {
    if (!isWriting) report("stream_failed", { cause: describeCause(error) });
    writer.abort("The response broke off.").catch(() => {});
  });
  return new Response(readable, { headers });
}
