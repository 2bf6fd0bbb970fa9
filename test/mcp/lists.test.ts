// How a conversation keeps a server's list of tools, and when a turn waits for one.
import { Agent } from "turnlog";
import { mcp } from "turnlog/mcp";
import { toolSearch } from "turnlog/search";
import { replay, scriptedModel } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import { listing, said, startMcp } from "./server.ts";
import { chatWith, until } from "./support.ts";

const ping = (server) => server.registerTool("ping", {}, () => said("pong"));
const plain = (name) => ({ name, inputSchema: { type: "object" } });
const lists = (server) => server.seen.filter((method) => method === "tools/list").length;
const HOUR_MS = 3_600_000;

describe.each([false, true])("modern: %s", (modern) => {
  test("a known list is used after a restart, and only a call makes a connection", async () => {
    const server = await startMcp(ping, { modern });
    const { chat, ask, names, logged } = chatWith({ url: server.url });
    await ask("hello");
    await until(() => server.sessions.size === 0 && server.openRequests === 0);
    server.seen.length = 0;
    chat.restart();
    await ask("hello");
    await chat.advanceTime(1_000);
    expect(names()).toEqual(["ping"]);
    expect(await ask("ping")).toBe("pong");
    await until(() => server.sessions.size === 0 && server.openRequests === 0);
    const handshake = modern ? [] : ["initialize", "notifications/initialized", "DELETE"];
    expect(server.seen.filter((method) => method !== "GET").sort()).toEqual(
      ["server/discover", ...handshake, "tools/call"].sort(),
    );
    expect(logged("McpToolsListed")).toHaveLength(1);
  });

  test("with five stale lists, a turn ends before any server has answered, and the next turn has the new tools", async () => {
    const tools = [plain("old")];
    const servers = await Promise.all([1, 2, 3, 4, 5].map(() => startMcp(listing(tools), { modern })));
    const [first, ...others] = servers.map(({ url }, index) => ({ url, prefix: `s${index}` }));
    const { chat, ask, names, logged } = chatWith(first, {}, (agent) => others.map((other) => agent.use(mcp(other))));
    await ask("hello");
    await until(() => servers.every(({ sessions, openRequests }) => sessions.size + openRequests === 0));
    await chat.advanceTime(2 * HOUR_MS);
    chat.restart();

    tools[0] = plain("new");
    const gate = Promise.withResolvers();
    for (const server of servers) server.intercept = () => gate.promise;
    expect(await ask("hello")).toBe("hello");
    expect(names()).toEqual(servers.map((_, index) => `s${index}_old`));
    await until(() => servers.every(({ openRequests }) => openRequests > 0));
    gate.resolve();
    await until(() => logged("McpToolsListed").length === 10);
    await ask("hello");
    expect(names().sort()).toEqual(servers.map((_, index) => `s${index}_new`));
    await until(() => servers.every(({ sessions, openRequests }) => sessions.size + openRequests === 0));
  });

  test.each([
    ["never advances", () => "same", 2],
    ["goes round", (cursor) => (cursor === "a" ? "b" : "a"), 3],
    ["never ends", (cursor = "") => `${cursor}x`, 64],
  ])("a cursor that %s leaves the tools that were read", async (_, next, pages) => {
    const endless = ({ server }) => {
      server.registerCapabilities({ tools: {} });
      server.setRequestHandler("tools/list", ({ params }) => ({
        tools: [plain(`t_${params?.cursor ?? ""}`)],
        nextCursor: next(params?.cursor),
      }));
    };
    const server = await startMcp(endless, { modern });
    const { ask, names, reports } = chatWith({ url: server.url });
    await ask("hello");
    expect([lists(server), names().length]).toEqual([pages, pages]);
    expect(reports()).toMatchObject([{ event: "turnlog.mcp_list_cut" }]);
  });

  test("a replay has the recorded tools and results, makes no connection, and notices a change of the agent", async () => {
    const tools = [plain("old")];
    const server = await startMcp(listing(tools), { modern });
    const options = { url: server.url, prefix: "s", needsApproval: ["new"], ttlMs: 0 };
    const { chat, ask, logged } = chatWith(options);
    await ask("s_old");
    tools.push(plain("new"));
    await ask("hello");
    await until(() => logged("McpToolsListed").length === 2);
    const [{ id }] = (await chat.userMessage("s_new")).pendingCalls;
    expect((await chat.answer(id, { approved: true })).content).toBe("ran new");

    const fetch = vi.fn();
    const replayed = (more) =>
      replay(chat.log(), (model) => new Agent({ model }).use(mcp({ ...options, fetch, ...more })));
    expect((await replayed({})).divergences).toEqual([]);
    expect((await replayed({ required: true })).divergences).toEqual([]);
    expect((await replayed({ allow: ["new"] })).divergences).not.toEqual([]);
    expect(fetch).not.toHaveBeenCalled();
  });
});

