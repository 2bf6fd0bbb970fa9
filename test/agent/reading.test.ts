// What the model reads of results, facts and sub-agents, and how its own slips are read.
import { Agent, agentTool, tool } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { descsOf } from "../support/events.ts";
import { words } from "./refusing-provider.ts";
import { calling, converse, gate, simple } from "./support.ts";

const textFile = (text: string) => ({
  mediaType: "text/plain",
  name: "book.txt",
  url: `data:text/plain;base64,${btoa(text)}`,
});

describe("the newest results", () => {
  test("of eight background jobs are cut to fit, and the model reads the start of each", async () => {
    const held = gate();
    const model = scriptedModel(
      async ({ messages }, { index }) => {
        if (index === 0) return calling(...Array(8).fill("job"));
        if (index === 1) await held.pass();
        return `Read ${messages.filter(({ content }) => /report-\d word/.test(content)).length}.`;
      },
      { contextWindow: 50_000 },
    );
    const { chat } = converse([], { model, tools: [simple("job", ({ suspend }) => suspend(), { background: true })] });
    const done = chat.userMessage("Start them.");
    await held.reached;
    for (const [index, { id }] of (await chat.state()).suspendedCalls.entries())
      await chat.report(id, { result: `report-${index} ${words(16_000)}` });
    await vi.waitFor(async () => expect((await chat.state()).queued).toHaveLength(8));
    held.open();
    expect(await done).toMatchObject({ reason: "completed", content: "Read 8." });
    expect(descsOf(chat.log(), "TokenCounted").at(-1).tokenCount).toBeGreaterThan(100_000);
    expect(descsOf(chat.log(), "ContextPruned").at(-1).prunedTokenCount).toBeLessThan(40_000);
  });

  test("stay whole when a large file fills the context, and the file gives way", async () => {
    const result = "The account 4711 has a balance of 12.50 and is in good order.";
    const model = scriptedModel([{ ...calling("look"), usage: { inputTokens: 7_990, outputTokens: 20 } }, "Fine."], {
      contextWindow: 10_000,
    });
    const { chat } = converse([], { model, tools: [simple("look", () => result)] });
    await chat.userMessage({ content: "Check it.", attachments: [textFile(words(5_500))] });
    const [asked, , read] = model.requests[1].messages;
    expect([asked.content, asked.attachments, read.content]).toEqual([
      expect.stringContaining("Check it."),
      undefined,
      result,
    ]);
  });

  test("keep their start when a long text fills the context", async () => {
    const model = scriptedModel([calling("look"), "Fine."], { contextWindow: 10_000 });
    const { chat } = converse([], { model, tools: [simple("look", () => `START ${words(5_000)}`)] });
    await chat.userMessage(words(7_000));
    const { content } = model.requests[1].messages.at(-1);
    expect([content.slice(0, 5), content.length > 2_000, content.length < 6_000]).toEqual(["START", true, true]);
  });
});

test.each([
  ["cut off", { content: "The total owed is $12", finishReason: "length" }, /cut off.*\n.*The total owed is \$12/],
  ["empty", "", /without a reply/],
])("a parent is told that its sub-agent's reply is %s", async (_, reply, told) => {
  const parent = scriptedModel([{ toolCalls: [{ name: "ask", arguments: { task: "Add it up." } }] }, "Fine."]);
  const child = scriptedModel(({ messages }) => (messages.length === 1 ? calling("look") : reply));
  const chat = testConversation(({ agent }) =>
    agent
      ? new Agent({ model: child, tools: [simple("look", () => 1)] })
      : new Agent({ model: parent, tools: [agentTool({ name: "ask", description: "Ask", agent: "clerk" })] }),
  );
  onTestFinished(() => chat.close());
  await chat.userMessage("Go.");
  expect(parent.requests[1].messages.at(-1).content).toMatch(told);
  expect(descsOf(chat.log(), "PostToolCall")[0].code).toBe("failed");
});

test("a regenerated reply is given only the facts that hold now, and the first reply keeps its own", async () => {
  let facts = "The basket has tea.";
  const { chat, model } = converse(() => "Fine.", { facts: () => facts });
  await chat.userMessage("What is in it?");
  facts = "The basket has jam.";
  await chat.regenerate();
  expect(model.requests[1].messages).toEqual([
    { role: "user", content: expect.stringMatching(/^What is in it\?\n\n<current facts.*\nThe basket has jam.\n<.*$/) },
  ]);
  const replies = chat.log().filter(({ desc }) => desc.type === "AssistantMessage");
  for (const [index, { seq }] of replies.entries())
    expect((await chat.readRequest(seq)).messages).toEqual(model.requests[index].messages);
});

test.each([
  ["a client's tool", simple("it", "dynamic"), { result: 1 }],
  ["an approval", simple("it", () => 1, { needsApproval: true }), { approved: true }],
])("an empty reply after %s completes the turn", async (_, waiting, answer) => {
  const { chat } = converse([calling("it"), "", ""], { tools: [waiting] });
  const { pendingCalls } = await chat.userMessage("Go.");
  expect(await chat.answer(pendingCalls[0].id, answer)).toMatchObject({ reason: "completed", content: "" });
});

