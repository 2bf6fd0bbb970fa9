import { fallbackModel, ModelError } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { descsOf, streamedText, typesOf } from "../support/events.ts";
import { add, addCall, converse, converseOverHttp, stalling } from "./support.ts";

const usage = { inputTokens: 100, outputTokens: 10 };
const down = () => new ModelError("provider_unavailable", "Down", { retryable: true, refused: true });

/** Two steps that call a tool, and then `third`. */
const afterTwoSteps = (third) => (request, reply) => {
  if (request.index >= 2) return third(request, reply);
  reply.toolCall("add", { a: 1, b: 1 });
  reply.finish({ usage });
};

describe("retrying", () => {
  test("an error inside the third step's stream repeats that step only, and its tokens count", async () => {
    const after = vi.fn();
    const { chat, events } = await converseOverHttp(
      afterTwoSteps(({ index }, reply) => {
        reply.text(index === 2 ? "Dropped" : "Kept");
        if (index === 2) reply.fail(500, { error: { message: "Overloaded", code: 500 } });
        else reply.finish({ usage });
      }),
      { tools: [add], install: (agent) => agent.onAfterModelInvocation(after) },
    );
    const result = await chat.userMessage("go");
    const last = events.slice(events.findIndex(({ desc }) => desc.content === "Dropped"));
    expect(typesOf(last)).toEqual([
      "AssistantMessageDelta",
      "StepRetried",
      "TokenCounted",
      "AssistantMessageDelta",
      "AssistantMessage",
      "PostConversation",
    ]);
    expect(last[0].id).not.toBe(last[3].id);
    expect(JSON.stringify(chat.log())).not.toContain("Dropped");
    expect(descsOf(events, "PostToolCall")).toHaveLength(2);
    expect(result.usage).toMatchObject({ inputTokens: 300 + last[1].desc.usage.inputTokens, estimated: true });
    expect(after.mock.calls.map(([{ finishReason }]) => finishReason)).toEqual([
      "tool_calls",
      "tool_calls",
      "error",
      "stop",
    ]);
  });

  test("a stream of nothing but comments times out, a bounded number of times", async () => {
    const { chat, provider } = await converseOverHttp(
      (request, reply) => {
        reply.text("One");
        const timer = setInterval(() => (request.closed ? clearInterval(timer) : reply.raw(": still here\n\n")), 5);
      },
      { modelOptions: { nextTokenTimeoutMs: 30, retry: { maxAttempts: 2, baseDelayMs: 1 } } },
    );
    expect(await chat.userMessage("go")).toMatchObject({
      reason: "failed",
      error: { code: "provider_timeout" },
      usage: { estimated: true },
    });
    expect(provider.requests).toHaveLength(2);
  });

  test("the wait that a provider asks for is kept, and can be cancelled", async () => {
    const { chat, provider } = await converseOverHttp((_, reply) =>
      reply.fail(429, undefined, { "retry-after": "50" }),
    );
    const running = chat.userMessage("go");
    await expect
      .poll(() => descsOf(chat.log(), "StepRetried"))
      .toMatchObject([{ attempt: 1, cause: "provider_rate_limit" }]);
    await chat.cancel();
    expect(await running).toMatchObject({ reason: "cancelled", usage: { inputTokens: 0 } });
    expect(provider.requests).toHaveLength(1);
  });

  test("a wrong key fails at once, and appears nowhere though the provider echoes it", async () => {
    const apiKey = "sk-test-0123456789abcdef";
    const logged = vi.spyOn(console, "error").mockImplementation(() => {});
    const { chat, provider } = await converseOverHttp(
      (_, reply) => reply.fail(401, { error: { message: `Bad key ${apiKey}` } }),
      { modelOptions: { apiKey } },
    );
    const result = await chat.userMessage("go");
    expect([result.error.code, provider.requests.length]).toEqual(["provider_auth", 1]);
    expect(JSON.parse(logged.mock.lastCall[0])).toMatchObject({
      event: "turnlog.turn_failed",
      turn: result.turn,
      cause: expect.stringContaining("Bad key"),
    });
    expect(JSON.stringify([result, chat.log(), logged.mock.calls])).not.toContain(apiKey);
  });

  test("a fallback answers once the first model has failed for good, and usage names it", async () => {
    const first = scriptedModel(down, { name: "first", retry: { maxAttempts: 2, baseDelayMs: 0 } });
    const { chat } = converse([], {
      model: fallbackModel([first, scriptedModel([{ content: "Here.", usage }], { name: "second" })]),
    });
    expect(await chat.userMessage("go")).toMatchObject({ content: "Here.", usage: { ...usage, model: "second" } });
    expect(first.requests).toHaveLength(2);
  });

  test("five restarts with no progress fail the turn", async () => {
    const { chat, model } = converse(stalling("One"));
    const { turn } = await chat.send("go");
    for (let attempt = 1; attempt <= 5; attempt++) {
      await expect.poll(() => model.requests, { interval: 1 }).toHaveLength(attempt);
      chat.restart();
    }
    expect(await chat.result(turn)).toMatchObject({ error: { code: "restart_limit" }, usage: { estimated: true } });
    expect(model.requests).toHaveLength(5);
  });
});

