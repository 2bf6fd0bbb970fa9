import type {
  FunctionTool,
  ResponseCreateParamsStreaming,
  ResponseInputContent,
  ResponseInputImageContent,
} from "openai/resources/responses/responses";
import { type AssistantMessage, attachmentsOf, isInline, type ModelMessage } from "../../kernel/events/values.ts";
import { COMMON_FILE_TYPES, type InputPart, toInputParts } from "../attachments.ts";
import { type Fields, fieldsOf, objectsOf } from "../fields.ts";
import { type BodyFields, BodyWriter, setsField } from "../http/body.ts";
import type { ProviderOptions } from "../http/connection.ts";
import { httpModel, type Target } from "../http/model.ts";
import { placeholderOf } from "../http/upload.ts";
import type { Model, ModelRequest } from "../model.ts";
import { type AddedFields, hasDefaultImageDetail, omits } from "../provider.ts";
import { partsOf, type ReplyPart, stateFor } from "../reply.ts";
import { outputFormat, toWireCall, toWireCallId } from "../wire.ts";
import { GAP, ResponsesReader } from "./reader.ts";

/** Options of `responsesModel`. */
export interface ResponsesOptions extends ProviderOptions {
  /**
   * Requests a summary of the reasoning, which is streamed as reasoning. Without this option, OpenAI shows no
   * reasoning.
   */
  reasoningSummary?: "auto" | "concise" | "detailed";
}

interface MessageOptions {
  origin: string | undefined;
  withBinary: boolean;
  detail: ProviderOptions["imageDetail"];
}

/** The `openai` package types an image's `detail` as required in a message, though it documents a default for it. */
type ContentPart = ResponseInputContent | ResponseInputImageContent;

/** OpenAI's models that do not reason. They refuse a request that asks for encrypted reasoning. */
const NO_REASONING = /(?:^|[/:])(?:gpt-[34]|chatgpt-|gpt-5-chat)/;

const writer = new BodyWriter<MessageOptions>({
  historyField: "input",
  toItems,
  // This API defaults to strict mode, which would make every optional parameter required.
  toTool: (tool): FunctionTool => ({ type: "function", ...tool, strict: false }),
});

/** Builds a request's body. Only the fields named here are sent. */
function responsesBody(request: ModelRequest, options: ResponsesOptions, { origin, cache }: Target): string {
  const { settings, tools } = request;
  const { toolChoice, reasoningEffort: effort } = settings;
  const { reasoningSummary: summary } = options;
  const format = outputFormat(request, options);
  const detail = options.imageDetail ?? (omits(request, "detail") ? undefined : "high");
  const messageOptions: MessageOptions = { origin, withBinary: options.attachments !== false, detail };
  const fields: BodyFields<ResponseCreateParamsStreaming> = {
    model: options.model.trim(),
    stream: true,
    store: false,
    prompt_cache_key: cache === "key" && !omits(request, "prompt_cache_key") ? request.cacheKey : undefined,
    include:
      wantsEncryptedReasoning(options, origin) && !omits(request, "include")
        ? ["reasoning.encrypted_content"]
        : undefined,
    temperature: settings.temperature,
    top_p: settings.topP,
    max_output_tokens: settings.maxOutputTokens,
    reasoning: effort || summary ? { effort, summary } : undefined,
    text: format && { format: { type: "json_schema", ...format } },
    ...(tools.length > 0 && {
      tool_choice: typeof toolChoice === "object" ? { type: "function", name: toolChoice.name } : toolChoice,
      parallel_tool_calls: settings.parallelToolCalls,
    }),
  };
  return writer.write(request, fields, messageOptions);
}

function wantsEncryptedReasoning({ model }: ResponsesOptions, origin: string | undefined): boolean {
  return origin !== undefined && !NO_REASONING.test(model.trim());
}

function addedFields(request: ModelRequest, options: ResponsesOptions, { origin }: Target): AddedFields {
  return {
    include: wantsEncryptedReasoning(options, origin) && !setsField(request, "include"),
    detail: hasDefaultImageDetail(request, options),
  };
}