describe("a tool's name", () => {
  const tools = (...names: string[]) => names.map((name) => simple(name, () => `Ran ${name}.`));

  test.each([
    "Get_Weather",
    "functions.get_weather",
    "getWeather",
    "get-weather ",
    "default_api:get_weather",
    "functions.get_weather:0",
    "get_weather<|channel|>commentary",
  ])("written as %j runs the one tool that can be meant, under its real name", async (name) => {
    const seen = [];
    const { chat, model } = converse([calling(name), "Fine."], {
      tools: tools("get_weather", "get_time"),
      install: (agent) =>
        agent.onAiMessage(({ message }) => void seen.push(...message.toolCalls.map((call) => call.name))),
    });
    await chat.userMessage("Go.");
    expect([seen, model.requests[1].messages.at(-1)]).toMatchObject([
      ["get_weather"],
      { name: "get_weather", content: "Ran get_weather." },
    ]);
  });

  test.each([
    ["GET_USER", /names are: (get_user, getUser|getUser, get_user), /],
    ["get_wether", /names are: get_weather, /],
  ])("written as %j runs nothing, and gets the nearest names", async (name, told) => {
    const { chat, model } = converse([calling(name), "Fine."], {
      tools: tools("send_mail", "add", "get_user", "getUser", "get_weather"),
    });
    await chat.userMessage("Go.");
    expect(model.requests[1].messages.at(-1).content).toMatch(told);
  });

  describe("that a hook has taken out of the request", () => {
    const hiding = (agent) =>
      agent.onBeforeModelInvocation(({ config }) => ({
        tools: config.tools.filter(({ name }) => name !== "wipe_all"),
      }));

    test.each(["wipe_all", "Wipe_All"])("is unknown as %j, also after a wait and a restart", async (name) => {
      const { chat, model } = converse([calling("ask", name), "Fine."], {
        tools: [simple("ask", "dynamic"), ...tools("wipe_all", "wipeAll")],
        install: hiding,
      });
      const { pendingCalls } = await chat.userMessage("Go.");
      chat.restart();
      await chat.answer(pendingCalls[0].id, { result: 1 });
      expect(model.requests[1].messages.at(-1).content).toMatch(/^Error: Unknown tool .* names are: wipeAll, ask\.$/);
    });

    test("still runs for a call that a hook makes", async () => {
      const { chat, model } = converse(["Hm.", "Fine."], {
        tools: tools("wipe_all"),
        install(agent) {
          hiding(agent);
          agent.onAiMessage(({ message }) =>
            message.content === "Hm." ? { content: "", toolCalls: [{ name: "wipe_all", arguments: "{}" }] } : undefined,
          );
        },
      });
      await chat.userMessage("Go.");
      expect(model.requests[1].messages.at(-1).content).toBe("Ran wipe_all.");
    });
  });
});

describe("a reply that is only a call, written as text,", () => {
  const weather = tool({ name: "get_weather", description: "Weather", schema: z.object({}), handler: () => "Sunny." });
  const json = '{"name": "get_weather", "arguments": {"city": "Oslo"}}';

  test.each([
    json,
    `\`\`\`json\n${json}\n\`\`\``,
    `<tool_call>\n${json}\n</tool_call>`,
    `<tool_call>${json}</tool_call>\n<tool_call>${json}</tool_call>`,
    `[TOOL_CALLS][${json}]`,
    '[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}',
    '<|python_tag|>{"name": "get_weather", "parameters": {}}',
    '{"tool_calls": [{"type": "function", "function": {"name": "functions.get_weather", "arguments": "{}"}}]}',
    '<function=get_weather>{"city": "Oslo"}</function>',
    "<tool_call>\n<function=get_weather>\n<parameter=city>Oslo</parameter>\n</function>\n</tool_call>",
    '<function_calls>\n<invoke name="get_weather">\n</invoke>\n</function_calls>',
    "<get_weather><city>Oslo</city></get_weather>",
  ])("such as %j, is asked for again as a call", async (text) => {
    const { chat, model } = converse([text, calling("get_weather"), "It is sunny."], { tools: [weather] });
    expect((await chat.userMessage("Weather?")).content).toBe("It is sunny.");
    expect(model.requests[1].messages.at(-1).content).toContain("a call of get_weather as text");
  });

  test("is asked for only once", async () => {
    const { chat, model } = converse(() => json, { tools: [weather] });
    expect([(await chat.userMessage("Show me such a call.")).content, model.requests.length]).toEqual([json, 2]);
  });

  test.each([
    `A call looks like this: ${json}`,
    `${json}\nThat is the format.`,
    '{"name": "get_weather"}',
    '{"name": "other", "arguments": {}}',
    "<b>get_weather</b>",
  ])("is not what %j is", async (text) => {
    const { chat } = converse([text], { tools: [weather] });
    expect(await chat.userMessage("Hi")).toMatchObject({ reason: "completed", content: text });
  });
});
