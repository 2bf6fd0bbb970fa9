// The window: the part of the folded log that is sent to the model.

import { asData, asNotice } from "../../common/text.ts";
import type { Desc, SeqRange, StoredEvent } from "../events/schema.ts";
import { attachmentsOf, type ModelMessage, type Payload, payloadChars } from "../events/values.ts";
import { isNested } from "./calls.ts";
import {
  carried,
  type Entry,
  factsText,
  resultMessage,
  rewritten,
  shortened,
  summaryMessage,
  withoutFacts,
  withoutReasoning,
  withoutRefused,
  withViews,
} from "./entry.ts";
import { readEvent } from "./format.ts";
import type { Commits } from "./journal.ts";
import { keptOf } from "./kept.ts";
import { visibleEventsBefore } from "./read.ts";

export interface Window {
  entries: Entry[];
  /** The total `chars` of `entries`. */
  chars: number;
  /** The `seq` of the latest pruning event. */
  prunedAtSeq: number;
  /** The summary of the messages that have left the window. */
  summary?: Entry & { text: string };
  /** The messages that have left, and that the summary does not cover yet. */
  unsummarized?: SeqRange[];
  /** A pruning whose summary has been written, but whose request has not had a reply yet. */
  planned?: Desc<"PruningPlanned">["steps"];
  /** The parts that were left out of the latest reply's request. */
  without?: Desc<"Pruned">[];
  /** The first author's id, and the `seq` of the first message by anyone else. */
  authors?: { first: string; secondSeq?: number };
  /**
   * The last known size of the request: `tokens` covers entries up to `seq`, and `fixedTokens` of instructions and
   * tools.
   */
  counted?: { seq: number; tokens: number; fixedTokens: number; budget?: number };
}

export function emptyWindow(): Window {
  return { entries: [], chars: 0, prunedAtSeq: 0 };
}

/** The index of the message that opened the latest turn, or -1. */
export function currentIndex(entries: readonly Entry[]): number {
  return entries.findLastIndex((entry) => entry.sent === "opening");
}

/** The message that opened the latest turn, as it was sent. */
export function currentMessage({ entries }: Window): (Payload & { id: string }) | undefined {
  const entry = entries[currentIndex(entries)];
  if (entry?.message.role !== "user") return undefined;
  const { id, message, content = message.content, meta, originals } = entry;
  return { id, content, attachments: message.attachments && [...(originals ?? message.attachments)], meta };
}

/** The memory that an entry needs apart from its text, in characters. */
export const ENTRY_CHARS = 100;

/** The window's size, as `maxWindowChars` measures it. */
export function windowChars({ chars, entries }: Window): number {
  return chars + ENTRY_CHARS * entries.length;
}

/**
 * The entries that stay when those before `beforeSeq` leave. The current turn's user messages always stay, and so do
 * the results that `kept` lists.
 */
function entriesFrom(entries: readonly Entry[], beforeSeq: number, kept: Desc<"ContextPruned">["kept"]): Entry[] {
  const current = currentIndex(entries);
  const listed = new Map(kept?.map((item) => [item.seq, item]));
  return entries.flatMap((entry, index) => {
    if (entry.seq >= beforeSeq || (entry.sent && index >= current)) return entry;
    const item = listed.get(entry.seq);
    return item && entry.kept ? carried(entry, entry.kept, item.removed) : [];
  });
}

/** Applies a `Pruned` event. `target` is the index of the entry that the event names, or -1. */
function prune(
  window: Window,
  desc: Desc<"Pruned">,
  target = window.entries.findIndex(({ id }) => id === desc.id),
): void {
  const { entries, summary } = window;
  if (summary?.id === desc.id) window.summary = undefined;
  const replace = (index: number, change: (entry: Entry) => Entry): void => {
    const entry = entries[index];
    if (!entry) return;
    entries[index] = change(entry);
    window.chars += entries[index].chars - entry.chars;
  };
  if (desc.part === "reasoning") for (let index = 0; index <= target; index++) replace(index, withoutReasoning);
  else replace(target, (entry) => (desc.rejected ? withoutRefused(entry, desc) : shortened(entry, desc)));
  // The last token count included the part that is now left out.
  if (desc.rejected) window.counted = undefined;
}

/** Returns `window` with the `listed` parts left out. `window` itself is not changed. */
export function windowWithout(window: Window, listed: readonly Desc<"Pruned">[] = []): Window {
  // An item with a reason reports on a view, which the window has already.
  const without = listed.filter(({ reason }) => reason === undefined);
  if (without.length === 0) return window;
  const sent = { ...window, entries: [...window.entries] };
  const indexes = new Map(window.entries.map(({ id }, index) => [id, index]));
  for (const desc of without) prune(sent, desc, indexes.get(desc.id) ?? -1);
  return sent;
}

/** The messages that the model is sent, starting with the summary. */
export function messagesOf({ summary, entries }: Window): ModelMessage[] {
  return (summary ? [summary, ...entries] : entries).map((entry) => entry.message);
}

