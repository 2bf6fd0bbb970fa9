// Decides which results of tools that have `keepResult` stay in the window, and which of them repeat another.

import type { Desc } from "../events/schema.ts";
import { attachmentsOf } from "../events/values.ts";
import type { Entry } from "./entry.ts";
import { type Kept, keptText, REPEAT_NOTICE } from "./kept.ts";
import { ENTRY_CHARS } from "./window.ts";

export interface Size {
  tokens: number;
  chars: number;
}

/** A kept result and its place in the window. */
export interface KeptResult {
  index: number;
  entry: Entry;
  kept: Kept;
}

function textOf({ message, kept }: Entry): string | undefined {
  return kept && keptText(message.content, kept);
}

function firstUnreadIndex(entries: readonly Entry[]): number {
  return entries.findLastIndex(({ message }) => message.role === "assistant") + 1;
}

/** Of the results that have the same identity, the window needs only one. */
function identityOf(entry: Entry, { key, call }: Kept): string {
  return key ?? `${call}\n${textOf(entry) ?? ""}`;
}

/**
 * Sorts the window's kept results. `ranked` has those that count, the most recently asked for first. `outdated` has
 * the indexes of those that a later result replaces.
 */
export function rankKept(entries: readonly Entry[]): { ranked: KeptResult[]; outdated: Set<number> } {
  const results = entries.flatMap((entry, index) => (entry.kept ? { index, entry, kept: entry.kept } : []));
  const bySeq = new Map(results.map((result) => [result.entry.seq, result]));
  const latest = new Map<string, KeptResult>();
  const outdated = new Set<number>();
  const firstUnread = firstUnreadIndex(entries);
  for (const asked of results.reverse()) {
    // A call that repeated an earlier result has asked for that result again.
    const result = bySeq.get(asked.kept.sameAs ?? asked.entry.seq);
    if (!result || result.kept.isReplaced) continue;
    const identity = identityOf(result.entry, result.kept);
    const newest = latest.get(identity) ?? result;
    latest.set(identity, newest);
    // The model gets to read each different text once.
    if (newest !== result && (result.index < firstUnread || textOf(result.entry) === textOf(newest.entry)))
      outdated.add(result.index);
  }
  return { ranked: [...latest.values()], outdated };
}

/** The indexes of the first results that fit in `room`. `sizeOf` gives no size for one that is not to be chosen. */
export function chooseKept(
  ranked: readonly KeptResult[],
  room: Size,
  sizeOf: (result: KeptResult) => Size | undefined,
): Set<number> {
  const chosen = new Set<number>();
  let { tokens, chars } = room;
  for (const result of ranked) {
    const size = sizeOf(result);
    if (!size || size.tokens > tokens || size.chars + ENTRY_CHARS > chars) continue;
    tokens -= size.tokens;
    chars -= size.chars + ENTRY_CHARS;
    chosen.add(result.index);
  }
  return chosen;
}

/**
 * Replaces each unread kept result that the window already has by a line that says so. Only messages that have not
 * been sent change, so the prompt cache holds.
 */
export function planRepeats(entries: readonly Entry[]): Desc<"Pruned">[] {
  const firstUnread = firstUnreadIndex(entries);
  if (!entries.slice(firstUnread).some(({ kept }) => kept)) return [];
  const latest = new Map<string, Entry>();
  return entries.flatMap((entry, index): Desc<"Pruned"> | [] => {
    const { kept, message, id } = entry;
    if (!kept || kept.isReplaced) return [];
    const identity = identityOf(entry, kept);
    const earlier = latest.get(identity);
    const isWorthIt = (kept.chars ?? 0) > REPEAT_NOTICE.length && attachmentsOf(message).length === 0;
    if (index >= firstUnread && isWorthIt && earlier && textOf(earlier) === textOf(entry))
      return { type: "Pruned", id, sameAs: earlier.seq };
    latest.set(identity, entry);
    return [];
  });
}
