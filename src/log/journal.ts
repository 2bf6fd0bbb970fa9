/** The version of rows and snapshots that this code writes. It refuses to read a later one. */
export const FORMAT_VERSION = 1;

/** Text as a journal keeps it, with the version that wrote it. */
export interface Stored {
  version: number;
  text: string;
}

/** One transaction. */
export interface Commit {
  /** The `seq` of its last event. */
  lastSeq: number;
  /** Its events, as a JSON array. */
  text: string;
  /** Ids that lead to a position in this commit. */
  keys: ReadonlyMap<string, number>;
  /** The fold after these events. It replaces the one before. */
  snapshot?: string;
}

/** Where a conversation is kept. It stores text and knows nothing of events. Reading never writes. */
export interface Journal {
  /** Writes all of the commit or, by throwing, none. */
  append(commit: Commit): void;
  /** Resolves when everything appended so far is durable. */
  sync(): Promise<void>;
  /** The commit that holds event `seq`, if the log is that long. */
  commitAt(seq: number): Stored | undefined;
  find(key: string): number | undefined;
  snapshot(): Stored | undefined;
}

/** A journal that lasts as long as it is referenced. */
export class MemoryJournal implements Journal {
  /** One entry for each event, so that a commit is found at once. */
  readonly #commits: Stored[] = [];
  readonly #keys = new Map<string, number>();
  #snapshot: Stored | undefined;

  append({ lastSeq, text, keys, snapshot }: Commit): void {
    const stored = { version: FORMAT_VERSION, text };
    while (this.#commits.length < lastSeq) this.#commits.push(stored);
    for (const [key, seq] of keys) this.#keys.set(key, seq);
    if (snapshot !== undefined) this.#snapshot = { version: FORMAT_VERSION, text: snapshot };
  }

  sync(): Promise<void> {
    return Promise.resolve();
  }

  commitAt(seq: number): Stored | undefined {
    return this.#commits[seq - 1];
  }

  find(key: string): number | undefined {
    return this.#keys.get(key);
  }

  snapshot(): Stored | undefined {
    return this.#snapshot;
  }
}
