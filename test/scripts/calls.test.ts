import { QuickJS } from "quickjs-wasi";
import { Agent, agentTool, ToolError, tool } from "turnlog";
import { scripts } from "turnlog/scripts";
import { toolSearch } from "turnlog/search";
import { skills } from "turnlog/skills";
import { testConversation } from "turnlog/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import { DESCRIPTION } from "../../src/scripts/description.ts";
import { approvals, readTool, scriptRunner, setUp, shopTools } from "./support.ts";

const TEN = "Array.from({ length: 10 }, (_, id) => id)";

test("the result is what the script returns, with its logs if it has any", async () => {
  const { run } = setUp();
  expect(await run("return (await tools.get({ id: 2 })).late")).toBe("true");
  expect(await run("return 'a \"b\"'")).toBe('a "b"');
  expect(await run("console.log('a', { b: 1 }); return [1]")).toBe('{"returned":[1],"logs":["a {\\"b\\":1}"]}');
  expect(await run("console.log(1);\n0;")).toBe('{"logs":["1"]}');
  expect(await run("const a = 1;")).toMatch(/returned and logged nothing/);
  expect(await run("```js\nasync () => { return 7 }\n```")).toBe("7");
});

test("the example in the tool's description runs, with one round of approvals", async () => {
  const tools = [
    readTool("list_orders", () => [{ id: 1 }, { id: 2 }, { id: 4 }]),
    readTool("get_order", ({ id }) => ({ id, late: id % 2 === 0 })),
  ];
  const { chat, model } = setUp({ tools });
  const { pendingCalls } = await chat.userMessage(DESCRIPTION.split("Example:")[1].trim());
  const { content } = await chat.answerAll({ ...approvals(pendingCalls), [pendingCalls[1].id]: { approved: false } });
  expect(content).toBe('{"late":2,"notRefunded":[4]}');
  expect(model.requests).toHaveLength(2);
});

test("ten approvals come as one round, and a restart between changes neither the clock nor Math.random", async () => {
  const { chat, ran } = setUp();
  const { pendingCalls } = await chat.userMessage(`const stamp = { at: new Date(), random: Math.random() };
    await Promise.all(${TEN}.map((id) => tools.refund({ id, stamp }))); return stamp;`);
  expect(pendingCalls).toHaveLength(10);
  await chat.advanceTime(60_000);
  chat.restart();
  const { content } = await chat.answerAll(approvals(pendingCalls));
  expect(JSON.parse(content)).toEqual(JSON.parse(pendingCalls[0].arguments).stamp);
  expect(ran).toEqual(Array.from({ length: 10 }, (_, id) => `refund ${id}`));
  expect((await chat.userMessage("return Math.random()")).content).not.toBe(`${JSON.parse(content).random}`);
});

test("parallel chains of reads keep their order when the script runs again after an approval", async () => {
  const wait = vi.fn(({ ms }) => new Promise((resolve) => setTimeout(resolve, ms, ms)));
  const { chat } = setUp({ tools: [readTool("wait", wait)] });
  const { pendingCalls } = await chat.userMessage(`const seen = [];
    await Promise.all([[30, 1], [1, 10, 2], [15, 3]].map(async (chain) => { for (const ms of chain) seen.push(await tools.wait({ ms })); }));
    await tools.refund({ id: 1, seen }); return seen;`);
  const { content } = await chat.answerAll(approvals(pendingCalls));
  expect(JSON.parse(content)).toEqual(JSON.parse(pendingCalls[0].arguments).seen);
  expect(wait).toHaveBeenCalledTimes(7);
});

test("a call that waits for approval does not stop a script that still computes", async () => {
  const { chat } = setUp();
  const { pendingCalls } = await chat.userMessage(`const first = tools.refund({ id: 1 }); await tools.get({ id: 1 });
    for (let n = 0; n < 5e5; n++); await Promise.all([first, tools.refund({ id: 2 })]);`);
  expect(pendingCalls).toHaveLength(2);
});

test("a denial, a failure and wrong arguments can be caught, each with its code", async () => {
  const tools = [
    readTool("refuses", () => Promise.reject(new ToolError("No such order."))),
    readTool("breaks", () => Promise.reject(new Error("password=1"))),
  ];
  const { chat } = setUp({ tools });
  const { pendingCalls } =
    await chat.userMessage(`return Promise.all([tools.refund({}), tools.refuses(), tools.breaks(),
    tools.get({ id: "x" }), tools.gett()].map((call) => call.catch((error) => error.code + ": " + error.message)))`);
  const { content } = await chat.answer(pendingCalls[0].id, { approved: false, comment: "Too old" });
  expect(JSON.parse(content)).toEqual([
    "denied: The call was denied: Too old",
    "failed: No such order.",
    "failed: Tool failed",
    expect.stringMatching(/^invalid_call: The arguments for "get"/),
    expect.stringMatching(/^invalid_call: .*nearest names are: get,/),
  ]);
});

