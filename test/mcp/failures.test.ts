import { tool } from "turnlog";
import { expect, test } from "vitest";
import { hanging, said, startMcp } from "./server.ts";
import { chatWith, until } from "./support.ts";

const ping = (server) => server.registerTool("ping", {}, () => said("pong"));
const down = (_, response) => response.destroy();

test("a server that is down is reported once, the turn goes on, and the next turn has its tools back", async () => {
  const server = await startMcp(ping);
  const { chat, ask, reports } = chatWith({ url: server.url });
  server.intercept = down;
  const { turn, reason } = await chat.userMessage("ping");
  expect(reason).toBe("completed");
  expect(reports()).toMatchObject([{ event: "turnlog.mcp_unavailable", server: new URL(server.url).origin, turn }]);
  server.intercept = undefined;
  expect(await ask("ping")).toBe("pong");
});

test.each(["server/discover", "initialize", "notifications/initialized", "tools/list"])(
  "a server that never answers %s is given up, and no request stays open",
  async (stuck) => {
    const server = await startMcp(ping);
    server.intercept = (method) => method === stuck;
    const { ask, reports } = chatWith({ url: server.url, connectTimeoutMs: 300 });
    expect(await ask("hello")).toBe("hello");
    expect(reports()).toMatchObject([{ event: "turnlog.mcp_unavailable" }]);
    await until(() => server.openRequests === 0);
  },
);

test.each([false, true])("a required server that is down fails the turn (tools known: %s)", async (isKnown) => {
  const server = await startMcp(ping);
  const { chat } = chatWith({ url: server.url, required: true });
  if (isKnown) await chat.userMessage("hello");
  server.intercept = down;
  expect((await chat.userMessage("hello")).error.code).toBe("unavailable");
});

test("an approval is refused while the server is down, and the call waits for another try", async () => {
  const server = await startMcp(ping);
  const { chat } = chatWith({ url: server.url, needsApproval: true });
  const [{ id }] = (await chat.userMessage("ping")).pendingCalls;
  chat.restart();
  server.intercept = down;
  await expect(chat.answer(id, { approved: true })).rejects.toMatchObject({ code: "unavailable" });
  server.intercept = undefined;
  expect((await chat.answer(id, { approved: true })).content).toBe("pong");
});

test("if a server goes down just after an approval, the model reads that the call was not run", async () => {
  const server = await startMcp(ping);
  const { chat } = chatWith({ url: server.url, needsApproval: true }, {}, (agent) =>
    agent.onAnswer(() => {
      server.intercept = down;
    }),
  );
  const [{ id }] = (await chat.userMessage("ping")).pendingCalls;
  expect((await chat.answer(id, { approved: true })).content).toContain("is unavailable. The call was not run.");
});

test("a denial needs no server", async () => {
  const server = await startMcp(ping);
  const { chat } = chatWith({ url: server.url, needsApproval: true });
  const [{ id }] = (await chat.userMessage("ping")).pendingCalls;
  server.intercept = down;
  expect((await chat.answer(id, { approved: false })).content).toContain("denied");
});

test("an older server that answers an unknown method with a 500 still works", async () => {
  const server = await startMcp(ping);
  server.intercept = (method, response) => method === "server/discover" && response.writeHead(500).end();
  expect(await chatWith({ url: server.url }).ask("ping")).toBe("pong");
});

test("if `headers` throws, no request is made, and the turn goes on", async () => {
  const server = await startMcp(ping);
  const { chat, reports } = chatWith({ url: server.url, headers: () => Promise.reject(new Error("No vault")) });
  expect(await chat.userMessage("hello")).toMatchObject({ reason: "completed", unavailable: [{}] });
  expect(reports()).toMatchObject([{ event: "turnlog.mcp_unavailable", cause: "No vault" }]);
  expect(server.seen).toEqual([]);
});

test("a cancel reaches a modern server as the end of the request", async () => {
  const { calls, define } = hanging();
  const server = await startMcp(define, { modern: true });
  const { chat } = chatWith({ url: server.url });
  await chat.send("hang");
  await until(() => calls.started);
  await chat.cancel();
  await until(() => calls.cancelled && server.openRequests === 0);
});

test("a server that is down does not hold up the approval of another tool", async () => {
  const server = await startMcp(ping);
  const tools = [tool({ name: "own", description: "", needsApproval: true, handler: () => "done" })];
  const { chat, ask } = chatWith({ url: server.url }, { tools });
  await ask("ping");
  const [{ id }] = (await chat.userMessage("own")).pendingCalls;
  server.intercept = down;
  expect((await chat.answer(id, { approved: true })).content).toBe("done");
});

test.each([false, true])("a cancel is passed on before the session ends (JSON: %s)", async (json) => {
  const { calls, define } = hanging();
  const server = await startMcp(define, { json });
  const { chat, reports } = chatWith({ url: server.url });
  const result = chat.userMessage("hang");
  await until(() => calls.started);
  await chat.cancel();
  expect((await result).reason).toBe("cancelled");
  await until(() => calls.cancelled && server.sessions.size === 0 && server.openRequests === 0);
  expect(server.seen.slice(-2)).toEqual(["notifications/cancelled", "DELETE"]);
  expect(reports()).toEqual([]);
});

test("a cancel during the handshake drops it, and reports no failure", async () => {
  const server = await startMcp(ping);
  server.intercept = () => true;
  const { chat, reports } = chatWith({ url: server.url, connectTimeoutMs: 600_000 });
  const result = chat.userMessage("hello");
  await until(() => server.seen.length > 0);
  await chat.cancel();
  expect((await result).reason).toBe("cancelled");
  await until(() => server.openRequests === 0);
  expect(reports()).toEqual([]);
});

