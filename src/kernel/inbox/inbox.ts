// The way in for a message, a notice, an answer, a step or a regeneration, and the queue that messages then wait in.

import { TurnlogError } from "../../common/error.ts";
import { weightOf } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { byteLength } from "../../common/text.ts";
import { describeTime } from "../../common/time.ts";
import { Interrupt } from "../ending.ts";
import type { Desc } from "../events/schema.ts";
import { type Payload, payloadChars, payloadOf, type User } from "../events/values.ts";
import { turnKey } from "../log/journal.ts";
import type { NewEvent, PlacedEvent } from "../log/log.ts";
import { isDue } from "../log/messages.ts";
import { pendingOf, type Queued, type State } from "../log/state.ts";
import type { Runtime } from "../phase/phase.ts";

/** What asks to be taken in. */
export interface Arrival {
  /** An answer has none: a cancel closes its call instead. */
  id?: string;
  /** A `command` never stands in the queue. */
  kind: Queued["kind"] | "command";
  at?: number;
  user: User;
  /** Set on steering that has an admin's rights. */
  byAdmin?: boolean;
  /** What it holds in memory while it waits. */
  held: Partial<Payload> &
    Pick<Desc<"MessageQueued">, "body"> &
    Pick<Desc<"ToolCallAnswered">, "comment" | "error" | "params" | "result">;
}

interface Waiting extends Arrival {
  life: Lifetime;
  /** Settles when it is first in its line, or is refused. */
  start: PromiseWithResolvers<void>;
}

/** Takes arrivals in one at a time and in order, and refuses at once what would not fit. A cancel does not pass here. */
export class Inbox {
  readonly #runtime: Runtime;
  #waiting: Waiting[] = [];

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** Runs `work` in its turn. A cancel ends the lifetime that it is given, and it then stores what was cancelled. */
  async admit<T>(arrival: Arrival, work: (life: Lifetime) => Promise<T>): Promise<T> {
    const { log } = this.#runtime;
    const entry = { ...arrival, life: new Lifetime(log.life), start: Promise.withResolvers<void>() };
    // Notices have a line of their own, so that `onUserMessage` can await one.
    const inLine = ({ kind }: Arrival): boolean => (kind === "diagnostics") === (arrival.kind === "diagnostics");
    try {
      const refusal = this.#refusal(arrival, this.#waiting);
      // A repeat needs no room.
      if (refusal && (arrival.id === undefined || !log.find(turnKey(arrival.id)))) throw refusal;
      const isBehind = !refusal && this.#waiting.some(inLine);
      if (!refusal) this.#waiting.push(entry);
      if (isBehind) await entry.start.promise;
      return await work(entry.life);
    } finally {
      this.#waiting = this.#waiting.filter((other) => other !== entry);
      this.#waiting.find(inLine)?.start.resolve();
      entry.life.end();
    }
  }

  get isEmpty(): boolean {
    return this.#waiting.length === 0;
  }

