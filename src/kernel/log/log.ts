import { Lifetime } from "../../common/lifetime.ts";
import { MAX_ROW_BYTES, MAX_UNREAD_CHARS, SNAPSHOT_EVERY_CHARS, SNAPSHOT_EVERY_COMMITS } from "../../common/limits.ts";
import { createEvent } from "../events/event.ts";
import { privateView } from "../events/privacy.ts";
import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { Feed } from "./feed.ts";
import { apply, type Reducer } from "./fold.ts";
import { type Edit, encodeEvent, readCommit } from "./format.ts";
import { type Commits, FORMAT_VERSION, type Journal, keyOf, SNAPSHOT_VERSION, type Stored } from "./journal.ts";
import { commitsAfter } from "./read.ts";
import { applyEdits } from "./rewrite.ts";
import { assertRules } from "./rules.ts";
import { emptyState, lastWrite, type State } from "./state.ts";

/** An event to append, with the turn that it belongs to or other fields beside its `desc`. */
export interface PlacedEvent extends Partial<Omit<StoredEvent, "seq">> {
  desc: EventDesc;
  /** A key by which the event can be found again, in place of the key that `keyOf` gives it. */
  key?: string;
  /** The `MessageQueued` that already holds this message's payload. */
  payloadAt?: number;
}

export type NewEvent = EventDesc | PlacedEvent;

