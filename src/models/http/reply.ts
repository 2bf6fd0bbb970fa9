import type { Json } from "../../common/json.ts";
import { cutToChars } from "../../common/text.ts";
import type { FinishReason, Usage } from "../../events/values.ts";
import { ModelError } from "../error.ts";
import type { ModelDelta, ReplySink } from "../model.ts";
import { countOf, type Fields, fieldsOf } from "./values.ts";

/** Several times what the largest output limit of any model allows. */
const MAX_REPLY_CHARS = 4 * 1024 * 1024;
export const MAX_CALLS = 1024;
const MAX_MODEL_NAME_CHARS = 200;

export function runaway(): ModelError {
  return new ModelError("provider_unavailable", "The model's reply grew past any sensible size, so it was cut off.");
}

/** How a reply ended, and what the provider wants back with it. */
export interface Ending {
  finishReason: FinishReason;
  data?: Json | undefined;
  quoted?: Json | undefined;
}

/** Reads one API's chunks into a `Reply`. */
export interface ChunkReader {
  /** Takes one chunk, or the whole body of an answer that was not streamed. Throws `StreamError` for an error. */
  read(chunk: Fields): void;
  /** The provider has said that the reply ended, so an empty one is the model's own choice. */
  readonly finished: boolean;
  end(): Ending;
}

/** What has been read of one reply, in terms that belong to neither API. */
export class Reply {
  /** Deltas that the sink has yet to get. */
  readonly pending: ModelDelta[] = [];
  /** `finished`: the reply is whole, though usage or an error may follow. `closed`: nothing follows. */
  state: "open" | "finished" | "closed" = "open";
  /** Characters so far, opaque ones included. Only growth here counts as progress. */
  size = 0;
  /** The model has begun to write. */
  started = false;
  callCount = 0;
  /** The model that answers, which a router chooses. */
  model: string;
  usage: Usage | undefined;
  readonly #sink: ReplySink;

  constructor(model: string, sink: ReplySink) {
    this.model = model;
    this.#sink = sink;
  }

  add(delta: ModelDelta): void {
    if (!delta.content && delta.kind !== "toolCall") return;
    this.grow(delta.content.length || 1);
    this.started = true;
    this.pending.push(delta);
  }

  /** Counts what is kept but not streamed. */
  grow(chars: number): void {
    this.size += chars;
    if (this.size > MAX_REPLY_CHARS) throw runaway();
  }

  /** The index of a new call. */
  nextCall(): number {
    if (this.callCount === MAX_CALLS) throw runaway();
    return this.callCount++;
  }

  /** Takes a usage report in either API's spelling. Reports are totals, and one of all zeros says nothing. */
  report(value: Json | undefined): void {
    const report = fieldsOf(value);
    const inputTokens = countOf(report.prompt_tokens ?? report.input_tokens) || (this.usage?.inputTokens ?? 0);
    const stated = countOf(report.completion_tokens ?? report.output_tokens);
    // Some providers count reasoning in the total only.
    const outputTokens = Math.max(stated, inputTokens && countOf(report.total_tokens) - inputTokens);
    if (outputTokens === 0 && (inputTokens === 0 || this.usage)) return;

    const input = fieldsOf(report.prompt_tokens_details ?? report.input_tokens_details);
    const output = fieldsOf(report.completion_tokens_details ?? report.output_tokens_details);
    const cached = countOf(input.cached_tokens ?? report.prompt_cache_hit_tokens ?? report.cached_tokens);
    const reasoning = countOf(output.reasoning_tokens ?? report.reasoning_tokens) || (stated && outputTokens - stated);
    this.usage = {
      ...this.usage,
      inputTokens,
      outputTokens,
      ...(cached > 0 && { cachedInputTokens: Math.min(cached, inputTokens) }),
      ...(reasoning > 0 && { reasoningTokens: Math.min(reasoning, outputTokens) }),
      model: cutToChars(this.model, MAX_MODEL_NAME_CHARS),
    };
    this.#sink.usage(this.usage);
  }
}
