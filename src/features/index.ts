import type { CommandName, Input, Output } from "../kernel/commands/command.ts";
import type { CommandDefinition } from "../kernel/commands/definition.ts";
import { combineFeatures, type Features } from "../kernel/feature.ts";
import { cron } from "./cron/index.ts";
import { ConversationFiles } from "./files/files.ts";
import { files } from "./files/index.ts";
import { fork } from "./fork/index.ts";
import { importing } from "./import/index.ts";
import { polling } from "./polling/index.ts";
import { recovery } from "./recovery/index.ts";
import { redaction } from "./redaction/index.ts";
import { retention } from "./retention/index.ts";
import { subAgents } from "./sub-agents/index.ts";
import { titles } from "./titles/index.ts";
import { usage } from "./usage/index.ts";

/**
 * Every conversation has all of these. Each part of a feature runs in this order. Retention and forks come last, because
 * they look at, or replace, the work that the others have due.
 */
export const FEATURES: Features = combineFeatures(
  [subAgents, polling, cron, files, importing, recovery, usage, redaction, titles, retention, fork],
  (runtime) => new ConversationFiles(runtime),
);

export function commandNamed<Name extends CommandName>(name: Name): CommandDefinition<Input<Name>, Output<Name>> {
  return FEATURES.commands[name];
}

/** Gives `input` the ids that make the command safe to repeat, if the command needs any. */
export function withCommandIds<Name extends CommandName>(name: Name, input: Input<Name>): Input<Name> {
  return commandNamed(name).withIds?.(input) ?? input;
}
