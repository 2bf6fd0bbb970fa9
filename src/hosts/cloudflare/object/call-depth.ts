// Cloudflare ends a chain of calls between Workers and objects at 16. An object's outgoing calls count as made by the
// newest request that it has received. So a parent that starts a sub-agent when the last one has reported makes the
// chain longer each time, although no call waits for another. An alarm begins a new chain.

import type { CommandName } from "../../../kernel/commands/command.ts";

/** The other 8 calls are left for the app's own Workers in front, and for what models, tools and ledgers call. */
const MAX_DEPTH = 8;

/**
 * An upper bound on the length of the call chain that led to this object. The runtime does not expose that length, so
 * conversations pass it to each other.
 */
export class CallDepth {
  /**
   * The greatest depth since the last alarm. When a request ends, calls count as made by an older request, which may be
   * deeper.
   */
  #depth = 1;
  #alarm: PromiseWithResolvers<void> | undefined;

  received(depth = 1): void {
    this.#depth = Math.max(this.#depth, depth);
  }

  alarmFired(): void {
    this.#depth = 1;
    this.#alarm?.resolve();
    this.#alarm = undefined;
  }

  /**
   * Calls another conversation through `send`, which gets the depth to pass on. If the chain is too long, the call
   * first waits for an alarm.
   */
  async call<T>(verb: CommandName, requestAlarm: () => void, send: (depth: number) => Promise<T>): Promise<T> {
    // Leave a new sub-agent room to call its parent back. Otherwise it would need an alarm of its own, and so would
    // every later one.
    const calls = verb === "startChild" ? 3 : 1;
    while (this.#depth + calls > MAX_DEPTH) {
      this.#alarm ??= Promise.withResolvers();
      requestAlarm();
      await this.#alarm.promise;
    }
    return send(this.#depth + 1);
  }
}
