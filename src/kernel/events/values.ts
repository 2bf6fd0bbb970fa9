import * as z from "zod";
import { canonicalText, type Json, parseJson, weightOf } from "../../common/json.ts";
import { MAX_SOURCES, MAX_TOOL_NAME_CHARS } from "../../common/limits.ts";
import { cutToChars } from "../../common/text.ts";

/** Any JSON value. It checks nothing more, because every source of one has been through `JSON.parse`. */
export const JsonValue = z.custom<Json>((value) => value !== undefined, "Expected a JSON value");

/** Tokens used. What the provider did not report is estimated, and `estimated` says so. */
export const Usage = z.object({
  /** Includes `cachedInputTokens` and `cacheWriteTokens`. */
  inputTokens: z.number(),
  /** Includes `reasoningTokens`. */
  outputTokens: z.number(),
  cachedInputTokens: z.number().optional(),
  cacheWriteTokens: z.number().optional(),
  reasoningTokens: z.number().optional(),
  /** In dollars: the provider's figure, or else from the model's `prices`. */
  cost: z.number().optional(),
  /** The model that answered; in a total, the last one. */
  model: z.string().optional(),
  estimated: z.boolean().optional(),
});
export type Usage = z.infer<typeof Usage>;

/** An image or file on a message. `url` is an `https:` address, a `data:` URL, or the path of a stored file, which has its `size` in bytes. */
export const Attachment = z.object({
  mediaType: z.string(),
  name: z.string().optional(),
  url: z.string(),
  size: z.number().optional(),
});
export type Attachment = z.infer<typeof Attachment>;

/** What a user sent. The model never sees `meta`. */
export const Payload = z.object({
  content: z.string(),
  attachments: z.array(Attachment).optional(),
  meta: z.record(z.string(), JsonValue).optional(),
});
export type Payload = z.infer<typeof Payload>;

/** A call that the model asked for. The id is ours, and `arguments` is text that may not be valid JSON. */
export const ToolCall = z.object({ id: z.string(), name: z.string(), arguments: z.string() });
export type ToolCall = z.infer<typeof ToolCall>;

/** What providers allow as a tool's name. */
export const TOOL_NAME = new RegExp(`^[\\w-]{1,${MAX_TOOL_NAME_CHARS}}$`);
export const TOOL_NAME_RULE = `1 to ${MAX_TOOL_NAME_CHARS} letters, digits, "_" or "-"`;

/** A call's arguments as a value. Blank ones are `{}`, and any that are not JSON stay text. */
export function parsedArguments({ arguments: text }: Pick<ToolCall, "arguments">): Json {
  const value = parseJson(text.trim() || "{}");
  return value === undefined ? text : value;
}

/** The same for two calls that ask for the same. */
export function signatureOf(call: Omit<ToolCall, "id">): string {
  return `${call.name} ${canonicalText(parsedArguments(call))}`;
}

/** A tool as the model sees it. `parameters` is a JSON Schema. */
export const ToolSpec = z.object({
  name: z.string(),
  description: z.string(),
  parameters: z.record(z.string(), z.unknown()),
});
export type ToolSpec = z.infer<typeof ToolSpec>;

/** Who is acting. Conversations belong to `owner`, which defaults to `id`. */
export const User = z.object({
  id: z.string(),
  owner: z.string().optional(),
  /** May read private events, write stores and send `Diagnostics`. */
  admin: z.boolean().optional(),
  claims: z.record(z.string(), z.unknown()).optional(),
});
export type User = z.infer<typeof User>;

/** Something that a reply draws on. */
export const Source = z.object({ url: z.string().optional(), title: z.string().optional(), id: z.string().optional() });
export type Source = z.infer<typeof Source>;

/** A tool that the provider ran itself, such as its web search, as clients are shown it. */
export const ProviderCall = ToolCall.extend({ result: JsonValue.optional(), error: z.string().optional() });
export type ProviderCall = z.infer<typeof ProviderCall>;

/** Why a reply ended. After `paused`, the provider goes on with its own tools when it is asked again. */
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
export type FinishReason = z.infer<typeof FinishReason>;

