// Turns that no queued message starts: going on, and answering again.

import { TurnlogError } from "../common/error.ts";
import type { Lifetime } from "../common/lifetime.ts";
import { MAX_REWIND_CHARS } from "../common/limits.ts";
import type { RegenerateInput, StepInput } from "../events/inputs.ts";
import type { Desc } from "../events/schema.ts";
import { payloadOf, type User } from "../events/values.ts";
import { readEvent } from "../log/format.ts";
import type { Log, NewEvent } from "../log/log.ts";
import { type Message, messageOf } from "../log/messages.ts";
import { visibleCommitsBefore } from "../log/read.ts";
import type { Receipt } from "../log/result.ts";
import { statusOf } from "../log/state.ts";
import { currentIndex } from "../log/window.ts";
import type { Caller } from "./commands.ts";
import type { Conversation } from "./conversation.ts";
import { closedCalls, interruptionOf, PAUSED, type TurnEnd, withdrawal } from "./ending.ts";
import { assertUnused, digestIfNew, originOf } from "./ids.ts";
import type { Arrival } from "./inbox.ts";
import { dropped } from "./jobs.ts";
import { checkArrival, checkMessage } from "./message.ts";
import { watches } from "./watches.ts";
export function step(
  conversation: Conversation,
  { id = crypto.randomUUID(), body }: StepInput,
  caller: Caller,
): Promise<Receipt> {
  return admitTurn(conversation, { id, user: caller.user, held: { body } }, ["step"], async (life, digest) => {
    await conversation.register();
    assertUnused(conversation.log, id);
    if (life.ended) return interruptionOf(life);
    assertNotRunning(conversation.log);
    if (conversation.log.state.waiting)
      throw new TurnlogError("conflict", "Calls are waiting: answer or cancel them first.");
    const author = unansweredAuthor(conversation.log, caller);
    if (author && !mayActFor(author, caller)) throw notTheAuthor();
    conversation.turns.start(id, { trigger: "step", user: runsAs(author, caller), digest, body });
    return undefined;
  });
}

export function regenerate(
  conversation: Conversation,
  { id = crypto.randomUUID(), body, ...input }: RegenerateInput,
  caller: Caller,
): Promise<Receipt> {
  const { log, stores } = conversation;
  const isEdit = input.content !== undefined;
  const arrival = { id, user: caller.user, held: { ...input, body } };
  return admitTurn(conversation, arrival, ["regenerate", input], async (life, digest) => {
    const plan = planRewind(log, input.messageId, caller);
    const { target, author } = plan;
    if (isEdit && plan.isTurn)
      throw new TurnlogError("invalid_request", "messageId: this turn has no message to edit.");
    const toSeq = isEdit ? target.seq - 1 : target.seq;
    const user = isEdit ? caller.user : runsAs(author, caller);
    // An edit keeps what it does not replace.
    const message = { id: target.id, ...payloadOf({ ...target, ...input }) };
    const checked = await checkArrival(conversation, { id, user, step: 0, message, body, life }, async (phase) => {
      const { agent } = conversation;
      for (const store of agent.stores.values()) {
        const write = store.rewind && stores.writeAt(store, toSeq, isEdit && !target.steered ? target.turn : undefined);
        if (write && write.seq !== stores.seqOf(store.name)) phase.writes.replace(store, write.text, write.seq);
      }
      return isEdit ? checkMessage(conversation, phase, message) : undefined;
    });
    assertUnused(log, id);
    if (checked.ending || life.ended) return checked.ending ?? interruptionOf(life);
    const { value: edit, phase } = checked;
    if (edit instanceof TurnlogError) throw edit;
    // A schedule may have had its turn while user code ran.
    const { notices, turns } = plan.seq === log.state.seq ? plan : planRewind(log, target.id, caller);
    assertNotRunning(log);
    const schedules = log.state.queue.filter(({ scheduledBy, seq, job }) =>
      job ? job.seq > toSeq : scheduledBy && turns.has(scheduledBy) && seq > toSeq,
    );
    const before: NewEvent[] = [
      ...closedCalls(log.state, "the reply was discarded").map((desc) => ({ desc, turn: undefined })),
      { type: "Rewound", toSeq },
      ...schedules.flatMap((queued) => withdrawal(queued, { reason: "cancelled" }, true)),
      ...dropped(
        log.state.jobs.filter(({ seq }) => seq > toSeq),
        "the reply was discarded",
      ),
      ...notices.filter((desc) => desc.type !== "UserMessage" || (desc.job?.seq ?? 0) <= toSeq),
    ];
    const edited =
      edit &&
      ({ type: "UserMessage", ...edit, messageId: target.id, steered: target.steered, author: user.id } as const);
    conversation.turns.start(id, { trigger: "regenerate", user, digest, body }, { before, phase, message: edited });
    return undefined;
  });
}

