import { describe, expect, test } from "vitest";
import { descsOf, typesOf } from "../../support/events.ts";
import { ADMIN, as, callTools, eventually, expectRefusal, say, textsOf, useServer } from "./support.ts";

const server = useServer();

test.each([
  ["/cancel", undefined, 200],
  ["/events", { type: "Cancelled" }, 202],
])("POST %s closes the provider's connection and keeps the text so far", async (path, body, status) => {
  const chat = server.scripted();
  const stream = await chat.stream({ content: "Go on for ever", id: "endless" });
  (await chat.model()).text("So far");
  await stream.until("AssistantMessageDelta");
  const response = await chat.request("POST", path, body);
  expect([response.status, await response.json()]).toEqual([status, { cancelled: ["endless"] }]);
  expect((await stream.all()).slice(-3).map(({ desc }) => desc)).toMatchObject([
    { type: "AssistantMessage", content: "So far", finishReason: "cancelled" },
    { type: "Cancelled" },
    { type: "PostConversation", reason: "cancelled" },
  ]);
  await eventually(() => expect(chat.modelRequests()).toMatchObject([{ aborted: true }]));
});

test("a repeated cancel stores nothing, and one that names an old turn spares the new one", async () => {
  const chat = server.scripted();
  await chat.post({ content: "Old", id: "old" });
  await chat.model();
  expect(await chat.cancel({ turn: "old" })).toEqual({ cancelled: ["old"] });
  const log = await chat.log();
  expect([await chat.cancel({ turn: "old" }), await chat.cancel()]).toEqual([{ cancelled: [] }, { cancelled: [] }]);
  expect(await chat.log()).toEqual(log);

  const result = chat.ask("New");
  const reply = await chat.model();
  expect(await chat.cancel({ turn: "old" })).toEqual({ cancelled: [] });
  say(reply, "Whole");
  expect(await result).toMatchObject({ reason: "completed", content: "Whole" });
});

test("a plain cancel takes the running turn and those queued behind it", async () => {
  const chat = server.scripted();
  await chat.post({ content: "a", id: "a" });
  await chat.model();
  const queued = await chat.stream({ content: "b", id: "b" });
  expect(await chat.cancel()).toEqual({ cancelled: ["a", "b"] });
  expect(typesOf(await queued.all())).toEqual(["MessageQueued", "MessageUnqueued", "PostConversation"]);
  expect(await chat.state()).toMatchObject({ status: "idle", queued: [] });
});

test("a cancel aborts a tool that listens, leaves one that does not, and starts no other", async () => {
  const chat = server.scripted();
  const stream = await chat.stream("Go");
  callTools(await chat.model(), "look", "stubborn", "work");
  const runs = [await chat.tool(), await chat.tool()];
  await chat.cancel();
  expect(descsOf(await stream.all(), "PostToolCall").map(({ code }) => code)).toEqual([
    "outcome_unknown",
    "outcome_unknown",
    "not_run",
  ]);
  const aborted = () => Object.fromEntries(chat.toolRuns().map(({ body, aborted }) => [body.name, aborted]));
  await eventually(() => expect(aborted()).toEqual({ look: true, stubborn: false }));

  for (const run of runs) run.end();
  chat.release();
  expect(await chat.ask("hi")).toMatchObject({ reason: "completed" });
  expect(descsOf(await chat.log(), "PostToolCall")).toHaveLength(3);
  expect(chat.toolRuns()).toHaveLength(2);
});

test.each([0, 1, 2, 3])("a cancel after %i of three calls leaves each with one result", async (finished) => {
  const chat = server.scripted();
  await chat.post("Go");
  callTools(await chat.model(), "work", "work", "work");
  for (let call = 0; call < finished; call++) await chat.finishTool();
  await (finished < 3 ? chat.tool() : chat.model());
  await chat.cancel();
  chat.release();
  expect(await chat.ask("hi")).toMatchObject({ reason: "completed", content: "Re: hi" });
  const results = descsOf(await chat.log(), "PostToolCall").map(({ result }) => result);
  expect(results).toEqual([0, 1, 2].map((call) => (call < finished ? "done" : undefined)));
});

test("a cancel in the middle of a streamed call leaves a history that the provider accepts", async () => {
  const chat = server.scripted();
  const stream = await chat.stream("Go");
  (await chat.model()).toolCall("work", '{"n":');
  await stream.until("ToolCallDelta");
  await chat.cancel();
  chat.release();
  expect(await chat.ask("hi")).toMatchObject({ reason: "completed" });
  expect(chat.toolRuns()).toEqual([]);
});

describe("DELETE", () => {
  const listed = async (id) =>
    (await (await server.send("GET", "/main/chat", as(ADMIN))).json()).conversations.some((entry) => entry.id === id);

  test("in mid-reply aborts the model and ends every kind of reader", async () => {
    const chat = server.scripted();
    const message = { content: "Go", id: "go" };
    const streams = [await chat.stream(message), await chat.follow(), await chat.follow("?turn=go")];
    const waiting = chat.request("POST", "", { content: "Next" }, { accept: "application/json" });
    (await chat.model()).text("So far");
    for (const stream of streams) await stream.until("AssistantMessageDelta");
    await eventually(async () => expect((await chat.state()).queued).toHaveLength(1));

    expect(await chat.json("DELETE")).toEqual({ erased: true });
    for (const stream of streams) expect(typesOf(await stream.all())).not.toContain("PostConversation");
    await expectRefusal(waiting, 410, "erased");
    await expectRefusal(chat.request("GET", `/events?after=${streams[1].frames.at(-1).cursor}`), 410);
    await eventually(() => expect(chat.modelRequests()).toMatchObject([{ aborted: true }]));
    expect([await chat.log(), await listed(chat.id)]).toEqual([[], false]);
  });

  test("is not undone by a tool that returns late, and the id can be used afresh", async () => {
    const chat = server.scripted();
    await chat.post({ content: "Old", id: "same" });
    callTools(await chat.model(), "stubborn");
    await eventually(() => expect(chat.toolRuns()).toHaveLength(1));
    await chat.json("DELETE");
    await chat.finishTool("late");
    await eventually(() => expect(chat.toolRuns()[0].closed).toBe(true));
    expect([await chat.log(), await listed(chat.id)]).toEqual([[], false]);

    chat.release();
    await chat.ask({ content: "New", id: "same" });
    expect(textsOf(await chat.state())).toEqual(["New", "Re: New"]);
    expect(JSON.stringify(await chat.log())).not.toMatch(/Old|"late"/);
    expect(await listed(chat.id)).toBe(true);
  });

  test("ends an idle follower, and succeeds for a conversation that is not there", async () => {
    const chat = server.chat();
    await chat.ask("Hi");
    const follower = await chat.follow();
    await follower.until("PostConversation");
    for (let round = 0; round < 2; round++) expect(await chat.json("DELETE")).toEqual({ erased: true });
    expect((await follower.all()).at(-1).desc.type).toBe("PostConversation");
  });

  test("racing a first message leaves the conversation either stored and listed, or neither", async () => {
    for (let round = 0; round < 15; round++) {
      const chat = server.chat();
      const [sent] = await Promise.all([chat.post("Hi"), chat.json("DELETE")]);
      expect([202, 410]).toContain(sent.status);
      expect(await listed(chat.id)).toBe((await chat.log()).length > 0);
    }
  });
});
