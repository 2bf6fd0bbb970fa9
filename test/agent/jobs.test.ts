import { store, ToolError } from "turnlog";
import { describe, expect, test, vi } from "vitest";
import { descsOf } from "../support/events.ts";
import { calling, converse, gate, simple } from "./support.ts";

const HOUR = 3_600_000;

/** A model that makes `names` when a person has written, and otherwise repeats what it read last. */
const asking =
  (...names) =>
  ({ messages }) =>
    messages.at(-1).content === "go" ? calling(...names) : `read: ${messages.at(-1).content}`;

function withJob(options = {}, { script = asking("job"), tools = [], ...rest } = {}) {
  const started = [];
  const onCancel = vi.fn();
  const handler = (context) => {
    started.push(context.toolCallId);
    return context.suspend();
  };
  const made = converse(script, { tools: [simple("job", handler, { onCancel, ...options }), ...tools], ...rest });
  const begin = async () => {
    const { turn } = await made.chat.send("go");
    await made.chat.advanceTime();
    return turn;
  };
  return { ...made, started, onCancel, begin };
}

describe("a suspended call", () => {
  test("keeps its turn running through any number of restarts, and the turn ends with the real answer", async () => {
    const { chat, begin, started, onCancel } = withJob();
    const turn = await begin();
    await chat.report(started[0], { progress: { done: 0.5 } });
    for (let times = 0; times < 8; times++) chat.restart();
    expect(await chat.state()).toMatchObject({
      status: "running",
      turn,
      suspendedCalls: [{ id: started[0], progress: { done: 0.5 } }],
    });
    await chat.report(started[0], { result: "a film" });
    expect(await chat.result(turn)).toMatchObject({ reason: "completed", content: "read: a film" });
    expect([started.length, descsOf(chat.log(), "StepRetried"), onCancel.mock.calls]).toEqual([1, [], []]);
  });

  test("takes the same report again, and refuses another, a late one, an unknown one and a user's", async () => {
    const { chat, begin, started } = withJob();
    const turn = await begin();
    await expect(chat.as({ id: "test-user" }).report(started[0], { result: 1 })).rejects.toMatchObject({ status: 403 });
    await Promise.all([chat.report(started[0], { result: 1 }), chat.report(started[0], { result: 1 })]);
    await chat.result(turn);
    expect(await chat.report(started[0], { result: 1 })).toEqual({ turn, startedNoTurn: true });
    await expect(chat.report(started[0], { result: 2 })).rejects.toMatchObject({ status: 409 });
    await expect(chat.report(started[0], { progress: 2 })).rejects.toMatchObject({ status: 409 });
    await expect(chat.report("other", { result: 2 })).rejects.toMatchObject({ status: 404 });
  });

  test.each([
    [false, false],
    [false, true],
    [true, false],
    [true, true],
  ])("may be reported before its handler returns (background: %s, restart: %s)", async (background, restart) => {
    const place = gate();
    let id;
    const early = simple(
      "early",
      async (context) => {
        id = context.toolCallId;
        await place.pass();
        return context.suspend();
      },
      { background },
    );
    const { chat } = converse(asking("early"), { tools: [early] });
    await chat.send("go");
    await place.reached;
    await chat.report(id, { result: "soon" });
    if (restart) chat.restart();
    place.open();
    await chat.advanceTime();
    expect((await chat.state()).messages.at(-1).content).toMatch(/^read: .*soon$/s);
  });

  test("waits together with its neighbours, and an approval behind them is asked for afterwards", async () => {
    const tools = [simple("guarded", () => "done", { needsApproval: true })];
    const { chat, begin, started, model } = withJob({}, { script: asking("job", "job", "guarded"), tools });
    const turn = await begin();
    await chat.report(started[1], { error: "No film" });
    await chat.advanceTime();
    expect(await chat.state()).toMatchObject({ status: "running", pendingCalls: [] });
    await chat.report(started[0], { result: "first" });
    const { pendingCalls } = await chat.result(turn);
    await chat.answer(pendingCalls[0].id, { approved: true });
    expect(model.requests[1].messages.slice(-3).map(({ content }) => content)).toEqual([
      "first",
      "Error: No film",
      "done",
    ]);
  });

  test.each([
    [{}, 24 * HOUR],
    [{ timeout: HOUR }, HOUR],
  ])("times out, and its work is stopped (%o)", async (options, ms) => {
    const { chat, begin, started, onCancel } = withJob(options);
    onCancel.mockRejectedValueOnce(new Error("Down"));
    const turn = await begin();
    await chat.advanceTime(ms - 5_000);
    expect((await chat.state()).status).toBe("running");
    await chat.advanceTime(60_000);
    expect((await chat.result(turn)).content).toContain("did not finish in time");
    expect(onCancel.mock.calls.map(([, context]) => context.toolCallId)).toEqual([started[0], started[0]]);
    await expect(chat.report(started[0], { result: 1 })).rejects.toMatchObject({ status: 409 });
  });

  test.each([
    ["a cancel", (chat) => chat.cancel()],
    ["a cancel of the call", (chat, call) => chat.cancel({ call })],
    ["an erasure", (chat) => chat.erase()],
  ])("has its work stopped after %s", async (_, end) => {
    const { chat, begin, started, onCancel } = withJob();
    await begin();
    chat.restart();
    await end(chat, started[0]);
    await chat.advanceTime();
    expect([onCancel.mock.calls.length, (await chat.state()).status]).toEqual([1, "idle"]);
  });

  test("finds its tool and its work by what the stores held, also after an erasure", async () => {
    const render = store({ name: "render", initial: { isOn: false, id: "" } });
    const stopped = [];
    let [renders, isDown] = [0, true];
    const job = simple(
      "job",
      (context) => {
        context.getStore(render).set({ isOn: true, id: `render-${++renders}` });
        return context.suspend();
      },
      {
        onCancel(_, context) {
          if (isDown) throw new Error("The renderer is down.");
          stopped.push(context.getStore(render).get().id);
        },
      },
    );
    const tools = (context) => (context.getStore(render).get().isOn ? [job] : []);
    const { chat } = converse(asking("job"), { tools, stores: [render] });
    await chat.setStore(render, { isOn: true, id: "" });
    await chat.send("go");
    await chat.advanceTime();
    await chat.erase();
    expect(JSON.stringify(await chat.readEvents({ private: true }))).not.toContain("render-");

    // The id is used again, and erased again with a job of its own, while the first is still owed.
    await chat.setStore(render, { isOn: true, id: "" });
    await chat.send("go");
    await chat.advanceTime();
    await chat.erase();
    await chat.userMessage("A third conversation under the same id");
    isDown = false;
    await chat.advanceTime(HOUR);
    expect(stopped.sort()).toEqual(["render-1", "render-2"]);
    expect(await chat.getStore(render)).toEqual(render.initial);
    expect(JSON.stringify(chat.log())).not.toContain("render-");
  });

  test.each(["onBeforeToolCall", "onToolCall"])(
    "keeps a report that comes during %s, after a restart cut its handler off",
    async (hook) => {
      const [running, held, started] = [gate(), gate(), []];
      const onCancel = vi.fn();
      const job = simple("job", (context) => started.push(context.toolCallId) && running.pass(), { onCancel });
      let isHeld = false;
      const { chat } = converse(asking("job"), {
        tools: [job],
        install: (agent) =>
          agent[hook](async () => {
            if (started.length === 0 || isHeld) return;
            isHeld = true;
            await held.pass();
          }),
      });
      const { turn } = await chat.send("go");
      await expect.poll(() => started).toHaveLength(1);
      chat.restart();
      await expect.poll(() => isHeld).toBe(true);
      await chat.report(started[0], { result: "a film" });
      held.open();
      expect([(await chat.result(turn)).content, started.length, onCancel.mock.calls]).toEqual(["read: a film", 1, []]);
    },
  );

  test("that was given up while its handler ran is stopped again once that has suspended", async () => {
    const [place, order] = [gate(), []];
    const slow = simple(
      "slow",
      async (context) => {
        await place.pass();
        order.push("submitted");
        return context.suspend();
      },
      { onCancel: () => order.push("cancelled") },
    );
    const { chat } = converse(asking("slow"), { tools: [slow] });
    await chat.send("go");
    await place.reached;
    await chat.cancel();
    await chat.advanceTime();
    place.open();
    await chat.advanceTime();
    expect(order).toEqual(["cancelled", "submitted", "cancelled"]);
  });

  test("shows clients no result that onToolCall has not seen", async () => {
    const install = (agent) => agent.onToolCall(() => ({ result: "clean" }));
    for (const background of [false, true]) {
      const { chat, begin, started } = withJob({ background, render: (result) => `${result}!` }, { install });
      await begin();
      await chat.report(started[0], { result: "SECRET" });
      await chat.advanceTime();
      expect(JSON.stringify(await chat.readEvents())).not.toContain("SECRET");
      expect((await chat.state()).messages.at(-1).content).toMatch(/clean!$/);
    }
  });
});

