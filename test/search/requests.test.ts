import { responsesModel } from "turnlog";
import { aiSdkModel } from "turnlog/ai-sdk";
import { toolSearch } from "turnlog/search";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, test } from "vitest";
import { add, addCall, converse, converseOverHttp } from "../agent/support.ts";
import { claude, claudeSays, gemini, responses, useServer } from "../ai-sdk/server.ts";
import { descsOf } from "../support/events.ts";
import { deferred, finding, many, running, searching, weather } from "./support.ts";

const oslo = { city: "Oslo" };

function expectOnlyGrowth(requests: { tools: unknown; messages: unknown[] }[]) {
  expect(requests.length).toBeGreaterThan(1);
  for (const [at, { tools, messages }] of requests.slice(1).entries()) {
    expect(tools).toEqual(requests[0].tools);
    expect(messages.slice(0, requests[at].messages.length)).toEqual(requests[at].messages);
  }
}

describe("the request", () => {
  test("has the direct tools, the two fixed ones, and the deferred names after the instructions", async () => {
    const { chat, model } = searching(["Hello."], {
      instructions: "Be kind.",
      tools: [weather, add, deferred("ping")],
    });
    await chat.userMessage("Hi");
    expect(model.requests[0].tools.map(({ name }) => name)).toEqual(["add", "find_tools", "call_tool"]);
    expect(model.requests[0].messages[0].content).toMatch(/^Be kind\.\n\n.*\nget_weather, ping$/);
  });

  test("only grows, through searches, calls, restarts and changes of the deferred tools, and can be read back", async () => {
    let tools = [add, weather];
    const script = [
      finding("forecast"),
      running("get_weather", oslo),
      addCall,
      "A.",
      running("ping"),
      "B.",
      "C.",
      "D.",
    ];
    const { chat, model } = searching(script, { tools: () => tools });
    await chat.userMessage("One");
    chat.restart();
    tools = [add, deferred("ping")];
    await chat.userMessage("Two");
    await chat.userMessage("Three");
    tools = [add, weather];
    await chat.userMessage("Four");
    expectOnlyGrowth(model.requests);
    expect(descsOf(chat.log(), "Diagnostics").map(({ content }) => content)).toEqual([
      expect.stringContaining("You also have: ping\nYou no longer have: get_weather"),
      expect.stringContaining("again as your instructions list them"),
    ]);
    const replies = chat.log().filter(({ desc }) => desc.type === "AssistantMessage");
    for (const [at, { seq }] of replies.entries()) {
      const { messages, tools } = model.requests[at];
      expect(await chat.readRequest(seq)).toEqual({ model: "scripted", messages, tools, exact: true, changed: null });
    }
  });

  test("tells of a change once, although the request is retried", async () => {
    let tools = [];
    const { chat, provider } = await converseOverHttp(
      ({ index }, reply) => {
        if (index === 1) return reply.fail(503);
        reply.text("Hello.");
        reply.finish();
      },
      { tools: () => tools, install: (agent) => agent.use(toolSearch()) },
    );
    await chat.userMessage("One");
    tools = [weather];
    await chat.userMessage("Two");
    const [, failed, retried] = provider.requests.map(({ body }) => body.messages);
    expect(failed.at(-1).content).toContain("You also have: get_weather");
    expect(retried).toEqual(failed);
  });

  test("has no names once the agent has dropped toolSearch", async () => {
    const options = { tools: [weather], install: (agent) => options.tools.length > 0 && agent.use(toolSearch()) };
    const { chat, model } = converse(["A.", "B."], options);
    await chat.userMessage("One");
    options.tools.pop();
    chat.restart();
    await chat.userMessage("Two");
    const { seq } = chat.log().findLast(({ desc }) => desc.type === "AssistantMessage");
    expect(JSON.stringify(model.requests[1])).not.toContain("get_weather");
    expect((await chat.readRequest(seq)).messages).toEqual(model.requests[1].messages);
  });

  test("shows names of every server up to the budget, counts them, and finds the others too", async () => {
    const options = { tools: many(5_000).sort((a, b) => a.name.localeCompare(b.name)), search: { maxNameTokens: 500 } };
    const { chat, model, found } = searching([finding("server9_action_999"), "Done."], options);
    await chat.userMessage("Hi");
    const [heading, names] = model.requests[0].messages[0].content.split("\n");
    expect(heading).toContain("only some");
    expect(names.length).toBeLessThan(500 * 4);
    expect(new Set(names.match(/server\d/g)).size).toBe(10);
    expect(names).not.toContain("server9_action_999");
    expect(found()).toEqual([["server9_action_999"]]);
    expect(descsOf(chat.log(), "TokenCounted")[0].fixedTokens).toBeGreaterThan(600);
  });

  test("gives the names at most a tenth of a small context, and none with a budget of 0", async () => {
    const small = await converseOverHttp(
      (_, reply) => {
        reply.text("Hello.");
        reply.finish();
      },
      { contextWindow: 4_000, tools: many(5_000), install: (agent) => agent.use(toolSearch()) },
    );
    expect((await small.chat.userMessage("Hi")).reason).toBe("completed");
    expect(small.provider.requests[0].body.messages[0].content.length).toBeLessThan(400 * 4);
    const { chat, model } = searching(["Hello."], { tools: [weather], search: { maxNameTokens: 0 } });
    await chat.userMessage("Hi");
    expect(model.requests[0].messages).toEqual([{ role: "user", content: "Hi" }]);
  });

  test("shortens the list when the conversation moves to a model with a small context", async () => {
    const [large, small] = [128_000, 4_000].map((contextWindow) => scriptedModel(() => "Hello.", { contextWindow }));
    const { chat } = searching([], { model: () => (large.requests.length > 0 ? small : large), tools: many(5_000) });
    for (const message of ["One", "Two", "Three"]) await chat.userMessage(message);
    expect(small.requests[0].messages).toHaveLength(4);
    expect(small.requests[0].messages[0].content.length).toBeLessThan(400 * 4);
    expectOnlyGrowth(small.requests);
  });

  test("leaves no definition in the log, and the names once", async () => {
    const { chat } = searching(["A.", "B."], { tools: () => many(500) });
    await chat.userMessage("One");
    chat.restart();
    await chat.userMessage("Two");
    const log = JSON.stringify(chat.log());
    expect(log).not.toContain("Does thing");
    expect(log.match(/server7_action_7\b/g)).toHaveLength(1);
  });

  test("declares and sends the arguments as a string for a provider that needs closed schemas", async () => {
    const search = { argumentsAs: "string" };
    const { chat, model } = searching([running("get_weather", oslo), "Done."], { tools: [weather], search });
    await chat.userMessage("Go");
    const { tools, messages } = model.requests[1];
    expect(tools[1].parameters).toMatchObject({
      properties: { arguments: { type: "string" } },
      required: ["name", "arguments"],
      additionalProperties: false,
    });
    expect(JSON.parse(messages[2].toolCalls[0].arguments).arguments).toBe('{"city":"Oslo"}');
  });

  test.each([{ maxResults: 0 }, { maxResults: 1.5 }, { maxNameTokens: -1 }, { argumentsAs: "text" }])(
    "refuses the option %j",
    (options) => expect(() => toolSearch(options)).toThrow(Object.keys(options)[0]),
  );
});

