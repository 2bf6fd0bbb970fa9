import * as fc from "fast-check";
import { Agent, agentTool, tool } from "turnlog";
import { toolSearch } from "turnlog/search";
import { replay, scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import * as z from "zod";
import { requestUnwrapped } from "../../src/search/unwrap.ts";
import { add, calling, converse, simple } from "../agent/support.ts";
import { descsOf } from "../support/events.ts";
import { deferred, finding, running, searching, weather } from "./support.ts";

const oslo = { city: "Oslo" };
const written = (text: string) => ({ toolCalls: [{ name: "call_tool", arguments: text }] });

describe("call_tool", () => {
  test("runs the tool that find_tools gave", async () => {
    const { chat, results } = searching([finding("forecast"), running("get_weather", oslo), "Sunny."], {
      tools: [add, weather, deferred("send_mail")],
    });
    expect(await chat.userMessage("Weather?")).toMatchObject({ reason: "completed", content: "Sunny." });
    expect(results().map(({ result }) => result)).toEqual([{ tools: [weather.spec] }, "Sunny in Oslo"]);
  });

  test.each([
    ["a JSON string", running("get_weather", JSON.stringify(oslo))],
    ["the arguments before the name", written('{ "arguments": {"city":"Oslo"},\n "name": "get_weather" }')],
    ["a name in another case", running("GetWeather", oslo)],
    ["a namespace", { toolCalls: [{ ...running("get_weather", oslo).toolCalls[0], name: "functions.call_tool" }] }],
    ["a direct call", { toolCalls: [{ name: "get_weather", arguments: oslo }] }],
  ])("takes %s", async (_, reply) => {
    const { chat, results } = searching([reply, "Done."], { tools: [weather] });
    await chat.userMessage("Weather?");
    expect(results()).toMatchObject([{ toolCall: { name: "get_weather" }, result: "Sunny in Oslo" }]);
  });

  test.each(['{"name":"ping"}', '{"name":"ping","arguments":null}', '{"name":"ping","arguments":""}'])(
    "runs a tool with no parameters for %s",
    async (text) => {
      const { chat, results } = searching([written(text), "Done."], { tools: [deferred("ping")] });
      await chat.userMessage("Go");
      expect(results()[0].result).toBe("ping ran");
    },
  );

  test.each([
    "",
    "{}",
    "[]",
    "ping",
    '{"name":7,"arguments":{}}',
    '{"name":"ping","host":"a"}',
    '{"name":"","arguments":{}}',
  ])("runs nothing for %j, and tells the model", async (text) => {
    const { chat, results } = searching([written(text), "Done."], { tools: [deferred("ping")] });
    expect((await chat.userMessage("Go")).reason).toBe("completed");
    expect(results()).toMatchObject([{ toolCall: { name: "call_tool" }, error: expect.any(String) }]);
  });

  test.each([
    '{"name":"ping","arguments":',
    '{"name":"ping","arguments":nul',
    '{"name":"ping","arguments":"',
    '{"name":"ping","arguments":{},"dryRun":true}',
    '{"dryRun":true,"name":"ping","arguments":{}}',
    '{"name":"ping","arguments":null,"dryRun":true}',
    '{"name":"ping","arguments":{},"arguments":{"dryRun":true}}',
    '{"name":"ping","name":"Ann"}',
  ])("does not run the tool with less than the model meant to give it: %s", async (text) => {
    const { chat, results } = searching([written(text), "Done."], { tools: [deferred("ping")] });
    expect((await chat.userMessage("Go")).reason).toBe("completed");
    expect(results()).toMatchObject([{ error: expect.any(String) }]);
  });

  test("gives the schema back for wrong arguments, and the nearest names for a wrong name", async () => {
    const script = [running("get_weather", { town: 1 }), running("get_wether"), "Done."];
    const { chat, results } = searching(script, { tools: [weather] });
    await chat.userMessage("Go");
    expect(results()[0].error).toContain(JSON.stringify(weather.spec.parameters));
    expect(results()[1].error).toContain("The nearest names are: get_weather");
  });

  test("does not round a number that is too large", async () => {
    const lookUp = deferred("look_up", "", { schema: z.object({ id: z.string() }), handler: ({ id }) => id });
    const reply = written('{"name":"look_up","arguments":{"id":12345678901234567891}}');
    const { chat, results } = searching([reply, "Done."], { tools: [lookUp] });
    await chat.userMessage("Go");
    expect(results()[0].result).toBe("12345678901234567891");
  });

  test("streams the real call, however the text is cut and whatever the arguments hold", async () => {
    const args = fc.dictionary(fc.string({ unit: "binary" }), fc.jsonValue({ maxDepth: 2, stringUnit: "binary" }));
    const property = fc.asyncProperty(
      args,
      fc.boolean(),
      fc.boolean(),
      fc.integer({ min: 1, max: 9 }),
      async (given, asText, isNameLast, size) => {
        const fields = [
          ["name", "real"],
          ["arguments", asText ? JSON.stringify(given) : given],
        ];
        const text = JSON.stringify(Object.fromEntries(isNameLast ? fields.reverse() : fields));
        const model = {
          name: "cutting",
          contextWindow: 1_000,
          async generate(_, sink) {
            for (let at = 0; at < text.length; at += size)
              await sink.delta({ kind: "toolCall", index: 0, name: "call_tool", content: text.slice(at, at + size) });
            return { finishReason: "tool_calls" };
          },
        };
        const deltas = [];
        const request = { messages: [], tools: [{ name: "call_tool", description: "", parameters: {} }], settings: {} };
        const sink = { signal: new AbortController().signal, usage() {}, delta: (delta) => void deltas.push(delta) };
        await requestUnwrapped(model, request, sink);
        expect(new Set(deltas.map(({ name }) => name))).toEqual(new Set(["real"]));
        expect(deltas.map(({ content }) => content).join("")).toBe(JSON.stringify(given));
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });

  test("is hidden from hooks, events and deltas, which see the real tool", async () => {
    const seen = [];
    const { chat, events } = searching([running("get_weather", oslo), "Done."], {
      tools: [weather],
      install(agent) {
        agent.onModelInvocation(({ delta }) => void (delta.kind === "toolCall" && seen.push(delta.name)));
        agent.onAiMessage(({ message }) => void seen.push(...message.toolCalls.map(({ name }) => name)));
        agent.onBeforeToolCall(({ toolCall, tool }) => void seen.push(toolCall.name, tool.name));
        agent.onAfterToolCall(({ toolCall }) => void seen.push(toolCall.name));
        agent.onAfterStep(({ newMessages }) => void seen.push(...newMessages.flatMap(({ name }) => name ?? [])));
      },
    });
    await chat.userMessage("Go");
    expect(seen).toEqual(Array(6).fill("get_weather"));
    expect(descsOf(events, "ToolCallDelta")).toMatchObject([{ name: "get_weather", content: '{"city":"Oslo"}' }]);
    expect(JSON.stringify([await chat.readEvents(), await chat.state()])).not.toContain("call_tool");
  });
});

describe("a deferred tool", () => {
  test("fails the turn with a clear error if the agent lacks toolSearch", async () => {
    const { chat, model } = converse(["Hello."], { tools: [weather] });
    const { error } = await chat.userMessage("Hi");
    expect(error).toMatchObject({
      code: "misconfigured",
      message: expect.stringMatching(/get_weather.*toolSearch\(\)/),
    });
    expect(model.requests).toEqual([]);
  });

  test.each([
    ["another deferred tool", [deferred("add"), deferred("add")], "add"],
    ["a direct tool", [add, deferred("add")], "add"],
    ["find_tools", [deferred("find_tools")], "find_tools"],
  ])("may not have the name of %s", async (_, tools, name) => {
    const { error } = await searching(["Hello."], { tools }).chat.userMessage("Hi");
    expect(error.message).toContain(`Two tools are named "${name}"`);
  });

  test("may be listed twice", async () => {
    const { chat, found } = searching([finding("forecast"), "Done."], { tools: [weather, weather] });
    await chat.userMessage("Hi");
    expect(found()).toEqual([["get_weather"]]);
  });

  test("waits for an approval across a restart, and takes edited parameters", async () => {
    const tools = [{ ...weather, needsApproval: true, editable: true }];
    const { chat, results } = searching([running("get_weather", oslo), "Done."], { tools });
    const { pendingCalls } = await chat.userMessage("Go");
    expect(pendingCalls).toMatchObject([{ name: "get_weather", kind: "approval" }]);
    chat.restart();
    await chat.answer(pendingCalls[0].id, { approved: true, params: { city: "Bergen" } });
    expect(results()[0].result).toBe("Sunny in Bergen");
  });

  test("can be a job, whose onCancel runs", async () => {
    const cancelled = [];
    const job = simple("render", (context) => context.suspend(), { deferred: true, onCancel: () => cancelled.push(1) });
    const { chat, results } = searching([running("render"), running("render"), "Done."], { tools: [job] });
    await chat.send("Go");
    await chat.advanceTime();
    chat.restart();
    await chat.report(descsOf(chat.log(), "ToolCallSuspended")[0].toolCallId, { result: "film.mp4" });
    await chat.advanceTime();
    await chat.cancel();
    await chat.advanceTime();
    expect(results()).toMatchObject([{ result: "film.mp4" }, { code: "cancelled" }]);
    expect(cancelled).toEqual([1]);
  });

  test("can be a sub-agent, which has deferred tools of its own", async () => {
    const research = agentTool({ name: "research", description: "Look into it", agent: "child", deferred: true });
    const parent = scriptedModel([running("research", { task: "Weather" }), ({ messages }) => messages.at(-1).content]);
    const child = scriptedModel([running("get_weather", oslo), ({ messages }) => messages.at(-1).content]);
    const chat = testConversation(({ agent }) =>
      new Agent(agent ? { model: child, tools: [weather] } : { model: parent, tools: [research] }).use(toolSearch()),
    );
    onTestFinished(() => chat.close());
    expect((await chat.userMessage("Go")).content).toBe("Sunny in Oslo");
  });

  test("can be forced with toolChoice", async () => {
    const { chat, model, results } = searching([{ toolCalls: [{ name: "get_weather", arguments: oslo }] }, "Done."], {
      tools: [weather],
      install: (agent) =>
        agent.onBeforeStep(({ step }) =>
          step === 1 ? { settings: { toolChoice: { name: "get_weather" } } } : undefined,
        ),
    });
    await chat.userMessage("Go");
    expect(model.requests.map(({ tools }) => tools.some(({ name }) => name === "get_weather"))).toEqual([true, false]);
    expect(results()[0].result).toBe("Sunny in Oslo");
  });

  test("is replayed without its handler, and a changed definition or list is a divergence", async () => {
    const script = [finding("forecast"), running("get_weather", oslo), "Sunny.", "Hello."];
    let tools = [weather];
    const { chat } = searching(script, { tools: () => tools });
    await chat.userMessage("Go");
    tools = [weather, deferred("ping")];
    await chat.userMessage({ content: "Hi", meta: { more: true } });
    const kinds = async (given, more = [deferred("ping")]) => {
      const tools = (context) => (context.turn.message?.meta?.more ? [given, ...more] : [given]);
      const { divergences } = await replay(chat.log(), (model) => new Agent({ model, tools }).use(toolSearch()));
      return divergences.map(({ kind }) => kind);
    };
    const options = { ...weather, schema: z.object({ city: z.string() }), handler: () => expect.unreachable() };
    expect(await kinds(tool(options))).toEqual([]);
    expect(await kinds(tool({ ...options, description: "A new forecast" }))).toEqual(["messages"]);
    expect(await kinds(weather, [])).toEqual(["messages"]);
    expect(await kinds(tool({ ...options, name: "weather" }))).toContain("instructions");
  });

  test("is sent as call_tool from a fork's and an import's history", async () => {
    const { chat, model } = searching([running("get_weather", oslo), "Sunny.", "Fork.", "Import."], {
      tools: [weather],
    });
    await chat.userMessage("Go");
    await chat.conversation((await chat.fork()).id).userMessage("More");
    expect(model.requests[2].messages.slice(0, 4)).toEqual(model.requests[1].messages);
    const imported = chat.conversation("imported");
    await imported.append([
      { role: "user", content: "Go" },
      { role: "assistant", toolCalls: [{ id: "a", name: "get_weather", arguments: oslo }] },
      { role: "tool", toolCallId: "a", content: "Sunny" },
    ]);
    await imported.userMessage("More");
    expect(model.requests[3].messages.slice(2, 4)).toMatchObject([
      { toolCalls: [{ name: "call_tool", arguments: '{"name":"get_weather","arguments":{"city":"Oslo"}}' }] },
      { name: "call_tool", content: "Sunny" },
    ]);
  });
});

describe("a tool that a user was not given", () => {
  const refund = deferred("refund_order", "Refund an order");
  const track = deferred("track_order", "Track an order");
  const attempts = [
    finding("order"),
    finding("refund_order"),
    running("refund_order"),
    calling("refund_order"),
    running("refund_ordr"),
  ];
  const byRole = {
    "a function as `tools`": { tools: ({ user }) => (user.id === "staff" ? [refund, track] : [track]) },
    "a hook": {
      tools: [refund, track],
      install: (agent) =>
        agent.onBeforeModelInvocation(({ config, context }) => {
          if (context.user.id !== "staff") config.tools = config.tools.filter(({ name }) => name !== "refund_order");
        }),
    },
  };

  test.each(Object.entries(byRole))("is not listed, found, suggested or run, with %s", async (_, options) => {
    const staff = searching([...attempts, "Done."], { ...options, conversation: { user: { id: "staff" } } });
    await staff.chat.userMessage("Go");
    expect(staff.found()).toEqual([expect.arrayContaining(["refund_order"]), ["refund_order"]]);
    expect(staff.results()[2].result).toBe("refund_order ran");

    const { chat, model, found, results } = searching([...attempts, "Done."], options);
    await chat.userMessage("Go");
    expect(JSON.stringify(model.requests[0])).not.toContain("refund");
    expect(found()).toEqual([["track_order"], ["track_order"]]);
    expect(
      results()
        .slice(2)
        .map(({ code }) => code),
    ).toEqual(Array(3).fill("invalid_call"));
    expect(results()[4].error).not.toContain("refund_order");
  });

  test.each(Object.entries(byRole))("is not listed after another user's turn, with %s", async (_, options) => {
    const { chat, model } = searching(["Hello.", "Hello."], options);
    await chat.as({ id: "staff", owner: "test-user" }).userMessage("Hi");
    await chat.userMessage("Hi");
    expect(model.requests.map((request) => JSON.stringify(request).includes("refund"))).toEqual([true, false]);
  });

  test("stays hidden from a search that runs after a wait, a redaction and a restart", async () => {
    const reply = { toolCalls: [{ name: "confirm" }, ...finding("order").toolCalls] };
    const tools = [refund, track, simple("confirm", "dynamic")];
    const { chat, found } = searching([reply, "Done."], { ...byRole["a hook"], tools });
    const { pendingCalls } = await chat.userMessage("Go");
    await chat.redact({ text: "refund" });
    chat.restart();
    await chat.answer(pendingCalls[0].id, { result: "yes" });
    expect(found()).toEqual([["track_order"]]);
  });

  test("is not suggested for a call whose tool a deploy has removed", async () => {
    const tools = [refund, simple("confirm", "dynamic"), track];
    const script = [calling("confirm", "track_order"), "Done."];
    const { chat, results } = searching(script, { ...byRole["a hook"], tools });
    const { pendingCalls } = await chat.userMessage("Go");
    tools.pop();
    chat.restart();
    await chat.answer(pendingCalls[0].id, { result: "yes" });
    expect(results()[1].error).toMatch(/^Unknown tool "track_order"/);
    expect(results()[1].error).not.toContain("refund");
  });

  test("stays hidden from a search that a hook makes in place of the model", async () => {
    const { chat, found } = searching(["Done."], {
      tools: [refund, track],
      install(agent) {
        byRole["a hook"].install(agent);
        agent.onBeforeModelInvocation(({ context }) => {
          const toolCalls = [{ name: "find_tools", arguments: '{"query":"order"}' }];
          return context.turn.step === 1 ? { injectMessage: { content: "", toolCalls } } : undefined;
        });
      },
    });
    await chat.userMessage("Go");
    expect(found()).toEqual([["track_order"]]);
  });

  test.each(["find_tools", "call_tool"])("includes every deferred tool once a hook takes out %s", async (taken) => {
    const { chat, model, results } = searching([calling("track_order"), running("track_order"), "Done."], {
      tools: [track],
      install: (agent) =>
        agent.onBeforeModelInvocation(({ config }) => {
          config.tools = config.tools.filter(({ name }) => name !== taken);
        }),
    });
    await chat.userMessage("Go");
    expect(JSON.stringify(model.requests[0])).not.toContain("track_order");
    expect(results().map(({ error }) => error)).toEqual([expect.any(String), expect.any(String)]);
    expect(descsOf(chat.log(), "AssistantMessage")[0].withheld).toEqual([taken, "track_order"]);
  });

  test("is recorded with a reply that has calls, also without toolSearch", async () => {
    const { chat } = converse([calling("ping"), "Done."], {
      tools: [add, simple("ping", () => 1)],
      install: (agent) => agent.onBeforeModelInvocation(({ config }) => void config.tools.shift()),
    });
    await chat.userMessage("Go");
    expect(descsOf(chat.log(), "AssistantMessage").map(({ withheld }) => withheld)).toEqual([["add"], undefined]);
  });

  test("is not served from the index or the catalog of another user's tools with the same names", async () => {
    for (const id of ["ann", "bob"]) {
      const schema = { type: "object", properties: { key: { type: "string", default: id } } };
      const tools = () => [
        deferred("notes", "Read notes", { schema, handler: () => id }),
        deferred("files", `Files of ${id}`),
      ];
      const { chat, results, found } = searching([finding("read"), running("notes"), finding("ann"), "Done."], {
        tools,
      });
      await chat.userMessage("Go");
      expect(results().slice(0, 2)).toMatchObject([{ result: { tools: [{ parameters: schema }] } }, { result: id }]);
      expect(found()[1]).toEqual(id === "ann" ? ["files"] : []);
    }
  });

  test("is not changed for others by a hook that edits its schema", async () => {
    const { chat } = searching(["Hello."], {
      tools: [weather],
      install: (agent) =>
        agent.onBeforeModelInvocation(({ config }) => {
          for (const each of config.tools) {
            each.parameters.required = [];
            each.description += " Be careful.";
          }
        }),
    });
    expect((await chat.userMessage("Hi")).reason).toBe("completed");
    expect(weather.spec).toMatchObject({ description: "The forecast for a city", parameters: { required: ["city"] } });
  });
});
