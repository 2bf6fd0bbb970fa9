// Messages that a hook or a tool queues for later.

import { describeLimit } from "../../common/amounts.ts";
import { TurnlogError } from "../../common/error.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { describeTime } from "../../common/time.ts";
import { ToolError } from "../definition/tool.ts";
import { withdrawalEvents } from "../ending.ts";
import { epochMs, MessageInput, type MessageLike } from "../events/inputs.ts";
import { parseValue } from "../events/parse.ts";
import { undoneKey } from "../log/journal.ts";
import { scheduledCount } from "../log/state.ts";
import type { Phase, PhaseRuntime } from "../phase/phase.ts";
import type { Inbox } from "./inbox.ts";
import { newMessage, prepareMessage } from "./message.ts";

/** A time that is less than this far back still means now: the model and the tool both take a moment. */
const STILL_NOW_MS = 60_000;

/**
 * `context.schedule` in a tool's handler. A time that is past is most likely from a model that has guessed the date,
 * so the model is told the time, and can try again.
 */
export async function scheduleFromTool(
  runtime: PhaseRuntime,
  message: MessageLike,
  phase: Phase,
): Promise<{ turn: string }> {
  const { at } = parseValue(MessageInput, message);
  const now = Date.now();
  if (at !== undefined && epochMs(at) < now - STILL_NOW_MS)
    throw new ToolError(
      `Nothing was scheduled, because ${describeTime(epochMs(at))} is in the past. It is now ${describeTime(now)}.`,
    );
  return runtime.schedule(message, phase);
}

/** Implements `context.schedule`. `onUserMessage` runs as part of `phase`, and the message is stored with its outcome. */
export async function schedule(
  runtime: PhaseRuntime,
  inbox: Inbox,
  message: MessageLike,
  phase: Phase,
): Promise<{ turn: string }> {
  phase.assertOpen();
  const { scope } = phase;
  if (scope.isArrival)
    throw new TurnlogError(
      "misconfigured",
      "A scheduled message passes onUserMessage too, so call `schedule` from a later hook.",
    );
  runtime.assertAllowed("schedule");
  const sent = newMessage(runtime, parseValue(MessageInput, message), "turn", phase.user);
  // An id names one turn for good, so a message that a regenerated turn schedules again needs another id.
  while (message.id !== undefined && runtime.log.find(undoneKey(sent.id))) sent.id += "+";
  const assertRoom = (): void => {
    const ahead = [...(scope.phases ?? [phase])].flatMap(({ scheduled }) => [...scheduled.values()]);
    const { maxScheduledTurns } = runtime.limits;
    if (scheduledCount(runtime.log.state, Date.now()) + ahead.length >= maxScheduledTurns)
      throw new TurnlogError(
        "rate_limited",
        `The limit is ${describeLimit("maxScheduledTurns", maxScheduledTurns, "scheduled turns")}. No more can be scheduled until someone writes again, or for a day.`,
      );
    inbox.assertRoom(
      sent,
      ahead.map(({ queued }) => ({ held: queued })),
    );
  };
  const life = new Lifetime(scope.life);
  try {
    const prepared = await prepareMessage(runtime, sent, life, { assertRoom, writes: phase.writes });
    phase.assertOpen();
    if (prepared) {
      assertRoom();
      const queued = { ...prepared.queued, scheduledBy: scope.id };
      const withdrawn = prepared.ending ? withdrawalEvents(queued, prepared.ending) : [];
      phase.scheduled.set(sent.id, {
        queued,
        events: [{ desc: queued, turn: sent.id }, ...withdrawn],
      });
    }
    return { turn: sent.id };
  } finally {
    life.end();
  }
}
