// Keeps a conversation's entry in its owner's index up to date.

import { titleSource } from "../../../features/redaction/rewrite.ts";
import type { Conversation } from "../../../kernel/conversation.ts";
import type { Log } from "../../../kernel/log/log.ts";
import { exists } from "../../../kernel/log/state.ts";
import { type EntryChange, type IndexStub, titleOf } from "./conversation-index.ts";

/** Calls the owner's index. Calls arrive in the order in which they were made. */
export type CallIndex = <T>(call: (index: IndexStub) => Promise<T>) => Promise<T>;

/** One wake's dealings with the index. */
export class Listing {
  /** Whether this wake has added the entry, or tried to. */
  hasAdded = false;
  readonly #id: string;
  readonly #callIndex: CallIndex;
  /** The minute of the latest activity that the index has been told of. 0 if there has been no activity. */
  #minute = 0;
  /** Whether the index has been asked for the entry. A conversation that is older than the index has none. */
  #isChecked = false;

  constructor(conversationId: string, callIndex: CallIndex) {
    this.#id = conversationId;
    this.#callIndex = callIndex;
  }

  /** Call it with the log as it was found. */
  woke({ state }: Log): void {
    this.#minute = minuteOf(state.activeAt);
  }

  add(firstMessage: string): Promise<void> {
    this.hasAdded = this.#isChecked = true;
    return this.#callIndex((index) => index.add(this.#id, titleOf(firstMessage)));
  }

  /** Changes the entry, and adds it if the index does not have it. */
  async update(log: Log, change: EntryChange): Promise<void> {
    const isListed = await this.#callIndex((index) => index.update(this.#id, change));
    // An erasure closes the log before it removes the entry. So an `add` that passes this check is sent before the removal.
    if (isListed !== false || log.life.ended || !isListable(log)) return;
    await this.add(titleSource(log)?.content ?? "");
    const { title } = log.state;
    if (title !== undefined) await this.#callIndex((index) => index.update(this.#id, { title }));
  }

  /**
   * Tells the index of a wake's first write, and of activity once a minute. That is worth no row of the log, so a
   * failure is only reported, and the next write tries again.
   */
  committed(conversation: Conversation): void {
    const { log } = conversation;
    const { activeAt } = log.state;
    const hasMoved = this.#minute > 0 && this.#minute !== minuteOf(activeAt);
    this.#minute = minuteOf(activeAt);
    if (!isListable(log) || (this.#isChecked && !hasMoved)) return;
    this.#isChecked = true;
    void conversation.detach("index", () =>
      this.update(log, hasMoved ? { updated: activeAt } : {}).catch((error: unknown) => {
        this.#isChecked = false;
        throw error;
      }),
    );
  }
}

/** Neither an unfinished fork nor what an erased conversation left behind is listed. */
function isListable({ state }: Log): boolean {
  return exists(state) && !state.copying;
}

function minuteOf(time: number): number {
  return Math.floor(time / 60_000);
}
