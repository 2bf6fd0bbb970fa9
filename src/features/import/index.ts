// Adds messages to the history as they are, and runs no model: an import from elsewhere, or a person's reply.

import { withId } from "../../kernel/events/parse.ts";
import type { Feature } from "../../kernel/feature.ts";
import { markActive } from "../../kernel/log/fold.ts";
import { append } from "./append.ts";
import { AppendInput } from "./input.ts";

declare module "../../kernel/commands/command.ts" {
  interface Commands {
    append: [AppendInput, { ids: string[] }];
  }
}

export const importing: Feature = {
  reduce(state, event) {
    if (event.desc.type === "Appended") markActive(state, event);
  },
  commands: {
    append: {
      schema: AppendInput,
      withIds: ({ messages }) => ({ messages: messages.map(withId) }),
      access: "write",
      adminAction: () => "append messages",
      run: append,
    },
  },
};
