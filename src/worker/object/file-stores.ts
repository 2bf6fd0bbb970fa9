// Where an object keeps its files' bytes.

import { MAX_ROW_BYTES } from "../../common/limits.ts";
import type { FileStore } from "../../conversation/files.ts";
import { hasTable } from "./sqlite-journal.ts";

/** A file in rows of its object's SQLite. The table is made by the first file. */
export class SqliteFiles implements FileStore {
  readonly #storage: DurableObjectStorage;

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage;
  }

  async write(id: string, chunks: AsyncIterable<Uint8Array>): Promise<void> {
    const { sql } = this.#storage;
    const row = new Uint8Array(MAX_ROW_BYTES);
    let [part, filled] = [0, 0];
    const flush = (): void => {
      sql.exec(
        "CREATE TABLE IF NOT EXISTS turnlog_files (id TEXT, part INTEGER, bytes BLOB NOT NULL, PRIMARY KEY (id, part))",
      );
      sql.exec("INSERT INTO turnlog_files VALUES (?, ?, ?)", id, part++, row.subarray(0, filled));
      filled = 0;
    };
    for await (const chunk of chunks) {
      for (let at = 0; at < chunk.length; ) {
        const piece = chunk.subarray(at, at + row.length - filled);
        row.set(piece, filled);
        filled += piece.length;
        at += piece.length;
        if (filled === row.length) flush();
      }
    }
    if (filled > 0) flush();
  }

  async read(id: string): Promise<ReadableStream<Uint8Array> | undefined> {
    if (!this.#exists || this.#storage.sql.exec("SELECT 1 FROM turnlog_files WHERE id = ? LIMIT 1", id).next().done)
      return undefined;
    let part = 0;
    const pull = (controller: ReadableStreamDefaultController<Uint8Array>): void => {
      const query = "SELECT bytes FROM turnlog_files WHERE id = ? AND part = ?";
      const [row] = this.#storage.sql.exec<{ bytes: ArrayBuffer }>(query, id, part++).toArray();
      if (row) controller.enqueue(new Uint8Array(row.bytes));
      else controller.close();
    };
    return new ReadableStream({ pull }, { highWaterMark: 0 });
  }

  async delete(id: string): Promise<void> {
    if (this.#exists) this.#storage.sql.exec("DELETE FROM turnlog_files WHERE id = ?", id);
  }

  get #exists(): boolean {
    return hasTable(this.#storage, "turnlog_files");
  }
}
