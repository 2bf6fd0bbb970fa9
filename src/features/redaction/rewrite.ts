// Applies a plan to one conversation: rewrites its log in one transaction, and drops the copies in memory.

import { within } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import type { User } from "../../kernel/events/values.ts";
import { isMessageWithText } from "../../kernel/log/default-title.ts";
import { fileKey } from "../../kernel/log/journal.ts";
import type { Log, NewEvent } from "../../kernel/log/log.ts";
import { descAt, eventsAfter } from "../../kernel/log/read.ts";
import type { Runtime } from "../../kernel/runtime.ts";
import type { Turn } from "../../kernel/turn/turn.ts";
import type { Plan } from "./plan.ts";

/**
 * How long a redaction waits for the index's title and for files to be deleted. The outbox finishes both in any case.
 */
const CLEAN_UP_TIMEOUT_MS = 10_000;

/**
 * Rewrites the log, and returns whether the conversation held the content. If `isReady` returns false in the tick of
 * the rewrite, nothing is changed and the result is `undefined`. The rewrite waits its turn in the inbox, so that a
 * message which arrived earlier is stored first, and is redacted too.
 */
export async function applyPlan(
  conversation: Conversation,
  plan: Plan,
  user: User,
  isReady: () => boolean = () => true,
): Promise<{ found: boolean } | undefined> {
  const { log, inbox, outbox } = conversation;
  // Reading files can be slow, so most of the log is read before entering the inbox, where messages would have to wait.
  await plan.catchUp();
  const result = await inbox.admit({ kind: "command", user, held: {} }, async () => {
    conversation.advance();
    while (log.isHeld || !plan.isCurrent) await (log.isHeld ? log.durable() : plan.catchUp());
    if (!isReady()) return undefined;
    // The plan searches only published deltas, so a streaming reply has to publish its buffered delta first.
    log.feed.reply?.flush();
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

/** Whether the outbox has yet to rebuild the title, or to delete the bytes of a file that can no longer be read. */
export function isCleaningUp(log: Log): boolean {
  return log.state.outbox.some(({ kind, id }) => kind === "retitle" || (kind === "file" && isUnreadable(log, id)));
}

/** An upload that is still arriving has no key yet, and the key of a readable file points to its `FileStored`. */
function isUnreadable(log: Log, key: string): boolean {
  const seq = log.find(key);
  return seq !== undefined && !descAt(log, seq, "FileStored");
}

/** This function must not await, or other work could see the log half rewritten. */
function rewrite(conversation: Conversation, plan: Plan, by: string): Promise<void> {
  const { log, turns, outbox } = conversation;
  const { state } = log;
  const { turn: turnState, calls } = state;
  const turn = turnState && !turnState.asleep ? turns.turnOf(turnState) : undefined;
  const { isFound, lateEdit } = plan;
  const earlierWork = [...outbox.underWay(true), conversation.lateHooks];

  // `Redacted` belongs to the running turn, so that it also reaches clients that follow only that turn.
  const durable = log.rewrite(plan.edit, [
    { desc: { type: "Redacted", by }, turn: turnState?.id },
    ...fileDeletionEvents(log, plan),
    ...retitleEvents(conversation, plan),
    ...(isFound ? hookEvents(conversation, by) : []),
  ]);
  log.life.check();
  if (turn && (isFound || state.turn !== turnState || state.calls !== calls)) {
    interrupt(turn);
    turns.slept();
  } else if (state.turn?.asleep) turns.slept();
  // A hook that is still running may have read the text, and could write it to a store or a title later.
  if (lateEdit && isFound && earlierWork.some(Boolean)) {
    log.appendEdits.add(lateEdit);
    void Promise.all(earlierWork).then(() => log.appendEdits.delete(lateEdit));
  }
  conversation.advance();
  return durable;
}

/** Queues `onRedact`. An agent that has not been loaded may have that hook. */
function hookEvents({ log, loadedAgent }: Conversation, by: string): NewEvent[] {
  if (loadedAgent && !loadedAgent.hooks.has("redact")) return [];
  return [{ type: "DeliveryOwed", id: `onRedact:${log.state.seq}`, errand: { kind: "onRedact" }, user: { id: by } }];
}

/** Each event takes over its file's key, which makes the file unreadable at once. The outbox then deletes the bytes. */
function fileDeletionEvents(log: Log, { filesToDelete }: Plan): NewEvent[] {
  return [...filesToDelete]
    .filter((fileId) => descAt(log, log.find(fileKey(fileId)), "FileStored"))
    .map((fileId) => ({ desc: { type: "FileExpires", fileId, at: Date.now() }, key: fileKey(fileId) }));
}

/**
 * Drops the part of a running turn that is only in memory, as a restart does: its model request, its running tool calls
 * and their uncommitted writes. The turn then resumes from the redacted log.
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

/** The `seq` of the first message with text, which titles a conversation that has no title of its own. */
function firstMessageSeq(log: Log): number {
  for (const { seq, desc } of eventsAfter(log, 0)) if (isMessageWithText(desc)) return seq;
  return 0;
}

function retitleEvents({ host, log }: Conversation, plan: Plan): NewEvent[] {
  const { forked, lineage, seq } = log.state;
  if (!host.relist || lineage) return [];
  // Earlier releases titled a fork by the first message of its model window, which can be anywhere in the log.
  const mayChangeTitle = plan.coversTitle || forked || plan.firstSeq <= firstMessageSeq(log);
  return mayChangeTitle ? [{ type: "DeliveryOwed", id: `retitle:${seq}`, errand: { kind: "retitle" } }] : [];
}

/** Rebuilds the title in the owner's index from the current log. */
export async function retitle({ host, log }: Runtime): Promise<undefined> {
  if (log.state.title === undefined) {
    // The index takes a title from a message only while the entry's title is empty.
    await host.relist?.({ title: "" });
    log.life.check();
    await host.register?.(log.state.defaultTitle ?? "");
  }
  if (log.state.title !== undefined) await host.relist?.({ title: log.state.title });
}
