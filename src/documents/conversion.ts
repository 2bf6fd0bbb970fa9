// Conversions share one thread and 128 MB with everything else in the isolate.
import { sleep } from "../common/async.ts";

/** Deployed, the clock stands still while code runs, so work is counted in bytes. These take about 10 ms. */
const BYTES_BETWEEN_PAUSES = 256 * 1024;
const SHARED_MEMORY_BYTES = 40 * 1024 * 1024;
/** When the runtime ends a request, no `finally` runs. So a reservation also ends after this long without progress. */
const RESERVATION_MS = 10_000;
const RETRY_MS = 25;

const reservations = new Map<Conversion, { bytes: number; expiresAt: number }>();

/** One document's share of the thread and of the memory. */
export class Conversion {
  readonly #signal: AbortSignal | undefined;
  #bytesSincePause = 0;
  #reservedBytes = 0;

  constructor(signal?: AbortSignal) {
    this.#signal = signal;
  }

  /** Counts work, and lets other requests run when enough has been done. Without `bytes`, it always pauses. */
  async pace(bytes: number = BYTES_BETWEEN_PAUSES): Promise<void> {
    this.#bytesSincePause += bytes;
    if (this.#bytesSincePause < BYTES_BETWEEN_PAUSES) return;
    this.#bytesSincePause = 0;
    await sleep(0, this.#signal);
    this.#renew();
  }

  /** Waits until `bytes` fit beside the other conversions, or until none of them holds memory. */
  async reserve(bytes: number): Promise<void> {
    for (;;) {
      let held = 0;
      for (const [holder, reservation] of reservations) {
        if (reservation.expiresAt < Date.now()) reservations.delete(holder);
        else held += reservation.bytes;
      }
      if (held === 0 || held + bytes <= SHARED_MEMORY_BYTES) break;
      // A timer, because workerd may end a request that waits only for another request's promise.
      await sleep(RETRY_MS, this.#signal);
    }
    this.#reservedBytes = bytes;
    this.#renew();
  }

  throwIfCancelled(): void {
    this.#signal?.throwIfAborted();
  }

  end(): void {
    reservations.delete(this);
  }

  #renew(): void {
    if (this.#reservedBytes === 0) return;
    reservations.set(this, { bytes: this.#reservedBytes, expiresAt: Date.now() + RESERVATION_MS });
  }
}