/** Takes in a command that is a turn of its own. `work` starts that turn, or says how it ends without starting. */
function admitTurn(
  conversation: Conversation,
  arrival: Omit<Arrival, "kind"> & { id: string },
  asked: unknown,
  work: (life: Lifetime, digest: string) => Promise<TurnEnd | undefined>,
): Promise<Receipt> {
  const { log, inbox } = conversation;
  const { id, user } = arrival;
  return inbox.admit({ ...arrival, kind: "command" }, async (life) => {
    const digest = await digestIfNew(log, id, asked);
    const ending = digest === undefined ? undefined : await work(life, digest);
    log.life.check();
    if (ending) {
      // It ends as the turn of a message does that never left the queue.
      const queued = { type: "MessageQueued", messageId: id, kind: "turn", content: "", user, digest } as const;
      const watch = watches(log.state, conversation.loadedAgent);
      log.append([...watch, queued, ...withdrawal(queued, ending)], id);
      conversation.advance();
    }
    return { turn: id };
  });
}

function assertNotRunning({ state }: Log): void {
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
  /** What came after it from an admin or a background call, and so is given again. */
  notices: Desc<"Diagnostics" | "UserMessage">[];
  /** The turns that are discarded. */
  turns: Set<string | undefined>;
  /** The end of the log that this was read from. */
  seq: number;
}

/** Finds the user's message that `messageId` is or is a reply to, by default the latest, if `caller` may go back to it. */
function planRewind(log: Log, messageId: string | undefined, caller: Caller): Rewind {
  assertNotRunning(log);
  const notices: Rewind["notices"] = [];
  let found = messageId === undefined;
  const turns = new Set<string | undefined>();
  let passesOthers = false;
  let chars = 0;
  for (const commit of visibleCommitsBefore(log, log.state.seq)) {
    for (const event of commit.events) {
      if (event.desc.type === "Diagnostics" && !event.desc.repair && !event.desc.loop) notices.unshift(event.desc);
      if (event.desc.type === "PreConversation" || event.desc.type === "UserMessage") turns.add(event.turn);
      if (event.desc.type === "PreConversation" && event.desc.trigger === "step")
        passesOthers ||= !mayActFor(event.desc.user, caller);
      if (event.desc.type === "PreConversation" && event.turn === messageId && messageId !== undefined) {
        const { trigger, user: author } = event.desc;
        if (trigger === "step" || trigger === "regenerate") {
          if (passesOthers || !mayActFor(author, caller)) throw notTheAuthor();
          const target = {
            role: "user",
            id: messageId,
            content: "",
            seq: event.seq - 1,
            created: event.created,
          } as const;
          return { target, isTurn: true, author, notices, turns, seq: log.state.seq };
        }
      }
      const message = messageOf(event);
      found ||= message?.id === messageId;
      if (!found && event.desc.type === "UserMessage" && event.desc.job) {
        notices.unshift({ ...event.desc, steered: true });
        continue;
      }
      // A person's reply is theirs, as a message is.
      if (message?.role === "assistant" && message.author !== undefined)
        passesOthers ||= !mayActFor({ id: message.author }, caller);
      if (message?.role !== "user" || (caller.isAdmin && !found)) continue;
      const author = authorOf(log, message, caller);
      passesOthers ||= !mayActFor(author, caller);
      if (!found) continue;
      if (passesOthers) throw notTheAuthor();
      return { target: message, author, notices, turns, seq: log.state.seq };
    }
    chars += commit.chars;
    if (!found && chars > MAX_REWIND_CHARS) break;
  }
  if (messageId === undefined) throw new TurnlogError("conflict", "There is no message to answer again.");
  throw new TurnlogError("not_found", "messageId: no such message in the history, or it is too far back.");
}

function mayActFor(author: User | undefined, { user, isAdmin }: Caller): boolean {
  return isAdmin || author?.id === user.id;
}

/** Words run with the rights of whoever wrote them, also when an admin has them answered. */
function runsAs(author: User | undefined, { user }: Caller): User {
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
  // Of an appended message's author only the id is known.
  if (turn === undefined) return { id: author ?? user.id, owner: user.owner };
  // An edit stands before the start of its turn, and a steering message after it.
  const origin = originOf(log, turn);
  return (
    turn === id || (origin?.type === "PreConversation" && origin.trigger === "regenerate" && origin.seq > seq)
      ? origin
      : originOf(log, id)
  )?.user;
}
