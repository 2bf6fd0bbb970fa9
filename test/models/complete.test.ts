import { expect, test, vi } from "vitest";
import { fallbackModel } from "../../src/models/attempts.ts";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { complete } from "../../src/models/request.ts";
import type { ProviderHandler } from "../support/provider.ts";
import { BASICS, HELLO, serve, sse } from "./support.ts";

const REQUEST = { messages: [HELLO], tools: [], settings: {} };
const QUICK = { retry: { baseDelayMs: 1 } };
const answer: ProviderHandler = (_, reply) => {
  reply.text("Whole");
  reply.finish({ usage: { inputTokens: 10, outputTokens: 2 } });
};

test("failed attempts add their usage and none of their text", async () => {
  const { model } = await serve((request, reply) => {
    if (request.index === 0) return reply.fail(429, "", { "retry-after": "0" });
    if (request.index === 2) return answer(request, reply);
    reply.text("Half");
    reply.raw(sse({ error: { message: "Lost" }, usage: { prompt_tokens: 10, completion_tokens: 1 } }));
  }, QUICK);
  expect(await complete(model, REQUEST)).toEqual({
    message: { role: "assistant", content: "Whole", toolCalls: [] },
    finishReason: "stop",
    usage: { inputTokens: 20, outputTokens: 3, model: "test-model" },
  });
});

test("attempts are bounded, and what they used is estimated and reported even so", async () => {
  const { model, provider } = await serve((_, reply) => {
    reply.text("Half");
    reply.end();
  }, QUICK);
  const onUsage = vi.fn();
  await expect(complete(model, REQUEST, undefined, onUsage)).rejects.toMatchObject({ code: "provider_unavailable" });
  expect(provider.requests).toHaveLength(4);
  expect(onUsage.mock.calls.map(([usage]) => usage.estimated && usage.inputTokens > 0)).toEqual([
    true,
    true,
    true,
    true,
  ]);
});

test("an attempt is reported once, also to a listener that throws", async () => {
  const { model } = await serve(answer);
  const onUsage = vi.fn(() => {
    throw new Error("The ledger is down");
  });
  await expect(complete(model, REQUEST, undefined, onUsage)).rejects.toThrow("The ledger is down");
  expect(onUsage).toHaveBeenCalledTimes(1);
});

test("the wait before a retry can be cancelled", async () => {
  const controller = new AbortController();
  const { model, provider } = await serve((_, reply) => {
    reply.text("Half");
    reply.fail(429, { error: { message: "Rate limit reached. Try again in 50s." } });
  });
  const cancelSoon = () => queueMicrotask(() => controller.abort("Cancelled"));
  await expect(complete(model, REQUEST, controller.signal, cancelSoon)).rejects.toBe("Cancelled");
  expect(provider.requests).toHaveLength(1);
});

test("fallbacks are asked in order, each with its own retries and settings", async () => {
  const first = await serve((_, reply) => reply.fail(401), { settings: { maxOutputTokens: 10 } });
  const second = await serve((_, reply) => reply.fail(503), { retry: { maxAttempts: 2, baseDelayMs: 1 } });
  const third = await serve(answer, { model: "third", settings: { maxOutputTokens: 30 } });
  const { usage } = await complete(fallbackModel([first.model, fallbackModel([second.model, third.model])]), REQUEST);

  expect(usage).toEqual({ inputTokens: 10, outputTokens: 2, model: "third" });
  const limits = [first, second, third].map(({ provider }) => provider.requests.map(({ body }) => body.max_tokens));
  expect(limits).toEqual([[10], [undefined, undefined], [30]]);
});

test("nested fallbacks become one list, in order", () => {
  const [a, b, c] = ["a", "b", "c"].map((model) => chatCompletionsModel({ ...BASICS, model }));
  const nested = a && b && c && fallbackModel([fallbackModel([a, fallbackModel([b, c])]), a]);
  expect(nested?.fallbacks?.map(({ name }) => name)).toEqual(["b", "c", "a"]);
});

test.each([
  [[1000, 100], [500, 50], 50],
  [[1000, 800], [500, 50], 300],
  [[9000, 4000], [500, undefined], undefined],
])("windows and limits of %j and %j leave room for a request that both take", (one, other, reserve) => {
  const models = [one, other].map(([contextWindow = 0, maxOutputTokens]) =>
    chatCompletionsModel({ ...BASICS, contextWindow, settings: { maxOutputTokens } }),
  );
  const { contextWindow, settings } = fallbackModel(models);
  expect([contextWindow, settings?.maxOutputTokens]).toEqual([500, reserve]);
});

test("an empty list of fallbacks is refused", () => {
  expect(() => fallbackModel([])).toThrow("at least one model");
});
