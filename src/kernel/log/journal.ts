// Where a conversation is kept: commits of text, and the keys that lead to a place in them.

import type { StoredEvent } from "../events/schema.ts";

/** The version of the commits that this code writes. It refuses to read a later one. */
export const FORMAT_VERSION = 3;

/** The version of the fold. A snapshot of any other is passed over, and the log is folded again. */
export const SNAPSHOT_VERSION = 5;

/** Text as a journal keeps it, with the version that wrote it. */
export interface Stored {
  version: number;
  text: string;
}

/** A new text for the commit that ends at `lastSeq`. It has the same events, at the same places. */
export interface Rewritten {
  lastSeq: number;
  text: string;
}

/** One transaction. */
export interface Commit {
  /** The `seq` of its last event. */
  lastSeq: number;
  /** Its events, as a JSON array. */
  text: string;
  /** Ids that lead to a position in this commit. */
  keys: ReadonlyMap<string, number>;
  /** The fold after these events. It replaces the one before. */
  snapshot?: string;
  /** New texts for earlier commits. They are made one at a time, by reading the journal, so iterate them once. */
  rewritten?: Iterable<Rewritten>;
}

export interface Commits {
  /** The start of the `url` of the conversation's files. Without it, format 1's inline files stay in their events. */
  readonly filesPath?: string;
  /** The commit that holds event `seq`, if the log is that long. */
  commitAt(seq: number): Stored | undefined;
}

/** A journal stores text, and knows nothing of events. Reading never writes. */
export interface Journal extends Commits {
  /** Writes all of the commit or, by throwing, none. */
  append(commit: Commit): void;
  /** Resolves when everything appended so far is durable. */
  sync(): Promise<void>;
  find(key: string): number | undefined;
  snapshot(): Stored | undefined;
}

/** A journal that lasts as long as it is referenced. */
export class MemoryJournal implements Journal {
  /** One entry for each event, so that a commit is found at once. */
  readonly #commits: Stored[] = [];
  readonly #keys = new Map<string, number>();
  #snapshot: Stored | undefined;

  append({ lastSeq, text, keys, snapshot, rewritten = [] }: Commit): void {
    for (const earlier of [...rewritten])
      Object.assign(this.#commits[earlier.lastSeq - 1] ?? {}, { version: FORMAT_VERSION, text: earlier.text });
    const stored = { version: FORMAT_VERSION, text };
    while (this.#commits.length < lastSeq) this.#commits.push(stored);
    for (const [key, seq] of keys) this.#keys.set(key, seq);
    if (snapshot !== undefined) this.#snapshot = { version: SNAPSHOT_VERSION, text: snapshot };
  }

  sync(): Promise<void> {
    return Promise.resolve();
  }

  commitAt(seq: number): Stored | undefined {
    return this.#commits[seq - 1];
  }

  find(key: string): number | undefined {
    return this.#keys.get(key);
  }

  snapshot(): Stored | undefined {
    return this.#snapshot;
  }
}

/** A message's or a turn's first event or, once a scheduled message has started, that start. */
export const turnKey = (id: string): string => `t:${id}`;
/** A schedule that a rewind or a fork took away. */
export const undoneKey = (id: string): string => `u:${id}`;
/** A file's `FileStored` or, once it has expired, its deletion. */
export const fileKey = (id: string): string => `f:${id}`;
/** The outcome of one conversion of a file. */
export const conversionKey = (fileId: string, variantId: string): string => `v:${fileId}:${variantId}`;
/** An event that names one of the uploads of this size. `index` counts those uploads from 0. */
export const uploadKey = (size: number, index: number): string => `s:${size}:${index}`;
/** The event at which a call last waited for an answer. */
export const callKey = (toolCallId: string): string => `c:${toolCallId}`;
/** The event at which a call was suspended, or was cut short while its work may still report. */
export const jobKey = (toolCallId: string): string => `j:${toolCallId}`;
/** The event that reported a suspended call's outcome. */
export const reportKey = (toolCallId: string): string => `r:${toolCallId}`;
/** The event that holds the latest status of the sub-agent that a call started. */
export const childKey = (toolCallId: string): string => `h:${toolCallId}`;
/** The latest list of an MCP server's tools. */
export const toolListKey = (listId: string): string => `l:${listId}`;
/** The latest stored check of that list. */
export const listCheckKey = (listId: string): string => `k:${listId}`;

/** The id under which an event can be found again, where that follows from the event alone. */
export function keyOf({ id, desc }: StoredEvent): string | undefined {
  switch (desc.type) {
    case "MessageQueued":
      return turnKey(desc.messageId);
    case "MessageUnqueued":
      return desc.undone ? undoneKey(desc.messageId) : undefined;
    case "UserMessage":
    case "AssistantMessage":
      return desc.appended ? turnKey(id) : undefined;
    case "ToolCallPending":
      return callKey(desc.toolCall.id);
    case "ToolCallSuspended":
      return jobKey(desc.toolCallId);
    case "PostToolCall":
      // The call's work may still send a report.
      return desc.code === "timeout" || desc.code === "outcome_unknown" ? jobKey(desc.toolCall.id) : undefined;
    case "ToolCallReported":
      return reportKey(desc.toolCallId);
    case "ChildHeard":
      return childKey(desc.toolCallId);
    case "McpToolsListed":
      return toolListKey(desc.listId);
    case "McpListChecked":
      return listCheckKey(desc.listId);
    case "FileExpires":
      return desc.upload && uploadKey(...desc.upload);
    case "FileStored":
      return fileKey(desc.fileId);
    case "FileConverted":
      return conversionKey(desc.fileId, desc.variantId);
    case "DeliveryAttempted":
      // A file's only delivery is its deletion. From here on, its key no longer leads to it.
      return desc.id.startsWith(fileKey("")) ? desc.id : undefined;
    default:
      return undefined;
  }
}
