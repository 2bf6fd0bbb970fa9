// Where an object keeps its files' bytes.

import { abortable } from "../../../common/async.ts";
import { describeCause, report, TurnlogError } from "../../../common/error.ts";
import type { FileStore } from "../../../kernel/host.ts";
import { hasTable } from "./sqlite-journal.ts";

/** Each upload and each download holds one row in memory. */
export const FILE_ROW_BYTES = 256 * 1024;

/** Stores files as rows in the object's SQLite. The first file creates the table. */
export class SqliteFiles implements FileStore {
  readonly #storage: DurableObjectStorage;

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage;
  }

  async write(id: string, chunks: AsyncIterable<Uint8Array>): Promise<void> {
    const { sql } = this.#storage;
    const row = new Uint8Array(FILE_ROW_BYTES);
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

/** An empty table that is created before the first write to R2, so that an erasure knows to look in the bucket. */
const BUCKET_TABLE = "turnlog_bucket";

export function usesBucket(storage: DurableObjectStorage): boolean {
  return hasTable(storage, BUCKET_TABLE);
}

/** Stores files in R2, under the object's id. Files that were stored before the bucket was bound stay in SQLite. */
export class BucketFiles implements FileStore {
  readonly #storage: DurableObjectStorage;
  readonly #bucket: R2Bucket;
  readonly #prefix: string;
  readonly #rows: SqliteFiles;
  readonly #erased = new AbortController();
  readonly #puts = new Set<Promise<unknown>>();

  constructor({ storage, id }: DurableObjectState, bucket: R2Bucket) {
    this.#storage = storage;
    this.#bucket = bucket;
    this.#prefix = `${id}/`;
    this.#rows = new SqliteFiles(storage);
  }

  async write(id: string, chunks: AsyncIterable<Uint8Array>, size?: number): Promise<void> {
    if (size !== undefined) return this.#put(id, chunks, size);
    // R2 needs the length in advance, or else parts of 5 MiB in memory. So the file is first written to SQLite and
    // measured.
    let length = 0;
    const measured = async function* (): AsyncGenerator<Uint8Array> {
      for await (const chunk of chunks) {
        length += chunk.byteLength;
        yield chunk;
      }
    };
    await this.#rows.write(id, measured());
    const rows = await this.#rows.read(id);
    if (rows) await this.#put(id, rows, length);
    await this.#rows.delete(id);
  }

  async read(id: string): Promise<ReadableStream<Uint8Array> | undefined> {
    return (await this.#rows.read(id)) ?? (await this.#bucket.get(this.#prefix + id).catch(throwBucketError))?.body;
  }

  async delete(id: string): Promise<void> {
    await this.#rows.delete(id);
    await this.#bucket.delete(this.#prefix + id).catch(throwBucketError);
  }

  /** Refuses new files, and aborts the uploads that are in progress. */
  close(): void {
    this.#erased.abort(new TurnlogError("gone", "The conversation was erased."));
  }

  /** Deletes all of this conversation's files from the bucket. */
  async erase(): Promise<void> {
    if (!usesBucket(this.#storage)) return;
    await Promise.allSettled(this.#puts);
    for (let isMore = true; isMore; ) {
      const { objects, truncated } = await this.#bucket.list({ prefix: this.#prefix }).catch(throwBucketError);
      if (objects.length > 0) await this.#bucket.delete(objects.map(({ key }) => key)).catch(throwBucketError);
      isMore = truncated;
    }
  }

  async #put(id: string, chunks: AsyncIterable<Uint8Array>, size: number): Promise<void> {
    const { signal } = this.#erased;
    signal.throwIfAborted();
    this.#storage.sql.exec(`CREATE TABLE IF NOT EXISTS ${BUCKET_TABLE} (unused INTEGER PRIMARY KEY)`);
    const { readable, writable } = new FixedLengthStream(size);
    const writer = writable.getWriter();
    const put = this.#bucket.put(this.#prefix + id, readable);
    this.#puts.add(put);
    const pump = async (): Promise<void> => {
      for await (const chunk of chunks) await writer.write(chunk).catch(throwBucketError);
      await writer.close().catch(throwBucketError);
    };
    let hasFailed = false;
    try {
      await abortable(
        Promise.all([pump(), put.catch((error: unknown) => hasFailed || throwBucketError(error))]),
        signal,
      );
    } catch (error) {
      hasFailed = true;
      writer.abort("The file was refused.").catch(() => {});
      throw error;
    } finally {
      void Promise.allSettled([put]).then(() => this.#puts.delete(put));
    }
  }
}

function throwBucketError(error: unknown): never {
  report("bucket_failed", { cause: describeCause(error) });
  throw new TurnlogError("unavailable", "The files' bucket could not be reached. Send the request again.");
}
