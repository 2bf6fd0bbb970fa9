// Where in its source's log a fork ends.

import { TurnlogError } from "../../common/error.ts";
import { isStopping } from "../../kernel/events/event.ts";
import type { EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import type { Log } from "../../kernel/log/log.ts";
import { messageOf } from "../../kernel/log/messages.ts";
import { eventsAfter, eventsBefore, visibleEventsBefore } from "../../kernel/log/read.ts";

/** The end of the log or, if a turn is running, the place before its first event. */
export function beforeRunningTurn(log: Log): number {
  const { turn, seq } = log.state;
  if (!turn) return seq;
  let hasStarted = false;
  for (const event of eventsBefore(log, seq)) {
    if (hasStarted && event.turn !== turn.id) return event.seq;
    hasStarted ||= event.desc.type === "PreConversation";
  }
  return 0;
}

/** Where the turn that has the message ends, including the turns that continued it and the writes of `onTurnEnd`. */
export function endOfTurnWith(log: Log, messageId: string): number {
  let found: StoredEvent | undefined;
  for (found of visibleEventsBefore(log, log.state.seq)) if (messageOf(found)?.id === messageId) break;
  if (!found || messageOf(found)?.id !== messageId)
    throw new TurnlogError("not_found", "messageId: no such message in the history.");
  let { turn } = found;
  let end = turn === undefined ? found.seq : undefined;
  let isWaiting = false;
  for (const event of eventsAfter(log, found.seq)) {
    const { desc, seq } = event;
    if (end === undefined) {
      if (!isStopping(event) || event.turn !== turn) continue;
      [end, isWaiting] = [seq, "reason" in desc && desc.reason === "waiting"];
    } else if (isWaiting && desc.type === "PreConversation" && desc.continues === turn)
      [turn, end] = [event.turn, undefined];
    else if (event.turn === undefined && end === seq - 1 && followsTurn(desc)) end = seq;
    else if (!isWaiting || desc.type === "PreConversation") break;
  }
  if (end === undefined) throw new TurnlogError("conflict", "messageId: its turn is still running.");
  return end;
}

/** The events that belong to no turn, but that a turn leaves behind it. */
const AFTER_TURN = new Set<EventDesc["type"]>([
  "PostToolCall",
  "AgentConfigured",
  "DeliveryOwed",
  "DeliveryAttempted",
  "DeliverySettled",
  "RequestOpened",
  "RequestClosed",
  "UsageCounted",
  "TitleSet",
  "ChildHeard",
]);

function followsTurn(desc: EventDesc): boolean {
  return desc.type === "StoreChanged" ? desc.by === undefined : AFTER_TURN.has(desc.type);
}