/** The window's reducer. It changes `window` in place. */
export function applyToWindow(window: Window, { seq, id, desc }: StoredEvent): void {
  const { entries, counted } = window;
  switch (desc.type) {
    case "UserMessage": {
      const { content, attachments, meta, messageId = id, steered, author, job } = desc;
      if (!steered) dropMidTurnPlan(window);
      const message: ModelMessage = {
        role: "user",
        content: byline(window, seq, author) + asData(content),
        ...(attachments && { attachments }),
      };
      insert(window, {
        seq,
        id: messageId,
        message,
        chars: payloadChars(desc),
        sent: steered ? "steering" : "opening",
        content: message.content === content ? undefined : content,
        meta,
        isOutcome: job && true,
        ...(job?.kept && { kept: keptOf({ name: job.name }, job.kept, message.content) }),
      });
      return;
    }
    case "MessageQueued":
      // Format 1 names an author only here.
      if (desc.kind !== "diagnostics" && desc.user && entries.length === 0) window.authors ??= { first: desc.user.id };
      return;
    case "Diagnostics": {
      const content = asNotice(desc.content);
      insert(window, { seq, id, message: { role: "user", content }, chars: content.length });
      return;
    }
    case "AssistantMessage": {
      const { content, toolCalls, reasoning, providerState, parts, finishReason, usage, providerCalls } = desc;
      const fields = {
        content,
        toolCalls,
        ...(reasoning && { reasoning }),
        ...(providerState && { providerState }),
        ...(parts && { parts }),
      };
      const reply = finishReason === "paused" ? { ...fields, paused: true } : fields;
      insert(window, { seq, id, message: { role: "assistant", ...reply }, chars: JSON.stringify(reply).length });
      window.without = desc.without;
      // A provider that runs its own tools reads the request again after each call, so its count is too high to use.
      if (counted && usage && !usage.estimated && !providerCalls?.length) {
        // Providers drop reasoning from the context once a turn has its final reply.
        const droppedTokens =
          reply.toolCalls.length === 0 && finishReason !== "paused" ? (usage.reasoningTokens ?? 0) : 0;
        window.counted = { ...counted, seq, tokens: usage.inputTokens + usage.outputTokens - droppedTokens };
      }
      return;
    }
    case "FactsSet": {
      const text = factsText(desc.content);
      const last = entries.at(-1);
      // If the model has not read the last message yet, the facts are added to that message. As a separate user
      // message they would need a filler reply before them, for providers that insist on alternating roles.
      if (
        last &&
        !desc.apart &&
        (last.sent || last.message.role === "tool") &&
        last.facts === undefined &&
        last.seq > (counted?.seq ?? 0)
      ) {
        const joined = rewritten(last, `${last.message.content}\n\n${text}`, attachmentsOf(last.message));
        entries[entries.length - 1] = { ...joined, facts: desc.content };
        window.chars += joined.chars - last.chars;
      } else
        insert(window, { seq, id, message: { role: "user", content: text }, chars: text.length, facts: desc.content });
      return;
    }
    case "PostToolCall":
      if (desc.parent === undefined) addResult(window, seq, id, desc);
      return;
    case "TokenCounted":
      window.counted = { seq, tokens: desc.tokenCount, fixedTokens: desc.fixedTokens ?? 0, budget: desc.budget };
      return;
    case "Pruned":
      window.prunedAtSeq = seq;
      prune(window, desc);
      return;
    case "FilesPrepared": {
      const index = entries.findLastIndex((entry) => entry.id === desc.id);
      const entry = entries[index];
      if (entry) entries[index] = withViews(entry, desc.files);
      window.counted = undefined;
      return;
    }
    case "Failed": {
      const index = currentIndex(entries);
      const entry = entries[index];
      if (entry && desc.error.code === "context_overflow") entries[index] = { ...entry, isUnfit: true };
      return;
    }
    case "PruningPlanned":
      window.planned = desc.steps;
      return;
    case "ContextPruned":
      window.prunedAtSeq = seq;
      window.planned = undefined;
      if (counted) window.counted = { ...counted, tokens: desc.prunedTokenCount };
      if (desc.beforeSeq !== undefined) {
        Object.assign(window, entriesAndChars(entriesFrom(entries, desc.beforeSeq, desc.kept)), {
          unsummarized: desc.unsummarized,
        });
      }
      if (desc.summary !== undefined) {
        window.summary = {
          seq,
          id,
          message: summaryMessage(desc.summary),
          chars: desc.summary.length,
          text: desc.summary,
        };
      }
      return;
    default:
  }
}

/**
 * Drops a planned pruning that removes steps of the latest turn. Such a plan keeps that turn's user messages, so its
 * summary lacks them, and reusing the plan in a later turn would lose those messages.
 */
function dropMidTurnPlan(window: Window): void {
  const { planned, entries } = window;
  const openedAt = planned && entries[currentIndex(entries)]?.seq;
  if (planned?.some((step) => step.type === "ContextPruned" && (step.beforeSeq ?? 0) > (openedAt ?? 0)))
    window.planned = undefined;
}

/**
 * Once a second person has written, each message starts with its author. Earlier messages stay unchanged, for the
 * cache.
 */
