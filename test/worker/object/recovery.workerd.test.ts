import { isStopping } from "turnlog";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { descsOf } from "../../support/events.ts";
import { type Harness, never, say, startHarness, until, usesTools } from "./harness.ts";

let harness: Harness;
beforeAll(async () => {
  harness = await startHarness();
});
afterEach(() => expect(harness.provider.requests.flatMap(({ rejected }) => rejected ?? [])).toEqual([]));
afterAll(() => harness.close());

describe("a reset in mid-turn", () => {
  test.each([
    ["before the first token", false],
    ["in mid-text", true],
  ])("%s: with no client, the alarm asks for the reply again", async (_, speaks) => {
    const chat = harness.open({
      model: ({ index }, reply) => (index > 0 ? say(reply, "Whole.") : speaks && reply.text("Half")),
    });
    const stream = await chat.stream({ id: "one", content: "Hello" });
    await (speaks ? stream.until("AssistantMessageDelta") : until(() => chat.requests.length === 1));
    await stream.hangUp();
    await chat.crash();
    await until(() => chat.requests[1]?.closed);

    expect(await chat.verb("result", "one")).toMatchObject({
      reason: "completed",
      content: "Whole.",
      usage: { estimated: true },
    });
    const log = await chat.log();
    expect(descsOf(log, "StepRetried")).toMatchObject([{ cause: "restart" }]);
    expect(descsOf(log, "AssistantMessage")).toHaveLength(1);
    expect(chat.requests[1]?.body.messages).toEqual(chat.requests[0]?.body.messages);
  });

  test("a finished call does not run again, and an interrupted one has an unknown outcome", async () => {
    const chat = harness.open({ effect: (_, index) => (index === 1 ? never() : "ok") });
    await chat.post({ id: "one", content: "use charge charge charge" });
    await until(() => chat.effects.length === 2);
    await chat.crash();

    expect(await chat.verb("result", "one")).toMatchObject({ reason: "completed" });
    const results = descsOf(await chat.log(), "PostToolCall");
    expect(results).toMatchObject([{ result: "ok" }, { code: "outcome_unknown" }, { result: "ok" }]);
    expect(chat.effects.map(({ toolCallId }) => toolCallId)).toEqual(results.map(({ toolCall }) => toolCall.id));
    expect(chat.requests[1]?.body.messages.at(-2)?.content).toContain("outcome unknown");
  });

  test.each(["look", "upsert"])(
    "an interrupted call that is safe to repeat (%s) runs again by the same id",
    async (name) => {
      const chat = harness.open({ effect: (_, index) => (index === 1 ? never() : "ok") });
      await chat.post({ id: "one", content: `use note ${name}` });
      await until(() => chat.effects.length === 2);
      await chat.crash();
      await chat.verb("result", "one");

      expect(chat.effects).toMatchObject([
        { name: "note" },
        { name },
        { name, toolCallId: chat.effects[1]?.toolCallId },
      ]);
      expect(descsOf(await chat.log(), "PostToolCall")[1]).toMatchObject({ result: "ok" });
      expect(await chat.verb("getStore", "notes")).toEqual(["ok"]);
    },
  );

  // One reply's hook, three calls with a handler and three hooks each, and the step's hook.
  test.each(Array.from({ length: 14 }, (_, point) => point))(
    "at point %i of a batch of three calls, each call has one result and runs at most once",
    async (point) => {
      const chat = harness.open({ kind: "hooked", effect: (_, index) => (index === point ? never() : "ok") });
      await chat.post({ id: "one", content: "use charge charge charge" });
      await until(() => chat.effects.length > point);
      await chat.probe("reset");

      expect(await chat.ask("hi")).toMatchObject({ reason: "completed" });
      const log = await chat.log();
      expect(log.filter(isStopping)).toMatchObject([{ turn: "one", desc: { reason: "completed" } }, {}]);
      const charged = chat.effects.filter(({ name }) => name === "charge").map(({ toolCallId }) => toolCallId);
      expect(charged).toHaveLength(3);
      expect(descsOf(log, "PostToolCall").map(({ toolCall }) => toolCall.id)).toEqual(charged);
    },
  );

  test("a turn completes through ten resets if a step finishes between each", async () => {
    const chat = harness.open({
      model({ index }, reply) {
        // Even requests are answered and odd ones hang, so each wake finishes one step.
        if (index % 2 === 1 && index < 18) return;
        if (index >= 18) return index === 18 || say(reply);
        reply.toolCall("charge");
        reply.finish();
      },
    });
    await chat.post({ id: "one", content: "Go" });
    for (const hanging of [1, 3, 5, 7, 9, 11, 13, 15, 17, 18]) {
      await until(() => chat.requests.length > hanging);
      await chat.crash();
    }

    expect(await chat.verb("result", "one")).toMatchObject({ reason: "completed" });
    expect(descsOf(await chat.log(), "StepRetried")).toHaveLength(10);
    expect(chat.effects).toHaveLength(9);
  });

  test("a turn that is reset after its first delta every time fails after five requests", async () => {
    const chat = harness.open({ model: ({ index }, reply) => (index < 5 ? reply.text("Half") : say(reply)) });
    await chat.post({ id: "one", content: "Hello" });
    for (let attempt = 1; attempt <= 5; attempt++) {
      const stream = await chat.follow("?turn=one");
      await stream.until("AssistantMessageDelta");
      await stream.hangUp();
      await chat.crash();
    }

    expect(await chat.verb("result", "one")).toMatchObject({ reason: "failed", error: { code: "restart_limit" } });
    expect(chat.requests).toHaveLength(5);
    expect(await chat.probe("alarmAt")).toBeNull();
    expect(await chat.ask("Again")).toMatchObject({ reason: "completed" });
  });

  test("a caller that waits for the result gets it all the same", async () => {
    const chat = harness.open({ model: ({ index }, reply) => index > 0 && say(reply) });
    const result = chat.ask("Hello");
    await until(() => chat.requests.length === 1);
    await chat.probe("reset");

    expect(await result).toMatchObject({ reason: "completed" });
    expect(descsOf(await chat.log(), "UserMessage")).toHaveLength(1);
  });
});

