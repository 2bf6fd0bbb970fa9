import * as fc from "fast-check";
import { Agent, chatCompletionsModel, complete, fallbackModel, ModelError, summarizeWith } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { MemoryFiles } from "../../src/hosts/memory/memory-files.ts";
import { MemoryJournal } from "../../src/kernel/log/journal.ts";
import fixture from "../fixtures/format-1-stuck.json" with { type: "json" };
import { descsOf } from "../support/events.ts";
import { sized } from "../support/long.ts";
import { file, lacked, refusing, words } from "./refusing-provider.ts";
import { strictFetch } from "./stuck-provider.ts";
import { calling, converse, simple } from "./support.ts";

test("whichever item a provider refuses, with whatever status, the next turn completes without just that", async () => {
  const turns = fc.array(fc.record({ files: fc.nat(2), calls: fc.boolean() }), {
    minLength: 1,
    maxLength: 30,
    size: "max",
  });
  const statuses = fc.constantFrom("filter", 200, 400, 403, 404, 409, 413, 415, 422, 500, 502, 503, 504);
  const property = fc.asyncProperty(turns, fc.nat(), statuses, async (history, pick, status) => {
    let results = 0;
    const { provider, ask } = refusing({ tools: [simple("look", () => `result-${results++}.`)] }, (last, index) => ({
      content: `reply-${index}.`,
      tool_calls: JSON.stringify(last).includes("please look") ? [{ function: { name: "look", arguments: "{}" } }] : [],
    }));
    for (const [turn, { files, calls }] of history.entries()) {
      const attachments = Array.from({ length: files }, (_, index) => file(`f${turn}-${index}`));
      await ask({ content: `message-${turn}. ${calls ? "please look" : ""}`, attachments });
    }
    await ask("last");
    const marksIn = (body) => body.match(/(message|reply|result)-\d+\.|base64,[^"]+/g);
    const marks = marksIn(provider.bodies.at(-1));
    const bad = marks[pick % marks.length];
    provider.refuse = (body) => body.includes(bad) && status;

    const next = await ask("next");
    expect([next.reason, next.removed?.length]).toEqual(["completed", 1]);
    expect(next.requests).toBeLessThanOrEqual(1 + 20);
    expect(await ask("and then")).toMatchObject({ reason: "completed", requests: 2, removed: next.removed });
    expect(marksIn(provider.bodies.at(-1)).slice(0, -2)).toEqual(marks.filter((mark) => mark !== bad));
    provider.refuse = () => undefined;
    await ask("one more");
    expect(lacked(await ask("and again"))).toEqual([]);
    expect(provider.bodies.at(-1)).toContain(bad);
  });
  await fc.assert(property, { seed: 1, numRuns: sized(4, 120) });
}, 120_000);

describe("a wrong guess does not last", () => {
  async function withFiles() {
    const made = refusing();
    for (const name of "abc") await made.ask({ content: name, attachments: [file(name)] });
    return made;
  }

  test.each([400, 500].flatMap((status) => [1, 2, 4, 5].map((times) => [status, times])))(
    "after a stray %i, %i times",
    async (status, times) => {
      const { chat, provider, ask } = await withFiles();
      let left = times;
      provider.refuse = () => left-- > 0 && status;
      for (const _ of [1, 2, 3]) await ask("go");
      expect([lacked(await ask("go")), provider.bodies.at(-1).match(/base64/g).length]).toEqual([[], 3]);
      expect((await chat.state()).error).toBeUndefined();
    },
  );

  test("in an outage, which costs one request more than the retries", async () => {
    const { provider, ask } = await withFiles();
    provider.refuse = () => 500;
    const requests = [];
    for (const _ of [1, 2, 3, 4]) requests.push((await ask("go")).requests);
    provider.refuse = () => undefined;
    expect([requests, await ask("go")]).toMatchObject([[5, 5, 5, 5], { requests: 1 }]);
    expect(provider.bodies.at(-1).match(/base64/g)).toHaveLength(3);
  });

  test("when an error comes and goes so that one item looks guilty", async () => {
    const { provider, ask } = refusing();
    await ask("first");
    // Four attempts fail, the barest request passes, and from there on every other one does.
    let count = 0;
    provider.refuse = () => ![5, 7, 9].includes(++count) && 500;
    await ask("go");
    provider.refuse = () => undefined;
    expect(lacked(await ask("go"))).toEqual([]);
    expect(provider.bodies.at(-1)).not.toContain("removed");
  });

  test.each([401, 402, 429, 529])("and nothing is searched for after a %i", async (status) => {
    const { provider, ask } = await withFiles();
    provider.refuse = () => status;
    expect(new Set(provider.bodies.slice(-(await ask("go")).requests)).size).toBe(1);
  });

  test("when pruning did not make the request pass", async () => {
    let isDown = false;
    const model = scriptedModel(() => (isDown ? new ModelError("provider_auth", "No") : "ok"), {
      contextWindow: 1_000,
    });
    const { chat } = converse([], { model, summarize: () => "In short." });
    for (const _ of [1, 2]) await chat.userMessage(words(300));
    isDown = true;
    await chat.userMessage(words(300));
    expect(descsOf(chat.log(), "ContextPruned")).toEqual([]);
  });
});

describe("a file that is refused", () => {
  test.each([400, 500, 200])(
    "with %i is left out of its own turn, by name, and its neighbours stay",
    async (status) => {
      const { chat, provider, ask } = refusing();
      await ask({ content: "first", attachments: [file("old.png")] });
      provider.refuse = (body) => body.includes(file("bad.png").url) && status;
      const { reason, removed } = await ask({
        id: "m",
        content: "look",
        attachments: ["a.png", "bad.png", "c.png"].map((name) => file(name)),
      });
      expect([reason, removed]).toEqual([
        "completed",
        [{ id: "m", part: "file", name: "bad.png", cause: expect.any(String) }],
      ]);
      const next = await ask("and?");
      expect(next).toMatchObject({ reason: "completed", requests: 2 });
      expect([lacked(next), provider.bodies.at(-1).match(/base64/g).length]).toEqual([["bad.png"], 3]);
      expect(JSON.stringify((await chat.readEvents()).events)).not.toContain("Half");
    },
  );

  test("among many, by a server that has stopped taking images, costs no turn and no text", async () => {
    const { provider, ask } = refusing();
    for (let turn = 0; turn < 12; turn++) await ask({ content: `text-${turn}.`, attachments: [file(`f${turn}`)] });
    provider.refuse = (body) => body.includes("image_url") && 500;
    const results = [];
    for (let turn = 0; turn < 13; turn++) results.push(await ask("go"));
    expect(new Set(results.map(({ reason }) => reason))).toEqual(new Set(["completed"]));
    expect(Math.max(...results.map(({ requests }) => requests))).toBeLessThanOrEqual(4 + 20 + 2);
    expect([
      results.at(-1).requests,
      lacked(results.at(-1)).length,
      provider.bodies.at(-1).match(/text-\d+/g).length,
    ]).toEqual([1, 12, 12]);
  });
});

test("a signature that no longer fits goes, in mid-turn too, and all that was said stays", async () => {
  let rules = "old";
  const signed = (content, more) => ({
    content,
    reasoning_details: [{ type: "reasoning.text", text: "hm", signature: `for-${rules}` }],
    ...more,
  });
  const { chat, provider, ask } = refusing(
    { instructions: () => rules, tools: [simple("note", () => (rules = "new"))] },
    ({ content }) =>
      content === "note it"
        ? signed("", { tool_calls: [{ function: { name: "note", arguments: "{}" } }] })
        : signed("Said."),
  );
  provider.refuse = (body) => rules === "new" && body.includes("for-old") && 400;
  provider.words = "messages.1.content.0: Invalid `signature` in `thinking` block";
  await ask("hello");
  expect(await ask("note it")).toMatchObject({ reason: "completed", removed: [{ part: "reasoning" }] });
  chat.restart();
  expect(await ask("next")).toMatchObject({ requests: 2, removed: [{ part: "reasoning" }] });
  expect([provider.bodies.at(-1).match(/Said\./g).length, provider.bodies.at(-1).includes("for-new")]).toEqual([
    2,
    true,
  ]);
});

test("a tool's result that is refused leaves, and its turn goes on", async () => {
  const model = scriptedModel(({ messages }) => {
    if (messages.some(({ content }) => content === "rude")) return new ModelError("provider_rejected", "Filtered");
    return messages.length === 1 ? calling("fetch") : "I could not read it.";
  });
  const { chat } = converse([], { model, tools: [simple("fetch", () => "rude")] });
  expect(await chat.userMessage("go")).toMatchObject({ content: "I could not read it.", removed: [{ part: "text" }] });
});

describe("too much", () => {
  async function tenTurns(options) {
    const made = refusing(options);
    for (let turn = 0; turn < 10; turn++)
      await made.ask({ content: `message-${turn}.`, attachments: turn === 3 ? [file("old", 2_000)] : [] });
    return { ...made, remembered: () => made.provider.bodies.at(-1).match(/message-\d+/g).length };
  }

  test("for the body's size costs the file that is too large, or an older one that is in the way, and no text", async () => {
    const { provider, ask, remembered } = await tenTurns();
    provider.refuse = (body) => body.length > 15_000 && 413;
    expect((await ask({ content: "see", attachments: [file("huge", 9_000)] })).removed).toMatchObject([
      { name: "huge", cause: "request_too_large" },
    ]);
    const next = await ask({ content: "see", attachments: [file("new", 2_500)] });
    expect([next.reason, lacked(next), remembered()]).toEqual(["completed", ["huge", "old"], 10]);
  });

  test("for a minute's tokens costs nothing, and a fallback gets the whole history", async () => {
    const { provider, model } = refusing();
    const second = scriptedModel(() => "ok");
    const { chat } = converse([], { model: fallbackModel([model, second]) });
    for (let turn = 0; turn < 10; turn++) await chat.userMessage(`message ${turn}`);
    provider.refuse = () => 413;
    provider.words = "Request too large on tokens per minute (TPM): Limit 6000, Requested 9000";
    const result = await chat.userMessage("more");
    expect([second.requests[0].messages.length, lacked(result)]).toEqual([21, []]);
  });

  test("for the context, by a file whose tokens were not known, costs that file and none of the turns before", async () => {
    const { provider, ask, remembered } = await tenTurns();
    provider.refuse = (body) => body.includes(file("book").url) && 400;
    provider.words = "prompt is too long";
    expect((await ask({ content: "read", attachments: [file("book")] })).error.code).toBe("context_overflow");
    const next = await ask("never mind");
    expect([next.reason, next.requests, lacked(next), remembered()]).toEqual(["completed", 2, ["book"], 10]);
  });

  test.each(["text/plain", "application/json"])("as a file of %s is read in part", async (mediaType) => {
    const { chat } = converse(["ok"]);
    const url = `data:${mediaType};base64,${btoa("[1, 2, 3]".repeat(69_000))}`;
    expect(await chat.userMessage({ content: "see", attachments: [{ mediaType, url }] })).toMatchObject({
      removed: [{ cause: "file_too_long" }],
    });
  });
});

describe("what the model says", () => {
  test("an empty reply is asked for again, once", async () => {
    const { chat, model } = converse(["", "Here.", " \n", "", "Next."]);
    expect(await chat.userMessage("a")).toMatchObject({ content: "Here." });
    expect(await chat.userMessage("b")).toMatchObject({ error: { code: "empty_reply" }, finishReason: "stop" });
    expect([(await chat.userMessage("c")).content, model.requests.length]).toEqual(["Next.", 5]);
  });

  test("an empty reply that ran out of tokens says why", async () => {
    const { chat } = converse([{ reasoning: "Hm.", finishReason: "length" }]);
    expect(await chat.userMessage("a")).toMatchObject({
      finishReason: "length",
      error: { code: "empty_reply", message: expect.stringContaining("maxOutputTokens") },
    });
  });

  test.each(["", "Hm."])(
    "a filter that withholds the reply (after %j) fails one turn, and no later one",
    async (reasoning) => {
      const { chat, model } = converse(({ messages }) =>
        JSON.stringify(messages).includes("BAD") ? { reasoning, finishReason: "content_filter" } : "ok",
      );
      await chat.userMessage("first");
      expect((await chat.userMessage({ id: "m", content: "BAD" })).error).toEqual({
        code: "provider_rejected",
        message: expect.stringContaining("filter"),
      });
      expect(await chat.userMessage("next")).toMatchObject({ content: "ok", removed: [{ id: "m", part: "text" }] });
      expect(model.requests.at(-1).messages[0].content).toBe("first");
    },
  );

  test("silence after a call completes the turn, and so does a reply that a hook has blanked", async () => {
    const { chat } = converse([calling("it"), "", "", "SECRET"], {
      tools: [simple("it", () => 1)],
      install: (agent) => agent.onModelInvocation(({ delta }) => ({ content: delta.content.replace("SECRET", "") })),
    });
    for (const content of "ab")
      expect(await chat.userMessage(content)).toMatchObject({ reason: "completed", content: "" });
  });

  test("a call in a reply that ran out of tokens is not run, though it parses, and the model is told", async () => {
    const handler = vi.fn();
    const { chat, model } = converse(
      [
        { ...calling("wipe"), finishReason: "length" },
        { content: "Cut", finishReason: "length" },
      ],
      { tools: [simple("wipe", handler)] },
    );
    expect(await chat.userMessage("go")).toMatchObject({ reason: "completed", finishReason: "length" });
    expect([handler.mock.calls, model.requests[1].messages.at(-1).content]).toEqual([
      [],
      expect.stringContaining("limit on output tokens"),
    ]);
  });

  test.each([
    ["the same", () => "same", [3, 6]],
    ["another", () => Math.random(), []],
  ])(
    "the same call with %s result gets a notice each third time, and maxStep says how to go on",
    async (_, handler, noticedAt) => {
      const spellings = ['{"a":1,"b":2}', '{ "b": 2, "a": 1 }'];
      const { chat, model } = converse(
        (_, { index }) => ({ toolCalls: [{ name: "it", arguments: spellings[index % 2] }] }),
        { tools: [simple("it", handler)], maxStep: 7 },
      );
      expect(await chat.userMessage("go")).toMatchObject({
        reason: "maxStep",
        detail: expect.stringContaining("Go on"),
      });
      expect(
        model.requests.flatMap(({ messages }, index) => (messages.at(-1).content.includes("three times") ? index : [])),
      ).toEqual(noticedAt);
    },
  );
});

test("a summarizer with little room cuts the long results, and nothing that the user said", async () => {
  const cheap = scriptedModel(() => "In short.", { contextWindow: 2_000 });
  const model = scriptedModel(({ messages }) => (messages.at(-1).role === "user" ? calling("look") : words(500)), {
    contextWindow: 8_000,
  });
  const { chat } = converse([], {
    model,
    summarize: summarizeWith(cheap),
    tools: [simple("look", () => words(3_000))],
  });
  while (cheap.requests.length === 0) await chat.userMessage("My order is number 4711.");
  const { content } = cheap.requests[0].messages[1];
  expect(content).toContain("user: My order is number 4711.\n");
  expect(content.length).toBeLessThan(8_000);
});

test("a summary holds a bounded part of any number of text files", async () => {
  const roomy = scriptedModel(["In short."], { contextWindow: 1e8 });
  const attachments = [{ mediaType: "text/plain", url: `data:text/plain,${"a".repeat(500_000)}` }];
  const messages = Array.from({ length: 20 }, () => ({ role: "user", content: "Read", attachments }));
  const context = { complete: (model, request) => complete(model, { tools: [], settings: {}, ...request }) };
  await summarizeWith(roomy)({ messages, maxTokens: 100, onUsage() {}, context });
  expect(roomy.requests[0].messages[1].content.length / 2 ** 20).toBeCloseTo(4, 1);
});

test("a summary is given the results and files that were pruned before their turns left", async () => {
  const summarize = vi.fn(() => "In short.");
  const model = scriptedModel(({ messages }) => (messages.at(-1).content === "look" ? calling("look") : "ok"), {
    contextWindow: 5_000,
  });
  const { chat } = converse([], { model, summarize, tools: [simple("look", () => `THE NUMBER ${words(2_000)}`)] });
  await chat.userMessage({ content: "look", attachments: [file("photo")] });
  while (summarize.mock.calls.length === 0) await chat.userMessage(words(500));
  const pruned = descsOf(chat.log(), "ContextPruned");
  expect([pruned[0].beforeSeq, descsOf(chat.log(), "Pruned").length]).toEqual([undefined, 2]);
  expect(summarize.mock.calls[0][0].messages.slice(0, 3)).toMatchObject([
    { content: "look", attachments: [{ name: "photo" }] },
    {},
    { content: expect.stringContaining("THE NUMBER") },
  ]);
});

test.each(Object.entries(fixture))(
  "a conversation that 0.1.0 left stuck on its %s works again",
  async (way, events) => {
    const journal = new MemoryJournal();
    journal.append({ lastSeq: events.length, text: JSON.stringify(events), keys: new Map() });
    const model = chatCompletionsModel({
      model: "strict",
      baseURL: "http://127.0.0.1/v1",
      contextWindow: 100_000,
      retry: { baseDelayMs: 0 },
      fetch: strictFetch(way),
    });
    const loadAgent = (woken) => attach(new Agent({ model, instructions: "second" }), woken);
    const { conversation } = new InMemory(
      { owner: "test-user", conversationId: "stuck", loadAgent },
      { journal, files: new MemoryFiles() },
    );
    const chat = new Verbs(localLink(() => conversation));
    expect((await chat.state()).error).toBeDefined();
    const { reason, removed = [] } = await chat.userMessage("And now?");
    expect([reason, removed.map(({ part }) => part)]).toEqual([
      "completed",
      { roles: [], signature: ["reasoning"], image: ["file"], filter: ["text"] }[way],
    ]);
  },
);
