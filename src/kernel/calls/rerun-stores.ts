// The store writes of a handler that runs again. Earlier runs have stored theirs with their nested calls. The handler's own
// timers and I/O can move a write from one call to another, so writes are not matched one by one: this run's replace them.

import { ToolError } from "../definition/tool.ts";
import type { Desc } from "../events/schema.ts";
import type { EarlierStores, Stores } from "../phase/stores.ts";

export class RerunStores {
  readonly #stores: Stores;
  /** The stores with this run's writes, as far as the log has been read. The handler reads these. */
  readonly #own: EarlierStores;
  /** The stores at the same point, with the earlier runs' writes. */
  readonly #logged: EarlierStores;
  /** The stores in which the runs differed when other code wrote. That write rests on the earlier run's, which has to stay. */
  readonly #fixed = new Set<string>();
  /** The stores that this run has written after a timer or I/O of its own. */
  readonly #timed = new Set<string>();

  constructor(stores: Stores, own: EarlierStores = new Map()) {
    this.#stores = stores;
    this.#own = own;
    this.#logged = new Map(own);
  }

  /** Takes the log's next write. With `isEarlierRun` the handler made it, and otherwise other code did. */
  follow(write: Desc<"StoreChanged">, isEarlierRun: boolean): void {
    const { name } = write;
    if (!isEarlierRun) {
      if (this.#correction(name)) this.#fixed.add(name);
      this.#own.set(name, write);
    }
    this.#logged.set(name, write);
  }

  /** Notes a write that follows the handler's own work. Throws if the write might be stored twice. */
  addTimed(name: string): void {
    this.#timed.add(name);
    this.#check(name);
  }

  /** The writes that put this run's values in place of the earlier runs'. Throws if a write might be lost. */
  corrections(): Desc<"StoreChanged">[] {
    for (const name of this.#timed) this.#check(name);
    const names = new Set([...this.#own.keys(), ...this.#logged.keys()]);
    return [...names].flatMap((name) => this.#correction(name) ?? []);
  }

  #correction(name: string): Desc<"StoreChanged"> | undefined {
    const stores = this.#stores;
    const store = stores.named(name);
    if (!store || this.#own.get(name) === this.#logged.get(name)) return undefined;
    const text = stores.textIn(this.#own, store);
    return text === stores.textIn(this.#logged, store) ? undefined : stores.changed(store, text);
  }

  #check(name: string): void {
    if (this.#fixed.has(name))
      throw new ToolError(
        `The tool ran again and wrote store "${name}" differently, after a timer or I/O, while other code had also written it. Make that write in a tool of its own.`,
      );
  }
}