test("a list that the server gives no time is refreshed after every turn, and stored only when it changes", async () => {
  const server = await startMcp(ping, { modern: true, ttlMs: 0 });
  const { ask, logged } = chatWith({ url: server.url });
  await ask("hello");
  await until(async () => (await ask("hello")) && lists(server) >= 3);
  expect([logged("McpToolsListed").length, logged("McpListChecked").length]).toEqual([1, 0]);
});

test("a call that the server refuses makes the list stale", async () => {
  let name = "old";
  const server = await startMcp((server) => server.registerTool(name, {}, () => said(name)), { modern: true });
  const { chat, ask, logged } = chatWith({ url: server.url });
  await ask("hello");
  name = "new";
  expect(await ask("old")).toContain("not found");
  chat.restart();
  await ask("hello");
  await until(() => logged("McpToolsListed").length === 2);
  expect(await ask("new")).toBe("new");
});

test("a server that hangs delays one turn, the model and the page are told, and the model can try it again", async () => {
  const server = await startMcp(ping, { modern: true });
  let connectTimeoutMs = 100;
  const { chat, ask, offered, names } = chatWith(() => [
    { url: "https://tracker.example/mcp", fetch: server.fetch, prefix: "tracker", connectTimeoutMs },
  ]);
  const unavailable = [{ server: "tracker", message: expect.stringContaining('"tracker" is unavailable') }];
  server.intercept = () => true;
  expect(await chat.userMessage("hello")).toMatchObject({ reason: "completed", unavailable });
  expect(await ask("tracker_connect")).toBe('Error: The server "tracker" is unavailable.');

  connectTimeoutMs = HOUR_MS;
  chat.restart();
  expect(await chat.userMessage("hello")).toMatchObject({ reason: "completed", unavailable });
  expect(offered()).toMatchObject([{ name: "tracker_connect", description: expect.stringContaining("unavailable") }]);
  expect((await Array.fromAsync(chat.export())).map(({ desc }) => desc.type)).toContain("ToolsUnavailable");

  server.intercept = undefined;
  expect(await ask("tracker_connect")).toContain("Its tools: tracker_ping");
  expect(names()).toEqual(["tracker_ping"]);
  expect(await chat.userMessage("tracker_ping")).not.toHaveProperty("unavailable");
});

test("a server that has failed twice is not waited for, and its tools come back by themselves", async () => {
  const server = await startMcp(ping, { modern: true });
  const { ask, logged } = chatWith({ url: server.url });
  server.intercept = (_, response) => response.writeHead(503).end();
  await ask("hello");
  await ask("hello");
  const gate = Promise.withResolvers();
  server.intercept = () => gate.promise;
  expect(await ask("hello")).toBe("hello");
  gate.resolve();
  await until(() => logged("McpToolsListed").length > 0);
  expect(await ask("ping")).toBe("pong");
});

