import { ANSWER_COMMANDS } from "./answer.ts";
import { cancelCommand } from "./cancel.ts";
import type { CommandDefinitions } from "./definition.ts";
import { MANAGING_COMMANDS } from "./manage.ts";
import { READING_COMMANDS } from "./read.ts";
import { regenerateCommand, stepCommand } from "./regenerate.ts";
import { externalCommand, sendCommand } from "./send.ts";

export const KERNEL_COMMANDS: Partial<CommandDefinitions> = {
  send: sendCommand,
  external: externalCommand,
  step: stepCommand,
  regenerate: regenerateCommand,
  cancel: cancelCommand,
  ...ANSWER_COMMANDS,
  ...READING_COMMANDS,
  ...MANAGING_COMMANDS,
};
