import type { Transport } from "../kernel/commands/command.ts";
import type { Attachment, NewFile, User } from "../kernel/events/values.ts";

/** Marks an upload as a file of the fork that is being made. */
export interface FileCopy {
  fork: string;
  fileId: string;
}

/** How a caller reaches a conversation, wherever that runs. Files travel apart from commands, because they are not JSON. */
export interface Link {
  run: Transport;
  upload(file: NewFile, user: User | undefined, copy?: FileCopy): Promise<Attachment>;
  download(url: string, user: User | undefined): Promise<Blob>;
  /** The conversation's id, and links to its owner's other conversations. An `Agent` by itself has none. */
  family?: { id: string; linkTo(conversationId: string): Link };
}
