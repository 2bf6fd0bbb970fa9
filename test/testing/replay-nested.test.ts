import { Agent, store, ToolError, tool } from "turnlog";
import { scripts } from "turnlog/scripts";
import { replay, testConversation } from "turnlog/testing";
import { beforeAll, expect, test, vi } from "vitest";
import * as z from "zod";
import { internalsOf } from "../../src/kernel/calls/internals.ts";
import { ById, scriptRunner } from "../scripts/support.ts";

const seen = store({ name: "seen", initial: 0 });
const ran: string[] = [];

function shop(model, { get = {}, refund = {}, step = 1, install = (_: Agent) => {} } = {}) {
  const define = (name: string, handler, more = {}) =>
    tool({ name, description: "", handler: (params, context) => ran.push(name) && handler(params, context), ...more });
  const tools = [
    define("get", ({ id }) => ({ id, text: "x".repeat(id) }), { schema: ById, readOnly: true, ...get }),
    define("refund", ({ id }) => `Refunded ${id}`, { schema: ById, needsApproval: true, ...refund }),
    define("jam", () => Promise.reject(new ToolError("Jammed"))),
    define("print", (_, context) => context.suspend()),
    tool({ name: "locate", description: "", handler: "dynamic" }),
    define("seat", (_, context) => context.ask({ message: "Which?", schema: z.string() }), { readOnly: true }),
    define("mail", (_, context) => internalsOf(context).signIn({ url: "https://mail.example" }), { readOnly: true }),
  ];
  const agent = new Agent({
    model,
    tools,
    instructions: ({ getStore }) => `Seen: ${getStore(seen).get()}`,
    stores: [seen],
  }).use(scripts());
  agent.onAfterToolCall(({ toolCall, context }) => {
    if (toolCall.name === "get") context.getStore(seen).update((count) => count + step);
  });
  // This reads what the script's own calls change, so it passes only on the stores as they were at the start.
  agent.onBeforeToolCall(({ toolCall, context }) => {
    if (toolCall.name === "run_script" && toolCall.arguments.includes("first") && context.getStore(seen).get() > 0)
      return { error: "Not the first" };
  });
  install(agent);
  return agent;
}

const SCRIPTS = [
  `// first
   const orders = await Promise.all([1, 2, 3].map((id) => tools.get({ id })));
   return Promise.allSettled([...orders.map(({ id }) => tools.refund({ id })), tools.seat(), tools.locate()]);`,
  "await tools.mail(); await tools.print(); return tools.get({ id: 30000 });",
  "await tools.get({ id: 'one' }).catch(() => {}); await tools.nothing?.().catch(() => {}); await tools.jam();",
  "!seat",
];

let events;
beforeAll(async () => {
  const chat = testConversation(() => shop(scriptRunner()));
  for (const content of SCRIPTS) {
    await chat.send(content);
    // One answer at a time, so that a handler waits through several turns.
    const answerOne = async () => {
      const { status, pendingCalls, suspendedCalls } = await chat.state();
      const [{ id, kind } = {}] = status === "waiting" ? pendingCalls : suspendedCalls;
      if (id) await chat.sendAnswer(id, kind === "approval" ? { approved: !id.endsWith("5") } : { result: "A" });
      return status === "idle";
    };
    await vi.waitUntil(answerOne, { interval: 5, timeout: 20_000 });
  }
  events = await Array.fromAsync(chat.export({ private: true }));
  chat.close();
  expect(new Set(ran.splice(0))).toEqual(new Set(["get", "refund", "jam", "print", "seat", "mail"]));
});

test("scripts, nested calls, questions and sign-ins replay as they are, and no handler runs", async () => {
  const { divergences } = await replay(events, shop);
  expect([divergences.map(({ message }) => message), ran]).toEqual([[], []]);
});

const onGet = (hook: string, returned) => (agent) =>
  void agent[hook](({ toolCall }) => (toolCall.name === "get" ? returned : undefined));

test.each([
  ["an approval is no longer needed", { refund: { needsApproval: false } }, "hook", /refund.*waits: approval.*runs/],
  ["an approval is now needed", { get: { needsApproval: true } }, "hook", /get.*runs.*waits: approval/],
  ["a tool is gone", { refund: { name: "repay" } }, "hook", /nested call of refund/],
  ["a schema is stricter", { get: { schema: z.object({ id: z.number().max(2) }) } }, "hook", /get.*is skipped/],
  ["a result is rendered", { get: { render: () => "An order" } }, "messages", /nested call of get.*An order/],
  ["a hook refuses", { install: onGet("onBeforeToolCall", { error: "No" }) }, "hook", /get.*is skipped/],
  ["a hook edits", { install: onGet("onBeforeToolCall", { params: { id: 9 } }) }, "hook", /get.*9/],
  ["a hook changes a result", { install: onGet("onToolCall", { result: "Hidden" }) }, "hook", /get.*Hidden/],
  ["a hook writes another value", { step: 2 }, "store", /"seen"/],
])("a nested call diverges if %s", async (_, change, kind, message) => {
  // A change of a schema or a name also shows in the request, which comes first in the turn.
  const { divergences } = await replay(events, (model) => shop(model, change), { ignore: ["tools"] });
  expect(divergences[0]).toMatchObject({ kind, message: expect.stringMatching(message) });
  expect(ran).toEqual([]);
});

test("with a model, each turn waits and ends as it did, and no handler runs", async () => {
  const model = scriptRunner();
  const { turns, divergences } = await replay(events, shop, { model });
  expect(JSON.stringify(model.requests[1])).toContain("Seen: 3");
  expect([divergences, ran]).toEqual([[], []]);
  const outline = (summary) => [summary.reason, summary.content.split("\n")[0].slice(0, 100)];
  expect(turns.map(({ replayed }) => outline(replayed))).toEqual(turns.map(({ recorded }) => outline(recorded)));
  expect(turns.filter(({ recorded }) => recorded.reason === "waiting").length).toBeGreaterThan(5);
});