test("the loser of a race does not fail the script, and the model is told of a call that was left", async () => {
  const { run, ran } = setUp({ tools: [readTool("never", () => new Promise(() => {}))] });
  expect(await run("return (await Promise.race([tools.never(), tools.get({ id: 1 })])).id")).toBe("1");
  const content = await run("await Promise.race([tools.refund({ id: 1 }), tools.get({ id: 2 })]); return 'done'");
  expect(content).toMatch(/done.*refund/s);
  expect(ran).toEqual(["get 1", "get 2"]);
});

test("calls with side effects that the script did not await still happen", async () => {
  const { run, ran } = setUp();
  expect(await run("void [1, 2, 3].forEach(async (id) => { await tools.note({ id }); }); return 'sent'")).toContain(
    "sent",
  );
  expect(ran).toEqual(["note 1", "note 2", "note 3"]);
});

test("the model is warned of work that never ran because an await was missing", async () => {
  const { run, ran } = setUp();
  const code = "const ids = [1, 2]; ids.forEach(async (id) => tools.note(await tools.get({ id }))); return 'done'";
  expect(JSON.parse(await run(code)).unfinished).toContain("2 of get");
  expect(JSON.parse(await run("return tools.get({ id: 1 }).late")).unfinished).toContain("1 of get");
  expect(ran).toEqual([]);
});

test.each([
  ["removes the tools", () => []],
  ["swaps which tool has render", (shown, hidden) => [readTool("a", ...hidden), readTool("b", ...shown)]],
])("a script that waits keeps its results through a deploy that %s", async (_, deploy) => {
  const [shown, hidden] = [[() => ({ pin: 1 })], [() => ({ pin: 2 }), { render: () => "" }]];
  const tools = [readTool("a", ...shown), readTool("b", ...hidden)];
  const { chat } = setUp({ tools });
  const { pendingCalls } = await chat.userMessage("return [await tools.a(), await tools.b(), await tools.refund()]");
  tools.splice(0, 2, ...deploy(shown, hidden));
  chat.restart();
  expect((await chat.answerAll(approvals(pendingCalls))).content).toBe('[{"pin":1},"",{}]');
});

test("a name that is no identifier, a dynamic tool and a job can be called", async () => {
  const tools = [
    readTool("2-step", () => 2),
    tool({ name: "pick", description: "", handler: "dynamic" }),
    tool({
      name: "job",
      description: "",
      handler: (_, context) => {
        job = context.toolCallId;
        return context.suspend();
      },
    }),
  ];
  let job: string;
  const { chat } = setUp({ tools });
  const { pendingCalls } = await chat.userMessage(
    "return [await tools['2-step'](), await tools.pick(), await tools.job()]",
  );
  const answered = chat.answer(pendingCalls[0].id, { result: "red" });
  await vi.waitFor(() => expect(job).toBeDefined());
  await chat.report(job, { result: { done: true } });
  expect((await answered).content).toBe('[2,"red",{"done":true}]');
});

test("deferred tools and a skill's files can be reached", async () => {
  const library = skills({
    "rates/SKILL.md": "---\ndescription: Rates\n---\nSee vat.json.",
    "rates/vat.json": '{"nl":21}',
  });
  const tools = [readTool("rare", () => 2, { deferred: true })];
  const { run } = setUp({ tools, configure: (agent) => agent.use(toolSearch()).use(library) });
  const code = `const vat = JSON.parse(await tools.load_skill({ name: "rates", file: "vat.json" }));
    return [vat.nl * (await tools.rare()), (await tools.find_tools({ query: "rare" })).tools[0].name, "call_tool" in tools];`;
  expect(await run(code)).toBe('[42,"rare",false]');
});

test("an error gives the line, the logs and the calls with side effects that had run", async () => {
  const { run } = setUp();
  const content = await run("await tools.get({ id: 1 }); await tools.note({ id: 7 });\nconsole.log('half');\nnull.x;");
  expect(content).toMatch(/line 3.*TypeError.*half.*note.*"id":7/s);
  expect(content).not.toContain("get");
  expect(await run("const a = 1;\nconst b = ;")).toMatch(/line 2.*SyntaxError/);
});

test.each([
  ["an endless loop", "for (;;);", "(fuel)"],
  ["a slow built-in", '"a".repeat(400000).indexOf("a".repeat(200000) + "b");', "(fuel)"],
  ["a memory bomb", "new ArrayBuffer(1e9);", "64 MB (memoryBytes)"],
  ["deep recursion", "const f = (n) => f(n + 1) + 1; f(0);", "stack"],
  ["a promise that never settles", "await new Promise(() => {});", "nothing will settle"],
  ["a flood of calls", "for (;;) await tools.get({ id: 1 });", "20 tool calls (toolCalls)"],
  ["a flood of logs", "for (;;) console.log('a'.repeat(99));", "(logChars)"],
])("%s fails one call, which names the limit and the side effects", async (_, code, named) => {
  const { run } = setUp({ options: { limits: { fuel: 500, toolCalls: 20 } } });
  const content = await run(`await tools.note({ id: 7 });\n${code}`);
  expect(content).toContain(named);
  expect(content).toMatch(/note.*"id":7/);
  expect(content.length).toBeLessThan(5_000);
  expect(await run("return 1")).toBe("1");
});

