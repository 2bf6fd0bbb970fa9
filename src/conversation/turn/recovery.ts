// When a provider refuses a request, something in the history may be the cause: a signature, a broken file, a text that
// its filter dislikes. Left there, it would fail every later turn. This is the search for it.

import { MAX_SEARCH_REQUESTS } from "../../common/limits.ts";
import type { Desc } from "../../events/schema.ts";
import { type Attachment, attachmentsOf } from "../../events/values.ts";
import type { Entry } from "../../log/entry.ts";
import type { State } from "../../log/state.ts";
import { currentIndex, type Window } from "../../log/window.ts";
import type { ModelError } from "../../models/model.ts";
import { hasReasoningState } from "../../models/reply.ts";

/** Something that a request can go without. */
export type Removable = { id: string } & ({ part: "text" | "reasoning" } | { part: "file"; file: Attachment });

/** One request of a search. */
export interface Trial {
  leftOut: Removable[];
  /** Its reply is the step's. Any other trial only shows whether the request is taken. */
  isReal: boolean;
  /** Those of `leftOut` that have been shown to be at fault. They leave for good if a real trial passes. */
  proven: Removable[];
  /** The few messages that the search has narrowed the fault down to, for the next turn if this one cannot finish. */
  suspects?: string[];
}

const MAX_SUSPECTS = 64;
const PROOF_ROUNDS = 3;
/** After this many turns in which even the barest request failed, the provider is taken to be down for a while. */
const OUTAGE_TURNS = 2;
const OUTAGE_MS = 60_000;

export function mayBeHistory({ code, misconfigured, overloaded, reported }: ModelError): boolean {
  if (misconfigured || overloaded) return false;
  if (["provider_quota", "provider_rate_limit", "context_overflow"].includes(code)) return false;
  return reported || code === "provider_rejected" || code === "request_too_large";
}

/**
 * Gives the requests to try, and is told whether each passed. It ends when there is nothing left to try, and is dropped
 * when a real one passes. `state` is read anew after each, for the requests that the turn has left.
 */
export function* search(state: State, window: Window, error: ModelError): Generator<Trial, void, boolean> {
  const { turn, outage } = state;
  if (error.retryable && outage.turns >= OUTAGE_TURNS && Date.now() - outage.at < OUTAGE_MS) return;
  const room = (): number => MAX_SEARCH_REQUESTS - (turn?.searches ?? 0);
  const probe = (leftOut: Removable[], suspects?: string[]): Trial => ({
    leftOut,
    isReal: false,
    proven: [],
    suspects,
  });
  const real = (proven: Removable[], more: Removable[] = []): Trial => ({
    leftOut: [...proven, ...more],
    isReal: true,
    proven,
  });

  // Some providers insist on the reasoning of the running turn, and others refuse it once anything before it has changed.
  const all = reasoningIn(window.entries);
  const earlier = reasoningIn(earlierTurns(window));
  const reasonings = all[0]?.id === earlier[0]?.id ? [all] : [all, earlier];
  const { items, likely } = itemsOf(window, state.suspects, error);
  let passing: { reasoning: Removable[]; rest: Removable[] } | undefined;
  for (const rest of items.length > 0 ? [[], items] : [[]]) {
    for (const reasoning of rest.length > 0 ? reasonings.toReversed() : reasonings) {
      if (passing || reasoning.length + rest.length === 0 || room() < 3) continue;
      if (yield probe([...reasoning, ...rest])) passing = { reasoning, rest };
    }
  }
  if (!passing) return;
  // The refusal may have been a stray one, or the end of an outage.
  yield real([]);

  const { reasoning } = passing;
  const found: Removable[] = [];
  for (let { rest } = passing, pivot = likely; ; pivot = rest.length - 1) {
    // Besides `reasoning` and `found`, leaving out the first `high` of the rest passes, and the first `low` fails.
    let [low, high] = [0, rest.length];
    const range = (): Removable[] => rest.slice(low, high);
    const suspects = (): string[] | undefined => (high - low > MAX_SUSPECTS ? undefined : range().map(({ id }) => id));
    for (; high - low > 1 && room() > 2; pivot = 0) {
      const middle = pivot > low && pivot < high ? pivot : (low + high) >> 1;
      if (yield probe([...reasoning, ...found, ...rest.slice(0, middle)], suspects())) high = middle;
      else low = middle;
    }
    if (high - low > 1) {
      // The turn still gets its reply, without what is in doubt, and the next goes on from there.
      if (low > 0 && room() > 1) yield { ...real(found, [...reasoning, ...range()]), suspects: suspects() };
      yield { ...real(found, [...reasoning, ...rest.slice(0, high)]), suspects: suspects() };
      return;
    }
    // An error that comes and goes by itself leads to some item all the same, so spare requests repeat the proof.
    for (let round = 0; error.retryable && found.length === 0 && round < PROOF_ROUNDS && room() > 2; round++) {
      const hasPassed = yield probe([...reasoning, ...rest.slice(0, high)]);
      if (!hasPassed || room() > 2) yield real([]);
      if (!hasPassed) return;
    }
    found.push(...range());
    rest = rest.slice(0, low);
    if (reasoning.length > 0 && found.length > 0 && room() > 1) yield real(found);
    if (rest.length > 0 && room() === 1) yield real(found, [...reasoning, ...rest]);
    else yield real([...found, ...reasoning]);
    if (rest.length === 0) return;
  }
}

