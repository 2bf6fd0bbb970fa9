// Keeps a conversation's entry in its owner's index up to date.

import type { Conversation } from "../../../kernel/conversation.ts";
import { titleOf } from "../../../kernel/log/default-title.ts";
import type { Log } from "../../../kernel/log/log.ts";
import { exists } from "../../../kernel/log/state.ts";
import type { EntryChange, IndexStub } from "./conversation-index.ts";

/** Calls the owner's index. Calls arrive in the order in which they were made. */
export type CallIndex = <T>(call: (index: IndexStub) => Promise<T>) => Promise<T>;

/** A conversation's calls to the index, for as long as the conversation stays in memory. */
export class Listing {
  /** Whether this instance has added the entry, or has tried to. */
  hasAdded = false;
  readonly #id: string;
  readonly #callIndex: CallIndex;
  /** The minute of the latest activity that was reported to the index, or 0 if there has been no activity. */
  #reportedMinute = 0;
  /** Whether the entry has been looked up or added. A conversation that is older than the index has no entry yet. */
  #isChecked = false;

  constructor(conversationId: string, callIndex: CallIndex) {
    this.#id = conversationId;
    this.#callIndex = callIndex;
  }

  /** Call this once with the log as it was loaded, before any write. */
  loaded({ state }: Log): void {
    this.#reportedMinute = minuteOf(state.activeAt);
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
    await this.add(log.state.defaultTitle ?? "");
    const { title } = log.state;
    if (title !== undefined) await this.#callIndex((index) => index.update(this.#id, { title }));
  }

  /**
   * Updates the index on the first write after loading, and then at most once a minute. The update is not worth a row
   * in the outbox, so a failure is only logged, and the next write tries again.
   */
  committed(conversation: Conversation): void {
    const { log } = conversation;
    const { activeAt } = log.state;
    const isNewMinute = this.#reportedMinute > 0 && this.#reportedMinute !== minuteOf(activeAt);
    this.#reportedMinute = minuteOf(activeAt);
    if (!isListable(log) || (this.#isChecked && !isNewMinute)) return;
    this.#isChecked = true;
    void conversation.detach("index", () =>
      this.update(log, isNewMinute ? { updated: activeAt } : {}).catch((error: unknown) => {
        this.#isChecked = false;
        throw error;
      }),
    );
  }
}

/** An unfinished fork is not listed, and neither is the log that holds an erased conversation's pending effects. */
function isListable({ state }: Log): boolean {
  return exists(state) && !state.copying;
}

function minuteOf(time: number): number {
  return Math.floor(time / 60_000);
}
