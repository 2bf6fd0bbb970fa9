// A fork is its source's log up to a point, event for event, and then the events that close whatever was open there.
// Until those are stored it is no conversation, and is deleted if its maker falls silent.

import { type MaybePromise, sleep } from "../../common/async.ts";
import { ignoring, TurnlogError } from "../../common/error.ts";
import { digest } from "../../common/json.ts";
import { COMMIT_CHARS, HTTP_LIMITS } from "../../common/limits.ts";
import { droppedJobEvents } from "../../kernel/calls/jobs.ts";
import type { Handlers, Link } from "../../kernel/commands/command.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { closedCallEvents, withdrawalEvents } from "../../kernel/ending.ts";
import { isStopping } from "../../kernel/events/event.ts";
import type { ForkInput } from "../../kernel/events/inputs.ts";
import { privateView } from "../../kernel/events/privacy.ts";
import type { EventDesc, StoredEvent } from "../../kernel/events/schema.ts";
import { type Attachment, attachmentsOf, fileIdOf, isStored, type User } from "../../kernel/events/values.ts";
import { withInlineFilesLeft } from "../../kernel/log/format.ts";
import { copyOf, type Log } from "../../kernel/log/log.ts";
import { messageOf } from "../../kernel/log/messages.ts";
import { eventsAfter, eventsBefore, pageAfter, visibleEventsBefore } from "../../kernel/log/read.ts";
import { exists, type State } from "../../kernel/log/state.ts";
import { endOfSchedule } from "../cron/series.ts";

const POLL_MS = 50;

const GENERATED_SUFFIX = /~[0-9a-f]{12}$/;

/**
 * The id for a fork that is given none. It starts with the source's id, so that a rule about that id's prefix covers the
 * fork too. Where forks of forks would grow too long, the suffixes of earlier forks give way, but never the chosen part.
 */
export function newForkId(source: string, maxIdChars: number = HTTP_LIMITS.maxIdChars): string {
  const suffix = `~${crypto.randomUUID().slice(-12)}`;
  let prefix = source;
  const fits = (): boolean => prefix.length + suffix.length <= maxIdChars;
  while (!fits() && GENERATED_SUFFIX.test(prefix)) prefix = prefix.replace(GENERATED_SUFFIX, "");
  if (fits()) return prefix + suffix;
  throw new TurnlogError(
    "invalid_request",
    `id: give the fork an id. A generated one starts with its source's, and would be over maxIdChars (${maxIdChars}).`,
  );
}

/** Copies a conversation page by page. It runs wherever the fork was asked for, so no object waits on another. */
export async function makeFork(
  source: Link,
  { id: given, messageId }: ForkInput,
  user: User | undefined,
): Promise<{ id: string }> {
  if (!source.family)
    throw new TurnlogError(
      "misconfigured",
      "An Agent by itself has one conversation, so it cannot fork: use testConversation.",
    );
  const id = given ?? newForkId(source.family.id);
  const target = source.family.linkTo(id);
  const point = await source.run("forkPoint", { messageId }, user);
  const forked = {
    fork: crypto.randomUUID(),
    from: source.family.id,
    digest: await digest([source.family.id, point.mark, messageId]),
  };
  const copied = new Set<string>();
  for (let afterSeq = 0; ; ) {
    const { events, files } = await source.run("forkPage", { ...point, afterSeq }, user);
    if ((await target.run("copy", { forked, afterSeq, events }, user)).isWhole) return { id };
    afterSeq += events.length;
    for (const file of files) {
      if (copied.has(file.url)) continue;
      copied.add(file.url);
      // A file that the source has lost, the fork lacks too.
      const data = await source.download(file.url, undefined).catch(ignoring("not_found"));
      if (data)
        await target.upload({ mediaType: file.mediaType, data }, user, { fork: forked.fork, fileId: fileIdOf(file) });
    }
  }
}

