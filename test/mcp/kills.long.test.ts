// Questions and tasks of the official server package, on a workerd that is sent SIGKILL.
import { inputRequired } from "@modelcontextprotocol/server";
import { expect, onTestFinished, test } from "vitest";
import { chatAt } from "../support/http.ts";
import { startKillable } from "../worker/object/killable.ts";
import { SEAT, said, startAsking, startTasks } from "./server.ts";
import { until } from "./support.ts";

async function chatsOn({ url }) {
  const API_TOKEN = crypto.randomUUID();
  const worker = await startKillable({ entry: "test/mcp/worker.ts", vars: { MCP_URLS: [url], API_TOKEN } });
  onTestFinished(() => worker.close());
  return { worker, newChat: () => chatAt(worker.url, { authorization: `Bearer ${API_TOKEN}`, "x-user-id": "user-1" }) };
}

const lastOf = async (chat, type) => (await chat.log()).findLast(({ desc }) => desc.type === type)?.desc;
const completed = (chat) => until(async () => (await lastOf(chat, "PostConversation"))?.reason === "completed");
const answer = (chat, id) =>
  chat.request("POST", `/calls/${id}`, { result: { seat: "1A" } }, { prefer: "respond-async" });

test("a kill while a question waits loses nothing, and one while its answer is being sent repeats nothing", async () => {
  const server = await startAsking();
  const { worker, newChat } = await chatsOn(server);
  const [waiting, sending] = [newChat(), newChat()];
  const [first] = (await waiting.ask("book")).pendingCalls;
  const [second] = (await sending.ask("book")).pendingCalls;
  server.seen.length = 0;
  server.intercept = (method) => method === "tools/call";
  await answer(sending, second.id);
  await until(() => server.seen.includes("tools/call"));
  await worker.kill();
  server.intercept = undefined;
  await worker.start();

  await answer(waiting, first.id);
  await Promise.all([completed(waiting), completed(sending)]);
  expect((await lastOf(waiting, "AssistantMessage")).content).toBe("booked 1A under hold-7");
  expect((await lastOf(sending, "PostToolCall")).code).toBe("outcome_unknown");
  expect(server.effects).toEqual(["held", "held", "booked 1A"]);
  expect(server.seen).not.toContain("tools/list");
});

test("the alarm alone carries a task through kills in a poll and in its answer, and a cancel reaches the server", async () => {
  const server = await startTasks();
  const { worker, newChat } = await chatsOn(server);
  const killAt = async (wanted: string, cause = async () => {}) => {
    server.seen.length = 0;
    server.intercept = (method) => method === wanted;
    await cause();
    await until(() => server.seen.includes(wanted));
    await worker.kill();
    server.intercept = undefined;
    await worker.start();
  };
  const [chat, cancelled] = [newChat(), newChat()];
  for (const each of [chat, cancelled]) {
    await each.post("render");
    await until(() => lastOf(each, "TurnSlept"));
  }
  await killAt("tasks/get");

  const [task, other] = server.tasks;
  const seat = inputRequired.elicit({ message: "Which seat?", requestedSchema: SEAT });
  const done = task.requireInput({ seat }).then(({ seat }) => task.complete(said(`booked ${seat.content.seat}`)));
  const { toolCall } = await until(() => lastOf(chat, "ToolCallPending"));
  await killAt("tasks/update", () => answer(chat, toolCall.id));
  // No request is made here, so only the alarm can send the answer again.
  await done;
  await completed(chat);
  expect((await lastOf(chat, "AssistantMessage")).content).toBe("booked 1A");

  await cancelled.cancel();
  await until(() => other.signal.aborted && server.openRequests === 0);
  expect(server.tasks).toHaveLength(2);
});