test.each([
  [503, "is unavailable"],
  [401, "refused the credentials (HTTP 401)"],
])("if a known server answers %i, its call says so to the model and the page", async (status, words) => {
  const server = await startMcp(ping, { modern: true });
  const { ask, logged } = chatWith({ url: server.url, prefix: "s" });
  await ask("hello");
  server.intercept = (_, response) => response.writeHead(status).end();
  const error = `The server "s" ${words}. The call was not run.`;
  expect(await ask("s_ping")).toBe(`Error: ${error}`);
  expect(logged("PostToolCall")).toMatchObject([{ error }]);
});

test("two servers that differ only in their headers have a list each", async () => {
  const { url } = await startMcp((server, headers) => server.registerTool(headers.get("x-set"), {}, () => said("")));
  const { ask, names } = chatWith({ url, headers: { "x-set": "a" } }, {}, (agent) =>
    agent.use(mcp({ url, headers: { "x-set": "b" } })),
  );
  await ask("hello");
  await ask("hello");
  expect(names()).toEqual(["a", "b"]);
});

test("deferred tools are found by a search, and called under their own names", async () => {
  const { url } = await startMcp(ping, { modern: true });
  const { ask, names, logged } = chatWith({ url, prefix: "s", deferred: true }, {}, (agent) => agent.use(toolSearch()));
  expect(await ask('find_tools {"query":"ping"}')).toContain("s_ping");
  expect(await ask('call_tool {"name":"s_ping","arguments":{}}')).toBe("pong");
  expect(names()).toEqual(["find_tools", "call_tool"]);
  expect(logged("PostToolCall").at(-1).toolCall.name).toBe("s_ping");
});

test("a replay knows which server was down, and gives a real model the tools of the first turn", async () => {
  const [down, slow] = [await startMcp(ping), await startMcp(ping)];
  const { chat, ask, logged } = chatWith({ url: down.url, prefix: "down" }, {}, (agent) =>
    agent.use(mcp({ url: slow.url })),
  );
  down.intercept = (_, response) => response.destroy();
  slow.intercept = () => until(() => logged("ToolsUnavailable").length > 0).then(() => false);
  expect(await ask("ping")).toBe("pong");

  const fetch = vi.fn();
  const createAgent = (model) =>
    new Agent({ model }).use(mcp({ url: down.url, prefix: "down", fetch })).use(mcp({ url: slow.url, fetch }));
  expect((await replay(chat.log(), createAgent)).divergences).toEqual([]);
  const model = scriptedModel(({ messages }) =>
    messages.length > 1 ? messages.at(-1).content : { toolCalls: [{ name: "ping", arguments: "{}" }] },
  );
  expect((await replay(chat.log(), createAgent, { model })).turns[0].replayed.content).toBe("pong");
  expect(model.requests[0].tools.map(({ name }) => name)).toEqual(["down_connect", "ping"]);
  expect(fetch).not.toHaveBeenCalled();
});

test.each([false, true])("one malformed tool does not cost the others (modern: %s)", async (modern) => {
  const tools = [
    { name: "anything", description: null, inputSchema: { properties: { value: true } } },
    { name: "broken", inputSchema: 7 },
    { ...plain("odd_output"), outputSchema: "text" },
  ];
  const server = await startMcp(ping, { modern });
  server.intercept = (method, response, _, { id } = {}) =>
    method === "tools/list" &&
    response
      .writeHead(200, { "content-type": "application/json" })
      .end(JSON.stringify({ jsonrpc: "2.0", id, result: { tools } }));
  const { ask, names } = chatWith({ url: server.url });
  await ask("hello");
  expect(names()).toEqual(["anything", "odd_output"]);
});

test("a list that only changes its order is not stored again", async () => {
  const listed = ["a", "b"].map((name) => ({ name, inputSchema: { type: "object" } }));
  const { ask, logged } = chatWith({ url: (await startMcp(listing(listed))).url, required: true });
  await ask("hello");
  listed.reverse();
  await ask("hello");
  expect(logged("McpToolsListed")).toHaveLength(1);
});
