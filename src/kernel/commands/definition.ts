// The one definition of a command. Its method, its route's checks and the call to the object all follow from this.

import type * as z from "zod";
import type { MaybePromise } from "../../common/async.ts";
import type { Conversation } from "../conversation.ts";
import type { Caller, CommandName, Input, Output } from "./command.ts";

export interface CommandDefinition<In, Out> {
  /** Checks what a caller sends. A command whose input only our own code builds has no schema. */
  schema?: z.ZodType<In>;
  /** Gives the input the ids that make the command safe to repeat. This is done once, before the first attempt. */
  withIds?(input: In): In;
  /** Whether sending the command twice is harmless. Default: true. */
  isRepeatable?(input: In): boolean;

  /** What the app's `authorize` is asked. Conversations send `internal` commands to each other, and no route has them. */
  access: "read" | "write" | "answer" | "erase" | "internal";
  /** If only an admin may send this input, returns the action, to end the sentence "Only an admin may ". */
  adminAction?(input: In): string | undefined;
  /** Whether the request has to pass the app's `limit`. Default: true for `write` and `answer`. */
  isLimited?(input: In): boolean;

  /** The command ends the running turn, so a turn that a restart interrupted is not resumed first. */
  endsTurn?: boolean;
  /** The command closes the log, so the dispatcher has nothing to do after it. */
  closesLog?: boolean;
  run(conversation: Conversation, input: In, caller: Caller): MaybePromise<Out>;
}

export type CommandDefinitions<Names extends CommandName = CommandName> = {
  [Name in Names]: CommandDefinition<Input<Name>, Output<Name>>;
};

/** Middleware around commands. `next` runs the command, and may be given another input. */
export type CommandWrappers = {
  [Name in CommandName]?: (
    conversation: Conversation,
    input: Input<Name>,
    caller: Caller,
    next: (input: Input<Name>) => MaybePromise<Output<Name>>,
  ) => MaybePromise<Output<Name>>;
};

/** For `isRepeatable`: a second attempt could undo what another caller has done since the first. */
export const never = (): boolean => false;
