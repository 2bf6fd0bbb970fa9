import { Agent, inputGuardrail, store, tokenBudget } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import { descsOf, streamedText } from "../support/events.ts";
import { add, addCall, calling, converse, converseOverHttp, gate, never, simple, stalling } from "./support.ts";

/** The log in short: what was said, each result, and the ending. */
function outline(events) {
  return events
    .flatMap(({ desc }) => {
      if (desc.type === "UserMessage" || desc.type === "AssistantMessage") return [desc.content];
      if (desc.type === "PostToolCall") return [`=${desc.code ?? desc.result}`];
      return desc.type === "PostConversation" ? [desc.reason] : desc.type === "Failed" ? ["failed"] : [];
    })
    .join(" ");
}

describe("every hook, every way out", () => {
  const WHOLE = "ask call =5 =5 done completed";
  const SKIPPED = "=not_run =not_run";
  // The hook acts the first time that it runs. Columns: what it returns, then the log after that, a throw, stop and stopSync.
  const TABLE = [
    ["userMessage", { content: "new" }, "new call =5 =5 done completed", "", "ask stopped", ""],
    ["before:step", { maxStep: 0 }, "ask maxStep", "ask failed", "ask stopped", "ask stopped"],
    [
      "before:modelInvocation",
      { injectMessage: "new" },
      "ask new completed",
      "ask failed",
      "ask stopped",
      "ask stopped",
    ],
    [
      "modelInvocation",
      { content: "new" },
      "ask new =5 =5 done completed",
      "ask failed",
      `ask call ${SKIPPED} stopped`,
      "ask stopped",
    ],
    [
      "aiMessage",
      { content: "new", toolCalls: [] },
      "ask new completed",
      "ask failed",
      `ask call ${SKIPPED} stopped`,
      "ask stopped",
    ],
    [
      "after:modelInvocation",
      { content: "new" },
      WHOLE,
      `ask call ${SKIPPED} failed`,
      `ask call ${SKIPPED} stopped`,
      `ask call ${SKIPPED} stopped`,
    ],
    [
      "before:toolCall",
      { params: { a: 1, b: 1 } },
      "ask call =2 =5 done completed",
      `ask call ${SKIPPED} failed`,
      `ask call ${SKIPPED} stopped`,
      `ask call ${SKIPPED} stopped`,
    ],
    [
      "toolCall",
      { result: 9 },
      "ask call =9 =5 done completed",
      "ask call =outcome_unknown =not_run failed",
      "ask call =5 =not_run stopped",
      "ask call =outcome_unknown =not_run stopped",
    ],
    [
      "after:toolCall",
      { result: 9 },
      WHOLE,
      "ask call =5 =not_run failed",
      "ask call =5 =not_run stopped",
      "ask call =5 =not_run stopped",
    ],
    [
      "after:step",
      { content: "new" },
      WHOLE,
      "ask call =5 =5 failed",
      "ask call =5 =5 stopped",
      "ask call =5 =5 stopped",
    ],
    ["turnEnd", { reason: "new" }, WHOLE, WHOLE, WHOLE, WHOLE],
  ];
  const cases = TABLE.flatMap(([id, value, replaced, thrown, stopped, halted]) => [
    { id, does: "returns nothing", act: () => {}, expected: WHOLE },
    { id, does: "returns a value", act: () => value, expected: replaced },
    { id, does: "throws", act: () => Promise.reject(new Error("PRIVATE")), expected: thrown },
    { id, does: "calls stop", act: ({ context }) => context.stop("why"), expected: stopped },
    { id, does: "calls stopSync", act: ({ context }) => context.stopSync("why"), expected: halted },
    {
      id,
      does: "catches stopSync",
      act: ({ context }) => (async () => context.stopSync("why"))().catch(() => {}),
      expected: halted,
    },
  ]);

  test.each(cases)("$id $does", async ({ id, does, act, expected }) => {
    const handler = vi.fn().mockImplementationOnce(act);
    const { chat, provider } = await converseOverHttp(
      ({ body }, reply) => {
        const asked = ["ask", "new"].includes(body.messages.at(-1).content);
        reply.text(asked ? "call" : "done");
        if (asked) for (const _ of [1, 2]) reply.toolCall("add", { a: 2, b: 3 });
        reply.finish();
      },
      { tools: [{ ...add, readOnly: false }], install: (agent) => agent.on(id, handler) },
    );
    const result = await chat.userMessage("ask").catch((error) => error);

    expect(handler).toHaveBeenCalled();
    expect(outline(chat.log())).toBe(expected);
    const refusal = does === "throws" ? [500, expect.not.stringContaining("PRIVATE")] : [422, "why"];
    if (expected === "") expect([result.status, result.message, chat.log()]).toEqual([...refusal, []]);
    if (expected.endsWith("stopped")) expect(result.detail).toBe("why");
    if (expected.endsWith("failed")) expect(descsOf(chat.log(), "Failed")[0].cause).toContain("PRIVATE");
    expect(JSON.stringify(result)).not.toContain("PRIVATE");
    expect(await chat.userMessage("hi")).toMatchObject({ reason: "completed" });
    expect(provider.requests.filter(({ rejected }) => rejected)).toEqual([]);
  });
});

