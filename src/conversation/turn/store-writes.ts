import { TurnlogError } from "../../common/error.ts";
import { clone, toJsonText } from "../../common/json.ts";
import { type Store, type StoreHandle, storedText } from "../../definition/store.ts";
import type { State } from "../../log/state.ts";
import type { Runner } from "../runner.ts";

/** A phase's own copy of a store, and the changes that made it. */
interface Copy {
  store: Store;
  /** The stored value that it began from, unless it began from another phase's copy. */
  base: State["stores"][string] | undefined | "borrowed";
  text: string;
  changes: ((value: unknown) => unknown)[];
}

export function storedValue(runner: Runner, name: string): State["stores"][string] | undefined {
  const { stores } = runner.log.state;
  return Object.hasOwn(stores, name) ? stores[name] : undefined;
}

/** Stages a store's new value, and tells its listeners. */
export function stageStore(runner: Runner, store: Store, text: string, turn?: string): void {
  const value = JSON.parse(text);
  runner.log.stage({ type: "StoreChanged", name: store.name, value, public: store.public || undefined }, { turn });
  for (const listener of runner.storeListeners.get(store.name) ?? [])
    void runner.background("onChange", () => listener(clone(value)));
}

/** What one phase has written to stores. Until the phase ends, only later phases of the same turn see it. */
export class StoreWrites {
  readonly #runner: Runner;
  readonly #assertOpen: () => void;
  readonly #earlier: () => StoreWrites[];
  readonly #copies = new Map<string, Copy>();

  constructor(runner: Runner, assertOpen: () => void, earlier: () => StoreWrites[]) {
    this.#earlier = earlier;
    this.#runner = runner;
    this.#assertOpen = assertOpen;
  }

  handle<Value>(which: Store<Value> | string): StoreHandle<Value>;
  handle(which: Store | string): StoreHandle<unknown> {
    const { agent, storeListeners } = this.#runner;
    const name = typeof which === "string" ? which : which.name;
    const store = agent.stores.get(name);
    if (!store) throw new TurnlogError("misconfigured", `The agent has no store "${name}": add it to \`stores\`.`);
    return {
      get: () => JSON.parse(this.#copy(store).text),
      set: (value) => {
        const text = toJsonText(value);
        this.#change(store, () => JSON.parse(text), true);
      },
      update: (change) => this.#change(store, change, false),
      onChange: (listener) => {
        const listeners = storeListeners.get(name) ?? new Set();
        storeListeners.set(name, listeners.add(listener));
        return { remove: () => void listeners.delete(listener) };
      },
    };
  }

  /** Stages the writes. Those to a store that has changed meanwhile are made again, on its new value. */
  stage(turn: string | undefined): void {
    const copies = [...this.#copies.values()];
    this.#copies.clear();
    for (const { store, base, text, changes } of copies) {
      const fresh = base === storedValue(this.#runner, store.name);
      const final = fresh
        ? text
        : changes.reduce((value, change) => this.#apply(store, value, change), this.#stored(store).text);
      stageStore(this.#runner, store, final, turn);
    }
  }

  #copy(store: Store): Copy {
    const copy = this.#copies.get(store.name);
    if (copy) return copy;
    // Calls that run together are planned one after another, and a guard must see what it counted for those before.
    for (const writes of this.#earlier()) {
      const text = writes.#copies.get(store.name)?.text;
      if (text !== undefined) return { store, base: "borrowed", text, changes: [] };
    }
    return this.#stored(store);
  }

  #stored(store: Store): Copy {
    const base = storedValue(this.#runner, store.name);
    return { store, base, text: toJsonText(base ? base.value : store.initial), changes: [] };
  }

  #change(store: Store, change: Copy["changes"][number], replaces: boolean): void {
    this.#assertOpen();
    const copy = this.#copy(store);
    copy.text = this.#apply(store, copy.text, change);
    if (replaces) copy.changes.length = 0;
    copy.changes.push(change);
    this.#copies.set(store.name, copy);
  }

  #apply(store: Store, text: string, change: Copy["changes"][number]): string {
    const value = change(JSON.parse(text));
    if (value === undefined) throw new TypeError(`Store "${store.name}": \`update\` must return the new value.`);
    return storedText(store, value, this.#runner.agent.limits.maxStoreBytes);
  }
}
