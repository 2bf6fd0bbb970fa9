import type {
  ChatCompletionContentPart,
  ChatCompletionCreateParamsStreaming,
  ChatCompletionFunctionTool,
} from "openai/resources/chat/completions";
import type { Json } from "../../common/json.ts";
import { type AssistantMessage, attachmentsOf, isInline, type ModelMessage } from "../../kernel/events/values.ts";
import { COMMON_FILE_TYPES, type InputPart, toInputParts, unreadable } from "../attachments.ts";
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
  /**
   * The field that carries `maxOutputTokens`. Default: `max_completion_tokens` at OpenAI, and `max_tokens` elsewhere.
   */
  maxTokensField?: "max_tokens" | "max_completion_tokens";
  /** Whether to ask for usage with `stream_options`. Default: yes, except at Mistral. Unreported usage is estimated. */
  includeUsage?: boolean;
  /**
   * Whether every assistant message is sent with a `reasoning_content`, even an empty one. Default: true once the model
   * has sent that field.
   */
  requireReasoningContent?: boolean;
  /**
   * The `extra_content` to send with calls that another model made, if this model requires a signature on each step's
   * calls.
   */
  unsignedCallContent?: Json;
}

interface MessageOptions {
  origin: string | undefined;
  withBinary: boolean;
  detail: ProviderOptions["imageDetail"];
  requireReasoningContent: boolean;
  unsignedCallContent: Json | undefined;
}

type WireMessage = Record<string, unknown> & { content: string | object[] };

const writer = new BodyWriter<MessageOptions>({
  historyField: "messages",
  toItems(message, messageOptions, isMarked) {
    const item = toMessage(message, messageOptions);
    return [isMarked ? withMark(item) : item];
  },
  toTool: (tool): ChatCompletionFunctionTool => ({ type: "function", function: tool }),
});

/** Builds a request's body. Only the fields named here are sent, because some providers reject any unknown field. */
function chatBody(request: ModelRequest, options: ChatCompletionsOptions, { url, origin, cache }: Target): string {
  const { messages, settings, tools } = request;
  const { toolChoice } = settings;
  const format = outputFormat(request, options);
  const messageOptions: MessageOptions = {
    origin,
    withBinary: options.attachments !== false,
    detail: options.imageDetail ?? (takesImageDetail(url) && !omits(request, "detail") ? "high" : undefined),
    requireReasoningContent:
      options.requireReasoningContent ??
      messages.some((message) => fieldsOf(stateFor(message, origin)?.data).field === "reasoning_content"),
    unsignedCallContent: options.unsignedCallContent,
  };
  // Neither name works everywhere: OpenAI has retired `max_tokens`, and many others never adopted its replacement.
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
  return writer.write(request, fields, messageOptions, marks);
}

function addedFields(request: ModelRequest, options: ChatCompletionsOptions, { url, cache }: Target): AddedFields {
  return {
    stream_options:
      options.includeUsage === undefined && takesStreamOptions(url) && !setsField(request, "stream_options"),
    cache_control: options.cache === undefined && wantsMarks(request, cache),
    detail: takesImageDetail(url) && hasDefaultImageDetail(request, options),
  };
}

/**
 * If the user sets `cache_control` we add no marks, because together they could exceed the provider's limit of four.
 */
function wantsMarks({ settings }: ModelRequest, cache: Target["cache"]): boolean {
  return cache === "marks" && !settings.body?.cache_control;
}

/**
 * Adds a cache mark to the content's last part. OpenRouter is reported to hang if a tool message itself has the mark.
 */
function withMark(message: WireMessage): WireMessage {
  if (!message.content) return message;
  const parts = typeof message.content === "string" ? [{ type: "text", text: message.content }] : message.content;
  return { ...message, content: parts.with(-1, { ...parts.at(-1), cache_control: { type: "ephemeral" } }) };
}

function toMessage(message: ModelMessage, messageOptions: MessageOptions): WireMessage {
  const { role } = message;
  switch (role) {
    case "system":
    case "user":
      return { role, content: toContent(message, messageOptions) };
    case "assistant":
      return toAssistantMessage(message, messageOptions);
    case "tool":
      return { role, tool_call_id: toWireCallId(message.toolCallId), content: message.content };
  }
}

function toAssistantMessage(message: AssistantMessage, messageOptions: MessageOptions): WireMessage {
  const state = stateFor(message, messageOptions.origin);
  const kept = fieldsOf(state?.data);
  // Extras are matched by position: if a hook removed the first call, its signature must be on the call that is now
  // first.
  const extras = itemsOf(kept.calls);
  const calls = message.toolCalls.map(toWireCall).map(({ id, ...call }, index) => ({
    id,
    type: "function",
    function: call,
    extra_content: extras[index] ?? (index === 0 ? messageOptions.unsignedCallContent : undefined),
  }));
  const text = message.content.trim() ? message.content : "";
  return {
    role: "assistant",
    content: kept.field === THINKING_PARTS && message.reasoning ? toThinkingParts(message) : text,
    ...(messageOptions.requireReasoningContent && { reasoning_content: "" }),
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

/** Content with only text is sent as one string, because servers for text-only models may not accept parts. */
function toContent(
  message: ModelMessage,
  { withBinary, detail }: MessageOptions,
): string | ChatCompletionContentPart[] {
  if (attachmentsOf(message).length === 0) return message.content;
  const content = toInputParts(message, withBinary, placeholderOf).map((part) => toContentPart(part, detail));
  return content.every((part) => part.type === "text") ? content.map((part) => part.text).join("\n\n") : content;
}

function toContentPart(part: InputPart, detail: MessageOptions["detail"]): ChatCompletionContentPart {
  if (part.kind === "text") return { type: "text", text: part.text };
  if (part.kind === "image") return { type: "image_url", image_url: { url: part.url, detail } };
  // This API has no field for a file's URL, and a rejected request would also fail every later turn.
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
  const { fileTypes = [...COMMON_FILE_TYPES, "audio/wav", "audio/mpeg", "audio/mp3"] } = options;
  return httpModel(
    { ...options, fileTypes },
    {
      path: "/chat/completions",
      takesResultFiles: false,
      body: chatBody,
      addedFields,
      reader: (reply, request) => new ChatReader(reply, request),
    },
  );
}
