import { isRecord } from "../../common/json.ts";
import type { AssistantMessage, ModelMessage, ProviderState, ToolCall } from "../../events/values.ts";
import { toWireJson } from "./serialize.ts";
import { parseJson } from "./values.ts";

const BRIDGE: AssistantMessage = { role: "assistant", content: "(I have the tool results.)", toolCalls: [] };
const ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const MAX_NAME_CHARS = 64;
/** A larger message is serialized again for each request: its copy would double what a conversation holds in memory. */
const MAX_CACHED_CHARS = 256 * 1024;

/** Serializes histories for one API, in an order that strict providers accept, and most messages only once. */
export class HistoryWriter<Style extends object> {
  readonly #cache = new WeakMap<ModelMessage, { styleKey: string; json: string }>();
  readonly #toItems: (message: ModelMessage, style: Style) => object[];

  /** `toItems` must depend on its arguments alone. */
  constructor(toItems: (message: ModelMessage, style: Style) => object[]) {
    this.#toItems = toItems;
  }

  write(messages: readonly ModelMessage[], style: Style): string[] {
    const styleKey = JSON.stringify(style);
    const written: string[] = [];
    let afterTool = false;
    for (const message of messages) {
      const { role } = message;
      if (role === "assistant" && message.toolCalls.length === 0 && !message.content.trim()) continue;
      if (afterTool && (role === "user" || role === "system")) written.push(this.#json(BRIDGE, style, styleKey));
      written.push(this.#json(message, style, styleKey));
      afterTool = role === "tool";
    }
    return written;
  }

  #json(message: ModelMessage, style: Style, styleKey: string): string {
    const cached = this.#cache.get(message);
    if (cached?.styleKey === styleKey) return cached.json;
    const json = this.#toItems(message, style).map(toWireJson).join(",");
    if (json.length <= MAX_CACHED_CHARS) this.#cache.set(message, { styleKey, json });
    return json;
  }
}

/** A message's reasoning state, if `origin` made it. */
export function stateFor(message: ModelMessage, origin: string | undefined): ProviderState | undefined {
  const state = message.role === "assistant" ? message.providerState : undefined;
  return state?.origin === origin ? state : undefined;
}

/** A call that every provider takes back, whatever the model wrote. */
export function toWireCall(call: ToolCall): ToolCall {
  return {
    id: toWireCallId(call.id),
    name: call.name.slice(0, MAX_NAME_CHARS).replace(/[^\w-]/g, "_") || "unnamed",
    arguments: toWireArguments(call.arguments),
  };
}

function toWireArguments(text: string): string {
  const value = parseJson(text);
  if (!isRecord(value)) return "{}";
  // A provider that translates for another parses this text too, and would meet a lone surrogate in an escape.
  return /\\ud[89a-f]/i.test(text) ? toWireJson(value) : text;
}

/** Nine letters and digits, the one form that all providers take, holding 53 bits of a hash of `id`. */
export function toWireCallId(id: string): string {
  return hashDigits(id, 0x9e3779b1, 5) + hashDigits(id, 0x85ebca6b, 4);
}

function hashDigits(text: string, multiplier: number, length: number): string {
  let hash = multiplier;
  for (let at = 0; at < text.length; at++) {
    hash = Math.imul(hash ^ text.charCodeAt(at), multiplier);
    hash ^= hash >>> 15;
  }
  let digits = "";
  for (let rest = hash >>> 0; digits.length < length; rest = Math.floor(rest / ALPHABET.length)) {
    digits += ALPHABET.charAt(rest % ALPHABET.length);
  }
  return digits;
}
