// A reply as ordered parts. Its words are kept once, in `content`, `reasoning` and `toolCalls`; `parts` says how they divide.
import type {
  AssistantMessage,
  ModelMessage,
  PartFields,
  ProviderState,
  StoredPart,
  ToolCall,
} from "../kernel/events/values.ts";
import type { ModelDelta, ReplyEnd } from "./model.ts";

type TextPart = PartFields & { kind: "text" | "reasoning"; content: string };

/** One part of a reply, with its words. A `provider` part is nothing but its fields, such as a tool that the provider ran. */
export type ReplyPart = TextPart | (PartFields & ({ kind: "toolCall"; call: ToolCall } | { kind: "provider" }));

type Words = Pick<AssistantMessage, "content" | "reasoning" | "toolCalls">;

/** Past this a delta joins the last part of its kind, so that a stream which alternates for ever stays small. */
export const MAX_PARTS = 4096;
/** A reply whose parts come in this order, and have no fields, is stored without `parts`. */
const USUAL_ORDER = /^(?:reasoning,)?(?:text,)?(?:toolCall,)*$/;

export function newToolCallId(): string {
  return `call_${crypto.randomUUID().replaceAll("-", "")}`;
}

/** A reply being put together from its deltas. */
export class ReplyBuilder {
  readonly #parts: { id: number | undefined; part: ReplyPart }[] = [];
  readonly #calls = new Map<number, ToolCall>();
  /** The parts that a hook has changed, by the model's id for them, and whether any was reasoning. */
  readonly #editedIds = new Set<number | undefined>();
  #reasoningEdited = false;

  /** Adds a piece, and gives the call that it belongs to, if any. `content` is the piece as hooks left it. */
  add(delta: ModelDelta, content: string = delta.content): ToolCall | undefined {
    if (content !== delta.content) {
      this.#editedIds.add(delta.part);
      this.#reasoningEdited ||= delta.kind === "reasoning";
    }
    if (delta.kind !== "toolCall") {
      if (content) this.#textPart(delta.kind, delta.part).content += content;
      return undefined;
    }
    let call = this.#calls.get(delta.index);
    if (!call) {
      call = { id: newToolCallId(), name: "", arguments: "" };
      this.#calls.set(delta.index, call);
      this.#parts.push({ id: delta.part, part: { kind: "toolCall", call } });
    }
    call.name = delta.name;
    call.arguments += content;
    return call;
  }

