import { payloadOf } from "../../events/values.ts";
import { turnKey } from "../../log/history.ts";
import type { Log } from "../../log/log.ts";
import type { Queued } from "../../log/state.ts";

/** Moves a message or a notice from the durable queue into `turn`, where the model reads it. */
export function unqueue(log: Log, queued: Queued, turn: string): void {
  const { messageId, kind, content, seq, at } = queued;
  // Any number of turns may stand between a schedule and its start, so its id leads to the start from now on.
  log.stage({ type: "MessageUnqueued", messageId }, { turn, key: at === undefined ? undefined : turnKey(messageId) });
  if (kind === "diagnostics") log.stage({ type: "Diagnostics", content }, { turn });
  else {
    const steered = messageId === turn ? undefined : true;
    log.stage({ type: "UserMessage", ...payloadOf(queued), messageId, steered }, { turn, payloadAt: seq });
  }
}