describe("registration", () => {
  test("the methods run in the order of the lifecycle", async () => {
    const agent = new Agent({ model: scriptedModel([addCall, "Five."]), tools: [add] });
    const names = [
      "UserMessage",
      "BeforeStep",
      "BeforeModelInvocation",
      "ModelInvocation",
      "AiMessage",
      "AfterModelInvocation",
      "BeforeToolCall",
      "ToolCall",
      "AfterToolCall",
      "AfterStep",
      "TurnEnd",
    ];
    const seen = [];
    for (const name of names) agent[`on${name}`](({ context }) => void seen.push(`${name} ${context.turn.step}`));
    await agent.userMessage("go");
    const step = (number, hooks) => hooks.map((name) => `${name} ${number}`);
    expect(seen).toEqual([
      "UserMessage 0",
      ...step(1, names.slice(1, 10)),
      ...step(2, [...names.slice(1, 6), "AfterStep"]),
      "TurnEnd 0",
    ]);
  });

  test("each handler sees what the one before left, in place or returned, and one can remove itself or another", async () => {
    const model = scriptedModel(() => "ok");
    const agent = new Agent({ model });
    const first = agent.onUserMessage(({ message }) => {
      message.content += " 1";
      first.remove();
      last.remove();
    });
    agent.on("userMessage", async ({ message }) => ({ ...message, content: `${message.content} 2` }));
    const last = agent.onUserMessage(() => ({ content: "never" }));
    await agent.userMessage("a");
    await agent.userMessage("b");
    expect(model.requests[1].messages.map(({ content }) => content)).toEqual(["a 1 2", "ok", "b 2"]);
  });

  test("with no hook on deltas, a delta waits for nothing", async () => {
    const returned = [];
    const generate = async (_, sink) => {
      returned.push(sink.delta({ kind: "text", content: "a" }));
      await returned.at(-1);
      return { finishReason: "stop" };
    };
    const agent = new Agent({ model: { name: "own", contextWindow: 1_000, generate } });
    await agent.userMessage("a");
    agent.onModelInvocation(() => {});
    await agent.userMessage("b");
    expect(returned).toEqual([undefined, expect.any(Promise)]);
  });
});

