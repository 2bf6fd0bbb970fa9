import { Agent, agentTool, store, ToolError, tool } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { internalsOf } from "../../src/kernel/calls/internals.ts";
import { isReleased } from "../../src/kernel/definition/context.ts";
import { descsOf } from "../support/events.ts";
import { longTest } from "../support/long.ts";
import { approving, codeOf, nesting, range, tick } from "./nesting.ts";
import { add, calling, converse, gate, never, simple } from "./support.ts";

describe("context.call", () => {
  test("gives the handler the results, and the model and the history only the outer one", async () => {
    const { chat, model, go } = nesting(async ({ call }) => call(add, { a: await call("add", { a: 1, b: 2 }), b: 4 }));
    expect(await go()).toMatchObject({ reason: "completed", content: "7" });
    expect(model.requests[1].messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool"]);
    const { messages } = await chat.state();
    expect(messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool", "assistant"]);
    const { id } = messages[2].toolCall;
    const events = (await Array.fromAsync(chat.export())).filter(({ desc }) => desc.parent);
    expect(events.map(({ desc }) => [desc.type, desc.toolCall.id, desc.parent])).toEqual(
      [1, 2].flatMap((n) => ["PreToolCall", "PostToolCall"].map((type) => [type, `${id}_${n}`, id])),
    );
  });

  test("passes on a result of 5 MB whole, also after a restart, and refuses one that was cut", async () => {
    const big = simple("big", () => ({ text: "x".repeat(5_000_000) }), { readOnly: true });
    const huge = simple("huge", () => "x".repeat(9_000_000), { readOnly: true });
    const { chat, go } = nesting(async ({ call }) => {
      const { text } = await call(big);
      await call("pay", { amount: 10 });
      return [text.length, await call(huge).catch(({ message }) => message)];
    });
    const { pendingCalls } = await go();
    chat.restart();
    expect((await chat.answerAll(approving(pendingCalls))).content).toMatch(/^\[5000000,.*8 MB \(maxToolResultBytes\)/);
  });

  test("throws a ToolError with the code, and an uncaught one fails the outer call", async () => {
    const tools = [
      simple("broken", () => Promise.reject(new Error("secret"))),
      simple("slow", () => never, { timeout: 1 }),
    ];
    const seen = [];
    const { go, results } = nesting(
      async ({ call }) => {
        for (const name of ["ad", "add", "broken", "slow"]) await call(name).catch((error) => seen.push(error));
        await call("broken");
      },
      { tools },
    );
    expect((await go()).content).toContain('Its call of "broken" failed. Tool failed');
    expect(seen.every((error) => error instanceof ToolError)).toBe(true);
    expect(seen.map(({ code }) => code)).toEqual(["invalid_call", "invalid_call", "failed", "timeout"]);
    expect(seen[3].message).toContain("timed out after 1 millisecond");
    expect(results().at(-1)).toEqual(["outer", "failed"]);
  });

  test("passes every hook, which can edit, refuse and replace", async () => {
    const after = [];
    const { go, paid } = nesting(
      async ({ call }) => [await call("add", { a: 1, b: 1 }), await codeOf(call("pay", { amount: 1 }))],
      {
        install(agent) {
          agent.onBeforeToolCall(({ tool, params }) =>
            tool.name === "pay" ? { error: "no" } : tool.name === "add" ? { params: { ...params, b: 5 } } : undefined,
          );
          agent.onToolCall(({ tool, result }) => (tool.name === "add" ? { result: result * 10 } : undefined));
          agent.onAfterToolCall(({ tool, params }) => void after.push([tool.name, params]));
        },
      },
    );
    expect((await go()).content).toBe('[60,"failed"]');
    expect(after).toEqual([
      ["add", { a: 1, b: 5 }],
      ["pay", { amount: 1 }],
      ["outer", {}],
    ]);
    expect(paid).toEqual([]);
  });

  test("needs a tool that can run again, and a read-only one may call only its like", async () => {
    const handler = async ({ call }) => [await call("add", { a: 1, b: 1 }), await codeOf(call("pay", { amount: 1 }))];
    expect((await nesting(handler, { outer: {} }).go()).content).toContain("must be `idempotent` or `readOnly`");
    const { go, paid } = nesting(handler, { outer: { readOnly: true } });
    expect((await go()).content).toBe('[2,"invalid_call"]');
    expect(paid).toEqual([]);
  });

  test("refuses a tool that a hook took out of the request, also after a restart", async () => {
    const { chat, go } = nesting(
      async (context) => {
        await context.call("pay", { amount: 10 });
        const errors = [context.call("add"), context.call(add)].map((call) => call.catch(({ message }) => message));
        return [internalsOf(context).toolNames(), ...(await Promise.all(errors))];
      },
      {
        install: (agent) =>
          agent.onBeforeModelInvocation(({ config }) => {
            config.tools = config.tools.filter(({ name }) => name !== "add");
          }),
      },
    );
    const { pendingCalls } = await go();
    chat.restart();
    const [names, ...errors] = JSON.parse((await chat.answerAll(approving(pendingCalls))).content);
    expect(names).toEqual(["outer", "pay"]);
    for (const error of errors) expect(error).toMatch(/^Unknown tool "add".* are: (pay, outer|outer, pay)\.$/);
  });

  test("runs a tool that the agent does not list, with an edited approval after a restart", async () => {
    const schema = z.object({ to: z.string() });
    const options = { description: "", schema, needsApproval: true, handler: ({ to }) => to };
    const send = tool({ ...options, name: "send", editable: true });
    const guarded = tool({ ...options, name: "guarded", canAnswer: () => false });
    const { chat, go } = nesting(async ({ call }) => [
      await call(send, { to: "a" }),
      await codeOf(call(guarded, { to: "a" })),
    ]);
    const [{ id }] = (await go()).pendingCalls;
    chat.restart();
    await expect(chat.answer(id, { approved: true, params: { to: 1 } })).rejects.toMatchObject({ status: 400 });
    expect((await chat.answer(id, { approved: true, params: { to: "b" } })).content).toBe('["b","invalid_call"]');
  });

  test("nests inside nesting through a wait, down to a limit", async () => {
    const inner = simple("inner", ({ call }) => call("pay", { amount: 10 }), { idempotent: true });
    const { chat, go, paid } = nesting(({ call }) => call(inner), { tools: [inner] });
    const { pendingCalls } = await go();
    expect(pendingCalls[0].id).toBe(`${pendingCalls[0].parent}_1`);
    chat.restart();
    expect((await chat.answerAll(approving(pendingCalls))).content).toBe("paid 10");
    expect(paid).toEqual([10]);

    const endless = nesting(({ call }) => call("outer"));
    expect((await endless.go()).content).toContain("8 levels deep");
    expect(endless.run).toHaveBeenCalledTimes(9);
  });

  test("stops a flood of calls at maxNestedCalls, even if the handler catches errors", async () => {
    const flood = async ({ call }) => {
      for (;;) await call("add", { a: 1, b: 1 }).catch(() => never);
    };
    const { go, results } = nesting(flood, { limits: { maxNestedCalls: 5 } });
    expect((await go()).content).toContain("at most 5 calls (maxNestedCalls)");
    expect(results()).toHaveLength(6);
  });

  test("counts what a nested call spends, and onBeforeRequest can refuse it", async () => {
    const writer = scriptedModel(() => ({ content: "text", usage: { inputTokens: 1_000, outputTokens: 0 } }));
    const write = simple("write", ({ complete }) => complete(writer, { messages: [{ role: "user", content: "hi" }] }));
    const install = (agent) =>
      agent.onBeforeRequest(({ context }) => void (context.usage.inputTokens > 2_000 && context.stopSync("spent")));
    const { go } = nesting(async ({ call }) => [await call(write), await call(write), await call(write)], { install });
    expect(await go()).toMatchObject({ reason: "stopped", detail: "spent" });
    expect(writer.requests).toHaveLength(2);
  });

  test("sends a read-only call's progress at once, before the call is stored", async () => {
    const door = gate();
    const read = simple("read", ({ progress }) => progress("half") ?? door.pass(), { readOnly: true });
    const { go, events } = nesting(({ call }) => tick(1).then(() => call(read)));
    const done = go();
    await door.reached;
    expect(descsOf(events, "ToolProgress")).toMatchObject([{ data: "half", parent: expect.any(String) }]);
    door.open();
    await done;
  });

  test("gives the user the files of nested calls once, and keeps them from the model", async () => {
    const draw = simple("draw", ({ attach }) => void attach({ data: "a,b", mediaType: "text/csv", name: "a.csv" }));
    const { go } = nesting(({ call }) => call(draw));
    expect((await go()).attachments).toMatchObject([{ name: "a.csv", forModel: false }]);
  });
});

describe("waiting", () => {
  test("calls that start together give one round, and one that needs no approval is not held up", async () => {
    const { chat, go, paid, run } = nesting(({ call }) =>
      Promise.all([10, 1, 20, 30].map((amount) => codeOf(call("pay", { amount })))),
    );
    const { reason, pendingCalls } = await go();
    expect([reason, pendingCalls.length, paid]).toEqual(["waiting", 3, [1]]);
    expect(isReleased(run.mock.calls[0][0].signal)).toBe(true);
    const [first, second, third] = pendingCalls;

    const partial = await chat.answer(second.id, { approved: true });
    expect(partial).toMatchObject({ reason: "waiting", pendingCalls: [first, third] });
    expect(paid).toEqual([1, 20]);
    chat.restart();
    expect(await chat.result(partial.turn)).toEqual(partial);
    expect(await chat.answer(second.id, { approved: true })).toEqual(partial);
    const { content } = await chat.answerAll({ [first.id]: { approved: false }, [third.id]: { approved: true } });
    expect(JSON.parse(content)).toEqual(["denied", "paid 1", "paid 20", "paid 30"]);
    expect(paid).toEqual([1, 20, 30]);
  });

  test("the approved calls of a round run although one denial makes Promise.all throw", async () => {
    const { chat, go, paid } = nesting(({ call }) =>
      Promise.all(range(50).map((n) => call("pay", { amount: 10 + n }))),
    );
    const [denied, unanswered, ...approved] = (await go()).pendingCalls;
    const { content } = await chat.answerAll({ [denied.id]: { approved: false }, ...approving(approved) });
    expect(paid).toEqual(range(48).map((n) => 12 + n));
    expect(content).toMatch(/The call was denied.*side effects.*59}: done$/s);
    await expect(chat.answer(unanswered.id, { approved: true })).rejects.toThrow("closed");
  });

  test("a dynamic call that needs approval waits twice, and a listed tool's parameters can be edited", async () => {
    const tools = [simple("locate", "dynamic", { needsApproval: true })];
    const { chat, go } = nesting(async ({ call }) => [await call("locate"), await call("pay", { amount: 10 })], {
      tools,
      pay: { editable: true },
    });
    const [approval] = (await go()).pendingCalls;
    const [dynamic] = (await chat.answer(approval.id, { approved: true })).pendingCalls;
    expect(dynamic).toMatchObject({ id: approval.id, kind: "dynamic" });
    const [pay] = (await chat.answer(dynamic.id, { result: "Oslo" })).pendingCalls;
    expect((await chat.answer(pay.id, { approved: true, params: { amount: 15 } })).content).toBe('["Oslo","paid 15"]');
  });

  longTest("calls beyond those that may be open wait for a second round", async () => {
    const { chat, go, paid } = nesting(({ call }) =>
      Promise.all(range(1_030).map((n) => call("pay", { amount: 10 + n }))),
    );
    const first = await go();
    const second = await chat.answerAll(approving(first.pendingCalls));
    expect([first.pendingCalls.length, second.pendingCalls.length]).toEqual([1_024, 6]);
    await chat.answerAll(approving(second.pendingCalls));
    expect(paid).toEqual(range(1_030).map((n) => 10 + n));
  });

  test("answers that come while the turn runs are taken up by it", async () => {
    const { chat, go, paid } = nesting(({ call }) => Promise.all(range(5).map((n) => call("pay", { amount: 10 + n }))));
    const { pendingCalls } = await go();
    const results = await Promise.all(pendingCalls.map(({ id }) => chat.answer(id, { approved: true })));
    expect(results.at(-1).reason).toBe("completed");
    expect(paid).toEqual([10, 11, 12, 13, 14]);
  });

  test("a rerun gets the results in the order in which they first came", async () => {
    const reads = vi.fn(({ ms }) => tick(ms).then(() => ms));
    const read = tool({ name: "read", description: "", readOnly: true, handler: reads });
    const orders = [];
    const { chat, go } = nesting(async ({ call }) => {
      const order = [];
      await Promise.all(
        [30, 1, 12].map(async (ms) => {
          order.push(await call(read, { ms }));
          order.push(await call(read, { ms: ms + 1 }));
        }),
      );
      orders.push(order);
      return call("pay", { amount: 10 + order[0] });
    });
    const { pendingCalls } = await go();
    chat.restart();
    expect((await chat.answerAll(approving(pendingCalls))).content).toBe(`paid ${10 + orders[0][0]}`);
    expect(orders[1]).toEqual(orders[0]);
    expect(reads).toHaveBeenCalledTimes(6);
  });

  test("a rerun may make its calls in another order, as its own I/O decides", async () => {
    const { chat, go, run } = nesting(({ call }) => {
      const late = run.mock.calls.length === 1 ? 20 : 10;
      return Promise.all(
        [10, 20].map((amount) =>
          amount === late ? tick(1).then(() => call("pay", { amount })) : call("pay", { amount }),
        ),
      );
    });
    expect((await chat.answerAll(approving((await go()).pendingCalls))).content).toBe('["paid 10","paid 20"]');
  });

  longTest.each([10, 11])("a rerun may be slow to repeat a call, while it asks to pay %i", async (other) => {
    const { chat, go, run } = nesting(({ call }) => {
      const isRerun = run.mock.calls.length > 1;
      const pay = (amount, delayMs) => tick(delayMs).then(() => call("pay", { amount }));
      // The first run is released before it asks for 11.
      return Promise.all([pay(20, isRerun ? 1_300 : 0), pay(other, isRerun || other === 10 ? 0 : 1_000)]);
    });
    let result = await go();
    while (result.reason === "waiting") result = await chat.answerAll(approving(result.pendingCalls));
    expect(result.content).toBe(`["paid 20","paid ${other}"]`);
  });

  test.each([
    ["other arguments", ({ call }) => call("pay", { amount: 2 }).catch(() => never)],
    ["no call", () => "done"],
  ])("a rerun with %s fails the outer call, and nothing new runs", async (_, second) => {
    const { chat, go, run, paid, results } = nesting(async (context) => {
      await context.call("pay", { amount: 1 });
      return run.mock.calls.length === 1 ? context.call("pay", { amount: 10 }) : second(context);
    });
    const { content } = await chat.answerAll(approving((await go()).pendingCalls));
    expect(content).toMatch(/did not call "pay" as it had before.*\n.*side effects:\n- pay {"amount":1}: done$/);
    expect(paid).toEqual([1]);
    expect(results()).toEqual([
      ["pay", undefined],
      ["pay", "not_run"],
      ["outer", "failed"],
    ]);
  });

  test("store writes are made once, and a rerun reads what the first run read", async () => {
    const count = store({ name: "count", initial: 0 });
    const bump = simple("bump", ({ getStore }) => void getStore(count).set(getStore(count).get() + 100));
    const { chat, go, paid } = nesting(
      async ({ call, getStore }) => {
        const handle = getStore(count);
        for (const _ of range(2)) {
          handle.set(handle.get() + 10);
          await call("pay", { amount: handle.get() });
          await call(bump);
        }
        handle.update((value) => value + 1);
      },
      { stores: [count] },
    );
    const second = await chat.answerAll(approving((await go()).pendingCalls));
    chat.restart();
    await chat.answerAll(approving(second.pendingCalls));
    expect(paid).toEqual([10, 120]);
    expect(await chat.getStore("count")).toBe(221);
  });

  test("a hook that counts calls in a store holds its budget for parallel calls", async () => {
    const used = store({ name: "used", initial: 0 });
    const slow = tool({ name: "slow", description: "", handler: ({ ms }) => tick(ms).then(() => "ran") });
    const { chat, go } = nesting(({ call }) => Promise.all([9, 5, 1, 1].map((ms) => codeOf(call(slow, { ms })))), {
      stores: [used],
      install: (agent) =>
        agent.onBeforeToolCall(({ context }) => {
          const handle = context.getStore(used);
          if (handle.get() === 4) return { error: "over budget" };
          handle.set(handle.get() + 1);
        }),
    });
    expect((await go()).content).toBe('["ran","ran","ran","failed"]');
    expect(await chat.getStore("used")).toBe(4);
  });

  test("a later call of the reply waits for the outer call", async () => {
    const order = [];
    const tools = [
      simple("outer", async ({ call }) => order.push(await call("ask")), { idempotent: true }),
      simple("ask", "dynamic"),
      simple("later", () => order.push("later")),
    ];
    const { chat } = converse([calling("outer", "later"), "ok"], { tools });
    const [pending] = (await chat.userMessage("go")).pendingCalls;
    expect([pending.kind, order]).toEqual(["dynamic", []]);
    await chat.answer(pending.id, { result: "outer" });
    expect(order).toEqual(["outer", "later"]);
  });

  test("an approval times out by itself, and the outer timeout does not count the wait", async () => {
    const { chat, go } = nesting(({ call }) => codeOf(call("pay", { amount: 10 })), {
      outer: { idempotent: true, timeout: 5_000 },
      pay: { approvalTimeout: 60_000 },
    });
    await go();
    await chat.advanceTime(60_000);
    expect((await chat.state()).messages.at(-1).content).toBe("denied");
  });

  test("during a pause a user's answer is stored, and runs after it", async () => {
    const { chat, go, paid } = nesting(({ call }) => call("pay", { amount: 10 }));
    const [{ id }] = (await go()).pendingCalls;
    await chat.pause();
    await chat.as({ id: "test-user" }).answer(id, { approved: true });
    await chat.advanceTime();
    expect(paid).toEqual([]);
    await chat.resume();
    await chat.advanceTime();
    expect(paid).toEqual([10]);
  });
});

describe("ending early", () => {
  const paying = async ({ call }) => [await call("pay", { amount: 1 }), await call("pay", { amount: 10 })];
  const TOLD = 'side effects:\n- pay {"amount":1}: done';
  const toolMessage = async (chat) => (await chat.state()).messages.find(({ role }) => role === "tool").content;

  test.each([
    ["a cancel", (chat) => chat.cancel()],
    ["a new message", (chat) => chat.userMessage("never mind")],
  ])("%s closes every level, runs onCancel, and tells the model what had run", async (_, end) => {
    const onCancel = vi.fn();
    const { chat, go, results } = nesting(paying, { outer: { idempotent: true, onCancel } });
    const [{ id }] = (await go()).pendingCalls;
    await end(chat);
    await chat.advanceTime();
    expect(results()).toEqual([
      ["pay", undefined],
      ["pay", "not_run"],
      ["outer", "cancelled"],
    ]);
    expect(await toolMessage(chat)).toContain(TOLD);
    expect(onCancel).toHaveBeenCalledOnce();
    await expect(chat.answer(id, { approved: true })).rejects.toMatchObject({ code: "conflict" });
  });

  test("the outer tool's whileWaiting holds for its nested calls", async () => {
    const { chat, go } = nesting(paying, { outer: { idempotent: true, whileWaiting: "queue" } });
    await go();
    await chat.send("hello");
    expect(await chat.state()).toMatchObject({ status: "waiting", queued: [{ content: "hello" }] });
  });

  test.each(["cancel", "timeout"])("a %s aborts the nested call that is running", async (how) => {
    const running = Promise.withResolvers<AbortSignal>();
    const hang = simple("hang", ({ signal }) => running.resolve(signal) ?? never);
    const outer = { idempotent: true, timeout: how === "timeout" ? 300 : undefined };
    const { chat, go } = nesting(async ({ call }) => [await call("pay", { amount: 1 }), await call(hang)], { outer });
    const done = go();
    const signal = await running.promise;
    if (how === "cancel") await chat.cancel();
    await done;
    expect(signal.aborted).toBe(true);
    expect(await toolMessage(chat)).toContain(`${TOLD}\n- hang {}: outcome unknown`);
  });

  test("a restart repeats no side effect, and the handler learns that the outcome is unknown", async () => {
    const door = gate();
    const hang = vi.fn(door.pass);
    const { chat, paid } = nesting(async ({ call }) => [await call("pay", { amount: 1 }), await codeOf(call("hang"))], {
      tools: [simple("hang", hang)],
    });
    const { turn } = await chat.send("go");
    await door.reached;
    chat.restart();
    expect((await chat.result(turn)).content).toBe('["paid 1","outcome_unknown"]');
    expect([paid, hang.mock.calls.length]).toEqual([[1], 1]);
  });

  test("of the losers of a race, a side effect finishes, and reads, waits and jobs are given up", async () => {
    const onCancel = vi.fn();
    const aborted = Promise.withResolvers<void>();
    const tools = [
      simple("write", () => aborted.promise.then(() => tick())),
      simple("read", ({ signal }) => signal.addEventListener("abort", () => aborted.resolve()) ?? never, {
        readOnly: true,
      }),
      simple("job", ({ suspend }) => suspend(), { onCancel }),
      simple("fast", () => tick().then(() => "won"), { readOnly: true }),
    ];
    const { chat, go, results } = nesting(
      ({ call }) => Promise.race([...tools.map((each) => call(each)), call("pay", { amount: 10 })]),
      { tools },
    );
    expect(await go()).toMatchObject({ reason: "completed", content: "won", pendingCalls: [] });
    expect(Object.fromEntries(results())).toEqual({ read: "cancelled", job: "cancelled", pay: "not_run" });
    await chat.advanceTime();
    expect(onCancel).toHaveBeenCalledOnce();
  });

  test("a side effect that is not awaited still runs", async () => {
    const { go, paid } = nesting(({ call }) => void call("pay", { amount: 1 }));
    await go();
    expect(paid).toEqual([1]);
  });

  test("after context.stop in a nested call, no other starts", async () => {
    const halt = simple("halt", ({ stop }) => stop("enough"));
    const { go, paid } = nesting(async ({ call }) => [await call(halt), await call("pay", { amount: 1 })]);
    expect(await go()).toMatchObject({ reason: "stopped", detail: "enough" });
    expect(paid).toEqual([]);
  });

  test("a hook that throws for a nested call fails the turn", async () => {
    const install = (agent) => agent.onBeforeToolCall(({ tool }) => (tool.name === "pay" ? JSON.parse("") : undefined));
    expect(await nesting(paying, { install }).go()).toMatchObject({ reason: "failed" });
  });
});

describe("context.ask", () => {
  const seat = z.object({ seat: z.enum(["1A", "2B", "3C"]) }).refine(({ seat }) => seat !== "3C", "is taken");
  const asking = ({ ask }) => ask({ message: "Which seat?", schema: seat, timeout: 60_000 }).catch(({ code }) => code);

  test("waits as a question, and takes only an answer that passes the schema", async () => {
    const { chat, go } = nesting(asking, { outer: { readOnly: true } });
    const [question] = (await go()).pendingCalls;
    expect(question).toMatchObject({ kind: "question", message: "Which seat?", schema: { required: ["seat"] } });
    chat.restart();
    for (const wrong of [{ result: { seat: "9Z" } }, { approved: true }])
      await expect(chat.answer(question.id, wrong)).rejects.toMatchObject({ status: 400 });
    const again = await chat.answer(question.id, { result: { seat: "3C" } });
    expect(again.pendingCalls).toMatchObject([{ id: question.id, message: expect.stringContaining("is taken") }]);
    expect((await chat.answer(question.id, { result: { seat: "2B" } })).content).toBe('{"seat":"2B"}');
  });

  test("is not shown to the hooks for tool calls, however often the handler runs", async () => {
    const seen = [];
    const install = (agent) => {
      for (const id of ["toolCall", "after:toolCall"]) agent.on(id, ({ toolCall }) => void seen.push(toolCall.name));
    };
    const { chat, go } = nesting((context) => Promise.all([asking(context), asking(context)]), { install });
    for (const { id } of (await go()).pendingCalls) await chat.answer(id, { result: { seat: "1A" } });
    expect(seen).toEqual(["outer", "outer"]);
  });

  test("throws for an error and for a timeout, and the outer tool says who may answer", async () => {
    const { chat, go } = nesting(asking, { outer: { readOnly: true, canAnswer: ({ id }) => id === "staff" } });
    const [{ id }] = (await go()).pendingCalls;
    await expect(chat.answer(id, { error: "no" })).rejects.toMatchObject({ status: 403 });
    expect((await chat.as({ id: "staff" }).answer(id, { error: "no" })).content).toBe("failed");
    await go();
    await chat.advanceTime(60_000);
    expect((await chat.state()).messages.at(-1).content).toBe("timeout");
  });
});

describe("answerAll", () => {
  test("stores all the answers in one commit or, if one is refused, none", async () => {
    const { chat, go, paid } = nesting(({ call }) => Promise.all([10, 500].map((amount) => call("pay", { amount }))), {
      pay: { canAnswer: (user, { amount }) => amount < 100 || user.id === "boss" },
    });
    const { pendingCalls } = await go();
    const answers = approving(pendingCalls);
    const before = chat.log();
    await expect(chat.answerAll(answers)).rejects.toMatchObject({
      status: 403,
      message: expect.stringContaining(pendingCalls[1].id),
    });
    const boss = chat.as({ id: "boss" });
    await expect(boss.answerAll({ ...answers, other: { approved: true } })).rejects.toMatchObject({ status: 404 });
    for (const wrong of [{}, { [pendingCalls[0].id]: { progress: 1 } }])
      await expect(boss.answerAll(wrong)).rejects.toMatchObject({ status: 400 });
    expect(chat.log()).toEqual(before);
    const result = await boss.answerAll(answers);
    expect(await boss.answerAll(answers)).toEqual(result);
    expect(paid).toEqual([10, 500]);
  });

  test("answers the calls of a reply too, and skips an answer that it already has", async () => {
    const tools = [simple("a", () => 1, { needsApproval: true }), simple("b", "dynamic")];
    const { chat } = converse([calling("a", "a", "b"), "ok"], { tools });
    const [first, second, third] = (await chat.userMessage("go")).pendingCalls;
    expect(await chat.answerAll(approving([first]))).toMatchObject({ pendingCalls: [second, third] });
    const answers = { ...approving([first, second]), [third.id]: { result: null, error: null } };
    expect(await chat.answerAll(answers)).toMatchObject({ reason: "completed" });
  });
});

describe("jobs and sub-agents", () => {
  const suspending = (options = {}) => simple("job", ({ suspend }) => suspend(), options);

  test("the turn sleeps for a nested job, through a restart", async () => {
    const { chat } = nesting(({ call }) => call("job"), { tools: [suspending()] });
    const { turn } = await chat.send("go");
    await chat.advanceTime();
    expect(chat.log().at(-1).desc.type).toBe("TurnSlept");
    chat.restart();
    const [job] = (await chat.state()).suspendedCalls;
    expect(job.parent).toBeDefined();
    await chat.report(job.id, { result: "built" });
    expect((await chat.result(turn)).content).toBe("built");
  });

  test("a job of the reply reports while a later call waits inside", async () => {
    const tools = [
      suspending(),
      simple("outer", ({ call }) => call("ask"), { idempotent: true }),
      simple("ask", "dynamic"),
    ];
    const { chat } = converse([calling("job", "outer"), "ok"], { tools });
    const [{ id }] = (await chat.userMessage("go")).pendingCalls;
    await chat.report((await chat.state()).suspendedCalls[0].id, { result: 1 });
    expect(await chat.answer(id, { result: 2 })).toMatchObject({ reason: "completed" });
  });

  test("a job goes on beside an approval", async () => {
    const { chat, go, paid } = nesting(
      ({ call }) => Promise.all([call("job").then(() => call("pay", { amount: 1 })), call("pay", { amount: 10 })]),
      { tools: [suspending()] },
    );
    const { pendingCalls } = await go();
    await chat.report((await chat.state()).suspendedCalls[0].id, { result: null });
    await chat.advanceTime();
    expect(paid).toEqual([1]);
    expect((await chat.answerAll(approving(pendingCalls))).reason).toBe("completed");
  });

  test("a background call outlives the outer call, and its outcome comes as a message", async () => {
    const { chat, go, model } = nesting(({ call }) => call("job"), { tools: [suspending({ background: true })] });
    expect((await go()).content).toBe('{"background":true}');
    await chat.report((await chat.state()).suspendedCalls[0].id, { result: "built" });
    await chat.advanceTime();
    expect(model.requests.at(-1).messages.at(-1).content).toMatch(/background call .* of job has ended.*\nbuilt/);
  });

  test("background calls that start each other stop at maxScheduledTurns, although each turn waits first", async () => {
    const outer = simple("outer", ({ call }) => codeOf(call("ask")).then(() => call("job")), { idempotent: true });
    const tools = [
      outer,
      simple("ask", "dynamic", { timeout: 1_000 }),
      suspending({ background: true, timeout: 1_000 }),
    ];
    const script = ({ messages }) => (messages.at(-1).role === "tool" ? "ok" : calling("outer"));
    const { chat } = converse(script, { tools, limits: { maxScheduledTurns: 2 } });
    await chat.userMessage("go");
    await chat.advanceTime(20_000);
    expect(descsOf(chat.log(), "ToolCallSuspended")).toHaveLength(3);
  });

  test("agentTool refuses an Agent in place of a name", () => {
    const agent = new Agent({ model: scriptedModel([]) });
    expect(() => agentTool({ name: "helper", description: "", agent })).toThrow("needs `agent`");
  });

  function team(limits = {}) {
    const paid = vi.fn(() => "paid");
    const pay = simple("pay", paid, { needsApproval: true, canAnswer: ({ id }) => id !== "guest" });
    const helper = agentTool({ name: "helper", description: "", agent: "helper" });
    const outer = ({ call }) => Promise.all([call(helper, { task: "a" }), call(helper, { task: "b" }), call(pay)]);
    const inner = ({ call }) => Promise.all([call(pay), call(pay)]);
    const model = scriptedModel(({ messages }) => (messages.at(-1).role === "tool" ? "done" : calling("outer")));
    const chat = testConversation(
      ({ agent }) =>
        new Agent({
          model,
          limits,
          tools: [simple("outer", agent ? inner : outer, { idempotent: true }), pay, helper],
        }),
    );
    onTestFinished(() => chat.close());
    return { chat, paid };
  }

  test("answerAll reaches the nested calls of nested sub-agents, all or none", async () => {
    const { chat, paid } = team();
    await chat.userMessage("go");
    await chat.advanceTime();
    const { pendingCalls } = await chat.state();
    expect(pendingCalls.map(({ via, parent }) => via === parent)).toEqual([false, true, true, true, true]);
    const wrong = { ...approving(pendingCalls), [pendingCalls[4].id]: { result: 1 } };
    await expect(chat.answerAll(wrong)).rejects.toMatchObject({ status: 400 });
    await chat.advanceTime();
    expect(paid).not.toHaveBeenCalled();
    expect(await chat.answerAll(approving(pendingCalls))).toMatchObject({ reason: "completed", content: "done" });
    expect(paid).toHaveBeenCalledTimes(5);
    chat.log();
  });

  test("a sub-agent beyond maxChildren starts when there is room", async () => {
    const { chat, paid } = team({ maxChildren: 1 });
    await chat.userMessage("go");
    for (const count of [3, 2]) {
      await chat.advanceTime();
      const { pendingCalls } = await chat.state();
      expect(pendingCalls).toHaveLength(count);
      await chat.answerAll(approving(pendingCalls));
    }
    expect(paid).toHaveBeenCalledTimes(5);
    expect((await chat.state()).status).toBe("idle");
  });
});

describe("what bundles use", () => {
  test("record gives a rerun the same value, and stores nothing for a handler that makes no call", async () => {
    const handler = (waits) => async (context) => {
      const value = await internalsOf(context).record("dice", Math.random);
      return waits && context.call("pay", { amount: 10 + value });
    };
    const { chat, go, paid } = nesting(handler(true));
    const { pendingCalls } = await go();
    chat.restart();
    await chat.answerAll(approving(pendingCalls));
    expect(paid).toHaveLength(1);
    const plain = nesting(handler(false));
    await plain.go();
    expect(descsOf(plain.chat.log(), "StepRecorded")).toEqual([]);
  });

  test("only its user sees the link of a sign-in, and only the server can complete it", async () => {
    const { chat } = nesting(
      (context) => internalsOf(context).signIn({ message: "Sign in", url: (id) => `https://example.com/${id}` }),
      { outer: { resumable: true } },
    );
    const ann = chat.as({ id: "ann" });
    const [{ id, url }] = (await ann.userMessage("go")).pendingCalls;
    expect(url).toBe(`https://example.com/${id}`);
    expect((await ann.state()).pendingCalls[0].url).toBe(url);
    expect(JSON.stringify([await chat.as({ id: "bob" }).state(), await Array.fromAsync(ann.export())])).not.toContain(
      url,
    );
    await expect(ann.answer(id, { result: null })).rejects.toMatchObject({ status: 403 });
    expect((await chat.answer(id, { result: null })).reason).toBe("completed");
  });

  test("with keepRunning, a question is answered while the handler stays in memory", async () => {
    const { chat, run, events } = nesting((context) => {
      internalsOf(context).keepRunning();
      return context.ask({ message: "Name?", schema: { type: "string" } });
    });
    const { turn } = await chat.send("go");
    await vi.waitFor(() => expect(descsOf(events, "ToolCallPending")).toHaveLength(1));
    const [{ id }] = (await chat.state()).pendingCalls;
    expect(await chat.answer(id, { result: "Ann" })).toMatchObject({ turn, content: "Ann" });
    expect(run).toHaveBeenCalledOnce();
  });

  test("a resumable handler that a restart interrupts does not run again", async () => {
    const door = gate();
    const { chat, run } = nesting(({ call }) => call("pay", { amount: 1 }).then(door.pass), {
      outer: { resumable: true },
    });
    const { turn } = await chat.send("go");
    await door.reached;
    await chat.state();
    chat.restart();
    expect((await chat.result(turn)).content).toMatch(/outcome unknown.*\n.*\n- pay {"amount":1}: done/);
    expect(run).toHaveBeenCalledOnce();
  });
});

test("a call whose tool a deploy has removed can be denied, and the other answers then run", async () => {
  const guarded = (name) => tool({ name, description: name, needsApproval: true, handler: () => `${name} ran` });
  const both = tool({
    name: "both",
    description: "Calls two tools",
    idempotent: true,
    handler: (_, context) => Promise.all(["kept", "gone"].map((name) => context.call(name).catch(({ code }) => code))),
  });
  let tools = [both, guarded("kept"), guarded("gone")];
  const model = scriptedModel([{ toolCalls: [{ name: "both" }] }, "Done."]);
  const chat = testConversation(() => new Agent({ model, tools }));
  const [kept, gone] = (await chat.userMessage("Go")).pendingCalls;
  tools = tools.slice(0, 2);
  chat.restart();

  await expect(chat.answer(gone.id, { approved: true })).rejects.toMatchObject({ code: "conflict" });
  await expect(chat.as({ id: "other" }).answer(gone.id, { approved: false })).rejects.toMatchObject({
    code: "conflict",
  });
  await chat.answerAll({ [kept.id]: { approved: true }, [gone.id]: { approved: false } });
  expect(JSON.parse(model.requests[1].messages.at(-1).content)).toEqual(["kept ran", "invalid_call"]);
});
