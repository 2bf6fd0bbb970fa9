// Converts the AI SDK's stream to our deltas and parts.

import type { LanguageModelV4StreamPart, SharedV4ProviderMetadata } from "@ai-sdk/provider";
import { parseJson, toJson, toJsonText } from "../common/json.ts";
import type { FinishReason, ProviderCall, Usage } from "../kernel/events/values.ts";
import { countOf, fieldsOf } from "../models/fields.ts";
import { ModelError, type ReplyEnd } from "../models/model.ts";
import { MAX_PARTS, newToolCallId } from "../models/reply.ts";
import { CUT_OFF, FILTERED, type ReplyStream, runaway } from "../models/reply-stream.ts";
import { containerIn } from "./options.ts";
import type { AssistantPart } from "./prompt.ts";

type Chunk<Type = LanguageModelV4StreamPart["type"]> = Extract<LanguageModelV4StreamPart, { type: Type }>;
type Part = NonNullable<ReplyEnd["parts"]>[number];
type StreamedCall = { part: Part; index: number; name: string; sent: string; isComplete: boolean };

const REASONS: Record<Chunk<"finish">["finishReason"]["unified"], FinishReason | undefined> = {
  stop: "stop",
  length: "length",
  "content-filter": "content_filter",
  "tool-calls": "tool_calls",
  other: "other",
  error: undefined,
  interrupted: undefined,
};

/** What the reader needs to know about the request. */
interface ReaderOptions {
  origin: string;
  /** The names of the provider-defined tools. For these, only the final `tool-call` chunk says who runs the call. */
  providerTools: ReadonlySet<string>;
  wantsOutput: boolean;
  /** Whether the package uses the Responses API, where a reply that ends normally has no raw finish reason. */
  isResponses: boolean;
}

export class AiSdkReader {
  readonly #options: ReaderOptions;
  readonly #reply: ReplyStream;
  readonly #parts: Part[] = [];
  readonly #open = { text: new Map<string, Part>(), reasoning: new Map<string, Part>() };
  readonly #calls = new Map<string, StreamedCall>();
  readonly #providerCalls = new Map<string, ProviderCall>();
  #finish: Chunk<"finish"> | undefined;
  #hasDroppedFile = false;
  #hasText = false;

  constructor(reply: ReplyStream, options: ReaderOptions) {
    this.#reply = reply;
    this.#options = options;
  }