test("a script that passes its time fails, and names the side effects", async () => {
  const tools = [readTool("never", () => new Promise(() => {}))];
  const { run } = setUp({ tools, options: { timeout: 500 } });
  expect(await run("await tools.note({ id: 7 }); await tools.never();")).toMatch(/timed out.*note.*"id":7/s);
});

test("a script that waits for a slow tool is dropped, and goes on later without repeating a call or a file", async () => {
  const slow = vi.fn(() => new Promise((resolve) => setTimeout(resolve, 150, "late")));
  const started = vi.spyOn(WebAssembly, "instantiate");
  const { chat, ran } = setUp({ tools: [readTool("slow", slow)], options: { limits: { idleMs: 0 } } });
  const { content, attachments } = await chat.userMessage(`console.log("once"); await files.write("a.txt", "a");
    const random = Math.random(); await tools.note({ id: random });
    return [await tools.slow(), await tools.note({ id: random })];`);
  expect(JSON.parse(content)).toEqual({ returned: ["late", "noted"], logs: ["once"] });
  expect([ran[0], slow.mock.calls.length, attachments.length]).toEqual([ran[1], 1, 1]);
  expect(ran).toHaveLength(2);
  expect(started.mock.calls.length).toBeGreaterThan(1);
});

test("scripts that wait for people or for slow tools leave the isolate's places to others", async () => {
  const never = vi.fn(() => new Promise(() => {}));
  const all = Array.from({ length: 7 }, () =>
    setUp({ tools: [readTool("never", never)], options: { limits: { idleMs: 1e9 } } }),
  );
  for (const { chat } of all.slice(0, 3))
    expect((await chat.userMessage("await tools.refund({})")).reason).toBe("waiting");
  for (const { chat } of all.slice(3, 6)) await chat.send("await tools.never()");
  await vi.waitFor(() => expect(never).toHaveBeenCalledTimes(3), { timeout: 15_000 });
  expect(await all[6].run("return 1")).toBe("1");
});

test("a script that waits for a person or a slow tool has no engine", async () => {
  const [created, disposed] = [vi.spyOn(QuickJS, "create"), vi.spyOn(QuickJS.prototype, "dispose")];
  const { chat } = setUp({
    tools: [readTool("never", () => new Promise(() => {}))],
    options: { limits: { idleMs: 50 } },
  });
  for (const [index, name] of ["refund", "never"].entries()) {
    await chat.send(`await tools.${name}()`);
    await vi.waitFor(
      () => expect([created.mock.calls.length, disposed.mock.calls.length]).toEqual([index + 1, index + 1]),
      { timeout: 10_000 },
    );
  }
});

test("a script starts sub-agents that run scripts of their own, and their approvals come as one round", async () => {
  const ran: string[] = [];
  const helper = agentTool({ name: "helper", description: "Runs a script", agent: "helper" });
  const chat = testConversation(({ agent }) =>
    new Agent({ model: scriptRunner(), tools: agent ? shopTools(ran) : [helper] }).use(scripts()),
  );
  onTestFinished(() => chat.close());
  const { pendingCalls } = await chat.userMessage(
    "return Promise.all([1, 2, 3].map((id) => tools.helper({ task: 'return (await tools.refund({ id: ' + id + ' })).refunded' })))",
  );
  expect(pendingCalls.map(({ name }) => name)).toEqual(["refund", "refund", "refund"]);
  expect((await chat.answerAll(approvals(pendingCalls))).content).toBe('["1","2","3"]');
  expect(ran).toHaveLength(3);
});

test("approvals that are given one at a time each run once", async () => {
  const { chat, ran } = setUp();
  const { pendingCalls } = await chat.userMessage("return Promise.all([1, 2, 3].map((id) => tools.refund({ id })))");
  const results = [];
  for (const { id } of pendingCalls.toReversed()) results.push(await chat.answer(id, { approved: true }));
  expect(results.map(({ pendingCalls }) => pendingCalls.length)).toEqual([2, 1, 0]);
  expect(ran).toEqual(["refund 3", "refund 2", "refund 1"]);
});

test("wrong options are refused", () => {
  expect(() => scripts({ inlineChars: Number.NaN })).toThrow("inlineChars");
  expect(() => scripts({ limits: { fuel: -1 } })).toThrow("fuel");
  expect(() => new Agent({ model: scriptRunner() }).use(scripts()).use(scripts())).toThrow("run_script");
});