test("a cancel in the third step leaves two exact and one estimated", async () => {
  const { chat, events } = await converseOverHttp(
    afterTwoSteps((_, reply) => reply.text("Partly")),
    { tools: [add] },
  );
  const running = chat.userMessage("go");
  await expect.poll(() => streamedText(events)).toBe("Partly");
  await chat.cancel();
  const [first, second, third] = descsOf(chat.log(), "AssistantMessage").map((desc) => desc.usage);
  expect([first, second]).toEqual([1, 2].map(() => ({ ...usage, model: "strict" })));
  expect(third.estimated && third.inputTokens > 110 && third.outputTokens > 0).toBe(true);
  const total = { inputTokens: 200 + third.inputTokens, outputTokens: 20 + third.outputTokens, estimated: true };
  expect([(await running).usage, (await chat.state()).usage]).toMatchObject([total, total]);
});

test("an early report does not pass for the usage of a reply that is cut short", async () => {
  const { chat, events } = await converseOverHttp((_, reply) => {
    reply.raw(`data: ${JSON.stringify({ choices: [], usage: { prompt_tokens: 77, completion_tokens: 1 } })}\n\n`);
    reply.text("word ".repeat(500));
  });
  const running = chat.userMessage("go");
  await expect.poll(() => streamedText(events)).not.toBe("");
  await chat.cancel();
  const { usage } = await running;
  expect([usage.inputTokens, usage.outputTokens >= 500, usage.estimated]).toEqual([77, true, true]);
});

describe("output", () => {
  const output = z.object({ sum: z.number() });

  test("is asked for, validated, typed and logged, also from a fence", async () => {
    const { chat, model } = converse([addCall, 'Here:\n```json\n{"sum": 5, "extra": 1}\n```\n'], {
      output,
      tools: [add],
    });
    expect((await chat.userMessage("go")).output).toEqual({ sum: 5 });
    expect(descsOf(chat.log(), "PostConversation")[0].output).toEqual({ sum: 5 });
    expect(model.requests[0]).toMatchObject({
      output: { required: ["sum"] },
      messages: [{ content: expect.stringContaining('"sum"') }, {}],
    });
  });

  test("is repaired only within maxStep, as a hook leaves that", async () => {
    for (const [maxStep, reason] of [
      [1, "failed"],
      [2, "completed"],
    ]) {
      const { chat } = converse(["five", '{"sum":5}'], {
        output,
        maxStep: 1,
        install: (agent) => agent.onBeforeStep(() => ({ maxStep })),
      });
      expect(await chat.userMessage("go")).toMatchObject({ reason });
    }
  });

  test("is repaired with the problem named, a bounded number of times", async () => {
    const { chat, model } = converse(["five", '{"sum":"5"}', '{"sum":5}', "no", "no", "no"], { output });
    expect((await chat.userMessage("go")).output).toEqual({ sum: 5 });
    expect(model.requests[2].messages.at(-1).content).toContain("sum: ");
    expect(await chat.userMessage("again")).toMatchObject({ reason: "failed", error: { code: "invalid_output" } });
    expect(model.requests).toHaveLength(6);
  });
});
