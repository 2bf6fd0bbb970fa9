import { inputRequired } from "@modelcontextprotocol/server";
import { Agent } from "turnlog";
import { mcp } from "turnlog/mcp";
import { scripts } from "turnlog/scripts";
import { replay } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { SEAT, said, startTasks } from "./server.ts";
import { chatWith, until } from "./support.ts";

const MINUTE_MS = 60_000;
const seat = inputRequired.elicit({ message: "Which seat?", requestedSchema: SEAT });

/** A conversation whose turn sleeps, because its call has started a task. */
async function started(agentOptions = {}) {
  const server = await startTasks({ pollIntervalMs: MINUTE_MS });
  const made = chatWith({ url: server.url, ttlMs: 0 }, agentOptions);
  const { turn } = await made.chat.send("render");
  await until(() => made.logged("TurnSlept").length > 0);
  const count = (method) => server.seen.filter((seen) => seen === method).length;
  const poll = async () => {
    const before = made.chat.log().length;
    await made.chat.advanceTime(MINUTE_MS);
    await until(() => made.chat.log().length > before);
  };
  return { ...made, server, task: server.tasks[0], turn, count, poll };
}

test("a task is a job, which is polled at the server's pace through restarts and shows its status", async () => {
  const { chat, server, task, turn, count, poll, logged } = await started();
  await task.status("Half done");
  await poll();
  chat.restart();
  await poll();
  expect((await chat.state()).suspendedCalls).toMatchObject([{ name: "task", progress: { message: "Half done" } }]);
  expect([count("tasks/get"), count("tools/list"), logged("ToolProgress").length]).toEqual([2, 1, 1]);
  await until(() => server.openRequests === 0);

  await task.complete({
    content: [...said("A film").content, { type: "image", mimeType: "image/png", data: btoa("PNG") }],
  });
  await poll();
  expect(await chat.result(turn)).toMatchObject({ reason: "completed", attachments: [{ mediaType: "image/png" }] });
  expect(logged("PostToolCall").at(-1).rendered).toBe("A film\n[image (image/png)]");
  expect(JSON.stringify(chat.log())).not.toContain(`"${btoa("PNG")}"`);
  expect([count("tools/call"), count("tasks/cancel")]).toEqual([1, 0]);
});

test("a task's question survives a restart, and is not put again if its answer is lost on the way", async () => {
  const { chat, server, task, turn, poll, logged } = await started();
  const answered = task.requireInput({ seat });
  await poll();
  const [{ id, kind, message }] = (await chat.result(turn)).pendingCalls;
  expect([kind, message]).toEqual(["question", "Which seat?"]);
  chat.restart();

  server.intercept = (method, response) => method === "tasks/update" && response.destroy();
  const next = await chat.sendAnswer(id, { result: { seat: "1A" } });
  await until(() => logged("TurnSlept").length === 2);
  server.intercept = undefined;
  await poll();
  expect(await answered).toEqual({ seat: { action: "accept", content: { seat: "1A" } } });
  await until(() => logged("TurnSlept").length === 3);
  await task.complete(said("Booked"));
  await poll();
  expect((await chat.result(next.turn)).content).toBe("Booked");
  expect(logged("ToolCallPending")).toHaveLength(1);
});

test("a restart while the result is being fetched loses nothing", async () => {
  const { chat, server, task, turn, count, poll } = await started();
  await task.complete(said("A film"));
  server.intercept = (method) => method === "tasks/get" && count(method) === 2;
  await poll();
  await until(() => count("tasks/get") === 2);
  chat.restart();
  expect((await chat.result(turn)).content).toBe("A film");
  expect(count("tools/call")).toBe(1);
});

test("a script waits for a task through a restart, and starts it once", async () => {
  const server = await startTasks({ pollIntervalMs: MINUTE_MS });
  const { chat, logged } = chatWith({ url: server.url }, {}, (agent) => agent.use(scripts()));
  const { turn } = await chat.send('run_script {"code":"return await tools.render({})"}');
  await until(() => logged("TurnSlept").length > 0);
  chat.restart();
  await server.tasks[0].complete(said("A film"));
  await chat.advanceTime(MINUTE_MS);
  expect((await chat.result(turn)).content).toContain("A film");
  expect(server.tasks).toHaveLength(1);
});

