// The names and types of the commands that a conversation takes, and how one is sent.

import { TurnlogError } from "../../common/error.ts";
import type { Json } from "../../common/json.ts";
import type {
  AnswerInput,
  AnswersInput,
  CancelInput,
  EventsQuery,
  ExternalInput,
  MessageInput,
  RegenerateInput,
  StateQuery,
  StepInput,
} from "../events/inputs.ts";
import type { User } from "../events/values.ts";
import type { ConversationState, EventPage } from "../log/pages.ts";
import type { PastRequest } from "../log/requests.ts";
import type { Receipt, TurnResult } from "../log/result.ts";

/**
 * Each command's input, already checked, and its output. Both are plain JSON. A feature adds its own commands to this
 * interface. Old objects run beside new Workers for a while after a deploy, so a name or a field never changes its meaning.
 */
export interface Commands {
  send: [MessageInput, Receipt];
  external: [Exclude<ExternalInput, { type: "Cancelled" }>, Receipt];
  step: [StepInput, Receipt];
  regenerate: [RegenerateInput, Receipt];
  answer: [AnswerInput & { toolCallId: string }, Receipt];
  answerAll: [AnswersInput, Receipt];
  cancel: [CancelInput, { cancelled: string[] }];
  result: [{ turn: string }, TurnResult];
  state: [StateQuery, ConversationState];
  events: [EventsQuery, EventPage];
  request: [{ seq: number }, PastRequest];
  getStore: [{ name: string; private?: boolean }, Json];
  setStore: [{ name: string; value: Json }, Json];
  pause: [{ paused: boolean }, { paused: boolean }];
  /** `authorized` is set if the app's own `authorize` has allowed the erasure. */
  erase: [{ authorized?: boolean }, { erased: true }];
}

export type CommandName = keyof Commands;
export type Input<Name extends CommandName> = Commands[Name][0];
export type Output<Name extends CommandName> = Commands[Name][1];

/** Sends a command to a conversation, wherever that runs. */
export type Transport = <Name extends CommandName>(
  name: Name,
  input: Input<Name>,
  user: User | undefined,
) => Promise<Output<Name>>;

/** Who sends a command. The server's own code acts as the owner, with an admin's rights. */
export interface Caller {
  user: User;
  isAdmin: boolean;
}

export function assertAdmin({ isAdmin }: Pick<Caller, "isAdmin">, action: string): void {
  if (!isAdmin) throw new TurnlogError("forbidden", `Only an admin, or the server's own code, may ${action}.`);
}
