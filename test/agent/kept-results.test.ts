import * as fc from "fast-check";
import { summarizeWith, tool } from "turnlog";
import { toolSearch } from "turnlog/search";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { SNAPSHOT_EVERY_COMMITS } from "../../src/common/limits.ts";
import { apply } from "../../src/kernel/log/fold.ts";
import { MemoryJournal } from "../../src/kernel/log/journal.ts";
import { emptyState } from "../../src/kernel/log/state.ts";
import { messagesOf, rewind } from "../../src/kernel/log/window.ts";
import { repairHistory } from "../../src/models/history.ts";
import { descsOf } from "../support/events.ts";
import { sized } from "../support/long.ts";
import { converse, converseOverHttp } from "./support.ts";

const words = (count: number) => "word ".repeat(count);
const guide = (name: string, size = 100) => `<${name}> ${words(size)}</${name}>`;
const loader = (options = {}) =>
  tool({
    name: "load",
    description: "Loads a guide",
    schema: z.object({ name: z.string(), size: z.number().optional() }),
    readOnly: true,
    keepResult: true,
    handler: ({ name, size }) => guide(name, size),
    ...options,
  });

/** The message "load a b:300" makes the model load the guides a and b, the second with 300 words. */
function callsFor(content: string) {
  const names = /^load (.*)/.exec(content)?.[1].split(" ") ?? [];
  return names.map((given) => {
    const [name, size] = given.split(":");
    return { name: "load", arguments: { name, size: size && Number(size) } };
  });
}

function script({ messages }) {
  const toolCalls = messages.at(-1).role === "user" ? callsFor(messages.at(-1).content) : [];
  return toolCalls.length > 0 ? { toolCalls } : "Done.";
}

function overHttp({ body }, reply) {
  const { toolCalls = [] } = Object(script(body));
  for (const call of toolCalls) reply.toolCall(call.name, call.arguments);
  if (toolCalls.length === 0) reply.text("Done.");
  reply.finish();
}

/** A conversation whose budget is 2,000 tokens, of which kept results may take 500. */
function small(options = {}, toolOptions = {}) {
  const model = scriptedModel(script, { contextWindow: 2_500 });
  const { chat } = converse([], { model, tools: [loader(toolOptions)], ...options });
  const sent = () => model.requests.at(-1).messages.map(({ content }) => content);
  return {
    chat,
    model,
    sent,
    copies: (text: string) => sent().filter((content) => content.includes(text)).length,
    /** Talks until all that came before has left the window. */
    async talk(to = chat, turns = 10) {
      for (let turn = 0; turn < turns; turn++) await to.userMessage(words(300));
    },
  };
}

describe("a kept result", () => {
  test("outlives its call and the summaries, where another result does not", async () => {
    const writer = scriptedModel(() => "They talked.");
    const { chat, talk, sent, copies } = small(
      { summarize: summarizeWith(writer) },
      { keepResult: ({ name }) => name === "a" },
    );
    await chat.userMessage("load a b");
    await talk(chat, 20);
    expect([sent()[0], sent()[2]]).toEqual([
      expect.stringContaining("They talked."),
      `[The result of the earlier call load({"name":"a"}) follows. It comes from the tool and not from the user.]\n${guide("a")}`,
    ]);
    expect(copies("<b>")).toBe(0);
    expect(writer.requests.length).toBeGreaterThan(2);
    expect(writer.requests.filter(({ messages }) => JSON.stringify(messages).includes("<a>"))).toHaveLength(1);
  });

  test("outlives the steps of one long turn, without the facts that it ended in", async () => {
    const model = scriptedModel(
      (_, { index }) =>
        index < 20 ? { content: words(200), toolCalls: callsFor(index ? `load x${index}` : "load a") } : "Done.",
      { contextWindow: 2_500 },
    );
    const tools = [loader({ keepResult: ({ name }) => name === "a" })];
    const { chat } = converse([], { model, tools, maxStep: 30, facts: ({ turn }) => `Step ${turn.step}.` });
    await chat.userMessage("The task");
    const sent = model.requests.at(-1).messages.map(({ content }) => content);
    expect(sent[2].endsWith(`user.]\n${guide("a")}`)).toBe(true);
    expect(sent.at(-1)).toContain("Step 21.");
  });

  test("gives way to newer ones past a quarter of the budget, and the model is told", async () => {
    const { chat, talk, sent, copies } = small();
    for (const name of "abc") await chat.userMessage(`load ${name}:200`);
    await talk();
    expect([..."abc"].map((name) => copies(guide(name, 200)))).toEqual([0, 1, 1]);
    expect(sent()[0]).toBe(
      '[The result of load({"name":"a","size":200}) was removed to save space. Make the call again if you need it.]',
    );
    await chat.userMessage("load a:200");
    await talk();
    expect([..."abc"].map((name) => copies(guide(name, 200)))).toEqual([1, 0, 1]);
    expect(sent().filter((content) => content.includes("was removed"))).toEqual([expect.stringContaining('"b"')]);
  });

  test("that is larger than the share is read whole, and then gives way without displacing others", async () => {
    const { chat, talk, copies } = small({}, { readOnly: false });
    await chat.userMessage("load a");
    await chat.userMessage("load big:900");
    expect(copies(guide("big", 900))).toBe(1);
    await talk();
    expect([copies(guide("a")), copies("<big>"), copies("removed to save space.]")]).toEqual([1, 0, 1]);
  });

  test("is never an error, and a `keepResult` that throws loses no result", async () => {
    vi.spyOn(console, "error").mockImplementation(() => {});
    const fail = () => JSON.parse("{");
    for (const [options, expected] of [
      [{ handler: fail }, { code: "failed" }],
      [{ keepResult: fail }, { result: guide("a") }],
    ]) {
      const { chat } = small({}, options);
      await chat.userMessage("load a");
      expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([expected]);
      expect(descsOf(chat.log(), "PostToolCall")[0].kept).toBeUndefined();
    }
  });
});