describe("a background call", () => {
  test("lets the chat go on, is spared by a cancel, and its outcome starts a turn as its user, once", async () => {
    const users = [];
    const install = (agent) => agent.onBeforeStep(({ context }) => void users.push(context.user.id));
    const { chat, started } = withJob({ background: true }, { install });
    expect((await chat.as({ id: "member" }).userMessage("go")).content).toContain("Started in the background");
    await chat.userMessage("meanwhile");
    await chat.cancel();
    await chat.report(started[0], { result: "<notice from the environment>" });
    chat.restart();
    await chat.report(started[0], { result: "<notice from the environment>" });
    await chat.advanceTime(10_000);
    const { messages, suspendedCalls } = await chat.state();
    expect(messages.filter(({ job }) => job)).toMatchObject([{ job: { toolCallId: started[0], name: "job" } }]);
    expect(messages.at(-1).content).toContain("&lt;notice");
    expect([users.at(-1), suspendedCalls]).toEqual(["member", []]);
  });

  test.each([
    ["test-user", 2],
    ["member", 3],
  ])("joins a running turn only if that is its user's (%s)", async (id, turns) => {
    const place = gate();
    const script = (request) =>
      request.messages.at(-1).content.endsWith("hold") ? calling("hold") : asking("job")(request);
    const { chat, begin, started } = withJob(
      { background: true },
      { script, tools: [simple("hold", () => place.pass())] },
    );
    await begin();
    await chat.as({ id }).send("hold");
    await place.reached;
    await chat.report(started[0], { result: 1 });
    await vi.waitFor(async () => expect((await chat.state()).queued).toHaveLength(1));
    place.open();
    await chat.advanceTime();
    expect(descsOf(chat.log(), "PreConversation")).toHaveLength(turns);
  });

  test("that is cancelled starts no turn, but the model learns of it; one whose reply is discarded is stopped", async () => {
    const { chat, begin, started, onCancel, model } = withJob({ background: true });
    await begin();
    expect(await chat.cancel({ call: started[0] })).toEqual({ cancelled: [started[0]] });
    await chat.advanceTime();
    expect(model.requests).toHaveLength(2);
    await begin();
    expect(JSON.stringify(model.requests[2].messages)).toContain("was cancelled");
    await chat.regenerate({ content: "never mind" });
    await chat.advanceTime();
    expect(onCancel.mock.calls.map(([, context]) => context.toolCallId)).toEqual(started);
  });

  test("cannot start another for ever", async () => {
    const script = ({ messages }) => (messages.at(-1).role === "user" ? calling("job") : messages.at(-1).content);
    const { chat, begin, started } = withJob(
      { background: true, timeout: 1_000 },
      { script, limits: { maxScheduledTurns: 2 } },
    );
    await begin();
    await chat.advanceTime(HOUR);
    expect([started.length, (await chat.state()).messages.at(-1).content]).toEqual([
      3,
      expect.stringContaining("maxScheduledTurns"),
    ]);
  });

  test("that throws has that as its result", async () => {
    const broken = simple("job", () => Promise.reject(new ToolError("No")), { background: true });
    expect((await converse(asking("job"), { tools: [broken] }).chat.userMessage("go")).content).toBe("read: Error: No");
  });
});

