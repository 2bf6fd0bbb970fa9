import type { Transport } from "../kernel/commands/command.ts";
import type { EventsQuery } from "../kernel/events/inputs.ts";
import type { Attachment, NewFile, User } from "../kernel/events/values.ts";
import type { Frame } from "../kernel/log/follower.ts";

/** Marks an upload as a file of the fork that is being made. */
export interface FileCopy {
  fork: string;
  fileId: string;
}

/** One open stream of a conversation's events. */
export interface FrameReader {
  /** Waits for more frames, and may give none. Gives `undefined` once the stream has ended or been cut. */
  read(): Promise<Frame[] | undefined>;
  close(): void;
}

/** How a caller reaches a conversation, wherever that runs. Files travel apart from commands, because they are not JSON. */
export interface Link {
  run: Transport;
  upload(file: NewFile, user: User | undefined, copy?: FileCopy): Promise<Attachment>;
  download(url: string, user: User | undefined): Promise<Blob>;
  /** Opens a stream. Gives `undefined` if `turn` has ended at or before the cursor. */
  follow(query: Omit<EventsQuery, "limit">): Promise<FrameReader | undefined>;
  /** The conversation's id, and links to its owner's other conversations. An `Agent` by itself has none. */
  family?: { id: string; linkTo(conversationId: string): Link };
}
