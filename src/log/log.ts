import { Lifetime } from "../common/lifetime.ts";
import { MAX_ROW_BYTES, SNAPSHOT_EVERY_CHARS, SNAPSHOT_EVERY_COMMITS } from "../common/limits.ts";
import { createEvent } from "../events/event.ts";
import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { Feed } from "./feed.ts";
import { apply, type Reducer } from "./fold.ts";
import { encodeEvent, scrubbedCommits } from "./format.ts";
import {
  type Commits,
  FORMAT_VERSION,
  type Journal,
  keyOf,
  SNAPSHOT_VERSION,
  type Stored,
  turnKey,
} from "./journal.ts";
import { commitsAfter } from "./read.ts";
import { assertRules } from "./rules.ts";
import { emptyState, lastWrite, type State } from "./state.ts";

/** An event to append, with where it belongs. */
export interface Placed {
  desc: EventDesc;
  turn?: string;
  id?: string;
  created?: number;
  fork?: string;
  /** An id under which this position can be found again, in place of the one that the event has by itself. */
  key?: string;
  /** The `MessageQueued` that already holds this message's payload. */
  payloadAt?: number;
}

export type NewEvent = EventDesc | Placed;

export function placed(event: NewEvent): Placed {
  return "desc" in event ? event : { desc: event };
}

/** An event of another log, to stand at the same place in this one. */
export function copyOf({ id, created, turn, desc }: StoredEvent): Placed {
  const key = desc.type === "PreConversation" && desc.trigger !== "message" ? turnKey(turn ?? "") : undefined;
  return { id, created, turn, desc, key };
}

interface LogObserver {
  appended?(event: StoredEvent): void;
  /** Called in the same tick as the write, so that what it writes is part of the same transaction. */
  committed(wroteSnapshot: boolean): void;
  /** The journal failed or a rule broke. Memory may be ahead of the journal, so the observer must close the log. */
  broke(error: unknown): void;
}

interface LogOptions {
  conversationId?: string;
  /** Those of the features. */
  reducers?: readonly Reducer[];
  /** The fold of the whole journal, if the caller has it at hand. */
  folded?: State;
}

/** The events of the next commit. */
interface Staged {
  events: StoredEvent[];
  texts: string[];
  chars: number;
  keys: Map<string, number>;
  /** Set if it delivers the last that an erased conversation owed. Its data then leaves the log, which may go on. */
  scrubUntil?: number;
  durable: PromiseWithResolvers<void>;
  timer: ReturnType<typeof setTimeout>;
}

/**
 * A conversation's log with its fold. A batch is folded and readable as soon as it is appended. It is written whole,
 * with its neighbours, at the next `commit` or when the event loop next turns.
 */
export class Log implements Commits {
  readonly journal: Journal;
  readonly filesPath: string;
  readonly state: State;
  readonly reducers: readonly Reducer[];
  readonly feed: Feed;
  /** The conversation's time in memory. It ends when the log takes no more events. */
  readonly life = new Lifetime();
  readonly #observer: LogObserver;
  #staged: Staged | undefined;
  #durable: Promise<void> = Promise.resolve();
  /** Keeps commits in order for the feed, whatever order the journal confirms them in. */
  #published: Promise<void> = Promise.resolve();
  /** The latest look-up. One message asks for its own id several times. */
  #found: { key: string; seq: number | undefined } | undefined;
  #holds = 0;
  #snapshotChars = 0;
  #sinceSnapshot = { commits: 0, chars: 0 };

  constructor(
    journal: Journal,
    observer: LogObserver,
    { conversationId = "", reducers = [], folded }: LogOptions = {},
  ) {
    this.reducers = reducers;
    this.filesPath = `/chat/${encodeURIComponent(conversationId)}/files/`;
    this.journal = journal;
    this.#observer = observer;
    this.state = folded ?? this.#readSnapshot() ?? emptyState();
    for (const { events, chars } of commitsAfter(this, this.state.seq)) {
      for (const event of events) apply(this.state, event, this, this.reducers);
      this.#countCommit(chars);
    }
    this.feed = new Feed(this.state.seq);
  }

  get stagedChars(): number {
    return this.#staged?.chars ?? 0;
  }

