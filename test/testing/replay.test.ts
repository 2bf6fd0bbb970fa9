import { readFileSync } from "node:fs";
import { Agent, inputGuardrail, store, summarizeWith, tokenBudget, tool } from "turnlog";
import { replay, scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { eventsAfter } from "../../src/kernel/log/read.ts";
import { descsOf } from "../support/events.ts";

const DAY = 24 * 3_600_000;
const steps = store({ name: "steps", initial: 0 });
const looking = (id) => ({ toolCalls: [{ name: "order", arguments: { id } }] });
const handler = vi.fn(({ id }) => ({ id, state: "shipped" }));

function shop(model, { order, install, step = 1, ...options } = {}) {
  const tools = [
    tool({ name: "order", description: "Look up", schema: z.object({ id: z.number() }), handler, ...order }),
  ];
  const instructions = ({ user }) => `Help ${user.id} on ${new Date().toDateString()}.`;
  const agent = new Agent({ model, instructions, tools, stores: [steps], ...options });
  agent.onAfterStep(({ context }) => context.getStore(steps).update((n) => n + step));
  install?.(agent);
  return agent;
}

/** A greeting, and two days later a question that takes a call. */
async function recorded(options) {
  const model = scriptedModel(["Hello.", looking(7), "It has shipped."], { prices: { input: 1, output: 1 } });
  const chat = testConversation(() => shop(model, options));
  onTestFinished(() => chat.close());
  await chat.userMessage({ id: "hi", content: "Hi" });
  await chat.advanceTime(2 * DAY);
  await chat.as({ id: "member" }).userMessage({ id: "ask", content: "Where is 7?" });
  const events = await Array.fromAsync(chat.export({ private: true }));
  const shown = await Array.fromAsync(chat.export());
  chat.close();
  handler.mockClear();
  return { events, shown };
}

test("an unchanged agent replays from events or from a saved file, at the recorded time, and runs no handler", async () => {
  const { events } = await recorded();
  const lines = events.map((event) => JSON.stringify(event));
  for (const exported of [
    events,
    `${lines.join("\n")}\n`,
    `\uFEFF${lines.join("\r\n")}`,
    JSON.stringify(events, null, 2),
  ]) {
    const { turns, divergences } = await replay(exported, (model) => shop(model));
    expect([divergences, turns.map(({ recorded: { content } }) => content)]).toEqual([
      [],
      ["Hello.", "It has shipped."],
    ]);
  }
  expect([handler.mock.calls, Math.abs(Date.now() - performance.timeOrigin - performance.now()) < DAY]).toEqual([
    [],
    true,
  ]);
});

test.each([
  ["a prompt", { instructions: "New." }, ["hi", 1, "instructions"], '"New."'],
  ["a tool", { order: { description: "Find" } }, ["hi", 1, "tools"], '"order"'],
  ["a render", { order: { render: () => "short" } }, ["ask", 1, "messages"], "short"],
  ["a limit on results", { limits: { maxRenderedChars: 10 } }, ["ask", 1, "messages"], "cut"],
  ["a limit on steps", { maxStep: 1 }, ["ask", 2, "ending"], "maxStep"],
  ["facts", { facts: "Open" }, ["hi", 1, "messages"], "Open"],
  ["an approval", { order: { needsApproval: true } }, ["ask", 1, "ending"], "waiting"],
  ["a store's write", { step: 2 }, ["hi", 1, "store"], '"steps"'],
  [
    "a refused call",
    { install: (agent) => agent.onBeforeToolCall(() => ({ error: "No" })) },
    ["ask", 1, "hook"],
    "order",
  ],
  ["a changed result", { install: (agent) => agent.onToolCall(() => ({ result: "x" })) }, ["ask", 1, "hook"], "order"],
  ["a changed reply", { install: (agent) => agent.onAiMessage(() => ({ content: "x" })) }, ["hi", 1, "hook"], "Hello."],
  [
    "an edited request",
    { install: (agent) => agent.onBeforeModelInvocation(() => ({ tools: [] })) },
    ["hi", 1, "messages"],
    "onBeforeModelInvocation",
  ],
  [
    "a refused message",
    {
      install: (agent) =>
        agent.onUserMessage(({ context, message }) =>
          /7/.test(message.content) ? context.stopSync("No digits") : message,
        ),
    },
    ["ask", 0, "hook"],
    "No digits",
  ],
  [
    "a hook that throws",
    { install: (agent) => agent.onAfterToolCall(() => Promise.reject(new Error("x"))) },
    ["ask", 1, "ending"],
    "failed",
  ],
])("%s is found at the first turn that it touches", async (_, change, [turn, step, kind], words) => {
  const { events } = await recorded();
  const { divergences } = await replay(events, (model) => shop(model, change));
  expect(divergences[0]).toMatchObject({ turn, step, kind, message: expect.stringContaining(words) });
  const ignored = await replay(events, (model) => shop(model, change), { ignore: [kind] });
  expect(ignored.divergences.map((one) => one.kind)).not.toContain(kind);
});

test.each([
  ["onUserMessage", ({ message }) => ({ content: `${message.content}!` }), undefined],
  ["onAiMessage", ({ message }) => ({ content: `${message.content}!` }), "hook"],
  ["onToolCall", ({ result }) => ({ result: [result] }), "hook"],
  ["onBeforeToolCall", ({ params }) => ({ params: { id: params.id + 1 } }), "hook"],
  ["onBeforeToolCall", () => ({ error: "No" }), "hook"],
  [
    "onBeforeModelInvocation",
    ({ config }) => ({ messages: [...config.messages, { role: "user", content: "!" }] }),
    "messages",
  ],
  ["onBeforeModelInvocation", () => ({ injectMessage: "Closed." }), "hook"],
])("what %s changed is not changed twice, and the hook is missed when it is gone", async (method, hook, kind) => {
  const install = (agent) => agent[method](hook);
  const { events } = await recorded({ install });
  expect((await replay(events, (model) => shop(model, { install }))).divergences).toEqual([]);
  expect((await replay(events, (model) => shop(model))).divergences[0]?.kind).toBe(kind);
});

test("another model answers each turn from the recorded history, and only recorded calls have results", async () => {
  const { events } = await recorded();
  const model = scriptedModel(["Good day.", { toolCalls: [7, 8].flatMap((id) => looking(id).toolCalls) }, "Shipped."], {
    prices: { input: 9, output: 9 },
  });
  const { turns, divergences } = await replay(events, (given) => shop(given), { model });
  expect(model.requests[2].messages.slice(2).map(({ content }) => content)).toEqual([
    "Hello.",
    expect.stringContaining("Where is 7?"),
    "",
    '{"id":7,"state":"shipped"}',
    expect.stringContaining("not run"),
  ]);
  expect(turns[1]).toMatchObject({
    recorded: { content: "It has shipped.", calls: [{ name: "order" }] },
    replayed: { content: "Shipped." },
  });
  expect(turns[1].replayed.usage.cost).toBeGreaterThan(turns[1].recorded.usage.cost);
  expect([divergences.map(({ turn, kind }) => [turn, kind]), handler.mock.calls]).toEqual([[["ask", "calls"]], []]);
});

test("a conversation that is stored in format 1 replays", async () => {
  const { log } = JSON.parse(readFileSync(new URL("../fixtures/format-1.json", import.meta.url), "utf8"));
  const commits = log.slice(1).map(([, version, , text]) => ({ version, text }));
  const events = [
    ...eventsAfter({ commitAt: (seq) => commits.find(({ text }) => JSON.parse(text).at(-1).seq >= seq) }, 0),
  ];
  const tools = descsOf(events, "ToolAdded").map(({ tool: { name, description, parameters } }) =>
    tool({ name, description, schema: parameters, handler, needsApproval: name === "refund" }),
  );
  const { turns, divergences } = await replay(events, (model) => new Agent({ model, tools }));
  expect([divergences, turns.length]).toEqual([[], descsOf(events, "PreConversation").length]);
  const changed = await replay(events, (model) => new Agent({ model, tools, instructions: "New." }));
  expect(changed.divergences).toHaveLength(turns.length);
});

test("an export without `private`, or something else, gets a message that says so", async () => {
  const { shown } = await recorded();
  await expect(replay(shown, shop)).rejects.toThrow("lacks private events");
  await expect(replay('{"error":{"code":"forbidden"}}', shop)).rejects.toThrow("Line 1 is not an event");
});

describe("a past request", () => {
  test("names what broke with the one before", async () => {
    const options = { instructions: "Old." };
    const model = scriptedModel(() => "ok", { contextWindow: 2_000 });
    const chat = testConversation(() => shop(model, options));
    onTestFinished(() => chat.close());
    const last = () => chat.readRequest(chat.log().findLast(({ desc }) => desc.type === "AssistantMessage").seq);
    const after = async (change, message = "go") => {
      Object.assign(options, change);
      chat.restart();
      await chat.userMessage(message);
      return last();
    };
    await after({});
    expect(await after({})).toEqual({
      model: "scripted",
      messages: model.requests[1].messages,
      tools: model.requests[1].tools,
      exact: true,
      changed: null,
    });
    expect((await after({ instructions: "New." })).changed).toMatchObject({
      kind: "instructions",
      event: { desc: { prompt: "New." } },
    });
    expect((await after({ order: { description: "Find" } })).changed).toMatchObject({ kind: "tool", name: "order" });
    await chat.regenerate({ content: "other" });
    expect((await last()).changed).toMatchObject({ kind: "rewind", index: 7 });
    await after({}, "word ".repeat(900));
    expect((await after({}, "word ".repeat(900))).changed).toMatchObject({ kind: "pruning", index: 1 });
    expect((await after({ install: (agent) => agent.onBeforeModelInvocation(() => ({ tools: [] })) })).exact).toBe(
      false,
    );
    expect(descsOf(chat.log(), "ContextPruned")).toHaveLength(1);
    await expect(chat.readRequest(1)).rejects.toMatchObject({ status: 404 });
    await expect(chat.as({ id: "test-user" }).readRequest(1)).rejects.toMatchObject({ status: 403 });
  });
});

test("an export with no events passes no test", async () => {
  await expect(replay("\n", shop)).rejects.toThrow(/no events/);
});

const asking = async ({ context }) =>
  void (await context.complete(scriptedModel(["Fine."]), { messages: [{ role: "user", content: "Is it?" }] }));
const requests = store({ name: "requests", initial: 0 });

test.each([
  ["a message's hook asks a model", (agent) => agent.onUserMessage(asking)],
  ["a reply's hook asks a model", (agent) => agent.onAiMessage(asking)],
  ["a guardrail reads a file", (agent) => agent.use(inputGuardrail({ block: [/bad/] }))],
  ["a budget counts summaries", (agent) => agent.use(tokenBudget({ maxTokens: 1e6 }))],
  [
    "onBeforeRequest writes",
    (agent) => agent.onBeforeRequest(({ context }) => context.getStore(requests).update((n) => n + 1)),
  ],
])("what cannot be played is no divergence: %s", async (_, install) => {
  const summarize = summarizeWith(scriptedModel(() => "So far."));
  const create = (model) => shop(model, { install, summarize, stores: [steps, requests] });
  const chat = testConversation(() => create(scriptedModel(() => "ok", { contextWindow: 3_000 })));
  const file = await chat.upload({ mediaType: "text/plain", data: new Blob(["good"]) });
  await chat.userMessage({ content: "Read it", attachments: [file] });
  for (let turn = 0; turn < 8; turn++) await chat.userMessage("word ".repeat(300));
  expect(descsOf(chat.log(), "ContextPruned")).not.toEqual([]);
  expect((await replay(chat.log(), create)).divergences).toEqual([]);
});

test("another model gets the receipt of a background call", async () => {
  const options = { order: { background: true, handler: (_, context) => context.suspend() } };
  const { events } = await recorded(options);
  const model = scriptedModel(["Hello.", looking(7), "Wait."]);
  await replay(events, (given) => shop(given, options), { model });
  expect(model.requests.at(-1).messages.at(-1).content).toMatch(/^Started in the background/);
});
