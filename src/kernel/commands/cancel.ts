import { TurnlogError } from "../../common/error.ts";
import { abandonedJobEvent } from "../calls/jobs.ts";
import type { Conversation } from "../conversation.ts";
import { closedCallEvents, withdrawalEvents } from "../ending.ts";
import { CancelInput } from "../events/inputs.ts";
import type { Arrival } from "../inbox/inbox.ts";
import { queuedNotice } from "../inbox/schedule-notices.ts";
import { jobAtWork, type Queued } from "../log/state.ts";
import type { Caller } from "./command.ts";
import type { CommandDefinitions } from "./definition.ts";

export const cancelCommand: CommandDefinitions["cancel"] = {
  schema: CancelInput,
  access: "write",
  // A cancel has to work for someone who is over their limit.
  isLimited: () => false,
  // A cancel that names nothing could hit a turn that started after the first attempt.
  isRepeatable: ({ turn, call }) => turn !== undefined || call !== undefined,
  endsTurn: true,
  run: cancel,
};

/** Cancels in one commit, and waits for no user code. If there is nothing to cancel, nothing is stored. */
export function cancel(
  conversation: Conversation,
  { turn: named, call }: CancelInput,
  { isAdmin }: Caller,
): { cancelled: string[] } {
  const { log, inbox } = conversation;
  if (call !== undefined) {
    const job = jobAtWork(log.state, call);
    if (job) log.append([abandonedJobEvent(job, "cancelled")]);
    return { cancelled: job ? [call] : [] };
  }
  const { turn, waiting, queue } = log.state;
  const cancelled: string[] = [];
  const applies = (
    id: string | undefined,
    { kind, at, job }: Partial<Pick<Queued, "at" | "job"> & Pick<Arrival, "kind">> = {},
  ): boolean => {
    if (named === undefined) return kind !== "diagnostics" && at === undefined && !job;
    if (id === named && kind === "diagnostics" && !isAdmin)
      throw new TurnlogError("forbidden", "Only an admin may withdraw a notice.");
    return id === named;
  };
  // The id of a steering message that has joined the turn also names the turn.
  if (turn && [turn.id, ...turn.joined].some((id) => applies(id))) {
    conversation.turns.turnOf(turn).end({ reason: "cancelled" });
    cancelled.push(turn.id);
  }
  const closes = waiting !== undefined && applies(waiting.id);
  if (closes) {
    // The waiting turn has had its stopping event, so these events belong to no turn.
    log.append([...closedCallEvents(log.state, "it was cancelled"), { type: "Cancelled" }]);
    cancelled.push(waiting.id);
  }
  for (const message of queue.filter((queued) => applies(queued.messageId, queued))) {
    log.append([...withdrawalEvents(message, { reason: "cancelled" }), ...queuedNotice(message, "it was cancelled")]);
    cancelled.push(message.messageId);
  }
  cancelled.push(...inbox.cancel((arrival) => (arrival.id === undefined ? closes : applies(arrival.id, arrival))));
  // The commit waits for the event loop to turn, so the provider's connection is closed before the write blocks it.
  return { cancelled: [...new Set(cancelled)] };
}
