// The parts of a request that a model can go without.

import type { Desc, Omission } from "../../kernel/events/schema.ts";
import { attachmentsOf } from "../../kernel/events/values.ts";
import type { Entry } from "../../kernel/log/entry.ts";
import { currentIndex, messagesOf, type Window } from "../../kernel/log/window.ts";
import type { ReplyAttempt } from "../../kernel/turn/model-call.ts";
import { hasReasoningState } from "../../models/reply.ts";

/** Names a part, whatever the reason that it is left out for. */
export type Item = Omit<Omission, "cause">;

export function keyOf({ id, part, index, name }: Item): string {
  return `${part} ${part === "field" ? name : index} ${id}`;
}

/** The items of `list` that are not in `others`. */
export function except<Listed extends Item>(list: readonly Listed[], others: readonly Item[]): Listed[] {
  const keys = new Set(others.map(keyOf));
  return list.filter((item) => !keys.has(keyOf(item)));
}

export function fieldsOf({ model, setup, settings, fitted, turn }: ReplyAttempt, cacheKey: string): Item[] {
  const messages = setup.system.concat(messagesOf(fitted.window));
  const request = { messages, tools: setup.tools, settings, output: turn.agent.output?.json, cacheKey };
  return (model.addedFields?.(request) ?? []).map((name) => ({ id: "", part: "field", name }));
}

/** The opaque reasoning of all these replies is one item, named by the last reply that has any. */
export function reasoningOf(entries: readonly Entry[]): Item[] {
  const last = entries.findLast(({ message }) => message.role === "assistant" && hasReasoningState(message));
  return last ? [{ id: last.id, part: "reasoning" }] : [];
}

export function filesOf(entries: readonly Entry[]): Item[] {
  return entries.flatMap(({ id, message }) =>
    attachmentsOf(message).map(({ name }, index): Item => ({ id, part: "file", index, name })),
  );
}

export function textsOf(entries: readonly Entry[]): Item[] {
  return entries.flatMap(({ id, isRefused }): Item[] => (isRefused ? [] : [{ id, part: "text" }]));
}

/** The entries before the message that is being answered, the summary first. */
export function earlierTurns({ summary, entries }: Window): Entry[] {
  const earlier = entries.slice(0, Math.max(0, currentIndex(entries)));
  return summary ? [summary, ...earlier] : earlier;
}

/** The messages of earlier turns that did not fit the model even when all else had been pruned. */
export function unfitItems(window: Window): Item[] {
  return earlierTurns(window).flatMap((entry) => {
    if (!entry.isUnfit) return [];
    // Little is known of a file's tokens, and much of a text's.
    const files = filesOf([entry]);
    return files.length > 0 ? files : textsOf([entry]);
  });
}

/** The omissions that name something which is still in the window. Pruning or a rewind may have taken the others. */
export function stillIn<Listed extends Item>({ summary, entries }: Window, list: readonly Listed[]): Listed[] {
  const byId = new Map([...entries, ...(summary ? [summary] : [])].map((entry) => [entry.id, entry.message]));
  return list.filter(({ id, part, index = 0 }) => {
    const message = byId.get(id);
    return part === "field" || (message && (part !== "file" || index < attachmentsOf(message).length));
  });
}

/** Omissions as a reply stores them. They are carried out in order, so the later files of a message go first. */
export function asPruned(omissions: readonly Omission[]): Desc<"Pruned">[] {
  return [...new Map(omissions.map((omission) => [keyOf(omission), omission])).values()]
    .sort((a, b) => (b.index ?? -1) - (a.index ?? -1))
    .map(({ id, part, index, name, cause }) => ({ type: "Pruned", id, rejected: true, part, index, name, cause }));
}
