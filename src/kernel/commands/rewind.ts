// For `regenerate` and `step`: how far back the turn goes, who may ask for it, and with whose rights it runs.

import { TurnlogError } from "../../common/error.ts";
import { MAX_REWIND_CHARS } from "../../common/limits.ts";
import { PAUSED } from "../ending.ts";
import type { Desc } from "../events/schema.ts";
import type { User } from "../events/values.ts";
import { originOf } from "../inbox/ids.ts";
import { readEvent } from "../log/format.ts";
import type { Log } from "../log/log.ts";
import { type Message, messageOf } from "../log/messages.ts";
import { historyCommitsBefore } from "../log/read.ts";
import { statusOf } from "../log/state.ts";
import { currentIndex } from "../log/window.ts";
import type { Caller } from "./command.ts";

export function assertNotRunning({ state }: Log): void {
  if (state.paused) throw new TurnlogError("conflict", PAUSED);
  if (statusOf(state, Date.now()) === "running")
    throw new TurnlogError("conflict", "A turn is running: wait for its end, or cancel it.");
}

interface Rewind {
  /** The user's message that is answered again. */
  target: Message & { role: "user" };
  /** `target` stands for the start of a turn that no message began. */
  isTurn?: boolean;
  author: User | undefined;
  /** The notices and background outcomes that came after `target`. They are appended again after the rewind. */
  notices: Desc<"Diagnostics" | "UserMessage">[];
  /** The turns that are discarded. */
  turns: Set<string | undefined>;
  /** The last `seq` of the log when this plan was made. */
  seq: number;
}

/** Finds the user's message that `messageId` is or is a reply to, by default the latest, if `caller` may go back to it. */
export function planRewind(log: Log, messageId: string | undefined, caller: Caller): Rewind {
  assertNotRunning(log);
  const passed: Pick<Rewind, "notices" | "turns" | "seq"> = { notices: [], turns: new Set(), seq: log.state.seq };
  let isFound = messageId === undefined;
  let passesOthers = false;
  const pass = (author: User | undefined): void => {
    passesOthers ||= !mayActFor(author, caller);
  };
  const arrive = (plan: Omit<Rewind, keyof typeof passed>): Rewind => {
    if (passesOthers || !mayActFor(plan.author, caller)) throw notTheAuthor();
    return { ...plan, ...passed };
  };

  let chars = 0;
  for (const commit of historyCommitsBefore(log, log.state.seq)) {
    for (const event of commit.events) {
      const { desc, turn, seq, created } = event;
      const message = messageOf(event);
      isFound ||= message?.id === messageId;
      if (desc.type === "Diagnostics" && !desc.repair && !desc.loop && !desc.scheduled) passed.notices.unshift(desc);
      if (desc.type === "PreConversation" || desc.type === "UserMessage") passed.turns.add(turn);

      if (desc.type === "PreConversation") {
        if (desc.trigger === "step") pass(desc.user);
        if (turn === undefined || turn !== messageId || (desc.trigger !== "step" && desc.trigger !== "regenerate"))
          continue;
        return arrive({
          target: { role: "user", id: turn, content: "", seq: seq - 1, created },
          isTurn: true,
          author: desc.user,
        });
      }
      if (message?.role === "user") {
        if (isFound) return arrive({ target: message, author: authorOf(log, message, caller) });
        if (desc.type === "UserMessage" && desc.job) passed.notices.unshift({ ...desc, steered: true });
        else if (!caller.isAdmin) pass(authorOf(log, message, caller));
      }
      // An appended reply has an author, who is protected like the author of a message.
      if (message?.role === "assistant" && message.author !== undefined) pass({ id: message.author });
    }
    chars += commit.chars;
    if (!isFound && chars > MAX_REWIND_CHARS) break;
  }
  if (messageId === undefined) throw new TurnlogError("conflict", "There is no message to answer again.");
  throw new TurnlogError("not_found", "messageId: no such message in the history, or it is too far back.");
}

/** Who a step runs as: the author of the message that it would go on with, if `caller` may ask for that. */
export function planStep(log: Log, caller: Caller): User {
  assertNotRunning(log);
  if (log.state.waiting) throw new TurnlogError("conflict", "Calls are waiting: answer or cancel them first.");
  const author = unansweredAuthor(log, caller);
  if (author && !mayActFor(author, caller)) throw notTheAuthor();
  return runsAs(author, caller);
}

function mayActFor(author: User | undefined, { user, isAdmin }: Caller): boolean {
  return isAdmin || author?.id === user.id;
}

/** Words run with the rights of whoever wrote them, also when an admin has them answered. */
export function runsAs(author: User | undefined, { user }: Caller): User {
  return author === undefined || author.id === user.id ? user : author;
}

function notTheAuthor(): TurnlogError {
  return new TurnlogError(
    "forbidden",
    "Only its author or an admin may edit a message, have it answered or go back past it.",
  );
}

/** Whose message a step would go on with, if the latest has had no final reply. */
function unansweredAuthor(log: Log, caller: Caller): User | undefined {
  const { entries } = log.state.window;
  const [current, ...later] = entries.slice(Math.max(0, currentIndex(entries)));
  if (!current?.sent || later.some(({ message }) => message.role === "assistant" && message.toolCalls.length === 0))
    return undefined;
  const event = readEvent(log, current.seq);
  const message = event && messageOf(event);
  return message?.role === "user" ? authorOf(log, message, caller) : undefined;
}

function authorOf(log: Log, { id, turn, seq, author }: Rewind["target"], { user }: Caller): User | undefined {
  // Only the id of an appended message's author is known.
  if (turn === undefined) return { id: author ?? user.id, owner: user.owner };
  // An edit stands before the start of its turn, and a steering message after it.
  const origin = originOf(log, turn);
  return (
    turn === id || (origin?.type === "PreConversation" && origin.trigger === "regenerate" && origin.seq > seq)
      ? origin
      : originOf(log, id)
  )?.user;
}
