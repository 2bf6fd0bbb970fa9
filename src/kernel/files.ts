// What the kernel needs in order to carry attachments. `features/files` implements it.

import { Lifetime } from "../common/lifetime.ts";
import type { FileFacts } from "./definition/converter.ts";
import type { Desc } from "./events/schema.ts";
import type { Attachment, NewFile, User } from "./events/values.ts";

export interface MoveOptions {
  /** The attachments before a hook saw them. The uploads that the hook has dropped are deleted. */
  before?: Attachment[];
  /**
   * Ends when the message or result that has the attachments is stored or refused. New files that no event names by
   * then are deleted. They do not wait for a message, so `MAX_UNUSED_FILES` does not apply to them.
   */
  arrival?: Lifetime;
}

export interface Files {
  /** Stores a file, which expires unless a message or a result comes to name it. */
  add(file: NewFile, user: User): Promise<Attachment>;
  /** Like `add`, but returns the earlier file if `user` has uploaded the same bytes under the same name. */
  upload(file: NewFile, user: User): Promise<Attachment>;
  /** Stores a file that is made from the file `originalId`. It expires unless a `FileConverted` comes to name it. */
  addConversion(
    originalId: string,
    mediaType: string,
    chunks: AsyncIterable<Uint8Array>,
    user: User,
  ): Promise<NonNullable<Desc<"FileConverted">["result"]>>;
  /** What is known of a stored file without reading it. */
  describe(url: string): (FileFacts & { locked?: boolean; damaged?: boolean }) | undefined;
  /** The `url` of a stored file's conversion, if one of the agent's converters has made one. */
  conversionOf(url: string): string | undefined;
  /** Returns the attachments as hooks are to see them, with their true type and size. It throws if `user` may not use one. */
  check(attachments: Attachment[], user: User): Attachment[];
  /** Returns the attachments with every `data:` URL moved to a stored file. */
  move(attachments: Attachment[], user: User, options?: MoveOptions): Promise<Attachment[]>;
  /** Throws unless one request to a model can carry all of the attachments. */
  assertSendable(attachments: Attachment[]): void;
  /** Opens a stored file. If `user` is given, a file that no message has used opens only for its uploader. */
  open(url: string, user?: User): Promise<Attachment & { size: number; body: ReadableStream<Uint8Array> }>;
  /** Opens a stored file for a request to a model. */
  readonly openFile: (file: Attachment) => Promise<ReadableStream<Uint8Array>>;
  /** Reads a stored file or a `data:` URL whole. */
  read(file: Pick<Attachment, "url"> & Partial<Attachment>, user?: User): Promise<Blob>;
}

/** Runs `work` with an `arrival` for `Files.move`, which ends when the work does. */
export async function duringArrival<T>(work: (arrival: Lifetime) => Promise<T>): Promise<T> {
  const arrival = new Lifetime();
  try {
    return await work(arrival);
  } finally {
    arrival.end();
  }
}
