// What the earlier runs of a handler have left in the log, read back for its next run.

import type { Desc, EventDesc } from "../events/schema.ts";
import type { ToolCall } from "../events/values.ts";
import type { Log } from "../log/log.ts";
import { eventsAfter } from "../log/read.ts";
import type { CallState } from "../log/state.ts";

/** The event that holds a nested call's result, with its `seq`. */
export type NestedResult = Desc<"PostToolCall"> & { seq: number };

type NamedCall = Pick<ToolCall, "name" | "arguments">;

type Recorded =
  /** `tookMs` is how long the handler took to ask for the call. */
  | { request: Desc<"ToolCallRequested">; seq: number; tookMs: number }
  | { result: NestedResult }
  /** A store write, which is the handler's own or that of other code. */
  | { write: Desc<"StoreChanged">; isOwn: boolean };

export class Recording {
  /** The `seq` of each result that a restart has kept from `onAfterToolCall`, by call. It is complete after `entries`. */
  readonly unseen = new Map<string, number>();
  readonly #log: Log;
  readonly #call: CallState;
  readonly #untilSeq: number;

  constructor(log: Log, call: CallState) {
    this.#log = log;
    this.#call = call;
    this.#untilSeq = log.state.seq;
  }

  /**
   * The handler's requests, their results and all store writes, in the order of the log, with one commit in memory at a
   * time. A result comes after the writes that were made with it.
   */
  *entries(fromSeq?: number): Generator<Recorded> {
    let held: NestedResult | undefined;
    let previousAt: number | undefined;
    let isOwn = false;
    for (const { desc, seq, created } of this.#events(fromSeq)) {
      // A phase's writes follow the event that they were stored with.
      if (desc.type === "StoreChanged") yield { write: desc, isOwn: isOwn && desc.by === undefined && !desc.alone };
      else
        isOwn =
          (desc.type === "ToolCallRequested" || desc.type === "StepRecorded") && desc.parent === this.#call.toolCall.id;
      if (!("parent" in desc) || desc.parent !== this.#call.toolCall.id) continue;
      if (desc.type === "HookRan") this.unseen.delete(desc.toolCallId ?? "");
      if (desc.type === "PostToolCall" || desc.type === "ToolCallRequested") {
        if (held) yield { result: held };
        held = desc.type === "PostToolCall" ? { ...desc, seq } : undefined;
      }
      if (desc.type === "PostToolCall") this.unseen.set(desc.toolCall.id, seq);
      if (desc.type === "ToolCallRequested") {
        // A request is logged only after every earlier result has passed the hook.
        this.unseen.clear();
        yield { request: desc, seq, tookMs: created - (previousAt ?? created) };
      }
      previousAt = created;
    }
    if (held) yield { result: held };
  }

  /** Those of `calls` that no earlier run has made. */
  unrecorded<Call extends { request: NamedCall }>(calls: readonly Call[]): Call[] {
    const keyOf = ({ name, arguments: text }: NamedCall): string => `${name} ${text}`;
    const left = Map.groupBy(calls, ({ request }) => keyOf(request));
    for (const { toolCall } of this.own("ToolCallRequested")) left.delete(keyOf(toolCall));
    return [...left.values()].flat();
  }

  /** The handler's events of one type. */
  own<Type extends "ToolCallRequested" | "StepRecorded">(type: Type): Generator<Desc<Type>, void>;
  *own(type: string): Generator<EventDesc, void> {
    for (const { desc } of this.#events())
      if (desc.type === type && "parent" in desc && desc.parent === this.#call.toolCall.id) yield desc;
  }

  #events(fromSeq = this.#call.nesting?.firstSeq ?? Infinity): ReturnType<typeof eventsAfter> {
    return eventsAfter(this.#log, fromSeq - 1, this.#untilSeq);
  }
}
