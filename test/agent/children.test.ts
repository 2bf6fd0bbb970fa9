import { Agent, agentTool, ModelError, tokenBudget } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { descsOf } from "../support/events.ts";
import { calling, gate, never, simple } from "./support.ts";

const HOUR = 3_600_000;
const delegating = (count, task = "look") => ({
  toolCalls: Array.from({ length: count }, (_, n) => ({ name: "research", arguments: { task: `${task} ${n}` } })),
});
const lastResults = ({ messages }) =>
  messages
    .slice(messages.findLastIndex(({ role }) => role !== "tool") + 1)
    .map(({ content }) => content)
    .join(" | ");
const total = ({ inputTokens, outputTokens }) => inputTokens + outputTokens;

/** A lead that hands `count` tasks to researchers, and then says what came back. */
function team({
  count = 1,
  child = ({ messages }) => `found for ${messages.at(-1).content}`,
  childOptions = {},
  tool = {},
  install = () => {},
  limits,
} = {}) {
  const research = agentTool({ name: "research", description: "", agent: "researcher", ...tool });
  const lead = scriptedModel((request) =>
    request.messages.at(-1).content === "go"
      ? delegating(count)
      : lastResults(request) || request.messages.at(-1).content,
  );
  const researcher = scriptedModel(child);
  const chat = testConversation(
    ({ agent }) => {
      const made = new Agent(
        agent
          ? { model: researcher, instructions: "SECRET", ...childOptions }
          : { model: lead, tools: [research], limits },
      );
      install(made, agent);
      return made;
    },
    { user: { id: "member", owner: "team" } },
  );
  onTestFinished(() => chat.close());
  const children = () => descsOf(chat.log(), "ToolCallSuspended").map(({ child: id }) => chat.conversation(id));
  return { chat, lead, researcher, children, research };
}

const guarded = (ran = vi.fn(() => "sent"), options = {}) => ({
  child: (request) => lastResults(request) || calling("send"),
  childOptions: { tools: [simple("send", ran, { needsApproval: true, ...options })] },
});

test("children run as the user, their replies are the results, and their usage adds up", async () => {
  const users = new Set();
  const { chat, children } = team({
    count: 3,
    install: (agent) => agent.onBeforeStep(({ context }) => void users.add(context.user.id)),
  });
  const { content, usage } = await chat.userMessage("go");
  expect(content).toBe("found for look 0 | found for look 1 | found for look 2");
  const replies = [chat, ...children()].flatMap((one) => descsOf(one.log(), "AssistantMessage"));
  expect(total(usage)).toBe(replies.reduce((sum, reply) => sum + total(reply.usage), 0));
  expect([(await chat.state()).usage, [...users]]).toEqual([usage, ["member"]]);
  expect(JSON.stringify(chat.log())).not.toContain("SECRET");
});

test("a child can be read, but not written to, whether it has started or not", async () => {
  const { chat, children } = team();
  await chat.userMessage("go");
  expect(await children()[0].state()).toMatchObject({
    parent: "test",
    messages: [{ content: "look 0" }, { role: "assistant" }],
  });
  for (const child of [children()[0], chat.conversation(`sub~${"a".repeat(24)}`)]) {
    const writes = [
      child.send("x"),
      child.step(),
      child.cancel(),
      child.erase(),
      child.answer("c", { approved: true }),
      child.upload({ mediaType: "text/plain", data: "x" }),
    ];
    expect((await Promise.allSettled(writes)).map(({ reason }) => reason?.status)).toEqual(Array(6).fill(403));
  }
});

test("restarts of the parent start no child again, and only an unfinished child asks the model again", async () => {
  let isStuck = true;
  const child = ({ messages }) => (isStuck && messages.at(-1).content === "look 1" ? never : "found");
  const { chat, children, researcher } = team({ count: 3, child });
  const { turn } = await chat.send("go");
  await vi.waitFor(() => expect(descsOf(chat.log(), "PostToolCall")).toHaveLength(2));
  isStuck = false;
  for (let times = 0; times < 8; times++) chat.restart();
  for (const one of children()) one.restart();
  expect([(await chat.result(turn)).content, researcher.requests.length]).toEqual(["found | found | found", 4]);
});

test.each([
  ["fails", { child: () => new ModelError("provider_auth", "The key is wrong.") }, "The key is wrong."],
  ["throws", { childOptions: { instructions: () => Promise.reject(new Error("SECRET")) } }, "threw an exception"],
  [
    "refuses its task",
    { install: (agent, name) => name && agent.onUserMessage(({ context }) => context.stopSync("Not that.")) },
    "Not that.",
  ],
  ["runs out of steps", { child: () => calling("none"), childOptions: { maxStep: 1 } }, "all its steps"],
])("a child that %s gives an error that the parent's model reads", async (_, options, words) => {
  const { content, reason } = await team(options).chat.userMessage("go");
  expect([reason, content]).toEqual(["completed", expect.stringMatching(`^Error: .*${words}`)]);
  expect(content).not.toContain("SECRET");
});

test("a schema and a typed result are the tool's own, and the child may correct itself", async () => {
  const tool = {
    schema: z.object({ task: z.string() }),
    output: z.object({ n: z.number() }),
    render: ({ n }) => `n is ${n}`,
  };
  const { chat, researcher } = team({ tool, child: ["three", '{"n":3}'] });
  expect((await chat.userMessage("go")).content).toBe("n is 3");
  expect(researcher.requests[0].messages.at(-1).content).toBe('{"task":"look 0"}');
});

