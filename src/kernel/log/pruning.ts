// Plans what to remove from the window. The fold carries a plan out when the plan's events are appended.

import type { Desc } from "../events/schema.ts";
import { attachmentsOf, type ModelMessage } from "../events/values.ts";
import { carried, type Entry, fileBytesOf, isResult, shortened } from "./entry.ts";
import { chooseKept, rankKept, type Size } from "./keeping.ts";
import { currentIndex, ENTRY_CHARS } from "./window.ts";

/** Pruning goes down to this share of the budget, so that the next steps need none and the prompt cache holds. */
const TARGET_SHARE = 0.6;
/** The newest results are guaranteed this share of the budget, even if a file of the current turn has to be removed. */
const RESULTS_SHARE = 0.1;
/** The results of tools that have `keepResult` stay within this share of the budget. */
const KEPT_SHARE = 0.25;
/** Kept results never fill a request beyond this share of the budget, which leaves room for notices and a summary. */
const KEPT_CEILING = 0.8;
/** The notices about kept results that have given way stay within this share of the budget. */
const NOTICES_SHARE = 0.05;
/** The newest results are never cut to less than this. */
const MIN_KEPT_CHARS = 200;

export interface PrunePlan {
  pruned: Desc<"Pruned">[];
  /** The messages that leave, as they were before any became a placeholder in this plan. */
  leaving: Entry[];
  /** The `seq` of the first entry that stays. Undefined if no message leaves. */
  beforeSeq?: number;
  /** The kept results that stay, although they are before `beforeSeq`. */
  kept?: Desc<"ContextPruned">["kept"];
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
  const shorten = (index: number, how: Pick<Desc<"Pruned">, "keptChars" | "part" | "outdated"> = {}): void => {
    const entry = entries[index];
    if (!entry) return;
    const shorter = shortened(entry, how);
    const givesWay = entry.kept?.chars !== shorter.kept?.chars;
    if (shorter.chars >= entry.chars && attachmentsOf(entry.message).length === 0 && !givesWay) return;
    count(entry, -1);
    count(shorter, 1);
    entries[index] = shorter;
    pruned.set(index, { type: "Pruned", id: entry.id, ...how });
  };
  const cutResult = (index: number, keptChars?: number): void =>
    shorten(index, { keptChars, part: entries[index]?.message.role === "user" ? "text" : undefined });

  // The model has not yet read the results that follow its latest reply.
  const lastReply = entries.findLastIndex(({ message }) => message.role === "assistant");
  const latest = Math.max(current, lastReply);
  const { ranked, outdated } = rankKept(window);
  const isNewest = (entry: Entry, index: number): boolean =>
    isResult(entry) && !entry.kept?.isCarried && !outdated.has(index) && index > lastReply && index >= current;
  const stays = (entry: Entry, index: number): boolean =>
    index >= latest || (index >= current && entry.sent !== undefined && !entry.isOutcome);
  const sizeOf = (list: Entry[]): Size => ({
    tokens: list.reduce((total, { message }) => total + tokensOf(message), 0),
    chars: list.reduce((total, entry) => total + entry.chars, 0),
  });
  const guaranteeFor = (results: Size): number => Math.min(results.tokens, budget.tokens * RESULTS_SHARE);
  for (const index of outdated) shorten(index, { outdated: true });
  const freeableTokens = sizeOf(entries.filter((entry, index) => !stays(entry, index))).tokens;

  // Kept results get the room that is left beside what cannot be pruned, up to their share.
  const otherNewest = sizeOf(window.filter((entry, index) => isNewest(entry, index) && !entry.kept));
  const neededTokens = tokens - freeableTokens - sizeOf(window.filter(isNewest)).tokens + guaranteeFor(otherNewest);
  const roomFor = (share: number, ceiling: number): Size => ({
    tokens: Math.min(budget.tokens * share, budget.tokens * ceiling - neededTokens),
    chars: budget.chars * share,
  });
  const staying = chooseKept(ranked, roomFor(KEPT_SHARE, KEPT_CEILING), ({ entry, kept, index }) => {
    if (kept.chars === undefined) return undefined;
    return sizeOf([isNewest(entry, index) && attachmentsOf(entry.message).length > 0 ? entry : carried(entry, kept)]);
  });

  const newest = [...window.entries()].filter(([index, entry]) => isNewest(entry, index) && !staying.has(index));
  const newestSize = sizeOf(newest.map(([, entry]) => entry));
  const guaranteedTokens = guaranteeFor(newestSize);

  // The model has read the current turn's files before it made its calls, so those files may make room for the results.
  for (const [index, entry] of window.slice(0, Math.max(lastReply, 0)).entries()) {
    const isTooFull = tokens - freeableTokens - newestSize.tokens + guaranteedTokens > budget.tokens;
    if (newest.length > 0 && isTooFull && stays(entry, index)) shorten(index, { part: "file" });
  }

  // Older results and attachments are removed first.
  for (const [index, entry] of window.slice(0, Math.max(latest, 0)).entries()) {
    if (!overTarget()) break;
    if (entries[index]?.kept?.isReplaced) continue;
    if (staying.has(index)) shorten(index, { part: "file" });
    else if (isResult(entry)) cutResult(index);
    else if (entry.message.role === "user" && index < current) shorten(index);
  }

  // Next, whole turns are removed, and then whole steps of the current turn.
  const notices = chooseKept(ranked, roomFor(NOTICES_SHARE, KEPT_CEILING + NOTICES_SHARE), ({ entry, kept, index }) =>
    entries[index]?.kept?.chars === undefined ? sizeOf([carried(entry, kept, true)]) : undefined,
  );
  const leaving: Entry[] = [];
  const kept: PrunePlan["kept"] = [];
  const uncut = { tokens, chars };
  let cut = 0;
  for (const [index, entry] of entries.entries()) {
    const isBoundary = index <= current ? entry.sent === "opening" : entry.message.role === "assistant";
    cut = index;
    if (index >= latest || ((isBoundary || index === 0) && !overTarget())) break;
    if (entry.sent && index >= current) continue;
    count(entry, -1);
    if (entry.kept && (staying.has(index) || notices.has(index))) {
      count(carried(entry, entry.kept), 1);
      kept.push({ seq: entry.seq, removed: notices.has(index) || undefined });
    }
    // A carried result was given to `summarize` when its call left.
    if (entry.kept?.isCarried) continue;
    leaving.push(window[index] ?? entry);
    pruned.delete(index);
  }
  if (leaving.length === 0) ({ tokens, chars } = uncut);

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

  const plan = { pruned: [...pruned.values()], leaving, tokens: Math.max(1, Math.round(tokens)) };
  if (leaving.length === 0) return plan;
  return { ...plan, beforeSeq: entries[cut]?.seq, kept: kept.length > 0 ? kept : undefined };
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
