import type { CancelInput } from "../events/inputs.ts";
import { NO_USAGE } from "../events/values.ts";
import { turnKey } from "../log/history.ts";
import { isDue, type Queued } from "../log/state.ts";
import type { Runner } from "./runner.ts";
import { closeCalls, type Ending, stageStopping } from "./turn/ending.ts";

/** Cancels in one commit, waiting for no user code. With nothing to cancel, it stores nothing. */
export function cancel(runner: Runner, { turn: named }: CancelInput): { cancelled: string[] } {
  const { log } = runner;
  const { turn, waiting } = log.state;
  const applies = (id: string, due = true): boolean => (named === undefined ? due : id === named);
  const cancelled = new Set<string>();

  // A steering message that has joined the turn stands for it.
  if (turn && [turn.id, ...turn.joined].some((id) => applies(id))) {
    runner.runOf(turn).end({ reason: "cancelled" });
    cancelled.add(turn.id);
  }
  if (waiting && applies(waiting.id)) {
    // That turn has had its stopping event, so these belong to none.
    closeCalls(log, undefined, "it was cancelled");
    log.stage({ type: "Cancelled" });
    cancelled.add(waiting.id);
    for (const admission of runner.admissions.open) admission.callsClosed?.();
  }
  for (const message of log.state.queue.filter((queued) => applies(queued.messageId, isDue(queued, Date.now())))) {
    withdraw(runner, message, { reason: "cancelled" });
    cancelled.add(message.messageId);
  }
  for (const admission of runner.admissions.open) {
    if (!applies(admission.id, admission.due) || log.find(turnKey(admission.id)) !== undefined) continue;
    admission.cancelled = true;
    admission.interrupt?.();
    cancelled.add(admission.id);
  }
  // The commit waits for the event loop to turn, so the provider's connection is closed before the write blocks it.
  runner.advance();
  return { cancelled: [...cancelled] };
}

/** Takes a message out of the queue, and ends its turn before it has started. */
export function withdraw(
  runner: Runner,
  { messageId, kind }: Pick<Queued, "messageId" | "kind">,
  ending: Ending,
): void {
  const hasTurn = kind !== "diagnostics";
  runner.log.stage({ type: "MessageUnqueued", messageId, withdrawn: true }, { turn: hasTurn ? messageId : undefined });
  if (hasTurn) stageStopping(runner, messageId, ending, NO_USAGE);
}