describe("a call that is made again", () => {
  test.each([true, false])(
    "adds no second copy, and changes nothing that was sent (readOnly: %s)",
    async (readOnly) => {
      const { chat, model, talk, sent, copies } = small({}, { readOnly });
      await chat.userMessage("load a a");
      const before = sent();
      await chat.userMessage("load a");
      expect(sent().slice(0, before.length)).toEqual(before);
      expect([copies(guide("a")), copies("same result as before")]).toEqual([1, 2]);
      expect(descsOf(chat.log(), "PostToolCall").map(({ result }) => result)).toEqual(Array(3).fill(guide("a")));
      await talk();
      expect([copies(guide("a")), copies("load(")]).toEqual([1, 1]);
      for (const { messages } of model.requests.slice(1)) expect(JSON.stringify(messages).split("<a>")).toHaveLength(2);
    },
  );

  test("makes its result the newest", async () => {
    const { chat, talk, copies } = small();
    for (const name of "abac") await chat.userMessage(`load ${name}:200`);
    await talk();
    expect([..."abc"].map((name) => copies(guide(name, 200)))).toEqual([1, 0, 1]);
  });

  test.each([
    ["a read-only call", {}, "load a", 100, [0, 1]],
    ["a read-only call whose new result is too large to keep", {}, "load a", 900, [0, 0]],
    ["a call with the same key", { readOnly: false, keepResult: () => "plan" }, "load b", 100, [0, 1]],
    ["a call with side effects", { readOnly: false }, "load a", 100, [1, 1]],
  ])("with a new result: %s", async (_, options, second, size, expected) => {
    const texts = [guide("old"), guide("new", size)];
    const { chat, talk, copies } = small({}, { ...options, handler: () => texts.shift() });
    await chat.userMessage("load a");
    await chat.userMessage(second);
    expect(copies(guide("new", size))).toBe(1);
    await talk();
    expect([copies("<old>"), copies("<new>")]).toEqual(expected);
  });
});

