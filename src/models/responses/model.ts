import type { FunctionTool, ResponseInputContent } from "openai/resources/responses/responses";
import type { AssistantMessage, ModelMessage } from "../../events/values.ts";
import { type InputPart, toInputParts } from "../attachments.ts";
import { type Fields, fieldsOf, itemsOf } from "../fields.ts";
import type { ProviderOptions } from "../http/connection.ts";
import { providerModel } from "../http/exchange.ts";
import {
  HistoryWriter,
  joinBody,
  outputFormat,
  stateFor,
  toolWriter,
  toWireCall,
  toWireCallId,
} from "../http/request.ts";
import type { Model, ModelRequest } from "../model.ts";
import { ResponsesReader } from "./reader.ts";

/** Options of `responsesModel`. */
export interface ResponsesOptions extends ProviderOptions {
  /** Asks for a summary of the reasoning, which streams as reasoning. OpenAI shows none otherwise. */
  reasoningSummary?: "auto" | "concise" | "detailed";
}

/** All that a message's JSON depends on, besides the message. */
interface Style {
  origin: string | undefined;
  withBinary: boolean;
}

const history = new HistoryWriter(toItems);
// Left to this API's default, strict mode would make every optional parameter required.
const writeTools = toolWriter((tool): FunctionTool => ({ type: "function", ...tool, strict: false }));

/** The body of a request. Only the fields named here go out. */
export function responsesBody(request: ModelRequest, options: ResponsesOptions, origin: string | undefined): string {
  const { messages, settings, tools } = request;
  const { toolChoice, reasoningEffort: effort } = settings;
  const { reasoningSummary: summary } = options;
  const format = outputFormat(request, options);
  return joinBody({
    fields: {
      model: options.model.trim(),
      stream: true,
      store: false,
      include: origin && ["reasoning.encrypted_content"],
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
    history: history.write(messages, { origin, withBinary: options.attachments !== false }),
    tools: writeTools(tools),
  });
}

function toItems(message: ModelMessage, style: Style): object[] {
  const { role, content } = message;
  switch (role) {
    case "system":
      return [{ role, content }];
    case "user":
      if (!message.attachments?.length) return [{ role, content }];
      return [{ role, content: toInputParts(content, message.attachments, style.withBinary).map(toContent) }];
    case "assistant":
      return toAssistantItems(message, style);
    case "tool":
      return [{ type: "function_call_output", call_id: toWireCallId(message.toolCallId), output: content }];
  }
}

/** Each reasoning item goes before what it led to. One that a hook left with nothing after it would be refused. */
function toAssistantItems(message: AssistantMessage, { origin }: Style): object[] {
  const data = fieldsOf(stateFor(message, origin)?.data);
  const kept = itemsOf(data.reasoning).map(fieldsOf);
  const clear = kept.find((item) => !item.encrypted);
  const toReasoning = (item: Fields): object[] => {
    const head = { type: "reasoning", id: item.id, summary: [] };
    if (item.encrypted) return [{ ...head, encrypted_content: item.encrypted }];
    if (item !== clear || !message.reasoning) return [];
    return [{ ...head, content: [{ type: "reasoning_text", text: message.reasoning }] }];
  };
  const reasoningAt = (place: number): object[] => kept.filter((item) => item.place === place).flatMap(toReasoning);

  return [
    ...reasoningAt(0),
    ...(message.content.trim() ? [{ role: "assistant", content: message.content, phase: data.phase }] : []),
    ...message.toolCalls
      .map(toWireCall)
      .flatMap(({ id, ...call }, index) => [
        ...reasoningAt(index + 1),
        { type: "function_call", call_id: id, ...call },
      ]),
  ];
}

function toContent(part: InputPart): ResponseInputContent {
  if (part.kind === "text") return { type: "input_text", text: part.text };
  if (part.kind === "image") return { type: "input_image", image_url: part.url, detail: "auto" };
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
 *   contextWindow: 400_000,
 *   settings: { reasoningEffort: "low" },
 * });
 */
export function responsesModel(options: ResponsesOptions): Model {
  return providerModel(options, {
    path: "/responses",
    body: responsesBody,
    reader: (reply) => new ResponsesReader(reply),
  });
}
