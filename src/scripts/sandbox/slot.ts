// Shares an isolate's memory among its scripts. Two run at once, and only one of those may grow large, so with the
// default limits they take at most 16 + 64 MB. The others wait in order.

import { TurnlogError } from "../../common/error.ts";
import { ByteSemaphore, type Permit } from "../../common/semaphore.ts";
import { ScriptFailed } from "./limits.ts";

const SMALL_BYTES = 16 * 1024 * 1024;
const BUSY = "Too many scripts are running. Try this one again later.";

// A semaphore frees the permit of a Durable Object that was reset while it held one.
const small = new ByteSemaphore(2 * SMALL_BYTES, BUSY);
/** Has room for one holder. */
const large = new ByteSemaphore(1, BUSY);

/** One script's share of the isolate's memory. A script that has the large permit waits for no other, so there is no deadlock. */
export class Slot {
  readonly #owner: string;
  readonly #signal: AbortSignal;
  #small: Permit | undefined;
  #large: Permit | undefined;

  constructor(owner: string, signal: AbortSignal) {
    this.#owner = owner;
    this.#signal = signal;
  }

  async take(): Promise<void> {
    this.#small = await this.#acquire(small, SMALL_BYTES);
  }

  async enlarge(): Promise<void> {
    this.#large = await this.#acquire(large, 1);
  }

  holds(bytes: number): boolean {
    return bytes <= SMALL_BYTES || this.#large !== undefined;
  }

  /** Whether another script is waiting for this slot. */
  isContended(): boolean {
    return [this.#small, this.#large].some((permit) => permit?.isContended());
  }

  release(): void {
    this.#large?.release();
    this.#small?.release();
  }

  async #acquire(semaphore: ByteSemaphore, bytes: number): Promise<Permit> {
    this.#signal.throwIfAborted();
    try {
      return await semaphore.acquire(this.#owner, bytes, this.#signal);
    } catch (error) {
      this.#signal.throwIfAborted();
      throw error instanceof TurnlogError ? new ScriptFailed({ kind: "busy", message: error.message }) : error;
    }
  }
}
