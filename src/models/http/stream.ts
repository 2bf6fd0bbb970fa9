import { createParser, type EventSourceMessage } from "eventsource-parser";
import type { Json } from "../../common/json.ts";
import { cutToChars } from "../../common/text.ts";
import type { Usage } from "../../events/values.ts";
import { type ByteReader, byteReader } from "../bytes.ts";
import { countOf, type Fields, fieldsOf, itemsOf, textOf } from "../fields.ts";
import { type ModelDelta, ModelError, type ReplyEnd, type ReplySink } from "../model.ts";
import { Sources } from "../sources.ts";

/** Several times what the largest output limit of any model allows. */
const MAX_REPLY_CHARS = 4 * 1024 * 1024;
export const MAX_CALLS = 1024;
const MAX_MODEL_NAME_CHARS = 200;

export function runaway(): ModelError {
  return new ModelError("provider_unavailable", "The model's reply grew past any sensible size, so it was cut off.");
}

/** How a reply ended, and what the provider wants back with it. */
export interface StreamEnd extends Pick<ReplyEnd, "finishReason" | "parts" | "providerCalls"> {
  data?: Json | undefined;
  quoted?: Json | undefined;
}

/** Reads one API's chunks into a `ReplyStream`. */
export interface ChunkReader {
  /** Takes one chunk, or the whole body of an answer that was not streamed. Throws `StreamError` for an error. */
  read(chunk: Fields): void;
  /** The provider has said that the reply ended, so an empty one is the model's own choice. */
  readonly finished: boolean;
  end(): StreamEnd;
}

/** What has been read of one reply, in terms that belong to neither API. */
export class ReplyStream {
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
  readonly sources: Sources = new Sources();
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

  /** Takes a list of annotations in either API's spelling, or of bare addresses. */
  cite(list: Json | undefined): void {
    for (const item of itemsOf(list)) {
      const { url, title, filename, file_id } = fieldsOf(fieldsOf(item).url_citation ?? item);
      this.sources.add({ url: textOf(url ?? item), title: textOf(title ?? filename), id: textOf(file_id) });
    }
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
    const written = countOf(input.cache_write_tokens ?? report.cache_creation_input_tokens);
    const cost = costIn(report);
    const reasoning = countOf(output.reasoning_tokens ?? report.reasoning_tokens) || (stated && outputTokens - stated);
    this.usage = {
      ...this.usage,
      inputTokens,
      outputTokens,
      ...(cached > 0 && { cachedInputTokens: Math.min(cached, inputTokens) }),
      ...(written > 0 && { cacheWriteTokens: Math.min(written, inputTokens) }),
      ...(cost !== undefined && { cost }),
      ...(reasoning > 0 && { reasoningTokens: Math.min(reasoning, outputTokens) }),
      model: cutToChars(this.model, MAX_MODEL_NAME_CHARS),
    };
    this.#sink.usage(this.usage);
  }
}

const XAI_TICKS_PER_DOLLAR = 1e10;

/** The dollars in OpenRouter's, Perplexity's or xAI's report. */
function costIn({ cost, cost_in_usd_ticks: ticks, is_byok, cost_details }: Fields): number | undefined {
  const stated = typeof ticks === "number" ? ticks / XAI_TICKS_PER_DOLLAR : (fieldsOf(cost).total_cost ?? cost);
  if (typeof stated !== "number") return undefined;
  // With the user's own key for the provider behind it, OpenRouter's figure is only its fee.
  return countOf(stated) + (is_byok ? countOf(fieldsOf(cost_details).upstream_inference_cost) : 0);
}

const READ_BYTES = 32 * 1024;
const STREAMING = { stream: true };

/** A response's body, read as text. It never rejects: a broken connection ends it, and is kept in `failure`. */
export class BodyText {
  failure: unknown;
  readonly #decoder = new TextDecoder();
  readonly #reader: ByteReader;

  constructor(response: Response) {
    this.#reader = byteReader(response.body ?? new Blob([]).stream(), READ_BYTES);
  }

  /** The next piece, or nothing at the end. */
  async next(): Promise<string | undefined> {
    try {
      const result = await this.#reader.read();
      return result.done ? undefined : this.#decoder.decode(result.value, STREAMING);
    } catch (error) {
      this.failure = error;
      return undefined;
    }
  }

  /** The start of the body: all of it, or a little over `maxChars`. */
  async start(maxChars: number): Promise<string> {
    let text = "";
    while (text.length < maxChars) {
      const piece = await this.next();
      if (piece === undefined) break;
      text += piece;
    }
    return text;
  }

  /** Closes the connection, and ends a `next` that is waiting. */
  cancel(): void {
    this.#reader.cancel();
  }
}

const MAX_FRAME_CHARS = 8 * 1024 * 1024;

/** Splits a body into server-sent events. */
export class Frames {
  /** The whole body, for as long as it has held no event: a 200 may be plain JSON or a web page. */
  unframed: string | undefined = "";
  #ready: EventSourceMessage[] = [];
  #partialLine = "";
  #charsSinceEvent = 0;
  readonly #parser = createParser({
    onEvent: (event) => this.#ready.push(event),
    onError: ({ field, value }) => {
      if (field === "error" && value) this.#ready.push({ event: "error", data: value });
    },
  });

  /** The events that `text` completes. */
  feed(text: string): EventSourceMessage[] {
    // The parser forgets a field that it does not know, such as `error:`, unless it gets the line whole.
    const end = text.lastIndexOf("\n") + 1 || text.lastIndexOf("\r") + 1;
    if (end > 0) {
      this.#parser.feed(this.#partialLine + text.slice(0, end));
      this.#partialLine = "";
    }
    this.#partialLine += text.slice(end);

    const ready = this.#ready;
    if (ready.length > 0) {
      this.#ready = [];
      this.#charsSinceEvent = 0;
      this.unframed = undefined;
      return ready;
    }
    if (this.unframed !== undefined) this.unframed += text;
    this.#charsSinceEvent += text.length;
    if (this.#charsSinceEvent > MAX_FRAME_CHARS) throw runaway();
    return [];
  }

  /** The last event, where the body ends without the blank line after it. */
  end(): EventSourceMessage[] {
    return this.feed("\n\n");
  }
}