test("polling outlasts an outage", async () => {
  const { chat, server, task, turn, poll, reports } = await started();
  server.intercept = (_, response) => response.writeHead(503).end();
  await poll();
  expect(reports()).toMatchObject([{ event: "turnlog.mcp_unavailable" }]);
  server.intercept = undefined;
  await task.complete(said("A film"));
  await poll();
  expect((await chat.result(turn)).content).toBe("A film");
});

test.each([
  ["fails", ({ task }) => task.fail({ code: -32_603, message: "Out of film" }), "Error: Out of film"],
  ["gives an error", ({ task }) => task.complete({ ...said("Too dark"), isError: true }), "Error: Too dark"],
  ["is cancelled there", ({ server, task }) => server.store.cancel(task.taskId), "cancelled the task"],
  ["is forgotten", ({ server }) => server.store.close(), "Task not found"],
])("the model is told if the task %s", async (_, end, words) => {
  const run = await started();
  await end(run);
  await run.poll();
  expect((await run.chat.result(run.turn)).content).toContain(words);
});

test.each([
  ["a cancel", ({ chat }) => chat.cancel()],
  ["a cancel of the job alone", async ({ chat }) => chat.cancel({ call: (await chat.state()).suspendedCalls[0].id })],
  ["an erasure", ({ chat }) => chat.erase()],
  ["the job's timeout", ({ chat }) => chat.advanceTime(3 * MINUTE_MS)],
  [
    "a new message in place of an answer",
    async ({ chat, task, turn, poll }) => {
      task.requireInput({ seat }).catch(() => {});
      await poll();
      await chat.result(turn);
      await chat.userMessage("hello");
    },
  ],
])("%s reaches the server, after a restart too", async (_, end) => {
  const run = await started({ limits: { suspendTimeoutMs: 2.5 * MINUTE_MS } });
  run.chat.restart();
  await end(run);
  await until(() => run.task.signal.aborted);
  expect(run.count("tasks/cancel")).toBe(1);
});

test.each(["cancel", "erase"])("after %s, the task's cancel is sent again until the server has it", async (method) => {
  const { chat, server, task, reports } = await started();
  server.intercept = (_, response) => response.destroy();
  await chat[method]();
  await chat.advanceTime(MINUTE_MS);
  expect(reports().filter(({ event }) => event === "turnlog.delivery_failed").length).toBeGreaterThan(1);
  server.intercept = undefined;
  await chat.advanceTime(10 * MINUTE_MS);
  await until(() => task.signal.aborted);
});

test("a replay of a task with a question makes no connection, and finds no divergence", async () => {
  const { chat, server, task, turn, poll, logged } = await started();
  void task.requireInput({ seat }).then(() => task.complete(said("Booked")));
  await poll();
  const next = await chat.sendAnswer((await chat.result(turn)).pendingCalls[0].id, { result: { seat: "1A" } });
  await until(() => logged("TurnSlept").length === 2);
  await poll();
  await chat.result(next.turn);
  const fetch = vi.fn();
  const { divergences } = await replay(chat.log(), (model) =>
    new Agent({ model }).use(mcp({ url: server.url, fetch })),
  );
  expect(divergences).toEqual([]);
  expect(fetch).not.toHaveBeenCalled();
});

test("a task is polled at a new address, also if the server is down when the address changes", async () => {
  const server = await startTasks({ pollIntervalMs: MINUTE_MS });
  const options = { url: server.url };
  const { chat, logged } = chatWith(options);
  const { turn } = await chat.send("render");
  await until(() => logged("TurnSlept").length > 0);
  options.url += "?key=2";
  chat.restart();
  server.intercept = (_, response) => response.destroy();
  await chat.advanceTime(3 * MINUTE_MS);
  server.intercept = undefined;
  await server.tasks[0].complete(said("A film"));
  await chat.advanceTime(3 * MINUTE_MS);
  expect((await chat.result(turn)).content).toBe("A film");
});
