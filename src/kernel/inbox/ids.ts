// An id names one message or turn for good, which is what makes it safe to send a command again.

import { TurnlogError } from "../../common/error.ts";
import { digest } from "../../common/json.ts";
import { REDACTED } from "../events/redaction.ts";
import type { Desc } from "../events/schema.ts";
import { turnKey } from "../log/journal.ts";
import type { Log } from "../log/log.ts";
import { eventsAfter } from "../log/read.ts";

/** The first event that says who sent the message or started the turn `id`, and with what body. */
export function originOf(
  log: Log,
  id: string,
): (Desc<"MessageQueued" | "PreConversation"> & { seq: number }) | undefined {
  const first = log.find(turnKey(id));
  for (const { seq, desc, turn } of first ? eventsAfter(log, first - 1) : []) {
    if ("appended" in desc) return undefined;
    if ((desc.type === "MessageQueued" && desc.messageId === id) || (desc.type === "PreConversation" && turn === id))
      return { ...desc, seq };
  }
  return undefined;
}

/**
 * Returns the digest to store with a new id, or undefined for a repeat. It throws if the id was used to ask for something
 * else. Once the digest has been redacted nothing is left to compare with, so any use of the id is a repeat.
 */
export async function digestIfNew(log: Log, id: string, asked: unknown): Promise<string | undefined> {
  const ownDigest = await digest(asked);
  const origin = originOf(log, id);
  if (origin && origin.digest !== ownDigest && origin.digest !== REDACTED) throw idConflict();
  return origin ? undefined : ownDigest;
}

/** Call it in the tick that appends `id`: a notice or a schedule may have taken it while user code ran. */
export function assertUnused(log: Log, id: string): void {
  if (log.find(turnKey(id)) !== undefined) throw idConflict();
}

function idConflict(): TurnlogError {
  return new TurnlogError("conflict", "id: this id was already used for something else. Send a new id.");
}
