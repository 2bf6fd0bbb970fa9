// The one place where a command runs. It does what every command needs before and after its handler.

import type { MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { syncAgentConfig } from "../agent-config.ts";
import type { Conversation } from "../conversation.ts";
import type { User } from "../events/values.ts";
import { exists } from "../log/state.ts";
import { assertAdmin, type Caller, type CommandName, type Input, type Output } from "./command.ts";
import type { CommandDefinition } from "./definition.ts";

/** Runs the command with this name. Without `user`, the caller is the server's own code. */
export async function execute<Name extends CommandName>(
  conversation: Conversation,
  name: Name,
  input: Input<Name>,
  user: User | undefined,
): Promise<Output<Name>> {
  const { commands, aroundCommands } = conversation.features;
  const command: CommandDefinition<Input<Name>, Output<Name>> | undefined = commands[name];
  if (!command) throw new TurnlogError("not_found", "There is no such command.");
  const runFrom = (index: number, given: Input<Name>, caller: Caller): MaybePromise<Output<Name>> => {
    if (index === aroundCommands.length) return command.run(conversation, given, caller);
    const next = (passed: Input<Name>): MaybePromise<Output<Name>> => runFrom(index + 1, passed, caller);
    const wrap = aroundCommands[index]?.[name];
    return wrap ? wrap(conversation, given, caller, next) : next(given);
  };
  return dispatch(conversation, { ...command, run: (_, given, caller) => runFrom(0, given, caller) }, input, user);
}

/** Checks a command's rights and runs it. Resolves when everything that the output reports is durable. */
export async function dispatch<In, Out>(
  conversation: Conversation,
  command: CommandDefinition<In, Out>,
  input: In,
  user: User | undefined,
): Promise<Out> {
  const { log, host } = conversation;
  const caller = { user: clone(user) ?? { id: host.owner }, isAdmin: !user || user.admin === true };
  if (command.access === "write" || command.access === "erase") conversation.assertAllowed("write");
  const adminAction = command.adminAction?.(input);
  if (adminAction) assertAdmin(caller, adminAction);

  if (!command.endsTurn) conversation.advance();
  const { seq } = log.state;
  let output: Out;
  try {
    const returned = command.run(conversation, input, caller);
    // The work that follows from a cancel has to start in the cancel's own tick.
    output = returned instanceof Promise ? await returned : returned;
  } finally {
    if (log.state.seq > seq && !log.life.ended) {
      if (command.access !== "internal" && conversation.loadedAgent && exists(log.state)) syncAgentConfig(conversation);
      conversation.advance();
    }
  }
  if (!command.closesLog) await log.durable();
  return output;
}
