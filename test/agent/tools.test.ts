import { store, ToolError, tool } from "turnlog";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { descsOf } from "../support/events.ts";
import { add, calling, converse, converseOverHttp, gate, never, simple } from "./support.ts";

async function resultOf(handler, options = {}, limits = {}) {
  const { chat, model } = converse([calling("it"), "ok"], { tools: [simple("it", handler, options)], limits });
  expect(await chat.userMessage("go")).toMatchObject({ reason: "completed" });
  const [result] = descsOf(chat.log(), "PostToolCall");
  expect(model.requests[1].messages.at(-1).content).toBe(result.rendered);
  return result;
}

describe("a call", () => {
  test.each([
    ["ping", "", undefined],
    ["ping", " \n", undefined],
    ["add", "", "a: "],
    ["add", "[]", "JSON object"],
    ["add", "null", "JSON object"],
    ["add", '{"a":', "not valid JSON"],
    ["no such tool!", "{}", "Unknown tool"],
  ])("to %s with arguments %j never poisons the history", async (name, text, problem) => {
    const { chat } = await converseOverHttp(
      ({ index }, reply) => [index === 0 ? reply.toolCall(name, text) : reply.text("ok"), reply.finish()],
      {
        tools: [add, simple("ping", () => "pong")],
      },
    );
    expect(await chat.userMessage("go")).toMatchObject({ reason: "completed" });
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([
      problem ? { code: "invalid_call", error: expect.stringContaining(problem) } : { result: "pong" },
    ]);
  });

  test("that the token limit cut off before its arguments does not run with none", async () => {
    const handler = vi.fn();
    const { chat } = converse([{ toolCalls: [{ name: "wipe", arguments: "" }], finishReason: "length" }, "ok"], {
      tools: [simple("wipe", handler)],
    });
    await chat.userMessage("go");
    expect(handler).not.toHaveBeenCalled();
  });

  test("has an id of ours, though the provider repeats its own", async () => {
    const ids = new Set();
    const { chat } = await converseOverHttp(
      ({ index }, reply) => [index < 3 ? reply.toolCall("search", {}, "search:0") : reply.text("ok"), reply.finish()],
      {
        tools: [simple("search", (context) => ids.add(context.toolCallId).size, { needsApproval: true })],
      },
    );
    let result = await chat.userMessage("go");
    while (result.reason === "waiting") result = await chat.answer(result.pendingCalls[0].id, { approved: true });
    expect(descsOf(chat.log(), "PostToolCall").map((desc) => desc.result)).toEqual([1, 2, 3]);
    expect(descsOf(chat.log(), "ToolCallAnswered")).toHaveLength(3);
  });

  test("is checked against a plain JSON Schema, which reaches the model unchanged", async () => {
    const schema = { type: "object", properties: { n: { type: "integer", minimum: 1 } }, required: ["n"] };
    const twice = tool({ name: "twice", description: "", schema, handler: ({ n }) => n * 2 });
    const { chat, model } = converse([{ toolCalls: [0, 4].map((n) => ({ name: "twice", arguments: { n } })) }, "ok"], {
      tools: [twice],
    });
    await chat.userMessage("go");
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([
      { error: 'The arguments for "twice" are not valid: n: 0 is less than 1.' },
      { result: 8 },
    ]);
    expect(model.requests[1].tools[0].parameters).toStrictEqual(schema);
  });

  test("gets its schema's defaults and transforms once, also past a hook", async () => {
    const schema = z.object({ when: z.iso.date().transform((text) => new Date(text)), n: z.number().default(3) });
    const year = tool({ name: "year", description: "", schema, handler: ({ when, n }) => when.getUTCFullYear() + n });
    const { chat } = converse([{ toolCalls: [{ name: "year", arguments: { when: "2030-01-01" } }] }, "ok"], {
      tools: [year],
      install: (agent) => agent.onBeforeToolCall(({ params }) => ({ params })),
    });
    await chat.userMessage("go");
    expect(descsOf(chat.log(), "PostToolCall")[0].result).toBe(2033);
  });

  test("is transformed once when a hook changes another field, and never twice", async () => {
    const schema = z.object({ cents: z.number().transform((dollars) => dollars * 100), note: z.string().optional() });
    const pay = tool({ name: "pay", description: "", schema, handler: (params) => params });
    const hook = vi
      .fn()
      .mockImplementationOnce(({ params }) => ({ params: { ...params, note: "seen" } }))
      .mockReturnValue({ params: { cents: 300 } });
    const { chat } = converse(() => ({ toolCalls: [{ name: "pay", arguments: { cents: 5 } }] }), {
      tools: [pay],
      install: (agent) => agent.onBeforeToolCall(hook),
    });
    expect((await chat.userMessage("go")).error?.message).toContain("transformed twice");
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([
      { result: { cents: 500, note: "seen" } },
      { code: "not_run" },
    ]);
  });

  test.each([
    [
      "a field that the schema makes",
      z.object({ dollars: z.number() }).transform(({ dollars }) => ({ cents: dollars * 100 })),
      { cents: 5 },
      undefined,
    ],
    [
      "a field beside a random default",
      z.object({ dollars: z.number(), key: z.string().default(() => crypto.randomUUID()) }),
      { dollars: 5 },
      { dollars: 5 },
    ],
    [
      "a field that the schema tidies",
      z.object({ dollars: z.number(), to: z.string().trim().optional() }),
      { to: " me " },
      { to: "me" },
    ],
  ])("never runs without a hook's edit to %s", async (_, schema, edit, result) => {
    const pay = tool({ name: "pay", description: "", schema, handler: (params) => params });
    const { chat } = converse([{ toolCalls: [{ name: "pay", arguments: { dollars: 9_999 } }] }, "ok"], {
      tools: [pay],
      install: (agent) => agent.onBeforeToolCall(({ params }) => ({ params: { ...params, ...edit } })),
    });
    await chat.userMessage("go");
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([result ? { result } : { code: "not_run" }]);
  });

  test("runs together with read-only neighbours only, and the model reads results in its own order", async () => {
    const second = gate();
    const order = [];
    const step = (name, work, readOnly) =>
      simple(
        name,
        async () => {
          order.push(`+${name}`);
          await work?.();
          order.push(`-${name}`);
          return name;
        },
        { readOnly },
      );
    const tools = [step("a", second.pass, true), step("b", undefined, true), step("w"), step("c", undefined, true)];
    const { chat, model } = converse([calling("a", "b", "w", "c"), "ok"], { tools });
    const running = chat.userMessage("go");
    await expect.poll(() => descsOf(chat.log(), "PostToolCall")).toHaveLength(1);
    second.open();
    await running;
    expect(order.join(" ")).toBe("+a +b -b -a +w -w +c -c");
    expect(model.requests[1].messages.slice(2).map(({ content }) => content)).toEqual(["a", "b", "w", "c"]);
  });

  test("sends progress live, and not once it has ended", async () => {
    let kept;
    const { chat, events } = converse([calling("it"), () => kept.progress("late") ?? "ok"], {
      tools: [
        simple("it", (context) => {
          kept = context;
          context.progress({ done: 0.5 });
        }),
      ],
    });
    await chat.userMessage("go");
    expect(descsOf(events, "ToolProgress")).toEqual([
      { type: "ToolProgress", toolCallId: kept.toolCallId, data: { done: 0.5 } },
    ]);
    expect(descsOf(chat.log(), "ToolProgress")).toEqual([]);
  });

  test.each([
    ["returns at once", () => {}],
    ["takes a while", () => new Promise((resolve) => setImmediate(resolve))],
  ])("that is read-only and %s sends progress between its call's start and its result", async (_, work) => {
    const handler = async ({ progress }) => {
      progress(1);
      await work();
      progress(2);
    };
    const { chat, events } = converse([calling("it"), "ok"], { tools: [simple("it", handler, { readOnly: true })] });
    await chat.userMessage("go");
    const order = events.map(({ desc }) => desc.data ?? desc.type);
    const from = order.indexOf("AssistantMessage");
    expect(order.slice(from, from + 5)).toEqual(["AssistantMessage", "PreToolCall", 1, 2, "PostToolCall"]);
  });

  test("has the same context after a restart, runs again only if that is safe, and cleans up both times", async () => {
    const seen = [];
    const cleanUp = vi.fn();
    const handler = (context) => {
      const { user, owner, conversationId, turn, toolCallId, messages } = context;
      context.defer(cleanUp);
      return seen.push({ user, owner, conversationId, turn, toolCallId, messages }) === 2 ? "again" : never;
    };
    const user = { id: "agent-7", owner: "acme", claims: { plan: "pro" } };
    const { chat } = converse([calling("safe", "unsafe"), "ok"], {
      tools: [simple("safe", handler, { idempotent: true }), simple("unsafe", handler)],
      conversation: { user },
    });
    await chat.send({ id: "m1", content: "go", meta: { a: 1 } });
    for (const runs of [1, 3]) {
      await expect.poll(() => seen).toHaveLength(runs);
      chat.restart();
    }
    await chat.result("m1");
    expect(seen[1]).toEqual(seen[0]);
    expect(seen[0]).toMatchObject({
      user,
      owner: "acme",
      turn: { id: "m1", step: 1, message: { id: "m1", content: "go", meta: { a: 1 } } },
    });
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([
      { result: "again" },
      { error: expect.stringContaining("outcome unknown") },
    ]);
    expect([seen.length, cleanUp.mock.calls.length]).toEqual([3, 3]);
  });
});