function earlierTurns({ entries }: Window): Entry[] {
  return entries.slice(0, Math.max(0, currentIndex(entries)));
}

/** The reasoning state of all the replies is one item, named by the last. */
function reasoningIn(entries: Entry[]): Removable[] {
  const last = entries.findLast(({ message }) => message.role === "assistant" && hasReasoningState(message));
  return last ? [{ id: last.id, part: "reasoning" }] : [];
}

/** Every file and text but the message that is being answered. The first `likely` are new, or were suspected before. */
function itemsOf(window: Window, suspects: string[], { code }: ModelError): { items: Removable[]; likely: number } {
  const { entries, summary } = window;
  const current = entries[currentIndex(entries)];
  const answered = entries.findLast(({ message }) => message.role === "assistant")?.seq ?? 0;
  const ranked = (summary ? [summary, ...entries] : entries).flatMap((entry) => {
    const { id, message, seq } = entry;
    const items: Removable[] = attachmentsOf(message).map((file) => ({ id, part: "file", file }));
    if (entry !== current && !entry.isRefused) items.push({ id, part: "text" });
    return items.map((item) => {
      if (code !== "request_too_large")
        return { item, rank: seq >= answered || suspects.includes(id) ? 0 : 1, size: 0 };
      // For bytes, as little as possible goes: the largest first, old files before new ones, and files before any text.
      if (item.part !== "file") return { item, rank: 2, size: entry.chars };
      return { item, rank: entry === current ? 1 : 0, size: item.file.size ?? item.file.url.length };
    });
  });
  ranked.sort((a, b) => a.rank - b.rank || b.size - a.size);
  return { items: ranked.map(({ item }) => item), likely: ranked.filter(({ rank }) => rank === 0).length };
}

/** The messages of earlier turns that did not fit the model even when all else had been pruned. */
export function unfitItems(window: Window): Removable[] {
  return earlierTurns(window).flatMap(({ id, message, isUnfit, isRefused }): Removable[] => {
    if (!isUnfit || message.role !== "user") return [];
    // Little is known of a file's tokens, and much of a text's.
    const files = (message.attachments ?? []).map((file) => ({ id, part: "file", file }) as const);
    return files.length > 0 || isRefused ? files : [{ id, part: "text" }];
  });
}

/** The event that takes `item` out of `window`, if it is still there. */
export function removal({ entries, summary }: Window, item: Removable, cause: string): Desc<"Pruned"> | undefined {
  const { id, part } = item;
  const message = (summary?.id === id ? summary : entries.find((entry) => entry.id === id))?.message;
  if (!message) return undefined;
  if (item.part !== "file") return { type: "Pruned", id, rejected: true, part, cause };
  const index = attachmentsOf(message).indexOf(item.file);
  return index < 0 ? undefined : { type: "Pruned", id, rejected: true, part, index, name: item.file.name, cause };
}