describe("a restart of the runtime", () => {
  test("queued and steering messages keep their order, and an id still runs once", async () => {
    const chat = harness.open({ model: ({ index }, reply) => index !== 1 && say(reply, `Reply ${index}`) });
    const first = await chat.ask({ id: "first", content: "first" });
    for (const id of ["running", "queued"]) await chat.post({ id, content: id });
    await until(() => chat.requests.length === 2);
    await chat.verb("steer", "steering");
    await harness.worker.restart();

    expect(await chat.ask({ id: "first", content: "first" })).toEqual(first);
    expect((await chat.post({ id: "first", content: "another body" })).status).toBe(409);
    expect(await chat.ask({ id: "queued", content: "queued" })).toMatchObject({ content: "Reply 3" });
    const said = descsOf(await chat.log(), "UserMessage").map(({ content }) => content);
    expect(said).toEqual(["first", "running", "steering", "queued"]);
  });

  test("calls still wait: one is denied with a reason, and one approved from two tabs runs once", async () => {
    const [denied, approved] = [harness.open(), harness.open()];
    const calls = [];
    for (const chat of [denied, approved]) calls.push((await chat.ask("use refund")).pendingCalls[0]);
    await harness.worker.restart();
    expect(await denied.state()).toMatchObject({ status: "waiting", pendingCalls: [calls[0]] });

    await denied.json("POST", `/calls/${calls[0].id}`, { approved: false, comment: "Too late" });
    expect(denied.requests[1]?.body.messages.at(-1)?.content).toContain("Too late");
    expect(denied.effects).toEqual([]);

    const approve = () => approved.json("POST", `/calls/${calls[1].id}`, { approved: true });
    const [one, other] = await Promise.all([approve(), approve()]);
    expect(one).toMatchObject({ reason: "completed" });
    expect(other).toEqual(one);
    expect(approved.effects).toHaveLength(1);
  });
});