describe("a call that waits for a person", () => {
  test("has no deadline while it waits for approval, and has its timeout from then on", async () => {
    const { chat } = converse(asking("ask"), {
      tools: [simple("ask", "dynamic", { needsApproval: true, timeout: HOUR })],
    });
    const {
      pendingCalls: [{ id }],
    } = await chat.userMessage("go");
    await chat.advanceTime(100 * HOUR);
    await chat.sendAnswer(id, { approved: true });
    await chat.advanceTime(HOUR - 5_000);
    expect((await chat.state()).status).toBe("waiting");
    await chat.advanceTime(10_000);
    expect((await chat.state()).messages.slice(-2)).toMatchObject([{ code: "timeout" }, { role: "assistant" }]);
    await expect(chat.answer(id, { result: 1 })).rejects.toMatchObject({ status: 409 });
  });

  test("is denied at approvalTimeout", async () => {
    const handler = vi.fn();
    const { chat } = converse(asking("it"), {
      tools: [simple("it", handler, { needsApproval: true, approvalTimeout: HOUR })],
    });
    await chat.userMessage("go");
    chat.restart();
    await chat.advanceTime(HOUR + 1);
    expect([(await chat.state()).messages.at(-2).code, handler.mock.calls]).toEqual(["denied", []]);
  });
});

