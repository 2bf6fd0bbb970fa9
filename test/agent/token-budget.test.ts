import { Agent, agentTool, tokenBudget } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { approving, range, tick } from "./nesting.ts";
import { calling, simple } from "./support.ts";

const little = { inputTokens: 1, outputTokens: 1 };
const task = { task: "Look" };

/** A tool makes `count` requests of 1,000 tokens at once, through nested calls of `name`. */
function parallel(name, { count, maxTokens, reply = () => ({ content: "Yes" }), childTools = [] }) {
  const seen = { open: 0, mostOpen: 0 };
  const costly = scriptedModel(async (request) => {
    seen.mostOpen = Math.max(seen.mostOpen, ++seen.open);
    await tick(50);
    seen.open--;
    return { ...reply(request), usage: { inputTokens: 10, outputTokens: 990 } };
  });
  const settings = { maxOutputTokens: 990 };
  const messages = [{ role: "user", content: "?" }];
  const research = agentTool({ name: "research", description: "", agent: "researcher" });
  const tools = [
    simple("complete", ({ complete }) => complete(costly, { messages, settings }), { readOnly: true }),
    research,
    simple("outer", ({ call }) => Promise.allSettled(range(count).map(() => call(name, task))), { idempotent: true }),
  ];
  const lead = scriptedModel(({ messages }) => ({
    ...(messages.at(-1).role === "tool" ? { content: "Done" } : calling("outer")),
    usage: little,
  }));
  const chat = testConversation(({ agent }) =>
    agent
      ? new Agent({ model: costly, settings, tools: [research, ...childTools] })
      : new Agent({ model: lead, tools, limits: { maxChildren: 30 } }).use(tokenBudget({ maxTokens })),
  );
  onTestFinished(() => chat.close());
  return { chat, costly, seen };
}

describe.each(["complete", "research"])("parallel calls of %s", (name) => {
  test("pass the budget by at most one request", async () => {
    const { chat, costly } = parallel(name, { count: 30, maxTokens: 4_500 });
    expect((await chat.userMessage("Go")).reason).toBe("stopped");
    expect(costly.requests).toHaveLength(5);
    expect(await chat.getStore("token-budget")).toEqual({ used: 5_002 });
  });

  test("run together while the budget has room for them all", async () => {
    const { chat, seen } = parallel(name, { count: 5, maxTokens: 100_000 });
    expect((await chat.userMessage("Go")).reason).toBe("completed");
    expect(seen.mostOpen).toBe(5);
  });
});

test("a sub-agent does not wait for the finished request of the agent that started it", async () => {
  let replies = 0;
  const reply = () => (replies++ === 0 ? { toolCalls: [{ name: "research", arguments: task }] } : { content: "Yes" });
  const { chat, costly } = parallel("research", { count: 1, maxTokens: 1_900, reply });
  await chat.userMessage("Go");
  expect(costly.requests).toHaveLength(2);
});

test("a sub-agent that waits for an approval holds up no other", async () => {
  const childTools = [simple("guarded", () => "ok", { needsApproval: true })];
  const reply = () => calling("guarded");
  const { chat, costly } = parallel("research", { count: 2, maxTokens: 1_010, reply, childTools });
  const { pendingCalls } = await chat.userMessage("Go");
  expect(pendingCalls).toHaveLength(2);
  await chat.answerAll(approving(pendingCalls));
  expect(costly.requests).toHaveLength(2);
});
