// A conversation's title. A caller sets it, or `titleWith` has a model write it, and the owner's list is then updated.

import * as z from "zod";
import { TurnlogError } from "../../common/error.ts";
import { MAX_TITLE_CHARS } from "../../common/limits.ts";
import { never } from "../../kernel/commands/definition.ts";
import type { Feature } from "../../kernel/feature.ts";
import { isMessageWithText, titleOf } from "../../kernel/log/default-title.ts";
import { markActive } from "../../kernel/log/fold.ts";
import { enqueueEffect } from "../../kernel/log/outbox.ts";
import { exists } from "../../kernel/log/state.ts";
import { phaseFor } from "../../kernel/outbox/effect-handler.ts";
import { isChild } from "../sub-agents/state.ts";

declare module "../../kernel/log/state.ts" {
  interface State {
    title?: string;
    /** The start of the first message, which stands in while there is no `title`. */
    defaultTitle?: string;
  }
}

declare module "../../kernel/commands/command.ts" {
  interface Commands {
    setTitle: [{ title: string }, { title: string }];
  }
}

export const TitleInput = z.strictObject({
  title: z
    .string()
    .trim()
    .min(1)
    .max(MAX_TITLE_CHARS)
    .regex(/^[^\p{Cc}\p{Zl}\p{Zp}]*$/u, "expected one line of text"),
});

export const titles: Feature = {
  // A sub-agent's conversation is not listed, so it needs no title.
  config: (agent, state) => ({ title: (agent.title && !isChild(state)) || undefined }),

  reduce(state, event) {
    const { desc, seq } = event;
    const { turn, title, loaded } = state;
    if (isMessageWithText(desc)) state.defaultTitle ??= titleOf(desc.content);
    if (desc.type === "TitleSet") {
      markActive(state, event);
      state.title = desc.title;
      enqueueEffect(state, event, `index:${seq}`, { kind: "index" });
    }
    const hasCompleted = desc.type === "PostConversation" && desc.reason === "completed" && turn?.id === event.turn;
    if (turn && hasCompleted && loaded.features.title && title === undefined)
      enqueueEffect(state, event, "title", { kind: "title", turn: turn.id }, turn.user);
  },

  // A copy of the conversation has to put the title into its own entry in the list.
  close: ({ log: { state } }, reason) =>
    reason === "copy" && state.title !== undefined ? [{ type: "TitleSet", title: state.title }] : [],

  commands: {
    setTitle: {
      schema: TitleInput,
      access: "write",
      isRepeatable: never,
      run({ log }, { title }) {
        if (!exists(log.state)) throw new TurnlogError("not_found", "There is no such conversation.");
        log.append([{ type: "TitleSet", title }]);
        return { title };
      },
    },
  },
  aroundCommands: {
    state: async ({ log }, query, _, next) => ({
      ...(await next(query)),
      title: log.state.title ?? log.state.defaultTitle,
    }),
  },

  effects: {
    title: {
      retry: () => ({ maxAttempts: 3 }),
      async attempt(runtime, delivery, life) {
        const { state } = runtime.log;
        const phase = await phaseFor(runtime, delivery, life);
        const { title: write } = runtime.agent;
        const title = write && !state.paused && (await phase.run("`titleWith`", write));
        return { phase, events: () => (title && state.title === undefined ? [{ type: "TitleSet", title }] : []) };
      },
    },
    index: {
      inOrder: true,
      attempt: async ({ host, log }) => void (await host.relist?.({ title: log.state.title })),
    },
  },
};