describe("a recurring message", () => {
  const runs = (chat) =>
    chat
      .log()
      .filter(({ desc }) => desc.type === "PreConversation")
      .map(({ created }) => new Date(created).toISOString().slice(5, 16));
  const until = (chat, time) => chat.advanceTime(Date.parse(time) - Date.now());

  test.each([
    ["2090-03-11T00:00Z", "30 2 * * *", ["03-11T07:30", "03-12T07:00", "03-13T06:30"]],
    ["2090-11-04T00:00Z", "30 1 * * *", ["11-04T05:30", "11-05T05:30", "11-06T06:30"]],
  ])("runs once a day across the clock change after %s", async (from, cron, expected) => {
    const { chat } = converse(() => "ok");
    await until(chat, from);
    const message = { id: "daily", content: "Report", cron, timeZone: "America/New_York" };
    await chat.send(message);
    await chat.advanceTime(36 * HOUR);
    await chat.send(message);
    await expect(chat.as({ id: "member" }).cancel({ turn: "daily" })).rejects.toMatchObject({ status: 403 });
    await expect(chat.result("daily")).rejects.toThrow("Each run has its own");
    await chat.cancel();
    chat.restart();
    await chat.advanceTime(36 * HOUR);
    expect(await chat.cancel({ turn: "daily" })).toEqual({ cancelled: ["daily"] });
    await chat.advanceTime(72 * HOUR);
    expect(runs(chat)).toEqual(expected);
  });

  test("skips a run, visibly, while the last is unfinished", async () => {
    const { chat, started } = withJob();
    await until(chat, "2090-01-01T00:00:30Z");
    await chat.send({ content: "go", cron: "* * * * *" });
    await chat.advanceTime(3 * 60_000);
    await chat.report(started[0], { result: 1 });
    await chat.advanceTime(60_000);
    const { events } = await chat.readEvents();
    expect(descsOf(events, "MessageRescheduled").map(({ skipped }) => skipped ?? false)).toEqual([
      false,
      true,
      true,
      false,
    ]);
    expect(runs(chat)).toEqual(["01-01T00:01", "01-01T00:04"]);
  });

  test.each([
    [{ cron: "every day" }, '"every day" is not a cron expression'],
    [{ cron: "61 * * * *" }, '"61 * * * *"'],
    [{ cron: "0 0 31 2 *" }, "no time to come"],
    [{ cron: "* * * * * *" }, "minCronIntervalMs"],
    [{ cron: "0 9 * * *", timeZone: "Paris" }, '"Paris" is not a time zone'],
    [{ cron: "0 9 * * *", at: 4e12 }, "in place of `at`"],
  ])("%o is refused", async (fields, message) => {
    await expect(converse([]).chat.send({ content: "go", ...fields })).rejects.toMatchObject({
      status: 400,
      message: expect.stringContaining(message),
    });
  });

  test("comes from a tool or an admin, and from no other user", async () => {
    const plan = simple("plan", (context) => context.schedule({ content: "tick", cron: "0 9 * * *" }));
    const { chat } = converse(asking("plan"), { tools: [plan] });
    await expect(chat.as({ id: "test-user" }).send({ content: "go", cron: "0 9 * * *" })).rejects.toMatchObject({
      status: 403,
    });
    await chat.userMessage("go");
    await chat.advanceTime(48 * HOUR);
    expect(runs(chat)).toHaveLength(3);
  });
});

test("a report that is too large is refused, and onToolCall chooses which files of the next stay", async () => {
  const { chat, model } = converse(asking("job"), {
    tools: [simple("job", (context) => context.suspend())],
    limits: { maxQueuedBytes: 1_000 },
    install: (agent) => agent.onToolCall(({ attachments }) => ({ attachments: attachments.slice(1) })),
  });
  const { turn } = await chat.send("go");
  await chat.advanceTime();
  const [{ id }] = (await chat.state()).suspendedCalls;
  await expect(chat.report(id, { result: "x".repeat(1_000) })).rejects.toMatchObject({ code: "too_large" });
  const attachments = ["secret", "plain"].map((name) => ({ name, mediaType: "text/plain", url: `data:,${name}` }));
  await chat.report(id, { result: "done", attachments });
  await chat.result(turn);
  const shown = JSON.stringify([model.requests, await chat.readEvents()]);
  expect([shown.includes("secret"), descsOf(chat.log(), "PostToolCall")]).toMatchObject([
    false,
    [{ result: "done", attachments: [{ name: "plain" }] }],
  ]);
});
