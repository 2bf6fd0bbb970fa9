// Redaction together with the other features that keep a copy of a message, or a name that must stay.
import { Agent, agentTool, ModelError, outputGuardrail } from "turnlog";
import { replay, scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { file, lacked, refusing, words } from "../agent/refusing-provider.ts";
import { calling, converse, gate, simple, stalling } from "../agent/support.ts";
import { descsOf } from "../support/events.ts";
import { expectGone } from "./support.ts";

const SECRET = 'pa"ss\\🔑word';

const pastRequests = (chat) =>
  Promise.all(chat.log().flatMap(({ seq, desc }) => (desc.type === "AssistantMessage" ? chat.readRequest(seq) : [])));

describe("a file that the provider refuses", () => {
  const photo = { ...file("photo"), name: `${SECRET}.png` };
  const forms = [{ text: SECRET }, { messageId: "m" }];

  test.each(forms)("loses its name in the stored omissions, and in later turns: %j", async (input) => {
    const { chat, provider, ask } = refusing();
    await ask({ id: "m", content: "Look", attachments: [photo] });
    provider.refuse = (body) => (body.includes("image_url") ? 400 : undefined);
    expect(lacked(await ask("Two"))).toEqual([photo.name]);
    await chat.redact(input);
    provider.bodies.length = 0;
    const results = [await ask("Three"), await ask("Four")];
    expect(results.map(({ reason }) => reason)).toEqual(["completed", "completed"]);
    const past = await pastRequests(chat);
    expectGone([chat.log(), results, provider.bodies, past], SECRET);
    expect(JSON.stringify(past)).not.toContain("undefined");
  });

  test.each(forms)("loses its name in the result of its own turn: %j", async (input) => {
    const { chat, provider, ask } = refusing();
    provider.refuse = (body) => (body.includes("image_url") ? 400 : undefined);
    expect(await ask({ id: "m", content: "Look", attachments: [photo] })).toMatchObject({
      removed: [{ name: photo.name }],
    });
    await chat.redact(input);
    expectGone([await chat.state(), await chat.result("m"), chat.log()], SECRET);
    expect(await ask("Go on")).toMatchObject({ reason: "completed" });
  });

  test("keeps the code of its refusal", async () => {
    const { chat, provider, ask } = refusing();
    await ask({ content: "It was rejected", attachments: [photo] });
    provider.refuse = (body) => (body.includes("image_url") ? 400 : undefined);
    await ask("Two");
    await chat.redact({ text: "rejected" });
    expect((await ask("Three")).removed).toMatchObject([{ cause: "provider_rejected" }]);
  });
});

test("a summary that was stored for a failed request is redacted, and is still not paid for again", async () => {
  const summarize = vi.fn(() => `They said ${SECRET}`);
  const model = scriptedModel(["Noted", new ModelError("provider_auth", "No key."), "Done"], { contextWindow: 4_000 });
  const { chat } = converse([], { model, summarize });
  await chat.userMessage(words(2_000));
  await chat.userMessage(words(1_800));
  expect(descsOf(chat.log(), "PruningPlanned")).toHaveLength(1);
  await chat.redact({ text: SECRET });
  await chat.userMessage("Go on");
  expect(model.requests.at(-1).messages[0].content).toContain("They said [redacted]");
  expect(summarize).toHaveBeenCalledTimes(1);
  expectGone([chat.log(), await pastRequests(chat)], SECRET);
});

test("a summary that is being written does not bring the text back", async () => {
  const writing = gate();
  const summarize = ({ messages }) => writing.pass().then(() => messages[0].content.slice(0, 30));
  const { chat, ask } = refusing({ summarize, limits: { maxWindowChars: 6_000 } });
  await ask(SECRET + words(600));
  const result = ask(words(700));
  await writing.reached;
  await chat.redact({ text: SECRET });
  writing.open();
  expect(await result).toMatchObject({ reason: "completed" });
  expectGone(chat.log(), SECRET);
});

test("the tools that are suggested for an unknown call keep their names", async () => {
  const { chat } = converse([calling("get_wether"), "Done"], { tools: [simple("get_weather", () => "Sun")] });
  await chat.userMessage("weather");
  await chat.redact({ text: "weather" });
  expect(descsOf(chat.log(), "AssistantMessage")[0].unknownCalls[0].nearest).toEqual(["get_weather"]);
});

describe.each([{ text: SECRET }, { messageId: "later" }])("a scheduled message, redacted by %j,", (input) => {
  const remind = simple("remind", (context) =>
    context.schedule({ id: "later", content: `Use ${SECRET}`, at: Date.now() + 60_000 }).then(() => "Set"),
  );

  test.each([true, false])("leaves no quote in the notice of its withdrawal (read: %s)", async (isRead) => {
    const { chat } = converse([calling("remind"), "Done", "Two", "Three"], { tools: [remind] });
    await chat.userMessage("Remind me");
    await chat.cancel({ turn: "later" });
    if (isRead) await chat.userMessage("Hello");
    await chat.redact(input);
    await chat.userMessage("Again");
    expect(descsOf(chat.log(), "Diagnostics")).toMatchObject([{ content: expect.stringContaining("[redacted]") }]);
    expectGone(chat.log(), SECRET);
  });
});

test.each([
  ["escaped", "a<b>c-9876"],
  ["shortened", `x${"9876-".repeat(80)}`],
])("a notice's %s quote of a text is found", async (_, text) => {
  const remind = simple("remind", (context) =>
    context.schedule({ id: "later", content: text, at: Date.now() + 60_000 }).then(() => "Set"),
  );
  const { chat } = converse([calling("remind"), "Done"], { tools: [remind] });
  await chat.userMessage("Remind me");
  await chat.cancel({ turn: "later" });
  await chat.redact({ text });
  expectGone(chat.log(), "9876-9876");
  expectGone(chat.log(), "c-9876");
});

test.each([{ text: SECRET }, { messageId: "m" }])("repeating %j leaves a running tool alone", async (input) => {
  const running = gate();
  const tools = [simple("pay", () => running.pass().then(() => "Paid"))];
  const { chat } = converse(["Noted", calling("pay"), "Done"], { tools });
  await chat.userMessage({ id: "m", content: SECRET });
  await chat.redact(input);
  const result = chat.userMessage("Pay");
  await running.reached;
  await chat.redact(input);
  running.open();
  await result;
  expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([{ result: "Paid" }]);
});

test.each(["cancel first", "redact first"])(
  "a reply that is cancelled mid-text stores none of it: %s",
  async (order) => {
    const { chat, events } = converse(() => stalling(`Mail a@b.test and ${SECRET.slice(0, 6)}`)(), {
      install: (agent) => agent.use(outputGuardrail({ redact: [/\w+@\w+\.test/] })),
    });
    const result = chat.userMessage(SECRET);
    await vi.waitUntil(() => descsOf(events, "AssistantMessageDelta").length > 0);
    const steps = [() => chat.cancel(), () => chat.redact({ text: SECRET })];
    await Promise.all((order === "cancel first" ? steps : steps.reverse()).map((step) => step()));
    expect(await result).toMatchObject({ reason: "cancelled" });
    expectGone(chat.log(), 'pa"ss');
  },
);

describe("after a deploy", () => {
  function family() {
    const deployed = { child: "helper", isBroken: false };
    const chat = testConversation(({ agent }) => {
      if (deployed.isBroken || (agent && agent !== deployed.child)) throw new Error("No such agent.");
      const call = { name: agent ? "pay" : "ask", arguments: { task: SECRET } };
      const model = scriptedModel(({ messages }) => (messages.at(-1).role === "tool" ? "Done" : { toolCalls: [call] }));
      const pay = simple("pay", () => "Paid", { needsApproval: true, schema: z.object({ task: z.string() }) });
      return new Agent({ model, tools: [pay, agentTool({ name: "ask", description: "", agent: deployed.child })] });
    });
    onTestFinished(() => chat.close());
    return { chat, deployed };
  }

  test.each([{ child: "renamed" }, { isBroken: true }])("%j, a waiting sub-agent is still redacted", async (change) => {
    const { chat, deployed } = family();
    await chat.userMessage("Go");
    const child = chat.conversation(descsOf(chat.log(), "ToolCallSuspended")[0].child);
    Object.assign(deployed, change);
    chat.restart();
    child.restart();
    expect(await chat.redact({ text: SECRET })).toEqual({ found: true });
    expectGone([chat.log(), child.log()], SECRET);
  });

  test("an erasure in the same tick leaves nothing", async () => {
    const { chat } = family();
    await chat.userMessage("Go");
    const child = chat.conversation(descsOf(chat.log(), "ToolCallSuspended")[0].child);
    await Promise.allSettled([chat.redact({ text: SECRET }), chat.erase()]);
    await chat.advanceTime(60_000);
    expect([chat.log(), child.log()]).toEqual([[], []]);
  });
});

test("an imported history loses the text in messages, calls and results, and is regenerated and replayed", async () => {
  const { chat, model } = converse(() => "Done");
  await chat.append([
    { role: "user", content: SECRET },
    { role: "assistant", content: "", toolCalls: [{ id: "c", name: "t", arguments: JSON.stringify({ a: SECRET }) }] },
    { role: "tool", toolCallId: "c", content: JSON.stringify({ a: SECRET }) },
    { role: "assistant", content: SECRET },
  ]);
  await chat.userMessage("More");
  await chat.redact({ text: SECRET });
  await chat.regenerate();
  expectGone([chat.log(), model.requests.at(-1).messages], SECRET);
  expect((await replay(chat.log(), (stand) => new Agent({ model: stand }))).divergences).toEqual([]);
});

test.each([
  ["URLSearchParams", (text) => `${new URLSearchParams({ q: text })}`],
  ["encodeURI", (text) => `q=${encodeURI(text)}`],
  ["lower-case digits", (text) => `q=${encodeURIComponent(text).replace(/%../g, (code) => code.toLowerCase())}`],
  ["an address inside another", (text) => `q=${encodeURIComponent(encodeURIComponent(text))}`],
])("a text is found as %s encodes it", async (_, encode) => {
  const text = "hun ter+2!/é🔑";
  const { chat } = converse([`%FF%C0%80 https://x.test/?${encode(text)}&page=%32`]);
  await chat.userMessage("Link?");
  await chat.redact({ text });
  expect((await chat.state()).messages[1].content).toBe("%FF%C0%80 https://x.test/?q=[redacted]&page=%32");
});

test("a result that is full of escapes is redacted", async () => {
  const { chat } = converse([calling("big"), "Done"], {
    tools: [simple("big", () => JSON.stringify({ a: `${'"\\'.repeat(10_000)}${SECRET}` }))],
  });
  await chat.userMessage("Go");
  await chat.redact({ text: SECRET });
  expectGone(chat.log(), SECRET);
});
