// Deciding what leaves the model's window. The fold carries it out when the events are appended.

import type { Desc } from "../events/schema.ts";
import { attachmentsOf, type ModelMessage } from "../events/values.ts";
import { type Entry, fileBytesOf, isResult, shortened } from "./entry.ts";
import { currentIndex, ENTRY_CHARS } from "./window.ts";

/** Pruning goes down to this share of the budget, so that the next steps need none and the prompt cache holds. */
const TARGET_SHARE = 0.6;
/** The newest results keep this share of the budget, if they need it, before a file of the current turn does. */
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
  const answered = entries.findLastIndex(({ message }) => message.role === "assistant");
  const latest = Math.max(current, answered);
  const newest = [...entries.entries()].filter(
    ([index, entry]) => isResult(entry) && index > answered && index >= current,
  );
  const sum = (of: (entry: Entry) => number): number => newest.reduce((total, [, entry]) => total + of(entry), 0);
  const newestSize = { tokens: sum(({ message }) => tokensOf(message)), chars: sum((entry) => entry.chars) };
  const leastTokens = Math.min(newestSize.tokens, budget.tokens * RESULTS_SHARE);

  // The model has read the current turn's files before it made its calls, so they give way to the results.
  const stays = (entry: Entry, index: number): boolean =>
    index >= latest || (index >= current && entry.sent !== undefined && !entry.isOutcome);
  const canFree = entries.reduce((total, entry, at) => total + (stays(entry, at) ? 0 : tokensOf(entry.message)), 0);
  for (const [index, entry] of window.slice(0, Math.max(answered, 0)).entries()) {
    const isTooFull = tokens - canFree - newestSize.tokens + leastTokens > budget.tokens;
    if (newest.length > 0 && isTooFull && stays(entry, index)) shorten(index, { part: "file" });
  }

  // Older results and attachments go first.
  for (const [index, entry] of window.slice(0, Math.max(latest, 0)).entries()) {
    if (!overTarget()) break;
    if (isResult(entry)) cutResult(index);
    else if (entry.message.role === "user" && index < current) shorten(index);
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

  // Only when the newest results cannot fit by themselves does the model get just the start of each.
  if (tokens > budget.tokens || chars > budget.chars) {
    const freeTokens = budget.tokens - (tokens - newestSize.tokens);
    const keptTokens = Math.max(freeTokens - budget.tokens * (1 - TARGET_SHARE), Math.min(leastTokens, freeTokens));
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
