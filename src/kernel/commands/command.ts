// Everything that can be asked of a conversation, by `Agent`, server code, HTTP or another conversation.

import type { MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { isRecord, type Json } from "../../common/json.ts";
import type { PlannedRequest } from "../definition/hooks.ts";
import type { Effect } from "../events/effects.ts";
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
import type { RedactInput } from "../events/redaction.ts";
import type { Desc, Lineage, StoredEvent } from "../events/schema.ts";
import type { Attachment, NewFile, Usage, User } from "../events/values.ts";
import type { ConversationState, EventPage } from "../log/pages.ts";
import type { PastRequest } from "../log/requests.ts";
import type { Receipt, TurnResult } from "../log/result.ts";

/** What a child tells its parent. It says how things stand, so hearing it twice or late does no harm. */
export interface ChildStatus {
  toolCallId: string;
  childSeq: number;
  /** All that the child and those under it have used. */
  total: Usage;
  pending: Desc<"ToolCallPending">[];
  outcome?: Pick<Desc<"ToolCallReported">, "result" | "error" | "sources">;
}

/** Why a request to a model may not be made or, if it may, the lower limit that it has been given. */
export interface Permit {
  refusal?: string;
  /** The request is to be asked about again after this long. */
  waitMs?: number;
  maxOutputTokens?: number;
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
  children: [Done, { children: string[] }];
  getStore: [{ name: string; private?: boolean }, Json];
  setStore: [{ name: string; value: Json }, Json];
  append: [AppendInput, { ids: string[] }];
  pause: [{ paused: boolean }, { paused: boolean }];
  setTitle: [{ title: string }, { title: string }];
  /** `authorized` is set where the app's own `authorize` has allowed it. */
  erase: [{ authorized?: boolean }, { erased: true }];
  redact: [RedactInput, { found: boolean }];

  // From a parent to its child.
  startChild: [FromParent, { refusal?: string }];
  answerChild: [AnswerInput & { toolCallId: string }, ChildStatus];
  cancelChild: [FromParent, Done];
  eraseChild: [FromParent, Done];
  // From a child to its parent, or to the root.
  brief: [{ toolCallId: string }, { task?: string; user?: User; lineage?: Lineage }];
  news: [ChildStatus, Done];
  permit: [Pick<ChildStatus, "toolCallId" | "total"> & { request: PlannedRequest }, Permit];
  childUsage: [Extract<Effect, { kind: "usage" }>, Done];
  // Between a parent and a child, while a text is redacted. `from` is the id of the conversation that asks.
  findText: [{ text?: string; from: string }, { holder?: string }];
  redactAsHolder: [{ text: string }, Done];
  redactOnward: [{ text: string; from: string }, { found: boolean }];

  // From whoever makes a fork, to the source and to the copy. A page with no events ends it.
  forkPoint: [{ messageId?: string }, { seq: number; mark: string }];
  forkPage: [{ afterSeq: number; seq: number; mark: string }, { events: StoredEvent[]; files: Attachment[] }];
  copy: [
    { forked: Omit<Desc<"Forked">, "type" | "by">; afterSeq: number; events: StoredEvent[] },
    { isWhole: boolean },
  ];
}

export type CommandName = keyof Commands;
export type Input<V extends CommandName> = Commands[V][0];
export type Output<V extends CommandName> = Commands[V][1];

/** How a verb is treated on its way, and before it runs. */
interface Traits {
  /** A sub-agent's conversation takes it. */
  forChild?: boolean;
  /** It ends the running turn, so one that a restart interrupted is not taken up first. */
  endsTurn?: boolean;
  /** It closes the log, and so sees to its own durability. */
  closesLog?: boolean;
  /** Whether sending it a second time could hit, or undo, what came after the first. */
  isUnrepeatable?(input: object): boolean;
}

const READS: Traits = { forChild: true };
const OVERWRITES: Traits = { isUnrepeatable: () => true };

/** Whatever starts a turn or adds a message has an id, and so is safe to repeat. */
export const TRAITS: Record<CommandName, Traits> = {
  send: {},
  external: {},
  step: {},
  regenerate: {},
  // There it takes only reports.
  answer: { forChild: true },
  cancel: { endsTurn: true, isUnrepeatable: (input) => Object.values(input).every((target) => target === undefined) },
  result: READS,
  state: READS,
  events: READS,
  request: READS,
  children: READS,
  getStore: READS,
  setStore: OVERWRITES,
  append: {},
  pause: { ...OVERWRITES, endsTurn: true },
  setTitle: OVERWRITES,
  erase: { ...OVERWRITES, endsTurn: true, closesLog: true },
  redact: {},
  startChild: { forChild: true },
  answerChild: { forChild: true },
  cancelChild: { forChild: true, endsTurn: true },
  eraseChild: { forChild: true, endsTurn: true, closesLog: true },
  brief: { forChild: true },
  news: { forChild: true },
  permit: { forChild: true },
  childUsage: { forChild: true },
  findText: { forChild: true },
  redactAsHolder: { forChild: true },
  redactOnward: { forChild: true },
  forkPoint: {},
  forkPage: {},
  copy: {},
};

/** The fork that a command is a part of, if it is. */
export function forkOf({ verb, input }: { verb?: string; input?: object }): string | undefined {
  return verb === "copy" && isRecord(input) && isRecord(input.forked) ? `${input.forked.fork}` : undefined;
}

/** Sends a command to a conversation, wherever that runs. */
export type Transport = <V extends CommandName>(verb: V, input: Input<V>, user: User | undefined) => Promise<Output<V>>;

/** The way to a conversation, wherever that runs. Files go apart from commands, because they are no JSON. */
export interface Link {
  run: Transport;
  upload(file: NewFile, user: User | undefined, copy?: FileCopy): Promise<Attachment>;
  download(url: string, user: User | undefined): Promise<Blob>;
  /** Its id, and the way to its owner's other conversations. An `Agent` by itself has none. */
  family?: { id: string; linkTo(conversationId: string): Link };
}

/** Who asks. The server's own code acts as the owner, with an admin's rights. */
export interface Caller {
  user: User;
  isAdmin: boolean;
}

export function assertAdmin({ isAdmin }: Caller, what: string): void {
  if (!isAdmin) throw new TurnlogError("forbidden", `Only an admin, or the server's own code, may ${what}.`);
}

export type Handlers<Target, Verbs extends CommandName> = {
  [V in Verbs]: (target: Target, input: Input<V>, caller: Caller) => MaybePromise<Output<V>>;
};
