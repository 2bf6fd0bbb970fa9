// The copy's side of a fork. Until its last page has come the copy is no conversation: other requests wait for it, and it
// is deleted if its pages stop coming.

import { type MaybePromise, sleep } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { isRecord } from "../../common/json.ts";
import { COMMIT_CHARS } from "../../common/limits.ts";
import { closeBackgroundWork, closeFeatures } from "../../kernel/closing.ts";
import type { Caller, Input, Output } from "../../kernel/commands/command.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { closedCallEvents } from "../../kernel/ending.ts";
import type { EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import { type Attachment, fileIdOf, isStored, type NewFile } from "../../kernel/events/values.ts";
import { endOfSchedule } from "../../kernel/inbox/schedule-notices.ts";
import { turnKey } from "../../kernel/log/journal.ts";
import type { Log, PlacedEvent } from "../../kernel/log/log.ts";
import type { State } from "../../kernel/log/state.ts";
import { chunksOf } from "../files/file-kind.ts";
import type { FileCopy } from "../link.ts";

/** How long a fork may take for one page or one file. */
const COPY_TIMEOUT_MS = 30_000;
const POLL_MS = 50;
const WHY = "the conversation was forked";

/** When each copy was last given a page or a file. */
const lastCopiedAt = new WeakMap<Conversation, number>();

export function isBeingCopied(conversation: Conversation): boolean {
  return Date.now() < (lastCopiedAt.get(conversation) ?? 0) + COPY_TIMEOUT_MS;
}

/** An event of another log, to be appended at the same `seq` in this one. */
export function copyOf({ id, created, turn, desc }: StoredEvent): PlacedEvent {
  const key = desc.type === "PreConversation" && desc.trigger !== "message" ? turnKey(turn ?? "") : undefined;
  return { id, created, turn, desc, key };
}

export async function copyPage(
  conversation: Conversation,
  { forked, afterSeq, events }: Input<"copy">,
  { user }: Caller,
): Promise<Output<"copy">> {
  const { log } = conversation;
  const { state } = log;
  conversation.assertAllowed("write");
  if (state.forked?.digest === forked.digest && state.forked.by === user.id && !state.copying) return { isWhole: true };
  if (!state.copying && state.seq > 0) throw new TurnlogError("conflict", "id: a conversation already has this id.");
  if (afterSeq > state.seq || (state.copying ?? forked.fork) !== forked.fork) throw interrupted();
  lastCopiedAt.set(conversation, Date.now());
  for (const event of events) {
    if (event.seq !== state.seq + 1) continue;
    const { seq, desc } = event;
    if ("attachments" in desc && desc.attachments) desc.attachments = desc.attachments.map((file) => moved(file, log));
    // Cursors name a log by its first event's id, so each copy needs an id of its own there.
    conversation.appendCopies([{ ...copyOf(event), ...(seq === 1 && { id: forked.fork, fork: forked.fork }) }]);
    // The log's rules check a withdrawal and its stopping event together, so a commit must not come between them.
    if (log.stagedChars > COMMIT_CHARS && desc.type !== "MessageUnqueued") void log.commit();
  }
  if (events.length > 0) return { isWhole: false };

  await conversation.registration.registerEarly(state.defaultTitle);
  const isUndone = ({ scheduledBy }: { scheduledBy?: string }): boolean => scheduledBy !== undefined;
  log.append([
    ...closedCallEvents(state, WHY),
    ...closeBackgroundWork(state, { why: WHY, withdraws: () => true, isUndone }),
    ...noticesOfWorkLeftBehind(state),
    { desc: { type: "Forked", ...forked, by: user.id }, fork: state.seq === 0 ? forked.fork : undefined },
    ...closeFeatures(conversation, "copy"),
  ]);
  return { isWhole: true };
}

/** Stores the bytes of a file that the copied events already name. */
export async function copyFile(
  conversation: Conversation,
  file: NewFile,
  { fork, fileId }: FileCopy,
): Promise<Attachment> {
  const { log, host } = conversation;
  if (fork !== log.state.copying) throw interrupted();
  lastCopiedAt.set(conversation, Date.now());
  const { chunks, size } = chunksOf(file);
  const iterate = async function* (): AsyncGenerator<Uint8Array> {
    yield* chunks;
  };
  await host.files.write(fileId, iterate(), size);
  // An erasure may have missed the bytes that were still being written.
  if (log.life.ended) await host.files.delete(fileId);
  log.life.check();
  return { mediaType: file.mediaType, url: log.filesPath + fileId };
}

function interrupted(): TurnlogError {
  return new TurnlogError("conflict", "The fork was interrupted. Ask for it again.");
}

/** The model expects the outcome of each background call and each message that it scheduled. Only the source gets them. */
function noticesOfWorkLeftBehind({ jobs, queue }: State): EventDesc[] {
  const calls = [
    ...jobs.flatMap(({ background, toolCall, seq }) => (background ? { toolCallId: toolCall.id, seq } : [])),
    ...queue.flatMap(({ job }) => job ?? []),
  ];
  const notices = [
    ...calls.map(({ toolCallId, seq }) => ({
      content: `No outcome of the background call ${toolCallId} will come: ${WHY}.`,
      aboutSeq: seq,
    })),
    ...queue.flatMap((message) => endOfSchedule(message, WHY)),
    // The notices of earlier withdrawals that the model has not yet read.
    ...queue.flatMap(({ content, aboutSeq }) => (aboutSeq === undefined ? [] : { content, aboutSeq })),
  ];
  return notices.map((notice) => ({ type: "Diagnostics", ...notice }));
}

function moved(file: Attachment, { filesPath }: Log): Attachment {
  return isStored(file) ? { ...file, url: filesPath + fileIdOf(file) } : file;
}

/** The id of the fork that a command belongs to, if it is a `copy`. */
export function forkOf({ verb, input }: { verb?: string; input?: object }): string | undefined {
  return verb === "copy" && isRecord(input) && isRecord(input.forked) ? `${input.forked.fork}` : undefined;
}

/** Returns the conversation that `current` gives, once that is not an unfinished copy. Requests of `fork` do not wait. */
export async function afterFork(current: () => MaybePromise<Conversation>, fork?: string): Promise<Conversation> {
  for (let conversation = await current(); ; conversation = await current()) {
    const { copying } = conversation.log.state;
    if (copying === undefined || copying === fork) return conversation;
    await (isBeingCopied(conversation) ? sleep(POLL_MS) : conversation.eraser.discard());
  }
}
