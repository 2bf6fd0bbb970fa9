import { dynamicTool, jsonSchema, tool } from "ai";
import { Agent } from "turnlog";
import { aiSdkModel, aiSdkTools } from "turnlog/ai-sdk";
import { scriptedModel, testConversation } from "turnlog/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import * as z3 from "zod/v3";
import { claudeSays, useServer } from "./server.ts";

const inputSchema = z.object({ n: z.number() });
const json = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };

/** A conversation whose model calls `it` with each of `inputs`, and then says "Done". */
function calling(it, inputs = [{ n: 1 }], { options, setUp } = {}) {
  const model = scriptedModel([{ toolCalls: inputs.map((input) => ({ name: "it", arguments: input })) }, "Done"]);
  const chat = testConversation(() => {
    const agent = new Agent({ model, tools: aiSdkTools({ it }, { it: options }) });
    setUp?.(agent);
    return agent;
  });
  onTestFinished(() => chat.close());
  return { chat, model, results: () => model.requests[1].messages.filter(({ role }) => role === "tool") };
}

const standard = {
  "~standard": {
    version: 1,
    vendor: "test",
    jsonSchema: { input: () => structuredClone(json) },
    validate: (value) => (typeof value.n === "number" ? { value } : { issues: [{ message: "No number" }] }),
  },
};

test.each([
  ["zod 4", inputSchema],
  ["zod 3", z3.object({ n: z3.number() })],
  ["JSON Schema", jsonSchema(json)],
  ["lazy", () => jsonSchema(json)],
  ["standard", standard],
])("a %s schema is shown to the model, and checked", async (_, schema) => {
  const { chat, model, results } = calling(tool({ inputSchema: schema, execute: ({ n }) => n + 1 }), [
    { n: 1 },
    { n: "x" },
  ]);
  await chat.userMessage("Hi");

  expect(model.requests[0].tools[0].parameters).toMatchObject(json);
  expect(results()).toMatchObject([{ content: "2" }, { content: expect.stringContaining("not valid") }]);
});

test("a missing schema, or a promise for one, is refused by the tool's name", () => {
  expect(() => aiSdkTools({ old: { parameters: inputSchema } })).toThrow('"old"');
  expect(() => aiSdkTools({ late: tool({ inputSchema: jsonSchema(Promise.resolve(json)) }) })).toThrow('"late"');
});

test("execute gets the transformed input, the call's id, the messages before the reply, and a context", async () => {
  const execute = vi.fn((_, { toolCallId, messages, context }) => ({ toolCallId, messages, user: context.user.id }));
  const { chat, results } = calling(
    dynamicTool({ inputSchema: z.object({ n: z.number().transform(String) }), execute }),
  );
  await chat.userMessage("Hi");

  const [{ toolCallId, content }] = results();
  const messages = [{ role: "user", content: [{ type: "text", text: "Hi" }] }];
  expect(execute.mock.calls[0][0]).toEqual({ n: "1" });
  expect(JSON.parse(content)).toEqual({ toolCallId, messages, user: "test-user" });
});

test("turnlog's options apply, and a time-out aborts the signal", async () => {
  const execute = vi.fn(() => new Promise(() => {}));
  const { chat, results } = calling(tool({ inputSchema, execute }), undefined, {
    options: { timeout: 5, context: "mine" },
  });
  await chat.userMessage("Hi");

  expect(results()[0].content).toContain("timed out");
  expect(execute.mock.calls[0][1]).toMatchObject({ context: "mine", abortSignal: { aborted: true } });
});

test("needsApproval is asked about each call, which runs once approved", async () => {
  const needsApproval = vi.fn(async ({ n }) => n > 1);
  const { chat, results } = calling(tool({ inputSchema, needsApproval, execute: ({ n }) => n }), [{ n: 1 }, { n: 2 }]);
  const { pendingCalls } = await chat.userMessage("Hi");
  chat.restart();
  await chat.answer(pendingCalls[0].id, { approved: true });

  expect(pendingCalls).toMatchObject([{ kind: "approval", id: needsApproval.mock.calls[1][1].toolCallId }]);
  expect(results()).toMatchObject([{ content: "1" }, { content: "2" }]);
});

test("what execute yields is progress, and the last is the result", async () => {
  async function* execute() {
    yield "working";
    yield "ready";
  }
  const [{ handler }] = aiSdkTools({ it: tool({ inputSchema, execute }) });
  const { chat, results } = calling(tool({ inputSchema, execute }));
  await chat.userMessage("Hi");

  expect(await Array.fromAsync(handler({ n: 1 }, {}))).toEqual(["working", "ready"]);
  expect(results()).toMatchObject([{ content: "ready" }]);
});

const toModelOutput = ({ output }) => ({ type: "text", value: `It is ${output}` });

test("a tool with no execute waits for its result", async () => {
  const { chat, results } = calling(tool({ inputSchema, toModelOutput }));
  const { pendingCalls } = await chat.userMessage("Hi");
  await chat.answer(pendingCalls[0].id, { result: "blue" });

  expect(results()).toMatchObject([{ content: "It is blue" }]);
});

test("the model never reads what toModelOutput made of a result that a hook has replaced", async () => {
  const it = tool({ inputSchema, execute: () => "secret", toModelOutput: async (given) => toModelOutput(given) });
  const setUp = (agent) => agent.onToolCall(() => ({ result: "hidden" }));
  const [plain, hooked] = [calling(it), calling(it, undefined, { setUp })];
  await Promise.all([plain.chat.userMessage("Hi"), hooked.chat.userMessage("Hi")]);

  expect([plain.results()[0].content, hooked.results()[0].content]).toEqual(["It is secret", "hidden"]);
});

test("the files of toModelOutput are attached", async () => {
  const value = [
    { type: "text", text: "A chart" },
    { type: "file", mediaType: "image/png", filename: "a.png", data: { type: "data", data: "AAEC" } },
    { type: "image-data", mediaType: "image/png", data: "AAEC" },
  ];
  const it = tool({ inputSchema, execute: () => 1, toModelOutput: () => ({ type: "content", value }) });
  const [{ handler, render }] = aiSdkTools({ it });
  const attach = vi.fn();
  await Array.fromAsync(handler({ n: 1 }, { attach }));

  const file = { mediaType: "image/png", data: new Uint8Array([0, 1, 2]) };
  expect(attach.mock.calls).toEqual([[{ ...file, name: "a.png" }], [file]]);
  expect(render(1, { n: 1 })).toBe("A chart");
});

test("strict mode, and a tool that the provider defines and we run, reach the provider", async () => {
  const { anthropic, requests } = await useServer(claudeSays("A"));
  const tools = aiSdkTools({
    it: tool({ inputSchema, strict: true }),
    bash: anthropic.tools.bash_20250124({ execute: () => "" }),
  });
  await new Agent({ model: aiSdkModel(anthropic("claude-sonnet-5-5"), { contextWindow: 100_000 }), tools }).userMessage(
    "Hi",
  );

  expect(requests[0].body.tools).toMatchObject([{ name: "it", strict: true }, { type: "bash_20250124" }]);
});