function byline(window: Window, seq: number, author: string | undefined): string {
  if (author === undefined) return "";
  const { first = author, secondSeq = author === first ? undefined : seq } = window.authors ?? {};
  window.authors = { first, secondSeq };
  if (secondSeq === undefined || seq < secondSeq) return "";
  const quoted = (id: string): string => JSON.stringify(id).replace(/[<>]/g, " ");
  return `<message from=${quoted(author)}${seq === secondSeq ? ` earlier-messages-from=${quoted(first)}` : ""}/>\n`;
}

function insert(window: Window, entry: Entry, index = window.entries.length): void {
  window.entries.splice(index, 0, withViews(entry));
  window.chars += entry.chars;
}

function entriesAndChars(entries: Entry[]): Pick<Window, "entries" | "chars"> {
  return { entries, chars: entries.reduce((sum, { chars }) => sum + chars, 0) };
}

/** The latest facts in the window, or an empty string. */
export function factsOf({ entries }: Window): string {
  return entries.findLast(({ facts }) => facts !== undefined)?.facts ?? "";
}

/**
 * Inserts a result in the order of the calls, not of their completion, because some providers pair them by position.
 */
function addResult(window: Window, seq: number, id: string, desc: Desc<"PostToolCall">): void {
  const { toolCall } = desc;
  const { entries } = window;
  const replyIndex = entries.findLastIndex(({ message }) => message.role !== "tool");
  const reply = entries[replyIndex]?.message;
  if (reply?.role !== "assistant") return;
  // The results so far are in order, so one pass over the earlier calls finds the place for this result.
  let index = replyIndex + 1;
  for (const call of reply.toolCalls) {
    if (call.id === toolCall.id) break;
    const next = entries[index]?.message;
    if (next?.role === "tool" && next.toolCallId === call.id) index++;
  }
  insert(window, resultEntry(seq, id, desc), index);
}

function resultEntry(seq: number, id: string, desc: Desc<"PostToolCall">): Entry {
  const { toolCall, rendered, attachments, kept } = desc;
  const message = resultMessage(desc);
  const entry = { seq, id, message, chars: payloadChars({ content: rendered, attachments }) };
  return kept ? { ...entry, kept: keptOf(toolCall, kept, message.content) } : entry;
}

/** Reads a kept result from the log, in the form that it has once its call has left the window. */
function readCarried(journal: Commits, seq: number, isRemoved: boolean | undefined): Entry[] {
  const event = readEvent(journal, seq);
  if (!event) return [];
  const alone = emptyWindow();
  applyToWindow(alone, event);
  const entry = event.desc.type === "PostToolCall" ? resultEntry(seq, event.id, event.desc) : alone.entries[0];
  return entry?.kept ? [carried(entry, entry.kept, isRemoved)] : [];
}

/** The window after a `Rewound` event. */
export function rewind(window: Window, { toSeq, dropsFacts }: Desc<"Rewound">, journal: Commits): Window {
  const earlier = { ...windowAt(window, toSeq, journal), planned: undefined };
  const last = earlier.entries.at(-1);
  return dropsFacts && last
    ? { ...earlier, ...entriesAndChars(earlier.entries.with(-1, withoutFacts(last))) }
    : earlier;
}

/** The window as it was at `toSeq`. If anything has been pruned since, the window is rebuilt from the log. */
function windowAt(window: Window, toSeq: number, journal: Commits): Window {
  const authors =
    window.authors && (window.authors.secondSeq ?? 0) > toSeq ? { first: window.authors.first } : window.authors;
  if (window.prunedAtSeq <= toSeq) {
    return {
      ...window,
      authors,
      ...entriesAndChars(window.entries.filter((entry) => entry.seq <= toSeq)),
      counted: undefined,
    };
  }
  const events: StoredEvent[] = [];
  let cut: Desc<"ContextPruned"> | undefined;
  for (const event of visibleEventsBefore(journal, toSeq)) {
    const { desc } = event;
    if (desc.type === "ContextPruned" && (desc.beforeSeq ?? 0) > (cut?.beforeSeq ?? 0)) cut = desc;
    if (isNested(desc)) continue;
    // Results and stores can be megabytes each, so only what the window will hold is kept.
    if (desc.type === "PostToolCall") desc.result = desc.uncut = undefined;
    if (!["MessageQueued", "StoreChanged", "ToolCallAnswered"].includes(desc.type)) events.push(event);
    if (event.seq <= (cut?.beforeSeq ?? 0) && desc.type === "UserMessage" && !desc.steered) break;
  }
  // A kept result may be far older than the rest, so it is read by its `seq`.
  const firstSeq = events.at(-1)?.seq ?? 0;
  const older = cut?.kept?.flatMap(({ seq, removed }) => (seq < firstSeq ? readCarried(journal, seq, removed) : []));
  const rebuilt = { ...emptyWindow(), ...entriesAndChars(older ?? []), authors };
  for (const event of events.reverse()) applyToWindow(rebuilt, event);
  return { ...rebuilt, counted: undefined };
}