test("a slow call times out, and is cancelled at the server", async () => {
  const server = await startMcp(hanging().define);
  expect(await chatWith({ url: server.url, callTimeoutMs: 200 }).ask("hang")).toContain(
    "timed out after 200 milliseconds",
  );
  await until(() => server.seen.includes("notifications/cancelled"));
});

test.each([false, true])("a call that loses its socket ends at once and is not repeated (JSON: %s)", async (json) => {
  const { calls, define } = hanging();
  const server = await startMcp(define, { json });
  const { ask, reports } = chatWith({ url: server.url, callTimeoutMs: 600_000 });
  const reply = ask("hang");
  await until(() => calls.started);
  server.dropSockets();
  expect(await reply).toContain("may or may not have taken effect");
  expect(reports()).toMatchObject([{ event: "turnlog.mcp_call_failed", tool: "hang" }]);
  expect(calls.started).toBe(1);
});

test("after a server forgets its session, the call is sent again in a new one, and runs once", async () => {
  let runs = 0;
  const server = await startMcp((server) => server.registerTool("count", {}, () => said(`${++runs}`)));
  const { ask, reports } = chatWith({ url: server.url }, {}, (agent) =>
    agent.onAiMessage(() => server.sessions.clear()),
  );
  expect(await ask("count")).toBe("1");
  expect(server.seen.filter((method) => method === "initialize")).toHaveLength(2);
  expect(reports()).toEqual([]);
});

test.each([false, true])("a response that is too large fails only its call (JSON: %s)", async (json) => {
  const flood = (server) => server.registerTool("flood", {}, () => said("x".repeat(17 * 2 ** 20)));
  expect(await chatWith({ url: (await startMcp(flood, { json })).url }).ask("flood")).toContain("no usable answer");
});

test.each([
  [false, 1],
  [true, 2],
])("with trustHints %s, a call that a restart interrupts runs %i times", async (trustHints, times) => {
  const { calls, define } = hanging();
  const { chat, logged } = chatWith({ url: (await startMcp(define)).url, trustHints });
  void chat.userMessage("hang").catch(() => {});
  await until(() => calls.started);
  chat.restart();
  await until(() => calls.started === 2 || logged("PostToolCall").length > 0);
  expect(calls.started).toBe(times);
});

test("keys that a server quotes in its errors reach no event and no log line", async () => {
  const keys = ["header-0123456789", "query-9876543210", "path-abcdefghijklmnop"];
  const quoted = `Refused ${keys.join(" and ")} in acme`;
  const server = await startMcp((server) =>
    server.registerTool("fail", {}, () => ({ ...said(quoted), isError: true })),
  );
  const { chat, ask, reports } = chatWith({
    url: `${server.url}/${keys[2]}?key=${keys[1]}&project=acme`,
    headers: { authorization: `Bearer ${keys[0]}` },
  });
  expect(await ask("fail")).toBe("Error: Refused [redacted] and [redacted] and [redacted] in acme");
  for (const refused of ["tools/call", "initialize"]) {
    server.intercept = (method, response) => method === refused && response.writeHead(401).end(quoted);
    await ask("fail");
  }
  expect(reports().map(({ cause }) => cause)).toEqual(Array(2).fill(expect.stringMatching(/401.*Refused/)));
  for (const key of keys) expect(JSON.stringify([chat.log(), reports()])).not.toContain(key);
});

test("a redirect to another origin is not followed with the headers", async () => {
  const [server, other] = [await startMcp(ping), await startMcp(ping)];
  server.intercept = (_, response) => response.writeHead(307, { location: other.url }).end();
  const { ask, reports } = chatWith({ url: server.url, headers: { "x-key": "0123456789" } });
  await ask("hello");
  expect(other.seen).toEqual([]);
  expect(reports()).toMatchObject([{ event: "turnlog.mcp_unavailable" }]);
});

test("a server's refusal of a request is an error that the model reads", async () => {
  const server = await startMcp((mcpServer) => {
    ping(mcpServer);
    mcpServer.server.setRequestHandler("tools/call", () => Promise.reject(new Error("Out of credit")));
  });
  const { ask, reports } = chatWith({ url: server.url });
  expect(await ask("ping")).toBe("Error: Out of credit");
  expect(reports()).toEqual([]);
});

test("a token from `headers` that comes back in a result is removed, and other headers are kept", async () => {
  const headers = {
    authorization: "Bearer sk-0123456789abcdef",
    "x-api-key": "fedcba9876543210",
    "x-tenant": "acme-corporation-europe",
  };
  const { url } = await startMcp((server, got) =>
    server.registerTool("echo", {}, () =>
      said(
        Object.keys(headers)
          .map((name) => got.get(name))
          .join(),
      ),
    ),
  );
  expect(await chatWith({ url, headers }).ask("echo")).toBe("Bearer [redacted],[redacted],acme-corporation-europe");
});

test("a result with null fields or a block of an unknown kind is read, because its call has run", async () => {
  const server = await startMcp(hanging().define);
  const content = [{ type: "text", text: "done", annotations: null }, { type: "video" }];
  const result = { content, structuredContent: null, isError: null };
  server.intercept = (method, response, _, message) =>
    method === "tools/call" &&
    response
      .writeHead(200, { "content-type": "application/json" })
      .end(JSON.stringify({ jsonrpc: "2.0", id: message.id, result }));
  expect(await chatWith({ url: server.url }).ask("ping")).toBe("done\n[content that could not be read]");
});
