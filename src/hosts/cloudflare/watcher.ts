// Waiting without keeping the object awake. While there is something to tell, the object's bytes are piped on
// natively. In between, this Worker holds the client's request and waits on a socket that lets the object hibernate.

import { sleep, within } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import type { HttpLimits } from "../../common/limits.ts";
import { SSE_HEADERS } from "../../protocols/port.ts";
import { HANDOVER_HEADER, HEARTBEAT, type ObjectRequest, PARKED, PARKED_HEADER, PROBE } from "./wire.ts";

/** The waits of one conversation lose their sockets together, so they spread out over this before they come back. */
const RECONNECT_MS = 250;
/** A socket costs a request, so a stream that is over within this gets none. */
const JOIN_AFTER_MS = 500;

/** The object that is waited on. */
export interface Watched {
  readonly limits: HttpLimits;
  readonly signal: AbortSignal | undefined;
  fetch(request: ObjectRequest): Promise<Response>;
  /** Opens a socket, or gives the refusal. */
  watch(watcher: string, isWait: boolean, joins: boolean): Promise<Response>;
}

/** Asks `request` each time that the object has news for it, and makes one response of the answers. */
export async function relay(object: Watched, request: ObjectRequest): Promise<Response> {
  const watcher = new Watcher(object, request);
  let streaming = false;
  try {
    let response = await watcher.ask();
    while (response.headers.has(PARKED_HEADER)) {
      await response.body?.cancel();
      await watcher.sleep();
      response = await watcher.ask();
    }
    streaming = isStream(response);
    return streaming ? joinStreams(watcher, response, request) : response;
  } finally {
    if (!streaming) watcher.close();
  }
}

/** Passes on a stream that the object has begun. If its turn goes to sleep, `request` asks for the rest. */
export function takeOver(object: Watched, request: ObjectRequest, id: string, first: Response): Response {
  const watcher = new Watcher(object, request);
  watcher.join(id);
  return joinStreams(watcher, first, request);
}

export function isStream({ headers }: Response): boolean {
  return headers.get("Content-Type") === SSE_HEADERS["Content-Type"];
}

/** With `breaks`, the connection is broken, so that the client cannot take the stream for a whole one. */
export function endStream(writable: WritableStream, breaks: boolean | undefined): Promise<void> {
  return (breaks ? writable.abort("The reply was cut off.") : writable.close()).catch(() => {});
}

function joinStreams(watcher: Watcher, first: Response, { breaksIfCut }: ObjectRequest): Response {
  const { readable, writable } = new IdentityTransformStream();
  /** Gives whether the object said all that there was. */
  const pipe = async (): Promise<boolean> => {
    let response = first;
    for (; isStream(response); response = await watcher.ask()) {
      await response.body?.pipeTo(writable, { preventClose: true, preventAbort: true });
      await watcher.joined();
      const writer = writable.getWriter();
      await watcher.sleep(() => writer.write(new TextEncoder().encode(HEARTBEAT))).finally(() => writer.releaseLock());
      if (!watcher.goesOn) return true;
    }
    return response.ok;
  };
  // A stream with cursors just ends, whichever side has gone: a client that is still there resumes it.
  const end = (isWhole: boolean): Promise<void> => {
    watcher.close();
    return endStream(writable, !isWhole && breaksIfCut);
  };
  pipe().then(end, () => end(false));
  const response = new Response(readable, { headers: first.headers });
  response.headers.delete(HANDOVER_HEADER);
  return response;
}

/** One request and the Worker's end of its socket. */
class Watcher {
  readonly #object: Watched;
  readonly #request: ObjectRequest;
  #id = "";
  #socket: WebSocket | undefined;
  /** Where the object's last answer ended. */
  #cursor: string | undefined;
  /** What the socket has said since the object was last asked. */
  #heard = { parked: false, news: false };
  #wake: (() => void) | undefined;
  #joinTimer: ReturnType<typeof setTimeout> | undefined;
  #joining: Promise<unknown> | undefined;
  #isOver = false;

  constructor(object: Watched, request: ObjectRequest) {
    this.#object = object;
    this.#request = request;
    object.signal?.addEventListener("abort", () => this.close());
  }

  /** Opens the socket of a stream that has begun, if that lasts. Without one, the object just serves it to its end. */
  join(id: string): void {
    this.#joinTimer = setTimeout(() => {
      this.#joining = this.#connect(id).then(
        (refusal) => refusal?.body?.cancel(),
        () => {},
      );
    }, JOIN_AFTER_MS);
  }

  /** Call it at a stream's end, which may overtake the socket that it was parked on. */
  joined(): Promise<unknown> | undefined {
    if (this.#joinTimer !== undefined) clearTimeout(this.#joinTimer);
    return this.#joining;
  }

  /** After `sleep`: whether there is more to ask for, from a known place. */
  get goesOn(): boolean {
    return this.#socket !== undefined || this.#heard.parked;
  }

  async ask(): Promise<Response> {
    const refusal = this.#socket ? undefined : await this.#connect();
    if (refusal) return refusal;
    if (this.#object.signal?.aborted) throw new TurnlogError("unavailable", "The client has gone.");
    this.#heard = { parked: false, news: false };
    return this.#object.fetch({ ...this.#request, ...(this.#cursor && { after: this.#cursor }), watcher: this.#id });
  }

  /** Resolves when there is news, or the socket has closed. Meanwhile `heartbeat` keeps a client's stream alive. */
  async sleep(heartbeat?: () => Promise<void>): Promise<void> {
    const isQuiet = (): boolean => this.#socket !== undefined && !this.#heard.news;
    while (isQuiet()) {
      const woken = new Promise<void>((resolve) => (this.#wake = resolve));
      await (heartbeat ? within(woken, this.#object.limits.heartbeatMs, () => {}) : woken);
      if (isQuiet()) await heartbeat?.();
    }
  }

  close(): void {
    this.#isOver = true;
    void this.joined();
    this.#hangUp();
  }

  #hangUp(): void {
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
    socket.addEventListener("message", ({ data }) => this.#hear(`${data}`));
    for (const type of ["close", "error"] as const) {
      socket.addEventListener(type, () => {
        if (this.#socket === socket) this.#hangUp();
      });
    }
    if (this.#isOver) this.#hangUp();
    return undefined;
  }

  #hear(text: string): void {
    if (text !== PROBE) {
      this.#heard[text.startsWith(PARKED) ? "parked" : "news"] = true;
      this.#cursor = text.replace(PARKED, "");
    }
    // That a wait is parked is no reason to write to its client.
    if (!text.startsWith(PARKED)) this.#wake?.();
  }
}
