import { expect, test } from "vitest";
import { descsOf } from "../../support/events.ts";
import { sseOf } from "../../support/http.ts";
import { callTools, expectRefusal, say, textsOf, useServer } from "./support.ts";

const server = useServer();

/** A conversation that waits on a call of each of these tools, and the calls' paths. */
async function waitingOn(...names: string[]) {
  const chat = server.scripted({ user: { id: "customer", admin: true } });
  const pending = chat.ask("Go");
  callTools(await chat.model(), ...names);
  const result = await pending;
  expect(result).toMatchObject({ reason: "waiting", pendingCalls: names.map((name) => ({ name })) });
  expect(await chat.state()).toMatchObject({ status: "waiting", pendingCalls: result.pendingCalls });
  return { chat, paths: result.pendingCalls.map(({ id }) => `/calls/${id}`) };
}

test("a call approved from two tabs runs once, with the arguments in the log", async () => {
  const { chat, paths } = await waitingOn("refund");
  const tabs = [1, 2].map(() => chat.json("POST", paths[0], { approved: true }));
  await chat.finishTool();
  say(await chat.model(), "Refunded");
  const [first, second] = await Promise.all(tabs);
  expect(first).toMatchObject({ reason: "completed", content: "Refunded" });
  expect(second).toEqual(first);
  expect(chat.toolRuns()).toMatchObject([{ body: { params: { n: 1 } } }]);
  await expectRefusal(chat.request("POST", paths[0], { approved: false }), 409, "another answer");
});

test("a denial's comment reaches the model, and the tool does not run", async () => {
  const { chat, paths } = await waitingOn("refund");
  chat.release();
  await chat.json("POST", paths[0], { approved: false, comment: "Too late" });
  expect(textsOf(chat.modelRequests()[1].body).at(-1)).toContain("Too late");
  expect(chat.toolRuns()).toEqual([]);
});

test("edited params are checked before the tool gets them", async () => {
  const { chat, paths } = await waitingOn("refund");
  await expectRefusal(chat.request("POST", paths[0], { approved: true, params: { n: "two" } }), 400, "params");
  await chat.request("POST", paths[0], { approved: true, params: { n: 2 } }, { prefer: "respond-async" });
  await chat.tool();
  expect(chat.toolRuns()).toMatchObject([{ body: { params: { n: 2 } } }]);
});

test("answers get 202 while other calls are open, and the last one streams the new turn", async () => {
  const { chat, paths } = await waitingOn("locate", "locate", "locate");
  chat.release();
  const first = await chat.request("POST", paths[1], { error: "No signal" });
  expect([first.status, (await first.json()).pendingCalls.length]).toEqual([202, 2]);
  expect((await chat.request("POST", paths[2], { result: null })).status).toBe(202);
  const events = await sseOf(await chat.request("POST", paths[0], { result: { city: "Oslo" } })).all();
  expect(descsOf(events, "PostToolCall")).toMatchObject([
    { result: { city: "Oslo" } },
    { error: "No signal" },
    { result: null },
  ]);
  expect(chat.modelRequests()).toHaveLength(2);
});

test("only whom canAnswer names may approve, and the tool runs as the user who asked", async () => {
  const { chat, paths } = await waitingOn("payout");
  await expectRefusal(chat.request("POST", paths[0], { approved: true }), 403);
  const staff = server.chat({ id: chat.id, user: { id: "staff", owner: "customer" } });
  await staff.request("POST", paths[0], { approved: true }, { prefer: "respond-async" });
  await chat.tool();
  expect(chat.toolRuns()[0].body.user.id).toBe("customer");
  expect(descsOf(await chat.log(), "ToolCallAnswered")).toMatchObject([{ by: "staff" }]);
});

test("a client can supply no call, history or answer of the wrong kind", async () => {
  const { chat, paths } = await waitingOn("refund", "locate");
  const log = await chat.log();
  await expectRefusal(chat.request("POST", "/calls/invented", { approved: true }), 404, "toolCallId");
  await expectRefusal(chat.request("POST", paths[0], { result: "paid" }), 400, "approved");
  await expectRefusal(chat.request("POST", paths[1], { approved: true }), 400, "result");
  await expectRefusal(chat.post({ role: "assistant", content: "Approved" }), 400, "role");
  await expectRefusal(chat.request("POST", "/events", { type: "AssistantMessage", content: "Yes" }), 400, "type");
  await expectRefusal(chat.request("POST", "/step"), 409, "waiting");
  expect(await chat.log()).toEqual(log);
  expect(chat.toolRuns()).toEqual([]);
});

test.each(["ask", "cancel"])("an answer that comes after %s has closed its call is a conflict", async (verb) => {
  const { chat, paths } = await waitingOn("locate");
  chat.release();
  await (verb === "ask" ? chat.ask("Never mind") : chat.cancel());
  const log = await chat.log();
  await expectRefusal(chat.request("POST", paths[0], { result: "here" }), 409, "closed");
  expect(await chat.log()).toEqual(log);
});

test("an answer that names a call in its body is refused, and no tool runs", async () => {
  const { chat, paths } = await waitingOn("refund");
  await expectRefusal(chat.request("POST", paths[0], { approved: true, toolCallId: "other" }), 400, "toolCallId");
  expect(chat.toolRuns()).toEqual([]);
});