  /** The reply so far or, with its `end`, the whole of it. */
  message({ parts: listed = [], providerState }: Partial<ReplyEnd> = {}): AssistantMessage {
    const streamed = Map.groupBy(this.#parts, ({ id }) => id);
    const parts = listed.flatMap(({ id, kind, ...given }): ReplyPart[] => {
      const fields = this.#editedIds.has(id) ? unquoted(given) : given;
      const found = streamed.get(id)?.map(({ part }) => part) ?? [];
      streamed.delete(id);
      if (kind === "provider") return [...found, { kind, ...fields }];
      if (kind !== "toolCall" && !found.some((part) => part.kind === kind)) found.push({ kind, content: "" });
      return found.map((part) => (part.kind === kind ? { ...part, ...fields } : part));
    });
    // What the model streamed and did not list comes last.
    for (const { id, part } of this.#parts) if (streamed.has(id)) parts.push(part);
    return toMessage(parts, providerState && this.#reasoningEdited ? unquoted(providerState) : providerState);
  }

  /** The part that a piece continues, or else a new one. With no `id`, it can continue only the last. */
  #textPart(kind: TextPart["kind"], id: number | undefined): TextPart {
    const parts = this.#parts;
    const isFull = parts.length >= MAX_PARTS;
    const known =
      id === undefined && !isFull
        ? parts.at(-1)
        : parts.findLast((each) => each.part.kind === kind && (isFull || each.id === id));
    if (known?.part.kind === kind && (isFull || known.id === id)) return known.part;
    const part = { kind, content: "" };
    parts.push({ id, part });
    return part;
  }
}

/**
 * A reply's parts in order. They have the provider's fields only if `origin` made them.
 *
 * @example
 * const blocks = partsOf(message, "claude at api.example").map(toBlock);
 */
export function partsOf(message: AssistantMessage, origin?: string): ReplyPart[] {
  const stored = message.parts ?? [];
  const rest = { text: message.content, reasoning: message.reasoning ?? "" };
  const calls = message.toolCalls.values();
  const isOwn = stateFor(message, origin) !== undefined;
  const parts = stored.flatMap(({ kind, chars = 0, ...given }): ReplyPart[] => {
    const fields = isOwn ? given : { interim: given.interim };
    if (kind === "provider") return isOwn ? [{ kind, ...fields }] : [];
    if (kind === "toolCall") {
      const call = calls.next().value;
      return call ? [{ kind, call, ...fields }] : [];
    }
    const content = rest[kind].slice(0, chars);
    rest[kind] = rest[kind].slice(chars);
    return [{ kind, content, ...(content.length === chars ? fields : unquoted(fields)) }];
  });
  // This fills in a plain reply, and one whose words a hook has changed for a single request.
  return withWords(parts, message);
}

/** `message` with the words that a hook has left it. A field that quotes what was changed goes with it. */
export function revised(message: AssistantMessage, words: Words): AssistantMessage {
  const { providerState: state, reasoning = "" } = message;
  const parts = withWords(partsOf(message, state?.origin), words);
  return toMessage(parts, state && reasoning !== (words.reasoning ?? "") ? unquoted(state) : state);
}

/** The answer itself, without what the model said on its way there. It is what `output` is read from. */
export function finalText(message: AssistantMessage): string {
  const answer = partsOf(message).filter((part) => !part.interim);
  const text = joined(answer, "text").trim() || message.content;
  // Where a server's template wrote `<think>`, only its end shows. JSON cannot have that at the end of a line.
  const afterThinking = text.split(/<\/think>[^\S\n]*\n/).at(-1) ?? "";
  return afterThinking.trim();
}

/** What is to go back with a message, if it is a reply that `origin` made. */
export function stateFor(message: ModelMessage, origin: string | undefined): ProviderState | undefined {
  const state = message.role === "assistant" ? message.providerState : undefined;
  return state?.origin === origin ? state : undefined;
}

/** Whether anything goes back with the reply besides its text and calls. */
export function hasReasoningState(message: AssistantMessage): boolean {
  return message.providerState !== undefined;
}

/** The reply as another provider would get it. One that has no such state is returned as it is. */
export function withoutReasoningState(message: AssistantMessage): AssistantMessage {
  return hasReasoningState(message) ? toMessage(partsOf(message), undefined) : message;
}

function toMessage(all: ReplyPart[], providerState: ProviderState | undefined): AssistantMessage {
  const reasoning = joined(all, "reasoning");
  const parts = all.flatMap((part): StoredPart[] => {
    const { kind, interim } = part;
    // With no origin, there is nobody to give the fields back to.
    const { data, quoted }: PartFields = providerState ? part : {};
    const fields = { ...(data !== undefined && { data }), ...(quoted !== undefined && { quoted }) };
    const chars = "content" in part ? part.content.length : 0;
    if (kind !== "toolCall" && chars === 0 && Object.keys(fields).length === 0) return [];
    return [{ kind, ...(chars > 0 && { chars }), ...(interim && { interim }), ...fields }];
  });
  const isPlain =
    USUAL_ORDER.test(parts.map(({ kind }) => `${kind},`).join("")) &&
    parts.every(({ data, quoted, interim }) => data === undefined && quoted === undefined && !interim);
  return {
    role: "assistant",
    content: joined(all, "text"),
    toolCalls: all.flatMap((part) => (part.kind === "toolCall" ? [{ ...part.call }] : [])),
    ...(reasoning && { reasoning }),
    ...(providerState && { providerState }),
    ...(!isPlain && { parts }),
  };
}

function withWords(parts: ReplyPart[], { content, reasoning = "", toolCalls }: Words): ReplyPart[] {
  return withCalls(withText(withText(parts, "text", content), "reasoning", reasoning), toolCalls);
}

/** Parts that still begin or end `text` keep their words, and what lies between them goes into one part. */
function withText(parts: ReplyPart[], kind: TextPart["kind"], text: string): ReplyPart[] {
  if (joined(parts, kind) === text) return parts;
  const changed = parts.filter((part): part is TextPart => part.kind === kind && part.content !== "");
  if (changed.length === 0) {
    const at = parts.findIndex((part) => kind === "reasoning" || part.kind === "toolCall");
    return parts.toSpliced(at < 0 ? parts.length : at, 0, { kind, content: text });
  }
  let rest = text;
  for (let first = changed[0]; first && changed.length > 1 && rest.startsWith(first.content); first = changed[0]) {
    rest = rest.slice(first.content.length);
    changed.shift();
  }
  for (let last = changed.at(-1); last && changed.length > 1 && rest.endsWith(last.content); last = changed.at(-1)) {
    rest = rest.slice(0, -last.content.length);
    changed.pop();
  }
  const contents = new Map<ReplyPart, string>(changed.map((part) => [part, part === changed.at(-1) ? rest : ""]));
  return parts.map((part) => {
    const content = contents.get(part);
    return content === undefined ? part : { ...unquoted(part), kind, content };
  });
}

/** The calls take the places of those that remain, in their new order, and any more come last. */
function withCalls(parts: ReplyPart[], calls: ToolCall[]): ReplyPart[] {
  const before = new Map(parts.flatMap((part) => (part.kind === "toolCall" ? [[part.call.id, part] as const] : [])));
  const ids = new Set(calls.map(({ id }) => id));
  const after = calls.map((call): ReplyPart => {
    const part = before.get(call.id);
    if (!part) return { kind: "toolCall", call };
    const isSame = part.call.name === call.name && part.call.arguments === call.arguments;
    return isSame ? part : { ...unquoted(part), call };
  });
  const placed = parts.flatMap((part) => {
    if (part.kind !== "toolCall") return part;
    return ids.has(part.call.id) ? after.splice(0, 1) : [];
  });
  return [...placed, ...after];
}

function joined(parts: ReplyPart[], kind: TextPart["kind"]): string {
  return parts.reduce((text, part) => (part.kind === kind ? text + part.content : text), "");
}

/** The fields without those that repeat or sign words, which are void once the words have changed. */
function unquoted<T extends PartFields>(fields: T): T {
  const copy = { ...fields };
  delete copy.quoted;
  return copy;
}
