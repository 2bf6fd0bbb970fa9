import type * as z from "zod";
import type { Json } from "../../common/json.ts";
import type { Model, ModelRequest } from "../../models/model.ts";
import type { Completion } from "../../models/request.ts";
import type { RequestKind } from "../events/effects.ts";
import type { MessageLike } from "../events/inputs.ts";
import type { Attachment, ModelMessage, NewFile, Payload, Source, Usage, User } from "../events/values.ts";
import type { JsonSchema } from "./schema.ts";
import type { Store, StoreHandle } from "./store.ts";

/** A user's message with its id. */
export interface UserMessage extends Payload {
  id: string;
}

/** The context that hooks, tools and option functions receive. Its values are the same after a restart. */
export interface Context {
  /** The user who started the turn. */
  readonly user: User;
  /** The owner of the conversation. */
  readonly owner: string;
  readonly conversationId: string;
  readonly turn: {
    readonly id: string;
    /** The message that the turn answers. If the turn has no message of its own, this is the latest user message. */
    readonly message: UserMessage | undefined;
    /** The `body` that came with the request that started the turn, such as `useChat`'s extra fields. */
    readonly body: Record<string, Json> | undefined;
    /** The number of the current step, counted from 1. It is 0 before the first step. */
    readonly step: number;
  };
  /** A copy of the messages in the model's context window, without the instructions. */
  readonly messages: ModelMessage[];
  /** The total usage of all the model requests that the conversation has stored. */
  readonly usage: Usage;
  /** The token budget that the latest model request had to fit in. */
  readonly budget: number;
  /** Iterates over the stored messages from `seq` backwards, with nothing truncated or pruned. They are read lazily. */
  history(seq?: number): Iterable<{ seq: number; message: ModelMessage }>;
  /**
   * Iterates over the files of the conversation's history, newest first, also those that have left the model's context.
   * They are found lazily, so stop at the file that you need.
   *
   * @example
   * const sheet = context.files().find(({ name }) => name?.endsWith(".csv"));
   */
  files(): IteratorObject<Attachment, void>;
  /**
   * Reads an attachment of this conversation. With `converted`, it reads the whole of what a bundle such as `documents`
   * has made of the file, or the original if there is no conversion.
   */
  readFile(attachment: Pick<Attachment, "url">, options?: { converted?: boolean }): Promise<Blob>;
  /** Aborts when the turn is cancelled, fails or is ended by `stopSync`. In a tool, it also aborts at the `timeout`. */
  readonly signal: AbortSignal;

  /**
   * Requests one reply from `model`, as the `complete` function does. The request counts towards the turn's usage and
   * budgets, and is reported to `onUsage`.
   */
  complete(
    model: Model,
    request: Pick<ModelRequest, "messages"> & Partial<ModelRequest>,
    kind?: Exclude<RequestKind, "reply">,
  ): Promise<Completion>;
  /** Returns a handle for reading and writing one of the agent's stores. */
  getStore<Value>(store: Store<Value> | string): StoreHandle<Value>;
  /** Ends the turn as `stopped` once the work in progress has finished and been stored. No new work starts. */
  stop(detail?: string): void;
  /** Ends the turn as `stopped` immediately, by throwing. The turn ends even if the exception is caught. */
  stopSync(detail?: string): never;
  /**
   * Queues a message for the time `at`, or for every time that matches `cron`. The schedule is stored together with the
   * outcome of the calling hook or tool, so a restart does not duplicate it.
   */
  schedule(message: MessageLike & ({ at: number | string } | { cron: string })): Promise<{ turn: string }>;
  /**
   * Runs `cleanUp` when the turn ends in any way, or goes to sleep. The callback is kept only in memory, so use it for
   * things such as closing connections.
   */
  defer(cleanUp: () => unknown): void;
}

/** The context of one tool call, as `needsApproval` and `onCancel` receive it. */
export interface CallContext extends Context {
  /** The id of the call. It is the same after a restart, so it can serve as an idempotency key. */
  readonly toolCallId: string;
}

/** The context that a tool's handler receives. */
export interface ToolContext extends CallContext {
  /** Sends a `ToolProgress` event to the conversation's followers. The event is not stored. */
  progress(data: unknown): void;
  /**
   * Adds a file to the result, for the client to show and, unless `forModel` is false, for the model to see. You need
   * not await the promise.
   */
  attach(file: NewFile | Attachment): Promise<Attachment>;
  /** Adds a source to the `sources` of the turn's final reply. */
  addSource(source: Source): void;
  /** Return `context.suspend()` from the handler to leave the call open until `report` gives its outcome. */
  suspend<Result = never>(): Result;
  /**
   * Asks the user a question, and returns the answer once it has passed `schema`. The turn waits meanwhile, and the
   * handler then runs again from the top, so the tool must be `idempotent` or `readOnly`. An answer with `error`, or the
   * end of `timeout`, throws a `ToolError`.
   *
   * @example
   * const { seat } = await context.ask({ message: "Which seat?", schema: z.object({ seat: z.string() }) });
   */
  ask<Schema extends z.ZodType>(question: Question<Schema>): Promise<z.output<Schema>>;
  ask<Answer = Json>(question: Question<JsonSchema>): Promise<Answer>;
}

/** What `context.ask` takes. */
export interface Question<Schema = z.ZodType | JsonSchema> {
  /** The text that the user reads. */
  message: string;
  /** A zod schema or a JSON Schema, which the answer's `result` has to pass. */
  schema: Schema;
  /** Milliseconds until the question fails as `timeout`. Default: no timeout. */
  timeout?: number;
}

/** What `context.signal` aborts with when a handler leaves memory because all its nested calls wait. */
export class Released extends Error {
  override readonly name = "AbortError";
  override readonly message = "The handler waits for its nested calls, and will run again from the top.";
}

export function isReleased({ reason }: AbortSignal): boolean {
  return reason instanceof Released;
}

/** Makes the `openFile` function with which a model request reads this conversation's files. */
export function opener({ readFile }: Context): ModelRequest["openFile"] {
  return async (file) => (await readFile(file)).stream();
}
