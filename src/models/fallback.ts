import type { Model } from "./model.ts";

/**
 * Asks the first model, and the next whenever one has failed for good. Every step starts again with the first.
 * The context window is the smallest of them all, so that whatever one was sent, the next can take.
 *
 * @example
 * const model = fallbackModel([
 *   responsesModel({ model: "gpt-5.5", apiKey: env.OPENAI_API_KEY, contextWindow: 400_000 }),
 *   chatCompletionsModel({ model: "openai/gpt-oss-120b", baseURL, apiKey, contextWindow: 128_000 }),
 * ]);
 */
export function fallbackModel(models: readonly Model[]): Model {
  const all = models.flatMap((model) => [model, ...(model.fallbacks ?? [])]);
  const [first, ...fallbacks] = all;
  if (!first) throw new TypeError("`fallbackModel` needs at least one model");

  const contextWindow = Math.min(...all.map((model) => model.contextWindow));
  const inputRoom = Math.min(...all.map((model) => model.contextWindow - (model.settings?.maxOutputTokens ?? 0)));
  const reserve = contextWindow - inputRoom;
  return {
    name: first.name,
    provider: first.provider,
    contextWindow,
    // This only says how much of the window to keep free. Each model sends its own limit.
    settings: { ...first.settings, maxOutputTokens: reserve > 0 ? reserve : undefined },
    retry: first.retry,
    fallbacks,
    generate: (request, sink) => first.generate(request, sink),
  };
}
