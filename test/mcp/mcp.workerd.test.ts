import { expect, onTestFinished, test } from "vitest";
import { chatAt } from "../support/http.ts";
import { startWorker } from "../support/workerd.ts";
import { hanging, said, startMcp } from "./server.ts";
import { until } from "./support.ts";

test("in an object, calls run, wait through a restart and an outage, are cancelled, and leave nothing open", async () => {
  const { calls, define } = hanging();
  const server = await startMcp((server, headers) => {
    define(server);
    server.registerTool("whoami", {}, () => said(headers.get("x-user")));
  });
  const API_TOKEN = crypto.randomUUID();
  const worker = await startWorker({ entry: "test/mcp/worker.ts", vars: { MCP_URL: server.url, API_TOKEN } });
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
  expect((await chat.log()).at(-1).desc.reason).toBe("cancelled");
});
