import type { Json } from "../../common/json.ts";
import type { Model, ModelRequest } from "../../models/model.ts";
import type { Completion } from "../../models/request.ts";
import type { RequestKind } from "../events/effects.ts";
import type { MessageLike } from "../events/inputs.ts";
import type { Attachment, ModelMessage, NewFile, Payload, Source, Usage, User } from "../events/values.ts";
import type { Store, StoreHandle } from "./store.ts";

/** A user's message with its id. */
export interface UserMessage extends Payload {
  id: string;
}

/** What hooks, tools and option functions are given. It is the same after a restart. */
export interface Context {
  /** Who started the turn. */
  readonly user: User;
  /** Whose conversation it is. */
  readonly owner: string;
  readonly conversationId: string;
  readonly turn: {
    readonly id: string;
    /** The message that is being answered. A turn with no message of its own has the latest one. */
    readonly message: UserMessage | undefined;
    /** The `body` that came with the request that started the turn, such as `useChat`'s extra fields. */
    readonly body: Record<string, Json> | undefined;
    /** Counts the turn's steps from 1. It is 0 before the first. */
    readonly step: number;
  };
  /** A copy of the model's window, without the instructions. */
  readonly messages: ModelMessage[];
  /** The tokens of all the conversation's stored requests. */
  readonly usage: Usage;
  /** The tokens that the latest request to the model was allowed. */
  readonly budget: number;
  /** The stored messages from `seq` back, newest first, with nothing cut or pruned. They are read as they are asked for. */
  history(seq?: number): Iterable<{ seq: number; message: ModelMessage }>;
  /** The bytes of an attachment of this conversation. */
  readFile(attachment: Pick<Attachment, "url">): Promise<Blob>;
  /** Aborts when the turn is cancelled, stopped at once or fails, and in a tool at its `timeout`. */
  readonly signal: AbortSignal;

  /** Gets one reply from `model`, as `complete` does. It counts towards the turn, its budgets and `onUsage`. */
  complete(
    model: Model,
    request: Pick<ModelRequest, "messages"> & Partial<ModelRequest>,
    kind?: Exclude<RequestKind, "reply">,
  ): Promise<Completion>;
  getStore<Value>(store: Store<Value> | string): StoreHandle<Value>;
  /** Lets what is under way finish and be stored, starts nothing more, and ends the turn as `stopped`. */
  stop(detail?: string): void;
  /** Ends the turn as `stopped` at once, by throwing. Catching the throw changes nothing. */
  stopSync(detail?: string): never;
  /** Queues a message for the time `at`, or for every time of `cron`. It is stored with this phase's outcome, so a restart does not double it. */
  schedule(message: MessageLike & ({ at: number | string } | { cron: string })): Promise<{ turn: string }>;
  /** Runs `cleanUp` when the turn is over, however it ends, or goes to sleep. It lives in memory, so it suits closing connections. */
  defer(cleanUp: () => unknown): void;
}

export interface CallContext extends Context {
  /** The same after a restart, so it serves as an idempotency key. */
  readonly toolCallId: string;
}

/** What a tool's handler is given. */
export interface ToolContext extends CallContext {
  /** Sends `ToolProgress` to whoever is following. It is not stored. */
  progress(data: unknown): void;
  /** Adds a file to the result, for the model to see and the client to show. It need not be awaited. */
  attach(file: NewFile | Attachment): Promise<Attachment>;
  /** Adds to the `sources` of the reply that the turn ends in. */
  addSource(source: Source): void;
  /** Return it from the handler to leave the call open, until `report` says how its work ended. */
  suspend<Result = never>(): Result;
}

/** What a model's request needs to read this conversation's files. */
export function opener({ readFile }: Context): ModelRequest["openFile"] {
  return async (file) => (await readFile(file)).stream();
}
