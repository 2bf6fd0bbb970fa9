// Redaction: taking a message's content, or a text wherever it occurs, out of a conversation for good.

import { TurnlogError } from "../../common/error.ts";
import type { Caller } from "../../kernel/commands/command.ts";
import { Conversation } from "../../kernel/conversation.ts";
import { RedactInput } from "../../kernel/events/redaction.ts";
import type { Feature } from "../../kernel/feature.ts";
import { exists } from "../../kernel/log/state.ts";
import { phaseFor } from "../../kernel/outbox/effect-handler.ts";
import { FAMILY_COMMANDS, finishRedaction, redactFamily } from "./family.ts";
import { MessagePlan } from "./message-plan.ts";
import { applyPlan, isCleaningUp, retitle } from "./rewrite.ts";

declare module "../../kernel/commands/command.ts" {
  interface Commands {
    redact: [RedactInput, { found: boolean }];
  }
}

/** Each conversation's latest redaction. Redactions run one at a time, because each is planned on the log as it then is. */
const latest = new WeakMap<Conversation, Promise<unknown>>();

export const redaction: Feature = {
  reduce(state, { desc }) {
    if (desc.type !== "Redacted") return;
    // The pointer has served: its text is gone, and the places in the log have moved.
    state.outbox = state.outbox.filter(({ kind }) => kind !== "redact");
    // A redaction restarts the running turn, and several in a row are no sign that the turn is what crashes.
    if (state.turn) state.turn.restarts = 0;
  },
  commands: {
    redact: {
      schema: RedactInput,
      access: "write",
      adminAction: ({ text }) => (text === undefined ? undefined : "redact a text"),
      run(conversation, input, caller) {
        const done = Promise.allSettled([latest.get(conversation)]).then(() => redact(conversation, input, caller));
        latest.set(conversation, done);
        return done;
      },
    },
    ...FAMILY_COMMANDS,
  },
  effects: {
    redact: { attempt: async (runtime) => void (runtime instanceof Conversation && (await finishRedaction(runtime))) },
    retitle: { inOrder: true, attempt: retitle },
    onRedact: {
      // An `onTurnEnd` that is running may still copy the old text, so this hook waits in the same lane.
      inOrder: true,
      laneOf: () => "turnEnd",
      async attempt(runtime, delivery, life) {
        const phase = await phaseFor(runtime, delivery, life);
        await phase.hook("redact", {});
        return { phase };
      },
    },
  },
};

async function redact(
  conversation: Conversation,
  { messageId = "", text }: RedactInput,
  caller: Caller,
): Promise<{ found: boolean }> {
  const { log, inbox } = conversation;
  const { user } = caller;
  // A message that was sent just before may still be on its way in.
  await inbox.admit({ kind: "command", user, held: {} }, async () => log.life.check());
  if (!exists(log.state)) throw new TurnlogError("not_found", "There is no such conversation.");
  let found = true;
  if (text !== undefined) ({ found } = await redactFamily(conversation, text, user));
  else {
    const plan = new MessagePlan(log, messageId, caller);
    await finishRedaction(conversation);
    await applyPlan(conversation, plan, user);
  }
  if (isCleaningUp(log))
    throw new TurnlogError(
      "unavailable",
      "The log is redacted, but the owner's list or the files' bucket could not be reached. That finishes by itself.",
    );
  return { found };
}