describe("createAgent", () => {
  test("is called once for each wake", async () => {
    const chat = harness.open();
    await Promise.all([chat.ask("One"), chat.ask("Two")]);
    await chat.ask("use look");

    expect(await chat.probe("used")).toMatchObject({ agents: 1 });
  });

  test("is not called to cancel an interrupted turn, nor to read unless there are stores", async () => {
    const chat = harness.open({ model: (request, reply) => request.index !== 2 && usesTools(request, reply) });
    await chat.ask("use note");
    await chat.post({ id: "stuck", content: "Hello" });
    await until(() => chat.requests.length === 3);
    await chat.probe("reset");

    expect(await chat.cancel()).toEqual({ cancelled: ["stuck"] });
    expect(await chat.probe("used")).toMatchObject({ agents: 0 });
    expect((await chat.state()).stores).toEqual({ notes: ["ok"] });
    expect(await chat.json("GET", "/stores/notes")).toEqual(["ok"]);
    expect((await (await chat.follow("?turn=stuck")).all()).at(-1)?.desc).toMatchObject({ reason: "cancelled" });
    await chat.probe("reset");
    await chat.log();
    expect(await chat.probe("used")).toMatchObject({ agents: 0 });
    await chat.json("DELETE");

    await chat.ask("Hello");
    await chat.probe("reset");
    await (await chat.follow(`?turn=${(await chat.state()).messages[0].id}`)).all();
    expect(await chat.probe("used")).toMatchObject({ agents: 0 });
  });

  test("that is broken shows no store as public, and the rest still reads", async () => {
    const chat = harness.open();
    await chat.ask("use note");
    await chat.probe("breakAgent");
    await chat.probe("reset");

    expect(await chat.state()).toMatchObject({ status: "idle", messages: { length: 4 } });
    expect((await chat.state()).stores).toEqual({});
    expect(await chat.json("GET", "/stores/notes")).toEqual(["ok"]);
  });

  test("refuses a message by throwing, keeps the cause private, and is tried again for the next", async () => {
    const chat = harness.open();
    await chat.ask("Hello");
    await chat.probe("breakAgent");
    await chat.probe("reset");

    const message = { id: "again", content: "Hello" };
    const refused = await chat.post(message);
    expect([refused.status, await refused.text()]).toEqual([500, expect.not.stringContaining("settings")]);
    await until(() => harness.reports(chat.id).some(({ cause }) => cause?.includes("settings could not be loaded")));
    await chat.probe("mendAgent");
    expect(await chat.ask(message)).toMatchObject({ reason: "completed" });
  });

  test("fails an interrupted turn by throwing, with a result for its open call", async () => {
    const chat = harness.open({ effect: never });
    await chat.post({ id: "one", content: "use charge" });
    await until(() => chat.effects.length === 1);
    await chat.probe("breakAgent");
    await chat.crash();

    expect(await chat.verb("result", "one")).toMatchObject({ reason: "failed" });
    expect(descsOf(await chat.log(), "PostToolCall")).toMatchObject([{ code: "outcome_unknown" }]);
    expect(await chat.probe("alarmAt")).toBeNull();
  });
});

test("erasing in mid-turn leaves nothing, even when the tool returns later, and the id starts anew", async () => {
  const gate = Promise.withResolvers<string>();
  const chat = harness.open({ effect: () => gate.promise });
  await chat.post({ content: "later", at: Date.UTC(2100, 0) });
  await chat.post("use note");
  await until(() => chat.effects.length === 1);

  await chat.json("DELETE");
  expect(await chat.tables()).toEqual([]);
  expect(await chat.probe("alarmAt")).toBeNull();
  gate.resolve("late");
  await chat.ask("Anew");
  await chat.probe("reset");
  const { messages, stores, queued } = await chat.state();
  expect({ messages, stores, queued }).toEqual({
    messages: [expect.objectContaining({ content: "Anew" }), expect.objectContaining({ content: "Done." })],
    stores: {},
    queued: [],
  });
});
