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

/** The options that turnlog's tools have and the AI SDK's do not, such as `readOnly`. */
export interface AiSdkToolOptions extends Omit<ToolOptions, "name" | "description" | "handler" | "render"> {
  /** The value that the tool receives as its `context`. Default: turnlog's own context. */
  context?: unknown;
}

/**
 * Converts AI SDK tools to turnlog tools, which work with any model. The second argument adds options by tool name.
 *
 * @example
 * new Agent({ model, tools: aiSdkTools({ weather, refund }, { weather: { readOnly: true } }) });
 */
export function aiSdkTools<Name extends string>(
  // The type is loose because packages often have their own, incompatible copies of the `Tool` type.
  tools: Record<Name, { inputSchema: unknown }>,
  options?: { [Key in NoInfer<Name>]?: AiSdkToolOptions },
): Tool[] {
  const added = new Map(Object.entries<AiSdkToolOptions | undefined>(options ?? {}));
  return Object.entries(tools).map(([name, source]) => {
    if (!isAiSdkTool(source)) throw new TurnlogError("misconfigured", `Tool "${name}" needs an \`inputSchema\`.`);
    const made = source.isProviderExecuted ? unavailableTool(name) : adaptTool(name, source, added.get(name) ?? {});
    const { type, id, args, strict, inputExamples, providerOptions } = source;
    const aiSdk: AiSdkSpec["aiSdk"] =
      type === "provider" ? { type, id, args } : { type: "function", strict, inputExamples, providerOptions };
    return { ...made, spec: { ...made.spec, aiSdk } };
  });
}

function isAiSdkTool(value: unknown): value is AiSdkTool {
  return isRecord(value) && value.inputSchema !== undefined;
}

/** A placeholder for a tool that the provider runs. Only models that do not use the AI SDK see it. */
function unavailableTool(name: string): Tool {
  const description = "This tool is not available with this model.";
  return tool({ name, description, readOnly: true, handler: () => Promise.reject(new ToolError(description)) });
}

function adaptTool(name: string, source: AiSdkTool, { context: customContext, ...options }: AiSdkToolOptions): Tool {
  const { description = "", needsApproval, execute, toModelOutput } = source;
  const { jsonSchema, validate } = schemaOf(source.inputSchema);
  if (isThenable(jsonSchema)) {
    throw new TurnlogError("misconfigured", `Tool "${name}" has a promise for its JSON Schema: await it first.`);
  }
  // `render` is synchronous and `toModelOutput` may not be, so the handler saves that function's result for `render`.
  const rendered = new WeakMap<Params, { json: string; text: string; toolCallId: string }>();

  async function* run(input: Params, context: ToolContext): AsyncGenerator<unknown> {
    const { toolCallId } = context;
    const given = executionOptions(context, customContext);
    await source.onInputAvailable?.({ ...given, input });
    let output: unknown = await source.execute?.(input, given);
    if (isRecord(output) && isStream(output)) {
      const stream = output;
      output = undefined;
      for await (output of stream) yield output;
    }
    if (!toModelOutput) return output;
    const forModel = await toModelOutput({ toolCallId, input, output });
    rendered.set(input, { json: toJsonText(output), text: outputText(forModel), toolCallId });
    await attachFiles(forModel, context);
    return output;
  }

  function render(output: unknown, input: Params): string {
    const json = toJsonText(output);
    const known = rendered.get(input);
    if (known?.json === json) return known.text;
    // The result came from outside, or a hook has changed it.
    const forModel = toModelOutput?.({ toolCallId: known?.toolCallId ?? "", input, output });
    if (forModel && !isThenable(forModel)) return outputText(forModel);
    // A promise cannot be awaited here, and must not cause an unhandled rejection.
    Promise.resolve(forModel).catch(() => {});
    return typeof output === "string" ? output : json;
  }

  const made = tool<Params>({
    name,
    description: typeof description === "string" ? description : description({ context: customContext }),
    schema: { ...jsonSchema },
    idempotent: source.replay === "safe",
    needsApproval:
      typeof needsApproval === "function"
        ? async (input, context) => needsApproval(input, executionOptions(context, customContext))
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

/** An agent is created on every wake, but its schemas are usually module constants, so they are converted only once. */
const schemaOf = memoize((given: FlexibleSchema<unknown>) => asSchema(given));

function isStream(value: object): value is AsyncIterable<unknown> {
  return Symbol.asyncIterator in value;
}

const EVERY_URL = { "*": [/^/] };

function executionOptions(context: CallContext, customContext: unknown): ToolExecutionOptions<unknown> {
  return {
    toolCallId: context.toolCallId,
    abortSignal: context.signal,
    context: customContext ?? context,
    // As in the AI SDK, the messages end before the reply that made the call. This is a getter, as few tools read it.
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
      return output.value.flatMap(textsOf).join("\n");
  }
}

type Item = Extract<ToolResultOutput, { type: "content" }>["value"][number];

function textsOf(item: Item): string[] {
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
