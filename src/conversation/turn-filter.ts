import { TurnlogError } from "../common/error.ts";
import { isStopping } from "../events/event.ts";
import type { AgentEvent } from "../events/schema.ts";
import { eventsAfter, turnKey } from "./format.ts";
import type { Log } from "./log.ts";

/** Picks out one turn's events. A steering message that joins another turn stands for that turn from then on. */
export class TurnFilter {
  /** The turn has no event up to here. */
  readonly afterSeq: number;
  ended = false;
  #id: string;

  /** `seenSeq` is how far the reader already is. */
  constructor(log: Log, id: string, seenSeq: number) {
    const seq = log.find(turnKey(id));
    if (seq === undefined) throw new TurnlogError("not_found", "turn: this conversation has no turn with that id.");
    this.afterSeq = seq - 1;
    this.#id = id;
    for (const event of eventsAfter(log.journal, this.afterSeq, seenSeq)) {
      if (this.accepts(event) && this.ended) break;
    }
  }

  /** Must see every later event, in order. */
  accepts(event: AgentEvent): boolean {
    const { desc, turn } = event;
    if (this.ended) return false;
    if ((desc.type === "MessageQueued" || desc.type === "MessageUnqueued") && desc.messageId === this.#id) {
      if (desc.type === "MessageUnqueued") this.#id = turn ?? this.#id;
      else if (desc.kind === "diagnostics") this.ended = true;
      return true;
    }
    if (turn !== this.#id) return false;
    this.ended = isStopping(event);
    return true;
  }
}
