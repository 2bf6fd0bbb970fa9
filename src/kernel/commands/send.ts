// Putting a message into the queue, and taking it out again.

import { TurnlogError } from "../../common/error.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { queuedNotice } from "../../features/cron/series.ts";
import { agentConfigEvents } from "../agent-config.ts";
import { abandonedJobEvent } from "../calls/jobs.ts";
import type { Conversation } from "../conversation.ts";
import { closedCallEvents, interruptionOf, withdrawalEvents } from "../ending.ts";
import type { CancelInput } from "../events/inputs.ts";
import { assertUnused } from "../inbox/ids.ts";
import { type Arrival, closesCalls, joins } from "../inbox/inbox.ts";
import { prepareMessage, type Sent } from "../inbox/message.ts";
import type { NewEvent } from "../log/log.ts";
import type { Receipt } from "../log/result.ts";
import { jobAtWork, type Queued } from "../log/state.ts";
import type { Caller } from "./command.ts";

export function send(conversation: Conversation, sent: Sent): Promise<Receipt> {
  return conversation.inbox.admit(sent, (life) => enqueue(conversation, sent, life));
}

/** For a message that the inbox has admitted. */
export async function enqueue(conversation: Conversation, sent: Sent, life: Lifetime): Promise<Receipt> {
  const { log, inbox } = conversation;
  const { id, kind } = sent;
  const prepared = await prepareMessage(conversation, sent, life, { assertRoom: () => inbox.assertRoom(sent) });
  if (!prepared) return { turn: id };
  const { queued, phase } = prepared;
  // The model need not wait for the index, so long as the commit does.
  const listed = conversation.register(kind === "diagnostics" ? "" : queued.content);
  if (listed) log.holdUntil(listed);
  assertUnused(log, id);
  const ending = prepared.ending ?? interruptionOf(life);
  if (!ending) inbox.assertRoom({ ...sent, held: queued });
  const running = log.state.turn;
  const turn = running && joins(queued, running.user) ? running.id : kind === "diagnostics" ? undefined : id;
  const batch: NewEvent[] = [...agentConfigEvents(log.state, conversation.loadedAgent), queued];
  if (!ending && closesCalls(log.state, queued))
    batch.push(...closedCallEvents(log.state, "the user sent another message"));
  if (phase) phase.finish(batch, turn);
  else log.append(batch, turn);
  if (ending) log.append(withdrawalEvents(queued, ending));
  conversation.advance();
  return { turn: id };
}

/** Cancels in one commit, waiting for no user code. With nothing to cancel, it stores nothing. */
export function cancel(
  conversation: Conversation,
  { turn: named, call }: CancelInput,
  { user, isAdmin }: Caller,
): { cancelled: string[] } {
  const { log, inbox } = conversation;
  if (call !== undefined) {
    const job = jobAtWork(log.state, call);
    if (!job) return { cancelled: [] };
    log.append([abandonedJobEvent(job, "cancelled")]);
    conversation.advance();
    return { cancelled: [call] };
  }
  const { turn, waiting, queue } = log.state;
  const recurring = queue.find(({ messageId, cron }) => messageId === named && cron !== undefined);
  if (recurring && !isAdmin && ![recurring.user?.id, conversation.host.owner].includes(user.id))
    throw new TurnlogError("forbidden", "Only its user, the owner or an admin may end a recurring message.");
  const cancelled: string[] = [];
  const applies = (
    id: string | undefined,
    { kind, at, job, series }: Partial<Pick<Queued, "at" | "job" | "series"> & Pick<Arrival, "kind">> = {},
  ): boolean => {
    if (named === undefined) return kind !== "diagnostics" && at === undefined && !job;
    if (id === named && kind === "diagnostics" && !isAdmin)
      throw new TurnlogError("forbidden", "Only an admin may withdraw a notice.");
    return id === named || series === named;
  };
  // A steering message that has joined the turn stands for it.
  if (turn && [turn.id, ...turn.joined].some((id) => applies(id))) {
    conversation.turns.turnOf(turn).end({ reason: "cancelled" });
    cancelled.push(turn.id);
  }
  const closes = waiting !== undefined && applies(waiting.id);
  if (closes) {
    // That turn has had its stopping event, so these belong to none.
    log.append([...closedCallEvents(log.state, "it was cancelled"), { type: "Cancelled" }]);
    cancelled.push(waiting.id);
  }
  for (const message of queue.filter((queued) => applies(queued.messageId, queued))) {
    log.append([...withdrawalEvents(message, { reason: "cancelled" }), ...queuedNotice(message, "it was cancelled")]);
    cancelled.push(message.messageId);
  }
  cancelled.push(...inbox.cancel((arrival) => (arrival.id === undefined ? closes : applies(arrival.id, arrival))));
  // The commit waits for the event loop to turn, so the provider's connection is closed before the write blocks it.
  conversation.advance();
  return { cancelled: [...new Set(cancelled)] };
}
