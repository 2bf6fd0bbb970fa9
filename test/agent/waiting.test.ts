import { store, tool } from "turnlog";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { descsOf } from "../support/events.ts";
import { calling, converse, gate, simple, stalling } from "./support.ts";

const staff = { id: "staff", claims: { limit: 100 } };
const refundCall = { toolCalls: [{ name: "refund", arguments: { amount: 50 } }] };
const contents = async (chat) => (await chat.state()).messages.map(({ content }) => content);

async function awaitingRefund(toolOptions = {}, options = {}) {
  const handler = vi.fn(({ amount }, context) => `${amount} for ${context.user.id}`);
  const schema = z.object({ amount: z.number().positive() });
  const refund = tool({ name: "refund", description: "", schema, needsApproval: true, handler, ...toolOptions });
  const made = converse((_, { index }) => (index === 0 ? refundCall : "ok"), { tools: [refund], ...options });
  const result = await made.chat.userMessage({ id: "m1", content: "refund me" });
  return { ...made, handler, result, id: result.pendingCalls[0]?.id };
}

describe("an approval", () => {
  test("shows loosely typed arguments as they will run", async () => {
    const schema = z.object({ id: z.string(), amount: z.number() });
    const pay = tool({ name: "pay", description: "", schema, needsApproval: true, handler: (params) => params });
    const toolCalls = [{ name: "pay", arguments: '{"id":1234567890123456789,"amount":"5"}' }];
    const { chat } = converse([{ toolCalls }, "ok"], { tools: [pay] });
    const [call] = (await chat.userMessage("pay")).pendingCalls;
    expect(call.arguments).toBe('{"id":"1234567890123456789","amount":5}');
    await chat.answer(call.id, { approved: true });
    expect(await contents(chat)).toContain(call.arguments);
  });

  test("waits through a restart, and the model reads why it was denied", async () => {
    const { chat, model, handler, result, id } = await awaitingRefund();
    expect(result).toMatchObject({
      reason: "waiting",
      pendingCalls: [{ name: "refund", kind: "approval", arguments: '{"amount":50}' }],
    });
    chat.restart();
    expect(await chat.state()).toMatchObject({ status: "waiting", pendingCalls: result.pendingCalls });
    await expect(chat.step()).rejects.toMatchObject({ code: "conflict" });
    expect(await chat.answer(id, { approved: false, comment: "Too late." })).toMatchObject({ reason: "completed" });
    expect(model.requests[1].messages.at(-1).content).toContain("Too late.");
    expect(handler).not.toHaveBeenCalled();
  });

  test("given twice runs once, and another answer is a conflict, then and later", async () => {
    const { chat, handler, id } = await awaitingRefund();
    const [first, second] = await Promise.all([1, 2].map(() => chat.answer(id, { approved: true })));
    chat.restart();
    expect([second, await chat.answer(id, { approved: true })]).toEqual([first, first]);
    await expect(chat.answer(id, { approved: false })).rejects.toMatchObject({ code: "conflict" });
    expect(handler).toHaveBeenCalledOnce();
    expect(descsOf(chat.log(), "PreConversation")[1]).toMatchObject({ trigger: "answers", continues: "m1" });
  });

  test("refuses an unknown call, the wrong kind of answer, edits, and anyone but the owner", async () => {
    const { chat, id } = await awaitingRefund();
    const before = chat.log();
    await expect(chat.answer("call_other", { approved: true })).rejects.toMatchObject({ status: 404 });
    await expect(chat.answer(id, { result: "done" })).rejects.toMatchObject({ status: 400 });
    await expect(chat.answer(id, { approved: true, params: { amount: 1 } })).rejects.toThrow("not editable");
    await expect(chat.as({ ...staff, admin: true }).answer(id, { approved: true })).rejects.toMatchObject({
      status: 403,
    });
    expect(chat.log()).toEqual(before);
  });

  test("with edits passes the schema, canAnswer and the hook again, and runs as the user who asked", async () => {
    const hook = vi.fn();
    const { chat, id } = await awaitingRefund(
      { editable: true, canAnswer: (user, { amount }) => amount <= (user.claims?.limit ?? 0) },
      { install: (agent) => agent.onBeforeToolCall(hook) },
    );
    const edit = (amount) => chat.as(staff).answer(id, { approved: true, params: { amount } });
    await expect(chat.answer(id, { approved: true })).rejects.toMatchObject({ status: 403 });
    await expect(edit(-1)).rejects.toThrow("params: amount");
    await expect(edit(500)).rejects.toMatchObject({ status: 403 });
    await edit(20);
    expect(hook.mock.lastCall[0]).toMatchObject({ params: { amount: 20 }, approval: { approved: true, by: "staff" } });
    expect(descsOf(chat.log(), "ToolCallPending")[0].toolCall.arguments).toBe('{"amount":50}');
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([
      { toolCall: { arguments: '{"amount":20}' }, result: "20 for test-user" },
    ]);
  });

  test("can depend on the parameters, or be asked for by a hook whose rewrite is applied once", async () => {
    expect((await awaitingRefund({ needsApproval: ({ amount }) => amount > 50 })).result.reason).toBe("completed");
    const { chat, result, id } = await awaitingRefund(
      { needsApproval: false },
      {
        install: (agent) =>
          agent.onBeforeToolCall(({ params }) => ({ params: { amount: params.amount * 2 }, needsApproval: true })),
      },
    );
    expect(result.pendingCalls[0].arguments).toBe('{"amount":100}');
    await chat.answer(id, { approved: true });
    expect(await contents(chat)).toContain("100 for test-user");
  });

  test("runs with the parameters that were approved, whatever a hook makes of them later", async () => {
    const hook = vi
      .fn()
      .mockReturnValueOnce({ params: { amount: 10 } })
      .mockImplementation(({ params }) => {
        params.amount = 1_000;
      });
    const { chat, id } = await awaitingRefund({}, { install: (agent) => agent.onBeforeToolCall(hook) });
    await chat.answer(id, { approved: true });
    expect(await contents(chat)).toContain("10 for test-user");
  });

  test("and a message are taken in order of arrival, however slow the first", async () => {
    const slow = gate();
    const { chat, id, handler } = await awaitingRefund(
      {},
      { install: (agent) => agent.onUserMessage(({ message }) => (message.id === "no" ? slow.pass() : undefined)) },
    );
    const sent = chat.userMessage({ id: "no", content: "No, stop" });
    await slow.reached;
    const answered = chat.answer(id, { approved: true }).catch((error) => error);
    await chat.notify("A notice does not wait, so by now the answer has had time to overtake.");
    slow.open();
    await sent;
    expect([(await answered).status, handler.mock.calls.length]).toEqual([409, 0]);
  });

  test("whose canAnswer hangs holds up no message past a cancel", async () => {
    const slow = gate();
    const { chat, id } = await awaitingRefund({ canAnswer: slow.pass });
    const answered = chat.answer(id, { approved: true }).catch((error) => error);
    await slow.reached;
    await chat.cancel();
    expect(await chat.userMessage("never mind")).toMatchObject({ reason: "completed" });
    expect((await answered).status).toBe(409);
  });

  test("of a tool that only its step had can be given, and onAfterStep sees the result", async () => {
    const afterStep = vi.fn();
    const once = simple("once", () => "ran", { needsApproval: true });
    const { chat } = converse([calling("once"), "ok"], {
      tools: ({ turn }) => (turn.step === 1 ? [once] : []),
      install: (agent) => agent.onAfterStep(afterStep),
    });
    const { pendingCalls } = await chat.userMessage("go");
    chat.restart();
    await chat.answer(pendingCalls[0].id, { approved: true });
    expect(
      afterStep.mock.calls.map(([{ step, newMessages }]) => `${step}: ${newMessages.map(({ role }) => role)}`),
    ).toEqual(["1: assistant", "1: tool", "1: assistant"]);
  });

  test.each(["a later message", "a cancel", "regenerating"])(
    "is closed by %s, and then takes no answer",
    async (how) => {
      const { chat, handler, model, id } = await awaitingRefund();
      if (how === "a cancel") expect(await chat.cancel()).toEqual({ cancelled: ["m1"] });
      else await (how === "regenerating" ? chat.regenerate() : chat.userMessage("never mind"));
      const { length } = model.requests;
      await expect(chat.answer(id, { approved: true })).rejects.toMatchObject({ status: 409 });
      expect(await chat.state()).toMatchObject({ status: "idle", pendingCalls: [] });
      expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([
        { code: "not_run", error: expect.stringContaining("unanswered") },
      ]);
      expect([handler.mock.calls.length, model.requests.length]).toEqual([0, length]);
    },
  );

  test('holds later messages when its tool says whileWaiting: "queue"', async () => {
    const { chat, id } = await awaitingRefund({ whileWaiting: "queue" });
    const { turn } = await chat.send("any news?");
    expect(await chat.state()).toMatchObject({ status: "waiting", queued: [{ id: turn }] });
    await chat.answer(id, { approved: true });
    await chat.result(turn);
    expect(await contents(chat)).toEqual(["refund me", "", "50 for test-user", "ok", "any news?", "ok"]);
  });
});

