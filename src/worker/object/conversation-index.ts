import { DurableObject } from "cloudflare:workers";
import { cutToChars } from "../../common/text.ts";
import type { ConversationList, ListedConversation } from "../../log/messages.ts";
import { hasTable } from "./sqlite-journal.ts";

const TITLE_CHARS = 80;

/** The Durable Object binding of `ConversationIndex`. */
export interface IndexBinding {
  getByName(owner: string): {
    add(id: string, title: string): Promise<void>;
    rename(id: string, title: string): Promise<ListedConversation | undefined>;
    remove(id: string): Promise<void>;
    list(limit: number, before?: number): Promise<ConversationList>;
  };
}

export function titleOf(firstMessage: string): string {
  return cutToChars(
    firstMessage
      .trimStart()
      .slice(0, TITLE_CHARS * 10)
      .replace(/[\s\p{Cc}]+/gu, " "),
    TITLE_CHARS,
  ).trim();
}

/**
 * One owner's conversations, for `GET /chat`, `PATCH /chat/:id` and `DELETE /chat`. Export it, bind it, and name the
 * binding as `index` both in `createApp` and in your `ConversationObject`. Each agent needs a class of its own.
 */
export class ConversationIndex extends DurableObject {
  #exists = false;

  /** A title, once there, is kept. */
  add(id: string, title: string): void {
    if (!this.#hasTable()) {
      this.ctx.storage.sql.exec(
        "CREATE TABLE conversations (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, title TEXT NOT NULL, created INTEGER NOT NULL)",
      );
    }
    this.#query(
      "INSERT INTO conversations (id, title, created) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET title = excluded.title WHERE title = ''",
      id,
      title.toWellFormed(),
      Date.now(),
    );
  }

  rename(id: string, title: string): ListedConversation | undefined {
    return this.#query(
      "UPDATE conversations SET title = ? WHERE id = ? RETURNING id, title, created",
      title.toWellFormed(),
      id,
    )[0];
  }

  async remove(id: string): Promise<void> {
    this.#query("DELETE FROM conversations WHERE id = ?", id);
    if (!this.#exists || this.#query("SELECT id FROM conversations LIMIT 1").length > 0) return;
    // An empty database is still billed.
    this.#exists = false;
    await this.ctx.storage.deleteAll();
  }

  list(limit: number, before = Number.MAX_SAFE_INTEGER): ConversationList {
    const query = "SELECT * FROM conversations WHERE position < ? ORDER BY position DESC LIMIT ?";
    const rows = this.#query<ListedConversation & { position: number }>(query, before, limit + 1);
    const conversations = rows.slice(0, limit).map(({ id, title, created }) => ({ id, title, created }));
    return { conversations, before: rows.length > limit ? `${rows[limit - 1]?.position}` : undefined };
  }

  #hasTable(): boolean {
    this.#exists ||= hasTable(this.ctx.storage, "conversations");
    return this.#exists;
  }

  #query<Row extends ListedConversation>(query: string, ...bindings: (string | number)[]): Row[] {
    return this.#hasTable() ? this.ctx.storage.sql.exec<Row>(query, ...bindings).toArray() : [];
  }
}
