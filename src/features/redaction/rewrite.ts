// Carrying out a plan in one conversation: one transaction, and the copies in memory.

import { within } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import type { EventDesc } from "../../kernel/events/schema.ts";
import type { User } from "../../kernel/events/values.ts";
import { fileKey } from "../../kernel/log/journal.ts";
import type { Log, NewEvent } from "../../kernel/log/log.ts";
import { descAt, eventsAfter } from "../../kernel/log/read.ts";
import type { Runtime } from "../../kernel/phase/phase.ts";
import type { Turn } from "../../kernel/turn/turn.ts";
import type { Plan } from "./plan.ts";

/** How long a redaction waits for the list's title and for files' deletion, which the outbox sees to in any case. */
const CLEAN_UP_TIMEOUT_MS = 10_000;

/**
 * Rewrites the log, unless `isReady` says otherwise in that very tick, and tells whether the conversation held what is
 * redacted. It waits in the inbox, so that what arrived before it is stored first, and is redacted too.
 */
export async function carryOut(
  conversation: Conversation,
  plan: Plan,
  user: User,
  isReady: () => boolean = () => true,
): Promise<{ found: boolean } | undefined> {
  const { log, inbox, outbox } = conversation;
  // Reading files may take long, and holds up no message out here.
  await plan.catchUp();
  const result = await inbox.admit({ kind: "command", user, held: {} }, async () => {
    conversation.advance();
    while (log.isHeld || !plan.isCurrent) await (log.isHeld ? log.durable() : plan.catchUp());
    if (!isReady()) return undefined;
    const found = plan.isFound;
    await rewrite(conversation, plan, user.id);
    return { found };
  });
  const deadline = Date.now() + CLEAN_UP_TIMEOUT_MS;
  while (isCleaningUp(log) && outbox.underWay(true).length > 0 && Date.now() < deadline) {
    await within(Promise.race(outbox.underWay(true)), deadline - Date.now(), () => {});
    log.life.check();
  }
  return result;
}

/** Whether a title has yet to be made again, or the bytes of a file that nobody can read any more are still stored. */
export function isCleaningUp(log: Log): boolean {
  return log.state.outbox.some(({ kind, id }) => kind === "retitle" || (kind === "file" && isUnreadable(log, id)));
}

/** An upload that is still arriving has no key yet, and one that can be read has the key of its `FileStored`. */
function isUnreadable(log: Log, key: string): boolean {
  const seq = log.find(key);
  return seq !== undefined && !descAt(log, seq, "FileStored");
}

/** It awaits nothing, so no other work sees the log half rewritten. */
function rewrite(conversation: Conversation, plan: Plan, by: string): Promise<void> {
  const { log, turns, outbox } = conversation;
  const { state } = log;
  const { turn: turnState, calls } = state;
  const turn = turnState && !turnState.asleep ? turns.turnOf(turnState) : undefined;
  const { isFound, lateEdit } = plan;
  const earlierWork = [...outbox.underWay(true), conversation.lateHooks];

  // As an event of the running turn, `Redacted` also reaches those who follow only that turn.
  const durable = log.rewrite(plan.edit, [
    { desc: { type: "Redacted", by }, turn: turnState?.id },
    ...deletions(log, plan),
    ...retitling(conversation, plan),
  ]);
  log.life.check();
  if (turn && (isFound || state.turn !== turnState || state.calls !== calls)) {
    interrupt(turn);
    turns.slept();
  } else if (state.turn?.asleep) turns.slept();
  // A hook that is under way may have read the text, and may yet write it to a store or a title.
  if (lateEdit && isFound && earlierWork.some(Boolean)) {
    log.appendEdits.add(lateEdit);
    void Promise.all(earlierWork).then(() => log.appendEdits.delete(lateEdit));
  }
  conversation.advance();
  return durable;
}

/** With its key leading here, a file cannot be read any more. The outbox then deletes its bytes. */
function deletions(log: Log, { fileIds }: Plan): NewEvent[] {
  return [...fileIds]
    .filter((fileId) => descAt(log, log.find(fileKey(fileId)), "FileStored"))
    .map((fileId) => ({ desc: { type: "FileExpires", fileId, at: Date.now() }, key: fileKey(fileId) }));
}

/**
 * Drops the part of a running turn that lives in memory, as a restart does: its request, its tools' calls and what they
 * have not yet stored. The turn is then taken up again from the redacted log.
 */
function interrupt(turn: Turn): void {
  if (turn.life.ended) return;
  for (const phase of turn.phases) {
    for (const close of phase.requests) close();
    phase.discard();
  }
  turn.countRestart();
  turn.log.feed.reply = undefined;
  turn.life.end(new TurnlogError("unavailable", "The conversation was redacted, and the turn goes on from its log."));
}

/** The first message, from which the owner's list makes the title of a conversation that has none of its own. */
export function titleSource(log: Log): { seq: number; content: string } | undefined {
  for (const { seq, desc } of eventsAfter(log, 0)) if (isMessage(desc)) return { seq, content: desc.content };
  return undefined;
}

function isMessage(desc: EventDesc): desc is EventDesc & { content: string } {
  const isOne = desc.type === "UserMessage" || (desc.type === "MessageQueued" && desc.kind !== "diagnostics");
  return isOne && desc.content !== "";
}

function retitling({ host, log }: Conversation, plan: Plan): NewEvent[] {
  const { forked, lineage, seq } = log.state;
  if (!host.relist || lineage) return [];
  // A fork is listed under the first message that its window had, which may be any.
  const isTouched = plan.coversTitle || forked || plan.firstSeq <= (titleSource(log)?.seq ?? 0);
  return isTouched ? [{ type: "DeliveryOwed", id: `retitle:${seq}`, errand: { kind: "retitle" } }] : [];
}

/** Makes the title in the owner's list again, from the log as it is now. */
export async function retitle({ host, log }: Runtime): Promise<undefined> {
  if (log.state.title === undefined) {
    // The list only makes a title from a message while it has none.
    await host.relist?.({ title: "" });
    log.life.check();
    await host.register?.(titleSource(log)?.content ?? "");
  }
  if (log.state.title !== undefined) await host.relist?.({ title: log.state.title });
}
