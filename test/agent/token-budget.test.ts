import { Agent, agentTool, tokenBudget } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { approving, range, tick } from "./nesting.ts";
import { calling, gate, simple } from "./support.ts";

const little = { inputTokens: 1, outputTokens: 1 };
const messages = [{ role: "user", content: "?" }];
const task = { task: "Look" };

/** A tool makes `count` requests of 1,000 tokens at once, through nested calls of `name`. */
function parallel(name, { count, maxTokens, reply = () => ({ content: "Yes" }), childTools = [] }) {
  const seen = { open: 0, mostOpen: 0 };
  const scripted = scriptedModel(async (request) => {
    seen.mostOpen = Math.max(seen.mostOpen, ++seen.open);
    await tick(50);
    seen.open--;
    return { ...reply(request), usage: { inputTokens: 10, outputTokens: 990 } };
  });
  const settings = { maxOutputTokens: 990 };
  const costly = Object.assign(scripted, { settings });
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
      ? new Agent({ model: costly, tools: [research, ...childTools] })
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

describe("while a sub-agent's request could use all that is left", () => {
  const replying = (reply) => scriptedModel(async (request) => ({ ...(await reply(request)), usage: little }));
  const check = async ({ context }) => void (await context.complete(scriptedModel(["Fine"]), { messages }));

  /** The lead calls each of `children`, and then repeats their results. The model of `large` may write a lot. */
  function family(children, largeReply, { background = false, install = (_agent) => {} } = {}) {
    const large = Object.assign(replying(largeReply), { settings: { maxOutputTokens: 64_000 } });
    const names = [...Object.keys(children), "large"];
    const model = replying(({ messages: sent }) =>
      sent.at(-1).content === "Go"
        ? { toolCalls: names.map((name) => ({ name, arguments: task })) }
        : { content: sent.flatMap(({ role, content }) => (role === "tool" ? content : [])).join() },
    );
    const tools = names.map((name) => agentTool({ name, description: "", agent: name, background }));
    const chat = testConversation(({ agent }) => {
      if (agent) return children[agent]?.() ?? new Agent({ model: large });
      const lead = new Agent({ model, tools, limits: { hookTimeoutMs: 2_000 } });
      install(lead.use(tokenBudget({ maxTokens: 50_000 })));
      return lead;
    });
    onTestFinished(() => chat.close());
    return chat;
  }

  test.each(["onUserMessage", "onBeforeStep", "onAfterStep"])("%s can ask a model", async (hook) => {
    const asked = gate();
    const chat = family({}, () => asked.pass(), { background: true, install: (lead) => lead[hook](check) });
    await chat.userMessage("Go");
    await asked.reached;
    expect((await chat.userMessage("Hello")).reason).toBe("completed");
  });

  test("a hook of another sub-agent can ask a model about the reply that it streams", async () => {
    const [small, large] = [gate(), gate()];
    const guarded = () => {
      const agent = new Agent({ model: replying(() => large.reached.then(() => ({ content: "small" }))) });
      agent.onModelInvocation((payload) => check(payload).finally(small.open));
      return agent;
    };
    const chat = family({ guarded }, () =>
      Promise.race([large.pass(), small.pass()]).then(() => ({ content: "large" })),
    );
    expect((await chat.userMessage("Go")).content).toBe("small,large");
  });
});