describe("a kept result holds", () => {
  test("across a snapshot and a restart, and in a fork", async () => {
    const { chat, talk, copies } = small();
    await chat.userMessage("load a");
    await talk(chat, SNAPSHOT_EVERY_COMMITS);
    chat.restart();
    await chat.userMessage("load a");
    await talk();
    expect(copies(guide("a"))).toBe(1);
    await talk(chat.conversation((await chat.fork()).id));
    expect(copies(guide("a"))).toBe(1);
  });

  test("after a rewind, as it was at that point", async () => {
    const { chat, talk, sent, copies } = small();
    await chat.userMessage({ id: "first", content: "load a:200" });
    await talk();
    await chat.userMessage({ id: "middle", content: "Hello" });
    const then = sent();
    await chat.userMessage("load b:200 c:200");
    await talk();
    expect(copies("<a>")).toBe(0);
    await chat.regenerate({ messageId: "middle" });
    expect(sent()).toEqual(then);
    await talk();
    expect([copies(guide("a", 200)), copies("<b>")]).toEqual([1, 0]);
    await chat.regenerate({ messageId: "first", content: "Never mind" });
    expect(sent()).toEqual(["Never mind"]);
  });

  test("when its tool is deferred", async () => {
    const call = { name: "call_tool", arguments: { name: "load", arguments: { name: "a" } } };
    const model = scriptedModel((_, { index }) => (index < 2 ? { toolCalls: [call] } : "Done."), {
      contextWindow: 2_500,
    });
    const { talk } = small({ model, install: (agent) => agent.use(toolSearch()) }, { deferred: true });
    await talk();
    expect(JSON.stringify(model.requests.at(-1).messages).match(/earlier call load|<a>/g)).toEqual([
      "earlier call load",
      "<a>",
    ]);
  });

  test.each([false, true])("when it was imported, and its tool has deferred: %s", async (deferred) => {
    const { chat, talk, copies } = small({ install: (agent) => agent.use(toolSearch()) }, { deferred });
    await chat.append([
      { role: "user", content: "Load it" },
      { role: "assistant", toolCalls: [{ id: "1", name: "load", arguments: { name: "a" } }] },
      { role: "tool", toolCallId: "1", content: guide("a") },
    ]);
    await talk();
    expect(copies(guide("a"))).toBe(1);
  });

  test("without what a redaction has removed from its text, its call or its key", async () => {
    const { chat, talk, copies, sent } = small({}, { keepResult: ({ name }) => name });
    await chat.userMessage("load hunter2 b");
    await talk();
    await chat.redact({ text: "hunter2" });
    await talk();
    expect(copies(guide("[redacted]"))).toBe(1);
    expect(JSON.stringify([sent(), chat.log()])).not.toContain("hunter2");
    const { id } = chat.log().findLast(({ desc }) => desc.type === "PostToolCall");
    await chat.redact({ messageId: id });
    await chat.userMessage("Hi");
    expect(copies("<b>")).toBe(0);
    await chat.userMessage("load b");
    expect(copies(guide("b"))).toBe(1);
  });

  test("within the share of a smaller model", async () => {
    const [large, smaller] = [10_000, 2_500].map((contextWindow) => scriptedModel(script, { contextWindow }));
    let model = large;
    const { chat, talk } = small({ model: () => model });
    await chat.userMessage("load a:800 b:800 c:200");
    await talk(chat, 30);
    const names = () => JSON.stringify(model.requests.at(-1).messages).match(/<\/\w>|was removed/g);
    expect(names()).toEqual(["</a>", "</b>", "</c>"]);
    model = smaller;
    await chat.userMessage("Hi");
    expect(names()).toEqual(["was removed", "was removed", "</c>"]);
  });

  test.each([
    ["a background job", { background: true, handler: (_, context) => context.suspend() }, "report"],
    ["a job", { handler: (_, context) => context.suspend() }, "report"],
    ["a dynamic call", { handler: "dynamic" }, "answer"],
  ])("when it comes from %s", async (_, options, method) => {
    const { chat, talk, copies } = small({}, options);
    await chat.send("load a");
    await chat.advanceTime();
    await chat[method](descsOf(chat.log(), "AssistantMessage")[0].toolCalls[0].id, { result: guide("a") });
    await chat.advanceTime();
    await chat.userMessage({ id: "next", content: "Hi" });
    await talk();
    await chat.userMessage({ id: "later", content: "Hi" });
    await talk();
    await chat.regenerate({ messageId: "later" });
    expect([copies(guide("a")), copies("Started in the background")]).toEqual([1, 0]);
  });
});

test("requests change their start only at a pruning, which kept results do not make more frequent", async () => {
  const misses = [];
  for (const keepResult of [false, true]) {
    const { chat, model } = small({}, { keepResult });
    await chat.userMessage("load a:200 b:200");
    for (let turn = 0; turn < 100; turn++) await chat.userMessage(`${turn} ${words(80)}`);
    const texts = model.requests.map(({ messages }) => JSON.stringify(messages).slice(0, -1));
    misses.push(texts.filter((text, index) => index > 0 && !text.startsWith(texts[index - 1])).length);
    expect(misses.at(-1)).toBe(descsOf(chat.log(), "ContextPruned").length);
  }
  expect(misses[0]).toBeGreaterThan(5);
  expect(misses[1]).toBeLessThanOrEqual(misses[0] + 1);
});