  /** The only way to write. Events that name no turn of their own belong to `turn`. */
  append(batch: readonly NewEvent[], turn?: string): void {
    this.life.check();
    if (batch.length === 0) return;
    // User code may have supplied a value that JSON cannot hold, and that must leave no half of a batch behind.
    const encoded = batch.map((given, index) => {
      const { desc, key, payloadAt, fork, ...fields } = { turn, ...placed(given) };
      const event = { seq: this.state.seq + 1 + index, ...createEvent(desc, fields), ...(fork && { fork }) };
      return {
        event,
        key: key ?? keyOf(event),
        ...encodeEvent(this, event, payloadAt, desc.type === "StoreChanged" ? lastWrite(this.state, desc.name) : 0),
      };
    });
    try {
      for (const { event, key, text, chars } of encoded) {
        this.#staged ??= this.#startCommit();
        assertRules(this.state, event, this.#staged.events.at(-1));
        this.#staged.events.push(event);
        this.#staged.texts.push(text);
        this.#staged.chars += chars;
        if (key !== undefined) {
          this.#staged.keys.set(key, event.seq);
          this.#found = { key, seq: event.seq };
        }
        const { remnantSeq } = this.state;
        apply(this.state, event, this, this.reducers);
        if (this.state.remnantSeq === undefined) this.#staged.scrubUntil ??= remnantSeq;
      }
    } catch (error) {
      this.#observer.broke(error);
      throw this.life.reason ?? error;
    }
    for (const { event } of encoded) this.#observer.appended?.(event);
  }

  find(key: string): number | undefined {
    this.life.check();
    if (this.#found?.key !== key) this.#found = { key, seq: this.#staged?.keys.get(key) ?? this.journal.find(key) };
    return this.#found.seq;
  }

  /** What is not yet written reads as one more commit. Await `durable` before passing any of it on. */
  commitAt(seq: number): Stored | undefined {
    const { events = [], texts = [] } = this.#staged ?? {};
    if (seq < (events[0]?.seq ?? Infinity)) return this.journal.commitAt(seq);
    return seq > this.state.seq ? undefined : { version: FORMAT_VERSION, text: `[${texts.join()}]` };
  }

  /** Resolves when all that is staged so far is durable, leaving time for more to join the commit. */
  durable(): Promise<void> {
    return this.#durable;
  }

  /** Writes nothing until `condition` is met. If that fails, nothing is written at all. */
  holdUntil(condition: Promise<void>): void {
    this.#holds++;
    condition.then(
      () => {
        this.#holds--;
        void this.commit();
      },
      (error: unknown) => this.life.ended || this.#observer.broke(error),
    );
  }

  /** Writes what is staged. Resolves when it is durable. */
  commit(): Promise<void> {
    if (this.#holds > 0) return this.#durable;
    const staged = this.#takeStaged();
    if (!staged) return this.#durable;
    const { events, texts, chars, keys, durable, scrubUntil } = staged;
    const fail = (error: unknown): void => {
      if (!this.life.ended) this.#observer.broke(error);
      durable.reject(this.life.reason);
    };
    try {
      const text = `[${texts.join()}]`;
      this.#countCommit(text.length);
      const scrubbed = scrubUntil === undefined ? undefined : scrubbedCommits(this.journal, scrubUntil);
      // The snapshot may hold the same.
      const snapshot = this.#snapshotIfDue(scrubbed !== undefined);
      this.journal.append({ lastSeq: this.state.seq, text, keys, snapshot, scrubbed });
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
  close(reason: Error): void {
    this.life.end(reason);
    this.#takeStaged()?.durable.reject(reason);
    this.feed.close(reason);
  }

  #readSnapshot(): State | undefined {
    const stored = this.journal.snapshot();
    const state: State | undefined = stored?.version === SNAPSHOT_VERSION ? JSON.parse(stored.text) : undefined;
    if (!stored || state?.version !== SNAPSHOT_VERSION) return undefined;
    this.#snapshotChars = stored.text.length;
    return state;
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
  #snapshotIfDue(isStale: boolean): string | undefined {
    const { commits, chars } = this.#sinceSnapshot;
    const rows = Math.ceil((this.#snapshotChars + 1) / MAX_ROW_BYTES);
    const due = commits >= SNAPSHOT_EVERY_COMMITS * rows || chars >= SNAPSHOT_EVERY_CHARS + this.#snapshotChars;
    if (!due && !isStale) return undefined;
    const snapshot = JSON.stringify(this.state);
    this.#snapshotChars = snapshot.length;
    this.#sinceSnapshot = { commits: 0, chars: 0 };
    return snapshot;
  }
}
