// Converts a model request to the options of the AI SDK's `doStream`.

import type {
  LanguageModelV4,
  LanguageModelV4CallOptions,
  LanguageModelV4FunctionTool,
  LanguageModelV4ProviderTool,
} from "@ai-sdk/provider";
import type { ToolSpec } from "../kernel/events/values.ts";
import type { ModelRequest } from "../models/model.ts";
import { outputFormat, toWireSchema } from "../models/wire.ts";
import {
  type AiSdkModelOptions,
  dialectOf,
  effortOf,
  latestContainer,
  originOf,
  providerOptionsOf,
} from "./options.ts";
import { toPrompt } from "./prompt.ts";

type WireTool = LanguageModelV4FunctionTool | LanguageModelV4ProviderTool;

/** The spec of a tool from `aiSdkTools`. `aiSdk` holds the fields that only an AI SDK provider can use. */
export interface AiSdkSpec extends ToolSpec {
  aiSdk?:
    | Omit<LanguageModelV4ProviderTool, "name">
    | Pick<LanguageModelV4FunctionTool, "type" | "strict" | "inputExamples" | "providerOptions">;
}

export function toolsOf(specs: readonly AiSdkSpec[], { providerTools = {} }: AiSdkModelOptions): WireTool[] {
  return [
    ...specs.map(({ name, description, parameters, aiSdk }): WireTool => {
      if (aiSdk?.type === "provider") return { name, ...aiSdk };
      return { type: "function", name, description, inputSchema: toWireSchema(parameters), ...aiSdk };
    }),
    ...Object.entries(providerTools).map(([name, { id, args }]): WireTool => ({ type: "provider", name, id, args })),
  ];
}

export async function callOf(
  model: LanguageModelV4,
  options: AiSdkModelOptions,
  request: ModelRequest,
): Promise<LanguageModelV4CallOptions> {
  const { temperature, topP, maxOutputTokens, headers, toolChoice = "auto" } = request.settings;
  const origin = originOf(model);
  const tools = toolsOf(request.tools, options);
  const format = outputFormat(request, options);
  // A container is valid only with Claude's code execution tool, which a later deployment may have removed.
  const runsCode = tools.some((tool) => tool.type === "provider" && tool.id.startsWith("anthropic.code_execution"));
  const containerId = runsCode ? latestContainer(request.messages, origin) : undefined;
  return {
    prompt: toPrompt(request.messages, {
      ...dialectOf(model, options, request),
      origin,
      withBinary: options.attachments !== false,
      supportedUrls: await model.supportedUrls,
    }),
    temperature,
    topP,
    maxOutputTokens,
    headers,
    reasoning: effortOf(request.settings),
    responseFormat: format && { type: "json", name: format.name, schema: format.schema },
    ...(tools.length > 0 && {
      tools,
      toolChoice: typeof toolChoice === "string" ? { type: toolChoice } : { type: "tool", toolName: toolChoice.name },
    }),
    providerOptions: providerOptionsOf(model, options, request, format?.strict, containerId),
  };
}
