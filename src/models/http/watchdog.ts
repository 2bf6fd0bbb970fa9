/** Looking this often costs less than setting the timer again whenever the deadline comes nearer. */
const MAX_WAIT_MS = 5000;

/** A deadline that is cheap to put off: its one timer looks at the clock when it fires, and is rarely set again. */
export class Watchdog {
  readonly #onExpiry: () => void;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #firesAt = Number.POSITIVE_INFINITY;
  #deadline = Number.POSITIVE_INFINITY;
  #stopped = false;

  constructor(onExpiry: () => void) {
    this.#onExpiry = onExpiry;
  }

  /** Moves the deadline to `timeoutMs` from now. */
  allow(timeoutMs: number): void {
    this.#deadline = Date.now() + timeoutMs;
    if (this.#deadline < this.#firesAt) this.#arm();
  }

  /** Lifts the deadline until the next `allow`. */
  pause(): void {
    this.#deadline = Number.POSITIVE_INFINITY;
  }

  stop(): void {
    this.#stopped = true;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
  }

  #arm(): void {
    if (this.#stopped) return;
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    const now = Date.now();
    this.#firesAt = Math.min(this.#deadline, now + MAX_WAIT_MS);
    const check = (): void => (Date.now() < this.#deadline ? this.#arm() : this.#onExpiry());
    this.#timer = setTimeout(check, this.#firesAt - now);
  }
}
