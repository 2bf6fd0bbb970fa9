// The parts of a request that can be left out: added fields, opaque reasoning, files and texts.

import type { Desc, Omission } from "../../kernel/events/schema.ts";
import { type Attachment, attachmentsOf } from "../../kernel/events/values.ts";
import { type Entry, endsInFacts, FACTS_INDEX, OWN_TEXT_INDEX } from "../../kernel/log/entry.ts";
import { currentIndex, messagesOf, type Window } from "../../kernel/log/window.ts";
import type { ReplyAttempt } from "../../kernel/turn/model-call.ts";
import { hasReasoningState } from "../../models/reply.ts";

/** Identifies one part of a request. An `Omission` is an item with the reason that it is left out. */
export type Item = Omit<Omission, "cause">;

function keyOf({ id, part, index, name }: Item): string {
  return `${part} ${part === "field" ? name : index} ${id}`;
}

/** The items of `list` that are not in `others`. */
export function except<Listed extends Item>(list: readonly Listed[], others: readonly Item[]): Listed[] {
  const keys = new Set(others.map(keyOf));
  return list.filter((item) => !keys.has(keyOf(item)));
}

/** The optional fields that the model adapter would add to this attempt's request by itself. */
export async function fieldsOf({ model, setup, settings, fitted, turn }: ReplyAttempt): Promise<Item[]> {
  const messages = setup.system.concat(messagesOf(fitted.window));
  const cacheKey = await turn.runtime.cacheKey;
  const request = { messages, tools: setup.tools, settings, output: turn.agent.output?.json, cacheKey };
  return (model.addedFields?.(request) ?? []).map((name) => ({ id: "", part: "field", name }));
}

/** The opaque reasoning of all the replies in `entries`, as one item with the id of the last reply that has any. */
export function reasoningOf(entries: readonly Entry[]): Item[] {
  const last = entries.findLast(({ message }) => message.role === "assistant" && hasReasoningState(message));
  return last ? [{ id: last.id, part: "reasoning" }] : [];
}

export function filesOf(entries: readonly Entry[], matches: (file: Attachment) => boolean = () => true): Item[] {
  return entries.flatMap(({ id, message }) =>
    attachmentsOf(message).flatMap((file, index): Item[] =>
      matches(file) ? [{ id, part: "file", index, name: file.name }] : [],
    ),
  );
}

/** Facts are an item of their own, so that the model keeps them when the message that they were added to is refused. */
export function textsOf(entries: readonly Entry[]): Item[] {
  return entries.flatMap((entry): Item[] => {
    const text = { id: entry.id, part: "text" } as const;
    if (entry.isRefused) return [];
    if (!endsInFacts(entry)) return [text];
    return [
      { ...text, index: OWN_TEXT_INDEX },
      { ...text, index: FACTS_INDEX, name: "facts" },
    ];
  });
}

/** The summary, and the entries before the message that is being answered. */
export function earlierTurns({ summary, entries }: Window): Entry[] {
  const earlier = entries.slice(0, Math.max(0, currentIndex(entries)));
  return summary ? [summary, ...earlier] : earlier;
}

/** The model's latest reply and the entries after it. No request with these entries is known to have passed. */
export function newEntries({ entries }: Window): Entry[] {
  const lastReplyIndex = entries.findLastIndex(({ message }) => message.role === "assistant");
  return entries.slice(Math.max(0, lastReplyIndex));
}

/** The messages of earlier turns that overflowed the context even after everything else had been pruned. */
export function overflowingItems(window: Window): Item[] {
  return earlierTurns(window).flatMap((entry) => {
    if (!entry.isUnfit) return [];
    // A text's tokens are estimated well and a file's are not, so a file is the likelier cause.
    const files = filesOf([entry]);
    return files.length > 0 ? files : textsOf([entry]);
  });
}

/** The items of `list` that are still in the window. Pruning or a rewind may have removed the others. */
export function stillIn<Listed extends Item>({ summary, entries }: Window, list: readonly Listed[]): Listed[] {
  const byId = new Map([...entries, ...(summary ? [summary] : [])].map((entry) => [entry.id, entry]));
  return list.filter(({ id, part, index = 0 }) => {
    const entry = byId.get(id);
    if (!entry) return part === "field";
    if (part === "file") return index < attachmentsOf(entry.message).length;
    return index !== FACTS_INDEX || endsInFacts(entry);
  });
}

/**
 * Converts omissions to the form that a reply stores, in the order in which they must be applied. Removing a file
 * shifts the indexes of the later files, and adds a note after any facts. So facts come first, and then higher indexes.
 */
export function asPruned(omissions: readonly Omission[]): Desc<"Pruned">[] {
  const rank = ({ part, index }: Omission): number => (part === "text" && index !== undefined ? 0 : 1);
  return [...new Map(omissions.map((omission) => [keyOf(omission), omission])).values()]
    .sort((a, b) => rank(a) - rank(b) || (b.index ?? -1) - (a.index ?? -1))
    .map(({ id, part, index, name, cause }) => ({ type: "Pruned", id, rejected: true, part, index, name, cause }));
}