test("children's approvals are the parent's, and stop its deadline", async () => {
  const ran = vi.fn(() => "sent");
  const { chat, children } = team({ count: 2, tool: { timeout: HOUR }, ...guarded(ran) });
  const { reason, pendingCalls } = await chat.userMessage("go");
  expect([reason, pendingCalls.map(({ child }) => child).sort()]).toEqual([
    "waiting",
    children()
      .map(({ id }) => id)
      .sort(),
  ]);
  await chat.advanceTime(10 * HOUR);
  chat.restart();
  const [first, second] = pendingCalls;
  await expect(chat.as({ id: "other" }).answer(first.id, { approved: true })).rejects.toMatchObject({ status: 403 });
  await expect(children()[0].answer(first.id, { approved: true })).rejects.toMatchObject({ status: 403 });
  expect(await chat.answer(first.id, { approved: true })).toMatchObject({
    reason: "waiting",
    pendingCalls: [{ id: second.id }],
  });
  const { content, turn } = await chat.answer(second.id, { approved: false });
  expect([content.split(" | ").sort(), ran.mock.calls.length]).toEqual([["Error: The call was denied.", "sent"], 1]);
  expect((await chat.answer(second.id, { approved: false })).turn).toBe(turn);
  await expect(chat.answer(second.id, { approved: true })).rejects.toMatchObject({ status: 409 });
});

test("a child's approval that expires lets the parent go on by itself", async () => {
  const { chat } = team(guarded(undefined, { approvalTimeout: HOUR }));
  await chat.userMessage("go");
  await chat.advanceTime(2 * HOUR);
  expect(await chat.state()).toMatchObject({ status: "idle", pendingCalls: [] });
  expect((await chat.state()).messages.at(-1).content).toContain("nobody approved");
});

test("a child in the background asks for approval while the chat is idle", async () => {
  const { chat } = team({ tool: { background: true }, ...guarded() });
  await chat.userMessage("go");
  await chat.advanceTime();
  const { status, pendingCalls } = await chat.state();
  await chat.sendAnswer(pendingCalls[0].id, { approved: true });
  await chat.advanceTime();
  expect([status, (await chat.state()).messages.at(-1).content]).toEqual(["idle", expect.stringMatching(/sent$/)]);
});

test.each(["cancel", "erase"])("agents go three deep, and a %s reaches them all", async (verb) => {
  const onCancel = vi.fn();
  const childOptions = {
    tools: [
      agentTool({ name: "research", description: "", agent: "researcher" }),
      simple("job", (context) => context.suspend(), { onCancel }),
    ],
  };
  const { chat } = team({
    childOptions,
    child: (request) => (lastResults(request).includes("levels deep") ? calling("job") : delegating(1)),
  });
  await chat.send("go");
  await chat.advanceTime();
  const line = [chat];
  while (line.length < 4) line.push(chat.conversation(descsOf(line.at(-1).log(), "ToolCallSuspended")[0].child));
  await chat[verb]();
  await chat.advanceTime();
  const states = await Promise.all(line.map((one) => one.state()));
  expect([states.map(({ status }) => status), onCancel.mock.calls.length]).toEqual([Array(4).fill("idle"), 1]);
  const replies = line.flatMap((one) => descsOf(one.log(), "AssistantMessage"));
  expect(total(states[0].usage)).toBe(replies.reduce((sum, { usage }) => sum + total(usage), 0));
  expect(line.every((one) => one.log().length === 0)).toBe(verb === "erase");
});

test("children past the limit wait for room", async () => {
  let [atWork, most] = [0, 0];
  const child = async () => {
    most = Math.max(most, ++atWork);
    await new Promise((resolve) => setTimeout(resolve, 20));
    atWork--;
    return "found";
  };
  const { content } = await team({ count: 5, child, limits: { maxChildren: 2 } }).chat.userMessage("go");
  expect([content.split(" | "), most]).toEqual([Array(5).fill("found"), 2]);
});

test("the root's budget stops a child, and its onUsage hears of the child's requests", async () => {
  const used = new Map();
  const install = (agent, name) =>
    name ||
    agent.use(tokenBudget({ maxTokens: 600 })).onUsage(({ requestId, usage }) => void used.set(requestId, usage));
  const childOptions = { tools: [simple("read", () => "word ".repeat(50))], maxStep: 100 };
  const { chat, researcher } = team({ install, childOptions, child: () => calling("read") });
  const { reason, usage } = await chat.userMessage("go");
  await chat.advanceTime();
  expect([reason, researcher.requests.length < 6]).toEqual(["stopped", true]);
  expect([...used.values()].reduce((sum, one) => sum + total(one), 0)).toBe(total(usage));
});

test("without a way to other conversations, one sentence says so", async () => {
  const { research } = team();
  const { error } = await new Agent({ model: scriptedModel([delegating(1)]), tools: [research] }).userMessage("go");
  expect(error).toMatchObject({ code: "misconfigured", message: expect.stringContaining("`conversations`") });
});

test("a child that has timed out still adds what it used to its parent's total", async () => {
  const late = gate();
  const onCancel = (_, { complete }) =>
    late.pass().then(() => complete(scriptedModel(["Tidied."]), { messages: [{ role: "user", content: "Tidy up." }] }));
  const job = simple("job", (context) => context.suspend(), { onCancel });
  const { chat, children } = team({
    tool: { timeout: HOUR },
    child: () => calling("job"),
    childOptions: { tools: [job] },
  });
  const { turn } = await chat.send("go");
  await chat.advanceTime(HOUR + 1_000);
  await chat.result(turn);
  late.open();
  await chat.advanceTime();
  const own = descsOf(chat.log(), "AssistantMessage").reduce((sum, { usage }) => sum + total(usage), 0);
  const ofChild = total((await children()[0].state()).usage);
  expect(ofChild).toBeGreaterThan(0);
  expect(total((await chat.state()).usage)).toBe(own + ofChild);
});
