// Durable Objects in this process, on Node's SQLite, so that the product's own object can be killed in virtual time.
// As on workerd, the writes of one tick commit together and outgoing calls wait for that, but `deleteAll()` commits alone.
import { DatabaseSync } from "node:sqlite";
import { wait } from "./clock.ts";

const ALARM_RETRY_MS = 2_000;
const reset = () => Object.assign(new Error("The object was reset."), { durableObjectReset: true });

function emptyDatabase(): DatabaseSync {
  const database = new DatabaseSync(":memory:");
  database.exec("CREATE TABLE _cf_KV (key TEXT PRIMARY KEY); CREATE TABLE _cf_METADATA (key PRIMARY KEY, at)");
  return database;
}

/** One object's storage and alarm, and its instance while that lives. */
class Slot {
  database = emptyDatabase();
  readonly #make: (ctx, gate) => object;
  readonly #name: string;
  #instance: { object; death: Promise<never>; sync(): Promise<void> } | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(name: string, make: (ctx, gate) => object) {
    this.#name = name;
    this.#make = make;
  }

  async call(method: string, args: unknown[]) {
    this.#instance ??= this.#start();
    const { object, death, sync } = this.#instance;
    const result = await Promise.race([object[method](...args), death]);
    await sync();
    return result;
  }

  get #alarmAt(): number | null {
    return this.database.prepare("SELECT at FROM _cf_METADATA").get()?.at ?? null;
  }

  #arm(at = this.#alarmAt): void {
    clearTimeout(this.#timer);
    if (at !== null) this.#timer = setTimeout(() => this.#ring(), at - Date.now());
  }

  /** The stored alarm stays until its handler has ended, so a kill in the handler makes it ring again. */
  #ring(): void {
    const at = this.#alarmAt;
    this.call("alarm", []).then(
      () => this.database.prepare("DELETE FROM _cf_METADATA WHERE at = ?").run(at),
      () => this.#alarmAt === at && this.#arm(at === null ? null : Date.now() + ALARM_RETRY_MS),
    );
  }

  #start() {
    const death = Promise.withResolvers<never>();
    death.promise.catch(() => {});
    let isDead = false;
    let committing: Promise<void> | undefined;
    let committedAlarm = this.#alarmAt;
    const run = (query: string, ...bindings) => {
      if (isDead) throw reset();
      if (!/^SELECT/.test(query) && !this.database.isTransaction) {
        this.database.exec("BEGIN");
        committing = wait(0).then(commit);
      }
      const statement = this.database.prepare(query);
      // Node binds `?1` by name only.
      const rows = /\?\d/.test(query)
        ? statement.all(Object.fromEntries(bindings.map((value, index) => [`?${index + 1}`, value])))
        : statement.all(...bindings);
      const plain = rows.map((row) => ({ ...row }));
      return Object.assign(plain.values(), { columnNames: statement.columns().map(({ name }) => name) });
    };
    const commit = () => {
      if (isDead) return;
      if (this.database.isTransaction) this.database.exec("COMMIT");
      if (committedAlarm !== this.#alarmAt) this.#arm();
      committedAlarm = this.#alarmAt;
    };
    const sync = async () => {
      await committing;
      if (isDead) throw reset();
    };
    const storage = {
      sql: { exec: run },
      kv: {
        put: (key) => void run("INSERT OR REPLACE INTO _cf_KV VALUES (?)", key),
        delete: (key) => void run("DELETE FROM _cf_KV WHERE key = ?", key),
        list: () => run("SELECT key FROM _cf_KV").map(({ key }) => [key, true]),
      },
      sync,
      transactionSync(work) {
        run("SAVEPOINT work");
        try {
          return work();
        } catch (error) {
          run("ROLLBACK TO work");
          throw error;
        } finally {
          if (!isDead) run("RELEASE work");
        }
      },
      getAlarm: async () => this.#alarmAt,
      setAlarm: (at) => void run("INSERT OR REPLACE INTO _cf_METADATA VALUES (1, ?)", at),
      deleteAlarm: () => void run("DELETE FROM _cf_METADATA"),
      deleteAll: async () => {
        if (isDead) throw reset();
        this.database.close();
        this.database = emptyDatabase();
        commit();
      },
    };
    const abort = () => {
      if (isDead) return;
      isDead = true;
      if (this.database.isTransaction) this.database.exec("ROLLBACK");
      this.#instance = undefined;
      death.reject(reset());
    };
    const id = { name: this.#name, toString: () => this.#name };
    const object = this.#make({ id, storage, abort, waitUntil() {}, getWebSockets: () => [] }, sync);
    return { object, sync, death: death.promise };
  }
}

/** The `env` of a Worker that has these classes, and a bucket `FILES`. */
export function simulatedEnv(classes: Record<string, new (ctx, env) => object>) {
  const slots = new Map<string, Slot>();
  const keys = new Set<string>();

  /** `gate` resolves when the caller's writes are committed, and rejects if the caller has been killed. */
  function envBehind(gate: () => Promise<unknown>) {
    const gated =
      (work) =>
      (...args) =>
        gate()
          .then(() => wait(1))
          .then(() => work(...args));
    const namespace = (binding: string) => ({
      getByName(name: string) {
        const key = `${binding} ${name}`;
        const make = (ctx, ownGate) => new classes[binding](ctx, envBehind(ownGate));
        if (!slots.has(key)) slots.set(key, new Slot(name, make));
        const method = (_, called: string) =>
          gated((...args) => slots.get(key).call(called, called === "fetch" ? [new Request(...args)] : args));
        return new Proxy({}, { get: method });
      },
    });
    return {
      ...Object.fromEntries(Object.keys(classes).map((binding) => [binding, namespace(binding)])),
      FILES: {
        put: gated(async (key, body) => (await new Response(body).arrayBuffer()) && keys.add(key)),
        get: gated(() => null),
        list: gated(({ prefix }) => ({
          objects: [...keys].filter((key) => key.startsWith(prefix)).map((key) => ({ key })),
        })),
        delete: gated((given) => [given].flat().map((key) => keys.delete(key))),
      },
    };
  }
  return envBehind(async () => {});
}
