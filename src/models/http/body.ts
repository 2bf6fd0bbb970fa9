import { isRecord, parseJson } from "../../common/json.ts";
import type { ModelMessage, ProviderState, ToolCall, ToolSpec } from "../../events/values.ts";
import type { ModelRequest } from "../model.ts";
import type { ProviderOptions } from "./connection.ts";

/** `JSON.stringify` escapes a surrogate only when it is alone. Backslashes are matched so as to be skipped. */
const LONE_SURROGATE = /\\\\|\\ud[89a-f]../g;

/** JSON with no lone surrogate, for which strict parsers refuse a whole request. */
export function toWireJson(value: object | string): string {
  const json = JSON.stringify(value);
  return json.includes("\\ud") ? json.replace(LONE_SURROGATE, (found) => (found === "\\\\" ? found : "\ufffd")) : json;
}

/** A schema without the `$schema` keyword, which some providers refuse. */
export function toWireSchema({ $schema: _, ...schema }: Record<string, unknown>): Record<string, unknown> {
  return schema;
}

/** Gives a function that serializes tools in the form of `shape`, each only once. */
export function toolWriter(shape: (tool: ToolSpec) => object): (tools: readonly ToolSpec[]) => string[] {
  const cache = new WeakMap<ToolSpec, string>();
  const write = (tool: ToolSpec): string => {
    const { name, description, parameters } = tool;
    const json = toWireJson(shape({ name, description, parameters: toWireSchema(parameters) }));
    cache.set(tool, json);
    return json;
  };
  return (tools) => tools.map((tool) => cache.get(tool) ?? write(tool));
}

/** The parts of a request's body. The history and the tools are JSON already. */
interface BodyParts<Params> {
  /** Typed by the `openai` package, except that other providers have efforts of their own. */
  fields: { [Name in keyof Params]?: Name extends "reasoning" | "reasoning_effort" ? unknown : Params[Name] };
  /** The user's `settings.body`. It wins over `fields`, adds to the tools, and cannot replace the history. */
  extra: Record<string, unknown> | undefined;
  historyField: string;
  history: string[];
  tools: string[];
}

export function joinBody<Params>({ fields, extra = {}, historyField, history, tools }: BodyParts<Params>): string {
  const allTools = Array.isArray(extra.tools) ? [...tools, ...extra.tools.map(toWireJson)] : tools;
  const head = toWireJson({ ...fields, ...extra, [historyField]: undefined, tools: undefined }).slice(0, -1);
  const tail = allTools.length > 0 ? `,"tools":[${allTools.join(",")}]` : "";
  return `${head},"${historyField}":[${history.join(",")}]${tail}}`;
}

const ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/** A larger message is serialized again for each request: its copy would double what a conversation holds in memory. */
const MAX_CACHED_CHARS = 256 * 1024;

/** Serializes histories for one API, most messages only once. */
export class HistoryWriter<Style extends object> {
  readonly #cache = new WeakMap<ModelMessage, { styleKey: string; json: string }>();
  readonly #toItems: (message: ModelMessage, style: Style, isMarked: boolean) => object[];

  /** `toItems` must depend on its arguments alone. */
  constructor(toItems: (message: ModelMessage, style: Style, isMarked: boolean) => object[]) {
    this.#toItems = toItems;
  }

  /** `marks` are the indexes of the messages that get a cache mark. */
  write(messages: readonly ModelMessage[], style: Style, marks: readonly number[] = []): string[] {
    const plainKey = JSON.stringify(style);
    return messages.map((message, at) => this.#json(message, style, plainKey, marks.includes(at))).filter(Boolean);
  }

  #json(message: ModelMessage, style: Style, plainKey: string, isMarked: boolean): string {
    const styleKey = isMarked ? `${plainKey} marked` : plainKey;
    const cached = this.#cache.get(message);
    if (cached?.styleKey === styleKey) return cached.json;
    const json = this.#toItems(message, style, isMarked).map(toWireJson).join(",");
    if (json.length <= MAX_CACHED_CHARS) this.#cache.set(message, { styleKey, json });
    return json;
  }
}

/** A message's reasoning state, if `origin` made it. */
export function stateFor(message: ModelMessage, origin: string | undefined): ProviderState | undefined {
  const state = message.role === "assistant" ? message.providerState : undefined;
  return state?.origin === origin ? state : undefined;
}

export function toWireCall({ id, name, arguments: text }: ToolCall): ToolCall {
  // A provider that translates for another parses this text too, and would meet a lone surrogate in an escape.
  const value = /\\ud[89a-f]/i.test(text) && parseJson(text);
  return { id: toWireCallId(id), name, arguments: isRecord(value) ? toWireJson(value) : text };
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

/** What strict mode is known to take. With any other keyword the schema is still sent, but as a guide. */
const STRICT_KEYWORDS = new Set(
  `type title description enum const anyOf $ref $defs properties required additionalProperties items minItems maxItems
  pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf`.split(/\s+/),
);
const STRICT_FORMAT = /^(?:date-time|time|date|duration|email|hostname|ipv4|ipv6|uuid)$/;

/** The `json_schema` format for a request's `output`. There is none unless it is an object: providers take no other. */
export function outputFormat(
  { output }: ModelRequest,
  options: ProviderOptions,
): { name: string; schema: Record<string, unknown>; strict: boolean } | undefined {
  if (output?.type !== "object" || options.responseFormat === false) return undefined;
  const schema = toWireSchema(output);
  return { name: "output", schema, strict: allowsStrict(schema) };
}

function allowsStrict(schema: unknown): boolean {
  if (!isRecord(schema)) return false;
  const keywords = Object.keys(schema);
  if (!keywords.every((keyword) => STRICT_KEYWORDS.has(keyword))) return false;
  if (schema.$ref) return keywords.length === 1;
  if (!schema.type && !schema.anyOf) return false;
  if (schema.format && !STRICT_FORMAT.test(String(schema.format))) return false;
  if (typeof schema.pattern === "string" && /\(\?<?[=!]/.test(schema.pattern)) return false;

  const types = [schema.type].flat();
  if (types.includes("object")) {
    const required = Array.isArray(schema.required) ? schema.required : [];
    const allRequired = Object.keys(schema.properties ?? {}).every((name) => required.includes(name));
    if (schema.additionalProperties !== false || !allRequired) return false;
  }
  if (types.includes("array") && !allowsStrict(schema.items)) return false;
  return [schema.properties, schema.$defs, schema.anyOf].every((group) =>
    Object.values(group ?? {}).every(allowsStrict),
  );
}
