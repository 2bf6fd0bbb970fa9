// The storage side of an erasure that takes more than one step. A mark is stored first and removed last, and an object
// that wakes and finds the mark runs the steps again. So a crash at any point cannot undo the erasure or skip a part of
// it.

import { WATCHDOG_MS } from "../../../common/limits.ts";
import type { EventDesc } from "../../../kernel/events/schema.ts";
import { hasTable, rowsOf } from "./sqlite-journal.ts";

const TABLE = "turnlog_erasure";

/**
 * Stores the mark, which holds the events for the effects that must still run. An alarm resumes the erasure after a
 * crash.
 */
export function markErasure(storage: DurableObjectStorage, pendingEffects: EventDesc[]): void {
  storage.transactionSync(() => {
    storage.sql.exec(`CREATE TABLE ${TABLE} (part INTEGER PRIMARY KEY, text TEXT NOT NULL)`);
    for (const text of rowsOf(JSON.stringify(pendingEffects)))
      storage.sql.exec(`INSERT INTO ${TABLE} (text) VALUES (?)`, text);
  });
  void storage.setAlarm(Date.now() + WATCHDOG_MS);
}

/** The events that are stored in the mark, or `undefined` if no erasure is in progress. */
export function readErasureMark(storage: DurableObjectStorage): EventDesc[] | undefined {
  if (!hasTable(storage, TABLE)) return undefined;
  const rows = storage.sql.exec<{ text: string }>(`SELECT text FROM ${TABLE} ORDER BY part`).toArray();
  return JSON.parse(rows.map(({ text }) => text).join(""));
}

export function unmarkErasure(storage: DurableObjectStorage): void {
  storage.sql.exec(`DROP TABLE ${TABLE}`);
}

/**
 * Triggers are dropped first, so that none fires. Dropping a virtual table also drops its shadow tables. The other
 * tables are dropped newest first, which usually drops a table before any that it references. The runtime's own tables
 * cannot be dropped.
 */
const DROPPABLE = `SELECT type, name FROM sqlite_master
  WHERE type != 'index' AND name != '${TABLE}' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_cf_*'
  ORDER BY type != 'trigger', rootpage != 0, rowid DESC`;

/**
 * Deletes every table and key except the mark, including those of a subclass. `deleteAll()` cannot be used while
 * effects are pending: it commits on its own, so a crash just after it would lose the only record of those effects.
 */
export function deleteAllButMark(storage: DurableObjectStorage): void {
  const { sql, kv } = storage;
  storage.transactionSync(() => {
    sql.exec("PRAGMA defer_foreign_keys = true");
    for (const { type, name } of sql.exec<{ type: string; name: string }>(DROPPABLE).toArray())
      sql.exec(`DROP ${type} IF EXISTS "${name.replaceAll('"', '""')}"`);
    for (const key of Array.from(kv.list(), ([name]) => name)) kv.delete(key);
  });
}