describe("a provider that signs its calls gets each call back as the model wrote it", () => {
  const calls = [
    ["call_tool", { name: "get_weather", arguments: oslo }],
    ["call_tool", { name: "get_weather", arguments: JSON.stringify(oslo) }],
    ["get_weather", oslo],
  ];
  const openAIReplies = [
    responses([
      { type: "reasoning", id: "rs_1", encrypted_content: "openai-signed", summary: [] },
      ...calls.map(([name, input], at) => ({
        type: "function_call",
        id: `fc_${at}`,
        call_id: `call_${at}`,
        name,
        arguments: JSON.stringify(input),
      })),
    ]),
    ...Array(2).fill(responses([{ type: "message", id: "msg_1", role: "assistant", text: "Sunny." }])),
  ];
  const openAI = {
    replies: openAIReplies,
    history: ({ input }) => input,
    callsIn: (input) =>
      input.filter(({ type }) => type === "function_call").map((call) => [call.name, JSON.parse(call.arguments)]),
  };
  const options = { contextWindow: 100_000 };
  const providers = {
    Claude: {
      model: (server) => aiSdkModel(server.anthropic("claude-sonnet-4-5"), options),
      replies: [
        claude([
          { type: "thinking", thinking: "Hm.", signature: "claude-signed" },
          ...calls.map(([name, input], at) => ({ type: "tool_use", id: `toolu_${at}`, name, input })),
        ]),
        ...Array(2).fill(claudeSays("Sunny.")),
      ],
      history: ({ messages }) => messages,
      callsIn: (messages) => messages[1].content.slice(1).map(({ name, input }) => [name, input]),
    },
    Gemini: {
      model: (server) => aiSdkModel(server.google("gemini-3-pro-preview"), options),
      replies: [
        gemini(calls.map(([name, args]) => ({ functionCall: { name, args }, thoughtSignature: "gemini-signed" }))),
        ...Array(2).fill(gemini([{ text: "Sunny." }])),
      ],
      history: ({ contents }) => contents,
      callsIn(contents) {
        expect(contents[2].parts.map(({ functionResponse }) => functionResponse.name)).toEqual(
          calls.map(([name]) => name),
        );
        return contents[1].parts.map(({ functionCall }) => [functionCall.name, functionCall.args]);
      },
    },
    Responses: { ...openAI, model: ({ baseURL }) => responsesModel({ ...options, model: "gpt-5.5", baseURL }) },
    "Responses through the AI SDK": { ...openAI, model: (server) => aiSdkModel(server.openai("gpt-5.5"), options) },
  };

  test("also if a hook has dropped an earlier call of the reply", async () => {
    const server = await useServer(...openAIReplies);
    const { chat } = searching([], {
      model: providers.Responses.model(server),
      tools: [weather],
      install: (agent) => agent.onAiMessage(({ message }) => void message.toolCalls.shift()),
    });
    await chat.userMessage("Go");
    expect(openAI.callsIn(server.requests[1].body.input)).toEqual(calls.slice(1));
  });

  test.each(Object.entries(providers))("%s", async (_, { model, replies, history, callsIn }) => {
    const server = await useServer(...replies);
    const { chat, results } = searching([], { model: model(server), tools: [weather] });
    await chat.userMessage("Go");
    chat.restart();
    await chat.userMessage("More");
    expect(results().map(({ result }) => result)).toEqual(Array(3).fill("Sunny in Oslo"));
    const withoutMarks = (key, value) => (key === "cache_control" ? undefined : value);
    const bodies = server.requests.map(({ body }) => JSON.parse(JSON.stringify(body, withoutMarks)));
    expectOnlyGrowth(bodies.map((body) => ({ tools: body.tools, messages: history(body) })));
    expect(callsIn(history(bodies[2]))).toEqual(calls);
    expect(JSON.stringify(bodies[2])).toContain("-signed");
    // In strict mode, an object with no fixed properties is refused. The Responses API is strict unless it is told not to be.
    if (bodies[0].input) expect(bodies[0].tools.map(({ strict }) => strict)).toEqual([false, false]);
  });
});
