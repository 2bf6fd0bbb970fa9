import { DurableObject } from "cloudflare:workers";
import { TurnlogError } from "../../common/error.ts";
import { cutToChars } from "../../common/text.ts";
import type { ConversationList, ListedConversation } from "../../log/messages.ts";
import type { ListOrder } from "../../protocols/route.ts";
import type { Binding } from "../stubs.ts";
import { hasTable } from "./sqlite-journal.ts";

const TITLE_CHARS = 80;

export interface IndexStub {
  add(id: string, title: string): Promise<void>;
  update(id: string, change: { title?: string; updated?: number }): Promise<void>;
  rename(id: string, title: string): Promise<ListedConversation | undefined>;
  remove(id: string): Promise<void>;
  get(id: string): Promise<ListedConversation | undefined>;
  list(limit: number, before?: string | number, order?: ListOrder): Promise<ConversationList>;
}

/** The Durable Object binding of `ConversationIndex`. */
export type IndexBinding = Binding<IndexStub>;

export function titleOf(firstMessage: string): string {
  return cutToChars(
    firstMessage
      .trimStart()
      .slice(0, TITLE_CHARS * 10)
      .replace(/[\s\p{Cc}]+/gu, " "),
    TITLE_CHARS,
  ).trim();
}

/** `updated` is null until there is activity after the first minute. It has no SQL index, which would double its cost. */
const UPDATED = "coalesce(updated, created)";
const ENTRY = `id, title, created, ${UPDATED} AS updated`;
const END = Number.MAX_SAFE_INTEGER;

/**
 * One owner's conversations, for `GET /chat`, `PATCH /chat/:id` and `DELETE /chat`. Export it, bind it, and name the
 * binding as `index` both in `createApp` and in your `ConversationObject`. Each agent needs a class of its own.
 *
 * @example
 * export { ConversationIndex } from "turnlog/worker";
 */
export class ConversationIndex extends DurableObject {
  #exists = false;

  /** A title, once there, is kept. */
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

  /** It adds no entry, and writes nothing that is there already. */
  update(id: string, { title, updated = 0 }: { title?: string; updated?: number }): void {
    if (title !== undefined) this.rename(id, title);
    this.#query(`UPDATE conversations SET updated = ?1 WHERE id = ?2 AND ${UPDATED} < ?1`, updated, id);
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

  /** Newest first. A cursor is a place in the order, so no entry comes twice, whatever changes between pages. */
  list(limit: number, before?: string | number, order: ListOrder = "created"): ConversationList {
    const keys = order === "updated" ? [UPDATED, "position"] : ["position"];
    const place = before === undefined ? keys.map(() => END) : `${before}`.split("-").map(Number);
    if (place.length !== keys.length || !place.every(Number.isSafeInteger))
      throw new TurnlogError("invalid_request", "before: expected the `before` of a page in the same order.");
    const rows = this.#query<ListedConversation & { place: string }>(
      `SELECT ${ENTRY}, '' || ${keys.join(" || '-' || ")} AS place FROM conversations
       WHERE (${keys.join()}) < (${keys.map(() => "?").join()}) ORDER BY ${keys.join(" DESC, ")} DESC LIMIT ?`,
      ...place,
      limit + 1,
    );
    const conversations = rows.slice(0, limit).map(({ place: _place, ...entry }) => entry);
    return { conversations, before: rows.length > limit ? rows[limit - 1]?.place : undefined };
  }

  #hasTable(): boolean {
    const { storage } = this.ctx;
    if (this.#exists || !hasTable(storage, "conversations")) return this.#exists;
    if (!storage.sql.exec("SELECT * FROM conversations LIMIT 0").columnNames.includes("updated"))
      storage.sql.exec("ALTER TABLE conversations ADD COLUMN updated INTEGER");
    this.#exists = true;
    return true;
  }

  #query<Row extends ListedConversation>(query: string, ...bindings: (string | number)[]): Row[] {
    return this.#hasTable() ? this.ctx.storage.sql.exec<Row>(query, ...bindings).toArray() : [];
  }
}
