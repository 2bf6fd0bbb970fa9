import type { Json } from "../../common/json.ts";
import type { FinishReason, ProviderState } from "../../events/values.ts";
import { countOf, type Fields, fieldsOf, itemsOf, textOf } from "../fields.ts";
import { StreamError } from "../http/errors.ts";
import type { ChunkReader, ReplyStream, StreamEnd } from "../http/stream.ts";
import type { ModelRequest } from "../model.ts";
import { CallReader, callsInText } from "./calls.ts";

const FINISHED = /^(?:|stop|end_turn|eos|eos_token|stop_sequence|tool_calls|tool_use|function_call)$/;
const OUT_OF_ROOM = /length|max_tokens|context_window/;
const FILTERED = /filter|safety|refusal|sensitive|recitation|prohibited/;
const FAILED = /error|abort|insufficient_system_resource|malformed/;

/** Reads Chat Completions chunks. */
export class ChatReader implements ChunkReader {
  readonly #reply: ReplyStream;
  readonly #request: ModelRequest;
  readonly #calls: CallReader;
  readonly #reasoning: ReasoningReader;
  #reason = "";
  /** Text that is held back while it may be a forced call written out as JSON. */
  #held: string | undefined;
  #refused = false;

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
    const { size } = reply;
    const choice = fieldsOf(itemsOf(chunk.choices)[0]);
    if (chunk.model) reply.model = textOf(chunk.model);
    const usage = chunk.usage ?? choice.usage ?? fieldsOf(chunk.x_groq).usage;
    if (usage) reply.report(usage);
    if (chunk.error || choice.error) throw new StreamError(chunk.error ? chunk : choice);
    if (chunk.object === "error" || itemsOf(chunk.errors).length > 0) throw new StreamError(chunk);

    reply.cite(chunk.citations);
    reply.cite(chunk.search_results);
    if (choice.delta) this.#readDelta(fieldsOf(choice.delta));
    else if (choice.message && !reply.started) this.#readDelta(numberCalls(fieldsOf(choice.message)));
    else if (!chunk.choices) this.#readDelta({ content: chunk.response ?? null, tool_calls: chunk.tool_calls ?? null });

