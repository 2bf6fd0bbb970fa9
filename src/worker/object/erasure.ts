// An erasure that has more to delete than the object's own storage. The mark is stored first, so a crash cannot undo it.

import { WATCHDOG_MS } from "../../common/limits.ts";
import type { EventDesc } from "../../events/schema.ts";
import { hasTable, rowsOf } from "./sqlite-journal.ts";

const TABLE = "turnlog_erasure";

/** The mark holds what the conversation still owes, and comes with an alarm for if the erasure does not finish. */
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
