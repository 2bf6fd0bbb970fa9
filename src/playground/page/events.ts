import type { Chat, StoredEvent } from "turnlog/client";

/** The server's largest page. */
const MAX_READ_EVENTS = 1_000;

/** The stored events after `afterSeq`, up to and including `toSeq`. With `turn`, only those of that turn. */
export async function readRange(chat: Chat, afterSeq: number, toSeq: number, turn?: string): Promise<StoredEvent[]> {
  const events: StoredEvent[] = [];
  for (let after = afterSeq; after < toSeq; ) {
    const page = await chat.readEvents({ after, turn, limit: Math.min(toSeq - after, MAX_READ_EVENTS) });
    events.push(...page.events.filter(({ seq }) => seq <= toSeq));
    after = page.more ? Number.parseInt(page.cursor, 10) : toSeq;
  }
  return events;
}
