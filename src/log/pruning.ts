// Deciding what leaves the model's window. The fold carries it out when the events are appended.

import type { Desc } from "../events/schema.ts";
import { attachmentsOf, type ModelMessage } from "../events/values.ts";
import { type Entry, fileBytesOf, shortened } from "./entry.ts";
import { currentIndex, ENTRY_CHARS } from "./window.ts";

/** Pruning goes down to this share of the budget, so that the next steps need none and the prompt cache holds. */
const TARGET_SHARE = 0.6;
/** A result is not cut to less than this: it becomes a placeholder. */
const MIN_KEPT_CHARS = 200;

interface Size {
  tokens: number;
  chars: number;
}

export interface PrunePlan {
  pruned: Desc<"Pruned">[];
  /** The messages that leave, as they were before any became a placeholder in this plan. */
  leaving: Entry[];
  beforeSeq?: number;
  /** The request's size afterwards. */
  tokens: number;
}

/** Plans how a request of `size` gets well under `budget`, as far as that can be done without the current message. */
export function planPruning(
  window: readonly Entry[],
  size: Size,
  budget: Size,
  tokensOf: (message: ModelMessage) => number,
): PrunePlan {
  const entries = [...window];
  const current = currentIndex(entries);
  const pruned = new Map<number, Desc<"Pruned">>();
  let { tokens, chars } = size;
  const overTarget = (): boolean => tokens > budget.tokens * TARGET_SHARE || chars > budget.chars * TARGET_SHARE;
  const count = (entry: Entry, sign: 1 | -1): void => {
    tokens += sign * tokensOf(entry.message);
    chars += sign * (entry.chars + ENTRY_CHARS);
  };
  const shorten = (entry: Entry, index: number, keptChars?: number): void => {
    const shorter = shortened(entry, { keptChars });
    const prunable =
      entry.message.role === "tool"
        ? shorter.chars < entry.chars || fileBytesOf(entry) > 0
        : attachmentsOf(entry.message).length > 0 && index < current;
    if (!prunable) return;
    count(entry, -1);
    count(shorter, 1);
    entries[index] = shorter;
    pruned.set(index, { type: "Pruned", id: entry.id, keptChars });
  };

  // The model has not yet read the results of the latest step.
  const latest = Math.max(
    current,
    entries.findLastIndex(({ message }) => message.role === "assistant"),
  );

  // Older results and attachments go first.
  for (const [index, entry] of window.slice(0, Math.max(latest, 0)).entries()) {
    if (overTarget()) shorten(entry, index);
  }

  // Whole turns leave, and after them whole steps of the current turn.
  const leaving: Entry[] = [];
  let cut = 0;
  for (const [index, entry] of entries.entries()) {
    const isBoundary = index <= current ? entry.sent === "opening" : entry.message.role === "assistant";
    cut = index;
    if (index >= latest || ((isBoundary || index === 0) && !overTarget())) break;
    if (entry.sent && index >= current) continue;
    count(entry, -1);
    leaving.push(window[index] ?? entry);
    pruned.delete(index);
  }

  // Only when the latest results cannot fit by themselves does the model get just the start of each.
  if (tokens > budget.tokens || chars > budget.chars) {
    const results = [...entries.entries()].filter(([index, { message }]) => index > latest && message.role === "tool");
    const sum = (of: (entry: Entry) => number): number => results.reduce((total, [, entry]) => total + of(entry), 0);
    const share = Math.min(
      1 - (tokens - budget.tokens * TARGET_SHARE) / sum(({ message }) => tokensOf(message)),
      1 - (chars - budget.chars * TARGET_SHARE) / sum((entry) => entry.chars),
    );
    const room = fairShare(
      results.map(([, entry]) => entry.chars),
      share,
    );
    for (const [index, entry] of results) shorten(entry, index, room >= MIN_KEPT_CHARS ? room : undefined);
  }

  const beforeSeq = leaving.length > 0 ? entries[cut]?.seq : undefined;
  return { pruned: [...pruned.values()], leaving, beforeSeq, tokens: Math.max(1, Math.round(tokens)) };
}

/** Takes the oldest files off until the rest are well under `maxBytes`. The newest stay, whatever their size. */
export function planFilePruning(entries: readonly Entry[], maxBytes: number): Desc<"Pruned">[] {
  let bytes = entries.reduce((sum, entry) => sum + fileBytesOf(entry), 0);
  const pruned: Desc<"Pruned">[] = [];
  if (bytes <= maxBytes) return pruned;
  for (const entry of entries.filter((one) => fileBytesOf(one) > 0).slice(0, -1)) {
    if (bytes <= maxBytes * TARGET_SHARE) break;
    bytes -= fileBytesOf(entry);
    pruned.push({ type: "Pruned", id: entry.id, part: "file" });
  }
  return pruned;
}

/** The one length to cut to so that `share` of the total is left. Short results stay whole. */
export function fairShare(lengths: number[], share: number): number {
  let room = share * lengths.reduce((sum, length) => sum + length, 0);
  for (const [index, length] of lengths.toSorted((a, b) => a - b).entries()) {
    const each = Math.floor(room / (lengths.length - index));
    if (length > each) return each;
    room -= length;
  }
  return Infinity;
}
