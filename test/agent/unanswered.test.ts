// A call that nobody answers, or that nobody can, holds nothing up for ever.
import { Agent, agentTool } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { descsOf } from "../support/events.ts";
import { converse, simple } from "./support.ts";

const HOUR = 3_600_000;
const DAY = 24 * HOUR;

/** A model that calls the tool which the user names. */
const obeying = ({ messages }) => {
  const { role, content } = messages.at(-1);
  if (role !== "user" || !["pay", "job", "delegate"].includes(content)) return "ok";
  return { toolCalls: [{ name: content, arguments: content === "delegate" ? { task: "pay" } : {} }] };
};

function approving(payOptions = {}, options = {}) {
  const tools = [
    simple("pay", () => "paid", { needsApproval: true, ...payOptions }),
    simple("job", (context) => context.suspend(), { background: true, timeout: 200 * DAY }),
  ];
  return converse(obeying, { tools, ...options }).chat;
}

const statusOf = async (chat) => (await chat.state()).status;
const runsOf = (chat, text: string) =>
  descsOf(chat.log(), "UserMessage").filter(({ content }) => content.includes(text));

/** A parent with a sub-agent that asks for approval. `deploy` changes what that sub-agent's name gives. */
async function delegating(toolOptions = {}, options = {}) {
  const model = scriptedModel(obeying);
  const pay = vi.fn(() => "paid");
  let makeChild = () => new Agent({ model, tools: [simple("pay", pay, { needsApproval: true })] });
  const tools = [agentTool({ name: "delegate", description: "", agent: "clerk", timeout: HOUR, ...toolOptions })];
  const chat = testConversation(({ agent }) => (agent ? makeChild() : new Agent({ model, tools, ...options })), {
    user: { id: "ann", owner: "team" },
  });
  onTestFinished(() => chat.close());
  await chat.userMessage("delegate");
  await chat.advanceTime();
  const [call] = (await chat.state()).pendingCalls;
  const child = chat.conversation(call.child);
  function deploy(change: "agent" | "tool") {
    makeChild = () => (change === "tool" ? new Agent({ model }) : expect.fail("There is no such agent."));
    child.restart();
    chat.restart();
  }
  return { chat, child, call, model, pay, deploy };
}

describe("retention", () => {
  const options = { retention: { idleDays: 90 } };
  async function expectErasedAfter(chat, days: number) {
    await chat.advanceTime((days - 1) * DAY);
    expect(chat.log()).not.toEqual([]);
    await chat.advanceTime(2 * DAY);
    expect(chat.log()).toEqual([]);
  }

  test.each([{}, { approvalTimeout: 400 * DAY }])("erases a conversation whose approval %j waits", async (pay) => {
    const chat = approving(pay, options);
    await chat.userMessage("pay");
    await expectErasedAfter(chat, 90);
  });

  test.each([false, true])(
    "erases one whose sub-agent waits (background: %s), with that sub-agent",
    async (background) => {
      const { chat, child } = await delegating({ background }, options);
      await expectErasedAfter(chat, 90);
      expect(child.log()).toEqual([]);
    },
  );

  test("counts from the time of a schedule that cannot start", async () => {
    const chat = approving({ whileWaiting: "queue" }, options);
    await chat.send({ content: "Later", at: Date.now() + 100 * DAY });
    await chat.userMessage("pay");
    await expectErasedAfter(chat, 190);
  });

  test("waits for a job that is at work", async () => {
    const chat = approving({ whileWaiting: "queue" }, options);
    await chat.userMessage("job");
    await chat.userMessage("pay");
    await expectErasedAfter(chat, 290);
  });
});

