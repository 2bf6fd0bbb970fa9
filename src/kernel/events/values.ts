import * as z from "zod";
import { canonicalText, type Json, parseJson, weightOf } from "../../common/json.ts";
import { MAX_SOURCES, MAX_TOOL_NAME_CHARS } from "../../common/limits.ts";
import { cutToChars } from "../../common/text.ts";

/** Any JSON value. Only its presence is checked, because every such value has already been through `JSON.parse`. */
export const JsonValue = z.custom<Json>((value) => value !== undefined, "Expected a JSON value");

/** The tokens that were used. Counts that the provider did not report are estimated, and `estimated` is then true. */
export type Usage = z.infer<typeof Usage>;
export const Usage = z.object({
  /** Includes `cachedInputTokens` and `cacheWriteTokens`. */
  inputTokens: z.number(),
  /** Includes `reasoningTokens`. */
  outputTokens: z.number(),
  cachedInputTokens: z.number().optional(),
  cacheWriteTokens: z.number().optional(),
  reasoningTokens: z.number().optional(),
  /** The cost in dollars, as the provider reported it, or else as computed from the model's `prices`. */
  cost: z.number().optional(),
  /** The model that answered. In a total of several requests, it is the last request's model. */
  model: z.string().optional(),
  estimated: z.boolean().optional(),
});

/**
 * An image or file on a message. `url` is an `https:` URL, a `data:` URL or the path of a stored file. A stored file
 * also has its `size` in bytes.
 */
export type Attachment = z.infer<typeof Attachment>;
export const Attachment = z.object({
  mediaType: z.string(),
  name: z.string().optional(),
  url: z.string(),
  size: z.number().optional(),
  /** If false, the model gets only the file's name, type and size. Tools and clients get the file. */
  forModel: z.boolean().optional(),
});

/** The contents of a user's message. The model never sees `meta`. */
export type Payload = z.infer<typeof Payload>;
export const Payload = z.object({
  content: z.string(),
  attachments: z.array(Attachment).optional(),
  meta: z.record(z.string(), JsonValue).optional(),
});

/** A tool call that the model asked for. turnlog assigns the `id`. `arguments` is text, and may not be valid JSON. */
export type ToolCall = z.infer<typeof ToolCall>;
export const ToolCall = z.object({ id: z.string(), name: z.string(), arguments: z.string() });

/** The tool names that providers accept. */
export const TOOL_NAME = new RegExp(`^[\\w-]{1,${MAX_TOOL_NAME_CHARS}}$`);
export const TOOL_NAME_RULE = `1 to ${MAX_TOOL_NAME_CHARS} letters, digits, "_" or "-"`;

/** Parses a call's arguments. Blank arguments give `{}`, and invalid JSON is returned as a string. */
export function parsedArguments({ arguments: text }: Pick<ToolCall, "arguments">): Json {
  const value = parseJson(text.trim() || "{}");
  return value === undefined ? text : value;
}

/** A key that is equal for two calls of the same tool with the same arguments, whatever their key order and spacing. */
export function signatureOf(call: Omit<ToolCall, "id">): string {
  return `${call.name} ${canonicalText(parsedArguments(call))}`;
}

/** A tool as the model sees it. `parameters` is a JSON Schema. */
export type ToolSpec = z.infer<typeof ToolSpec>;
export const ToolSpec = z.object({
  name: z.string(),
  description: z.string(),
  parameters: z.record(z.string(), z.unknown()),
});

/** The user who makes a request. Conversations belong to `owner`, which defaults to `id`. */
export type User = z.infer<typeof User>;
export const User = z.object({
  id: z.string(),
  owner: z.string().optional(),
  /** An admin may read private events, write stores and send `Diagnostics`. */
  admin: z.boolean().optional(),
  claims: z.record(z.string(), z.unknown()).optional(),
});

/** A web page or document that a reply is based on. */
export type Source = z.infer<typeof Source>;
export const Source = z.object({ url: z.string().optional(), title: z.string().optional(), id: z.string().optional() });

/** A call of a tool that the provider ran itself, such as its web search, in the form that clients receive. */
export type ProviderCall = z.infer<typeof ProviderCall>;
export const ProviderCall = ToolCall.extend({ result: JsonValue.optional(), error: z.string().optional() });

/** Why a reply ended. `paused` means that the provider will continue with its own tools on the next request. */
export type FinishReason = z.infer<typeof FinishReason>;
export const FinishReason = z.enum([
  "stop",
  "tool_calls",
  "length",
  "content_filter",
  "paused",
  "cancelled",
  "error",
  "other",
]);

/** Opaque fields that a provider needs to be sent back with a reply. They are sent only to the same `origin`. */
export type ProviderState = z.infer<typeof ProviderState>;
export const ProviderState = z.object({
  origin: z.string(),
  data: JsonValue.optional(),
  /** Fields that repeat the reply's reasoning as plain text. They are dropped if a hook changes the reasoning. */
  quoted: JsonValue.optional(),
  /** The calls that the model wrote as calls of `call_tool`, and whether it gave their arguments as a string. */
  wrapped: z.array(z.object({ index: z.number(), asText: z.boolean() })).optional(),
});

/**
 * The fields of a reply's part, other than its text. `data` and `quoted` are sent back only to the `origin` in the
 * reply's `providerState`.
 */
const PartFields = z.object({
  /** Marks text that leads up to the final answer and is not part of it. */
  interim: z.boolean().optional(),
  data: JsonValue.optional(),
  /** Fields that repeat or sign the part's text. They are dropped if a hook changes that text. */
  quoted: JsonValue.optional(),
});
export type PartFields = z.infer<typeof PartFields>;

