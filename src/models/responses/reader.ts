import type { Json } from "../../common/json.ts";
import type { FinishReason, ProviderCall } from "../../kernel/events/values.ts";
import { argumentsOf, type Fields, fieldsOf, objectsOf, textOf } from "../fields.ts";
import { type ChunkReader, readSources, readUsage, type StreamEnd } from "../http/chunks.ts";
import { StreamError } from "../http/errors.ts";
import { MAX_PARTS, newToolCallId } from "../reply.ts";
import { FILTERED, type ReplyStream, runaway } from "../reply-stream.ts";

/** Separates an item's text from the previous item's in the joined reply. It is removed before an item is sent back. */
export const GAP = "\n\n";
const PART_KINDS = {
  message: "text",
  reasoning: "reasoning",
  function_call: "toolCall",
  provider: "provider",
} as const;
type Kind = keyof typeof PART_KINDS;

/** An output item that is being streamed. */
interface Item {
  kind: Kind;
  id: number;
  /** Its text or arguments so far. */
  streamed: string;
  name: string;
  callIndex?: number;
  /** The index of the summary part that is being streamed. */
  paragraph?: Json | undefined;
  /** The fields to send back to the provider with this item. */
  data?: Fields;
}

/** Reads Responses events. Items are identified by their index in the output, because gateways change their ids. */
export class ResponsesReader implements ChunkReader {
  finished = false;
  readonly #reply: ReplyStream;
  readonly #open = new Map<Json | undefined, Item>();
  /** The kinds of item that have produced content. */
  readonly #shown = new Set<Kind>();
  /** All the items, in the order in which the model produced them. */
  readonly #items: Item[] = [];
  #incomplete: string | undefined;

  constructor(reply: ReplyStream) {
    this.#reply = reply;
  }

