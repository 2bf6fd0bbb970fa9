// Turns the events that earlier releases stored into today's events, as they are read. No other file knows the old forms.

import { byteLength } from "../../common/text.ts";
import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { type Attachment, attachmentsOf, isInline } from "../events/values.ts";
import { turnKey } from "./journal.ts";

/**
 * Brings `event` up to date in place, and returns by how many characters it has shrunk. Without `filesPath`, inline
 * files stay in the event.
 */
export function upcast(event: StoredEvent, filesPath?: string): number {
  event.desc = currentDesc(event.desc);
  return filesPath === undefined ? 0 : linkInlineFiles(event, filesPath);
}

/** `onTurnEnd` once had events of its own, and the agent's configuration was logged in two events. */
function currentDesc(desc: EventDesc): EventDesc {
  switch (desc.type) {
    case "TurnEndAttempted":
      return { type: "DeliveryAttempted", id: turnKey(desc.turnId), attempt: desc.attempt, retryAt: desc.retryAt };
    case "TurnEndSettled": {
      const { turnId, ...settled } = desc;
      return { ...settled, type: "DeliverySettled", id: turnKey(turnId) };
    }
    case "TurnEndWatched":
      return { type: "AgentConfigured", turnEndRetry: desc.retry };
    case "Watched": {
      const { type: _type, ...features } = desc;
      return { type: "AgentConfigured", features };
    }
    default:
      return desc;
  }
}

/**
 * Format 1 stored a message's files inside its event, as `data:` URLs. Readers get them as stored files, whose id is
 * the event's `seq` and the file's place in the message.
 */
function linkInlineFiles({ seq, desc }: StoredEvent, filesPath: string): number {
  let saved = 0;
  if ((desc.type !== "MessageQueued" && desc.type !== "UserMessage") || !desc.attachments) return saved;
  desc.attachments = desc.attachments.map((file, index) => {
    if (!isInline(file.url)) return file;
    saved += file.url.length;
    return { ...asStored(file), url: `${filesPath}${seq}.${index}` };
  });
  return saved;
}

export interface InlineFile {
  /** The attachment in the event, with its `data:` URL. */
  given: Attachment;
  /** What readers are told about the file. */
  stored: { mediaType: string; name?: string; size: number };
}

/** `eventAt` has to leave inline files in the event that it reads. */
export function findInlineFile(id: string, eventAt: (seq: number) => StoredEvent | undefined): InlineFile | undefined {
  const [, seq, index] = /^(\d{1,15})\.(\d+)$/.exec(id) ?? [];
  const desc = eventAt(Number(seq))?.desc;
  const given = desc && attachmentsOf(desc)[Number(index)];
  return given && isInline(given.url) ? { given, stored: asStored(given) } : undefined;
}

function asStored({ mediaType, name, url }: Attachment): InlineFile["stored"] {
  const comma = url.indexOf(",");
  const [head, data] = [url.slice(0, comma), url.slice(comma + 1)];
  const size = /;base64$/i.test(head)
    ? Math.floor((data.length - (data.match(/[\s=]/g)?.length ?? 0)) * 0.75)
    : byteLength(data) - 2 * (data.match(/%[\da-f]{2}/gi)?.length ?? 0);
  // A slice would keep the whole URL in memory.
  const charset = structuredClone(/;\s*charset=[^;]+/i.exec(head)?.[0]);
  return { mediaType: charset ? mediaType.replace(/;.*|$/, charset) : mediaType, name, size };
}
