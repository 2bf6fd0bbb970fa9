// Taking a text out of one event. The events' schema tells structure from content, and whatever it does not describe is
// content, so a field that is added later is covered without a change here.

import * as z from "zod";
import { isRecord, parseJson } from "../../common/json.ts";
import { MAX_TITLE_CHARS } from "../../common/limits.ts";
import { REDACTED } from "../../kernel/events/redaction.ts";
import { type Desc, EventDesc } from "../../kernel/events/schema.ts";
import { Attachment, isRemote, Source, ToolSpec } from "../../kernel/events/values.ts";
import type { Cut, TextMatcher } from "./matching.ts";

/** Fields that hold an id, a name or a code. The fold or a provider depends on their values, so they are never redacted. */
const IDENTIFIER_FIELDS = new Set([
  ...["id", "turn", "continues", "series", "scheduledBy", "child", "via", "parent", "root", "caps", "fork", "from"],
  ...["by", "author", "owner", "agent", "name", "nearest", "model", "origin"],
  ...["code", "cron", "timeZone", "mediaType", "charset", "digest", "edited"],
]);

function isIdentifier(owner: Record<string, unknown>, key: string): boolean {
  if (key === "name") return owner.type !== "FileStored" && owner.part !== "file";
  // A retry and an omission give their cause as an error code. Elsewhere the cause is free text.
  if (key === "cause") return owner.type === "StepRetried" || owner.type === "Pruned" || "part" in owner;
  return (IDENTIFIER_FIELDS.has(key) || key.endsWith("Id")) && !isRecord(owner[key]);
}

/** Fields that are cut to a limit with no mark. No such limit is below that of a title. */
const CUT_FIELDS = new Set(["title", "name", "cause", "detail", "message", "uncut"]);
const EXCERPT_TOOLS = new Set(["search_back", "read_back"]);
/** In a JSON Schema: the keywords whose keys are the user's own names, and those whose values are keywords too. */
const NAMED_SCHEMAS = new Set(["properties", "$defs", "definitions"]);
const KEYWORD_VALUES = new Set(["type", "format", "$schema"]);

type Change = (item: unknown, key: string) => unknown;

/** `value` itself if `change` leaves each of its items, and otherwise a copy. */
function mapped(value: object, change: Change, rename = (key: string): string => key): object {
  if (Array.isArray(value)) {
    const items = value.map((item) => change(item, ""));
    return items.every((item, index) => item === value[index]) ? value : items;
  }
  let isSame = true;
  const entries = new Map<string, unknown>();
  for (const [key, item] of Object.entries(value)) {
    let name = rename(key);
    const changed = change(item, key);
    isSame &&= name === key && changed === item;
    // Two keys may come to read the same, and neither value may be lost.
    for (let count = 2; name !== key && (entries.has(name) || Object.hasOwn(value, name)); count++)
      name = `${rename(key)} ${count}`;
    entries.set(name, changed);
  }
  return isSame ? value : Object.fromEntries(entries);
}

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

/** The member of a union that `value` claims to be. */
function optionFor(union: z.ZodDiscriminatedUnion, value: Record<string, unknown>): unknown {
  const { discriminator } = union.def;
  return union.options.find(
    (option) => option instanceof z.ZodObject && option.shape[discriminator].values?.has(value[discriminator]),
  );
}

const schemaOfType = new Map<string, unknown>(EventDesc.options.map((option) => [option.shape.type.value, option]));

