// The commands that put a message into the queue.

import type { Lifetime } from "../../common/lifetime.ts";
import { syncAgentConfig } from "../agent-config.ts";
import type { Conversation } from "../conversation.ts";
import { closedCallEvents, interruptionOf, withdrawalEvents } from "../ending.ts";
import { MessageInput, QueuedInput } from "../events/inputs.ts";
import { withId } from "../events/parse.ts";
import { assertUnused } from "../inbox/ids.ts";
import { type NewMessage, newMessage, prepareMessage } from "../inbox/message.ts";
import { closesCalls, joins } from "../inbox/queue.ts";
import type { NewEvent } from "../log/log.ts";
import type { Receipt } from "../log/result.ts";
import type { CommandDefinitions } from "./definition.ts";

export const sendCommand: CommandDefinitions["send"] = {
  schema: MessageInput,
  withIds: withId,
  access: "write",
  run: (conversation, input, { user }) => send(conversation, newMessage(conversation, input, "turn", user)),
};

/** A steering message, which joins the running turn, or a notice for the model's next step. */
export const externalCommand: CommandDefinitions["external"] = {
  schema: QueuedInput,
  withIds: withId,
  access: "write",
  run(conversation, { type, ...input }, { user, isAdmin }) {
    if (type === "Diagnostics") return send(conversation, newMessage(conversation, input, "diagnostics", user));
    return send(conversation, { ...newMessage(conversation, input, "steer", user), byAdmin: isAdmin || undefined });
  },
};

function send(conversation: Conversation, message: NewMessage): Promise<Receipt> {
  return conversation.inbox.admit(message, (life) => enqueue(conversation, message, life));
}

/** Checks and queues a message that the inbox has admitted. The dispatcher then starts its turn. */
export async function enqueue(conversation: Conversation, message: NewMessage, life: Lifetime): Promise<Receipt> {
  const { log, inbox } = conversation;
  const { id, kind } = message;
  const prepared = await prepareMessage(conversation, message, life, { assertRoom: () => inbox.assertRoom(message) });
  if (!prepared) return { turn: id };
  const { queued, phase } = prepared;
  assertUnused(log, id);
  const ending = prepared.ending ?? interruptionOf(life);
  if (!ending) inbox.assertRoom({ ...message, held: queued });
  const running = log.state.turn;
  const turn = running && joins(queued, running.user) ? running.id : kind === "diagnostics" ? undefined : id;
  const batch: NewEvent[] = [queued];
  if (!ending && closesCalls(log.state, queued))
    batch.push(...closedCallEvents(log.state, "the user sent another message"));
  if (phase) phase.finish(batch, turn);
  else log.append(batch, turn);
  if (ending) withdrawAtOnce(conversation, queued, ending);
  return { turn: id };
}

/** Ends the turn of a message that was cancelled while it was being checked. */
export function withdrawAtOnce(
  conversation: Conversation,
  ...[queued, ending]: Parameters<typeof withdrawalEvents>
): void {
  // The fold has to know by now whether the agent has an `onTurnEnd` hook.
  syncAgentConfig(conversation);
  conversation.log.append(withdrawalEvents(queued, ending));
}
