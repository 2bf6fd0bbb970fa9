import { scripts } from "turnlog/scripts";
import { expect, test } from "vitest";
import { calling, simple } from "../agent/support.ts";
import { deferred, running, searching, weather } from "./support.ts";

const withoutRefunds = (agent) =>
  agent.onBeforeModelInvocation(({ config }) => {
    config.tools = config.tools.filter(({ name }) => name !== "refund_order");
  });
const orders = [deferred("refund_order", "Refund an order"), deferred("track_order", "Track an order")];

test("a deferred tool calls another by its name, which waits for an approval across a restart", async () => {
  const plan = simple("plan_trip", (context) => context.call("get_weather", { city: "Oslo" }), {
    deferred: true,
    idempotent: true,
  });
  const { chat, model } = searching([running("plan_trip"), "Done."], {
    tools: [plan, { ...weather, needsApproval: true }],
  });
  const { pendingCalls } = await chat.userMessage("Go");
  expect(pendingCalls).toMatchObject([{ name: "get_weather", kind: "approval" }]);
  chat.restart();
  await chat.answer(pendingCalls[0].id, { approved: true });
  expect(model.requests[1].messages.at(-1)).toMatchObject({ name: "call_tool", content: "Sunny in Oslo" });
});

test("a handler can search, and neither finds nor calls a tool that a hook took out", async () => {
  const outer = simple(
    "outer",
    async (context) => ({
      found: (await context.call("find_tools", { query: "order" })).tools.map(({ name }) => name),
      tracked: await context.call("track_order"),
      refunded: await context.call("refund_order").catch(({ code }) => code),
      wrapped: await context.call("call_tool", { name: "refund_order", arguments: {} }).catch(({ code }) => code),
    }),
    { idempotent: true },
  );
  const { chat, results } = searching([calling("outer"), "Done."], {
    tools: [outer, ...orders],
    install: withoutRefunds,
  });
  await chat.userMessage("Go");
  expect(results().at(-1).result).toEqual({
    found: ["track_order"],
    tracked: "track_order ran",
    refunded: "invalid_call",
    wrapped: "failed",
  });
});

test("a script calls deferred tools, but not one that a hook took out, and the request does not describe them", async () => {
  const code = `return [await tools.track_order({}), await Promise.resolve().then(() => tools.refund_order({})).catch(() => "refused")];`;
  const { chat, model, results } = searching([{ toolCalls: [{ name: "run_script", arguments: { code } }] }, "Done."], {
    tools: orders,
    install: (agent) => withoutRefunds(agent.use(scripts())),
  });
  await chat.userMessage("Go");
  expect(model.requests[1].messages.at(-1).content).toContain('["track_order ran","refused"]');
  expect(results().map(({ result }) => result)).not.toContain("refund_order ran");
  expect(JSON.stringify(model.requests[0])).not.toMatch(/refund_order|Track an order/);
});