function toItems(message: ModelMessage, messageOptions: MessageOptions): object[] {
  const { role } = message;
  switch (role) {
    case "system":
    case "user":
      return [{ role, content: toContent(message, messageOptions) }];
    case "assistant":
      return toAssistantItems(message, messageOptions);
    case "tool":
      return [
        {
          type: "function_call_output",
          call_id: toWireCallId(message.toolCallId),
          output: toContent(message, messageOptions),
        },
      ];
  }
}

function toAssistantItems(message: AssistantMessage, { origin }: MessageOptions): object[] {
  const state = stateFor(message, origin);
  const parts = state?.data ? formatOneParts(message, fieldsOf(state.data)) : partsOf(message, origin);
  const begun = new Set<ReplyPart["kind"]>();
  const items = parts.flatMap<Record<string, unknown>>((part) => {
    const whole = "content" in part ? part.content : "";
    const text = begun.has(part.kind) && whole.startsWith(GAP) ? whole.slice(GAP.length) : whole;
    if (whole) begun.add(part.kind);
    return toItem(part, text) ?? [];
  });
  // The API rejects a reasoning item with nothing after it, which can happen if a hook removed the text or the calls.
  return items.slice(0, items.findLastIndex(({ type }) => type !== "reasoning") + 1);
}

function toItem(part: ReplyPart, text: string): Record<string, unknown> | undefined {
  const data = fieldsOf(part.data);
  switch (part.kind) {
    case "text":
      return text.trim() ? { role: "assistant", content: text, phase: data.phase } : undefined;
    case "reasoning": {
      const item = { type: "reasoning", id: data.id, summary: [] };
      if (data.encrypted) return { ...item, encrypted_content: data.encrypted };
      return part.data && text ? { ...item, content: [{ type: "reasoning_text", text }] } : undefined;
    }
    case "toolCall": {
      const { id, ...call } = toWireCall(part.call);
      return { type: "function_call", call_id: id, ...call };
    }
    case "provider":
      return data;
  }
}

/**
 * Rebuilds the parts of a reply that was stored in log format 1, which has one `phase` and a list of reasoning items
 * instead. An item's `place` is 0 if it comes before the text and the calls, and otherwise one more than the index of
 * the call that follows it.
 */
function formatOneParts({ content, reasoning = "", toolCalls }: AssistantMessage, state: Fields): ReplyPart[] {
  const kept = objectsOf(state.reasoning);
  const clear = kept.find((item) => !item.encrypted);
  const reasoningAt = (place: number): ReplyPart[] =>
    kept
      .filter((item) => item.place === place)
      .map((data) => ({ kind: "reasoning", content: data === clear ? reasoning : "", data }));
  return [
    ...reasoningAt(0),
    { kind: "text", content, data: state },
    ...toolCalls.flatMap((call, index): ReplyPart[] => [...reasoningAt(index + 1), { kind: "toolCall", call }]),
  ];
}

function toContent(message: ModelMessage, { withBinary, detail }: MessageOptions): string | ContentPart[] {
  if (attachmentsOf(message).length === 0) return message.content;
  return toInputParts(message, withBinary, placeholderOf).map((part) => toContentPart(part, detail));
}

function toContentPart(part: InputPart, detail: MessageOptions["detail"]): ContentPart {
  if (part.kind === "text") return { type: "input_text", text: part.text };
  if (part.kind === "image") return { type: "input_image", image_url: part.url, detail };
  if (isInline(part.url)) return { type: "input_file", filename: part.name, file_data: part.url };
  return { type: "input_file", file_url: part.url };
}

/**
 * A model behind the Responses API, which OpenAI's current models need in order to use tools while reasoning. Requests
 * are sent with `store: false`, and the encrypted reasoning is kept in the conversation's log between steps.
 *
 * @example
 * const model = responsesModel({
 *   model: "gpt-6.1-sol",
 *   apiKey: env.OPENAI_API_KEY,
 *   contextWindow: 272_000,
 *   settings: { reasoningEffort: "low" },
 * });
 */
export function responsesModel(options: ResponsesOptions): Model {
  const { fileTypes = COMMON_FILE_TYPES } = options;
  return httpModel(
    { ...options, fileTypes },
    {
      path: "/responses",
      takesResultFiles: true,
      body: responsesBody,
      addedFields,
      reader: (reply) => new ResponsesReader(reply),
    },
  );
}
