import { MAX_ROW_BYTES, SNAPSHOT_EVERY_CHARS, SNAPSHOT_EVERY_COMMITS } from "../common/limits.ts";
import { createEvent } from "../events/event.ts";
import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { Feed } from "./feed.ts";
import { apply } from "./fold.ts";
import { commitsAfter, decode, encodeEvent } from "./history.ts";
import type { Journal } from "./journal.ts";
import { emptyState, type State } from "./state.ts";

/** Where a new event belongs. */
interface Placement {
  turn?: string;
  id?: string;
  /** An id under which this position can be found again. */
  key?: string;
  /** The `MessageQueued` that already holds this message's payload. */
  payloadAt?: number;
}

interface LogObserver {
  /** Called in the same tick as the write, so that what it writes is part of the same transaction. */
  committed(wroteSnapshot: boolean): void;
  /** The journal failed. What is in memory may be ahead of it, so the observer must close the log. */
  broke(error: unknown): void;
}

/** The events of the next commit. */
interface Staged {
  events: StoredEvent[];
  texts: string[];
  chars: number;
  keys: Map<string, number>;
  durable: PromiseWithResolvers<void>;
  timer: ReturnType<typeof setTimeout>;
}

/**
 * A conversation's log with its fold. Staging an event folds it at once. It is written at the next `commit`, or
 * when the event loop next turns, so whatever is staged without waiting for I/O is one atomic commit.
 */
export class Log {
  readonly journal: Journal;
  readonly state: State;
  readonly feed: Feed;
  readonly #observer: LogObserver;
  readonly #closed = new AbortController();
  #staged: Staged | undefined;
  #durable: Promise<void> = Promise.resolve();
  /** Keeps commits in order for the feed, whatever order the journal confirms them in. */
  #published: Promise<void> = Promise.resolve();
  #snapshotChars: number;
  #sinceSnapshot = { commits: 0, chars: 0 };

  constructor(journal: Journal, observer: LogObserver) {
    this.journal = journal;
    this.#observer = observer;
    const snapshot = journal.snapshot();
    this.state = snapshot ? decode<State>(snapshot) : emptyState();
    this.#snapshotChars = snapshot?.text.length ?? 0;
    for (const { events, chars } of commitsAfter(journal, this.state.seq)) {
      for (const event of events) apply(this.state, event, journal);
      this.#countCommit(chars);
    }
    this.feed = new Feed(this.state.seq);
  }

  /** Aborts when the log takes no more events. */
  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  get stagedChars(): number {
    return this.#staged?.chars ?? 0;
  }

  stage(desc: EventDesc, placement: Placement = {}): StoredEvent {
    this.closed.throwIfAborted();
    const event = { seq: this.state.seq + 1, ...createEvent(desc, placement) };
    const text = encodeEvent(event, placement.payloadAt);
    apply(this.state, event, this.journal);
    this.#staged ??= this.#startCommit();
    this.#staged.events.push(event);
    this.#staged.texts.push(text);
    this.#staged.chars += text.length;
    if (placement.key !== undefined) this.#staged.keys.set(placement.key, event.seq);
    return event;
  }

  find(key: string): number | undefined {
    this.closed.throwIfAborted();
    return this.#staged?.keys.get(key) ?? this.journal.find(key);
  }

  /** Resolves when all that is staged so far is durable, leaving time for more to join the commit. */
  durable(): Promise<void> {
    return this.#durable;
  }

  /** Writes what is staged, so that the journal can be read at once. Resolves when it is durable. */
  commit(): Promise<void> {
    const staged = this.#takeStaged();
    if (!staged) return this.#durable;
    const { events, texts, chars, keys, durable } = staged;
    const fail = (error: unknown): void => {
      if (!this.closed.aborted) this.#observer.broke(error);
      durable.reject(this.closed.reason);
    };
    try {
      this.#countCommit(chars);
      const snapshot = this.#snapshotIfDue();
      this.journal.append({ lastSeq: this.state.seq, text: `[${texts.join()}]`, keys, snapshot });
      this.#observer.committed(snapshot !== undefined);
      this.#published = Promise.all([this.journal.sync(), this.#published])
        .then(() => {
          this.feed.publish({ events, chars });
          durable.resolve();
        })
        .catch(fail);
    } catch (error) {
      fail(error);
    }
    return durable.promise;
  }

  /** Drops what is staged and refuses anything later. */
  close(reason: unknown): void {
    this.#closed.abort(reason);
    this.#takeStaged()?.durable.reject(reason);
    this.feed.close(reason);
  }

  #startCommit(): Staged {
    const durable = Promise.withResolvers<void>();
    // A failure reaches the observer even if nobody waits for this commit.
    durable.promise.catch(() => {});
    this.#durable = durable.promise;
    const timer = setTimeout(() => void this.commit(), 0);
    return { events: [], texts: [], chars: 0, keys: new Map(), durable, timer };
  }

  #takeStaged(): Staged | undefined {
    const staged = this.#staged;
    this.#staged = undefined;
    if (staged) clearTimeout(staged.timer);
    return staged;
  }

  #countCommit(chars: number): void {
    this.#sinceSnapshot.commits++;
    this.#sinceSnapshot.chars += chars;
  }

  /** A larger snapshot is written less often, so its cost for each commit stays the same. */
  #snapshotIfDue(): string | undefined {
    const { commits, chars } = this.#sinceSnapshot;
    const rows = Math.ceil((this.#snapshotChars + 1) / MAX_ROW_BYTES);
    const due = commits >= SNAPSHOT_EVERY_COMMITS * rows || chars >= SNAPSHOT_EVERY_CHARS + this.#snapshotChars;
    if (!due) return undefined;
    const snapshot = JSON.stringify(this.state);
    this.#snapshotChars = snapshot.length;
    this.#sinceSnapshot = { commits: 0, chars: 0 };
    return snapshot;
  }
}