  read(chunk: Exclude<Chunk, { type: "error" }>): void {
    switch (chunk.type) {
      case "text-start":
      case "text-delta":
      case "text-end":
        this.#readText("text", chunk);
        break;
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end":
        this.#readText("reasoning", chunk);
        break;
      case "tool-input-start":
        if (chunk.providerExecuted || this.#options.providerTools.has(chunk.toolName)) this.#reply.grow(1);
        else if (chunk.inputEncoding !== "text") this.#startCall(chunk.id, chunk.toolName);
        break;
      case "tool-input-delta":
        this.#addArguments(this.#calls.get(chunk.id), chunk.delta);
        break;
      case "tool-call":
        if (chunk.providerExecuted) this.#providerCall(chunk);
        else this.#endCall(chunk);
        break;
      case "tool-result":
        if (!chunk.preliminary) this.#providerResult(chunk);
        break;
      case "tool-approval-request":
        throw new ModelError("provider_rejected", "A tool that the provider runs must be set to need no approval.", {
          misconfigured: true,
        });
      case "source":
        this.#reply.cite([
          this.#counted({ id: chunk.id, title: chunk.title, url: "url" in chunk ? chunk.url : undefined }),
        ]);
        break;
      case "file":
        this.#reportDroppedFile(chunk.mediaType);
        break;
      case "custom":
        if (chunk.kind === "anthropic.message_start") this.#earlyUsage(chunk.providerMetadata);
        else this.#addProviderPart({ type: "custom", kind: chunk.kind, providerOptions: chunk.providerMetadata });
        break;
      case "response-metadata":
        this.#reply.model = chunk.modelId ?? this.#reply.model;
        break;
      case "finish":
        this.#finish = chunk;
        this.#finalUsage(chunk);
        break;
      case "stream-start":
      case "tool-input-end":
      case "reasoning-file":
      case "ping":
      case "raw":
        break;
      default:
        chunk satisfies never;
    }
  }

  /** Returns the end of the reply. Throws if the reply is incomplete. */
  end(): ReplyEnd {
    const raw = this.#finish?.finishReason.raw;
    const finishReason = this.#finishReason();
    const isFiltered = finishReason === "content_filter";
    // Some packages report "other" when the stream was cut off.
    const isCut = finishReason === "other" && !raw && !this.#finish?.usage.outputTokens.total;
    // A call that the package never reported as complete must not run. After `length` or a filter, no call runs anyway.
    const hasIncompleteCall =
      finishReason !== "length" && !isFiltered && [...this.#calls.values()].some((call) => !call.isComplete);
    if (!finishReason || isCut || hasIncompleteCall) {
      throw new ModelError("provider_unavailable", CUT_OFF, { retryable: true, detail: raw });
    }
    // Otherwise this would count as an empty reply, which is requested, and billed, again.
    if (this.#hasDroppedFile && !this.#hasText && this.#calls.size === 0 && !isFiltered) {
      const message = "The model replied with nothing but a file, which is not kept. Make files with a tool.";
      throw new ModelError("provider_rejected", message, { misconfigured: true });
    }
    const parts = this.#parts;
    const data = containerIn(this.#finish?.providerMetadata);
    const providerState = { origin: this.#options.origin, ...(data && { data }) };
    return {
      finishReason,
      parts,
      ...((data || parts.some((part) => part.data ?? part.quoted)) && { providerState }),
      ...this.#reply.cited,
      ...(this.#providerCalls.size > 0 && { providerCalls: [...this.#providerCalls.values()] }),
    };
  }

  /** The finish reason, or `undefined` if the reply failed or was cut off. */
  #finishReason(): FinishReason | undefined {
    const { unified = "interrupted", raw } = this.#finish?.finishReason ?? {};
    if (raw === "pause_turn") return "paused";
    // The packages do not recognize every filter's name, and report the unknown ones as "other".
    if (raw && FILTERED.test(raw)) return "content_filter";
    // OpenAI's package also reports a filter when the model writes a refusal and ends normally.
    const endedNormally = raw === "stop" || (raw === undefined && this.#options.isResponses);
    return unified === "content-filter" && endedNormally ? "stop" : REASONS[unified];
  }

  #readText(kind: "text" | "reasoning", chunk: Chunk<`${"text" | "reasoning"}-${"start" | "delta" | "end"}`>): void {
    const open = this.#open[kind];
    let part = open.get(chunk.id);
    if (!part) {
      part = this.#addPart(kind);
      // Reasoning is sent back only if it has `quoted`. That excludes reasoning from a `<think>` tag or changed by a
      // hook.
      if (kind === "reasoning") part.quoted = {};
      open.set(chunk.id, part);
    }
    if (chunk.providerMetadata) {
      // The latest metadata replaces the earlier, because some packages repeat it on every delta.
      part.quoted = toJson(chunk.providerMetadata);
      if (Object.values(chunk.providerMetadata).some(({ phase }) => phase === "commentary")) part.interim = true;
      this.#reply.grow(1);
    }
    if (chunk.type === "text-delta") this.#hasText ||= /\S/.test(chunk.delta);
    if ("delta" in chunk) this.#reply.add({ kind, part: part.id, content: chunk.delta });
    else if (chunk.type.endsWith("-end")) open.delete(chunk.id);
  }

  #startCall(id: string, name: string): StreamedCall {
    const call = { part: this.#addPart("toolCall"), index: this.#reply.nextCall(), name, sent: "", isComplete: false };
    this.#calls.set(id, call);
    this.#reply.add({ kind: "toolCall", part: call.part.id, index: call.index, name, content: "" });
    return call;
  }

  #addArguments(call: StreamedCall | undefined, content: string): void {
    if (call && content) {
      call.sent += content;
      this.#reply.add({ kind: "toolCall", part: call.part.id, index: call.index, name: call.name, content });
    } else this.#reply.grow(content.length);
  }

  #endCall({ toolCallId: id, toolName, input, providerMetadata: metadata }: Chunk<"tool-call">): void {
    const begun = this.#calls.get(id);
    const call = begun && !begun.isComplete ? begun : this.#startCall(id, toolName);
    if (input.startsWith(call.sent)) this.#addArguments(call, input.slice(call.sent.length));
    call.isComplete = true;
    call.part.data = toJson(this.#counted({ id, metadata }));
  }

  #providerCall({ toolCallId, toolName, input, providerMetadata: providerOptions }: Chunk<"tool-call">): void {
    // Text before a provider's call is marked as interim, or it would corrupt the JSON output that follows.
    if (this.#options.wantsOutput) for (const part of this.#parts) if (part.kind === "text") part.interim = true;
    this.#providerCalls.set(toolCallId, { id: toolCallId, name: toolName, arguments: input });
    const call = { toolCallId, toolName, input: parseJson(input) ?? {}, providerOptions };
    this.#addProviderPart({ type: "tool-call", providerExecuted: true, ...call });
  }

  #providerResult({ toolCallId, toolName, result, isError, providerMetadata }: Chunk<"tool-result">): void {
    // After a pause, the call is in the previous reply.
    const call = this.#providerCalls.get(toolCallId) ?? { id: toolCallId, name: toolName, arguments: "" };
    const shown = JSON.stringify(result ?? null, (key, value) => (key.startsWith("encrypted") ? undefined : value));
    this.#providerCalls.set(toolCallId, { ...call, ...(isError ? { error: shown } : { result: parseJson(shown) }) });
    const value = toJson(result);
    this.#addProviderPart({
      type: "tool-result",
      toolCallId,
      toolName,
      output:
        typeof value === "string" && !isError
          ? { type: "text", value }
          : { type: isError ? "error-json" : "json", value },
      providerOptions: providerMetadata,
    });
  }

  /** A reply cannot hold files, so a generated file is shown to clients as a failed tool call. */
  #reportDroppedFile(mediaType: string): void {
    const id = newToolCallId();
    const error = "The file was not kept.";
    const call = { id, name: "generated_file", arguments: JSON.stringify({ mediaType }), error };
    this.#providerCalls.set(id, this.#counted(call));
    this.#hasDroppedFile = true;
  }

  /** Stores a part that has no text, in the form in which it will be sent back. */
  #addProviderPart(part: AssistantPart): void {
    this.#addPart("provider").data = toJson(this.#counted(part));
  }

  #addPart(kind: Part["kind"]): Part {
    if (this.#parts.length >= MAX_PARTS) throw runaway();
    const part = { id: this.#parts.length, kind };
    this.#parts.push(part);
    this.#reply.grow(1);
    return part;
  }

  /** Counts `value` towards the reply's size limit, and returns it. */
  #counted<Value>(value: Value): Value {
    this.#reply.grow(toJsonText(value).length);
    return value;
  }

  /** Anthropic reports the input tokens at the start, so they need not be estimated for a cancelled reply. */
  #earlyUsage(metadata: SharedV4ProviderMetadata | undefined): void {
    const usage = fieldsOf(metadata?.anthropic?.usage);
    const cachedInputTokens = countOf(usage.cache_read_input_tokens);
    const cacheWriteTokens = countOf(usage.cache_creation_input_tokens);
    const inputTokens = countOf(usage.input_tokens) + cachedInputTokens + cacheWriteTokens;
    this.#report(inputTokens, countOf(usage.output_tokens), { cachedInputTokens, cacheWriteTokens });
  }

  #finalUsage({ usage: { inputTokens: input, outputTokens: output, raw }, providerMetadata }: Chunk<"finish">): void {
    // If the user brings their own key for the upstream provider, OpenRouter's `cost` is only OpenRouter's fee.
    const cost = raw?.is_byok ? undefined : fieldsOf(providerMetadata?.openrouter?.usage).cost;
    this.#report(countOf(input.total), countOf(output.total), {
      cachedInputTokens: countOf(input.cacheRead),
      cacheWriteTokens: countOf(input.cacheWrite),
      reasoningTokens: countOf(output.reasoning),
      cost: countOf(cost),
    });
  }

  #report(inputTokens: number, outputTokens: number, details: Partial<Usage>): void {
    if (inputTokens + outputTokens === 0) return;
    const stated = Object.fromEntries(Object.entries(details).filter(([, count]) => count !== 0));
    this.#reply.report({ inputTokens, outputTokens, ...stated });
  }
}
