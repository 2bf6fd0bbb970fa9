// A reply as an ordered list of parts. The text is stored once, in `content`, `reasoning` and `toolCalls`, and `parts`
// records how it is divided and ordered.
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

/**
 * One part of a reply, with its text or call. A `provider` part has only opaque fields, such as the record of a tool
 * that the provider ran.
 */
export type ReplyPart = TextPart | (PartFields & ({ kind: "toolCall"; call: ToolCall } | { kind: "provider" }));

type ReplyContent = Pick<AssistantMessage, "content" | "reasoning" | "toolCalls">;

/**
 * Beyond this many parts, a delta joins the last part of its kind. This bounds a stream that keeps alternating kinds.
 */
export const MAX_PARTS = 4096;
/** A reply is stored without `parts` if its parts come in this order and have no extra fields. */
const USUAL_ORDER = /^(?:reasoning,)?(?:text,)?(?:toolCall,)*$/;

export function newToolCallId(): string {
  return `call_${crypto.randomUUID().replaceAll("-", "")}`;
}

/** Assembles a reply from its deltas. */
export class ReplyBuilder {
  readonly #parts: { id: number | undefined; part: ReplyPart }[] = [];
  readonly #calls = new Map<number, ToolCall>();
  /** The ids of the parts that a hook has changed. */
  readonly #editedIds = new Set<number | undefined>();
  #reasoningEdited = false;

  /** Adds a delta, and returns the tool call that it belongs to, if any. `content` is the delta's text after hooks. */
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

  /** Returns the reply so far or, if the `ReplyEnd` is given, the finished reply. */
  message({ parts: listed = [], providerState }: Partial<ReplyEnd> = {}): AssistantMessage {
    const streamed = Map.groupBy(this.#parts, ({ id }) => id);
    const parts = listed.flatMap(({ id, kind, ...given }): ReplyPart[] => {
      const fields = this.#editedIds.has(id) ? withoutQuoted(given) : given;
      const found = streamed.get(id)?.map(({ part }) => part) ?? [];
      streamed.delete(id);
      if (kind === "provider") return [...found, { kind, ...fields }];
      if (kind !== "toolCall" && !found.some((part) => part.kind === kind)) found.push({ kind, content: "" });
      return found.map((part) => (part.kind === kind ? { ...part, ...fields } : part));
    });
    // Parts that the model streamed but did not list come last.
    for (const { id, part } of this.#parts) if (streamed.has(id)) parts.push(part);
    return toMessage(parts, providerState && this.#reasoningEdited ? withoutQuoted(providerState) : providerState);
  }

  /** Returns the part that a delta continues, or a new part. A delta with no `id` can continue only the last part. */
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
 * Returns a reply's parts in order. The provider's opaque fields are included only if the reply came from `origin`.
 *
 * @example
 * const kinds = partsOf(message, message.providerState?.origin).map((part) => part.kind);
 */
export function partsOf(message: AssistantMessage, origin?: string): ReplyPart[] {
  const stored = message.parts ?? [];
  const rest = { text: message.content, reasoning: message.reasoning ?? "" };
  const calls = message.toolCalls.values();
  const isSameOrigin = stateFor(message, origin) !== undefined;
  const parts = stored.flatMap(({ kind, chars = 0, ...given }): ReplyPart[] => {
    const fields = isSameOrigin ? given : { interim: given.interim };
    if (kind === "provider") return isSameOrigin ? [{ kind, ...fields }] : [];
    if (kind === "toolCall") {
      const call = calls.next().value;
      return call ? [{ kind, call, ...fields }] : [];
    }
    const content = rest[kind].slice(0, chars);
    rest[kind] = rest[kind].slice(chars);
    return [{ kind, content, ...(content.length === chars ? fields : withoutQuoted(fields)) }];
  });
  // This adds the parts of a reply that was stored without `parts`, and applies a hook's changes for a single request.
  return withContent(parts, message);
}

/** Applies a hook's changes to `message`. Provider fields that quote or sign the changed text are dropped. */
export function revised(message: AssistantMessage, edited: ReplyContent): AssistantMessage {
  const { reasoning = "", toolCalls } = message;
  let state = message.providerState;
  if (state?.wrapped) {
    // The hook may have dropped or moved calls.
    const wrapped = state.wrapped.flatMap(({ index: before, asText }) => {
      const index = edited.toolCalls.findIndex(({ id }) => id === toolCalls[before]?.id);
      return index < 0 ? [] : { index, asText };
    });
    state = { ...state, wrapped };
  }
  const parts = withContent(partsOf(message, state?.origin), edited);
  return toMessage(parts, state && reasoning !== (edited.reasoning ?? "") ? withoutQuoted(state) : state);
}

/** The reply's final answer, without interim text. Structured `output` is parsed from it. */
export function finalText(message: AssistantMessage): string {
  const answer = partsOf(message).filter((part) => !part.interim);
  const text = joined(answer, "text").trim() || message.content;
  // If the server's chat template wrote `<think>`, only the closing tag is in the text. Valid JSON cannot have that tag
  // at the end of a line, so cutting there is safe.
  const afterThinking = text.split(/<\/think>[^\S\n]*\n/).at(-1) ?? "";
  return afterThinking.trim();
}

/** The provider state to send back with a message, if the message is a reply that came from `origin`. */
export function stateFor(message: ModelMessage, origin: string | undefined): ProviderState | undefined {
  const state = message.role === "assistant" ? message.providerState : undefined;
  return state?.origin === origin ? state : undefined;
}

/** Whether the reply has provider state that is sent back along with its text and calls. */
export function hasReasoningState(message: AssistantMessage): boolean {
  return message.providerState !== undefined;
}

/** The reply without its provider state, as another provider would receive it. */
export function withoutReasoningState(message: AssistantMessage): AssistantMessage {
  return hasReasoningState(message) ? toMessage(partsOf(message), undefined) : message;
}

function toMessage(all: ReplyPart[], providerState: ProviderState | undefined): AssistantMessage {
  const reasoning = joined(all, "reasoning");
  const parts = all.flatMap((part): StoredPart[] => {
    const { kind, interim } = part;
    // Without provider state there is no origin to send these fields back to.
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

function withContent(parts: ReplyPart[], { content, reasoning = "", toolCalls }: ReplyContent): ReplyPart[] {
  return withCalls(withText(withText(parts, "text", content), "reasoning", reasoning), toolCalls);
}

/**
 * Changes the parts of one kind so that they add up to `text`. Parts that still match the start or the end of `text`
 * are kept, and the text between them goes into one part.
 */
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
    return content === undefined ? part : { ...withoutQuoted(part), kind, content };
  });
}

/**
 * Replaces the call parts with `calls`, in order. They fill the positions of the calls that remain, and extra ones come
 * last.
 */
function withCalls(parts: ReplyPart[], calls: ToolCall[]): ReplyPart[] {
  const before = new Map(parts.flatMap((part) => (part.kind === "toolCall" ? [[part.call.id, part] as const] : [])));
  const ids = new Set(calls.map(({ id }) => id));
  const after = calls.map((call): ReplyPart => {
    const part = before.get(call.id);
    if (!part) return { kind: "toolCall", call };
    const isSame = part.call.name === call.name && part.call.arguments === call.arguments;
    return isSame ? part : { ...withoutQuoted(part), call };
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

/** Removes `quoted`, the fields that repeat or sign a text, because they are invalid once that text has changed. */
function withoutQuoted<T extends PartFields>(fields: T): T {
  const copy = { ...fields };
  delete copy.quoted;
  return copy;
}