describe("what hooks produce", () => {
  test("what a hook removes from a message or a delta is in no row, stream or request", async () => {
    const scrub = (text) => text.replaceAll("SECRET", "***");
    const { chat, events, provider } = await converseOverHttp(
      ({ index }, reply) => {
        const details = [{ type: "reasoning.text", text: "think SECRET", signature: "s", index: 0 }];
        reply.raw(
          `data: ${JSON.stringify({ choices: [{ delta: { reasoning: "think SECRET", reasoning_details: details } }] })}\n\n`,
        );
        reply.text("say SECRET");
        if (index === 0) reply.toolCall("echo", { text: "SECRET" });
        reply.finish();
      },
      {
        tools: [simple("echo", (context) => [context.turn.message, context.messages])],
        install(agent) {
          agent.onUserMessage(({ message }) => ({ content: scrub(message.content) }));
          agent.onModelInvocation(({ delta }) => {
            delta.content = scrub(delta.content);
          });
        },
      },
    );
    await chat.userMessage({ content: "my SECRET", meta: { also: "SECRET" } });
    await chat.result((await chat.steer("steer SECRET")).turn);
    expect(await chat.regenerate({ content: "edit SECRET" })).toMatchObject({ content: "say ***" });
    expect(JSON.stringify([chat.log(), events, provider.requests.map(({ body }) => body)])).not.toContain("SECRET");
    expect(streamedText(events)).toContain("say ***");
  });

  test("onUserMessage can await a notice, cannot leave a message blank, and has a time limit", async () => {
    const { chat, model } = converse(["ok"], {
      limits: { admissionTimeoutMs: 200 },
      install: (agent) =>
        agent.onUserMessage(({ message }) =>
          ({ a: () => agent.notify("found"), b: () => ({ content: " " }), c: () => never })[message.content](),
        ),
    });
    await chat.userMessage("a");
    expect(model.requests[0].messages.map(({ content }) => content)).toEqual([
      expect.stringContaining("found"),
      "(No reply yet.)",
      "a",
    ]);
    await expect(chat.userMessage("b")).rejects.toMatchObject({ status: 422 });
    await expect(chat.userMessage("c")).rejects.toMatchObject({ code: "timeout" });
  });

  test("edits to the config hold for that request only", async () => {
    const edit = vi.fn().mockImplementationOnce(({ config }) => {
      config.messages[0].content = "edited";
      config.tools[0].description = "edited";
      return { ...config, settings: { ...config.settings, topP: 0.5 } };
    });
    const { chat, model } = converse([addCall, "Five."], {
      tools: [add],
      install(agent) {
        agent.onBeforeStep(({ step }) => (step === 1 ? { settings: { temperature: 0 } } : undefined));
        agent.onBeforeModelInvocation(edit);
      },
    });
    await chat.userMessage("go");
    expect(model.requests[0]).toMatchObject({
      messages: [{ content: "edited" }],
      tools: [{ description: "edited" }],
      settings: { temperature: 0, topP: 0.5 },
    });
    expect(JSON.stringify([model.requests[1], chat.log()])).not.toMatch(/edited(?!":)|temperature/);
  });

  test("an injected message may call tools, and an injected result spares the handler", async () => {
    const handler = vi.fn();
    const { chat, model } = converse(["Done."], {
      tools: [simple("lookup", handler)],
      install(agent) {
        const call = { id: "same", name: "lookup", arguments: "" };
        agent.onBeforeModelInvocation(({ context }) =>
          context.turn.step === 1 ? { injectMessage: { content: "", toolCalls: [call, call] } } : undefined,
        );
        agent.onBeforeToolCall(() => ({ result: "cached" }));
      },
    });
    await chat.userMessage("go");
    expect(outline(chat.log())).toBe("go  =cached =cached Done. completed");
    expect([handler.mock.calls.length, model.requests.length]).toEqual([0, 1]);
  });

  test("a hook's params are validated again, and no later hook undoes a refusal", async () => {
    const guard = vi
      .fn()
      .mockReturnValueOnce({ params: { a: "x" } })
      .mockReturnValueOnce({ error: "Not you." });
    const cache = vi.fn().mockReturnValueOnce(undefined).mockReturnValue({ result: 1 });
    const { chat } = converse([addCall, addCall, "ok"], {
      tools: [add],
      install: (agent) => [agent.onBeforeToolCall(guard), agent.onBeforeToolCall(cache)],
    });
    await chat.userMessage("go");
    expect(descsOf(chat.log(), "PostToolCall").map(({ error }) => error)).toEqual([
      expect.stringMatching(/not valid: a:/),
      "Not you.",
    ]);
  });

  test("onToolCall can turn an error into a result, and onAfterStep gets the step's messages", async () => {
    const afterStep = vi.fn();
    const { chat } = converse([{ ...calling("missing"), usage: { inputTokens: 7, outputTokens: 1 } }, "ok"], {
      install: (agent) => [
        agent.onToolCall(({ error }) => ({ result: `instead of ${error.slice(0, 7)}` })),
        agent.onAfterStep(afterStep),
      ],
    });
    await chat.userMessage("go");
    expect(afterStep.mock.calls[0][0]).toMatchObject({
      step: 1,
      usage: { inputTokens: 7 },
      newMessages: [{ role: "assistant" }, { content: "instead of Unknown" }],
    });
  });
});

describe("stopping", () => {
  test.each([
    ["stop", "go  =kept =not_run stopped"],
    ["stopSync", "go  =outcome_unknown =not_run stopped"],
  ])("%s in a tool", async (method, expected) => {
    const halt = simple("halt", (context) => context[method]() ?? "kept");
    const { chat } = converse([calling("halt", "halt")], { tools: [halt] });
    await chat.userMessage("go");
    expect(outline(chat.log())).toBe(expected);
  });

  test("stopSync ends the turn even though the code that caught it never returns", async () => {
    const hang = simple("hang", (context) => (async () => context.stopSync("now"))().catch(() => never));
    const { chat } = converse([calling("hang")], { tools: [hang] });
    expect(await chat.userMessage("go")).toMatchObject({ reason: "stopped", detail: "now" });
  });

  test("a stop outlives a restart while a neighbour is still running", async () => {
    const slow = gate();
    const tools = [
      simple("halt", (context) => context.stop("enough"), { readOnly: true }),
      simple("slow", slow.pass, { readOnly: true }),
    ];
    const { chat, model } = converse([calling("halt", "slow")], { tools });
    const { turn } = await chat.send("go");
    await expect.poll(() => descsOf(chat.log(), "PostToolCall")).toHaveLength(1);
    chat.restart();
    expect(await chat.result(turn)).toMatchObject({ reason: "stopped", detail: "enough" });
    expect(model.requests).toHaveLength(1);
  });

  test("stop on a steering message spares the running turn", async () => {
    const slow = gate();
    const { chat } = converse([() => slow.pass().then(() => "Done.")], {
      install: (agent) =>
        agent.onUserMessage(({ message, context }) => (message.id === "s1" ? context.stop() : undefined)),
    });
    await chat.send("go");
    await slow.reached;
    await chat.steer({ id: "s1", content: "noted" });
    slow.open();
    await chat.result("s1");
    expect(outline(chat.log())).toBe("go Done. completed noted stopped");
  });
});

describe("onTurnEnd", () => {
  const limits = { turnEndRetryMs: 1, maxTurnEndAttempts: 3 };

  test("it is retried with its own turn's message, and its writes count once", async () => {
    const posted = store({ name: "posted", initial: [] });
    let attempts = 0;
    const { chat } = converse(() => "ok", {
      limits: { ...limits, maxTurnEndAttempts: Infinity },
      stores: [posted],
      install: (agent) =>
        agent.onTurnEnd(({ result, context }) => {
          context.getStore(posted).update((all) => [...all, `${context.turn.message.meta.to} ${result.reason}`]);
          if (result.turn === "a" && ++attempts < 3) throw new Error("Down");
        }),
    });
    await Promise.all(["a", "b"].map((id) => chat.userMessage({ id, content: id, meta: { to: id } })));
    await expect.poll(async () => (await chat.getStore(posted)).sort()).toEqual(["a completed", "b completed"]);
  });

  test("it gives up after its attempts, in the log and in a log line", async () => {
    const logged = vi.spyOn(console, "error").mockImplementation(() => {});
    const hook = vi.fn().mockReturnValueOnce(never).mockRejectedValue(new Error("Down"));
    const { chat } = converse(["ok"], {
      limits: { ...limits, turnEndTimeoutMs: 5 },
      install: (agent) => agent.onTurnEnd(hook),
    });
    expect(await chat.userMessage("go")).toMatchObject({ reason: "completed" });
    await expect.poll(() => descsOf(chat.log(), "DeliverySettled")).toMatchObject([{ delivered: false }]);
    expect(hook).toHaveBeenCalledTimes(3);
    expect(JSON.parse(logged.mock.lastCall[0])).toMatchObject({ event: "turnlog.turn_end_abandoned" });
  });

  test("it keeps to the agent's limits after a restart", async () => {
    const hook = vi.fn().mockReturnValueOnce(never).mockRejectedValue(new Error("Down"));
    const { chat } = converse(["ok"], {
      limits: { turnEndRetryMs: 20, maxTurnEndAttempts: 2 },
      install: (agent) => agent.onTurnEnd(hook),
    });
    await chat.send("go");
    await expect.poll(() => hook.mock.calls).toHaveLength(1);
    chat.restart();
    await expect
      .poll(() => descsOf(chat.log(), "DeliverySettled"))
      .toMatchObject([{ cause: expect.stringContaining("Down") }]);
    expect(hook).toHaveBeenCalledTimes(2);
  });

  test("it hears of a turn that was cancelled before the agent was ever loaded", async () => {
    const hook = vi.fn();
    const { chat } = converse([], { install: (agent) => agent.onTurnEnd(hook) });
    await Promise.all([chat.send("go"), chat.cancel()]);
    await expect.poll(() => hook.mock.calls[0]?.[0].result.reason).toBe("cancelled");
  });
});

describe("the bundles", () => {
  test("tokenBudget stops turns once it is spent, and a write grants more", async () => {
    const { chat, model } = converse(() => ({ content: "ok", usage: { inputTokens: 50, outputTokens: 10 } }), {
      install: (agent) => agent.use(tokenBudget({ maxTokens: 100 })),
    });
    const reasons = [];
    for (const content of "abc") reasons.push((await chat.userMessage(content)).reason);
    expect([reasons, model.requests.length]).toEqual([["completed", "completed", "stopped"], 2]);
    await chat.setStore("token-budget", { used: 0 });
    expect(await chat.step()).toMatchObject({ reason: "completed" });
  });

  test("cancelling is no way around tokenBudget, even for the turn queued behind", async () => {
    const { chat, events } = converse([stalling("Some text")], {
      install: (agent) => agent.use(tokenBudget({ maxTokens: 1 })),
    });
    const { turn } = await chat.send("a");
    await expect.poll(() => streamedText(events)).not.toBe("");
    const next = await chat.send("b");
    await chat.cancel({ turn });
    expect(await chat.result(next.turn)).toMatchObject({ reason: "stopped" });
  });

  test("a cancel during an earlier handler does not keep a reply from tokenBudget", async () => {
    const slow = gate();
    const { chat } = converse([{ content: "ok", usage: { inputTokens: 50, outputTokens: 10 } }], {
      install: (agent) => [agent.onAfterModelInvocation(slow.pass), agent.use(tokenBudget({ maxTokens: 100 }))],
    });
    const running = chat.userMessage("go");
    await slow.reached;
    await chat.cancel();
    await running;
    expect(await chat.getStore("token-budget")).toEqual({ used: 60 });
  });

  test("inputGuardrail redacts, refuses and stores nothing of what it refuses", async () => {
    const check = ({ content }) => (content === "off topic" ? "Ask about orders." : undefined);
    const { chat } = converse(() => "ok", {
      install: (agent) => agent.use(inputGuardrail({ maxChars: 40, block: [/attack/gi], redact: [/\d{4}/], check })),
    });
    for (const [content, reason] of [
      ["x".repeat(41), "longer than 40"],
      ["Attack", "not allowed"],
      ["ａｔ\u200bｔａｃｋ", "not allowed"],
      ["off topic", "Ask about orders."],
    ]) {
      await expect(chat.userMessage(content)).rejects.toThrow(reason);
    }
    expect(chat.log()).toEqual([]);
    await chat.userMessage("1234 and ５６７８");
    await chat.userMessage("x² stays");
    expect(outline(chat.log())).toBe("[redacted] and [redacted] ok completed x² stays ok completed");
  });
});
