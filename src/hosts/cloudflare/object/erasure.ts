// The storage side of an erasure that takes more than one step. A mark is stored first and removed last, and an object
// that wakes with the mark starts the steps again. So a crash at any point cannot undo the erasure or lose a part of it.

import { WATCHDOG_MS } from "../../../common/limits.ts";
import type { EventDesc } from "../../../kernel/events/schema.ts";
import { hasTable, rowsOf } from "./sqlite-journal.ts";

const TABLE = "turnlog_erasure";

/** The mark holds what the conversation still owes, and comes with an alarm in case the erasure does not finish. */
export function markErasure(storage: DurableObjectStorage, remnant: EventDesc[]): void {
  storage.transactionSync(() => {
    storage.sql.exec(`CREATE TABLE ${TABLE} (part INTEGER PRIMARY KEY, text TEXT NOT NULL)`);
    for (const text of rowsOf(JSON.stringify(remnant)))
      storage.sql.exec(`INSERT INTO ${TABLE} (text) VALUES (?)`, text);
  });
  void storage.setAlarm(Date.now() + WATCHDOG_MS);
}

/** The remnant of an erasure that has begun and not finished, if there is one. */
export function markedErasure(storage: DurableObjectStorage): EventDesc[] | undefined {
  if (!hasTable(storage, TABLE)) return undefined;
  const rows = storage.sql.exec<{ text: string }>(`SELECT text FROM ${TABLE} ORDER BY part`).toArray();
  return JSON.parse(rows.map(({ text }) => text).join(""));
}

export function unmarkErasure(storage: DurableObjectStorage): void {
  storage.sql.exec(`DROP TABLE ${TABLE}`);
}

/**
 * Triggers go first, so that none fires. A virtual table takes its own shadow tables with it. The other tables go
 * newest first, which usually drops a table before the one that it refers to. The runtime's own tables cannot be dropped.
 */
const DROPPABLE = `SELECT type, name FROM sqlite_master
  WHERE type != 'index' AND name != '${TABLE}' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_cf_*'
  ORDER BY type != 'trigger', rootpage != 0, rowid DESC`;

/**
 * Deletes every table and key but the mark, those of a subclass included. `deleteAll()` cannot be used while anything
 * is still owed: it commits by itself, so a crash just after it would lose the only record of what is owed.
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