  read(event: Fields): void {
    const key = event.output_index;
    switch (event.type) {
      case "response.output_text.delta":
      case "response.refusal.delta":
        this.#add(this.#item(key, "message"), textOf(event.delta));
        break;
      case "response.reasoning.delta":
      case "response.reasoning_text.delta":
      case "response.reasoning_summary_text.delta":
        this.#add(this.#item(key, "reasoning"), textOf(event.delta), event.summary_index);
        break;
      case "response.function_call_arguments.delta":
        this.#add(this.#item(key, "function_call"), textOf(event.delta));
        break;
      case "response.function_call_arguments.done":
        this.#catchUp(this.#item(key, "function_call"), argumentsOf(event.arguments));
        break;
      case "response.output_text.annotation.added":
        readSources([event.annotation ?? null], this.#reply);
        break;
      case "response.output_item.added":
        this.#begin(key, fieldsOf(event.item));
        break;
      case "response.output_item.done":
        this.#endItem(key, fieldsOf(event.item));
        break;
      case "response.completed":
      case "response.done":
      case "response.incomplete":
      case "response.failed":
        this.#finish(fieldsOf(event.response), event.type);
        break;
      default:
        // If the reply was not streamed, the body is the response object itself.
        if (event.output) this.#finish(event, "");
        else if (event.type === "error" || event.error) throw new StreamError(event);
    }
  }

  end(): StreamEnd {
    const messages = this.#items.filter(({ kind, streamed }) => kind === "message" && streamed);
    const answer = messages.findLast(({ data }) => data?.phase === "final_answer") ?? messages.at(-1);
    const parts = this.#items.map((item) => {
      const { id, kind, data } = item;
      return { id, kind: PART_KINDS[kind], data, interim: kind === "message" && item !== answer };
    });
    const providerCalls = this.#items.flatMap(
      ({ kind, data }) => (kind === "provider" && toProviderCall(fieldsOf(data))) || [],
    );
    return { finishReason: this.#finishReason(), parts, ...(providerCalls.length > 0 && { providerCalls }) };
  }

  /** Returns the open item at `key`, or opens a new one. */
  #item(key: Json | undefined, kind: Kind): Item {
    const known = this.#open.get(key);
    if (known?.kind === kind) return known;
    const item: Item = { kind, id: this.#items.length, streamed: "", name: "" };
    if (this.#items.push(item) > MAX_PARTS) throw runaway();
    this.#open.set(key, item);
    return item;
  }

  #add(item: Item, content: string, paragraph?: Json): void {
    const { kind, name, id: part } = item;
    if (kind === "function_call") {
      item.callIndex ??= this.#reply.nextCall();
      this.#reply.add({ kind: "toolCall", index: item.callIndex, name, content, part });
    } else if (!content || kind === "provider") return;
    else {
      const startsParagraph = this.#shown.has(kind) && (!item.streamed || paragraph !== item.paragraph);
      item.paragraph = paragraph;
      this.#reply.add({ kind: PART_KINDS[kind], content: startsParagraph ? GAP + content : content, part });
    }
    item.streamed += content;
    this.#shown.add(kind);
  }

  /** Adds the end of `whole` that the deltas did not include. Some servers send no deltas at all. */
  #catchUp(item: Item, whole: string): void {
    const { streamed } = item;
    if (whole.length > streamed.length && whole.startsWith(streamed)) this.#add(item, whole.slice(streamed.length));
  }

  #name(call: Item, name: string): void {
    if (!name || name === call.name) return;
    this.#reply.grow(name.length);
    call.name = name;
    this.#add(call, "");
  }

  #begin(key: Json | undefined, raw: Fields): void {
    this.#open.delete(key);
    // A new item counts as progress for the timeout, even if it streams nothing, as with hidden reasoning.
    this.#reply.grow(1);
    if (raw.type === "function_call") this.#name(this.#item(key, raw.type), textOf(raw.name));
    else if (raw.type === "message" && raw.phase) this.#item(key, raw.type).data = { phase: textOf(raw.phase) };
  }

  #endItem(key: Json | undefined, raw: Fields): void {
    if (raw.type === "function_call") {
      const call = this.#item(key, raw.type);
      this.#name(call, textOf(raw.name));
      this.#catchUp(call, argumentsOf(raw.arguments));
    } else if (raw.type === "message") {
      const parts = objectsOf(raw.content);
      for (const part of parts) readSources(part.annotations, this.#reply);
      const item = this.#item(key, raw.type);
      if (raw.phase) item.data = { phase: textOf(raw.phase) };
      this.#catchUp(item, parts.map((part) => textOf(part.text || part.refusal)).join(""));
    } else if (raw.type === "reasoning") {
      const item = this.#item(key, raw.type);
      const plainText = paragraphs(raw.content);
      if (!item.streamed) this.#add(item, plainText || paragraphs(raw.summary));
      if (raw.encrypted_content || plainText) this.#keepReasoningState(item, raw);
    } else if (isProviderItem(raw)) {
      this.#reply.grow(JSON.stringify(raw).length);
      this.#item(key, "provider").data = raw;
      this.#shown.add("provider");
    }
    this.#open.delete(key);
  }

  /** Keeps a reasoning item's id and encrypted content. Plain reasoning is sent back from the message's `reasoning`. */
  #keepReasoningState(item: Item, raw: Fields): void {
    const [id, encrypted] = [textOf(raw.id), textOf(raw.encrypted_content)];
    this.#reply.grow(id.length + encrypted.length + 1);
    item.data = { ...(id && { id }), ...(encrypted && { encrypted }) };
  }

  #finish(response: Fields, type: string): void {
    const reply = this.#reply;
    if (response.model) reply.model = textOf(response.model);
    readUsage(response.usage, reply);
    const hasFailed = type === "response.failed" || response.status === "failed" || response.status === "cancelled";
    if (hasFailed || response.error) throw new StreamError(response.error ?? "The response failed");

    this.#readOutput(objectsOf(response.output));
    if (type === "response.incomplete" || response.status === "incomplete") {
      this.#incomplete = textOf(fieldsOf(response.incomplete_details).reason);
    }
    this.finished = true;
    reply.state = "closed";
  }

  /**
   * Reads the final output, only for items that were not streamed. It repeats the others, not always at the same
   * indexes.
   */
  #readOutput(output: Fields[]): void {
    const items = this.#items;
    const hasReasoningState = (): boolean => items.some(({ kind, data }) => kind === "reasoning" && data);
    const shown = new Set<Json | undefined>(this.#shown);
    if (hasReasoningState()) shown.add("reasoning");
    const streamedCount = this.#reply.started ? items.length : Number.POSITIVE_INFINITY;
    for (const [index, raw] of output.entries()) {
      if (!shown.has(isProviderItem(raw) ? "provider" : raw.type) || this.#open.get(index)?.kind === raw.type)
        this.#endItem(index, raw);
    }
    // Reasoning that was streamed as plain text may have its encrypted form only in the final output.
    for (const raw of hasReasoningState() ? [] : output.filter((each) => each.encrypted_content)) {
      this.#keepReasoningState(this.#item(null, "reasoning"), raw);
      this.#open.delete(null);
    }
    // Reasoning that appears only after the rest has streamed was produced first, so move it to the front.
    const isLate = ({ kind, id }: Item): number => Number(kind === "reasoning" && id >= streamedCount);
    items.sort((a, b) => isLate(b) - isLate(a));
  }

  #finishReason(): FinishReason {
    if (FILTERED.test(this.#incomplete ?? "")) return "content_filter";
    if (this.#incomplete !== undefined) return this.#incomplete.includes("tokens") ? "length" : "other";
    return this.#reply.callCount > 0 ? "tool_calls" : "stop";
  }
}

function paragraphs(parts: Json | undefined): string {
  return objectsOf(parts)
    .map((part) => textOf(part.text))
    .filter(Boolean)
    .join(GAP);
}

/**
 * The items of tools that the provider runs itself, which can be sent back unchanged. A call that waits for the client,
 * such as `computer_call`, is not among them, because the API would reject it without its output.
 */
const PROVIDER_ITEM = /^(?:(?:web_search|file_search|code_interpreter|mcp)_call|mcp_list_tools)$/;

function isProviderItem(item: Fields): boolean {
  return PROVIDER_ITEM.test(textOf(item.type));
}

/** Converts the item to the form that clients receive, if it is a call. */
function toProviderCall(item: Fields): ProviderCall | undefined {
  const type = textOf(item.type);
  if (!type.endsWith("_call")) return undefined;
  const { sources, ...action } = fieldsOf(item.action);
  const result: Json | undefined = item.results ?? item.outputs ?? item.output ?? sources;
  const error = argumentsOf(item.error) || (item.status === "failed" ? "The tool failed." : "");
  return {
    id: newToolCallId(),
    name: textOf(item.name) || type.replace(/_call$/, ""),
    arguments: argumentsOf(item.arguments) || JSON.stringify({ queries: item.queries, code: item.code, ...action }),
    ...(result !== undefined && { result }),
    ...(error && { error }),
  };
}