/** Opaque fields that a provider wants back with a reply. They go to `origin` only. */
export const ProviderState = z.object({
  origin: z.string(),
  data: JsonValue.optional(),
  /** The part that repeats the reply's reasoning in the clear. It is dropped when a hook changes the reasoning. */
  quoted: JsonValue.optional(),
});
export type ProviderState = z.infer<typeof ProviderState>;

/** What a part of a reply has besides its words. `data` and `quoted` go to the origin in `providerState` only. */
const PartFields = z.object({
  /** Text that leads up to the answer, and is no part of it. */
  interim: z.boolean().optional(),
  data: JsonValue.optional(),
  /** Fields that repeat or sign the part's words. They are dropped when a hook changes those. */
  quoted: JsonValue.optional(),
});
export type PartFields = z.infer<typeof PartFields>;

/** A part of a reply: the next `chars` of its text or reasoning, its next call, or something of the provider's own. */
export const StoredPart = PartFields.extend({
  kind: z.enum(["text", "reasoning", "toolCall", "provider"]),
  chars: z.number().optional(),
});
export type StoredPart = z.infer<typeof StoredPart>;

/** An error that is safe to show: `code` for programs, `message` for people. */
export const ErrorInfo = z.object({ code: z.string(), message: z.string() });
export type ErrorInfo = z.infer<typeof ErrorInfo>;

export const NO_USAGE: Usage = { inputTokens: 0, outputTokens: 0 };

const AMOUNTS = [
  "inputTokens",
  "outputTokens",
  "cachedInputTokens",
  "cacheWriteTokens",
  "reasoningTokens",
  "cost",
] as const;

/** What a total has gained since it was `earlier`, if anything. */
export function usageSince({ model: _model, ...total }: Usage, earlier: Usage): Usage | undefined {
  for (const key of AMOUNTS) if (total[key] !== undefined) total[key] -= earlier[key] ?? 0;
  return total.inputTokens + total.outputTokens > 0 ? total : undefined;
}

/** The sum of two reports. It is `estimated` if either is, and names the later model. */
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
  /** Read it with `partsOf`. A plain reply has none: its reasoning comes first, then its text, then its calls. */
  parts?: StoredPart[];
  /** It ended as `paused`, so the model that made it goes on from it, with no message between. */
  paused?: boolean;
}

/** A message as a model reads it, in a form that belongs to no provider. */
export type ModelMessage =
  | { role: "system"; content: string }
  | { role: "user"; content: string; attachments?: Attachment[] }
  | AssistantMessage
  | { role: "tool"; content: string; toolCallId: string; name: string; attachments?: Attachment[] };

/** Only the payload of something that has one, with no `undefined` fields. */
export function payloadOf({ content, attachments, meta }: Payload): Payload {
  return { content, ...(attachments?.length && { attachments }), ...(meta && { meta }) };
}

/** About the memory that a payload takes once it is stored, when no file is inline any more. */
export function payloadChars({ content, attachments = [], meta }: Payload): number {
  return attachments.reduce(
    (sum, { url, mediaType, name = "" }) => sum + (isInline(url) ? 0 : url.length) + mediaType.length + name.length,
    content.length + weightOf(meta),
  );
}

/** A file to store. A string is the text of a text file, and otherwise base64 or a `data:` URL. */
export interface NewFile {
  mediaType: string;
  name?: string;
  data: Uint8Array | ArrayBuffer | Blob | ReadableStream<Uint8Array> | string;
  /** Of a stream, if it is known. */
  size?: number;
}

const MAX_SOURCE_KEY_CHARS = 2048;
const MAX_SOURCE_TITLE_CHARS = 300;

/** `sources` with those of `more` that are new. Clients make links of addresses, so any but a web address is dropped. */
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

/** The files of a message, or of an event's description. */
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
 * Whether the bytes are beside the log, to be read with a request's `openFile`.
 *
 * @example
 * const bytes = isStored(file) ? await request.openFile?.(file) : undefined;
 */
export function isStored({ url }: Attachment): boolean {
  return !isInline(url) && !isRemote(url);
}
