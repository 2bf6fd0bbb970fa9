// What a protocol can use inside a conversation's object. The protocol makes the client's response there, so the Worker
// only passes bytes on.

import type { Json } from "../common/json.ts";
import type { HttpLimits } from "../common/limits.ts";
import type { Transport } from "../kernel/commands/command.ts";
import type { AgentEvent } from "../kernel/events/schema.ts";
import type { Attachment, User } from "../kernel/events/values.ts";
import type { PendingCall } from "../kernel/log/calls.ts";
import type { LiveReply } from "../kernel/log/feed.ts";
import type { Frame } from "../kernel/log/follower.ts";
import type { Batch } from "../kernel/log/format.ts";
import type { ConversationState } from "../kernel/log/pages.ts";
import type { State } from "../kernel/log/state.ts";

/** Turns one follower's events into the text of an SSE stream. */
export interface Encoder {
  /** Response headers beyond those of every stream. */
  headers?: Record<string, string>;
  /**
   * For clients that take any stream that ends for a complete one: break the connection if the log closes during the
   * stream.
   */
  breaksIfCut?: boolean;
  /** Gives whole frames, or "" for an event that this format does not show. Events still have their private fields. */
  frame(frame: Frame): string;
  /** For a frame that holds a placeholder, such as for a file's bytes: returns the text to write in its place. */
  expand?(text: string): AsyncIterable<string> | undefined;
}

/** Anything that can have attachments: a message, a result or an event's description. */
export interface Attached {
  attachments?: Attachment[];
}

export type StreamLimits = Pick<HttpLimits, "maxFollowers" | "heartbeatMs" | "stalledFollowerMs">;

/**
 * An open request keeps a Durable Object awake, and billed. So the object can "park" a request that waits for a turn: the
 * object answers at once, and the Worker holds the client's connection and asks again later, with a request that has no body.
 */
export interface Parking {
  /** The object may park the request if the turn is waiting for a job or a time. */
  mayPark?: boolean;
  /** The object parks the request even if the turn is running, so that the request's large body can leave memory. */
  mustPark?: boolean;
  /** The socket that tells the Worker when to ask again. */
  watcher?: string;
  /** The same as on `Encoder`, for a stream that the Worker passes on. */
  breaksIfCut?: boolean;
}

export interface StreamOptions extends Parking {
  after?: string;
  limits: StreamLimits;
}

/** A stream to open: of one turn, or else of the whole conversation. */
export interface Following extends StreamOptions {
  turn?: string;
  encoder: Encoder;
}

/** One conversation, as a protocol sees it. Only the port decides what is public. */
export interface ConversationPort {
  run: Transport;
  /**
   * Await this before reading. It starts whatever is due, and loads what is needed to know which stores are public.
   * Commands do that by themselves.
   */
  catchUp(): Promise<void>;

  /** The fold, including private data and events that are not yet durable. */
  readonly state: Readonly<State>;
  /** The last `seq` that followers have been sent, and the reply in progress. */
  readonly live: { readonly seq: number; readonly reply: LiveReply | undefined };
  /** Resolves when all that has been read so far is durable. */
  durable(): Promise<void>;
  /** Throws if the conversation has been erased, or its storage has failed, since the request came. */
  assertOpen(): void;
  /** Where the turn or message of this id begins, if there is one. */
  seqOfTurn(id: string): number | undefined;
  /** The kind of answer that a call waits for or last waited for, if the call has ever waited. */
  kindOfWait(toolCallId: string): PendingCall["kind"] | undefined;
  /** The history from `seq` back to the start, newest first. Events still have their private fields. */
  commitsBefore(seq: number): Iterable<Batch>;
  messages(query: { before?: string; limit: number }): Pick<ConversationState, "messages" | "before">;

  /** The event as anyone but an admin may see it, or nothing if it is private. */
  publicEvent<E extends AgentEvent>(event: E): E | undefined;
  /** The public stores that have been written. */
  publicStores(): Record<string, Json>;
  /** The initial values of the public stores. */
  initialStores(): Promise<Record<string, Json>>;

  /**
   * Returns `holder` with its files' addresses under the path that the app is mounted at. `run` does this for its
   * outputs.
   */
  linked<Holder extends object>(holder: Holder & Attached): Holder & Attached;
  /** If `user` is given, a file that no message has used opens only for its uploader. */
  openFile(url: string, user?: User): Promise<Attachment & { size: number; body: ReadableStream<Uint8Array> }>;
  /** A response that is made as the client reads it. */
  respond(pieces: AsyncIterable<string | Uint8Array>, headers: Record<string, string>, size?: number): Response;

  /** Streams to a follower that sent no message, unless `maxFollowers` is reached. */
  follow(following: Following): Promise<Response>;
  /**
   * Runs a request that waits for its own turn, unless too many are open. It counts against that limit until its stream
   * ends.
   */
  asSender(limits: StreamLimits, work: () => Promise<Response | Following>): Promise<Response>;
  /** The turn's result, once it has ended. */
  result(turn: string, options: Parking & { user: User | undefined }): Promise<Response>;
}

export const SSE_HEADERS = {
  "Content-Type": "text/event-stream",
  "Cache-Control": "no-cache, no-transform, no-store",
  "Content-Encoding": "identity",
  "X-Accel-Buffering": "no",
} as const;

export function jsonResponse(body: unknown, status = 200, headers?: Record<string, string>): Response {
  return Response.json(body, { status, headers: { "Cache-Control": "no-store", ...headers } });
}
