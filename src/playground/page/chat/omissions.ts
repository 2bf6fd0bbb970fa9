// Which files the model did not read in full. A message does not say so, but the event of each reply does.
import { createContext } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Chat, Desc, Message } from "turnlog/client";

type Omission = Desc<"Pruned">;

export const Omissions = createContext<Omission[]>([]);

/**
 * The `seq` of the first reply after each message with files, and of the newest reply, because a newer file can push an
 * older file out of the request. A conversation without files has none.
 */
function repliesToRead(messages: Message[]): number[] {
  const seqs: number[] = [];
  let followsFile = false;
  for (const message of messages) {
    if (message.role !== "assistant") followsFile ||= Boolean(message.attachments?.length);
    else if (followsFile) {
      seqs.push(message.seq);
      followsFile = false;
    }
  }
  const newest = messages.findLast(({ role }) => role === "assistant");
  return newest && seqs.length > 0 ? [...new Set([...seqs, newest.seq])] : [];
}

async function readOmissions(chat: Chat, seq: number): Promise<Omission[]> {
  const { events } = await chat.readEvents({ after: seq - 1, limit: 1 });
  return events.flatMap(({ desc }) => (desc.type === "AssistantMessage" && desc.without) || []);
}

/** The omissions of the files in `messages`, oldest first. Each reply's event is read once. */
export function useOmissions(chat: Chat, messages: Message[]): Omission[] {
  const reads = useMemo(() => new Map<number, Promise<Omission[]>>(), [chat]);
  const [omissions, setOmissions] = useState<Omission[]>([]);
  useEffect(() => {
    let isWanted = true;
    const lists = repliesToRead(messages).map((seq) => {
      const read =
        reads.get(seq) ??
        readOmissions(chat, seq).catch(() => {
          // The read is tried again when the messages change.
          reads.delete(seq);
          return [];
        });
      reads.set(seq, read);
      return read;
    });
    if (lists.length > 0) void Promise.all(lists).then((all) => isWanted && setOmissions(all.flat()));
    return () => {
      isWanted = false;
    };
  }, [reads, messages]);
  return omissions;
}

/** A sentence on what the model missed of one of a message's files, if it missed anything. */
export function describeOmission(omissions: Omission[], messageId: string, fileIndex: number): string | undefined {
  const omission = omissions.findLast(
    ({ id, part, index = 0 }) => id === messageId && part === "file" && index === fileIndex,
  );
  if (!omission) return undefined;
  const { cause, reason = "The provider refused a request with this file." } = omission;
  return `${cause === "file_too_long" ? "Partly read." : "Not read."} ${reason}`;
}