  /** Refuses what came while the agent was loading, and is past its limits. */
  trim(): void {
    const ahead: Waiting[] = [];
    for (const entry of this.#waiting) {
      const refusal = this.#refusal(entry, ahead);
      if (!refusal || (entry.id !== undefined && this.#runtime.log.find(turnKey(entry.id)))) ahead.push(entry);
      else {
        // One that has started does not wait for this, and is checked before it is stored.
        entry.start.promise.catch(() => {});
        entry.start.reject(refusal);
      }
    }
  }

  /** Throws unless the queue can take `message`, after those in `ahead`. */
  assertRoom(message: Arrival, ahead: readonly Pick<Arrival, "held">[] = []): void {
    const refusal = this.#refusal(message, ahead);
    if (refusal) throw refusal;
  }

  /** Cancels the arrivals that `applies` to, and gives their ids. */
  cancel(applies: (arrival: Arrival) => boolean): string[] {
    const cancelled = this.#waiting.filter(
      (entry) => applies(entry) && !(entry.id && this.#runtime.log.find(turnKey(entry.id))),
    );
    for (const { life } of cancelled) life.end(new Interrupt({ reason: "cancelled" }));
    return cancelled.flatMap(({ id }) => id ?? []);
  }

  /** If something that would join the turn of `user` is on its way in: resolves when that is over. */
  joining(user: User | undefined): Promise<void> | undefined {
    const entry = this.#waiting.find((arrival) => !arrival.life.ended && joins(arrival, user));
    return entry && new Promise((resolve) => entry.life.onEnd(resolve));
  }

  #refusal(arrival: Arrival, ahead: readonly Pick<Arrival, "held">[]): TurnlogError | undefined {
    const { log, limits } = this.#runtime;
    const { turn, waiting, queue } = log.state;
    // What gets the queue moving needs no room in it, or notices and schedules could fill it for good.
    const { kind, at } = arrival;
    const moves =
      kind === "command" || (waiting ? closesCalls(log.state, { kind, at }) : !turn && isDue({ kind, at }, Date.now()));
    if (moves && ahead.length === 0) return undefined;
    const others = [...(moves ? [] : queue), ...ahead.map(({ held }) => held)];
    if (others.length - (moves ? 1 : 0) >= limits.maxQueuedMessages)
      return queueFull(`is at maxQueuedMessages (${limits.maxQueuedMessages})`);
    if (others.reduce((sum, held) => sum + bytesOf(held), bytesOf(arrival.held)) > limits.maxQueuedBytes)
      return queueFull(`would be over maxQueuedBytes (${limits.maxQueuedBytes})`);
    return undefined;
  }
}

function queueFull(how: string): TurnlogError {
  return new TurnlogError("queue_full", `The queue ${how}. Send it again later.`);
}

const MESSAGE_BYTES = 16;
const sizes = new WeakMap<object, number>();

export function bytesOf(held: Arrival["held"]): number {
  const { content = "", attachments, meta, comment = "", error = "", params, result = params, body } = held;
  const bytes =
    sizes.get(held) ??
    MESSAGE_BYTES +
      byteLength(content + comment + error) +
      payloadChars({ content: "", attachments, meta }) +
      weightOf(result) +
      weightOf(body);
  sizes.set(held, bytes);
  return bytes;
}

/** Whether a new message closes the calls that wait, as unanswered. */
export function closesCalls(state: State, message: Pick<Queued, "kind" | "at">): boolean {
  return (
    state.waiting !== undefined &&
    isDue(message, Date.now()) &&
    !pendingOf(state).some(({ whileWaiting }) => whileWaiting)
  );
}

/** Whether something queued joins a turn that runs as `user`. Nobody's words may run with rights that are not theirs. */
export function joins(
  { kind, user: sender, byAdmin }: Partial<Pick<Arrival, "kind" | "user" | "byAdmin">>,
  user: User | undefined,
): boolean {
  if (kind !== "steer") return kind === "diagnostics";
  return sender?.id === user?.id && (byAdmin || sender?.admin || user?.admin !== true);
}

/** Moves a message or a notice from the queue into `turn`, where the model reads it. */
export function dequeueEvents(queued: Queued, turn: string): NewEvent[] {
  const { messageId, kind, content, seq, at, job, user } = queued;
  // Any number of turns may stand between a schedule and its start, so its id leads to the start from now on.
  const left: PlacedEvent = {
    desc: { type: "MessageUnqueued", messageId },
    key: at === undefined ? undefined : turnKey(messageId),
  };
  if (kind === "diagnostics") return [left, { type: "Diagnostics", content, aboutSeq: aboutSeqOf(queued) }];
  const steered = messageId === turn ? undefined : true;
  return [
    left,
    ...timeNotice(queued),
    {
      desc: { type: "UserMessage", ...payloadOf(queued), messageId, steered, job, author: job ? undefined : user?.id },
      payloadAt: seq,
    },
  ];
}

/** Where the job or the schedule that a message reports on began, if it reports on one. */
export function aboutSeqOf({ aboutSeq, job }: Partial<Pick<Queued, "aboutSeq" | "job">>): number | undefined {
  return aboutSeq ?? job?.seq;
}

/** A run that starts less than this after its time is not called late. */
const ON_TIME_MS = 60_000;

/** A scheduled message was written at another time, so words such as "yesterday" need today's date beside them. */
function timeNotice({ at, series, dueAt = at, timeZone }: Queued): Desc<"Diagnostics">[] {
  if (at === undefined && series === undefined) return [];
  const now = Date.now();
  const late =
    dueAt !== undefined && now - dueAt >= ON_TIME_MS && ` It is late: it was due ${describeTime(dueAt, timeZone)}.`;
  const content = `It is now ${describeTime(now, timeZone)}. The next message was scheduled earlier.${late || ""}`;
  return [{ type: "Diagnostics", content, scheduled: true }];
}
