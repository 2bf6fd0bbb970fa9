import { TurnlogError } from "../../../common/error.ts";
import { MAX_ROW_BYTES } from "../../../common/limits.ts";
import { cutToBytes } from "../../../common/text.ts";
import {
  type Commit,
  FORMAT_VERSION,
  type Journal,
  SNAPSHOT_VERSION,
  type Stored,
} from "../../../kernel/log/journal.ts";

/**
 * A row's id is `lastSeq * PARTS + part`. This one integer key needs no index row. It orders the commits, finds the
 * commit that holds an event, and keeps the parts of a large commit together. The snapshot is stored at `lastSeq` 0.
 */
const PARTS = 1_024;
const SNAPSHOT_SEQ = 0;

const TABLES = [
  "CREATE TABLE turnlog_log (id INTEGER PRIMARY KEY, version INTEGER NOT NULL, parts INTEGER NOT NULL, text TEXT NOT NULL)",
  "CREATE TABLE turnlog_keys (key TEXT PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID",
];

type Row = { id: number; version: number; parts: number; text: string };

/** A conversation's log in its object's SQLite. The first commit creates the tables, so reading writes nothing. */
export class SqliteJournal implements Journal {
  readonly #storage: DurableObjectStorage;
  readonly #sql: SqlStorage;
  #exists: boolean;

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage;
    this.#exists = hasTable(storage, "turnlog_log");
    this.#sql = storage.sql;
  }

  append({ lastSeq, text, keys, snapshot, rewritten = [] }: Commit): void {
    this.#storage.transactionSync(() => {
      if (!this.#exists) for (const table of TABLES) this.#sql.exec(table);
      this.#write("INSERT", lastSeq, text);
      for (const [key, seq] of keys) this.#sql.exec("INSERT OR REPLACE INTO turnlog_keys VALUES (?, ?)", key, seq);
      for (const earlier of rewritten) this.#replace(earlier.lastSeq, earlier.text);
      if (snapshot !== undefined) this.#replace(SNAPSHOT_SEQ, snapshot);
    });
    this.#exists = true;
  }

  sync(): Promise<void> {
    return this.#storage.sync();
  }

  commitAt(seq: number): Stored | undefined {
    return this.#read("SELECT * FROM turnlog_log WHERE id >= ? ORDER BY id LIMIT 1", seq * PARTS);
  }

  snapshot(): Stored | undefined {
    return this.#read("SELECT * FROM turnlog_log WHERE id = ?", SNAPSHOT_SEQ);
  }

  find(key: string): number | undefined {
    if (!this.#exists) return undefined;
    return this.#sql.exec<{ seq: number }>("SELECT seq FROM turnlog_keys WHERE key = ?", key).toArray()[0]?.seq;
  }

  #replace(seq: number, text: string): void {
    const parts = this.#write("INSERT OR REPLACE", seq, text);
    this.#sql.exec("DELETE FROM turnlog_log WHERE id >= ? AND id < ?", seq * PARTS + parts, (seq + 1) * PARTS);
  }

  #write(insert: string, seq: number, text: string): number {
    const parts = rowsOf(text);
    for (const [index, part] of parts.entries()) {
      this.#sql.exec(
        `${insert} INTO turnlog_log VALUES (?, ?, ?, ?)`,
        seq * PARTS + index,
        seq === SNAPSHOT_SEQ ? SNAPSHOT_VERSION : FORMAT_VERSION,
        parts.length,
        part,
      );
    }
    return parts.length;
  }

  #read(query: string, id: number): Stored | undefined {
    const first = this.#exists ? this.#sql.exec<Row>(query, id).toArray()[0] : undefined;
    if (!first || first.parts === 1) return first;
    const rest = this.#sql.exec<Row>(
      "SELECT text FROM turnlog_log WHERE id > ? ORDER BY id LIMIT ?",
      first.id,
      first.parts - 1,
    );
    return { version: first.version, text: [first, ...rest].map(({ text }) => text).join("") };
  }
}

/**
 * Splits JSON into texts that each fit in a row. SQLite would not keep NULs or lone surrogates, but JSON escapes both.
 */
export function rowsOf(json: string): string[] {
  const parts: string[] = [];
  for (let rest = json; rest !== ""; ) {
    const part = cutToBytes(rest.slice(0, MAX_ROW_BYTES + 1), MAX_ROW_BYTES);
    parts.push(part);
    rest = rest.slice(part.length);
  }
  return parts;
}

export function hasTable(storage: DurableObjectStorage, name: string): boolean {
  try {
    return storage.sql.exec("SELECT 1 FROM sqlite_master WHERE name = ?", name).toArray().length > 0;
  } catch (error) {
    if (!/SQL is not enabled|not backed by SQLite/i.test(`${error}`)) throw error;
    throw new TurnlogError(
      "misconfigured",
      'This Durable Object class has no SQLite storage: in wrangler.toml, give it storage = "sqlite" under [exports], or list it in new_sqlite_classes.',
    );
  }
}
