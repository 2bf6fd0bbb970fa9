import { inputGuardrail, store, summarizeWith, tokenBudget, tool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { HOOK_METHODS } from "../../src/kernel/definition/hooks.ts";
import { descsOf, streamedText } from "../support/events.ts";
import { calling, converse, gate, never, simple, stalling } from "./support.ts";

const words = (count: number) => "word ".repeat(count);
const total = ({ inputTokens, outputTokens }) => inputTokens + outputTokens;

describe("tokenBudget", () => {
  const budgeted = (maxTokens, writer) => {
    const model = scriptedModel(() => ({ content: "ok" }), { contextWindow: 1_000 });
    const install = (agent) => agent.use(tokenBudget({ maxTokens }));
    return { ...converse([], { model, summarize: summarizeWith(writer), install }), model };
  };

  test("counts summaries, and once it is spent no request of any kind is made", async () => {
    const writer = scriptedModel(() => ({ content: "In short.", usage: { inputTokens: 50_000, outputTokens: 5 } }));
    const { chat, model } = budgeted(50_000, writer);
    const reasons = [];
    for (let turn = 0; turn < 20; turn++) reasons.push((await chat.userMessage(words(300))).reason);
    expect(reasons.lastIndexOf("completed")).toBe(model.requests.length - 1);
    expect([writer.requests.length, reasons.at(-1)]).toEqual([1, "stopped"]);
    expect(await chat.getStore("token-budget")).toEqual({ used: total((await chat.state()).usage) });
  });

  test("counts a summary that is cancelled", async () => {
    const writer = scriptedModel([() => never, "In short."]);
    const { chat } = budgeted(1e6, writer);
    for (const _ of [1, 2]) await chat.userMessage(words(300));
    const running = chat.userMessage(words(300));
    await expect.poll(() => writer.requests).toHaveLength(1);
    await chat.cancel();
    expect((await running).usage.inputTokens).toBeGreaterThan(300);
    await chat.step();
    expect(await chat.getStore("token-budget")).toEqual({ used: total((await chat.state()).usage) });
  });

  test("counts a request that a restart cut off", async () => {
    const { chat, model } = converse(stalling("…"), { install: (agent) => agent.use(tokenBudget({ maxTokens: 50 })) });
    const { turn } = await chat.send(words(100));
    await expect.poll(() => model.requests).toHaveLength(1);
    chat.restart();
    expect([(await chat.result(turn)).reason, model.requests.length]).toEqual(["stopped", 1]);
  });
});

test.each(["userMessage", "step", "regenerate"])(
  "%s just after a cancel waits for the cancelled request's hooks",
  async (verb) => {
    const spent = store({ name: "spent", initial: false });
    const { chat, events } = converse([stalling("Some text")], {
      stores: [spent],
      install(agent) {
        agent.onBeforeStep(({ context }) => void (context.getStore(spent).get() && context.stop()));
        agent.onAfterModelInvocation(async ({ context }) => {
          await new Promise((resolve) => setTimeout(resolve, 30));
          context.getStore(spent).set(true);
        });
      },
    });
    await chat.send("a");
    await expect.poll(() => streamedText(events)).not.toBe("");
    await chat.cancel();
    expect(await chat[verb](verb === "userMessage" ? "b" : {})).toMatchObject({ reason: "stopped" });
  },
);

describe("the inbox", () => {
  test("refuses at once, and without their hook, what would not fit behind a slow hook", async () => {
    const slow = gate();
    const hook = vi.fn(() => slow.pass());
    const { chat } = converse(stalling("…"), {
      limits: { maxQueuedMessages: 5 },
      install: (agent) => agent.onUserMessage(hook),
    });
    const statuses = [];
    const sends = Array.from({ length: 1_000 }, (_, index) =>
      chat.send({ id: `m${index}`, content: "hi" }).then(
        () => statuses.push(202),
        ({ status }) => statuses.push(status),
      ),
    );
    await expect.poll(() => statuses).toEqual(Array(994).fill(429));
    await expect(chat.step()).rejects.toThrow("maxQueuedMessages");
    slow.open();
    await Promise.all(sends);
    expect([statuses.slice(994), hook.mock.calls.length]).toEqual([Array(6).fill(202), 6]);
    expect(await chat.send({ id: "m3", content: "hi" })).toEqual({ turn: "m3" });
  });

  test("bounds the bytes that wait behind a slow hook", async () => {
    const { chat } = converse([], {
      limits: { maxQueuedBytes: 1_000 },
      install: (agent) => agent.onUserMessage(() => never),
    });
    chat.send(words(150)).catch(() => {});
    await expect(chat.send(words(150))).rejects.toThrow("maxQueuedBytes");
  });

  const objects = (count) => Array.from({ length: count }, () => ({}));
  const file = { mediaType: "image/png", url: "https://example.com/a.png" };
  test.each([
    ["MAX_META_NODES", { meta: { a: objects(10_000) } }],
    ["MAX_NAME_CHARS", { attachments: [{ ...file, name: "n".repeat(1_025) }] }],
    ["MAX_NAME_CHARS", { attachments: [{ ...file, mediaType: `a/b;${"n".repeat(1_025)}` }] }],
    ["MAX_ADDRESS_CHARS", { attachments: [{ ...file, url: file.url + "n".repeat(16_384) }] }],
    ["MAX_META_CHARS", { meta: { a: "x".repeat(600_000) } }],
    ["MAX_ATTACHMENTS", { attachments: objects(101) }],
  ])("refuses a message past %s by that name", async (limit, fields) => {
    const { chat } = converse([]);
    for (const verb of ["send", "steer", "regenerate"])
      await expect(chat[verb]({ content: "hi", ...fields })).rejects.toThrow(limit);
    expect(chat.log()).toEqual([]);
  });

  test("weighs `meta` by its values, and bounds answers too", async () => {
    const { chat } = converse([calling("ask", "ask", "ask")], {
      tools: [simple("ask", "dynamic")],
      limits: { maxQueuedBytes: 1e6 },
    });
    const later = { content: "hi", meta: { a: objects(9_000) }, at: Date.now() + 60_000 };
    await chat.send(later);
    await expect(chat.send(later)).rejects.toThrow("maxQueuedBytes");
    const [first, second] = (await chat.userMessage("go")).pendingCalls;
    await expect(chat.answer(first.id, { result: objects(100_000) })).rejects.toThrow("MAX_ANSWER_NODES");
    await chat.answer(first.id, { result: objects(9_000) });
    await expect(chat.answer(second.id, { result: objects(9_000) })).rejects.toThrow("maxQueuedBytes");
  });
});

test.each([
  ["onUserMessage", ({ context }) => context.stop()],
  ["onBeforeStep", () => Promise.reject(new Error("No"))],
])("the window stays within its size when %s lets no turn reach the model", async (method, handler) => {
  const sizes = [];
  const { chat } = converse([], {
    limits: { maxWindowChars: 20_000 },
    install(agent) {
      agent.onUserMessage(({ context }) => void sizes.push(JSON.stringify(context.messages).length));
      agent[method](handler);
    },
  });
  for (let turn = 0; turn < 400; turn++) await chat.userMessage(turn < 40 ? words(1_000) : "x");
  expect(Math.max(...sizes)).toBeLessThan(20_000);
  expect(sizes.at(-1)).toBeLessThan(7_000);
});

describe("user code that never finishes", () => {
  const limits = { hookTimeoutMs: 10 };
  const script = (_, { index }) => (index === 0 ? { content: "Calling.", ...calling("it") } : "{}");
  const it = (options) => [simple("it", () => 1, options)];
  const hung = z.object({}).refine(() => never);

  test.each([
    ...Object.keys(HOOK_METHODS)
      .filter((id) => !["userMessage", "answer", "turnEnd", "after:request", "usage", "erase", "redact"].includes(id))
      .map((id) => [id, { install: (agent) => agent.on(id, () => never) }]),
    ...["model", "instructions", "tools"].map((name) => [name, { [name]: () => never }]),
    ["needsApproval", { tools: it({ needsApproval: () => never }) }],
    ['schema of "it"', { tools: it({ schema: hung }) }],
    ["output", { output: hung }],
  ])("fails the turn, naming %s", async (name, options) => {
    const { error } = await converse(script, { tools: it(), limits, ...options }).chat.userMessage("go");
    expect(error).toMatchObject({ code: "timeout", message: expect.stringContaining(name) });
    expect(error.message).toContain("10 milliseconds (hookTimeoutMs)");
  });

  test("refuses an answer, naming canAnswer, and the call still waits", async () => {
    const { chat } = converse(script, { tools: it({ needsApproval: true, canAnswer: () => never }), limits });
    const [{ id }] = (await chat.userMessage("go")).pendingCalls;
    await expect(chat.answer(id, { approved: true })).rejects.toThrow("canAnswer");
    expect(await chat.state()).toMatchObject({ status: "waiting" });
  });

  test("costs a summary and no turn, and its signal aborts", async () => {
    const summarize = vi.fn(() => never);
    const { chat } = converse([], { model: scriptedModel(() => "ok", { contextWindow: 1_000 }), summarize, limits });
    for (const _ of [1, 2, 3]) expect(await chat.userMessage(words(300))).toMatchObject({ reason: "completed" });
    expect(summarize.mock.calls[0][0].context.signal.aborted).toBe(true);
  });

  test("holds up a listener's later events only for its deadline", async () => {
    const listener = vi.fn().mockReturnValueOnce(never);
    const { chat } = converse(["ok"], { limits, install: (agent) => agent.events.addListener(listener) });
    await chat.userMessage("go");
    await expect.poll(() => listener.mock.lastCall[0].desc.type).toBe("PostConversation");
  });
});

describe.each([
  ["an object with no prototype", () => Object.create(null)],
  ["an error whose stack throws", () => Object.defineProperty(new Error(), "stack", { get: () => JSON.parse("{") })],
  ["nothing", () => undefined],
])("throwing %s", (_, make) => {
  const thrower = () => Promise.reject(make());

  test("after a cancel is a log line, and the next turn starts", async () => {
    const logged = vi.spyOn(console, "error").mockImplementation(() => {});
    onTestFinished(() => logged.mockRestore());
    const hook = vi.fn().mockImplementationOnce(thrower);
    const { chat, model } = converse([stalling("…"), "Next."], {
      install: (agent) => agent.onAfterModelInvocation(hook),
    });
    await chat.send("a");
    await expect.poll(() => model.requests).toHaveLength(1);
    await chat.cancel();
    expect(await chat.userMessage("b")).toMatchObject({ content: "Next." });
    expect(JSON.parse(logged.mock.calls[0][0])).toMatchObject({ event: "turnlog.hook_failed" });
  });

  test.each(Object.keys(HOOK_METHODS))("in %s, a tool and a clean-up wedges nothing", async (id) => {
    const hook = vi.fn().mockImplementationOnce(thrower);
    const { chat } = converse((_, { index }) => (index === 0 ? calling("it") : "ok"), {
      tools: [simple("it", (context) => context.defer(thrower) ?? thrower())],
      install: (agent) => agent.on(id, hook),
    });
    const first = chat.userMessage("a");
    await (id === "userMessage" ? expect(first).rejects.toMatchObject({ status: 500 }) : first);
    expect(await chat.userMessage("b")).toMatchObject({ reason: "completed" });
  });
});

test("a countTokens that throws is stood in for", async () => {
  const { chat } = converse(["ok"], { countTokens: () => JSON.parse("{") });
  expect(await chat.userMessage("go")).toMatchObject({ reason: "completed" });
});

describe("inputGuardrail", () => {
  const text = (content) => ({
    mediaType: "text/plain",
    name: "a.txt",
    url: `data:text/plain;base64,${btoa(content)}`,
  });
  async function guarded() {
    const edit = tool({
      name: "edit",
      description: "",
      schema: z.object({ to: z.string().optional() }),
      needsApproval: true,
      editable: true,
      handler() {},
    });
    const made = converse((_, { index }) => (index === 0 ? calling("edit", "ask") : "ok"), {
      tools: [edit, simple("ask", "dynamic")],
      install: (agent) => agent.use(inputGuardrail({ block: [/attack/], redact: [/PIN\d+/] })),
    });
    const [approval, dynamic] = (await made.chat.userMessage("go")).pendingCalls.map(({ id }) => id);
    return { ...made, approval, dynamic };
  }

  test("refuses blocked text wherever the model would read it", async () => {
    const { chat, approval, dynamic } = await guarded();
    const before = chat.log();
    const files = [
      text("attack"),
      { ...text("fine"), name: "attack" },
      { ...text("fine"), mediaType: "text/plain;attack" },
      { ...text(""), url: "https://example.com/attack" },
    ];
    for (const attempt of [
      ...files.map((file) => () => chat.send({ content: "see", attachments: [file] })),
      () => chat.answer(approval, { approved: false, comment: "attack" }),
      () => chat.answer(approval, { approved: true, params: { to: "PIN1" } }),
      () => chat.answer(dynamic, { error: "attack" }),
      () => chat.answer(dynamic, { result: [{ attack: 1 }] }),
    ])
      await expect(attempt()).rejects.toMatchObject({ status: 422 });
    expect(chat.log()).toEqual(before);
  });

  test("redacts files, their names and answers", async () => {
    const { chat, model, approval, dynamic } = await guarded();
    await chat.answer(approval, { approved: false, comment: "PIN1" });
    await chat.answer(dynamic, { result: { deep: ["PIN2"] } });
    await chat.userMessage({ content: "see", attachments: [{ ...text("my PIN3"), name: "PIN4" }] });
    const [file] = model.requests.at(-1).messages.at(-1).attachments;
    expect([file.name, await (await fetch(file.url)).text()]).toEqual(["[redacted]", "my [redacted]"]);
    expect(JSON.stringify(chat.log())).not.toMatch(/PIN\d/);
  });
});

describe("turns that nobody sent", () => {
  const remind = (delayMs) =>
    simple("remind", (context) => context.schedule({ content: "ring", at: Date.now() + delayMs }));

  test("are bounded for one message, the model is told, and the next message has room again", async () => {
    const flood = calling(...Array(100).fill("remind"));
    const { chat } = converse(({ messages }) => (messages.at(-1).content === "flood" ? flood : "ok"), {
      tools: [remind(60_000)],
    });
    await chat.userMessage("flood");
    expect((await chat.state()).queued).toHaveLength(10);
    expect(descsOf(chat.log(), "PostToolCall").at(-1).error).toContain("maxScheduledTurns");
    await chat.userMessage("flood");
    expect((await chat.state()).queued).toHaveLength(20);
  });

  test.each([
    [1_000, 10],
    [24 * 60 * 60 * 1_000, 30],
  ])("that schedule one another every %i ms come to %i in 30 days", async (delayMs, turns) => {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const digest = vi.spyOn(crypto.subtle, "digest").mockResolvedValue(new ArrayBuffer(32));
    onTestFinished(() => digest.mockRestore());
    const { chat } = converse(({ messages }) => (messages.at(-1).role === "user" ? calling("remind") : "ok"), {
      tools: [remind(delayMs)],
    });
    const sent = chat.send("begin");
    await vi.advanceTimersByTimeAsync(30.5 * 24 * 60 * 60 * 1_000);
    await sent;
    expect(descsOf(chat.log(), "UserMessage")).toHaveLength(1 + turns);
  });
});

describe("a generator as a handler", () => {
  test.each([
    [
      async function* () {
        yield* [1, 2];
      },
      2,
    ],
    [
      function* () {
        yield* [1, 2];
        return "returned";
      },
      "returned",
    ],
  ])("sends its yields as progress, and gives the last: %#", async (handler, result) => {
    const { chat, events } = converse([calling("it"), "ok"], { tools: [simple("it", handler)] });
    await chat.userMessage("go");
    expect([
      descsOf(events, "ToolProgress").map(({ data }) => data),
      descsOf(events, "PostToolCall")[0].result,
    ]).toEqual([[1, 2], result]);
  });

  test("is told from a page of results, which is a value", async () => {
    const page = {
      data: [1],
      async *[Symbol.asyncIterator]() {
        yield "fetched";
      },
    };
    const { chat } = converse([calling("it"), "ok"], { tools: [simple("it", () => page)] });
    await chat.userMessage("go");
    expect(descsOf(chat.log(), "PostToolCall")[0].result).toEqual({ data: [1] });
  });

  test("is closed at its time-out", async () => {
    const closed = vi.fn();
    async function* endless() {
      try {
        for (;;) yield await new Promise(setImmediate);
      } finally {
        closed();
      }
    }
    const { chat } = converse([calling("it"), "ok"], { tools: [simple("it", endless, { timeout: 5 })] });
    await chat.userMessage("go");
    await expect.poll(() => closed).toHaveBeenCalled();
    expect(descsOf(chat.log(), "PostToolCall")[0].code).toBe("timeout");
  });
});