describe("a result", () => {
  test("of a ToolError is the model's to read, and of any other throw is private", async () => {
    expect(await resultOf(() => Promise.reject(new ToolError("No such order.")))).toMatchObject({
      rendered: "Error: No such order.",
    });
    expect(await resultOf(() => JSON.parse("PRIVATE"))).toMatchObject({
      rendered: "Error: Tool failed",
      cause: expect.stringContaining("PRIVATE"),
    });
  });

  test("of a time-out says so, also when the handler rejects at its signal", async () => {
    const listens = ({ signal }) =>
      new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    for (const handler of [() => never, listens]) {
      expect(await resultOf(handler, { timeout: 5 })).toMatchObject({
        code: "timeout",
        error: expect.stringContaining("5 milliseconds"),
      });
    }
  });

  test("is rendered for the model and kept whole for the client", async () => {
    expect(await resultOf(() => ({ rows: [1, 2] }), { render: ({ rows }) => `${rows.length} rows` })).toMatchObject({
      result: { rows: [1, 2] },
      rendered: "2 rows",
    });
  });

  test("that is not JSON does not read as a failure to run", async () => {
    expect(await resultOf(() => 1n)).toMatchObject({ error: expect.stringContaining("The tool ran") });
  });

  test("that nests too deep is an error, and an endless time-out never rings", async () => {
    expect(await resultOf(() => JSON.parse("[".repeat(3_000) + "]".repeat(3_000)))).toMatchObject({
      error: expect.stringContaining("The tool ran"),
    });
    expect(
      await resultOf(() => new Promise((resolve) => setTimeout(resolve, 10, "late")), { timeout: Infinity }),
    ).toMatchObject({ result: "late" });
  });

  test("past the limits is cut between characters, and marked", async () => {
    const { result, rendered, cut } = await resultOf(
      () => "😀".repeat(1_000),
      {},
      { maxToolResultBytes: 1_001, maxRenderedChars: 101 },
    );
    expect([cut, result.isWellFormed(), rendered.isWellFormed()]).toEqual([true, true, true]);
    expect(Buffer.byteLength(result)).toBeLessThanOrEqual(1_001);
    expect(rendered.length).toBeLessThanOrEqual(101);
    for (const text of [result, rendered]) expect(text).toMatch(/^😀+\n\[cut: 2000 characters in all\]$/u);
  });
});