describe("behind an approval that nobody answers", () => {
  test("a reminder waits for a day, then closes the call and runs", async () => {
    const chat = approving();
    await chat.send({ content: "Reminder", at: Date.now() + 2 * HOUR });
    const [{ id }] = (await chat.userMessage("pay")).pendingCalls;
    await chat.advanceTime(DAY + HOUR);
    expect(await statusOf(chat)).toBe("waiting");
    chat.restart();
    await chat.advanceTime(2 * HOUR);
    expect([await statusOf(chat), runsOf(chat, "Reminder").length]).toEqual(["idle", 1]);
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([{ code: "not_run" }]);
    await expect(chat.answer(id, { approved: true })).rejects.toMatchObject({ status: 409 });
  });

  test("each new approval gets its own day, however late the next reminder is", async () => {
    const chat = approving();
    for (const content of ["pay", "pay", "Reminder"]) await chat.send({ content, at: Date.now() + HOUR });
    await chat.advanceTime(1.5 * DAY);
    expect([await statusOf(chat), runsOf(chat, "pay").length]).toEqual(["waiting", 2]);
    await chat.advanceTime(DAY);
    expect(runsOf(chat, "Reminder")).toHaveLength(1);
  });

  test("a background job's outcome waits for a day from its report", async () => {
    const chat = approving();
    await chat.userMessage("job");
    await chat.userMessage("pay");
    await chat.advanceTime(5 * DAY);
    await chat.report((await chat.state()).suspendedCalls[0].id, { result: "Finished" });
    await chat.advanceTime(DAY - HOUR);
    expect(await statusOf(chat)).toBe("waiting");
    await chat.advanceTime(2 * HOUR);
    expect(runsOf(chat, "Finished")).toHaveLength(1);
  });

  test.each([
    ["daily", "0 9 * * *"],
    ["hourly", "0 * * * *"],
  ])("a %s series whose own run waits runs once a day", async (_, cron) => {
    const chat = approving();
    await chat.advanceTime(Date.parse("2090-01-02T08:30:00Z") - Date.now());
    await chat.send({ content: "pay", cron });
    await chat.advanceTime(3 * DAY + 2 * HOUR);
    expect(runsOf(chat, "pay")).toHaveLength(4);
  });

  test('nothing closes a call with whileWaiting: "queue"', async () => {
    const chat = approving({ whileWaiting: "queue" });
    await chat.send({ content: "pay", cron: "0 9 * * *" });
    await chat.send({ content: "Reminder", at: Date.now() + 2 * DAY });
    await chat.advanceTime(10 * DAY);
    expect([await statusOf(chat), descsOf(chat.log(), "UserMessage").length]).toEqual(["waiting", 1]);
  });

  test("nothing closes a call during a pause", async () => {
    const chat = approving();
    await chat.send({ content: "Reminder", at: Date.now() + HOUR });
    await chat.userMessage("pay");
    await chat.pause();
    await chat.advanceTime(10 * DAY);
    expect(await statusOf(chat)).toBe("waiting");
  });
});

describe.each([false, true])("a sub-agent that waits for an approval (background: %s)", (background) => {
  async function expectEnded({ chat, model, pay }, told: string) {
    expect(await chat.state()).toMatchObject({ status: "idle", pendingCalls: [], suspendedCalls: [] });
    expect(model.requests.at(-1).messages.at(-1).content).toContain(told);
    expect(pay).not.toHaveBeenCalled();
  }

  test.each([false, true])(
    "and is renamed ends at an answer (approved: %s), and its parent is told",
    async (approved) => {
      const team = await delegating({ background });
      team.deploy("agent");
      await team.chat.sendAnswer(team.call.id, { approved });
      await team.chat.advanceTime();
      await expectEnded(team, "The agent did not finish");
    },
  );

  test("and is renamed ends at its time-out", async () => {
    const team = await delegating({ background });
    team.deploy("agent");
    await team.chat.advanceTime(HOUR + 60_000);
    await expectEnded(team, "Error: ");
  });

  test("and loses the tool goes on without it after an answer", async () => {
    const team = await delegating({ background });
    team.deploy("tool");
    await team.chat.sendAnswer(team.call.id, { approved: false });
    await team.chat.advanceTime();
    await expectEnded(team, "ok");
  });

  test("and is renamed is not ended by a member who could not have answered", async () => {
    const { chat, call, deploy } = await delegating({ background });
    deploy("agent");
    await expect(chat.as({ id: "bob", owner: "team" }).sendAnswer(call.id, { approved: false })).rejects.toThrow();
    expect((await chat.state()).pendingCalls).toHaveLength(1);
  });

  test("and still exists outlasts its time-out", async () => {
    const { chat, call, pay } = await delegating({ background });
    await chat.advanceTime(10 * DAY);
    await chat.sendAnswer(call.id, { approved: true });
    await chat.advanceTime();
    expect(pay).toHaveBeenCalledOnce();
  });
});
