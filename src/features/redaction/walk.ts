// Removes a text from one event. The events' schema separates structure from content. Every string that is not listed
// here as an identifier counts as content, so a field that is added later is redacted by default.

import * as z from "zod";
import { isRecord, parseJson } from "../../common/json.ts";
import { MAX_TITLE_CHARS } from "../../common/limits.ts";
import { REDACTED } from "../../kernel/events/redaction.ts";
import { type Desc, type EventDesc, eventSchemas } from "../../kernel/events/schema.ts";
import { Attachment, isRemote, Source, ToolSpec } from "../../kernel/events/values.ts";
import type { Cut, TextMatcher } from "./matching.ts";

/** Fields that hold an id, a name or a code. The fold or a provider depends on their values, so they are never redacted. */
const IDENTIFIER_FIELDS = new Set([
  ...["id", "turn", "continues", "series", "scheduledBy", "child", "via", "parent", "root", "caps", "fork", "from"],
  ...["by", "author", "owner", "agent", "name", "nearest", "withheld", "model", "origin"],
  ...["code", "cron", "timeZone", "mediaType", "charset", "digest", "edited"],
]);

function isIdentifier(owner: Record<string, unknown>, key: string): boolean {
  if (key === "name") return owner.type !== "FileStored" && owner.part !== "file";
  // A retry and an omission give their cause as an error code. Elsewhere the cause is free text.
  if (key === "cause") return owner.type === "StepRetried" || owner.type === "Pruned" || "part" in owner;
  return (IDENTIFIER_FIELDS.has(key) || key.endsWith("Id")) && !isRecord(owner[key]);
}

/** Fields that are cut to a length limit without a cut mark. The shortest of those limits is the title's. */
const CUT_FIELDS = new Set(["title", "name", "cause", "detail", "message", "uncut"]);
const EXCERPT_TOOLS = new Set(["search_back", "read_back"]);
/** JSON Schema keywords whose keys are names that the user chose. */
const NAMED_SCHEMAS = new Set(["properties", "$defs", "definitions"]);
/** JSON Schema keywords whose values are keywords too. */
const KEYWORD_VALUES = new Set(["type", "format", "$schema"]);

type Change = (item: unknown, key: string, index?: number) => unknown;

/**
 * Applies `change` to each item and `rename` to each key. Returns `value` itself if nothing changes, and otherwise a
 * copy.
 */
function mapShallow(value: object, change: Change, rename = (key: string): string => key): object {
  if (Array.isArray(value)) {
    const items = value.map((item, index) => change(item, "", index));
    return items.every((item, index) => item === value[index]) ? value : items;
  }
  let isSame = true;
  const entries = new Map<string, unknown>();
  for (const [key, item] of Object.entries(value)) {
    let name = rename(key);
    const changed = change(item, key);
    isSame &&= name === key && changed === item;
    // Two keys can become equal after redaction. Number the later one, so that neither value is lost.
    for (let count = 2; name !== key && (entries.has(name) || Object.hasOwn(value, name)); count++)
      name = `${rename(key)} ${count}`;
    entries.set(name, changed);
  }
  return isSame ? value : Object.fromEntries(entries);
}

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

/** The member of a union that `value` belongs to. A discriminator selects one even if the other fields do not fit. */
function optionFor(union: z.ZodUnion, value: unknown): unknown {
  if (!(union instanceof z.ZodDiscriminatedUnion && isRecord(value)))
    return union.options.find((option) => z.safeParse(option, value).success);
  const { discriminator } = union.def;
  return union.options.find(
    (option) => option instanceof z.ZodObject && option.shape[discriminator].values?.has(value[discriminator]),
  );
}

let schemasByType: Map<string, unknown> | undefined;

function schemaOfType(type: string): unknown {
  schemasByType ??= new Map(eventSchemas().EventDesc.options.map((option) => [option.shape.type.value, option]));
  return schemasByType.get(type);
}

/**
 * Returns `desc` with the text redacted, or `desc` itself if the text does not occur. `TextPlan` handles files and
 * digests.
 */
