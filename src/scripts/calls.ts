// The nested calls of one script. A script that is dropped while it waits for a slow tool runs again within the same
// handler, so this remembers the calls across those runs: where each result is in the log, and in which order they came.

import { type Json, weightOf } from "../common/json.ts";
import type { HandlerInternals } from "../kernel/calls/internals.ts";
import type { NestedResult } from "../kernel/calls/recording.ts";
import type { Desc, StoredEvent } from "../kernel/events/schema.ts";
import { readCommit } from "../kernel/log/format.ts";

/** Results that wait for the script to take them stay in memory up to this size. The rest are read from the log. */
const MAX_HELD_BYTES = 1024 * 1024;

export interface ScriptCall {
  name: string;
  /** The `seq` of the call's result, once there is one. */
  seq?: number;
  held?: { result: NestedResult; bytes: number };
  /** Why the kernel gave no result. */
  refusal?: unknown;
}

export class ScriptCalls {
  /** In the order in which the script asked for them. */
  readonly all: ScriptCall[] = [];
  /** In the order in which they ended. */
  readonly #ended: ScriptCall[] = [];
  readonly #internals: HandlerInternals;
  readonly #onEnd: () => void;
  /** Resolves each promise that the current run is waiting for. */
  #waiting = new Map<ScriptCall, () => void>();
  /** How many of `#ended` the current run has had resolved, and how many of their results it has taken. */
  #settled = 0;
  #taken = 0;
  #wake = (): void => {};
  #heldBytes = 0;
  /** The commit that was read last, because neighbouring results share one. */
  #commit: StoredEvent[] = [];

  constructor(internals: HandlerInternals, onEnd: () => void) {
    this.#internals = internals;
    this.#onEnd = onEnd;
  }

  /** Resolves when the call has ended, and in every run in the same order. Only the first run starts the call. */
  call(name: string, params: Json, index: number): Promise<ScriptCall> {
    const call = this.all[index] ?? this.#start(name, params);
    const { promise, resolve } = Promise.withResolvers<ScriptCall>();
    this.#waiting.set(call, () => resolve(call));
    queueMicrotask(() => this.#settleInOrder());
    return promise;
  }

  /** The result of a call that has ended. */
  take(call: ScriptCall): Desc<"PostToolCall"> {
    const { held, seq } = call;
    this.#taken++;
    if (seq === undefined) throw call.refusal;
    call.held = undefined;
    this.#heldBytes -= held?.bytes ?? 0;
    return held?.result ?? this.#read(seq);
  }

  /** Forgets a run that was dropped. Resolves when a run from the top would get further than that one did. */
  rewind(): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#wake = resolve;
    if (this.#ended.length > this.#taken) resolve();
    this.#waiting = new Map();
    this.#commit = [];
    this.#settled = this.#taken = 0;
    return promise;
  }

  #read(seq: number): Desc<"PostToolCall"> {
    const find = (): StoredEvent | undefined => this.#commit[seq - (this.#commit[0]?.seq ?? 0)];
    if (!find()) this.#commit = readCommit(this.#internals.runtime.log, seq)?.events ?? [];
    const desc = find()?.desc;
    if (desc?.type !== "PostToolCall") throw new Error(`Event ${seq} is not the result of a call.`);
    return desc;
  }

  #start(name: string, params: Json): ScriptCall {
    const call: ScriptCall = { name };
    const end = (outcome: Partial<ScriptCall>): void => {
      this.#ended.push(Object.assign(call, outcome));
      this.#onEnd();
      this.#wake();
      this.#settleInOrder();
    };
    this.all.push(call);
    this.#internals.callLogged(name, Object(params)).then(
      (result) => end({ seq: result.seq, held: this.#hold(result) }),
      (refusal: unknown) => end({ refusal }),
    );
    return call;
  }

  #hold(result: NestedResult): ScriptCall["held"] {
    const bytes = weightOf(result);
    if (this.#heldBytes + bytes > MAX_HELD_BYTES) return undefined;
    this.#heldBytes += bytes;
    return { result, bytes };
  }

  #settleInOrder(): void {
    for (let next = this.#ended[this.#settled]; next && this.#waiting.has(next); next = this.#ended[++this.#settled]) {
      this.#waiting.get(next)?.();
      this.#waiting.delete(next);
    }
  }
}