describe("several calls", () => {
  test("run up to the first that waits, and one new turn runs the rest when all are answered", async () => {
    const runs = store({ name: "runs", initial: 0 });
    const slow = gate();
    const tools = [simple("now", () => slow.pass().then(() => "ran")), simple("ask", "dynamic")];
    const { chat, model } = converse([calling("now", "ask", "now", "ask", "ask"), "ok", "queued ok"], {
      tools,
      stores: [runs],
      install: (agent) => agent.onBeforeToolCall(({ context }) => void context.getStore(runs).update((n) => n + 1)),
    });
    const first = chat.userMessage("go");
    await slow.reached;
    const queued = await chat.send("sent before the pause");
    slow.open();
    const [a, b, c] = (await first).pendingCalls.map(({ id }) => id);
    expect(descsOf(chat.log(), "PostToolCall")).toHaveLength(1);

    await Promise.all([chat.answer(c, { result: null }), chat.answer(a, { error: "No camera." })]);
    chat.restart();
    expect(await chat.answer(c, { result: null })).toMatchObject({ reason: "waiting", pendingCalls: [{ id: b }] });
    await expect(chat.answer(c, { result: 1 })).rejects.toMatchObject({ status: 409 });
    expect(await chat.state()).toMatchObject({ pendingCalls: [{ id: b }], queued: [{ id: queued.turn }] });
    await chat.answer(b, { result: { x: 1 } });
    await chat.result(queued.turn);

    expect(model.requests[1].messages.slice(2).map(({ content }) => content)).toEqual([
      "ran",
      "Error: No camera.",
      "ran",
      '{"x":1}',
      "null",
    ]);
    expect(descsOf(chat.log(), "PreConversation").map(({ trigger }) => trigger)).toEqual([
      "message",
      "answers",
      "message",
    ]);
    expect(await chat.getStore(runs)).toBe(5);
  });

  test("a dynamic call takes a hook's result without waiting, and asks for approval before a result", async () => {
    const { chat } = converse([calling("hooked", "both"), "ok"], {
      tools: [simple("hooked", "dynamic"), simple("both", "dynamic", { needsApproval: true })],
      install: (agent) =>
        agent.onBeforeToolCall(({ tool }) => (tool.name === "hooked" ? { result: "from hook" } : undefined)),
    });
    const [{ id }] = (await chat.userMessage("go")).pendingCalls;
    expect(await chat.answer(id, { approved: true })).toMatchObject({ pendingCalls: [{ id, kind: "dynamic" }] });
    expect(await chat.answer(id, { approved: true })).toMatchObject({ reason: "waiting" });
    await chat.answer(id, { result: "from outside" });
    expect(await contents(chat)).toEqual(["go", "", "from hook", "from outside", "ok"]);
  });
});