export const FOR_FORKS: Handlers<Conversation, "forkPoint" | "forkPage" | "copy"> = {
  forkPoint({ log }, { messageId }) {
    if (!exists(log.state)) throw new TurnlogError("not_found", "There is no such conversation.");
    return { seq: messageId === undefined ? lastRest(log) : endOfTurnWith(log, messageId), mark: log.state.mark };
  },
  forkPage({ log }, { afterSeq, seq, mark }) {
    if (mark !== log.state.mark) throw new TurnlogError("gone", "The conversation was erased.");
    const events = Array.from(pageAfter(withInlineFilesLeft(log), afterSeq, seq), privateView);
    const files = events.flatMap(({ desc }) => attachmentsOf(desc)).filter(isStored);
    return { events, files };
  },
  async copy(conversation, { forked, afterSeq, events }, { user }) {
    const { log } = conversation;
    const { state } = log;
    if (state.forked?.digest === forked.digest && state.forked.by === user.id && !state.copying)
      return { isWhole: true };
    if (!state.copying && state.seq > 0) throw new TurnlogError("conflict", "id: a conversation already has this id.");
    if (afterSeq > state.seq || (state.copying ?? forked.fork) !== forked.fork)
      throw new TurnlogError("conflict", "The fork was interrupted. Ask for it again.");
    conversation.eraser.copiedAt = Date.now();
    for (const event of events) {
      if (event.seq !== state.seq + 1) continue;
      const { seq, desc } = event;
      if ("attachments" in desc && desc.attachments)
        desc.attachments = desc.attachments.map((file) => moved(file, log));
      // Cursors name a log by its first event's id, so each copy needs one of its own.
      log.append([{ ...copyOf(event), ...(seq === 1 && { id: forked.fork, fork: forked.fork }) }]);
      // The rules read a withdrawal and its stopping event together.
      if (log.stagedChars > COMMIT_CHARS && desc.type !== "MessageUnqueued") void log.commit();
    }
    if (events.length > 0) return { isWhole: false };
    const first = state.window.entries.find(({ sent }) => sent);
    await conversation.host.register?.(first?.content ?? first?.message.content ?? "");
    log.append([
      ...closedCallEvents(state, WHY),
      ...droppedJobEvents(state.jobs, WHY),
      ...leftBehind(state),
      ...state.queue.flatMap((message) =>
        withdrawalEvents(message, { reason: "cancelled" }, message.scheduledBy !== undefined),
      ),
      { desc: { type: "Forked", ...forked, by: user.id }, fork: state.seq === 0 ? forked.fork : undefined },
      ...expiredUploads(state),
      ...(state.title === undefined ? [] : [{ type: "TitleSet", title: state.title } as const]),
    ]);
    return { isWhole: true };
  },
};

const WHY = "the conversation was forked";

/** The model expects the outcome of each background call and each message that it scheduled. Only the source gets them. */
function leftBehind({ jobs, queue }: State): EventDesc[] {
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

/** The bytes of an upload that no message has used are not copied, so nobody may use it in the fork. */
function expiredUploads({ outbox }: State): EventDesc[] {
  return outbox.flatMap((owed) =>
    owed.kind === "file" ? { type: "FileExpires", fileId: owed.fileId, at: Date.now() } : [],
  );
}

function moved(file: Attachment, { filesPath }: Log): Attachment {
  return isStored(file) ? { ...file, url: filesPath + fileIdOf(file) } : file;
}

/** The end of the log or, if a turn is running, the place before its first event. */
function lastRest(log: Log): number {
  const { turn, seq } = log.state;
  if (!turn) return seq;
  let hasStarted = false;
  for (const event of eventsBefore(log, seq)) {
    if (hasStarted && event.turn !== turn.id) return event.seq;
    hasStarted ||= event.desc.type === "PreConversation";
  }
  return 0;
}

/** Where the turn that has the message ends, with the turns that went on from it and what `onTurnEnd` wrote. */
function endOfTurnWith(log: Log, messageId: string): number {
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

function followsTurn(desc: EventDesc): boolean {
  if (desc.type === "StoreChanged") return desc.by === undefined;
  return /^(PostToolCall|TurnEnd|Delivery|RequestOpened|RequestClosed|UsageCounted|TitleSet|ChildHeard|Watched)/.test(
    desc.type,
  );
}

/** The conversation that `current` gives, once that is no unfinished fork. Only the copy's own commands may pass by. */
export async function afterFork(current: () => MaybePromise<Conversation>, fork?: string): Promise<Conversation> {
  for (let conversation = await current(); ; conversation = await current()) {
    const { copying } = conversation.log.state;
    if (copying === undefined || copying === fork) return conversation;
    await (conversation.eraser.isBeingCopied ? sleep(POLL_MS) : conversation.eraser.discard());
  }
}
