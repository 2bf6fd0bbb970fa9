// Every message, notice, answer, step and regeneration enters a conversation here, one at a time.

import { describeLimit } from "../../common/amounts.ts";
import { TurnlogError } from "../../common/error.ts";
import { weightOf } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { byteLength } from "../../common/text.ts";
import { Interrupt } from "../ending.ts";
import type { Desc } from "../events/schema.ts";
import { type Payload, payloadChars, type User } from "../events/values.ts";
import { turnKey } from "../log/journal.ts";
import { isDue } from "../log/messages.ts";
import type { Queued } from "../log/state.ts";
import type { Runtime } from "../runtime.ts";
import { closesCalls, joins } from "./queue.ts";

/** An input that asks to be admitted. */
export interface Arrival {
  /** An answer has no id here. A cancel closes the answer's call instead. */
  id?: string;
  /** A `command` is carried out as soon as it is admitted, and is never queued. */
  kind: Queued["kind"] | "command";
  at?: number;
  user: User;
  /** Set on a steering message that was sent with an admin's rights. */
  byAdmin?: boolean;
  /** What the input holds in memory while it waits. */
  held: Partial<Payload> &
    Pick<Desc<"MessageQueued">, "body"> &
    Pick<Desc<"ToolCallAnswered">, "comment" | "error" | "params" | "result">;
}

interface Waiting extends Arrival {
  life: Lifetime;
  /** Settles when the input is first in its line, or is refused. */
  start: PromiseWithResolvers<void>;
}

/** Admits inputs one at a time and in order, and refuses at once those that would not fit. A cancel skips the inbox. */
export class Inbox {
  readonly #runtime: Runtime;
  #waiting: Waiting[] = [];

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** Runs `work` once the inputs ahead are done. A cancel ends `life`, and `work` then has to store the cancellation. */
  async admit<T>(arrival: Arrival, work: (life: Lifetime) => Promise<T>): Promise<T> {
    const { log } = this.#runtime;
    const entry = { ...arrival, life: new Lifetime(log.life), start: Promise.withResolvers<void>() };
    // Notices have a line of their own, so that `onUserMessage` can await one.
    const inLine = ({ kind }: Arrival): boolean => (kind === "diagnostics") === (arrival.kind === "diagnostics");
    try {
      const refusal = this.#refusal(arrival, this.#waiting);
      // A message that is sent again with the same id needs no room.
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

  /** Refuses the inputs that arrived while the agent was loading, and that are past the agent's own limits. */
  trim(): void {
    const ahead: Waiting[] = [];
    for (const entry of this.#waiting) {
      const refusal = this.#refusal(entry, ahead);
      if (!refusal || (entry.id !== undefined && this.#runtime.log.find(turnKey(entry.id)))) ahead.push(entry);
      else {
        // An input whose work has started no longer awaits `start`. It is checked again before it is stored.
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

  /** Cancels the waiting inputs for which `applies` is true, and returns their ids. */
  cancel(applies: (arrival: Arrival) => boolean): string[] {
    const cancelled = this.#waiting.filter(
      (entry) => applies(entry) && !(entry.id && this.#runtime.log.find(turnKey(entry.id))),
    );
    for (const { life } of cancelled) life.end(new Interrupt({ reason: "cancelled" }));
    return cancelled.flatMap(({ id }) => id ?? []);
  }

  /** If an input that would join the turn of `user` is still being admitted, returns a promise for the end of that. */
  joining(user: User | undefined): Promise<void> | undefined {
    const entry = this.#waiting.find((arrival) => !arrival.life.ended && joins(arrival, user));
    return entry && new Promise((resolve) => entry.life.onEnd(resolve));
  }

  #refusal(arrival: Arrival, ahead: readonly Pick<Arrival, "held">[]): TurnlogError | undefined {
    const { log, limits } = this.#runtime;
    const { turn, waiting, queue } = log.state;
    // An input that gets the queue moving needs no room in it. Otherwise notices and schedules could block it for good.
    const { kind, at } = arrival;
    const moves =
      kind === "command" || (waiting ? closesCalls(log.state, { kind, at }) : !turn && isDue({ kind, at }, Date.now()));
    if (moves && ahead.length === 0) return undefined;
    const others = [...(moves ? [] : queue), ...ahead.map(({ held }) => held)];
    if (others.length - (moves ? 1 : 0) >= limits.maxQueuedMessages)
      return queueFull(describeLimit("maxQueuedMessages", limits.maxQueuedMessages, "messages"));
    if (others.reduce((sum, held) => sum + bytesOf(held), bytesOf(arrival.held)) > limits.maxQueuedBytes)
      return queueFull(describeLimit("maxQueuedBytes", limits.maxQueuedBytes));
    return undefined;
  }
}

function queueFull(limit: string): TurnlogError {
  return new TurnlogError(
    "queue_full",
    `Too much is waiting for a reply: the queue holds ${limit}. Send it again later.`,
  );
}

const MESSAGE_BYTES = 16;
const sizes = new WeakMap<object, number>();

/** Roughly how much memory an input holds. */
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