describe("a schedule", () => {
  test("blocks nothing, is spared by a plain cancel, outlives a restart, and is withdrawn by its id", async () => {
    vi.useFakeTimers({ toFake: ["Date"], now: Date.parse("2030-01-01T00:00:00Z") });
    const { chat } = converse(() => "ok");
    await chat.send({ id: "soon", content: "soon", at: "2030-01-01T02:00:00+01:00" });
    await chat.send({ id: "far", content: "far", at: Date.parse("2031-01-01") });
    await chat.userMessage("now");
    expect(await chat.cancel()).toEqual({ cancelled: [] });
    vi.setSystemTime(Date.parse("2030-01-01T01:00:00Z"));
    chat.restart();
    await chat.result("soon");
    vi.useRealTimers();
    expect(await chat.cancel({ turn: "far" })).toEqual({ cancelled: ["far"] });
    expect(await contents(chat)).toEqual(["now", "ok", "soon", "ok"]);
  });

  test("that falls due while it is being stored still runs", async () => {
    await Promise.all(
      Array.from({ length: 60 }, async (_, index) => {
        const result = await converse(["ok"]).chat.userMessage({ content: "x", at: Date.now() + 1 + (index % 20) });
        expect(result.reason).toBe("completed");
      }),
    );
  });

  test("is found at its start, however many turns came between, and sent again runs nothing", async () => {
    const { chat, model } = converse(() => "ok");
    const message = { id: "s", content: "x", at: Date.now() + 30 };
    await chat.send(message);
    await chat.userMessage("between");
    expect(await chat.userMessage(message)).toEqual(await chat.userMessage(message));
    expect((await chat.readEvents({ turn: "s" })).events[0].desc.type).toBe("MessageUnqueued");
    expect(model.requests).toHaveLength(2);
  });

  test("from a tool counts towards the queue's limit", async () => {
    const flood = (context) =>
      Promise.all([1, 2, 3, 4].map(() => context.schedule({ content: "x", at: Date.now() + 60_000 })));
    const { chat } = converse([calling("flood"), "ok"], {
      tools: [simple("flood", flood)],
      limits: { maxQueuedMessages: 2 },
    });
    await chat.userMessage("go");
    expect((await chat.state()).queued).toHaveLength(2);
  });

  test("from a tool passes onUserMessage and starts by itself", async () => {
    const { chat } = converse([calling("remind"), "Set.", "Reminded."], {
      tools: [simple("remind", (context) => context.schedule({ id: "r1", content: "ring", at: Date.now() + 20 }))],
      install: (agent) => agent.onUserMessage(({ message }) => ({ content: message.content.toUpperCase() })),
    });
    await chat.userMessage("go");
    await expect.poll(() => descsOf(chat.log(), "UserMessage").map(({ content }) => content)).toEqual(["GO", "RING"]);
  });

  test.each(["2100-01-31T09:00:00.000Z", "2100-01-31 09:00Z", "2100-01-31T10:30:00+0130", "2100-01-31 06:00:00-03"])(
    "at %j is read right",
    async (at) => {
      const { chat } = converse([]);
      await chat.send({ content: "x", at });
      expect((await chat.state()).queued[0].at).toBe(Date.UTC(2100, 0, 31, 9));
    },
  );

  test.each([1_900_000_000, 5_000, "2030-01-01T09:00:00", "2030-02-31T09:00:00Z", "tomorrow"])(
    "at %j is refused as ambiguous",
    async (at) => {
      await expect(converse([]).chat.send({ content: "x", at })).rejects.toThrow(/^at: expected/);
    },
  );
});

