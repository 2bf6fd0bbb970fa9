import type {
  FunctionTool,
  ResponseCreateParamsStreaming,
  ResponseInputContent,
} from "openai/resources/responses/responses";
import { type AssistantMessage, attachmentsOf, type ModelMessage } from "../../events/values.ts";
import { type InputPart, toInputParts } from "../attachments.ts";
import { type Fields, fieldsOf, itemsOf } from "../fields.ts";
import { HistoryWriter, joinBody, outputFormat, stateFor, toolWriter, toWireCall, toWireCallId } from "../http/body.ts";
import type { ProviderOptions } from "../http/connection.ts";
import { providerModel, type Target } from "../http/exchange.ts";
import { placeholderOf } from "../http/upload.ts";
import type { Model, ModelRequest } from "../model.ts";
import { partsOf, type ReplyPart } from "../reply.ts";
import { GAP, ResponsesReader } from "./reader.ts";

/** Options of `responsesModel`. */
export interface ResponsesOptions extends ProviderOptions {
  /** Asks for a summary of the reasoning, which streams as reasoning. OpenAI shows none otherwise. */
  reasoningSummary?: "auto" | "concise" | "detailed";
}

/** All that a message's JSON depends on, besides the message. */
interface Style {
  origin: string | undefined;
  withBinary: boolean;
  detail: NonNullable<ProviderOptions["imageDetail"]>;
}

const history = new HistoryWriter(toItems);
// Left to this API's default, strict mode would make every optional parameter required.
const writeTools = toolWriter((tool): FunctionTool => ({ type: "function", ...tool, strict: false }));

/** The body of a request. Only the fields named here go out. */
function responsesBody(request: ModelRequest, options: ResponsesOptions, { origin, cache }: Target): string {
  const { messages, settings, tools } = request;
  const { toolChoice, reasoningEffort: effort } = settings;
  const { reasoningSummary: summary } = options;
  const format = outputFormat(request, options);
  return joinBody<ResponseCreateParamsStreaming>({
    fields: {
      model: options.model.trim(),
      stream: true,
      store: false,
      prompt_cache_key: cache === "key" ? request.cacheKey : undefined,
      include: origin ? ["reasoning.encrypted_content"] : undefined,
      temperature: settings.temperature,
      top_p: settings.topP,
      max_output_tokens: settings.maxOutputTokens,
      reasoning: effort || summary ? { effort, summary } : undefined,
      text: format && { format: { type: "json_schema", ...format } },
      ...(tools.length > 0 && {
        tool_choice: typeof toolChoice === "object" ? { type: "function", name: toolChoice.name } : toolChoice,
        parallel_tool_calls: settings.parallelToolCalls,
      }),
    },
    extra: settings.body,
    historyField: "input",
    history: history.write(messages, {
      origin,
      withBinary: options.attachments !== false,
      detail: options.imageDetail ?? "high",
    }),
    tools: writeTools(tools),
  });
}

function toItems(message: ModelMessage, style: Style): object[] {
  const { role, content } = message;
  switch (role) {
    case "system":
      return [{ role, content }];
    case "user":
      return [{ role, content: toContent(message, style) }];
    case "assistant":
      return toAssistantItems(message, style);
    case "tool":
      return [
        { type: "function_call_output", call_id: toWireCallId(message.toolCallId), output: toContent(message, style) },
      ];
  }
}

function toAssistantItems(message: AssistantMessage, { origin }: Style): object[] {
  const state = stateFor(message, origin);
  const parts = state?.data ? formatOneParts(message, fieldsOf(state.data)) : partsOf(message, origin);
  const items: object[] = [];
  const begun = new Set<ReplyPart["kind"]>();
  // Each reasoning item goes before what it led to. One that a hook left with nothing after it would be refused.
  let length = 0;
  for (const part of parts) {
    const { id, encrypted, phase } = fieldsOf(part.data);
    const whole = "content" in part ? part.content : "";
    const text = begun.has(part.kind) && whole.startsWith(GAP) ? whole.slice(GAP.length) : whole;
    if (whole) begun.add(part.kind);
    if (part.kind === "toolCall") {
      const { id: call_id, ...call } = toWireCall(part.call);
      length = items.push({ type: "function_call", call_id, ...call });
    } else if (part.kind === "provider") length = items.push(fieldsOf(part.data));
    else if (part.kind === "text" && text.trim()) length = items.push({ role: "assistant", content: text, phase });
    else if (part.kind === "reasoning" && part.data && (encrypted || text)) {
      const body = encrypted ? { encrypted_content: encrypted } : { content: [{ type: "reasoning_text", text }] };
      items.push({ type: "reasoning", id, summary: [], ...body });
    }
  }
  return items.slice(0, length);
}

/**
 * Format 1 kept one `phase`, and a list of reasoning items. An item's `place` is 0 before the text and the calls, and
 * otherwise one more than the index of the call that follows.
 */
function formatOneParts({ content, reasoning = "", toolCalls }: AssistantMessage, state: Fields): ReplyPart[] {
  const kept = itemsOf(state.reasoning).map(fieldsOf);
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

function toContent(message: ModelMessage, { withBinary, detail }: Style): string | ResponseInputContent[] {
  const files = attachmentsOf(message);
  if (files.length === 0) return message.content;
  return toInputParts(message.content, files, withBinary, placeholderOf).map((part) => toContentPart(part, detail));
}

function toContentPart(part: InputPart, detail: Style["detail"]): ResponseInputContent {
  if (part.kind === "text") return { type: "input_text", text: part.text };
  if (part.kind === "image") return { type: "input_image", image_url: part.url, detail };
  if (part.inline) return { type: "input_file", filename: part.name, file_data: part.url };
  return { type: "input_file", file_url: part.url };
}

/**
 * A model behind the Responses API, which OpenAI's current models need to use tools while reasoning.
 * Requests say `store: false`: the reasoning travels from step to step, encrypted, in the conversation's log.
 *
 * @example
 * const model = responsesModel({
 *   model: "gpt-5.5",
 *   apiKey: env.OPENAI_API_KEY,
 *   contextWindow: 272_000,
 *   settings: { reasoningEffort: "low" },
 * });
 */
export function responsesModel(options: ResponsesOptions): Model {
  return providerModel(options, {
    path: "/responses",
    takesResultFiles: true,
    body: responsesBody,
    reader: (reply) => new ResponsesReader(reply),
  });
}
