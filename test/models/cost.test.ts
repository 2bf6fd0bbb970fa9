import { expect, test } from "vitest";
import { fallbackModel } from "../../src/models/attempts.ts";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { type Model, ModelError } from "../../src/models/model.ts";
import { complete } from "../../src/models/request.ts";
import { answering, BASICS, delta, HELLO, sse } from "./support.ts";

const REQUEST = { messages: [HELLO], tools: [], settings: {} };
const PRICES = { input: 2, output: 10, cachedInput: 0.2, cacheWrite: 2.5 };
const TOKENS = {
  prompt_tokens: 1000,
  completion_tokens: 100,
  prompt_tokens_details: { cached_tokens: 500, cache_write_tokens: 400 },
};

test.each([
  [{}, undefined, undefined],
  [{}, PRICES, 0.0023],
  [{}, { input: 2, output: 10 }, 0.0032],
  [{ cost: 0 }, PRICES, 0],
  [{ cost: 0.5 }, undefined, 0.5],
  [{ cost: 0.5, is_byok: true, cost_details: { upstream_inference_cost: 10 } }, PRICES, 10.5],
  [{ cost: { total_cost: 0.5 } }, PRICES, 0.5],
  [{ cost_in_usd_ticks: 5e9 }, PRICES, 0.5],
])("a report with %j, at prices of %j, costs %s", async (figure, prices, cost) => {
  const { fetch } = answering(sse(delta({ content: "Hi" }, "stop"), { choices: [], usage: { ...TOKENS, ...figure } }));
  const { usage } = await complete(chatCompletionsModel({ ...BASICS, fetch, prices }), REQUEST);
  expect([usage.cost, usage.cacheWriteTokens]).toEqual([cost, 400]);
});

test("each fallback's estimated tokens are priced by its own prices", async () => {
  const priced = (input: number, generate: Model["generate"]): Model => ({
    name: "own",
    contextWindow: 1000,
    prices: { input, output: 0 },
    generate,
  });
  const model = fallbackModel([
    priced(1e6, () => Promise.reject(new ModelError("provider_unavailable", "Failed"))),
    priced(3e6, async () => ({ finishReason: "stop" })),
  ]);
  const { usage } = await complete(model, REQUEST);
  expect(usage).toMatchObject({ estimated: true, cost: usage.inputTokens * 2 });
});

test("a price that is not a number is refused", () => {
  expect(() => chatCompletionsModel({ ...BASICS, prices: { input: Number.NaN, output: 1 } })).toThrow("`prices`");
});
