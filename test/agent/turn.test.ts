import { Agent, store, tool } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { descsOf, streamedText, typesOf } from "../support/events.ts";
import { add, addCall, calling, converse, converseOverHttp, gate, never, simple, stalling } from "./support.ts";

const texts = (request) => request.messages.map(({ role, content }) => `${role}: ${content}`);

describe("a turn", () => {
  test("an agent by itself runs a tool-using turn, and its listeners hear it in order", async () => {
    const usage = { inputTokens: 10, outputTokens: 2 };
    const model = scriptedModel([
      { ...addCall, usage },
      { content: "Five.", usage },
    ]);
    const agent = new Agent({ model, instructions: "Do sums.", tools: [add] });
    const events = [];
    agent.events.addListener((event) => events.push(event));

    const result = await agent.userMessage({ id: "m1", content: "2 + 3?", meta: { hidden: "META" } });
    await agent.events.flush();

    expect(result).toEqual({
      turn: "m1",
      reason: "completed",
      content: "Five.",
      finishReason: "stop",
      pendingCalls: [],
      usage: { inputTokens: 20, outputTokens: 4, model: "scripted" },
    });
    expect(typesOf(events).join(" ")).toBe(
      "MessageQueued MessageUnqueued UserMessage PreConversation ModelLoaded SystemPromptSet ToolAdded " +
        "TokenCounted ToolCallDelta AssistantMessage PreToolCall PostToolCall " +
        "TokenCounted AssistantMessageDelta AssistantMessage PostConversation",
    );
    expect(events.at(-3).id).toBe(events.at(-2).id);
    expect(texts(model.requests[1])).toEqual(["system: Do sums.", "user: 2 + 3?", "assistant: ", "tool: 5"]);
    expect(JSON.stringify(model.requests)).not.toContain("META");
  });

  test("maxStep ends a turn with every call answered, and step goes on", async () => {
    const { chat, model } = converse([addCall, addCall, "Done."], { tools: [add], maxStep: 2 });
    expect(await chat.userMessage("go")).toMatchObject({ reason: "maxStep" });
    expect(model.requests).toHaveLength(2);
    expect(await chat.step()).toMatchObject({ reason: "completed", content: "Done." });
    expect(descsOf(chat.log(), "PreConversation").map(({ trigger }) => trigger)).toEqual(["message", "step"]);
  });

  test("messages sent during a turn each get their own, in order of arrival however slow their hooks", async () => {
    const slow = gate();
    const { chat } = converse(({ messages }) => `re ${messages.at(-1).content}`, {
      install: (agent) => agent.onUserMessage(({ message }) => (message.content === "a" ? slow.pass() : undefined)),
    });
    const results = Promise.all(["a", "b", "c"].map((content) => chat.userMessage(content)));
    await slow.reached;
    slow.open();
    await results;
    expect((await chat.state()).messages.map(({ content }) => content)).toEqual([
      "a",
      "re a",
      "b",
      "re b",
      "c",
      "re c",
    ]);
  });

  test("the same id runs once, before its hook, and with another body is a conflict", async () => {
    const hook = vi.fn(({ message }) => ({ ...message, content: "changed" }));
    const { chat, model } = converse(["Once."], { install: (agent) => agent.onUserMessage(hook) });
    const message = { id: "m1", content: "hi", meta: { a: 1, b: 2 } };
    const [first, second] = await Promise.all([chat.userMessage(message), chat.userMessage(message)]);
    chat.restart();
    expect([second, await chat.userMessage({ ...message, meta: { b: 2, a: 1 } })]).toEqual([first, first]);
    await expect(chat.userMessage({ id: "m1", content: "other" })).rejects.toMatchObject({ code: "conflict" });
    expect([model.requests.length, hook.mock.calls.length]).toEqual([1, 1]);
  });

  test("a message whose id is taken while its hook runs is refused, not dropped", async () => {
    const { chat } = converse([], { install: (agent) => agent.onUserMessage(() => agent.notify("notice", "x")) });
    await expect(chat.send({ id: "x", content: "hi" })).rejects.toMatchObject({ code: "conflict" });
  });

  test("a message whose hook throws leaves the running turn and the state's error alone", async () => {
    const slow = gate();
    const { chat } = converse([() => slow.pass().then(() => "ok")], {
      install: (agent) =>
        agent.onUserMessage(({ message }) => (message.content === "bad" ? Promise.reject(new Error("No")) : undefined)),
    });
    const running = chat.userMessage("good");
    await expect(chat.userMessage("bad")).rejects.toMatchObject({ status: 500 });
    expect((await chat.state()).error).toBeUndefined();
    slow.open();
    expect(await running).toMatchObject({ reason: "completed" });
  });

  test("options that are functions are evaluated at each step, and logged only when they change", async () => {
    const mode = store({ name: "mode", initial: "plan" });
    const begin = simple("begin", (context) => context.getStore(mode).set("act"));
    const planning = (context) => context.getStore(mode).get() === "plan";
    const planner = scriptedModel([calling("begin")], { name: "planner" });
    const actor = scriptedModel(() => "Acted.", { name: "actor" });
    const { chat } = converse([], {
      stores: [mode],
      model: (context) => (planning(context) ? planner : actor),
      instructions: async (context) => (planning(context) ? "Plan." : undefined),
      tools: (context) => (planning(context) ? [begin] : [add]),
    });
    await chat.userMessage("go");
    chat.restart();
    await chat.userMessage("again");
    const changes = chat
      .log()
      .flatMap(({ desc }) =>
        /^(Model|System|ToolAdded|ToolRemoved)/.test(desc.type)
          ? [`${desc.type} ${desc.name ?? desc.tool?.name ?? desc.prompt}`]
          : [],
      );
    expect(changes).toEqual([
      "ModelLoaded planner",
      "SystemPromptSet Plan.",
      "ToolAdded begin",
      "ModelLoaded actor",
      "SystemPromptSet null",
      "ToolAdded add",
      "ToolRemoved begin",
    ]);
    expect(actor.requests[0].tools.map(({ name }) => name)).toEqual(["add"]);
  });

  test("a listener that hangs, throws or edits its event affects nothing", async () => {
    const model = scriptedModel([addCall, "Five.", "Again."]);
    const agent = new Agent({ model, tools: [add] });
    agent.events.addListener(({ desc }) => {
      if (desc.type === "PostConversation") return never;
      desc.toolCalls?.pop();
      throw new Error("Broken");
    });
    agent.events.emit({ type: "UserMessage", content: "only for listeners" });
    await agent.userMessage("a");
    expect(await agent.userMessage("b")).toMatchObject({ content: "Again." });
    expect(model.requests[2].messages.map((message) => message.toolCalls?.length ?? message.content)).toEqual([
      "a",
      1,
      "5",
      0,
      "b",
    ]);
  });

  test("deltas that come together are merged, the first goes out alone, and a pause holds nothing back", async () => {
    async function* content() {
      yield* Array.from({ length: 500 }, () => "x");
      await never;
    }
    const { chat, events } = converse([{ content: content() }]);
    await chat.send("go");
    await expect.poll(() => streamedText(events)).toHaveLength(500);
    const deltas = descsOf(events, "AssistantMessageDelta");
    expect(deltas[0].content).toBe("x");
    expect(deltas.length).toBeLessThan(100);
  });

  test("a steady stream is held for at most deltaMergeMs, and a slow one not at all", async () => {
    vi.useFakeTimers({ toFake: ["Date"] });
    onTestFinished(() => void vi.useRealTimers());
    async function* content(gapMs: number) {
      for (const letter of "abcdefg") {
        vi.setSystemTime(Date.now() + gapMs);
        yield letter;
        await new Promise((resolve) => setTimeout(resolve));
      }
    }
    const script = [{ content: content(20_000) }, { content: content(60_000) }];
    const { chat, events } = converse(script, { limits: { deltaMergeMs: 50_000 } });
    const pieces = () => descsOf(events.splice(0), "AssistantMessageDelta").map(({ content }) => content);
    await chat.userMessage("steady");
    expect(pieces()).toEqual(["a", "bcd", "efg"]);
    await chat.userMessage("slow");
    expect(pieces()).toEqual([..."abcdefg"]);
  });

  test.each([".", ".."])("%j is refused as an id, since no URL can name it", async (id) => {
    await expect(converse([]).chat.send({ id, content: "go" })).rejects.toMatchObject({ code: "invalid_request" });
  });

  test("erase aborts the turn, and the agent starts afresh", async () => {
    const model = scriptedModel([stalling("Half"), "New."]);
    const agent = new Agent({ model, tools: [add] });
    const running = agent.userMessage("old").catch((error) => error);
    await expect.poll(() => model.requests).toHaveLength(1);
    await agent.erase();
    expect(await running).toMatchObject({ code: "gone" });
    await agent.userMessage("new");
    expect(texts(model.requests[1])).toEqual(["user: new"]);
    expect(typesOf((await agent.readEvents({ private: true })).events)).toContain("ToolAdded");
  });

  test("a cursor from before an erasure is gone, however long the new log has grown", async () => {
    const { chat } = converse(() => "ok");
    await chat.userMessage("old");
    const { cursor } = await chat.state();
    expect(await chat.readEvents({ after: cursor })).toEqual({ events: [], cursor, more: false });
    await chat.erase();
    for (const content of "ab") await chat.userMessage(content);
    await expect(chat.readEvents({ after: cursor })).rejects.toMatchObject({ status: 410 });
  });

  test("a full queue refuses, but never the message that would get it moving", async () => {
    const { chat } = converse([stalling("…")], { limits: { maxQueuedMessages: 2, maxQueuedBytes: 100 } });
    await expect(chat.notify("é".repeat(50))).rejects.toThrow("maxQueuedBytes");
    await chat.notify("one");
    await chat.send({ content: "later", at: Date.now() + 60_000 });
    await expect(chat.notify("three")).rejects.toMatchObject({ code: "queue_full", status: 429 });
    await chat.send("now");
    expect(await chat.state()).toMatchObject({ status: "running" });
  });
});

