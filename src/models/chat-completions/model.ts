import type {
  ChatCompletionContentPart,
  ChatCompletionCreateParamsStreaming,
  ChatCompletionFunctionTool,
} from "openai/resources/chat/completions";
import type { Json } from "../../common/json.ts";
import { type AssistantMessage, attachmentsOf, isInline, type ModelMessage } from "../../kernel/events/values.ts";
import { type InputPart, toInputParts, unreadable } from "../attachments.ts";
import { fieldsOf, itemsOf } from "../fields.ts";
import { cacheMarks } from "../history.ts";
import { type BodyFields, BodyWriter, setsField } from "../http/body.ts";
import { isOpenAI, type ProviderOptions, takesImageDetail, takesStreamOptions } from "../http/connection.ts";
import { httpModel, type Target } from "../http/model.ts";
import { placeholderOf } from "../http/upload.ts";
import type { Model, ModelRequest } from "../model.ts";
import { type AddedFields, hasDefaultImageDetail, omits } from "../provider.ts";
import { partsOf, stateFor } from "../reply.ts";
import { outputFormat, toWireCall, toWireCallId } from "../wire.ts";
import { ChatReader } from "./reader.ts";
import { reasoningFields, THINKING_PARTS } from "./reasoning.ts";

/** Options of `chatCompletionsModel`. */
export interface ChatCompletionsOptions extends ProviderOptions {
  /** The field for `maxOutputTokens`. Default: `max_completion_tokens` with OpenAI's address, else `max_tokens`. */
  maxTokensField?: "max_tokens" | "max_completion_tokens";
  /** Whether to ask for usage with `stream_options`. Default: yes, except at Mistral. Unreported usage is estimated. */
  includeUsage?: boolean;
  /** Gives every assistant message a `reasoning_content`, empty if need be. Default: once the model has sent one. */
  requireReasoningContent?: boolean;
  /** The `extra_content` for calls that this model did not make, where it wants a signature on each step's calls. */
  unsignedCallContent?: Json;
}

interface Style {
  origin: string | undefined;
  withBinary: boolean;
  detail: ProviderOptions["imageDetail"];
  requireReasoningContent: boolean;
  unsignedCallContent: Json | undefined;
}

type WireMessage = Record<string, unknown> & { content: string | object[] };

const writer = new BodyWriter<Style>({
  historyField: "messages",
  toItems(message, style, isMarked) {
    const item = toMessage(message, style);
    return [isMarked ? withMark(item) : item];
  },
  toTool: (tool): ChatCompletionFunctionTool => ({ type: "function", function: tool }),
});

/** The body of a request. Only the fields named here go out, because an unknown one is fatal to some providers. */
function chatBody(request: ModelRequest, options: ChatCompletionsOptions, { url, origin, cache }: Target): string {
  const { messages, settings, tools } = request;
  const { toolChoice } = settings;
  const format = outputFormat(request, options);
  const style: Style = {
    origin,
    withBinary: options.attachments !== false,
    detail: options.imageDetail ?? (takesImageDetail(url) && !omits(request, "detail") ? "high" : undefined),
    requireReasoningContent:
      options.requireReasoningContent ??
      messages.some((message) => fieldsOf(stateFor(message, origin)?.data).field === "reasoning_content"),
    unsignedCallContent: options.unsignedCallContent,
  };
  // Neither name works everywhere: OpenAI has retired the old one, and many others never took up the new.
  const maxTokensField = options.maxTokensField ?? (isOpenAI(url) ? "max_completion_tokens" : "max_tokens");
  const marks = wantsMarks(request, cache) && !omits(request, "cache_control") ? cacheMarks(messages) : [];
  const includeUsage = options.includeUsage ?? (takesStreamOptions(url) && !omits(request, "stream_options"));
  const fields: BodyFields<ChatCompletionCreateParamsStreaming> = {
    model: options.model.trim(),
    stream: true,
    stream_options: includeUsage ? { include_usage: true } : undefined,
    prompt_cache_key: cache === "key" && !omits(request, "prompt_cache_key") ? request.cacheKey : undefined,
    temperature: settings.temperature,
    top_p: settings.topP,
    [maxTokensField]: settings.maxOutputTokens,
    reasoning_effort: settings.reasoningEffort,
    response_format: format && { type: "json_schema", json_schema: format },
    ...(tools.length > 0 && {
      tool_choice: typeof toolChoice === "object" ? { type: "function", function: toolChoice } : toolChoice,
      parallel_tool_calls: settings.parallelToolCalls,
    }),
  };
  return writer.write(request, fields, style, marks);
}