    const reason = textOf(choice.finish_reason).toLowerCase();
    // A later `stop` must not hide why the reply really ended.
    if (reason && (FINISHED.test(this.#reason) || FAILED.test(reason))) this.#reason = reason;
    // Usage marks the end only where it comes alone: some providers send a running total with every piece.
    if (reply.size !== size && !reason) reply.state = "open";
    else if (reason || (usage && reply.usage?.outputTokens)) reply.state = "finished";
  }

  end(): StreamEnd {
    const overflowed = this.#reason.includes("context_window") && !this.#reply.started;
    if (overflowed || FAILED.test(this.#reason)) throw new StreamError(`The reply ended with ${this.#reason}`);
    const written = this.#held && this.#reply.callCount === 0 ? callsInText(this.#held, this.#request) : [];
    for (const call of written) this.#calls.read(call);
    if (written.length === 0) this.#release();

    const { data, quoted } = this.#reasoning.state();
    const extras = this.#calls.extras();
    if (extras) data.calls = extras;
    return { finishReason: this.#finishReason(), data: Object.keys(data).length > 0 ? data : undefined, quoted };
  }

  #readDelta(delta: Fields): void {
    this.#reasoning.read(delta);
    this.#reply.cite(delta.annotations);
    if (Array.isArray(delta.content)) for (const part of delta.content) this.#readPart(part);
    else this.#addText(textOf(delta.content));
    if (delta.refusal) {
      this.#refused = true;
      this.#addText(textOf(delta.refusal));
    }
    for (const fragment of itemsOf(delta.tool_calls)) this.#calls.read(fieldsOf(fragment));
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
    if (/^\s*[^\s[{]/.test(this.#held)) this.#release();
  }

  #release(): void {
    const content = this.#held;
    this.#held = undefined;
    if (content) this.#addText(content);
  }

  /** Calls are judged by being there: providers say `stop` with them and `tool_calls` without. */
  #finishReason(): FinishReason {
    if (OUT_OF_ROOM.test(this.#reason)) return "length";
    if (this.#refused || FILTERED.test(this.#reason)) return "content_filter";
    if (this.#reply.callCount === 0) return FINISHED.test(this.#reason) ? "stop" : "other";
    // A call that ran into the token limit may be reported as whole, with its arguments cut or emptied.
    const limit = this.#request.settings.maxOutputTokens;
    return limit !== undefined && this.#reply.usage?.outputTokens === limit ? "length" : "tool_calls";
  }
}

function partText(part: Json): string {
  return textOf(part) || textOf(fieldsOf(part).text);
}

/** In a message that came whole, every entry is a call of its own. */
function numberCalls(message: Fields): Fields {
  return { ...message, tool_calls: itemsOf(message.tool_calls).map((call, index) => ({ ...fieldsOf(call), index })) };
}

const TEXT_FIELDS = ["reasoning_content", "reasoning"] as const;
/** Stands in for a field's name where the reasoning came as parts of `content`, as Mistral's does. */
export const THINKING_PARTS = "thinking";
const DETAIL_TEXTS = ["text", "summary"] as const;
type Detail = Record<string, Json>;

/** Streams a reply's reasoning, and keeps what has to go back with it. */
class ReasoningReader {
  readonly #reply: ReplyStream;
  readonly #details: Detail[] = [];
  #text = "";
  #field: string | undefined;
  #extra: Json | undefined;

  constructor(reply: ReplyStream) {
    this.#reply = reply;
  }

  read(delta: Fields): void {
    // Where the same text comes in several fields, the first counts.
    const field = TEXT_FIELDS.find((name) => textOf(delta[name]));
    let content = field ? textOf(delta[field]) : "";
    if (delta.reasoning_details) {
      const fragments = itemsOf(delta.reasoning_details).map(fieldsOf);
      for (const fragment of fragments) this.#addDetail(fragment);
      content ||= fragments.map(clearText).join("");
    }
    if (delta.extra_content) this.#extra = delta.extra_content;
    this.add(content, field);
  }

  add(content: string, field: string | undefined): void {
    if (!content) return;
    this.#field ??= field;
    this.#text += content;
    this.#reply.add({ kind: "reasoning", content });
  }

  /** Details that repeat the reasoning go in `quoted`, and a null in `data.details` keeps the place of each. */
  state(): { data: Record<string, Json>; quoted: Json | undefined } {
    const data: Record<string, Json> = {};
    if (this.#field) data.field = this.#field;
    if (this.#extra) data.extra = this.#extra;
    if (this.#details.length > 0) data.details = this.#details.map((detail) => (clearText(detail) ? null : detail));
    const clear = this.#details.filter(clearText);
    // Where they add up to the reasoning, each keeps only the length of its share.
    const quoted = clear.map(clearText).join("") === this.#text ? clear.map(withoutText) : clear;
    return { data, quoted: quoted.length > 0 ? quoted : undefined };
  }

  /** A block of text comes in fragments with its signature last, and is valid only when joined. */
  #addDetail(fragment: Fields): void {
    const last = this.#details.at(-1);
    const continues =
      last &&
      last.type === fragment.type &&
      (fragment.index ?? last.index) === last.index &&
      !fragment.data &&
      !(last.signature && clearText(last) && clearText(fragment));
    if (!continues) {
      this.#reply.grow(JSON.stringify(fragment).length);
      this.#details.push({ ...fragment });
      return;
    }
    for (const [key, value] of Object.entries(fragment)) {
      if (!value) continue;
      if (key === "text" || key === "summary") last[key] = textOf(last[key]) + textOf(value);
      else last[key] = value;
    }
    this.#reply.grow(clearText(fragment).length);
  }
}

/** The fields that return a message's reasoning to the model that made it, under the names that it used. */
export function reasoningFields(state: ProviderState, reasoning: string | undefined): object {
  const data = fieldsOf(state.data);
  const field = TEXT_FIELDS.find((name) => name === data.field);
  const quoted = withTexts(itemsOf(state.quoted).map(fieldsOf), reasoning ?? "");
  const details = itemsOf(data.details).flatMap((detail) => detail ?? quoted.shift() ?? []);
  return {
    ...(field && reasoning && { [field]: reasoning }),
    reasoning_details: details.length > 0 ? details : undefined,
    extra_content: data.extra,
  };
}

function withoutText(detail: Fields): Fields {
  const key = DETAIL_TEXTS.find((name) => detail[name]) ?? "text";
  return { ...detail, [key]: clearText(detail).length };
}

/** Undoes `withoutText`. If the reasoning is no longer the one that was signed, none of the details is valid. */
function withTexts(details: Fields[], reasoning: string): Fields[] {
  let at = 0;
  const whole = details.map((detail) => {
    const key = DETAIL_TEXTS.find((name) => typeof detail[name] === "number");
    if (!key) return detail;
    const from = at;
    at += countOf(detail[key]);
    return { ...detail, [key]: reasoning.slice(from, at) };
  });
  return at === 0 || at === reasoning.length ? whole : [];
}

function clearText(detail: Fields): string {
  return textOf(detail.text) || textOf(detail.summary);
}
