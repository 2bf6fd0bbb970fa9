// A request's body, a piece at a time.

import { abortable, within } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { type ByteReader, byteReader } from "../../models/bytes.ts";
import type { Place } from "./gate.ts";

const PIECE_BYTES = 64 * 1024;
/** A refused body is not waited for if it is longer than this, or stops for this long. */
const MAX_DISCARDED_BYTES = 64 * 1024 * 1024;
const DISCARD_SILENCE_MS = 2_000;

/** The length that a request states, if it does. */
export function statedBytes({ headers }: Request): number | undefined {
  const length = headers.get("Content-Length");
  return length === null || headers.has("Transfer-Encoding") ? undefined : Number(length);
}

export class Incoming {
  /** Once there is one, it is told of the progress, and losing it ends the read. */
  place: Place | undefined;
  bytes = 0;
  readonly #reader: ByteReader;
  readonly #stated: number;

  constructor(body: ReadableStream<Uint8Array>, stated = 0) {
    this.#reader = byteReader(body, PIECE_BYTES);
    this.#stated = stated;
  }

  /** The next piece, which is valid until the one after, or nothing at the end. */
  async next(): Promise<Uint8Array | undefined> {
    const { place } = this;
    const reading = this.#reader.read().catch(() => {
      throw new TurnlogError("invalid_request", "The body broke off.");
    });
    const { done, value } = await (place ? abortable(reading, place.signal) : reading);
    if (done && place) place.state = "arrived";
    if (done) return undefined;
    this.bytes += value.byteLength;
    place?.received(value.byteLength);
    return value;
  }

  /** Await it before a refusal: a client that is answered in mid-upload often sees a reset in place of the answer. */
  async discard(): Promise<void> {
    const end = this.bytes + MAX_DISCARDED_BYTES;
    let goesOn = this.#stated <= end && !this.place?.signal.aborted;
    this.place?.leave();
    this.place = undefined;
    while (goesOn && this.bytes <= end) {
      const reading = this.next().catch(() => undefined);
      goesOn = (await within(reading, DISCARD_SILENCE_MS, () => undefined)) !== undefined;
    }
    this.#reader.cancel();
  }
}
