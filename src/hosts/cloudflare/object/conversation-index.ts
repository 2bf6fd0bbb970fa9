import { DurableObject } from "cloudflare:workers";
import { TurnlogError } from "../../../common/error.ts";
import type { ListedConversation } from "../../../kernel/log/messages.ts";
import type { IndexPage, ListOrder } from "../../../protocols/route.ts";
import type { Binding } from "../stubs.ts";
import { hasTable } from "./sqlite-journal.ts";

export interface EntryChange {
  title?: string;
  updated?: number;
}

export interface IndexStub {
  add(id: string, title: string): Promise<void>;
  update(id: string, change: EntryChange): Promise<boolean>;
  rename(id: string, title: string): Promise<ListedConversation | undefined>;
  remove(id: string): Promise<void>;
  get(id: string): Promise<ListedConversation | undefined>;
  list(limit: number, before?: string | number, order?: ListOrder): Promise<IndexPage>;
}

/** The Durable Object binding of `ConversationIndex`. */
export type IndexBinding = Binding<IndexStub>;

/** `updated` is null until there is activity after the first minute. */
const UPDATED = "coalesce(updated, created)";
const ENTRY = `id, title, created, ${UPDATED} AS updated`;
const NO_CURSOR = Number.MAX_SAFE_INTEGER;
/**
 * An SQL index on activity doubles the rows that each update writes, and writing a row costs as much as reading 1,000.
 * So the SQL index is created only when an owner who has had more than this many conversations lists them by activity.
 */
const MAX_UNINDEXED_ROWS = 200;

type Row = ListedConversation & { position: number };

/**
 * One owner's conversations, for `GET /chat`, `PATCH /chat/:id` and `DELETE /chat`. Export it, bind it, and name the
 * binding as `index` both in `createApp` and in your `ConversationObject`. Each agent needs a class of its own.
 *
 * @example
 * export { ConversationIndex } from "turnlog/worker";
 */
export class ConversationIndex extends DurableObject {
  #exists = false;

  /** Adds an entry. If the entry exists, its title is replaced only if that title is empty. */
  add(id: string, title: string): void {
    if (!this.#hasTable()) {
      this.ctx.storage.sql.exec(
        "CREATE TABLE conversations (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, title TEXT NOT NULL, created INTEGER NOT NULL, updated INTEGER)",
      );
    }
    this.#query(
      "INSERT INTO conversations (id, title, created) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET title = excluded.title WHERE title = ''",
      id,
      title.toWellFormed(),
      Date.now(),
    );
  }

  /**
   * Changes an entry, and returns whether the entry exists. It never adds an entry, and skips writes that change
   * nothing.
   */
  update(id: string, { title, updated = 0 }: EntryChange): boolean {
    const entry = title === undefined ? this.get(id) : this.rename(id, title);
    if (entry && entry.updated < updated) this.#query("UPDATE conversations SET updated = ? WHERE id = ?", updated, id);
    return entry !== undefined;
  }

  rename(id: string, title: string): ListedConversation | undefined {
    this.#query("UPDATE conversations SET title = ?1 WHERE id = ?2 AND title != ?1", title.toWellFormed(), id);
    return this.get(id);
  }

  get(id: string): ListedConversation | undefined {
    return this.#query(`SELECT ${ENTRY} FROM conversations WHERE id = ?`, id)[0];
  }

  async remove(id: string): Promise<void> {
    this.#query("DELETE FROM conversations WHERE id = ?", id);
    if (!this.#exists || this.#query("SELECT id FROM conversations LIMIT 1").length > 0) return;
    // An empty database is still billed.
    this.#exists = false;
    await this.ctx.storage.deleteAll();
  }

  /**
   * Lists entries, newest first. A cursor is a position in the order, so no entry comes twice, whatever changes between
   * pages.
   */
  list(limit: number, before?: string | number, order: ListOrder = "created"): IndexPage {
    const isByActivity = order === "updated";
    const cursor = before === undefined ? undefined : `${before}`.split("-").map(Number);
    if (cursor && (cursor.length !== (isByActivity ? 2 : 1) || !cursor.every(Number.isSafeInteger)))
      throw new TurnlogError("invalid_request", "before: expected the `before` of a page in the same order.");
    const [first = NO_CURSOR, second = NO_CURSOR] = cursor ?? [];
    const rows = isByActivity
      ? this.#byActivity(limit + 1, first, second)
      : this.#rows("position < ? ORDER BY position DESC", limit + 1, first);
    const page = rows.slice(0, limit);
    const last = rows.length > limit ? page.at(-1) : undefined;
    return {
      conversations: page.map(({ position: _position, ...entry }) => entry),
      positions: page.map(({ position }) => position),
      before: last && (isByActivity ? `${last.updated}-${last.position}` : `${last.position}`),
    };
  }

  /** The entries that follow the one with this activity time and position. */
  #byActivity(limit: number, updated: number, position: number): Row[] {
    const [newest] = this.#rows("true ORDER BY position DESC", 1);
    if (newest && newest.position > MAX_UNINDEXED_ROWS)
      this.#query(`CREATE INDEX IF NOT EXISTS conversations_by_activity ON conversations (${UPDATED})`);
    // Many entries can have the same time, and SQLite seeks by both keys only if ties get a query of their own.
    const tied =
      updated === NO_CURSOR
        ? []
        : this.#rows(`${UPDATED} = ? AND position < ? ORDER BY position DESC`, limit, updated, position);
    const older = this.#rows(`${UPDATED} < ? ORDER BY ${UPDATED} DESC, position DESC`, limit - tied.length, updated);
    return [...tied, ...older];
  }

  #rows(where: string, limit: number, ...bindings: number[]): Row[] {
    return this.#query(`SELECT ${ENTRY}, position FROM conversations WHERE ${where} LIMIT ?`, ...bindings, limit);
  }

  #hasTable(): boolean {
    const { storage } = this.ctx;
    if (this.#exists || !hasTable(storage, "conversations")) return this.#exists;
    if (!storage.sql.exec("SELECT * FROM conversations LIMIT 0").columnNames.includes("updated"))
      storage.sql.exec("ALTER TABLE conversations ADD COLUMN updated INTEGER");
    this.#exists = true;
    return true;
  }

  #query<Found extends ListedConversation>(query: string, ...bindings: (string | number)[]): Found[] {
    return this.#hasTable() ? this.ctx.storage.sql.exec<Found>(query, ...bindings).toArray() : [];
  }
}
