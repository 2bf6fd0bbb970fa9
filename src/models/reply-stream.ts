import { MAX_CALLS, MAX_REPLY_CHARS } from "../common/limits.ts";
import { cutToChars } from "../common/text.ts";
import { addSources, type Source, type Usage } from "../kernel/events/values.ts";
import { deliver, type ModelDelta, ModelError, type ReplyEnd, type ReplySink } from "./model.ts";

const MAX_MODEL_NAME_CHARS = 200;

/**
 * How long to wait for a stream to close after its last event. A connection can be reused only if its body was read to
 * the end.
 */
export const CLOSE_TIMEOUT_MS = 100;
export const CUT_OFF = "The model's reply was cut off. Try again.";

/** Matches the finish reasons that providers give when a content filter withholds a reply or cuts it off. */
export const FILTERED =
  /filter|safety|refusal|sensitive|recitation|prohibited|blocklist|spii|guardrail|armor|^language$/i;

/** The error for a reply that exceeds a size limit, such as one that never ends. */
export function runaway(): ModelError {
  return new ModelError("provider_unavailable", "The model's reply grew past any sensible size, so it was cut off.");
}

/**
 * The state of one streaming reply, independent of any API. Each API's reader writes to it, and it limits their size.
 */
export class ReplyStream {
  /** `finished`: the reply is complete, but usage or an error may still follow. `closed`: nothing more follows. */
  state: "open" | "finished" | "closed" = "open";
  /** The characters received so far, including opaque data. The timeout is reset only when this number grows. */
  chars = 0;
  /** Whether the model has begun to write. */
  started = false;
  callCount = 0;
  /** The model that is answering. Behind a router, it can differ from the one that was requested. */
  model: string;
  usage: Usage | undefined;
  #sources: Source[] = [];
  /** Deltas that the sink has not received yet. Readers are synchronous, so they cannot await the sink. */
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

  /** Sends the pending deltas to the sink. Returns a promise only if the sink returned one. */
  flush(): Promise<void> | undefined {
    return deliver(this.#pending, this.#sink);
  }

  /** Counts characters towards the size limit. Readers call it for data that they keep but do not stream. */
  grow(chars: number): void {
    this.chars += chars;
    if (this.chars > MAX_REPLY_CHARS) throw runaway();
  }

  /** Returns the index for a new tool call. */
  nextCall(): number {
    if (this.callCount === MAX_CALLS) throw runaway();
    return this.callCount++;
  }

  cite(sources: Source[]): void {
    this.#sources = addSources(this.#sources, sources);
  }

  /** The `sources` field for a `ReplyEnd`. It is left out if nothing was cited. */
  get cited(): Pick<ReplyEnd, "sources"> {
    return this.#sources.length > 0 ? { sources: this.#sources } : {};
  }

  report(usage: Usage): void {
    this.usage = { ...usage, model: cutToChars(this.model, MAX_MODEL_NAME_CHARS) };
    this.#sink.usage(this.usage);
  }
}
