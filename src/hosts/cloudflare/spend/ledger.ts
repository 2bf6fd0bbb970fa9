import { DurableObject } from "cloudflare:workers";
import { within } from "../../../common/async.ts";
import { DAY_MS } from "../../../common/limits.ts";
import { hasTable } from "../object/sqlite-journal.ts";

/** A reservation that is never settled expires after this time. */
const RESERVATION_MS = 30 * 60 * 1_000;
/** How long one call waits for other requests to settle. The caller then asks again, so no call stays open for long. */
const WAIT_MS = 5_000;
/** Rows are kept for longer than a month, and for longer than a conversation keeps trying to settle a request. */
const KEPT_DAYS = 32;
const SWEEP_MS = 7 * DAY_MS;

const TABLES = [
  "CREATE TABLE reserved (id TEXT PRIMARY KEY, usd REAL NOT NULL, expires INTEGER NOT NULL) WITHOUT ROWID",
  "CREATE TABLE settled (id TEXT PRIMARY KEY, day INTEGER NOT NULL) WITHOUT ROWID",
  "CREATE TABLE days (day INTEGER PRIMARY KEY, usd REAL NOT NULL)",
];

/** A calendar day or month, in UTC. */
export type SpendPeriod = "day" | "month";

/** The dollars of one period. */
export interface Spend {
  /** The cost of the requests that have finished. */
  usd: number;
  /** The dollars that are reserved for requests in flight. */
  reservedUsd: number;
}

export interface Reservation {
  requestId: string;
  per: SpendPeriod;
  capUsd: number;
  /** The request is refused if less than this is left. */
  neededUsd: number;
  /** The amount to reserve, if that much is left. */
  wantedUsd: number;
  /** Another cap has reserved money for the request, so the ledger must answer without waiting. */
  holdsOther?: boolean;
}

/** The dollars that were reserved. `busy`: other requests have reserved the money. `spent`: too little is left. */
export type Grant = number | "busy" | "spent";

/**
 * The Durable Object in which `spendCap` records what one user or key has spent. Export it, and bind it with SQLite
 * storage.
 *
 * @example
 * export { SpendLedger } from "turnlog/worker";
 */
export class SpendLedger extends DurableObject {
  /** Callbacks that wake the waiting calls of `reserve`, oldest first. */
  readonly #waiting = new Set<() => void>();

  /**
   * Reserves money for a request. If other requests hold the money, this waits a few seconds before it returns `busy`.
   */
  async reserve(reservation: Reservation): Promise<Grant> {
    const deadline = Date.now() + (reservation.holdsOther ? 0 : WAIT_MS);
    for (;;) {
      const grant = this.#tryReserve(reservation);
      if (grant !== "busy" || Date.now() >= deadline) return grant;
      const { promise, resolve } = Promise.withResolvers<void>();
      this.#waiting.add(resolve);
      await within(promise, deadline - Date.now(), () => {});
      this.#waiting.delete(resolve);
    }
  }

  /** Several caps may reserve for one request. The request has one row, which each cap replaces. */
  #tryReserve({ requestId, per, capUsd, neededUsd, wantedUsd }: Reservation): Grant {
    if (this.#isSettled(requestId)) return wantedUsd;
    const { usd, reservedUsd } = this.#spend(per, requestId);
    if (usd + neededUsd > capUsd) return "spent";
    const heldUsd = Math.min(wantedUsd, capUsd - usd);
    if (reservedUsd > 0 && heldUsd > capUsd - usd - reservedUsd) return "busy";
    this.#write("INSERT OR REPLACE INTO reserved VALUES (?, ?, ?)", requestId, heldUsd, Date.now() + RESERVATION_MS);
    return heldUsd;
  }

  /** Releases the reservation of a request that has to wait. The request may reserve again. */
  giveBack(requestId: string): void {
    if (this.#queryNumber("SELECT count(*) FROM reserved WHERE id = ?", requestId) === 0) return;
    this.#write("DELETE FROM reserved WHERE id = ?", requestId);
    for (const wake of this.#waiting) wake();
  }

  /** Counts a request's cost once and releases its reservation. It may be called before `reserve`, or without it. */
  settle(requestId: string, usd: number): void {
    if (this.#isSettled(requestId)) return;
    const day = dayOf(Date.now());
    this.ctx.storage.transactionSync(() => {
      this.#write("INSERT INTO settled VALUES (?, ?)", requestId, day);
      this.#write("DELETE FROM reserved WHERE id = ?", requestId);
      if (usd > 0) this.#write("INSERT INTO days VALUES (?1, ?2) ON CONFLICT DO UPDATE SET usd = usd + ?2", day, usd);
    });
    for (const wake of this.#waiting) wake();
  }

  /** The dollars spent and reserved in the current period. */
  read(per: SpendPeriod): Spend {
    return this.#spend(per, "");
  }

  /** Deletes expired rows, and the whole database once no rows are left. */
  override async alarm(): Promise<void> {
    const now = Date.now();
    this.#write("DELETE FROM reserved WHERE expires <= ?", now);
    for (const table of ["settled", "days"]) this.#write(`DELETE FROM ${table} WHERE day < ?`, dayOf(now) - KEPT_DAYS);
    const isUsed = this.#queryNumber("SELECT EXISTS (SELECT 1 FROM reserved) OR EXISTS (SELECT 1 FROM settled)");
    await (isUsed ? this.ctx.storage.setAlarm(now + SWEEP_MS) : this.ctx.storage.deleteAll());
  }

  #spend(per: SpendPeriod, ignoredRequestId: string): Spend {
    const now = new Date();
    const first = dayOf(now.getTime()) - (per === "month" ? now.getUTCDate() - 1 : 0);
    return {
      usd: this.#queryNumber("SELECT total(usd) FROM days WHERE day >= ?", first),
      reservedUsd: this.#queryNumber(
        "SELECT total(usd) FROM reserved WHERE expires > ? AND id != ?",
        now.getTime(),
        ignoredRequestId,
      ),
    };
  }

  #isSettled(requestId: string): boolean {
    return this.#queryNumber("SELECT count(*) FROM settled WHERE id = ?", requestId) > 0;
  }

  #queryNumber(query: string, ...bindings: SqlStorageValue[]): number {
    const { storage } = this.ctx;
    return hasTable(storage, "days") ? Number(Object.values(storage.sql.exec(query, ...bindings).one())[0]) : 0;
  }

  #write(query: string, ...bindings: SqlStorageValue[]): void {
    const { storage } = this.ctx;
    if (!hasTable(storage, "days")) {
      for (const table of TABLES) storage.sql.exec(table);
      void storage.setAlarm(Date.now() + SWEEP_MS);
    }
    storage.sql.exec(query, ...bindings);
  }
}

function dayOf(time: number): number {
  return Math.floor(time / DAY_MS);
}
