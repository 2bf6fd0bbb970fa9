// The files that a script is reading by lines or by rows. Their items cross the border in batches.

import type { Json } from "../../common/json.ts";
import { HostError, type Row } from "./host.ts";
import { type Reply, SEPARATOR } from "./messages.ts";

/** A batch ends by its size alone, never by timing, so every run of a script gets the same batches. */
const BATCH_CHARS = 48 * 1024;
/** About what a cell's punctuation, or a cell that is not a string, adds to a batch. */
const CELL_CHARS = 4;
/** Each open file holds buffers in the host. */
const MAX_OPEN = 8;

type Item = string | Row;

/** With `keys`, `items` holds the cells of rows that all have those keys, one row after another. */
interface Batch {
  reader: number;
  keys?: string[];
  items: Json[];
  isLast: boolean;
}

function sizeOf(item: Item): number {
  if (typeof item === "string") return item.length + CELL_CHARS;
  let chars = CELL_CHARS;
  for (const key in item) {
    const cell = item[key];
    chars += CELL_CHARS + (typeof cell === "string" ? cell.length : 0);
  }
  return chars;
}

function pack(items: Item[]): Pick<Batch, "keys" | "items"> {
  const keys = typeof items[0] === "object" ? Object.keys(items[0]) : [];
  if (keys.length === 0) return { items };
  const cells: Json[] = [];
  for (const row of items) {
    if (typeof row === "string") return { items };
    let at = 0;
    for (const key in row) {
      if (key !== keys[at++]) return { items };
      cells.push(row[key] ?? null);
    }
    if (at !== keys.length) return { items };
  }
  return { keys, items: cells };
}

/** Sends a batch's items as one joined text where that loses nothing, because QuickJS splits faster than it parses. */
export function batchReply(id: number, batch: Batch): Reply {
  const { items } = batch;
  const canJoin = items.length > 0 && items.every((item) => typeof item === "string" && !item.includes(SEPARATOR));
  const joinedItems = canJoin ? items.join(SEPARATOR) : undefined;
  // A batch with a huge item has to cross in parts.
  if (joinedItems === undefined || joinedItems.length > 2 * BATCH_CHARS) return { id, value: batch };
  return { id, value: { ...batch, items: [] }, joinedItems };
}

export class Readers {
  readonly #open = new Map<number, AsyncIterator<Item>>();

  /** Opens a file under the number `reader`, and gives its first batch. */
  open(reader: number, source: () => AsyncIterable<Item>): Promise<Batch> {
    this.close(reader);
    if (this.#open.size >= MAX_OPEN)
      throw new HostError("too_many_files", `A script can read at most ${MAX_OPEN} large files at once.`);
    this.#open.set(reader, source()[Symbol.asyncIterator]());
    return this.next(reader);
  }

  async next(reader: number): Promise<Batch> {
    const iterator = this.#open.get(reader);
    const items: Item[] = [];
    let isLast = true;
    try {
      for (let chars = 0; iterator && chars < BATCH_CHARS; ) {
        const step = await iterator.next();
        if (step.done) return { reader, ...pack(items), isLast };
        items.push(step.value);
        chars += sizeOf(step.value);
      }
      isLast = !iterator;
      return { reader, ...pack(items), isLast };
    } finally {
      if (isLast) this.#open.delete(reader);
    }
  }

  /** Does not wait for the file to close, and ignores a failure to, since the script has no more use for the file. */
  close(reader: number): void {
    this.#open
      .get(reader)
      ?.return?.()
      .catch(() => {});
    this.#open.delete(reader);
  }

  closeAll(): void {
    for (const reader of this.#open.keys()) this.close(reader);
  }
}
