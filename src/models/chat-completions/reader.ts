import type { Json } from "../../common/json.ts";
import type { FinishReason } from "../../kernel/events/values.ts";
import { type Fields, fieldsOf, itemsOf, objectsOf, textOf } from "../fields.ts";
import { type ChunkReader, readSources, readUsage, type StreamEnd } from "../http/chunks.ts";
import { StreamError } from "../http/errors.ts";
import type { ModelRequest } from "../model.ts";
import { FILTERED, type ReplyStream } from "../reply-stream.ts";
import { CallReader, callsInText } from "./calls.ts";
import { ReasoningReader, THINKING_PARTS } from "./reasoning.ts";

// The values that servers send as `finish_reason`.
const FINISHED = /^(?:|stop|end_turn|eos|eos_token|stop_sequence|tool_calls|tool_use|function_call)$/;
const LENGTH_LIMIT = /length|max_tokens|context_window/;
const FAILED = /error|abort|insufficient_system_resource|malformed/;
const NOT_JSON = /^\s*[^\s[{]/;

/** Reads Chat Completions chunks. */
export class ChatReader implements ChunkReader {
  readonly #reply: ReplyStream;
  readonly #request: ModelRequest;
  readonly #calls: CallReader;
  readonly #reasoning: ReasoningReader;
  #reason = "";
  /** Text that is buffered because it may be a required tool call that the model is writing as JSON. */
  #held: string | undefined;
  #isFiltered = false;

  constructor(reply: ReplyStream, request: ModelRequest) {
    this.#reply = reply;
    this.#request = request;
    this.#calls = new CallReader(reply);
    this.#reasoning = new ReasoningReader(reply);
    const { toolChoice } = request.settings;
    if (request.tools.length > 0 && (toolChoice === "required" || typeof toolChoice === "object")) this.#held = "";
  }

  get finished(): boolean {
    return this.#reason !== "";
  }

  read(chunk: Fields): void {
    const reply = this.#reply;
    const { chars } = reply;
    const choice = fieldsOf(itemsOf(chunk.choices)[0]);
    if (chunk.model) reply.model = textOf(chunk.model);
    const usage = chunk.usage ?? choice.usage ?? fieldsOf(chunk.x_groq).usage;
    if (usage) readUsage(usage, reply);
    if (chunk.error || choice.error) throw new StreamError(chunk.error ? chunk : choice);
    if (chunk.object === "error" || itemsOf(chunk.errors).length > 0) throw new StreamError(chunk);

    readSources(chunk.citations, reply);
    readSources(chunk.search_results, reply);
    if (choice.delta) this.#readDelta(fieldsOf(choice.delta));
    else if (choice.message && !reply.started) this.#readDelta(numberCalls(fieldsOf(choice.message)));
    // Workers AI's native format has no `choices`.
    else if (!chunk.choices) this.#readDelta({ content: chunk.response ?? null, tool_calls: chunk.tool_calls ?? null });

    const reason = textOf(choice.finish_reason).toLowerCase();
    // OpenRouter does not recognize every filter's name, but passes on the upstream provider's reason.
    const upstream = textOf(choice.native_finish_reason);
    if (reason || upstream) this.#isFiltered ||= FILTERED.test(reason) || FILTERED.test(upstream);
    // A later `stop` must not hide why the reply really ended.
    if (reason && (FINISHED.test(this.#reason) || FAILED.test(reason))) this.#reason = reason;
    // Usage marks the end only in a chunk with no content, because some providers send a running total in every chunk.
    if (reply.chars !== chars && !reason) reply.state = "open";
    else if (reason || (usage && reply.usage?.outputTokens)) reply.state = "finished";
  }

  end(): StreamEnd {
    const overflowed = this.#reason.includes("context_window") && !this.#reply.started;
    if (!this.#isFiltered && (overflowed || FAILED.test(this.#reason)))
      throw new StreamError(`The reply ended with ${this.#reason}`);
    const written = this.#held && this.#reply.callCount === 0 ? callsInText(this.#held, this.#request) : [];
    for (const call of written) this.#calls.read(call);
    if (written.length === 0) this.#flushHeldText();

    const { data, quoted } = this.#reasoning.state();
    const extras = this.#calls.extras();
    if (extras) data.calls = extras;
    return { finishReason: this.#finishReason(), data: Object.keys(data).length > 0 ? data : undefined, quoted };
  }

  #readDelta(delta: Fields): void {
    this.#reasoning.read(delta);
    readSources(delta.annotations, this.#reply);
    if (Array.isArray(delta.content)) for (const part of delta.content) this.#readPart(part);
    else this.#addText(textOf(delta.content));
    // A refusal that the model writes as text is treated as an ordinary reply.
    this.#addText(textOf(delta.refusal));
    for (const fragment of objectsOf(delta.tool_calls)) this.#calls.read(fragment);
  }

  #readPart(part: Json): void {
    const { thinking } = fieldsOf(part);
    if (!thinking) this.#addText(partText(part));
    else this.#reasoning.add(textOf(thinking) || itemsOf(thinking).map(partText).join(""), THINKING_PARTS);
  }

  #addText(content: string): void {
    if (!content) return;
    if (this.#held === undefined) {
      this.#reply.add({ kind: "text", content });
      return;
    }
    this.#held += content;
    this.#reply.started = true;
    this.#reply.grow(content.length);
    if (NOT_JSON.test(this.#held)) this.#flushHeldText();
  }

  #flushHeldText(): void {
    const content = this.#held;
    this.#held = undefined;
    if (content) this.#addText(content);
  }

  /**
   * Whether the reply has calls is decided by counting them, since providers send `stop` with calls and `tool_calls`
   * without.
   */
  #finishReason(): FinishReason {
    if (this.#isFiltered) return "content_filter";
    if (LENGTH_LIMIT.test(this.#reason)) return "length";
    if (this.#reply.callCount === 0) return FINISHED.test(this.#reason) ? "stop" : "other";
    // A call that hit the token limit may be reported as complete, with its arguments truncated or empty.
    const limit = this.#request.settings.maxOutputTokens;
    return limit !== undefined && this.#reply.usage?.outputTokens === limit ? "length" : "tool_calls";
  }
}

function partText(part: Json): string {
  return textOf(part) || textOf(fieldsOf(part).text);
}

/** Gives each call an index. In a message that was not streamed, every entry is a separate call. */
function numberCalls(message: Fields): Fields {
  return { ...message, tool_calls: objectsOf(message.tool_calls).map((call, index) => ({ ...call, index })) };
}
