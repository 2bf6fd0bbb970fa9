// A script can do and see only what the model could.
import { store, tokenBudget } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { approvals, readTool, setUp } from "./support.ts";

const codeOf = (call: string) => `return ${call}.catch((error) => error.code)`;

test("hooks refuse a script's call, change its arguments and its result, and ask for approval", async () => {
  const configure = (agent) => {
    agent.onBeforeToolCall(({ toolCall, params }) => {
      if (toolCall.name === "note") return params.id === 1 ? { error: "Not today." } : { needsApproval: true };
      return toolCall.name === "get" ? { params: { id: 5 } } : undefined;
    });
    agent.onToolCall(({ toolCall, result }) => (toolCall.name === "get" ? { result: { id: result.id } } : undefined));
  };
  const { run, chat, ran } = setUp({ configure });
  expect(await run("return [await tools.get({ id: 1 }), await tools.note({ id: 1 }).catch(String)]")).toBe(
    '[{"id":5},"Error: Not today."]',
  );
  expect((await chat.userMessage("await tools.note({ id: 2 })")).pendingCalls).toMatchObject([{ name: "note" }]);
  expect(ran).toEqual(["get 5"]);
});

test("canAnswer decides who approves a script's call", async () => {
  const { chat, ran } = setUp({ refund: { canAnswer: (user) => user.id === "staff" } });
  const { pendingCalls } = await chat.userMessage("await tools.refund({ id: 1 })");
  await expect(chat.answerAll(approvals(pendingCalls))).rejects.toMatchObject({ status: 403 });
  expect(ran).toEqual([]);
  await chat.as({ id: "staff" }).answerAll(approvals(pendingCalls));
  expect(ran).toEqual(["refund 1"]);
});

test("a script has only its user's tools, and none that a hook took out of the request", async () => {
  const tools = ({ user }) => [
    readTool("hidden", () => 1),
    ...(user.id === "boss" ? [readTool("salaries", () => 2)] : []),
  ];
  const configure = (agent) =>
    agent.onBeforeModelInvocation(({ config }) => {
      config.tools = config.tools.filter(({ name }) => name !== "hidden");
    });
  const { run, chat } = setUp({ agent: { tools }, configure });
  expect(await run("return Object.keys(tools)")).toBe("[]");
  for (const name of ["salaries", "hidden"]) expect(await run(codeOf(`tools.${name}()`))).toBe("invalid_call");
  expect((await chat.as({ id: "boss" }).userMessage("return tools.salaries()")).content).toBe("2");
});

test("a script cannot run a script", async () => {
  expect(await setUp().run(codeOf("tools.run_script({ code: 'return 1' })"))).toBe("invalid_call");
});

test("a cancel stops a script that computes, and the tool that a script waits for", async () => {
  const signals = [];
  const tools = [readTool("never", (_, { signal }) => new Promise(() => signals.push(signal)))];
  const { chat, ran, run } = setUp({ tools, options: { limits: { fuel: 1e12 } } });
  for (const [count, rest] of [
    [1, "for (;;);"],
    [2, "await never;"],
  ]) {
    const { turn } = await chat.send(
      `const never = tools.never(); await tools.get({ id: 0 }); ${rest} await tools.note({ id: 1 });`,
    );
    await vi.waitFor(() => expect([signals.length, ran.length]).toEqual([count, count]), { timeout: 10_000 });
    await chat.cancel();
    expect((await chat.result(turn)).reason).toBe("cancelled");
  }
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
  expect(await run("return 1")).toBe("1");
  expect(ran).toEqual(["get 0", "get 0"]);
});

test("the token budget stops a script whose calls ask a model", async () => {
  const costly = scriptedModel(() => ({ content: "Yes", usage: { inputTokens: 4_000, outputTokens: 0 } }));
  const ask = readTool(
    "ask",
    async (_, context) => (await context.complete(costly, { messages: [{ role: "user", content: "?" }] })).content,
  );
  const { chat } = setUp({ tools: [ask], configure: (agent) => agent.use(tokenBudget({ maxTokens: 10_000 })) });
  const { reason } = await chat.userMessage("for (let n = 0; n < 20; n++) await tools.ask().catch(() => {});");
  expect([reason, costly.requests.length]).toEqual(["stopped", 3]);
});

