// Code that the readers of Chat Completions and Responses chunks share.

import type { Json } from "../../common/json.ts";
import type { ProviderState } from "../../kernel/events/values.ts";
import { countOf, type Fields, fieldsOf, textOf } from "../fields.ts";
import type { ReplyEnd } from "../model.ts";
import type { ReplyStream } from "../reply-stream.ts";

/** How a reply ended, and the state to send back to the provider with it. */
export interface StreamEnd
  extends Pick<ReplyEnd, "finishReason" | "parts" | "providerCalls">,
    Pick<ProviderState, "data" | "quoted"> {}

/** Reads one API's chunks into a `ReplyStream`. */
export interface ChunkReader {
  /**
   * Reads one chunk, or the whole body of a response that was not streamed. Throws `StreamError` if it holds an error.
   */
  read(chunk: Fields): void;
  /**
   * Whether the provider has said that the reply ended. If so, an empty reply is the model's choice and not a failure.
   */
  readonly finished: boolean;
  end(): StreamEnd;
}

/** Reads sources from a list of annotations or of plain URLs. */
export function readSources(list: Json | undefined, reply: ReplyStream): void {
  if (!Array.isArray(list)) return;
  const sources = list.map((item) => {
    const { url, title, filename, file_id } = fieldsOf(fieldsOf(item).url_citation ?? item);
    return { url: textOf(url ?? item), title: textOf(title ?? filename), id: textOf(file_id) };
  });
  reply.cite(sources);
}

/** Reads a usage report. Each report is a running total, and a report of all zeros is ignored. */
export function readUsage(value: Json | undefined, reply: ReplyStream): void {
  const report = fieldsOf(value);
  const inputTokens = countOf(report.prompt_tokens ?? report.input_tokens) || (reply.usage?.inputTokens ?? 0);
  const stated = countOf(report.completion_tokens ?? report.output_tokens);
  // Some providers count reasoning in the total only.
  const outputTokens = Math.max(stated, inputTokens && countOf(report.total_tokens) - inputTokens);
  if (outputTokens === 0 && (inputTokens === 0 || reply.usage)) return;

  const input = fieldsOf(report.prompt_tokens_details ?? report.input_tokens_details);
  const output = fieldsOf(report.completion_tokens_details ?? report.output_tokens_details);
  const cached = countOf(input.cached_tokens ?? report.prompt_cache_hit_tokens ?? report.cached_tokens);
  const written = countOf(input.cache_write_tokens ?? report.cache_creation_input_tokens);
  const cost = costIn(report);
  const reasoning = countOf(output.reasoning_tokens ?? report.reasoning_tokens) || (stated && outputTokens - stated);
  reply.report({
    ...reply.usage,
    inputTokens,
    outputTokens,
    ...(cached > 0 && { cachedInputTokens: Math.min(cached, inputTokens) }),
    ...(written > 0 && { cacheWriteTokens: Math.min(written, inputTokens) }),
    ...(cost !== undefined && { cost }),
    ...(reasoning > 0 && { reasoningTokens: Math.min(reasoning, outputTokens) }),
  });
}

const XAI_TICKS_PER_DOLLAR = 1e10;

/** The cost in dollars from an OpenRouter, Perplexity or xAI usage report. */
function costIn({ cost, cost_in_usd_ticks: ticks, is_byok, cost_details }: Fields): number | undefined {
  const stated = typeof ticks === "number" ? ticks / XAI_TICKS_PER_DOLLAR : (fieldsOf(cost).total_cost ?? cost);
  if (typeof stated !== "number") return undefined;
  // If the user brings their own key for the upstream provider, OpenRouter's `cost` is only OpenRouter's fee.
  return countOf(stated) + (is_byok ? countOf(fieldsOf(cost_details).upstream_inference_cost) : 0);
}
