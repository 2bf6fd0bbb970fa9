// A conversation's stores: their values as today's agent reads and shows them, and each phase's writes.

import { TurnlogError } from "../../common/error.ts";
import { type Json, toJson, toJsonText } from "../../common/json.ts";
import { AGENT_LIMITS } from "../../common/limits.ts";
import type { Definition } from "../definition/definition.ts";
import { currentText, type Store, type StoreHandle, storedText } from "../definition/store.ts";
import { publicView } from "../events/privacy.ts";
import type { AgentEvent, Desc } from "../events/schema.ts";
import { readEvent } from "../log/format.ts";
import type { Log } from "../log/log.ts";
import { descAt } from "../log/read.ts";
import { lastWrite } from "../log/state.ts";

/** A phase's writes were refused, because the store has changed since the phase read it. */
export class StoreConflict extends TurnlogError {
  constructor(name: string) {
    super("conflict", `Store "${name}" was being changed elsewhere at the same time, so this change was not saved.`);
  }
}

/** The stores as they were at some point of the log: the last write of each, or the `seq` of that write. */
export type EarlierStores = Map<string, number | Desc<"StoreChanged">>;

export class Stores {
  readonly listeners = new Map<string, Set<(value: unknown) => unknown>>();
  /** The running turn's phases that have written, the latest last. */
  readonly writers = new Set<StoreWrites>();
  readonly #log: Log;
  readonly #agent: () => Definition | undefined;
  /** A cache of each store's JSON, with the `seq` of its write and the log's `rewrittenAtSeq` at that time. */
  readonly #texts = new Map<string, { seq: number; rewrittenAtSeq: number; text: string }>();
  readonly #written = new WeakMap<object, string>();

  constructor(log: Log, agent: () => Definition | undefined) {
    this.#log = log;
    this.#agent = agent;
  }