describe("a store", () => {
  const counter = store({ name: "counter", schema: z.object({ n: z.number().max(10) }), initial: { n: 0 } });
  const bump = (context) => context.getStore(counter).update(({ n }) => ({ n: n + 1 }));

  test("loses no update between calls that run together, and tells its listeners", async () => {
    const heard = vi.fn();
    const { chat } = converse([calling("bump", "bump", "bump"), "ok"], {
      stores: [counter],
      tools: [simple("bump", bump, { readOnly: true })],
      install: (agent) => agent.onBeforeStep(({ context }) => void context.getStore("counter").onChange(heard)),
    });
    await chat.userMessage("go");
    expect(heard.mock.calls.flat()).toEqual([{ n: 1 }, { n: 2 }, { n: 3 }]);
    expect(await chat.getStore(counter)).toEqual({ n: 3 });
  });

  test("lets a guard count calls that run together", async () => {
    const handler = vi.fn();
    const guard = ({ context }) => (context.getStore(counter).get().n >= 2 ? { error: "No more." } : bump(context));
    const { chat } = converse([calling("it", "it", "it", "it"), "ok"], {
      stores: [counter],
      tools: [simple("it", handler, { readOnly: true })],
      install: (agent) => agent.onBeforeToolCall(guard),
    });
    await chat.userMessage("go");
    expect([handler.mock.calls.length, await chat.getStore(counter)]).toEqual([2, { n: 2 }]);
  });

  test("has listeners that can stop the turn", async () => {
    const { chat, model } = converse(() => calling("bump"), {
      stores: [counter],
      tools: [
        simple(
          "bump",
          (context) => [context.getStore(counter).onChange(() => context.stop("changed")), bump(context)].length,
        ),
      ],
    });
    expect(await chat.userMessage("go")).toMatchObject({ reason: "stopped", detail: "changed" });
    expect(model.requests).toHaveLength(1);
  });

  test("shows a phase its own writes and nobody else, and counts once when the phase runs again", async () => {
    const slow = gate();
    const { chat } = converse([calling("bump"), "ok"], {
      stores: [counter],
      tools: [
        simple(
          "bump",
          async (context) => {
            bump(context);
            await slow.pass();
            return context.getStore(counter).get();
          },
          {
            idempotent: true,
          },
        ),
      ],
    });
    const { turn } = await chat.send("go");
    await slow.reached;
    expect(await chat.getStore(counter)).toEqual({ n: 0 });
    chat.restart();
    slow.open();
    await chat.result(turn);
    expect([await chat.getStore(counter), descsOf(chat.log(), "PostToolCall")[0].result]).toEqual([{ n: 1 }, { n: 1 }]);
  });

  test("refuses a write that is late, invalid, too large or to an unknown store, and cannot be changed through get", async () => {
    const text = store({ name: "text", initial: "" });
    let kept;
    const check = (context) => {
      kept = context.getStore(counter);
      kept.get().n = 5;
      expect(() => kept.set({ n: 11 })).toThrow('Store "counter": n:');
      expect(() => kept.update(() => {})).toThrow("must return");
      expect(() => context.getStore(text).set("😀".repeat(300_000))).toThrow("maxStoreBytes");
      expect(() => context.getStore("other")).toThrow("add it to `stores`");
      return "checked";
    };
    const { chat } = converse([calling("check"), "ok"], { stores: [counter, text], tools: [simple("check", check)] });
    await chat.userMessage("go");
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([{ result: "checked" }]);
    expect(() => kept.set({ n: 1 })).toThrow("phase has ended");
    expect(await chat.getStore(counter)).toEqual({ n: 0 });
  });

  test("is in the state only if it is public", async () => {
    const { chat } = converse([], { stores: [counter, store({ name: "shown", initial: 0, public: true })] });
    await chat.setStore(counter, { n: 1 });
    await chat.setStore("shown", 2);
    expect((await chat.state()).stores).toEqual({ shown: 2 });
    expect((await chat.state({ private: true })).stores).toEqual({ counter: { n: 1 }, shown: 2 });
  });
});
