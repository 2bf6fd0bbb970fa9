import type { StoredEvent } from "./events/schema.ts";
import type { Host } from "./host.ts";
import type { Log } from "./log/log.ts";
import { exists } from "./log/state.ts";

/**
 * Adds a conversation to its owner's list before its first event is stored, so that erasing the owner's data cannot
 * miss it. The first message is registered too, as the entry's title. Only the commit waits for the list: a turn does not.
 */
export class Registration {
  readonly #log: Log;
  readonly #host: Host;
  #isListed: boolean;
  #hasMessage: boolean;

  constructor(log: Log, host: Host) {
    this.#log = log;
    this.#host = host;
    this.#isListed = exists(log.state);
    this.#hasMessage = log.state.hasMessage;
  }

  /** Called for each event of a batch, once the whole batch is folded. */
  appended({ desc }: StoredEvent): void {
    const { state } = this.#log;
    const isFirstMessage = !this.#hasMessage && state.hasMessage;
    // If the batch holds the first message, registering waits for that event, which has the text for the title.
    const mustRegister = isFirstMessage ? desc.type === "MessageQueued" : !this.#isListed && exists(state);
    if (!mustRegister) return;
    this.#isListed = true;
    this.#hasMessage = state.hasMessage;
    const listed = this.#host.register?.(isFirstMessage && "content" in desc ? desc.content : "");
    if (listed) this.#log.holdUntil(listed);
  }

  /** Registers now, for a caller that is about to append more than one commit can hold. */
  async registerEarly(firstMessage = ""): Promise<void> {
    this.#log.life.check();
    if (!this.#isListed || (!this.#hasMessage && firstMessage !== "")) await this.#host.register?.(firstMessage);
    this.#isListed = true;
    this.#hasMessage = this.#log.state.hasMessage;
  }
}
