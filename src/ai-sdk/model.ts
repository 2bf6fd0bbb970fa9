import type { LanguageModelV4, LanguageModelV4StreamPart } from "@ai-sdk/provider";
import { TurnlogError } from "../common/error.ts";
import { checkOptions, mergeSettings } from "../models/http/connection.ts";
import { deliver, type Model, type ModelRequest, type ReplyEnd } from "../models/model.ts";
import { type TimedSink, withTimeouts } from "../models/timeouts.ts";
import { callOf, toolsOf } from "./call.ts";
import { takesResultFiles } from "./dialect.ts";
import { toModelError } from "./errors.ts";
import type { AiSdkModelOptions } from "./options.ts";
import { ChunkReader } from "./reader.ts";

/** The wait for the stream's end after its last part. A body read to its end leaves the connection fit for reuse. */
const CLOSE_TIMEOUT_MS = 100;

/**
 * A model of any AI SDK provider, with turnlog's retries, fallbacks and time-outs, and prompt caching by default.
 *
 * @example
 * const anthropic = createAnthropic({ apiKey: env.ANTHROPIC_API_KEY });
 * const model = aiSdkModel(anthropic("claude-sonnet-5-5"), { contextWindow: 200_000 });
 */
export function aiSdkModel(model: LanguageModelV4, options: AiSdkModelOptions): Model {
  if (model?.specificationVersion !== "v4") {
    throw new TurnlogError("misconfigured", "`aiSdkModel` takes a model object of a provider package for AI SDK 7.");
  }
  checkOptions({ ...options, model: model.modelId });
  const { contextWindow, settings, retry, prices, thinkTag, firstTokenTimeoutMs, nextTokenTimeoutMs } = options;
  return {
    name: model.modelId,
    provider: model.provider.replace(/\..*/, ""),
    isOrigin: (origin) => origin === originOf(model),
    takesResultFiles: takesResultFiles(model),
    contextWindow,
    settings,
    retry,
    prices,
    thinkTag,
    firstTokenTimeoutMs,
    nextTokenTimeoutMs,
    generate(given, sink) {
      const request = { ...given, settings: mergeSettings(settings, given.settings) };
      return withTimeouts(options, sink, (timed) => streamReply(model, options, request, timed));
    },
  };
}

/** A package does not reveal its address, so its name stands for it. */
function originOf({ modelId, provider }: LanguageModelV4): string {
  return `${modelId} at ${provider}`;
}

async function streamReply(
  model: LanguageModelV4,
  options: AiSdkModelOptions,
  request: ModelRequest,
  sink: TimedSink,
): Promise<ReplyEnd> {
  const { signal } = sink;
  const origin = originOf(model);
  const providerTools = new Set(
    toolsOf(request.tools, options).flatMap((tool) => (tool.type === "provider" ? tool.name : [])),
  );
  const reader = new ChunkReader({ model: model.modelId, origin, providerTools, wantsOutput: !!request.output }, sink);
  // Only the provider's errors come here. What the sink throws is passed on as it is.
  const fail = (error: unknown): never => {
    signal.throwIfAborted();
    const secrets = [...(options.secrets ?? []), ...Object.values(request.settings.headers ?? {})];
    throw toModelError(error, reader.size > 0, secrets);
  };

  const chunks = await open(model, options, request, origin, signal).catch(fail);
  const close = (): void => void chunks.cancel().catch(() => {});
  signal.addEventListener("abort", close);
  try {
    for (;;) {
      signal.throwIfAborted();
      const { done, value: chunk } = await chunks.read().catch(fail);
      if (done) return reader.end();
      if (chunk.type === "error") return fail(chunk.error);
      const { size } = reader;
      reader.read(chunk);
      if (chunk.type === "finish") sink.linger(CLOSE_TIMEOUT_MS, close);
      else if (reader.pending.length === 0 && reader.size > size) sink.progress();
      const waiting = deliver(reader.pending, sink);
      if (waiting) await waiting;
    }
  } finally {
    signal.removeEventListener("abort", close);
    close();
  }
}

/** The prompt can be megabytes, so it is made here, where nothing of ours keeps it while the reply streams. */
async function open(
  model: LanguageModelV4,
  options: AiSdkModelOptions,
  request: ModelRequest,
  origin: string,
  abortSignal: AbortSignal,
): Promise<ReadableStreamDefaultReader<LanguageModelV4StreamPart>> {
  const { stream } = await model.doStream({ ...(await callOf(model, options, request, origin)), abortSignal });
  return stream.getReader();
}