export function withoutText(matcher: TextMatcher, desc: EventDesc): EventDesc;
export function withoutText(matcher: TextMatcher, desc: EventDesc): unknown {
  const eventCut = cutOf(desc);
  // A store's schema is more likely to accept another number than a string in a number's place.
  const redactedNumber = desc.type === "StoreChanged" ? 0 : REDACTED;

  const redactContent = (value: unknown, key = ""): unknown => {
    if (typeof value === "number") return `${value}`.includes(matcher.text) ? redactedNumber : value;
    if (isObject(value)) return mapShallow(value, redactContent, (name) => matcher.redact(name));
    if (typeof value !== "string") return value;
    const mayBeCut = CUT_FIELDS.has(key) && value.length >= MAX_TITLE_CHARS - 1;
    return matcher.redact(value, eventCut ?? (mayBeCut ? "end" : undefined));
  };

  const redactJsonSchema = (value: unknown, key: string): unknown => {
    if (key === "enum" || key === "const" || key === "default" || key === "examples") return redactContent(value);
    if (KEYWORD_VALUES.has(key) || typeof value === "number") return value;
    if (!isObject(value)) return redactContent(value);
    if (!NAMED_SCHEMAS.has(key)) return mapShallow(value, redactJsonSchema);
    return mapShallow(
      value,
      (schema) => redactJsonSchema(schema, ""),
      (name) => matcher.redact(name),
    );
  };

  const redactField = (holder: z.ZodObject, owner: Record<string, unknown>, key: string): unknown => {
    const [schema, value] = [holder.shape[key], owner[key]];
    if (!schema || holder === Source) return redactContent(value, key);
    if (holder === Attachment && key === "url") return value;
    if (holder === Attachment && key === "name") return redactContent(value, key);
    if (isIdentifier(owner, key)) return value;
    if (key === "arguments" && typeof value === "string") return redactedArguments(matcher, value, eventCut);
    const isSchema = holder === ToolSpec ? key === "parameters" : key === "output" && "agent" in owner;
    return isSchema ? redactJsonSchema(value, "") : redactBySchema(schema, value, key);
  };

  const redactBySchema = (schema: unknown, value: unknown, key: string): unknown => {
    if (schema instanceof z.ZodOptional || schema instanceof z.ZodNullable)
      return redactBySchema(schema.unwrap(), value, key);
    if (schema instanceof z.ZodLiteral || schema instanceof z.ZodEnum || schema instanceof z.ZodNumber) return value;
    if (schema instanceof z.ZodArray && Array.isArray(value))
      return mapShallow(value, (item) => redactBySchema(schema.element, item, key));
    if (schema instanceof z.ZodTuple && Array.isArray(value))
      return mapShallow(value, (item, _key, index = 0) => redactBySchema(schema.def.items[index], item, key));
    if (schema instanceof z.ZodUnion) return redactBySchema(optionFor(schema, value), value, key);
    if (!(schema instanceof z.ZodObject && isRecord(value))) return redactContent(value, key);
    if (schema === Attachment && isRemote(`${value.url}`) && matcher.isIn(`${value.url}`))
      return redactedFile(typeof value.name === "string" ? matcher.redact(value.name) : undefined);
    return mapShallow(value, (_, name) => redactField(schema, value, name));
  };

  const schema = schemaOfType(desc.type);
  // In an event from a later release, only `type` is known to be structure.
  if (!schema) return mapShallow(desc, (value, key) => (key === "type" ? value : redactContent(value, key)));
  const redacted = redactBySchema(schema, desc, "");
  if (redacted === desc || desc.type !== "AssistantMessage" || !desc.parts || !isObject(redacted)) return redacted;
  return { ...redacted, parts: partsAfterRedaction(desc, (words) => matcher.redact(words, eventCut)) };
}

function cutOf(desc: EventDesc): Cut | undefined {
  if (desc.type === "PostToolCall" && EXCERPT_TOOLS.has(desc.toolCall.name)) return "excerpts";
  const isUnfinished = desc.type === "AssistantMessage" && !["stop", "tool_calls"].includes(desc.finishReason);
  return isUnfinished ? "end" : undefined;
}

/**
 * Redacting a text that spans several JSON values breaks the JSON. Providers refuse such arguments, so they become
 * `{}`.
 */
function redactedArguments(matcher: TextMatcher, given: string, cut: Cut | undefined): string {
  const redacted = matcher.redact(given, cut);
  return redacted !== given && parseJson(redacted) === undefined && parseJson(given) !== undefined ? "{}" : redacted;
}

/**
 * A reply's parts, with the lengths that they have after redaction. If the text spans two parts, the placeholder
 * belongs to the second. The provider's data on each part is dropped, because it may quote the part.
 */
function partsAfterRedaction(reply: Desc<"AssistantMessage">, redact: (words: string) => string): typeof reply.parts {
  const measure = (words = ""): ((chars: number) => number) => {
    const whole = redact(words);
    let [oldEnd, end] = [0, 0];
    return (chars) => {
      oldEnd += chars;
      const [start, soFar] = [end, redact(words.slice(0, oldEnd))];
      while (end < soFar.length && soFar[end] === whole[end]) end++;
      return end - start;
    };
  };
  const next = { text: measure(reply.content), reasoning: measure(reply.reasoning) };
  return reply.parts?.flatMap(({ kind, chars = 0, interim }) =>
    kind === "provider" ? [] : { kind, chars: kind === "toolCall" ? undefined : next[kind](chars), interim },
  );
}

/**
 * The placeholder for a deleted file. It keeps the other attachments at their indexes, which `Pruned` events refer to.
 */
export function redactedFile(name: string | undefined): Attachment {
  return { mediaType: "text/plain", name, url: `data:text/plain;base64,${btoa(REDACTED)}` };
}