function addedFields(request: ModelRequest, options: ChatCompletionsOptions, { url, cache }: Target): AddedFields {
  return {
    stream_options:
      options.includeUsage === undefined && takesStreamOptions(url) && !setsField(request, "stream_options"),
    cache_control: options.cache === undefined && wantsMarks(request, cache),
    detail: takesImageDetail(url) && hasDefaultImageDetail(request, options),
  };
}

/** With a `cache_control` of the user's own, ours could pass the limit of four. */
function wantsMarks({ settings }: ModelRequest, cache: Target["cache"]): boolean {
  return cache === "marks" && !settings.body?.cache_control;
}

/** The mark goes on the last part of the content. On a tool's message itself, OpenRouter is reported to hang. */
function withMark(message: WireMessage): WireMessage {
  if (!message.content) return message;
  const parts = typeof message.content === "string" ? [{ type: "text", text: message.content }] : message.content;
  return { ...message, content: parts.with(-1, { ...parts.at(-1), cache_control: { type: "ephemeral" } }) };
}

function toMessage(message: ModelMessage, style: Style): WireMessage {
  const { role } = message;
  switch (role) {
    case "system":
    case "user":
      return { role, content: toContent(message, style) };
    case "assistant":
      return toAssistantMessage(message, style);
    case "tool":
      return { role, tool_call_id: toWireCallId(message.toolCallId), content: message.content };
  }
}

function toAssistantMessage(message: AssistantMessage, style: Style): WireMessage {
  const state = stateFor(message, style.origin);
  const kept = fieldsOf(state?.data);
  // By position: if a hook has removed the first call, its signature still has to be on whichever comes first.
  const extras = itemsOf(kept.calls);
  const calls = message.toolCalls.map(toWireCall).map(({ id, ...call }, index) => ({
    id,
    type: "function",
    function: call,
    extra_content: extras[index] ?? (index === 0 ? style.unsignedCallContent : undefined),
  }));
  const text = message.content.trim() ? message.content : "";
  return {
    role: "assistant",
    content: kept.field === THINKING_PARTS && message.reasoning ? toThinkingParts(message) : text,
    ...(style.requireReasoningContent && { reasoning_content: "" }),
    ...(state && reasoningFields(state, message.reasoning)),
    tool_calls: calls.length > 0 ? calls : undefined,
  };
}

function toThinkingParts(message: AssistantMessage): object[] {
  return partsOf(message).flatMap((part) => {
    if (!("content" in part) || !part.content) return [];
    const text = { type: "text", text: part.content };
    return part.kind === "text" ? text : { type: "thinking", thinking: [text] };
  });
}

/** Servers for text-only models may take nothing but a string. */
function toContent(message: ModelMessage, { withBinary, detail }: Style): string | ChatCompletionContentPart[] {
  if (attachmentsOf(message).length === 0) return message.content;
  const content = toInputParts(message, withBinary, placeholderOf).map((part) => toContentPart(part, detail));
  return content.every((part) => part.type === "text") ? content.map((part) => part.text).join("\n\n") : content;
}

function toContentPart(part: InputPart, detail: Style["detail"]): ChatCompletionContentPart {
  if (part.kind === "text") return { type: "text", text: part.text };
  if (part.kind === "image") return { type: "image_url", image_url: { url: part.url, detail } };
  // This API has no field for a file's address, and a refusal would fail every later turn too.
  if (!isInline(part.url)) return { type: "text", text: unreadable(part) };
  const audio = /^audio\/(?:x-)?(wav|mpeg|mp3)\b/i.exec(part.mediaType)?.[1]?.toLowerCase();
  if (!audio) return { type: "file", file: { filename: part.name, file_data: part.url } };
  const data = part.url.slice(part.url.indexOf(",") + 1);
  return { type: "input_audio", input_audio: { data, format: audio === "wav" ? "wav" : "mp3" } };
}

/**
 * A model behind the Chat Completions API, which nearly every provider and local server offers.
 *
 * @example
 * const model = chatCompletionsModel({
 *   model: "openai/gpt-oss-120b",
 *   baseURL: "https://api.groq.com/openai/v1",
 *   apiKey: env.GROQ_API_KEY,
 *   contextWindow: 128_000,
 * });
 */
export function chatCompletionsModel(options: ChatCompletionsOptions): Model {
  return httpModel(options, {
    path: "/chat/completions",
    takesResultFiles: false,
    body: chatBody,
    addedFields,
    reader: (reply, request) => new ChatReader(reply, request),
  });
}
