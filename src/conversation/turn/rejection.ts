// When a provider rejects a request, something old in the window may be the cause: a broken file, an expired address,
// a text that its filter refuses. Left there, it would fail every later turn.

import type { Desc } from "../../events/schema.ts";
import type { ModelMessage } from "../../events/values.ts";
import { currentIndex, hasAttachments, messagesOf, prunedEntry, type Window } from "../../log/window.ts";

export type Omissions = Desc<"Pruned">[];

/** What to try leaving out, the least first: earlier turns' attachments, and then what no reply has followed. */
export function suspects({ entries }: Window): Omissions[] {
  const earlier = entries.slice(0, Math.max(0, currentIndex(entries)));
  const answered = earlier.findLastIndex(({ message }) => message.role === "assistant") + 1;
  const attachments = (from: typeof earlier): Omissions =>
    from.filter(hasAttachments).map(({ id }) => ({ type: "Pruned", id }));
  const unanswered: Omissions = earlier.slice(answered).map(({ id }) => ({ type: "Pruned", id, rejected: true }));
  const sets = [
    attachments(earlier),
    unanswered.length > 0 ? [...attachments(earlier.slice(0, answered)), ...unanswered] : [],
  ];
  return sets.filter((set) => set.length > 0);
}

/** The window's messages as they would be after `omissions`. */
export function messagesWithout(window: Window, omissions: Omissions): ModelMessage[] {
  if (omissions.length === 0) return messagesOf(window);
  const byId = new Map(omissions.map((desc) => [desc.id, desc]));
  const entries = window.entries.map((entry) => (byId.has(entry.id) ? prunedEntry(entry, byId.get(entry.id)) : entry));
  return messagesOf({ ...window, entries });
}
