// A fork is its source's log up to a point, event for event, and then the events that close whatever was open there.
// Until those are stored it is no conversation, and is deleted if its maker falls silent.

import { type MaybePromise, sleep } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { COMMIT_CHARS, MAX_PAGE_CHARS } from "../common/limits.ts";
import { isStopping } from "../events/event.ts";
import { privateView } from "../events/privacy.ts";
import type { EventDesc, StoredEvent } from "../events/schema.ts";
import { type Attachment, attachmentsOf, fileIdOf } from "../events/values.ts";
import { commitsAfter, eventsAfter, eventsBefore, visibleEventsBefore, withInlineFilesLeft } from "../log/journal.ts";
import { copyOf, type Log } from "../log/log.ts";
import { messageOf } from "../log/messages.ts";
import { exists, type State } from "../log/state.ts";
import { isStored } from "../models/attachments.ts";
import type { Handlers } from "./commands.ts";
import type { Conversation } from "./conversation.ts";
import { closedCalls, withdrawal } from "./ending.ts";
import { dropped } from "./jobs.ts";

const POLL_MS = 50;

export const FOR_FORKS: Handlers<Conversation, "forkPoint" | "forkPage" | "copy"> = {
  forkPoint({ log }, { messageId }) {
    if (!exists(log.state)) throw new TurnlogError("not_found", "There is no such conversation.");
    return { seq: messageId === undefined ? lastRest(log) : endOfTurnWith(log, messageId), mark: log.state.mark };
  },
  forkPage({ log }, { afterSeq, seq, mark }) {
    if (mark !== log.state.mark) throw new TurnlogError("gone", "The conversation was erased.");
    const events: StoredEvent[] = [];
    let chars = 0;
    for (const commit of commitsAfter(withInlineFilesLeft(log), afterSeq, seq)) {
      events.push(...commit.events.map(privateView));
      chars += commit.chars;
      if (chars > MAX_PAGE_CHARS) break;
    }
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
      log.append([{ ...copyOf(event), fork: seq === 1 ? forked.fork : undefined }]);
      // The rules read a withdrawal and its stopping event together.
      if (log.stagedChars > COMMIT_CHARS && desc.type !== "MessageUnqueued") void log.commit();
    }
    if (events.length > 0) return { isWhole: false };
    const first = state.window.entries.find(({ sent }) => sent);
    await conversation.host.register?.(first?.content ?? first?.message.content ?? "");
    log.append([
      ...closedCalls(state, WHY),
      ...dropped(state.jobs, WHY),
      ...unawaited(state),
      ...state.queue.flatMap((message) => withdrawal(message, { reason: "cancelled" })),
      { desc: { type: "Forked", ...forked, by: user.id }, fork: state.seq === 0 ? forked.fork : undefined },
      ...(state.title === undefined ? [] : [{ type: "TitleSet", title: state.title } as const]),
    ]);
    return { isWhole: true };
  },
};

const WHY = "the conversation was forked";

/** The model has been told to expect the outcome of each background call, and only the source will get that. */
function unawaited({ jobs, queue }: State): EventDesc[] {
  const ids = [
    ...jobs.flatMap(({ background, toolCall }) => (background ? toolCall.id : [])),
    ...queue.flatMap(({ job }) => job?.toolCallId ?? []),
  ];
  return ids.map((id) => ({
    type: "Diagnostics",
    content: `No outcome of the background call ${id} will come: ${WHY}.`,
  }));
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
  return /^(PostToolCall|TurnEnd|Delivery|RequestOpened|UsageCounted|TitleSet|ChildHeard|Watched)/.test(desc.type);
}

/** The conversation that `current` gives, once that is no unfinished fork. Only the copy's own commands may pass by. */
export async function whole(current: () => MaybePromise<Conversation>, fork?: string): Promise<Conversation> {
  for (let conversation = await current(); ; conversation = await current()) {
    const { copying } = conversation.log.state;
    if (copying === undefined || copying === fork) return conversation;
    await (conversation.eraser.isBeingCopied ? sleep(POLL_MS) : conversation.eraser.discard());
  }
}
