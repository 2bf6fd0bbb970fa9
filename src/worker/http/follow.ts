// Following a whole conversation without keeping its object awake. While a turn runs, the object's bytes are piped
// on natively. In between, this Worker holds the client's stream and waits on a socket that lets the object hibernate.
import { within } from "../../common/async.ts";
import type { Remote } from "../stub.ts";
import { HEARTBEAT, PROBE, SSE_HEADERS, type StreamOptions } from "../wire.ts";

export async function followConversation(
  remote: Remote,
  options: StreamOptions,
  signal: AbortSignal,
): Promise<Response> {
  const watcher = crypto.randomUUID();
  const opened = await remote.watch(watcher, options.limits.maxFollowers);
  if (!opened.webSocket) return opened;
  const bell = new Bell(opened.webSocket);
  signal.addEventListener("abort", () => bell.close());
  const follow = (after: string | undefined): Promise<Response> =>
    remote.fetch({ op: "follow", ...options, after, watcher });

  const first = await follow(options.after).catch((error: unknown) => {
    bell.close();
    throw error;
  });
  if (!first.ok) {
    bell.close();
    return first;
  }

  const { readable, writable } = new IdentityTransformStream();
  const relay = async (): Promise<void> => {
    for (let response = first; response.ok; ) {
      await response.body?.pipeTo(writable, { preventClose: true, preventAbort: true });
      const cursor = await bell.next(writable, options.limits.heartbeatMs);
      if (cursor === undefined) return;
      response = await follow(cursor);
    }
  };
  // Whichever side has gone, the stream just ends: a client that is still there resumes from its cursor.
  const end = (): Promise<void> => {
    bell.close();
    return writable.close().catch(() => {});
  };
  relay().then(end, end);
  return new Response(readable, { headers: SSE_HEADERS });
}

/** The Worker's end of the socket. */
class Bell {
  readonly #socket: WebSocket;
  #cursor: string | undefined;
  #closed = false;
  #wake: (() => void) | undefined;

  constructor(socket: WebSocket) {
    this.#socket = socket;
    socket.accept();
    socket.addEventListener("message", ({ data }) => {
      if (data !== PROBE) this.#cursor = `${data}`;
      this.#wake?.();
    });
    socket.addEventListener("close", () => this.close());
    socket.addEventListener("error", () => this.close());
  }

  /** The cursor to go on from, or nothing if the socket has closed. Meanwhile it keeps the client's stream alive. */
  async next(writable: WritableStream, heartbeatMs: number): Promise<string | undefined> {
    const writer = writable.getWriter();
    const waiting = (): boolean => this.#cursor === undefined && !this.#closed;
    try {
      while (waiting()) {
        await within(new Promise<void>((resolve) => (this.#wake = resolve)), heartbeatMs, () => {});
        if (waiting()) await writer.write(new TextEncoder().encode(HEARTBEAT));
      }
    } finally {
      writer.releaseLock();
    }
    const cursor = this.#closed ? undefined : this.#cursor;
    this.#cursor = undefined;
    return cursor;
  }

  close(): void {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.close(1000);
    this.#closed = true;
    this.#wake?.();
  }
}