describe("cancelling", () => {
  test("it keeps the text so far with estimated usage, and closes the provider's connection", async () => {
    const { chat, events, provider } = await converseOverHttp((_, reply) => reply.text("So far"));
    const running = chat.userMessage({ id: "m1", content: "go" });
    await expect.poll(() => streamedText(events)).toBe("So far");
    expect(await chat.cancel()).toEqual({ cancelled: ["m1"] });
    expect(typesOf(chat.log()).slice(-3)).toEqual(["AssistantMessage", "Cancelled", "PostConversation"]);
    const result = await running;
    expect(result).toMatchObject({ reason: "cancelled", content: "So far", usage: { estimated: true } });
    expect(Math.min(result.usage.inputTokens, result.usage.outputTokens)).toBeGreaterThan(0);
    await expect.poll(() => provider.requests[0].aborted).toBe(true);

    const { length } = chat.log();
    expect(await chat.cancel()).toEqual({ cancelled: [] });
    expect(chat.log()).toHaveLength(length);
  });

  test("it aborts a tool that listens, leaves one that does not, and never starts the next", async () => {
    const started = gate();
    let signal;
    const third = vi.fn();
    const tools = [
      simple(
        "listens",
        (context) => {
          signal = context.signal;
          return never;
        },
        { readOnly: true },
      ),
      simple("ignores", started.pass, { readOnly: true }),
      simple("third", third),
    ];
    const { chat } = converse([calling("listens", "ignores", "third"), "Hello."], { tools });
    await chat.send("go");
    await started.reached;
    await chat.cancel();
    started.open();
    expect(await chat.userMessage("hi")).toMatchObject({ reason: "completed" });
    expect(descsOf(chat.log(), "PostToolCall").map(({ code }) => code)).toEqual([
      "outcome_unknown",
      "outcome_unknown",
      "not_run",
    ]);
    expect(signal.aborted).toBe(true);
    expect(third).not.toHaveBeenCalled();
  });

  test("it reaches a step that is still being admitted, and a turn by the id of a message that joined it", async () => {
    const slow = gate();
    const { chat, model } = converse([() => slow.pass().then(() => "First."), stalling("…")]);
    expect((await Promise.all([chat.step(), chat.cancel()]))[0]).toMatchObject({ reason: "cancelled" });
    await chat.send({ id: "m1", content: "go" });
    await slow.reached;
    await chat.steer({ id: "s1", content: "more" });
    slow.open();
    await expect.poll(() => model.requests).toHaveLength(2);
    expect(await chat.cancel({ turn: "s1" })).toEqual({ cancelled: ["m1"] });
  });

  test("it does not wait for a message's hook, and that message never runs", async () => {
    const slow = gate();
    const { chat, model } = converse(["Hello."], {
      install: (agent) =>
        agent.onUserMessage(({ message }) => (message.content === "UNSCREENED" ? slow.pass() : undefined)),
    });
    const stuck = chat.userMessage({ id: "m1", content: "UNSCREENED" });
    await slow.reached;
    expect(await chat.cancel()).toEqual({ cancelled: ["m1"] });
    expect(await stuck).toMatchObject({ reason: "cancelled" });
    expect(await chat.userMessage("hi")).toMatchObject({ reason: "completed" });
    expect(JSON.stringify([chat.log(), model.requests])).not.toContain("UNSCREENED");
  });
});

