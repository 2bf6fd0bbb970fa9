// Plans what to remove from the window. The fold carries a plan out when the plan's events are appended.

import type { Desc } from "../events/schema.ts";
import { attachmentsOf, type ModelMessage } from "../events/values.ts";
import { type Entry, fileBytesOf, isResult, shortened } from "./entry.ts";
import { currentIndex, ENTRY_CHARS } from "./window.ts";

/** Pruning goes down to this share of the budget, so that the next steps need none and the prompt cache holds. */
const TARGET_SHARE = 0.6;
/** The newest results are guaranteed this share of the budget, even if a file of the current turn has to be removed. */
const RESULTS_SHARE = 0.1;
/** The newest results are never cut to less than this. */
const MIN_KEPT_CHARS = 200;

interface Size {
  tokens: number;
  chars: number;
}

export interface PrunePlan {
  pruned: Desc<"Pruned">[];
  /** The messages that leave, as they were before any became a placeholder in this plan. */
  leaving: Entry[];
  /** The `seq` of the first entry that stays. Undefined if no message leaves. */
  beforeSeq?: number;
  /** The request's size after pruning. */
  tokens: number;
}

/** Plans how to shrink a request of `size` to well under `budget`. The text of the current message is never pruned. */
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
  const shorten = (index: number, how: Pick<Desc<"Pruned">, "keptChars" | "part"> = {}): void => {
    const entry = entries[index];
    if (!entry) return;
    const shorter = shortened(entry, how);
    if (shorter.chars >= entry.chars && attachmentsOf(entry.message).length === 0) return;
    count(entry, -1);
    count(shorter, 1);
    entries[index] = shorter;
    pruned.set(index, { type: "Pruned", id: entry.id, ...how });
  };
  const cutResult = (index: number, keptChars?: number): void =>
    shorten(index, { keptChars, part: entries[index]?.isOutcome ? "text" : undefined });

  // The model has not yet read the results that follow its latest reply.
  const lastReply = entries.findLastIndex(({ message }) => message.role === "assistant");
  const latest = Math.max(current, lastReply);
  const newest = [...entries.entries()].filter(
    ([index, entry]) => isResult(entry) && index > lastReply && index >= current,
  );
  const sum = (of: (entry: Entry) => number): number => newest.reduce((total, [, entry]) => total + of(entry), 0);
  const newestSize = { tokens: sum(({ message }) => tokensOf(message)), chars: sum((entry) => entry.chars) };
  const guaranteedTokens = Math.min(newestSize.tokens, budget.tokens * RESULTS_SHARE);

  // The model has read the current turn's files before it made its calls, so those files may make room for the results.
  const stays = (entry: Entry, index: number): boolean =>
    index >= latest || (index >= current && entry.sent !== undefined && !entry.isOutcome);
  const freeableTokens = entries.reduce(
    (total, entry, at) => total + (stays(entry, at) ? 0 : tokensOf(entry.message)),
    0,
  );
  for (const [index, entry] of window.slice(0, Math.max(lastReply, 0)).entries()) {
    const isTooFull = tokens - freeableTokens - newestSize.tokens + guaranteedTokens > budget.tokens;
    if (newest.length > 0 && isTooFull && stays(entry, index)) shorten(index, { part: "file" });
  }

  // Older results and attachments are removed first.
  for (const [index, entry] of window.slice(0, Math.max(latest, 0)).entries()) {
    if (!overTarget()) break;
    if (isResult(entry)) cutResult(index);
    else if (entry.message.role === "user" && index < current) shorten(index);
  }

  // Next, whole turns are removed, and then whole steps of the current turn.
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

  // If the newest results still do not fit, the model gets only the start of each.
  if (tokens > budget.tokens || chars > budget.chars) {
    const freeTokens = budget.tokens - (tokens - newestSize.tokens);
    const keptTokens = Math.max(
      freeTokens - budget.tokens * (1 - TARGET_SHARE),
      Math.min(guaranteedTokens, freeTokens),
    );
    const share = Math.min(
      keptTokens / newestSize.tokens,
      1 - (chars - budget.chars * TARGET_SHARE) / newestSize.chars,
    );
    const lengths = newest.map(([, entry]) => entry.chars);
    const room = Math.max(fairShare(lengths, share), MIN_KEPT_CHARS);
    for (const [index, { message }] of newest) {
      if (message.content.length > room) cutResult(index, room);
      else if (share < 1) shorten(index, { part: "file" });
    }
  }

  const beforeSeq = leaving.length > 0 ? entries[cut]?.seq : undefined;
  return { pruned: [...pruned.values()], leaving, beforeSeq, tokens: Math.max(1, Math.round(tokens)) };
}

/**
 * Removes the oldest files until the rest are well under `maxBytes`. The newest message's files stay, however large.
 */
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

/** The maximum length at which `share` of the total of `lengths` is left. Anything shorter than that stays whole. */
export function fairShare(lengths: number[], share: number): number {
  let room = share * lengths.reduce((sum, length) => sum + length, 0);
  for (const [index, length] of lengths.toSorted((a, b) => a - b).entries()) {
    const each = Math.floor(room / (lengths.length - index));
    if (length > each) return each;
    room -= length;
  }
  return Infinity;
}
