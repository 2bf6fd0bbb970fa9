import { payloadOf } from "../../conversation/format.ts";
import type { Log } from "../../conversation/log.ts";
import type { Queued } from "../../conversation/state.ts";

/** Moves a message or a notice from the durable queue into `turn`, where the model reads it. */
export function unqueue(log: Log, queued: Queued, turn: string): void {
  const { messageId, kind, content, seq } = queued;
  log.stage({ type: "MessageUnqueued", messageId }, { turn });
  if (kind === "diagnostics") log.stage({ type: "Diagnostics", content }, { turn });
  else {
    const steered = messageId === turn ? undefined : true;
    log.stage({ type: "UserMessage", ...payloadOf(queued), messageId, steered }, { turn, payloadAt: seq });
  }
}