export function placed(event: NewEvent): PlacedEvent {
  return "desc" in event ? event : { desc: event };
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
  /** The features' reducers. */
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
  /** The whole log is rewritten with these, in this commit's transaction. */
  edits: Edit[];
  durable: PromiseWithResolvers<void>;
  timer?: ReturnType<typeof setTimeout>;
  /** The delay that `timer` was set with. */
  delayMs: number;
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
  /** The last `seq` at the time of the latest rewrite since the object woke. Events that were read before then are stale. */
  rewrittenAtSeq = 0;
  /** Every new event passes through these edits before it is appended. */
  readonly appendEdits = new Set<Edit>();
  /** These functions are called with every new event, once the event's batch is folded. */
  readonly listeners = new Set<(event: StoredEvent) => void>();
  readonly #observer: LogObserver;
  #delayMs = 0;
  #staged: Staged | undefined;
  #durable: Promise<void> = Promise.resolve();
  /** Keeps commits in order for the feed, whatever order the journal confirms them in. */
  #published: Promise<void> = Promise.resolve();
  /** The latest result of `find`, because one message looks up its own id several times. */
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

  /** Whether `holdUntil` keeps what is staged from being written. */
  get isHeld(): boolean {
    return this.#holds > 0;
  }

  /** The only way to add events. An event that names no turn of its own belongs to `turn`. */
  append(batch: readonly NewEvent[], turn?: string): void {
    this.life.check();
    if (batch.length === 0) return;
    // User code may have supplied a value that JSON cannot hold, and that must leave no half of a batch behind.
    const encoded = batch.map((given, index) => {
      const { desc, key, payloadAt, ...fields } = { turn, ...placed(given) };
      const event = { seq: this.state.seq + 1 + index, ...fields, ...createEvent(desc, fields) };
      for (const edit of this.appendEdits) event.desc = edit(event);
      return {
        event,
        key: key ?? keyOf(event),
        ...encodeEvent(this, event, payloadAt, desc.type === "StoreChanged" ? lastWrite(this.state, desc.name) : 0),
      };
    });
    try {
      for (const { event, key, text, chars } of encoded) {
        this.#staged ??= this.#startCommit();
        this.#commitWithin(this.#delayMs);
        assertRules(this.state, event, this.#staged.events.at(-1));
        this.#staged.events.push(event);
        this.#staged.texts.push(text);
        this.#staged.chars += chars;
        if (key !== undefined) {
          this.#staged.keys.set(key, event.seq);
          this.#found = { key, seq: event.seq };
        }
        const { erasedDataSeq } = this.state;
        apply(this.state, event, this, this.reducers);
        // The last effect that outlived an erasure is delivered, so its data is removed from the log, which may go on.
        if (erasedDataSeq !== undefined && this.state.erasedDataSeq === undefined)
          this.#staged.edits.push((earlier) => (earlier.seq <= erasedDataSeq ? privateView(earlier) : earlier).desc);
      }
    } catch (error) {
      this.#observer.broke(error);
      throw this.life.reason ?? error;
    }
    for (const { event } of encoded) {
      this.#observer.appended?.(event);
      for (const listener of this.listeners) listener(event);
    }
  }

  /**
   * What `work` appends may stay unwritten for `delayMs`, or until something else needs a commit. This is for events
   * that a restart can make again, so that many of them share one row.
   */
  postponing(delayMs: number | undefined, work: () => void): void {
    this.#delayMs = delayMs ?? 0;
    try {
      work();
    } finally {
      this.#delayMs = 0;
    }
  }

  /** The last `seq` that is written or is about to be, leaving out the events that `postponing` holds back. */
  get unpostponedSeq(): number {
    return this.state.seq - (this.#staged?.delayMs ? this.#staged.events.length : 0);
  }

  /**
   * Appends `batch` and, in the same transaction, passes every event of the log through `edit`. No `seq` changes.
   * Unless the log `isHeld`, all that is done when this returns, and each part of `state` that differs is a new object.
   */
  rewrite(edit: Edit, batch: readonly [NewEvent, ...NewEvent[]]): Promise<void> {
    this.append(batch);
    this.#staged?.edits.push(edit);
    return this.commit();
  }

  find(key: string): number | undefined {
    this.life.check();
    if (this.#found?.key !== key) this.#found = { key, seq: this.#staged?.keys.get(key) ?? this.journal.find(key) };
    return this.#found.seq;
  }

  /** Staged events are read as one more commit. Await `durable` before passing any of them on. */
  commitAt(seq: number): Stored | undefined {
    const { events = [], texts = [] } = this.#staged ?? {};
    if (seq < (events[0]?.seq ?? Infinity)) return this.journal.commitAt(seq);
    return seq > this.state.seq ? undefined : { version: FORMAT_VERSION, text: `[${texts.join()}]` };
  }

  /** Resolves when all that is staged so far is durable, leaving time for more to join the commit. */
  durable(): Promise<void> {
    this.#commitWithin(0);
    return this.#durable;
  }

  /** Delays all commits until `condition` resolves. If it rejects, the log breaks and nothing is written. */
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
    const { events, texts, chars, keys, durable, edits } = staged;
    const lastSeq = this.state.seq;
    const fail = (error: unknown): void => {
      if (!this.life.ended) this.#observer.broke(error);
      durable.reject(this.life.reason);
    };
    try {
      const plain = { text: `[${texts.join()}]`, rewritten: undefined };
      const { text, rewritten } = edits.length > 0 ? applyEdits(this, edits, plain.text, events.length) : plain;
      if (rewritten) {
        this.rewrittenAtSeq = lastSeq;
        this.feed.forgetUnread();
      }
      this.#countCommit(text.length);
      const snapshot = this.#snapshotIfDue(rewritten !== undefined);
      this.journal.append({ lastSeq, text, keys, snapshot, rewritten });
      this.#observer.committed(snapshot !== undefined);
      // Many objects can wait for storage at once, so a large commit is not kept in memory meanwhile.
      const kept = chars > MAX_UNREAD_CHARS ? undefined : { events, chars };
      this.#published = Promise.all([this.journal.sync(), this.#published])
        .then(() => {
          const mustRead = (!kept || lastSeq <= this.rewrittenAtSeq) && !this.life.ended;
          const batch = mustRead ? readCommit(this, lastSeq) : kept;
          if (batch) this.feed.publish(batch);
          durable.resolve();
        })
        .catch(fail);
    } catch (error) {
      fail(error);
    }
    return durable.promise;
  }

  /** Drops the staged events, and refuses later ones. */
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
    return { events: [], texts: [], chars: 0, keys: new Map(), edits: [], durable, delayMs: Infinity };
  }

  #commitWithin(delayMs: number): void {
    const staged = this.#staged;
    if (!staged || staged.delayMs <= delayMs) return;
    if (staged.timer !== undefined) clearTimeout(staged.timer);
    staged.delayMs = delayMs;
    staged.timer = setTimeout(() => void this.commit(), delayMs);
  }

  #takeStaged(): Staged | undefined {
    const staged = this.#staged;
    this.#staged = undefined;
    if (staged?.timer !== undefined) clearTimeout(staged.timer);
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