  get maxBytes(): number {
    return (this.#agent()?.limits ?? AGENT_LIMITS).maxStoreBytes;
  }

  named(name: string): Store | undefined {
    return this.#agent()?.stores.get(name);
  }

  seqOf(name: string): number {
    return lastWrite(this.#log.state, name);
  }

  /** The JSON of a store's value, after the current agent's schema has parsed it. */
  text(store: Store): string {
    const seq = this.seqOf(store.name);
    const known = this.#texts.get(store.name);
    const { rewrittenAtSeq } = this.#log;
    const isCurrent = known?.seq === seq && known.rewrittenAtSeq === rewrittenAtSeq;
    const text = isCurrent ? known.text : this.writeAt(store, seq).text;
    this.#texts.set(store.name, { seq, rewrittenAtSeq, text });
    return text;
  }

  /** Like `text`, for an earlier point of the log if one is given. */
  textIn(earlier: EarlierStores | undefined, store: Store): string {
    const last = earlier?.get(store.name) ?? 0;
    if (!earlier || last === this.seqOf(store.name)) return this.text(store);
    const write = typeof last === "number" ? descAt(this.#log, last, "StoreChanged") : last;
    if (write) earlier.set(store.name, write);
    return write ? currentText(store, write.value) : toJsonText(store.initial);
  }

  /** Caches a write that has just been appended, so that it need not be read back from the log. */
  remember(desc: Desc<"StoreChanged">, seq: number): void {
    const text = this.#written.get(desc);
    if (text !== undefined) this.#texts.set(desc.name, { seq, rewrittenAtSeq: this.#log.rewrittenAtSeq, text });
  }

  /** A store's value. This also works for a store that was written and that the agent no longer has. */
  value(name: string): Json | undefined {
    const store = this.named(name);
    if (store) return JSON.parse(this.text(store));
    return this.seqOf(name) > 0 ? JSON.parse(this.writeAt({ name, initial: null }, Infinity).text) : undefined;
  }

  /** The stores that have been written. While the agent is not loaded, no store counts as public. */
  shown(withPrivate = false): Record<string, Json> {
    const names = Object.keys(this.#log.state.stores).filter((name) => withPrivate || this.named(name)?.public);
    return Object.fromEntries(names.map((name) => [name, this.value(name) ?? null]));
  }

  /** The public part of an event. A store's write is public only if the store was public then, and still is. */
  view<Event extends AgentEvent>(event: Event): Event | undefined {
    const shown = publicView(event);
    if (shown?.desc.type !== "StoreChanged") return shown;
    const store = this.named(shown.desc.name);
    if (!store?.public) return undefined;
    const text = this.seqOf(store.name) === event.seq ? this.text(store) : currentText(store, shown.desc.value);
    return { ...shown, desc: { ...shown.desc, value: JSON.parse(text) } };
  }

  /** The event that writes `text`, which has passed the schema. */
  changed(store: Store, text: string, writes?: number, builtOn = this.seqOf(store.name)): Desc<"StoreChanged"> {
    const desc: Desc<"StoreChanged"> = {
      type: "StoreChanged",
      name: store.name,
      value: JSON.parse(text),
      public: store.public || undefined,
      previousSeq: store.rewind ? builtOn : undefined,
      writes,
    };
    this.#written.set(desc, text);
    return desc;
  }

  /**
   * The last write up to `toSeq`, not counting the writes that `onUserMessage` made for `editedTurn`. A value that was
   * set from outside belongs to no turn, so a rewind keeps it.
   */
  writeAt(store: Store, toSeq: number, editedTurn?: string): { text: string; seq: number } {
    for (let seq = this.seqOf(store.name); seq > 0; ) {
      const { desc, turn } = readEvent(this.#log, seq) ?? {};
      const write = desc?.type === "StoreChanged" && desc.name === store.name ? desc : undefined;
      const stands = write?.by !== undefined || (seq <= toSeq && (turn === undefined || turn !== editedTurn));
      if (write && stands) return { text: currentText(store, write.value), seq };
      seq = write?.previousSeq ?? seq - 1;
    }
    return { text: toJsonText(store.initial), seq: 0 };
  }
}

/** A phase's own copy of a store, and the changes that made it from `base`. */
interface Copy {
  store: Store;
  base: string;
  text: string;
  changes: ((text: string) => string)[];
  /** How often the phase has called `set` or `update`. */
  writes: number;
  /**
   * The value that the phase had read when it called `set`. The new value is valid only while the store still has that
   * one.
   */
  restsOn?: string;
  /** The write that a rewind went back to. */
  builtOn?: number;
}

/**
 * The writes of one phase. When the phase ends, each `update` is applied again to the store's latest value, and a `set`
 * is kept only if the value that the phase read is still current. The running turn may already have had side effects,
 * so if its pending `set` conflicts with another writer, the other writer is refused.
 */
export class StoreWrites {
  readonly #stores: Stores;
  readonly #isOfTurn: boolean;
  readonly #copies = new Map<string, Copy>();
  /** For each store, the first value that `get` returned in the latest user function that read the store. */
  readonly #seen = new Map<string, { text: string; run: number }>();
  /** Counts the user's functions that the phase has run. */
  run = 0;
  /** Set while the phase repeats work whose writes are stored already. It then reads these values, and `take` drops its writes. */
  earlier: EarlierStores | undefined;
  /** Called before each write, which it can refuse by throwing. */
  beforeWrite: ((name: string) => void) | undefined;

  constructor(stores: Stores, isOfTurn: boolean) {
    this.#stores = stores;
    this.#isOfTurn = isOfTurn;
  }

  handle<Value>(which: Store<Value> | string, assertOpen: () => void): StoreHandle<Value>;
  handle(which: Store | string, assertOpen: () => void): StoreHandle<unknown> {
    const stores = this.#stores;
    const name = typeof which === "string" ? which : which.name;
    const store = stores.named(name);
    if (!store) throw new TurnlogError("misconfigured", `The agent has no store "${name}": add it to \`stores\`.`);
    const checked = (value: unknown): string => {
      if (value === undefined) throw new TypeError(`Store "${name}": \`update\` must return the new value.`);
      return storedText(store, value, stores.maxBytes);
    };
    return {
      get: () => {
        const { base, text } = this.#copy(store);
        if (this.#seen.get(name)?.run !== this.run) this.#seen.set(name, { text: base, run: this.run });
        return JSON.parse(text);
      },
      set: (value) => {
        assertOpen();
        this.replace(store, checked(toJson(value)));
      },
      update: (change) => {
        assertOpen();
        this.#change(store, (text) => checked(change(JSON.parse(text))));
      },
      onChange: (listener) => {
        const listeners = stores.listeners.get(name) ?? new Set();
        stores.listeners.set(name, listeners.add(listener));
        return { remove: () => void listeners.delete(listener) };
      },
    };
  }

  replace(store: Store, text: string, builtOn?: number): void {
    const copy = this.#change(store, () => text);
    copy.changes = copy.changes.slice(-1);
    copy.builtOn ??= builtOn;
    copy.restsOn ??= this.#seen.get(store.name)?.text;
  }

  /**
   * Returns the events for the writes, or throws a `StoreConflict`. Either way the writes are then cleared. With
   * `strict`, an `update` also conflicts if the value that the phase read before it has changed.
   */
  take(strict = false): Desc<"StoreChanged">[] {
    const copies = this.#takeCopies();
    return this.earlier ? [] : copies.map((copy) => this.#eventOf(copy, strict));
  }

  /**
   * Like `take`, for a phase that goes on. The phase's earlier reads of a store that it has written are forgotten. The
   * events say how many writes they stand for, and are also returned while the phase repeats earlier work.
   */
  checkpoint(): Desc<"StoreChanged">[] {
    for (const name of this.#copies.keys()) this.#seen.delete(name);
    return this.#takeCopies().map((copy) => this.#eventOf(copy, false, copy.writes));
  }

  #takeCopies(): Copy[] {
    const copies = [...this.#copies.values()];
    this.discard();
    return copies;
  }

  #eventOf(copy: Copy, strict: boolean, writes?: number): Desc<"StoreChanged"> {
    return this.#stores.changed(copy.store, this.#settle(copy, strict), writes, copy.builtOn);
  }

  /** Whether a write will be refused if its store changes first. */
  get hasSet(): boolean {
    return [...this.#copies.values()].some(({ restsOn }) => restsOn !== undefined);
  }

  /** Whether each of the phase's writes started from the value that its store still has. */
  get isCurrent(): boolean {
    return [...this.#copies.values()].every(({ store, base }) => base === this.#stores.text(store));
  }

  discard(): void {
    this.#copies.clear();
    this.#stores.writers.delete(this);
  }

  #settle({ store, base, text, changes, restsOn }: Copy, strict: boolean): string {
    const { name } = store;
    const stored = this.#stores.textIn(this.earlier, store);
    const read = restsOn ?? (strict ? this.#seen.get(name)?.text : undefined) ?? stored;
    const isHeld = (writer: StoreWrites): boolean => writer.#copies.get(name)?.restsOn !== undefined;
    if (read !== stored || (!this.#isOfTurn && [...this.#stores.writers].some(isHeld))) throw new StoreConflict(name);
    try {
      return base === stored ? text : changes.reduce((value, change) => change(value), stored);
    } catch {
      throw new StoreConflict(name);
    }
  }

  #copy(store: Store): Copy {
    const own = this.#copies.get(store.name);
    if (own) return own;
    // A hook that counts calls in a store has to see the counts of the calls that run at the same time as this one.
    const writers = this.#isOfTurn && !this.earlier ? [...this.#stores.writers] : [];
    const latest = writers.map((writer) => writer.#copies.get(store.name)).findLast(Boolean);
    const base = latest?.text ?? this.#stores.textIn(this.earlier, store);
    return { store, base, text: base, changes: [], writes: 0 };
  }

  #change(store: Store, change: Copy["changes"][number]): Copy {
    this.beforeWrite?.(store.name);
    const copy = this.#copy(store);
    copy.text = change(copy.text);
    copy.changes.push(change);
    copy.writes++;
    this.#copies.set(store.name, copy);
    this.#stores.writers.delete(this);
    if (this.#isOfTurn && !this.earlier) this.#stores.writers.add(this);
    return copy;
  }
}
