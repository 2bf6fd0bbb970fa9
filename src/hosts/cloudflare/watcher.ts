// Lets a request wait without keeping the Durable Object awake. While the object has events to send, the runtime pipes
// its response to the client. In between, the request is "parked": this Worker holds the client's connection and waits
// on a WebSocket, which lets the object hibernate. The object's side is in object/followers.ts.

import { sleep, within } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import type { HttpLimits } from "../../common/limits.ts";
import { SSE_HEADERS } from "../../protocols/port.ts";
import { HANDOVER_HEADER, HEARTBEAT, type ObjectRequest, PARKED, PARKED_HEADER, PROBE } from "./wire.ts";

/**
 * The longest random delay before reconnecting. All of a conversation's sockets close together, so this spreads them
 * out.
 */
const RECONNECT_MS = 250;
/** Opening a socket costs a request, so a stream that ends within this time gets none. */
const JOIN_AFTER_MS = 500;

/** The Durable Object that a request waits on. */
export interface Watched {
  readonly limits: HttpLimits;
  readonly signal: AbortSignal | undefined;
  fetch(request: ObjectRequest): Promise<Response>;
  /** Opens a socket. Returns the upgrade response, or an error response if the object refuses. */
  watch(watcher: string, isWait: boolean, joins: boolean): Promise<Response>;
}

/** Sends `request` to the object each time that it has new events, and joins the responses into one. */
export async function relay(object: Watched, request: ObjectRequest): Promise<Response> {
  const watcher = new Watcher(object, request);
  let streaming = false;
  try {
    let response = await watcher.fetchNext();
    while (response.headers.has(PARKED_HEADER)) {
      await response.body?.cancel();
      await watcher.sleep();
      response = await watcher.fetchNext();
    }
    streaming = isStream(response);
    return streaming ? joinStreams(watcher, response, request) : response;
  } finally {
    if (!streaming) watcher.close();
  }
}

/** Relays a stream that the object has already begun. If the turn goes to sleep, `request` later fetches the rest. */
export function takeOver(object: Watched, request: ObjectRequest, id: string, first: Response): Response {
  const watcher = new Watcher(object, request);
  watcher.join(id);
  return joinStreams(watcher, first, request);
}

export function isStream({ headers }: Response): boolean {
  return headers.get("Content-Type") === SSE_HEADERS["Content-Type"];
}

/**
 * Ends a stream. With `breaks` it aborts the connection, so that the client cannot mistake the stream for a complete
 * one.
 */
export function endStream(writable: WritableStream, breaks: boolean | undefined): Promise<void> {
  return (breaks ? writable.abort("The reply was cut off.") : writable.close()).catch(() => {});
}

function joinStreams(watcher: Watcher, first: Response, { breaksIfCut }: ObjectRequest): Response {
  const { readable, writable } = new IdentityTransformStream();
  /** Pipes each of the object's responses in turn. Returns whether the stream is complete. */
  const pipe = async (): Promise<boolean> => {
    let response = first;
    for (; isStream(response); response = await watcher.fetchNext()) {
      await response.body?.pipeTo(writable, { preventClose: true, preventAbort: true });
      await watcher.joined();
      const writer = writable.getWriter();
      await watcher.sleep(() => writer.write(new TextEncoder().encode(HEARTBEAT))).finally(() => writer.releaseLock());
      if (!watcher.hasMore) return true;
    }
    return response.ok;
  };
  // A stream with cursors simply ends, whichever side has disconnected. A client that is still there resumes it.
  const end = (isWhole: boolean): Promise<void> => {
    watcher.close();
    return endStream(writable, !isWhole && breaksIfCut);
  };
  pipe().then(end, () => end(false));
  const response = new Response(readable, { headers: first.headers });
  response.headers.delete(HANDOVER_HEADER);
  return response;
}

