// Cloudflare ends a chain of calls between Workers and objects at 16. An object's outgoing calls count as made by the
// newest request that it has received. So a parent that starts a sub-agent when the last one has reported makes the
// chain longer each time, although no call waits for another. An alarm begins a new chain.

import type { CommandName } from "../../../kernel/commands/command.ts";

/** It leaves the other half for the app's own Workers in front, and for what models, tools and ledgers call. */
const MAX_DEPTH = 8;

/** How long the chain of calls that led to this object may be. The runtime does not say, so conversations tell each other. */
export class CallDepth {
  /** The greatest since the last alarm, because a request that has ended hands its place back to an older one. */
  #depth = 1;
  #alarm: PromiseWithResolvers<void> | undefined;

  received(depth = 1): void {
    this.#depth = Math.max(this.#depth, depth);
  }

  alarmRang(): void {
    this.#depth = 1;
    this.#alarm?.resolve();
    this.#alarm = undefined;
  }

  /** Calls another conversation, with the depth to tell it. If the chain is too long, the call waits for an alarm. */
  async call<T>(verb: CommandName, requestAlarm: () => void, send: (depth: number) => Promise<T>): Promise<T> {
    // A sub-agent that starts with no room to call back would need an alarm of its own, and so would each one after it.
    const calls = verb === "startChild" ? 3 : 1;
    while (this.#depth + calls > MAX_DEPTH) {
      this.#alarm ??= Promise.withResolvers();
      requestAlarm();
      await this.#alarm.promise;
    }
    return send(this.#depth + 1);
  }
}