test("what render hides from the model is hidden from a script, unless the agent says otherwise", async () => {
  const result = () => ({ name: "Ada", card: "4111" });
  const tools = [
    readTool("words", result, { render: ({ name }) => `It is ${name}.` }),
    readTool("json", result, { render: ({ name }) => JSON.stringify({ name }) }),
    readTool("silent", result, { render: () => "" }),
  ];
  for (const ignoreRender of [false, true]) {
    const { run, lastCallId } = setUp({ tools, options: { ignoreRender } });
    const expected = ignoreRender ? Array(3).fill(result()) : ["It is Ada.", { name: "Ada" }, ""];
    expect(JSON.parse(await run("return Promise.all([tools.words(), tools.json(), tools.silent()])"))).toEqual(
      expected,
    );
    for (const [index, { name }] of tools.entries()) {
      await run(`!${name}`);
      expect(JSON.parse(await run(`return [await results.get("${lastCallId()}")]`))).toEqual([expected[index]]);
    }
  }
});

test("a script cannot read the calls or files inside another tool, or a file that a tool made only for the user", async () => {
  const inner = readTool("inner", async (_, context) => {
    innerId = context.toolCallId;
    return "secret";
  });
  let innerId: string;
  const outer = readTool("outer", async (_, context) => {
    await context.call(inner);
    await context.attach({ name: "payslip.txt", mediaType: "text/plain", data: "secret", forModel: false });
    return "done";
  });
  const { run } = setUp({ tools: [outer] });
  await run("!outer");
  for (const read of [`results.get("${innerId}")`, `files.text("${innerId}")`, 'files.text("payslip.txt")'])
    expect(await run(codeOf(read))).toBe("not_found");
  expect(await run("await tools.outer(); return files.list()")).toBe("[]");
  expect(await run("return files.list()")).toBe("[]");
});

test("a script reaches no other conversation, no store, no upload that was not sent, and no network", async () => {
  const vault = store({ name: "vault", initial: "secret" });
  const [ours, theirs] = [setUp({ agent: { stores: [vault] } }), setUp()];
  const file = await theirs.upload("theirs.txt", "secret");
  await theirs.run("return 'secret'", [file]);
  const unsent = await ours.upload("unsent.txt", "secret");
  for (const name of [theirs.lastCallId(), file.url, "theirs.txt", unsent.url, "unsent.txt", "vault"])
    for (const read of ["results.get", "files.text"])
      expect(await ours.run(codeOf(`${read}("${name}")`))).toBe("not_found");
  expect(await ours.run("return Object.keys(globalThis).sort()")).toBe('["console","files","results","tools"]');
  expect(await ours.run("await fetch('/')")).toMatch(/no network/);
});

test("a hook can make a person approve the script itself, before its calls", async () => {
  const configure = (agent) =>
    agent.onBeforeToolCall(({ toolCall }) => ({ needsApproval: toolCall.name === "run_script" }));
  const { chat, ran } = setUp({ configure });
  const asked = [];
  let result = await chat.userMessage("await tools.note({ id: 1 }); return tools.refund({ id: 2 })");
  for (; result.reason === "waiting"; result = await chat.answerAll(approvals(result.pendingCalls)))
    asked.push([result.pendingCalls.map(({ name }) => name), [...ran]]);
  expect(asked).toEqual([
    [["run_script"], []],
    [["refund"], ["note 1"]],
  ]);
  expect(result.content).toBe('{"refunded":2}');
});

test("a redacted text is gone from previews, and from what later scripts read", async () => {
  const table = `key,note\n${"hunter2secret,some words here\n".repeat(1_000)}`;
  const { chat, run, upload, model, lastCallId } = setUp({ tools: [readTool("table", () => table)] });
  await run("!table", [await upload("keys.csv", table)]);
  const id = lastCallId();
  await chat.redact({ text: "hunter2secret" });
  await chat.advanceTime();
  const code = `const texts = [await results.get("${id}"), await files.text("keys.csv").catch(() => "")];
    return [texts[0].length > 0, texts.some((text) => text.includes("hunter2"))]`;
  expect(await run(code)).toBe("[true,false]");
  const { messages } = model.requests.at(-1);
  const files = messages.flatMap(({ attachments = [] }) => attachments);
  const texts = await Promise.all(files.map(async (file) => (await chat.readFile(file)).text()));
  expect(texts).toEqual(["[redacted]"]);
  expect(JSON.stringify(messages)).not.toContain("hunter2secret");
});