describe("the external queue", () => {
  test("queued messages survive a restart, one can be withdrawn, and steering enters only between steps", async () => {
    const slow = gate();
    const { chat, model } = converse([calling("slow"), "Steered.", "Next."], {
      tools: [simple("slow", slow.pass, { idempotent: true })],
    });
    await chat.send({ id: "m1", content: "first" });
    await slow.reached;
    await chat.send({ id: "m2", content: "withdrawn" });
    await chat.send({ id: "m3", content: "next" });
    await chat.steer({ id: "s1", content: "steer" });
    expect(await chat.cancel({ turn: "m2" })).toEqual({ cancelled: ["m2"] });
    chat.restart();
    expect((await chat.state()).queued.map(({ id }) => id)).toEqual(["m3", "s1"]);
    slow.open();

    expect(await chat.result("s1")).toMatchObject({ turn: "m1", content: "Steered." });
    expect(await chat.result("m2")).toMatchObject({ reason: "cancelled" });
    expect(await chat.result("m3")).toMatchObject({ content: "Next." });
    expect(texts(model.requests[2])).toEqual([
      "user: first",
      "assistant: ",
      "tool: null",
      "assistant: (I have the tool results.)",
      "user: steer",
      "assistant: Steered.",
      "user: next",
    ]);
  });

  test("a turn does not complete while a steering message is on its way", async () => {
    const agent = new Agent({ model: scriptedModel(["First.", "Second."]) });
    const once = agent.onAiMessage(() => {
      once.remove();
      void agent.external.send({ type: "UserMessage", content: "also this" });
    });
    expect(await agent.userMessage("go")).toMatchObject({ content: "Second." });
  });

  test("a notice starts no turn and is read at the next step, steering when idle starts one, and Cancelled ends it", async () => {
    const model = scriptedModel([stalling("…")]);
    const agent = new Agent({ model });
    await agent.external.send({ type: "Diagnostics", content: "build is red" });
    expect(await agent.state()).toMatchObject({ status: "idle", queued: [] });
    await agent.external.send({ type: "UserMessage", content: "fix it" }, "s1");
    await expect.poll(() => model.requests).toHaveLength(1);
    await agent.external.send({ type: "Cancelled" });
    expect(await agent.result("s1")).toMatchObject({ reason: "cancelled" });
    expect(texts(model.requests[0])).toEqual([
      expect.stringContaining("build is red"),
      "assistant: (No reply yet.)",
      "user: fix it",
    ]);
    expect((await agent.state()).messages.map(({ content }) => content)).not.toContain("build is red");
  });

  test("a user's message after a tool result is bridged in the request only", async () => {
    const { chat, provider, agents } = await converseOverHttp(
      ({ index }, reply) => [index === 0 ? reply.toolCall("nudge") : reply.text("Done."), reply.finish()],
      { tools: [simple("nudge", () => agents[0].steer("faster"))] },
    );
    expect(await chat.userMessage("go")).toMatchObject({ reason: "completed" });
    expect(provider.requests[1].body.messages.map(({ role }) => role)).toEqual([
      "user",
      "assistant",
      "tool",
      "assistant",
      "user",
    ]);
    expect((await chat.state()).messages.map(({ role }) => role)).toEqual([
      "user",
      "assistant",
      "tool",
      "user",
      "assistant",
    ]);
  });
});

