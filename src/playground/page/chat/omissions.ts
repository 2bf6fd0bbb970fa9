// Puts into words what the model was not sent: a line under each such file, and lines under each reply that lacked something.
import { createContext } from "preact";
import type { Desc, Message, Pruning, View } from "turnlog/client";
import { formatCounted, formatFile, formatList } from "../format.ts";

type Omission = Desc<"Pruned">;
type Sources = Pick<View, "messages" | "prunings">;

/** Ends the sentence "Made without a.png, which …". */
const CAUSES: Record<string, string> = {
  file_unreadable: "the model cannot read",
  file_lost: "storage has lost",
  spend_limit: "could cost more than the spending limit allows",
  context_overflow: "did not fit",
};
const causeOf = (cause = ""): string => CAUSES[cause] ?? "the provider refused";

/** Gives the line for one of a message's files, if the latest request did not have all of that file. */
type FileNotes = (messageId: string, fileIndex: number) => string | undefined;

export const FileNotes = createContext<FileNotes>(() => undefined);

export function fileNotesOf({ messages, prunings }: Sources): FileNotes {
  const latest = messages.findLast((message) => message.role === "assistant" && message.usage);
  const without = (latest?.role === "assistant" && latest.without) || [];
  const cut = prunings.findLast(({ beforeSeq }) => beforeSeq);
  // The message that was being answered stays in the context, wherever the cut is.
  const answered = cut && messages.findLast((each) => each.role === "user" && !each.steered && each.seq < cut.seq);
  const firstSentSeq = Math.min(cut?.beforeSeq ?? 0, answered?.seq ?? 0);
  const pruned = new Set([...prunings, ...messages.filter(({ seq }) => seq < firstSentSeq)].map(({ id }) => id));
  return (messageId, fileIndex) => {
    if (pruned.has(messageId)) return "No longer sent to the model, to make room for newer content.";
    const omission = without.find(
      ({ id, part, index = 0 }) => id === messageId && part === "file" && index === fileIndex,
    );
    if (!omission) return undefined;
    const { cause, reason } = omission;
    if (!reason) return `The latest reply was made without this file, which ${causeOf(cause)}.`;
    return `${cause === "file_too_long" ? "Partly read." : "Not read."} ${reason}`;
  };
}

/** What each reply was made without, by the reply's `seq`. The steps of one turn do not repeat each other. */
export function replyNotesOf({ messages, prunings }: Sources): Map<number, string> {
  const notes = new Map<number, string>();
  const byId = new Map(messages.map((message) => [message.id, message]));
  const pruningsOf = Map.groupBy(prunings, (pruning) =>
    messages.find(({ role, seq }) => role === "assistant" && seq > pruning.seq),
  );
  let previous: { turn?: string; lacked?: string } = {};
  for (const reply of messages) {
    if (reply.role !== "assistant") continue;
    const lacked = describeOmissions(reply.without ?? []);
    const isRepeated = previous.turn === reply.turn && previous.lacked === lacked;
    const note = [describePrunings(pruningsOf.get(reply) ?? [], byId), isRepeated ? "" : lacked].join(" ").trim();
    if (note) notes.set(reply.seq, note);
    previous = { turn: reply.turn, lacked };
  }
  return notes;
}

function describeOmissions(omissions: Omission[]): string {
  const sentences = [...Map.groupBy(omissions, ({ cause }) => cause)].map(([cause, group]) => {
    const texts = new Set(group.flatMap(({ id, part = "text" }) => (part === "text" ? id : [])));
    const what = formatList([...group.flatMap(nameOf), ...formatCounted(texts.size, "message")]);
    if (cause === "file_too_long") return `Made with only the start of ${what}.`;
    return `Made without ${what}, which ${causeOf(cause)}.`;
  });
  return sentences.join(" ");
}

/** Texts have no names, and are counted instead. */
function nameOf({ part = "text", name }: Omission): string[] {
  return { text: [], file: [name ?? "a file"], reasoning: ["its earlier reasoning"], field: [`the field ${name}`] }[
    part
  ];
}

function describePrunings(prunings: Pruning[], byId: Map<string, Message>): string {
  const targets = prunings.flatMap(({ id }) => (id === undefined ? [] : [byId.get(id)]));
  const files = targets.flatMap((message) => (message && "attachments" in message && message.attachments) || []);
  const results = targets.filter((each) => each?.role === "tool" || (each?.role === "user" && each.job));
  const lost = [
    ...files.map(formatFile),
    ...formatCounted(results.length, "full tool result"),
    ...(targets.includes(undefined) ? ["some older files or results"] : []),
    ...(prunings.some(({ beforeSeq }) => beforeSeq) ? ["the oldest messages in full"] : []),
  ];
  return lost.length > 0 ? `To make room, the model is no longer sent ${formatList(lost)}.` : "";
}
