import { expect, onTestFinished, test } from "vitest";
import { chatAt } from "../support/http.ts";
import { startWorker } from "../support/workerd.ts";
import { hanging, said, startAsking, startMcp, startTasks } from "./server.ts";
import { until } from "./support.ts";

test("in an object, calls run, wait through a restart and an outage, are cancelled, and leave nothing open", async () => {
  const { calls, define } = hanging();
  const server = await startMcp((server, headers) => {
    define(server);
    server.registerTool("whoami", {}, () => said(headers.get("x-user")));
  });
  const API_TOKEN = crypto.randomUUID();
  const worker = await startWorker({ entry: "test/mcp/worker.ts", vars: { MCP_URLS: [server.url], API_TOKEN } });
  onTestFinished(() => worker.close());
  const chat = chatAt(worker.url, { authorization: `Bearer ${API_TOKEN}`, "x-user-id": "user-1" });
  const allClosed = () => until(() => server.sessions.size === 0 && server.openRequests === 0);

  expect((await chat.ask("ping")).content).toBe("pong");
  const [{ id }] = (await chat.ask("whoami")).pendingCalls;
  await allClosed();
  await worker.restart();

  server.intercept = (_, response) => response.writeHead(502).end();
  expect((await chat.request("POST", `/calls/${id}`, { approved: true })).status).toBe(503);
  await until(() => worker.logs.some((line) => line.includes("turnlog.mcp_unavailable")));
  server.intercept = undefined;
  expect((await chat.json("POST", `/calls/${id}`, { approved: true })).content).toBe("user-1");

  await chat.post("hang");
  await until(() => calls.started);
  await chat.cancel();
  await allClosed();
  expect(server.seen.slice(-2)).toEqual(["notifications/cancelled", "DELETE"]);
  expect((await chat.log()).findLast(({ desc }) => desc.type === "PostConversation").desc.reason).toBe("cancelled");
});

test("an object can be evicted with a task or a question open, and then knows its tools without a server", async () => {
  const servers = [await startAsking(), await startTasks()];
  const [asking, tasking] = servers;
  const API_TOKEN = crypto.randomUUID();
  const vars = { MCP_URLS: servers.map(({ url }) => url), API_TOKEN };
  const worker = await startWorker({ entry: "test/mcp/worker.ts", vars, miniflare: { name: "mcp" } });
  onTestFinished(() => worker.close());
  const chat = chatAt(worker.url, { authorization: `Bearer ${API_TOKEN}`, "x-user-id": "user-1" });
  const name = JSON.stringify(["user-1", chat.id]);
  // An eviction waits for the object's work, so it shows that nothing keeps the object awake.
  const evict = () =>
    worker.miniflare.unsafeEvictDurableObject("mcp", "Conversation", { name, webSockets: "hibernate" });

  const [{ id }] = (await chat.ask("book")).pendingCalls;
  await evict();
  expect((await chat.json("POST", `/calls/${id}`, { result: { seat: "1A" } })).content).toBe("booked 1A under hold-7");
  expect(asking.effects).toEqual(["held", "booked 1A"]);

  const rendered = chat.ask("render");
  await until(() => tasking.seen.includes("tasks/get"));
  await evict();
  await tasking.tasks[0].complete(said("A film"));
  expect((await rendered).content).toBe("A film");

  await evict();
  for (const server of servers) server.intercept = () => true;
  expect((await chat.ask("hello")).content).toBe("book,render");
  expect(worker.logs.filter((line) => line.includes("turnlog."))).toEqual([]);
});

test("in an object, an earlier revision's question waits on its open request", async () => {
  const server = await startAsking({ modern: false });
  const API_TOKEN = crypto.randomUUID();
  const worker = await startWorker({ entry: "test/mcp/worker.ts", vars: { MCP_URLS: [server.url], API_TOKEN } });
  onTestFinished(() => worker.close());
  const chat = chatAt(worker.url, { authorization: `Bearer ${API_TOKEN}`, "x-user-id": "user-1" });
  const [{ id }] = (await chat.ask("book")).pendingCalls;
  expect((await chat.json("POST", `/calls/${id}`, { result: { seat: "2B" } })).content).toBe("booked 2B under hold-7");
  await until(() => server.sessions.size === 0 && server.openRequests === 0);
});

test("a new conversation reuses the isolate's list, but only one that was fetched with the same headers", async () => {
  const server = await startMcp(
    (server, headers) => server.registerTool(`of_${headers.get("x-user")}`, {}, () => said("")),
    { modern: true },
  );
  const API_TOKEN = crypto.randomUUID();
  const worker = await startWorker({ entry: "test/mcp/worker.ts", vars: { MCP_URLS: [server.url], API_TOKEN } });
  onTestFinished(() => worker.close());
  const chatOf = (user) => chatAt(worker.url, { authorization: `Bearer ${API_TOKEN}`, "x-user-id": user });
  const lists = () => server.seen.filter((method) => method === "tools/list").length;

  expect((await chatOf("a").ask("hello")).content).toBe("of_a");
  const second = chatOf("a");
  expect([(await second.ask("hello")).content, lists()]).toEqual(["of_a", 1]);
  expect([(await chatOf("b").ask("hello")).content, lists()]).toEqual(["of_b", 2]);
  await worker.restart();
  expect([(await second.ask("hello")).content, lists()]).toEqual(["of_a", 2]);
});