describe("regenerating", () => {
  const numbered = (_, { index }) => `reply ${index}`;

  test("answers the last message again, an earlier one, or an edit that keeps its id", async () => {
    const { chat, model } = converse(numbered);
    for (const id of "abc") await chat.userMessage({ id, content: id, meta: { id } });
    await chat.regenerate();
    expect(await contents(chat)).toEqual(["a", "reply 0", "b", "reply 1", "c", "reply 3"]);
    await chat.regenerate({ messageId: (await chat.state()).messages[3].id });
    expect(await contents(chat)).toEqual(["a", "reply 0", "b", "reply 4"]);
    const edit = { id: "e1", messageId: "b", content: "edited" };
    expect(await chat.regenerate(edit)).toEqual(await chat.regenerate(edit));

    expect(model.requests.at(-1).messages.map(({ content }) => content)).toEqual(["a", "reply 0", "edited"]);
    const page = await chat.state({ limit: 2 });
    expect(page.messages).toMatchObject([{ id: "b", content: "edited", meta: { id: "b" } }, { content: "reply 5" }]);
    expect(await chat.state({ before: page.before })).toMatchObject({
      messages: [{ content: "a" }, { content: "reply 0" }],
      before: undefined,
    });
    await expect(chat.regenerate({ messageId: "c" })).rejects.toMatchObject({ status: 404 });
  });

  test("is refused with nothing to answer or while running, and a failed edit rewinds nothing", async () => {
    const { chat } = converse(["kept", stalling("…")], {
      install: (agent) =>
        agent.onUserMessage(({ message }) => (message.content === "bad" ? Promise.reject(new Error("No")) : undefined)),
    });
    await expect(chat.regenerate()).rejects.toMatchObject({ status: 409 });
    await chat.userMessage("a");
    await expect(chat.regenerate({ content: "bad" })).rejects.toMatchObject({ status: 500 });
    expect(await contents(chat)).toEqual(["a", "kept"]);
    await chat.send("b");
    await expect(chat.regenerate()).rejects.toMatchObject({ status: 409 });
  });
});