/**
 * One part of a stored reply: the next `chars` characters of its text or reasoning, its next tool call, or an item that
 * only the provider understands.
 */
export type StoredPart = z.infer<typeof StoredPart>;
export const StoredPart = PartFields.extend({
  kind: z.enum(["text", "reasoning", "toolCall", "provider"]),
  chars: z.number().optional(),
});

/** An error that is safe to show: `code` for programs, `message` for people. */
export type ErrorInfo = z.infer<typeof ErrorInfo>;
export const ErrorInfo = z.object({ code: z.string(), message: z.string() });

export const NO_USAGE: Usage = { inputTokens: 0, outputTokens: 0 };

const AMOUNTS = [
  "inputTokens",
  "outputTokens",
  "cachedInputTokens",
  "cacheWriteTokens",
  "reasoningTokens",
  "cost",
] as const;

/** The usage that a running total has added since `earlier`, or `undefined` if it has added no tokens. */
export function usageSince({ model: _model, ...total }: Usage, earlier: Usage): Usage | undefined {
  for (const key of AMOUNTS) if (total[key] !== undefined) total[key] -= earlier[key] ?? 0;
  return total.inputTokens + total.outputTokens > 0 ? total : undefined;
}

/** The sum of two usages. The sum is `estimated` if either is, and has the model of the later one. */
export function addUsage(total: Usage, more: Usage | undefined): Usage {
  if (!more) return total;
  const sum: Usage = { ...total, ...more };
  for (const key of AMOUNTS) {
    if (total[key] !== undefined) sum[key] = total[key] + (more[key] ?? 0);
  }
  if (total.estimated) sum.estimated = true;
  return sum;
}

/** A whole reply of the model. */
export interface AssistantMessage {
  role: "assistant";
  content: string;
  toolCalls: ToolCall[];
  reasoning?: string;
  providerState?: ProviderState;
  /**
   * The order of the reply's parts, which `partsOf` reads. It is left out for the usual order: reasoning, text, calls.
   */
  parts?: StoredPart[];
  /** The reply ended as `paused`, so the same model continues it in the next request, with no message in between. */
  paused?: boolean;
}

/** A message as a model reads it, in a provider-independent form. */
export type ModelMessage =
  | { role: "system"; content: string }
  | { role: "user"; content: string; attachments?: Attachment[] }
  | AssistantMessage
  | { role: "tool"; content: string; toolCallId: string; name: string; attachments?: Attachment[] };

/** Copies only the payload's fields from a message or an event, and leaves out those that are empty. */
export function payloadOf({ content, attachments, meta }: Payload): Payload {
  return { content, ...(attachments?.length && { attachments }), ...(meta && { meta }) };
}

/**
 * Estimates the memory that a payload takes once it is stored. Inline files are not counted, as they are stored apart.
 */
export function payloadChars({ content, attachments = [], meta }: Payload): number {
  return attachments.reduce(
    (sum, { url, mediaType, name = "" }) => sum + (isInline(url) ? 0 : url.length) + mediaType.length + name.length,
    content.length + weightOf(meta),
  );
}

/**
 * A file to store. If `data` is a string, it is the text of a text file, or for other types base64 or a `data:` URL.
 */
export interface NewFile {
  mediaType: string;
  name?: string;
  data: Uint8Array | ArrayBuffer | Blob | ReadableStream<Uint8Array> | string;
  /** The size in bytes, if `data` is a stream whose size is known. */
  size?: number;
  /** If false, the model gets only the file's name, type and size. Tools and clients get the file. */
  forModel?: boolean;
}

const MAX_SOURCE_KEY_CHARS = 2048;
const MAX_SOURCE_TITLE_CHARS = 300;

/**
 * Merges `more` into `sources`, without duplicates. Clients show URLs as links, so only HTTP and HTTPS URLs are kept.
 */
export function addSources(sources: Source[] = [], more: Source[] = []): Source[] {
  const known = new Map(sources.map((source) => [source.url ?? source.id ?? source.title, source]));
  for (const { url: address = "", title = "", id = "" } of more) {
    const url = isRemote(address) ? address : "";
    const shortTitle = cutToChars(title, MAX_SOURCE_TITLE_CHARS);
    const key = url || id || (address ? "" : shortTitle);
    if (!key || url.length + id.length > MAX_SOURCE_KEY_CHARS) continue;
    if (known.has(key) ? known.get(key)?.title : known.size === MAX_SOURCES) continue;
    known.set(key, { ...(url && { url }), ...(title && { title: shortTitle }), ...(id && { id }) });
  }
  return [...known.values()];
}

const NO_FILES: readonly Attachment[] = [];

/** The attachments of a message, or of an event's `desc`. */
export function attachmentsOf(
  holder: ({ role: string } | { type: string }) & { attachments?: Attachment[] },
): readonly Attachment[] {
  return holder.attachments ?? NO_FILES;
}

/** The id in a stored file's `url`. */
export function fileIdOf({ url }: Pick<Attachment, "url">): string {
  return url.slice(url.lastIndexOf("/") + 1);
}

export function isRemote(url: string): boolean {
  return /^https?:/i.test(url);
}

export function isInline(url: string): boolean {
  return /^data:/i.test(url);
}

/**
 * Whether the attachment is a file that the conversation stores, and not a web or `data:` URL. A model reads such a
 * file with the request's `openFile`.
 *
 * @example
 * const stream = isStored(file) ? await request.openFile?.(file) : undefined;
 */
export function isStored({ url }: Attachment): boolean {
  return !isInline(url) && !isRemote(url);
}