/** `desc` without the text, or `desc` itself if it does not hold it. Files' bytes and digests are not its concern. */
export function withoutText(matcher: TextMatcher, desc: EventDesc): EventDesc;
export function withoutText(matcher: TextMatcher, desc: EventDesc): unknown {
  const eventCut = cutOf(desc);
  // A store's schema is likelier to go on taking a number than a string in its place.
  const redactedNumber = desc.type === "StoreChanged" ? 0 : REDACTED;

  const content = (value: unknown, key = ""): unknown => {
    if (typeof value === "number") return `${value}`.includes(matcher.text) ? redactedNumber : value;
    if (isObject(value)) return mapped(value, content, (name) => matcher.redact(name));
    if (typeof value !== "string") return value;
    const mayBeCut = CUT_FIELDS.has(key) && value.length >= MAX_TITLE_CHARS - 1;
    return matcher.redact(value, eventCut ?? (mayBeCut ? "end" : undefined));
  };

  const jsonSchema = (value: unknown, key: string): unknown => {
    if (key === "enum" || key === "const" || key === "default" || key === "examples") return content(value);
    if (KEYWORD_VALUES.has(key) || typeof value === "number") return value;
    if (!isObject(value)) return content(value);
    if (!NAMED_SCHEMAS.has(key)) return mapped(value, jsonSchema);
    return mapped(
      value,
      (schema) => jsonSchema(schema, ""),
      (name) => matcher.redact(name),
    );
  };

  const field = (holder: z.ZodObject, owner: Record<string, unknown>, key: string): unknown => {
    const [schema, value] = [holder.shape[key], owner[key]];
    if (!schema || holder === Source) return content(value, key);
    if (holder === Attachment && key === "url") return value;
    if (holder === Attachment && key === "name") return content(value, key);
    if (isIdentifier(owner, key)) return value;
    if (key === "arguments" && typeof value === "string") return redactedArguments(matcher, value, eventCut);
    const isSchema = holder === ToolSpec ? key === "parameters" : key === "output" && "agent" in owner;
    return isSchema ? jsonSchema(value, "") : described(schema, value, key);
  };

  const described = (schema: unknown, value: unknown, key: string): unknown => {
    if (schema instanceof z.ZodOptional || schema instanceof z.ZodNullable)
      return described(schema.unwrap(), value, key);
    if (schema instanceof z.ZodLiteral || schema instanceof z.ZodEnum || schema instanceof z.ZodNumber) return value;
    if (schema instanceof z.ZodArray && Array.isArray(value))
      return mapped(value, (item) => described(schema.element, item, key));
    if (!isRecord(value)) return content(value, key);
    if (schema instanceof z.ZodDiscriminatedUnion) return described(optionFor(schema, value), value, key);
    if (!(schema instanceof z.ZodObject)) return content(value, key);
    if (schema === Attachment && isRemote(`${value.url}`) && matcher.isIn(`${value.url}`))
      return redactedFile(typeof value.name === "string" ? matcher.redact(value.name) : undefined);
    return mapped(value, (_, name) => field(schema, value, name));
  };

  const schema = schemaOfType.get(desc.type);
  // Of an event from a later release, only the type is known to be structure.
  if (!schema) return mapped(desc, (value, key) => (key === "type" ? value : content(value, key)));
  const redacted = described(schema, desc, "");
  if (redacted === desc || desc.type !== "AssistantMessage" || !desc.parts || !isObject(redacted)) return redacted;
  return { ...redacted, parts: remeasured(desc, (words) => matcher.redact(words, eventCut)) };
}

function cutOf(desc: EventDesc): Cut | undefined {
  if (desc.type === "PostToolCall" && EXCERPT_TOOLS.has(desc.toolCall.name)) return "excerpts";
  const isUnfinished = desc.type === "AssistantMessage" && !["stop", "tool_calls"].includes(desc.finishReason);
  return isUnfinished ? "end" : undefined;
}

/** A text that spans several values leaves no JSON behind, and providers refuse arguments that are not JSON. */
function redactedArguments(matcher: TextMatcher, given: string, cut: Cut | undefined): string {
  const redacted = matcher.redact(given, cut);
  return redacted !== given && parseJson(redacted) === undefined && parseJson(given) !== undefined ? "{}" : redacted;
}

/**
 * A reply's parts, with the lengths that they have once its words are redacted. The placeholder for a text that spans
 * two parts belongs to the second. What the provider has attached to the parts may quote them, and is left out.
 */
function remeasured(reply: Desc<"AssistantMessage">, redact: (words: string) => string): typeof reply.parts {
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

/** Stands in for a file that is gone. The other files of its message keep their places, which pruning refers to. */
export function redactedFile(name: string | undefined): Attachment {
  return { mediaType: "text/plain", name, url: `data:text/plain;base64,${btoa(REDACTED)}` };
}
