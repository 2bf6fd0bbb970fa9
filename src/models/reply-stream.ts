import { MAX_CALLS, MAX_REPLY_CHARS } from "../common/limits.ts";
import { cutToChars } from "../common/text.ts";
import { addSources, type Source, type Usage } from "../kernel/events/values.ts";
import { deliver, type ModelDelta, ModelError, type ReplyEnd, type ReplySink } from "./model.ts";

const MAX_MODEL_NAME_CHARS = 200;

/** The wait for a stream's end after its last event. A body read to its end leaves the connection fit for reuse. */
export const CLOSE_TIMEOUT_MS = 100;
export const CUT_OFF = "The model's reply was cut off. Try again.";

/** The finish reasons, in any provider's spelling, with which a filter withholds a reply or cuts it off. */
export const FILTERED =
  /filter|safety|refusal|sensitive|recitation|prohibited|blocklist|spii|guardrail|armor|^language$/i;

export function runaway(): ModelError {
  return new ModelError("provider_unavailable", "The model's reply grew past any sensible size, so it was cut off.");
}

/** What has been read of one reply, in terms that belong to no API. Readers write to it, and it bounds what they keep. */
export class ReplyStream {
  /** `finished`: the reply is whole, though usage or an error may follow. `closed`: nothing follows. */
  state: "open" | "finished" | "closed" = "open";
  /** Characters so far, opaque ones included. Only growth here counts as progress. */
  chars = 0;
  /** The model has begun to write. */
  started = false;
  callCount = 0;
  /** The model that answers, which a router chooses. */
  model: string;
  usage: Usage | undefined;
  #sources: Source[] = [];
  /** Deltas that the sink has yet to get. Readers cannot wait for it. */
  readonly #pending: ModelDelta[] = [];
  readonly #sink: ReplySink;

  constructor(model: string, sink: ReplySink) {
    this.model = model;
    this.#sink = sink;
  }

  add(delta: ModelDelta): void {
    if (!delta.content && delta.kind !== "toolCall") return;
    this.grow(delta.content.length || 1);
    this.started = true;
    this.#pending.push(delta);
  }

  /** Gives the sink what has been added. There is a promise only if the sink made one. */
  flush(): Promise<void> | undefined {
    return deliver(this.#pending, this.#sink);
  }

  /** Counts what is kept but not streamed. */
  grow(chars: number): void {
    this.chars += chars;
    if (this.chars > MAX_REPLY_CHARS) throw runaway();
  }

  /** The index of a new call. */
  nextCall(): number {
    if (this.callCount === MAX_CALLS) throw runaway();
    return this.callCount++;
  }

  cite(sources: Source[]): void {
    this.#sources = addSources(this.#sources, sources);
  }

  /** The field for a `ReplyEnd`, which has none if nothing was cited. */
  get cited(): Pick<ReplyEnd, "sources"> {
    return this.#sources.length > 0 ? { sources: this.#sources } : {};
  }

  report(usage: Usage): void {
    this.usage = { ...usage, model: cutToChars(this.model, MAX_MODEL_NAME_CHARS) };
    this.#sink.usage(this.usage);
  }
}
