// Reads a request's body in chunks, and bounds the memory that the bodies arriving in one isolate take together.

import { abortable, within } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { MAX_ARRIVING_BYTES } from "../../common/limits.ts";
import { ByteSemaphore, type Permit } from "../../common/semaphore.ts";
import { type ByteReader, byteReader } from "../../models/bytes.ts";

const CHUNK_BYTES = 64 * 1024;
/** `discard` gives up on a body that is longer than this, or that is silent for this long. */
const MAX_DISCARDED_BYTES = 64 * 1024 * 1024;
const DISCARD_SILENCE_MS = 2_000;

/**
 * While other requests wait for memory, a client must send at this rate, may pause for at most `MAX_PAUSE_MS`, and must
 * finish within `MAX_ARRIVAL_MS`. Otherwise a few slow clients could hold all of the memory.
 */
const MIN_BYTES_PER_MS = 64;
const MAX_PAUSE_MS = 5_000;
const MAX_ARRIVAL_MS = 30_000;
/** While no other request waits, a client is dropped only after this much further silence. */
const MAX_SILENCE_MS = 60_000;
const CHECK_EVERY_MS = 1_000;

/** Creates a memory budget for request bodies. A body that waits for it stays unread in its connection. */
export function bodySemaphore(): ByteSemaphore {
  return new ByteSemaphore(MAX_ARRIVING_BYTES, "Too many large bodies are arriving. Send the request again.");
}

/** The body's length according to the request's headers, if they give one. */
export function statedBytes({ headers }: Request): number | undefined {
  const length = headers.get("Content-Length");
  return length === null || headers.has("Transfer-Encoding") ? undefined : Number(length);
}

/** A request's body that is being read. */
export class Incoming {
  /** How many bytes have been read. */
  bytes = 0;
  readonly #reader: ByteReader;
  readonly #statedBytes: number;
  #reservation: Reservation | undefined;

  constructor(body: ReadableStream<Uint8Array>, statedBytes = 0) {
    this.#reader = byteReader(body, CHUNK_BYTES);
    this.#statedBytes = statedBytes;
  }

  /** Holds `permit` for this body, and returns the function that releases it. A client that is too slow fails `next`. */
  hold(permit: Permit): () => void {
    this.#reservation = new Reservation(permit);
    return this.#reservation.release;
  }

  /** The next chunk, or `undefined` at the end. A chunk is valid only until the next call. */
  async next(): Promise<Uint8Array | undefined> {
    const reservation = this.#reservation;
    const reading = this.#reader.read().catch(() => {
      throw new TurnlogError("invalid_request", "The body broke off.");
    });
    const { done, value } = await (reservation ? abortable(reading, reservation.tooSlow) : reading);
    if (done) {
      reservation?.stopChecking();
      return undefined;
    }
    this.bytes += value.byteLength;
    reservation?.received(value.byteLength);
    return value;
  }

  /**
   * Reads and drops the rest of the body. Await it before refusing the request, because a client that is answered in
   * the middle of its upload often sees a connection reset instead of the response.
   */
  async discard(): Promise<void> {
    const maxBytes = this.bytes + MAX_DISCARDED_BYTES;
    let keepsReading = this.#statedBytes <= maxBytes && !this.#reservation?.tooSlow.aborted;
    this.#reservation?.release();
    this.#reservation = undefined;
    while (keepsReading && this.bytes <= maxBytes) {
      const reading = this.next().catch(() => undefined);
      keepsReading = (await within(reading, DISCARD_SILENCE_MS, () => undefined)) !== undefined;
    }
    this.#reader.cancel();
  }
}

/** A permit that is held for a body, with a check that the client sends the body fast enough. */
class Reservation {
  readonly #controller = new AbortController();
  /** Aborts, with the error to answer, if the client is too slow. */
  readonly tooSlow: AbortSignal = this.#controller.signal;
  readonly #permit: Permit;
  readonly #timer = setInterval(() => this.#check(), CHECK_EVERY_MS);
  readonly #startedAt = Date.now();
  /** The time by which more bytes must arrive. */
  #dueAt = this.#startedAt + MAX_PAUSE_MS;

  constructor(permit: Permit) {
    this.#permit = permit;
  }

  readonly release = (): void => {
    this.stopChecking();
    this.#permit.release();
  };

  received(bytes: number): void {
    const now = Date.now();
    this.#dueAt = Math.min(Math.max(this.#dueAt, now) + bytes / MIN_BYTES_PER_MS, now + MAX_PAUSE_MS);
  }

  stopChecking(): void {
    clearInterval(this.#timer);
  }

  #check(): void {
    const now = Date.now();
    const isSlow = now > this.#dueAt || now > this.#startedAt + MAX_ARRIVAL_MS;
    if (now <= this.#dueAt + MAX_SILENCE_MS && !(isSlow && this.#permit.isContended())) return;
    this.stopChecking();
    this.#controller.abort(new TurnlogError("unavailable", "The body came too slowly. Send the request again."));
  }
}
