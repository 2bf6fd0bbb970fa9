import type { LanguageModelV4 } from "@ai-sdk/provider";
import { TurnlogError } from "../common/error.ts";
import type { Model, ModelRequest, ReplyEnd } from "../models/model.ts";
import { providerModel } from "../models/provider.ts";
import { CLOSE_TIMEOUT_MS, ReplyStream } from "../models/reply-stream.ts";
import type { TimedSink } from "../models/timeouts.ts";
import { callOf, toolsOf } from "./call.ts";
import { toModelError } from "./errors.ts";
import {
  type AiSdkModelOptions,
  addedFieldsOf,
  isResponses,
  originOf,
  takesResultFiles,
  thinkingBudgetOf,
} from "./options.ts";
import { AiSdkReader } from "./reader.ts";

/**
 * Wraps a model from any AI SDK provider. It gets turnlog's retries, fallbacks and timeouts, and prompt caching is on
 * by default.
 *
 * @example
 * const anthropic = createAnthropic({ apiKey: env.ANTHROPIC_API_KEY });
 * const model = aiSdkModel(anthropic("claude-sonnet-5-5"), { contextWindow: 200_000 });
 */
export function aiSdkModel(model: LanguageModelV4, options: AiSdkModelOptions): Model {
  if (model?.specificationVersion !== "v4") {
    throw new TurnlogError("misconfigured", "`aiSdkModel` takes a model object of a provider package for AI SDK 7.");
  }
  return {
    ...providerModel(model.modelId, options, {
      generate: (request, sink) => streamReply(model, options, request, sink),
      addedFields: (request) => addedFieldsOf(model, options, request),
      outputOf: (settings) => ({
        maxOutputTokens: settings.maxOutputTokens,
        thinkingTokens: thinkingBudgetOf(model, options, settings),
      }),
    }),
    provider: model.provider.replace(/\..*/, ""),
    isOrigin: (origin) => origin === originOf(model),
    takesResultFiles: takesResultFiles(model),
  };
}

async function streamReply(
  model: LanguageModelV4,
  options: AiSdkModelOptions,
  request: ModelRequest,
  sink: TimedSink,
): Promise<ReplyEnd> {
  const { signal } = sink;
  const tools = toolsOf(request.tools, options);
  const providerTools = new Set(tools.flatMap((tool) => (tool.type === "provider" ? tool.name : [])));
  const reply = new ReplyStream(model.modelId, sink);
  const reader = new AiSdkReader(reply, {
    origin: originOf(model),
    providerTools,
    wantsOutput: !!request.output,
    isResponses: isResponses(model),
  });
  // Only the provider's errors go through `fail`. An exception from the sink is rethrown unchanged.
  const fail = (error: unknown): never => {
    signal.throwIfAborted();
    const secrets = [...(options.secrets ?? []), ...Object.values(request.settings.headers ?? {})];
    throw toModelError(error, reply.chars > 0, { secrets, tools });
  };

  // The prompt can be megabytes, so it is not kept in a variable while the reply streams.
  const chunks = await callOf(model, options, request)
    .then((call) => model.doStream({ ...call, abortSignal: signal }))
    .then(({ stream }) => stream.getReader())
    .catch(fail);
  const close = (): void => void chunks.cancel().catch(() => {});
  signal.addEventListener("abort", close);
  try {
    for (;;) {
      signal.throwIfAborted();
      const { done, value: chunk } = await chunks.read().catch(fail);
      if (done) return reader.end();
      if (chunk.type === "error") return fail(chunk.error);
      const { chars } = reply;
      reader.read(chunk);
      if (chunk.type === "finish") sink.linger(CLOSE_TIMEOUT_MS, close);
      else if (reply.chars > chars) sink.progress();
      const waiting = reply.flush();
      if (waiting) await waiting;
    }
  } finally {
    signal.removeEventListener("abort", close);
    close();
  }
}