describe("mistakes in set-up", () => {
  test("a createAgent that hangs fails the turn that it was to resume, and is called again for the next", async () => {
    const model = scriptedModel([stalling("Half"), "Back."]);
    const createAgent = vi.fn(async () => new Agent({ model }));
    const chat = testConversation(createAgent);
    await chat.send({ id: "m1", content: "go" });
    await expect.poll(() => model.requests).toHaveLength(1);
    createAgent.mockReturnValueOnce(never);
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    chat.restart();
    await vi.advanceTimersByTimeAsync(61_000);
    vi.useRealTimers();
    expect(await chat.result("m1")).toMatchObject({ reason: "failed" });
    expect(await chat.userMessage("again")).toMatchObject({ content: "Back." });
  });

  const model = scriptedModel([]);
  const named = { name: "a", description: "", handler() {} };
  test.each([
    [() => new Agent({}), "needs a `model`"],
    [() => new Agent({ model, tools: [add, simple("add", () => 1)] }), 'Two tools are named "add"'],
    [() => new Agent({ model }).on("beforeStep", () => {}), "before:step"],
    [() => tool({ ...named, schema: z.object({ when: z.date() }) }), 'Tool "a" has a schema with no JSON Schema form'],
    [() => tool({ ...named, schema: z.string() }), "z.object"],
    [() => tool({ ...named, name: "two words" }), "needs a name"],
    [() => store({ name: "__proto__", initial: 0 }), "needs a name"],
  ])("%s says what to change", (make, sentence) => {
    expect(make).toThrow(sentence);
  });

  test("an Agent that two conversations would share refuses the second one's message", async () => {
    const shared = new Agent({ model: scriptedModel(["Hello."]) });
    const [first, second] = [testConversation(() => shared), testConversation(() => shared)];
    await first.userMessage("a");
    await expect(second.userMessage("b")).rejects.toThrow("must return a new Agent");
    second.close();
  });
});
