// Everything that can be asked of a conversation, by `Agent`, server code, HTTP or another conversation.

import type { MaybePromise } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { isRecord, type Json } from "../common/json.ts";
import type { PlannedRequest } from "../definition/hooks.ts";
import type {
  AnswerInput,
  AppendInput,
  CancelInput,
  EventsQuery,
  ExternalInput,
  MessageInput,
  RegenerateInput,
  StateQuery,
  StepInput,
} from "../events/inputs.ts";
import type { Desc, Errand, Lineage, StoredEvent } from "../events/schema.ts";
import type { Attachment, Usage, User } from "../events/values.ts";
import type { ConversationState, EventPage, Receipt, TurnResult } from "../log/pages.ts";
import type { PastRequest } from "../log/requests.ts";

/** What a child tells its parent. It says how things stand, so hearing it twice or late does no harm. */
export interface News {
  toolCallId: string;
  childSeq: number;
  /** All that the child and those under it have used. */
  total: Usage;
  pending: Desc<"ToolCallPending">[];
  outcome?: Pick<Desc<"ToolCallReported">, "result" | "error" | "sources">;
}

/** Marks an upload as a file of the fork that is being made. */
export interface FileCopy {
  fork: string;
  fileId: string;
}

type Done = Record<string, never>;
type FromParent = Pick<Lineage, "parent" | "toolCallId">;

/** Each verb's input, already checked, and its output. Both are plain JSON. */
export interface Commands {
  send: [MessageInput, Receipt];
  external: [Exclude<ExternalInput, { type: "Cancelled" }>, Receipt];
  step: [StepInput, Receipt];
  regenerate: [RegenerateInput, Receipt];
  answer: [AnswerInput & { toolCallId: string }, Receipt];
  cancel: [CancelInput, { cancelled: string[] }];
  result: [{ turn: string }, TurnResult];
  state: [StateQuery, ConversationState];
  events: [EventsQuery, EventPage];
  request: [{ seq: number }, PastRequest];
  getStore: [{ name: string; private?: boolean }, Json];
  setStore: [{ name: string; value: Json }, Json];
  append: [AppendInput, { ids: string[] }];
  pause: [{ paused: boolean }, { paused: boolean }];
  setTitle: [{ title: string }, { title: string }];
  /** `authorized` is set where the app's own `authorize` has allowed it. */
  erase: [{ authorized?: boolean }, { erased: true }];

  // From a parent to its child.
  startChild: [FromParent, { refusal?: string }];
  answerChild: [AnswerInput & { toolCallId: string }, News];
  cancelChild: [FromParent, Done];
  eraseChild: [FromParent, Done];
  // From a child to its parent, or to the root.
  brief: [{ toolCallId: string }, { task?: string; user?: User; lineage?: Lineage }];
  news: [News, Done];
  permit: [Pick<News, "toolCallId" | "total"> & { request: PlannedRequest }, { refusal?: string }];
  childUsage: [Extract<Errand, { kind: "usage" }>, Done];

  // From whoever makes a fork, to the source and to the copy. A page with no events ends it.
  forkPoint: [{ messageId?: string }, { seq: number; mark: string }];
  forkPage: [{ afterSeq: number; seq: number; mark: string }, { events: StoredEvent[]; files: Attachment[] }];
  copy: [
    { forked: Omit<Desc<"Forked">, "type" | "by">; afterSeq: number; events: StoredEvent[] },
    { isWhole: boolean },
  ];
}

export type Verb = keyof Commands;
export type Input<V extends Verb> = Commands[V][0];
export type Output<V extends Verb> = Commands[V][1];

/** The fork that a command is a part of, if it is. */
export function forkOf({ verb, input }: { verb?: string; input?: object }): string | undefined {
  return verb === "copy" && isRecord(input) && isRecord(input.forked) ? `${input.forked.fork}` : undefined;
}

/** Sends a command to a conversation, wherever that runs. */
export type Transport = <V extends Verb>(verb: V, input: Input<V>, user: User | undefined) => Promise<Output<V>>;

/** Who asks. The server's own code acts as the owner, with an admin's rights. */
export interface Caller {
  user: User;
  isAdmin: boolean;
}

export function assertAdmin({ isAdmin }: Caller, what: string): void {
  if (!isAdmin) throw new TurnlogError("forbidden", `Only an admin, or the server's own code, may ${what}.`);
}

export type Handlers<Target, Verbs extends Verb> = {
  [V in Verbs]: (target: Target, input: Input<V>, caller: Caller) => MaybePromise<Output<V>>;
};
