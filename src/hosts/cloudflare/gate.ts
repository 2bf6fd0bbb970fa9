// Bounds the bytes of the bodies that an isolate is taking in. The rest wait, unread, in their connections.

import { abortable } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { MAX_ARRIVING_BYTES } from "../../common/limits.ts";

const TICK_MS = 1_000;
const MAX_WAITING = 1_000;
const MAX_WAIT_MS = 120_000;
/** While others wait, a sender keeps its place only at this pace, with this much slack, and for this long. */
const MIN_BYTES_PER_MS = 64;
const SLACK_MS = 5_000;
const MAX_ARRIVAL_MS = 30_000;
/** With nobody waiting, only silence costs a place. */
const MAX_SILENCE_MS = 60_000;
/** The runtime may drop a request without running any more of its code. That shows in its timer standing still. */
const DEAD_AFTER_MS = 10_000;

/** One body's place, from when it asks for one until it leaves. */
export class Place {
  readonly sender: string;
  readonly bytes: number;
  readonly admitted = Promise.withResolvers<void>();
  readonly #lost = new AbortController();
  readonly leave: () => void;
  state: "waiting" | "arriving" | "arrived" = "waiting";
  since = Date.now();
  seenAt = this.since;
  #dueAt = 0;

  constructor(sender: string, bytes: number, leave: () => void) {
    this.sender = sender;
    this.bytes = bytes;
    this.leave = leave;
  }

  /** Aborts, with the refusal, when the place is lost. */
  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  admit(now: number): void {
    this.state = "arriving";
    this.since = now;
    this.#dueAt = now + SLACK_MS;
    this.admitted.resolve();
  }

  received(bytes: number): void {
    const now = Date.now();
    this.#dueAt = Math.min(Math.max(this.#dueAt, now) + bytes / MIN_BYTES_PER_MS, now + SLACK_MS);
  }

  /** Only the place's own request may call it, since a signal belongs to the request that made it. */
  check(now: number, isWanted: () => boolean): void {
    this.seenAt = now;
    if (this.state === "waiting" && now > this.since + MAX_WAIT_MS) this.#lost.abort(busy());
    if (this.state !== "arriving") return;
    const isSlow = now > this.#dueAt || now > this.since + MAX_ARRIVAL_MS;
    if (now > this.#dueAt + MAX_SILENCE_MS || (isSlow && isWanted()))
      this.#lost.abort(new TurnlogError("unavailable", "The body came too slowly. Send the request again."));
  }
}

/** It is shared by all the requests of an isolate. Each keeps time for its own place, so no one request runs it. */
export class Gate {
  readonly #places = new Set<Place>();
  /** Those who wait for room, and not merely behind their own other bodies. */
  #isFull = false;

  /** Resolves when there is room for `bytes`. No sender gets over half of the room, unless with one body. */
  async enter(sender: string, bytes: number, gone?: AbortSignal): Promise<Place> {
    if (this.#places.size >= MAX_WAITING) throw busy();
    const place: Place = new Place(sender, Math.min(bytes, MAX_ARRIVING_BYTES), () => {
      clearInterval(timer);
      gone?.removeEventListener("abort", place.leave);
      if (this.#places.delete(place)) this.#admit();
    });
    const timer = setInterval(() => {
      this.#places.add(place);
      place.check(Date.now(), () => this.#isFull || this.#hasWaiting(sender));
      if (place.state === "waiting") this.#admit();
    }, TICK_MS);
    gone?.addEventListener("abort", place.leave);
    this.#places.add(place);
    this.#admit();
    try {
      const lost = gone ? AbortSignal.any([place.signal, gone]) : place.signal;
      if (place.state === "waiting") await abortable(place.admitted.promise, lost);
      return place;
    } catch {
      place.leave();
      throw busy();
    }
  }

  #hasWaiting(sender: string): boolean {
    return [...this.#places].some((place) => place.state === "waiting" && place.sender === sender);
  }

  #admit(): void {
    const now = Date.now();
    const held = new Map<string, number>();
    let total = 0;
    const count = ({ sender, bytes }: Place): void => {
      held.set(sender, (held.get(sender) ?? 0) + bytes);
      total += bytes;
    };
    for (const place of this.#places) {
      if (now > place.seenAt + DEAD_AFTER_MS) this.#places.delete(place);
      else if (place.state !== "waiting") count(place);
    }
    this.#isFull = false;
    for (const place of this.#places) {
      const own = held.get(place.sender);
      if (place.state !== "waiting" || (own && own + place.bytes > MAX_ARRIVING_BYTES / 2)) continue;
      this.#isFull = total + place.bytes > MAX_ARRIVING_BYTES;
      if (this.#isFull) return;
      place.admit(now);
      count(place);
    }
  }
}

function busy(): TurnlogError {
  return new TurnlogError("unavailable", "Too many large bodies are arriving. Send the request again.");
}
