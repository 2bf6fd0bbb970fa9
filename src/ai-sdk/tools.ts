import {
  type Tool as AiSdkTool,
  asSchema,
  convertBase64ToUint8Array,
  type FlexibleSchema,
  type ToolExecutionOptions,
  type ToolResultOutput,
} from "@ai-sdk/provider-utils";
import * as z from "zod";
import { isThenable } from "../common/async.ts";
import { describeIssues, TurnlogError } from "../common/error.ts";
import { isRecord, toJsonText } from "../common/json.ts";
import type { CallContext, ToolContext } from "../kernel/definition/context.ts";
import type { Checked } from "../kernel/definition/schema.ts";
import { type Tool, ToolError, type ToolOptions, tool } from "../kernel/definition/tool.ts";
import { memoize } from "../models/memoize.ts";
import type { AiSdkSpec } from "./call.ts";
import { toPrompt } from "./prompt.ts";

type Params = Record<string, unknown>;

/** What turnlog can say of a tool and the AI SDK cannot. */
export interface AiSdkToolOptions extends Omit<ToolOptions, "name" | "description" | "handler" | "render"> {
  /** What the tool gets as its `context`. Default: turnlog's own. */
  context?: unknown;
}

/**
 * AI SDK tools as turnlog's, for any model. The second argument adds options to some of them.
 *
 * @example
 * new Agent({ model, tools: aiSdkTools({ weather, refund }, { weather: { readOnly: true } }) });
 */
export function aiSdkTools<Name extends string>(
  // Packages often have their own copies of the `Tool` type, and those do not fit each other.
  tools: Record<Name, { inputSchema: unknown }>,
  options?: { [Key in NoInfer<Name>]?: AiSdkToolOptions },
): Tool[] {
  const added = new Map(Object.entries<AiSdkToolOptions | undefined>(options ?? {}));
  return Object.entries(tools).map(([name, source]) => {
    if (!isAiSdkTool(source)) throw new TurnlogError("misconfigured", `Tool "${name}" needs an \`inputSchema\`.`);
    const made = source.isProviderExecuted ? unavailableTool(name) : adapted(name, source, added.get(name) ?? {});
    const { type, id, args, strict, inputExamples, providerOptions } = source;
    const aiSdk: AiSdkSpec["aiSdk"] =
      type === "provider" ? { type, id, args } : { type: "function", strict, inputExamples, providerOptions };
    return { ...made, spec: { ...made.spec, aiSdk } };
  });
}

function isAiSdkTool(value: unknown): value is AiSdkTool {
  return isRecord(value) && value.inputSchema !== undefined;
}

/** Holds the place of a tool that the provider runs. Only a model that is not the AI SDK's sees this. */
function unavailableTool(name: string): Tool {
  const description = "This tool is not available with this model.";
  return tool({ name, description, readOnly: true, handler: () => Promise.reject(new ToolError(description)) });
}

function adapted(name: string, source: AiSdkTool, { context: own, ...options }: AiSdkToolOptions): Tool {
  const { description = "", needsApproval, execute, toModelOutput } = source;
  const { jsonSchema, validate } = schemaOf(source.inputSchema);
  if (isThenable(jsonSchema)) {
    throw new TurnlogError("misconfigured", `Tool "${name}" has a promise for its JSON Schema: await it first.`);
  }
  // `render` cannot wait, so the handler leaves it what `toModelOutput` gave.
  const shown = new WeakMap<Params, { json: string; text: string; toolCallId: string }>();

  async function* run(input: Params, context: ToolContext): AsyncGenerator<unknown> {
    const { toolCallId } = context;
    const given = executionOptions(context, own);
    await source.onInputAvailable?.({ ...given, input });
    let output: unknown = await source.execute?.(input, given);
    if (isRecord(output) && isStream(output)) {
      const stream = output;
      output = undefined;
      for await (output of stream) yield output;
    }
    if (!toModelOutput) return output;
    const forModel = await toModelOutput({ toolCallId, input, output });
    shown.set(input, { json: toJsonText(output), text: outputText(forModel), toolCallId });
    await attachFiles(forModel, context);
    return output;
  }

  function render(output: unknown, input: Params): string {
    const json = toJsonText(output);
    const known = shown.get(input);
    if (known?.json === json) return known.text;
    // The result came from outside, or a hook has changed it.
    const forModel = toModelOutput?.({ toolCallId: known?.toolCallId ?? "", input, output });
    if (forModel && !isThenable(forModel)) return outputText(forModel);
    // It cannot be waited for here, and must not reject unhandled.
    Promise.resolve(forModel).catch(() => {});
    return typeof output === "string" ? output : json;
  }

  const made = tool<Params>({
    name,
    description: typeof description === "string" ? description : description({ context: own }),
    schema: { ...jsonSchema },
    idempotent: source.replay === "safe",
    needsApproval:
      typeof needsApproval === "function"
        ? async (input, context) => needsApproval(input, executionOptions(context, own))
        : needsApproval,
    handler: execute ? run : "dynamic",
    render: toModelOutput && render,
    ...options,
  });
  if (!validate) return made;
  const check = async (value: unknown): Promise<Checked> => {
    const result = await validate(value);
    if (result.success) return { ok: true, value: result.value };
    const { error } = result;
    return { ok: false, problem: error instanceof z.ZodError ? describeIssues(error) : error.message };
  };
  return { ...made, check };
}

/** Agents are made on every wake, and their schemas mostly once. */
const schemaOf = memoize((given: FlexibleSchema<unknown>) => asSchema(given));

function isStream(value: object): value is AsyncIterable<unknown> {
  return Symbol.asyncIterator in value;
}

const EVERY_URL = { "*": [/^/] };

function executionOptions(context: CallContext, own: unknown): ToolExecutionOptions<unknown> {
  return {
    toolCallId: context.toolCallId,
    abortSignal: context.signal,
    context: own ?? context,
    // As in the AI SDK, they end before the reply that made the call. Few tools read them.
    get messages() {
      const { messages } = context;
      const replyAt = messages.findLastIndex(({ role }) => role === "assistant");
      return toPrompt(messages.slice(0, replyAt), { withBinary: true, supportedUrls: EVERY_URL });
    },
  };
}

function outputText(output: ToolResultOutput): string {
  switch (output.type) {
    case "text":
    case "error-text":
      return output.value;
    case "json":
    case "error-json":
      return toJsonText(output.value);
    case "execution-denied":
      return output.reason ?? "The call was denied.";
    case "content":
      return output.value.flatMap(wordsOf).join("\n");
  }
}

type Item = Extract<ToolResultOutput, { type: "content" }>["value"][number];

function wordsOf(item: Item): string[] {
  const part = item.type === "file" ? item.data : item;
  if ("text" in part) return [part.text];
  return "url" in part ? [`[A file at ${part.url}]`] : [];
}

async function attachFiles(output: ToolResultOutput, context: ToolContext): Promise<void> {
  for (const item of output.type === "content" ? output.value : []) {
    if (!("data" in item)) continue;
    const data = typeof item.data === "string" ? item.data : "data" in item.data && item.data.data;
    if (!data) continue;
    const name = "filename" in item ? item.filename : undefined;
    const bytes = typeof data === "string" ? convertBase64ToUint8Array(data) : new Uint8Array(data);
    await context.attach({ mediaType: item.mediaType, name, data: bytes });
  }
}
