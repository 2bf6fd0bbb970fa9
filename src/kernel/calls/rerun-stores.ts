// The store writes of a handler that runs again. Earlier runs have stored theirs with their nested calls.
//
// If this run repeats those writes, the stored values stay, so a random id or a time keeps its first value. But the handler's
// own timers and I/O can move a write from one call to another. Then this run's values replace those of the earlier runs.

import { ToolError } from "../definition/tool.ts";
import type { Desc } from "../events/schema.ts";
import type { EarlierStores, Stores } from "../phase/stores.ts";

export class RerunStores {
  readonly #stores: Stores;
  /** The stores with this run's writes, as far as the log has been read. The handler reads these. */
  readonly #own: EarlierStores;
  /** The stores at the same point, with the earlier runs' writes. */
  readonly #logged: EarlierStores;
  /** For each store, how many more writes this run has made than the earlier runs had stored at the same point. */
  readonly #extraWrites = new Map<string, number>();
  /** The stores in which the runs differed when other code wrote. That write builds on an earlier run's, which has to stay. */
  readonly #irreplaceable = new Set<string>();
  /** The stores that this run has written after a timer or I/O of its own. */
  readonly #timed = new Set<string>();

  constructor(stores: Stores, own: EarlierStores = new Map()) {
    this.#stores = stores;
    this.#own = own;
    this.#logged = new Map(own);
  }

  /** Takes a write that this run has made before a recorded request. */
  add(write: Desc<"StoreChanged">): void {
    this.#own.set(write.name, write);
    this.#count(write, 1);
  }

  /** Takes the log's next write. With `isEarlierRun` the handler made it, and otherwise other code did. */
  follow(write: Desc<"StoreChanged">, isEarlierRun: boolean): void {
    const { name } = write;
    if (!isEarlierRun && this.#correction(name)) this.#irreplaceable.add(name);
    if (!isEarlierRun || (this.#count(write, -1) === 0 && !this.#timed.has(name))) this.#own.set(name, write);
    this.#logged.set(name, write);
  }

  /** Notes a write that follows a timer or I/O of the handler's own. Throws if the write might be stored twice. */
  addTimed(name: string): void {
    this.#timed.add(name);
    this.#assertReplaceable(name);
  }

  /** The writes that put this run's values in place of the earlier runs'. Throws if a write might be lost. */
  corrections(): Desc<"StoreChanged">[] {
    // Other code may have written these stores since, so they are checked again.
    for (const name of this.#timed) this.#assertReplaceable(name);
    return [...this.#extraWrites.keys()].flatMap((name) => this.#correction(name) ?? []);
  }

  #assertReplaceable(name: string): void {
    if (this.#irreplaceable.has(name))
      throw new ToolError(
        `The tool ran again and wrote store "${name}" differently, after other code had written it. Make that write in a tool.`,
      );
  }

  #count({ name, writes = 1 }: Desc<"StoreChanged">, sign: 1 | -1): number {
    const extra = (this.#extraWrites.get(name) ?? 0) + sign * writes;
    this.#extraWrites.set(name, extra);
    return extra;
  }

  #correction(name: string): Desc<"StoreChanged"> | undefined {
    const store = this.#stores.named(name);
    if (!store || this.#own.get(name) === this.#logged.get(name)) return undefined;
    const text = this.#stores.textIn(this.#own, store);
    if (text === this.#stores.textIn(this.#logged, store)) return undefined;
    return this.#stores.changed(store, text, this.#extraWrites.get(name));
  }
}