/** One waiting request, and the Worker's end of its socket. */
class Watcher {
  readonly #object: Watched;
  readonly #request: ObjectRequest;
  #id = "";
  #socket: WebSocket | undefined;
  /** The cursor at which the object's last response ended. */
  #cursor: string | undefined;
  /** The messages that the socket has received since the last request to the object. */
  #received = { parked: false, newEvents: false };
  #wake: (() => void) | undefined;
  #joinTimer: ReturnType<typeof setTimeout> | undefined;
  #joining: Promise<unknown> | undefined;
  #isOver = false;

  constructor(object: Watched, request: ObjectRequest) {
    this.#object = object;
    this.#request = request;
    object.signal?.addEventListener("abort", () => this.close());
  }

  /**
   * Opens a socket for a stream that has begun, after `JOIN_AFTER_MS`. Without one, the object serves the stream to its
   * end.
   */
  join(id: string): void {
    this.#joinTimer = setTimeout(() => {
      this.#joining = this.#connect(id).then(
        (refusal) => refusal?.body?.cancel(),
        () => {},
      );
    }, JOIN_AFTER_MS);
  }

  /**
   * Call this when a stream ends. It waits for a socket that is still connecting, since the stream's end can arrive
   * first.
   */
  joined(): Promise<unknown> | undefined {
    if (this.#joinTimer !== undefined) clearTimeout(this.#joinTimer);
    return this.#joining;
  }

  /** After `sleep`, whether there is more to fetch from a known cursor. */
  get hasMore(): boolean {
    return this.#socket !== undefined || this.#received.parked;
  }

  async fetchNext(): Promise<Response> {
    const refusal = this.#socket || this.#isOver ? undefined : await this.#connect();
    if (refusal) return refusal;
    if (this.#object.signal?.aborted) throw new TurnlogError("unavailable", "The client has gone.");
    this.#received = { parked: false, newEvents: false };
    return this.#object.fetch({ ...this.#request, ...(this.#cursor && { after: this.#cursor }), watcher: this.#id });
  }

  /**
   * Resolves when the object has new events or the socket has closed. Meanwhile, `heartbeat` keeps the client's stream
   * alive.
   */
  async sleep(heartbeat?: () => Promise<void>): Promise<void> {
    const isQuiet = (): boolean => this.#socket !== undefined && !this.#received.newEvents;
    while (isQuiet()) {
      const woken = new Promise<void>((resolve) => (this.#wake = resolve));
      await (heartbeat ? within(woken, this.#object.limits.heartbeatMs, () => {}) : woken);
      if (isQuiet()) await heartbeat?.();
    }
  }

  close(): void {
    this.#isOver = true;
    void this.joined();
    this.#closeSocket();
  }

  #closeSocket(): void {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.close(1000);
    this.#socket = undefined;
    this.#wake?.();
  }

  async #connect(joins?: string): Promise<Response | undefined> {
    if (this.#id !== "") await sleep(RECONNECT_MS * Math.random());
    this.#id = joins ?? crypto.randomUUID();
    const opened = await this.#object.watch(this.#id, this.#request.mayPark === true, joins !== undefined);
    const socket = opened.webSocket;
    if (!socket) return opened;
    this.#socket = socket;
    socket.accept();
    socket.addEventListener("message", ({ data }) => this.#onMessage(`${data}`));
    for (const type of ["close", "error"] as const) {
      socket.addEventListener(type, () => {
        if (this.#socket === socket) this.#closeSocket();
      });
    }
    if (this.#isOver) this.#closeSocket();
    return undefined;
  }

  #onMessage(text: string): void {
    if (text !== PROBE) {
      this.#received[text.startsWith(PARKED) ? "parked" : "newEvents"] = true;
      this.#cursor = text.replace(PARKED, "");
    }
    // A parked message does not wake `sleep`, which would only send the client a needless heartbeat.
    if (!text.startsWith(PARKED)) this.#wake?.();
  }
}
