// Bounds the memory that concurrent requests use together, by making each one reserve its bytes first.

import { abortable } from "./async.ts";
import { TurnlogError } from "./error.ts";

const MAX_ENTRIES = 1_000;
const MAX_WAIT_MS = 120_000;
/**
 * Workers can drop a request without running its `finally` blocks. Each request therefore renews its entry on a timer
 * of its own, and an entry that has not been renewed for `LEASE_MS` is removed.
 */
const RENEW_EVERY_MS = 1_000;
const LEASE_MS = 10_000;

/** Bytes that have been reserved in a `ByteSemaphore`. */
export interface Permit {
  /** Returns the bytes. Calling it again does nothing. */
  release(): void;
  /** Whether another caller is waiting for bytes that releasing this permit would help to free. */
  isContended(): boolean;
}

interface Entry {
  readonly owner: string;
  readonly bytes: number;
  readonly grant: () => void;
  isGranted: boolean;
  renewedAt: number;
}

/**
 * A first-in, first-out semaphore that counts bytes. It can be shared by all the requests of an isolate. One owner's
 * permits hold at most half of the capacity together, though a single permit may be larger.
 */
export class ByteSemaphore {
  readonly #capacityBytes: number;
  readonly #busyMessage: string;
  /** Granted and waiting entries, in order of arrival. */
  readonly #entries = new Set<Entry>();
  /** Whether an entry is waiting for free capacity, and not only for its owner's share. */
  #isFull = false;

  /** `busyMessage` is the message of the `unavailable` error that `acquire` throws. */
  constructor(capacityBytes: number, busyMessage: string) {
    this.#capacityBytes = capacityBytes;
    this.#busyMessage = busyMessage;
  }

  /**
   * Waits until `bytes` are free, or the whole capacity if that is less. Throws if the queue is full, if the wait takes
   * over two minutes, or if `signal` aborts first. A later abort of `signal` releases the permit.
   */
  async acquire(owner: string, bytes: number, signal?: AbortSignal): Promise<Permit> {
    if (this.#entries.size >= MAX_ENTRIES) throw this.#busyError();
    const startedAt = Date.now();
    const { promise: granted, resolve: grant, reject } = Promise.withResolvers<void>();
    const entry = { owner, bytes: Math.min(bytes, this.#capacityBytes), grant, isGranted: false, renewedAt: startedAt };
    const timer = setInterval(() => {
      entry.renewedAt = Date.now();
      // The entry is added back in case its lease expired only because the isolate was busy.
      this.#entries.add(entry);
      if (entry.isGranted) return;
      if (entry.renewedAt > startedAt + MAX_WAIT_MS) reject();
      else this.#grantWaiting();
    }, RENEW_EVERY_MS);
    const release = (): void => {
      clearInterval(timer);
      signal?.removeEventListener("abort", release);
      if (this.#entries.delete(entry)) this.#grantWaiting();
    };
    signal?.addEventListener("abort", release);
    this.#entries.add(entry);
    this.#grantWaiting();
    try {
      if (!entry.isGranted) await (signal ? abortable(granted, signal) : granted);
    } catch {
      release();
      throw this.#busyError();
    }
    return { release, isContended: () => this.#isFull || this.#isWaiting(owner) };
  }

  #isWaiting(owner: string): boolean {
    return [...this.#entries].some((entry) => !entry.isGranted && entry.owner === owner);
  }

  /** Removes expired entries, then grants waiting ones in order until one does not fit. */
  #grantWaiting(): void {
    const now = Date.now();
    const bytesByOwner = new Map<string, number>();
    let totalBytes = 0;
    const count = ({ owner, bytes }: Entry): void => {
      bytesByOwner.set(owner, (bytesByOwner.get(owner) ?? 0) + bytes);
      totalBytes += bytes;
    };
    for (const entry of this.#entries) {
      if (now > entry.renewedAt + LEASE_MS) this.#entries.delete(entry);
      else if (entry.isGranted) count(entry);
    }
    this.#isFull = false;
    for (const entry of this.#entries) {
      const ownerBytes = bytesByOwner.get(entry.owner);
      if (entry.isGranted || (ownerBytes && ownerBytes + entry.bytes > this.#capacityBytes / 2)) continue;
      this.#isFull = totalBytes + entry.bytes > this.#capacityBytes;
      if (this.#isFull) return;
      entry.isGranted = true;
      entry.grant();
      count(entry);
    }
  }

  #busyError(): TurnlogError {
    return new TurnlogError("unavailable", this.#busyMessage);
  }
}
