import { fallbackModel, ModelError, summarizeWith, titleWith } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { calling, converse, never, simple, stalling } from "./support.ts";

const prices = { input: 1, output: 2 };

function metered(script, { install, ...options } = {}) {
  const [asked, settled, billed] = [[], new Set(), new Map()];
  const model = scriptedModel(script, { prices, contextWindow: 2_000 });
  const made = converse([], {
    model,
    ...options,
    install(agent) {
      agent.onBeforeRequest(({ requestId }) => void asked.push(requestId));
      agent.onAfterRequest(({ requestId }) => settled.add(requestId));
      agent.onUsage(({ requestId, kind, usage }) => billed.set(requestId, { kind, ...usage }));
      install?.(agent);
    },
  });
  const sum = (key) => [...billed.values()].reduce((total, usage) => total + usage[key], 0);
  return { ...made, model, asked, settled, billed, sum };
}

test("replies, retries, summaries, titles and a tool's own requests are all billed, and add up to the log's total", async () => {
  const cheap = scriptedModel(() => "Short.", { prices });
  const ask = simple(
    "ask",
    async (context) => (await context.complete(cheap, { messages: [{ role: "user", content: "?" }] })).message.content,
  );
  const failures = [
    new ModelError("provider_rate_limit", "Slow", { retryable: true, refused: true }),
    { content: "half", error: new ModelError("provider_unavailable", "Cut", { retryable: true }) },
  ];
  const { chat, billed, sum, asked, settled } = metered(
    (_, { index }) => [...failures, calling("ask")][index] ?? "ok",
    {
      tools: [ask],
      summarize: summarizeWith(cheap),
      install: (agent) => agent.use(titleWith(cheap)),
    },
  );
  for (let turn = 0; turn < 5; turn++) await chat.userMessage("word ".repeat(400));
  await chat.advanceTime();
  const { usage } = await chat.state();
  expect(new Set([...billed.values()].map(({ kind }) => kind))).toEqual(
    new Set(["reply", "summary", "title", "other"]),
  );
  expect([sum("inputTokens"), sum("outputTokens"), sum("cost")]).toEqual([
    usage.inputTokens,
    usage.outputTokens,
    expect.closeTo(usage.cost, 10),
  ]);
  expect([settled, billed.size]).toEqual([new Set(asked), asked.length - 1]);
});

test.each(["restart", "cancel", "erase"])("a reply that a %s cuts off is billed", async (verb) => {
  const { chat, billed, model, sum } = metered([stalling("So far"), "ok"]);
  await chat.send("go");
  await vi.waitFor(() => expect(model.requests).toHaveLength(1));
  await chat[verb]();
  await chat.advanceTime();
  expect([billed.size, sum("cost") > 0]).toEqual([model.requests.length, true]);
});

test.each(["restart", "cancel", "erase"])("a tool's own request that a %s cuts off is billed once", async (verb) => {
  const hung = scriptedModel(() => never, { prices });
  const ask = simple("ask", (context) => context.complete(hung, { messages: [{ role: "user", content: "?" }] }));
  const { chat, billed, sum } = metered([calling("ask"), "ok"], { tools: [ask] });
  await chat.send("go");
  await vi.waitFor(() => expect(hung.requests).toHaveLength(1));
  await chat[verb]();
  await chat.advanceTime();
  expect([...billed.values()].filter(({ kind }) => kind === "other")).toHaveLength(1);
  expect((await chat.state()).usage.inputTokens).toBe(verb === "erase" ? 0 : sum("inputTokens"));
});

test.each([
  [() => ({ refuse: "No money left." }), { reason: "stopped", detail: "No money left." }],
  [() => Promise.reject(new Error("Down")), { reason: "failed" }],
])("onBeforeRequest keeps a request from being made, and it is settled with no usage", async (hook, result) => {
  const { chat, model, settled, billed } = metered(() => "ok", { install: (agent) => agent.onBeforeRequest(hook) });
  expect(await chat.userMessage("go")).toMatchObject(result);
  expect([model.requests, settled.size, billed.size]).toEqual([[], 1, 0]);
});

test("onBeforeRequest is told each request's own output limit, and can only lower it", async () => {
  const refusing = scriptedModel(() => new ModelError("provider_auth", "No.", { refused: true }));
  const bounded = scriptedModel(() => "ok", { settings: { maxOutputTokens: 300 } });
  const cheap = scriptedModel(() => "A title");
  const told = [];
  const { chat } = converse([], {
    model: fallbackModel([refusing, bounded]),
    install(agent) {
      agent.use(titleWith(cheap));
      agent.onBeforeRequest(() => ({ maxOutputTokens: 500.5 }));
      agent.onBeforeRequest(({ maxOutputTokens }) => ({ maxOutputTokens: 1_000 * told.push(maxOutputTokens) }));
    },
  });
  await chat.userMessage("go");
  await chat.advanceTime();
  expect(told).toEqual([undefined, 300, undefined]);
  const sent = [refusing, bounded, cheap].map(({ requests }) => requests[0].settings.maxOutputTokens);
  expect(sent).toEqual([500, undefined, 500]);
});

test("a turn whose imposed limit leaves no room for a word is stopped, and says so", async () => {
  const { chat } = converse([{ reasoning: "Hm", finishReason: "length" }], {
    install: (agent) => agent.onBeforeRequest(() => ({ maxOutputTokens: 20 })),
  });
  expect(await chat.userMessage("go")).toMatchObject({
    reason: "stopped",
    detail: expect.stringContaining("spending limit"),
  });
});
