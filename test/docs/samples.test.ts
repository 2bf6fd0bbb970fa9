// Runs the manual's short samples as they are written.
import { mkdirSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { Agent, tool } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { blocksOf } from "../support/manual.ts";

const FOLDER = ".wrangler/manual-samples";

/** Runs one of the samples under a heading, with the values that it declares, and gives its exports. */
async function run(page: string, heading: string, declared: object, index = 0) {
  for (const [name, value] of Object.entries(declared)) vi.stubGlobal(name, value);
  mkdirSync(FOLDER, { recursive: true });
  const path = resolve(FOLDER, `${page}-${heading.replace(/\W+/g, "-")}-${index}.ts`);
  writeFileSync(path, blocksOf(page, heading, "ts")[index]);
  return import(path);
}

/** A model that makes one call, and then repeats the result. */
const calling = (name: string, args = {}) =>
  scriptedModel(({ messages }) => {
    const last = messages.at(-1);
    return last.role === "tool" ? last.content : { toolCalls: [{ name, arguments: args }] };
  });
const noting = () => scriptedModel(() => "Noted.");
const lastRead = (model) => model.requests.at(-1).messages.at(-1).content;

test("a dynamic tool gets its result from outside", async () => {
  const model = calling("locate");
  await run("tools", "Dynamic tools", { model });
  expect(JSON.parse(lastRead(model))).toEqual({ latitude: 38.7, longitude: -9.1 });
});

test("staff approve a refund that the customer may not", async () => {
  const pay = vi.fn(async () => "Paid");
  const { refund } = await run("tools", "Approvals", { pay });
  await run(
    "tools",
    "Approvals",
    { chat: new Agent({ model: calling("refund", { amount: 50 }), tools: [refund] }) },
    1,
  );
  expect(pay.mock.calls).toEqual([[50, expect.any(String)]]);
});

test("a tool asks the user a question, and goes on with the answer", async () => {
  const airline = { freeSeats: async () => ["1A", "2B"] };
  const model = calling("book", { flight: "7" });
  const { agent } = await run("nested-calls", "Call tools from a tool, and ask the user", { model, airline });
  await run("nested-calls", "Ask the user a question", { agent });
  expect((await agent.state()).pendingCalls).toMatchObject([{ name: "pay", arguments: '{"flight":"7","seat":"2B"}' }]);
});

test("a tool reads an upload, and attaches a file for the user", async () => {
  const { sortLines } = await run("files", "In tools and hooks", {});
  const chat = new Agent({ model: calling("sort_lines", { name: "prices.csv" }), tools: [sortLines] });
  await run("files", "Send and receive files", { chat });
  const { messages } = await chat.state();
  const [file] = messages.find(({ role }) => role === "tool").attachments;
  expect([file.name, await (await chat.readFile(file)).text()]).toEqual(["sorted-prices.csv", "item,price\ntea,3"]);
});

test("as() makes the user the message's author", async () => {
  const chat = new Agent({ model: noting() });
  await run("methods", "Act as a user", { chat });
  expect((await chat.state()).messages[0].author).toBe("user-7");
});

test("onUserMessage changes one message and refuses another", async () => {
  const model = noting();
  const agent = new Agent({ model });
  await run("hooks", "Check or change a message", { agent });
  await agent.userMessage("/refund 42");
  expect(lastRead(model)).toBe("Please refund order 42");
  const suspended = agent.as({ id: "user-1", claims: { suspended: true } });
  await expect(suspended.send("Hi")).rejects.toMatchObject({ status: 422, message: "Your account is suspended." });
});

test("onBeforeModelInvocation offers a tool to staff alone", async () => {
  const refund = tool({ name: "refund", description: "Refund", handler: () => "Refunded" });
  const agent = new Agent({ model: calling("refund"), tools: [refund] });
  await run("hooks", "Change a request to the model", { agent });
  expect((await agent.userMessage("Refund")).content).toContain("Unknown tool");
  expect((await agent.as({ id: "s", claims: { role: "staff" } }).userMessage("Refund")).content).toBe("Refunded");
});

test("a tool writes a store that clients see", async () => {
  const { agent } = await run("hooks", "Stores", { model: calling("add_item", { item: "tea" }) });
  await agent.userMessage("Tea, please");
  expect((await agent.state()).stores).toEqual({ basket: ["tea"] });
});

test("facts tell the model the date", async () => {
  const model = noting();
  const { agent } = await run("context", "Caching", { model });
  await agent.userMessage("Book a room for tomorrow");
  expect(lastRead(model)).toMatch(/Today is \w+day,? \d+ \w+ \d{4}\./);
});

test("an imported history keeps its tool call", async () => {
  const chat = new Agent({ model: noting() });
  await run("teams", "Import and export", { chat });
  expect((await chat.state()).messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool", "assistant"]);
});