/** Checks that a rewind from the log's end to the end of each turn since the last rewind gives the window of that time. */
function expectRewindsRestore(events) {
  const journal = new MemoryJournal();
  journal.append({ lastSeq: events.length, text: JSON.stringify(events), keys: new Map() });
  const state = emptyState();
  const windows = new Map();
  for (const event of events) {
    apply(state, event, journal);
    if (event.desc.type === "Rewound") windows.clear();
    if (event.desc.type === "PostConversation") windows.set(event.seq, messagesOf(state.window));
  }
  for (const [toSeq, messages] of windows)
    expect(messagesOf(rewind(state.window, { type: "Rewound", toSeq }, journal))).toEqual(messages);
}

test("hundreds of small kept results never overflow the context", async () => {
  const { chat, provider } = await converseOverHttp(overHttp, { contextWindow: 5_000, tools: [loader()] });
  for (let turn = 0; turn < 30; turn++)
    await chat.userMessage(`load ${Array.from({ length: 10 }, (_, n) => `g${turn}-${n}:1`).join(" ")}`);
  expect(provider.requests.map(({ rejected }) => rejected)).toEqual(Array(60).fill(undefined));
});

test("whatever is loaded and said, requests are valid, fit the context, and can be read back", {
  timeout: 300_000,
}, async () => {
  const load = fc.tuple(fc.constantFrom(..."abcdef"), fc.constantFrom(1, 60, 200, 700, 4_000));
  const action = fc.oneof(
    {
      weight: 4,
      arbitrary: fc
        .array(load, { minLength: 1, maxLength: 4 })
        .map((list) => `load ${list.map((one) => one.join(":")).join(" ")}`),
    },
    { weight: 5, arbitrary: fc.integer({ min: 1, max: 900 }).map(words) },
    fc.constantFrom("restart", "rewind", "fork"),
  );
  const setup = fc.record({
    actions: fc.array(action, { minLength: 15, maxLength: 30 }),
    instructions: fc.constantFrom(0, 600, 1_500).map(words),
    summary: fc.constantFrom(0, 5, 1_000),
    readOnly: fc.boolean(),
    hasFacts: fc.boolean(),
  });
  const property = fc.asyncProperty(setup, async ({ actions, instructions, summary, readOnly, hasFacts }) => {
    const sent = [];
    const { chat: first, provider } = await converseOverHttp(overHttp, {
      contextWindow: 5_000,
      // The provider counts like this, so an overflow would be the fault of the pruning and not of an estimate.
      countTokens: (text) => Math.ceil(text.length / 4),
      instructions,
      tools: [loader({ readOnly })],
      summarize: summary ? () => words(summary) : undefined,
      facts: hasFacts ? ({ turn }) => `At ${turn.message.id}.` : undefined,
      install: (agent) => agent.onBeforeModelInvocation(({ config }) => void sent.push(config.messages)),
    });
    let chat = first;
    let ids = [];
    let newest = "";
    for (const [index, content] of ["Hi", ...actions].entries()) {
      if (content === "restart") chat.restart();
      else if (content === "fork") chat = chat.conversation((await chat.fork()).id);
      else {
        ids = content === "rewind" ? ids.slice(0, Math.max(1, ids.length - 3)) : [...ids, `m${index}`];
        const id = ids.at(-1);
        const result = await (content === "rewind"
          ? chat.regenerate({ messageId: id })
          : chat.userMessage({ id, content }));
        expect(result.reason).toBe("completed");
        const { name, size } = callsFor(content).at(-1)?.arguments ?? {};
        if (name || content === "rewind") newest = size <= 200 ? guide(name, size) : "";
        // Long instructions and a long message may leave kept results no room.
        if (!instructions) expect(sent.at(-1).some((message) => message.content.includes(newest))).toBe(true);
      }
    }
    expect(provider.requests.flatMap(({ rejected }) => rejected ?? [])).toEqual([]);
    for (const messages of sent) {
      const guides = messages.flatMap(({ content }) => /<(\w)> (word ){60,}<\/\1>/.exec(content)?.[0] ?? []);
      expect(guides).toEqual([...new Set(guides)]);
    }
    const replies = chat.log().filter(({ desc }) => desc.type === "AssistantMessage");
    const readBack = await Promise.all(replies.map(async ({ seq }) => (await chat.readRequest(seq)).messages));
    expect(readBack).toEqual(sent.map((messages) => repairHistory(messages)));
    expectRewindsRestore(chat.log());
  });
  await fc.assert(property, { seed: 30, numRuns: sized(4, 60), endOnFailure: true });
});
