import { tool } from "turnlog";
import { mcp } from "turnlog/mcp";
import { expect, test, vi } from "vitest";
import * as z from "zod";
import { listing, said, startMcp } from "./server.ts";
import { chatWith, until } from "./support.ts";

const sums = (server) => {
  const inputSchema = z.object({ a: z.number(), b: z.number() });
  server.registerTool("add", { description: "Adds", inputSchema }, ({ a, b }) => said(`${a + b}`));
  server.registerTool("wipe", {}, () => said("wiped"));
};
const plain = (name, inputSchema = { type: "object" }) => ({ name, inputSchema });

test.each([false, true])("a turn connects once, calls the tool and ends its session (JSON: %s)", async (json) => {
  const server = await startMcp(sums, { json });
  const { ask, offered } = chatWith({ url: server.url, prefix: "sums" });
  expect(server.seen).toEqual([]);
  expect(await ask('sums_add {"a":2,"b":3}')).toBe("5");
  expect(offered()[0]).toMatchObject({ name: "sums_add", description: "Adds", parameters: { required: ["a", "b"] } });
  await until(() => server.sessions.size === 0 && server.openRequests === 0);
  expect(server.seen.filter((method) => method !== "GET")).toEqual([
    "server/discover",
    "initialize",
    "notifications/initialized",
    "tools/list",
    "tools/call",
    "DELETE",
  ]);
});

test("tools are counted once a turn, and logged once however many turns and restarts follow", async () => {
  const countTokens = vi.fn((text) => text.length);
  const { chat, ask, logged } = chatWith({ url: (await startMcp(sums)).url }, { countTokens });
  await ask("wipe");
  expect(countTokens.mock.calls.filter(([text]) => text.includes("Adds"))).toHaveLength(1);
  chat.restart();
  await ask("wipe");
  expect(logged("ToolAdded")).toHaveLength(2);
  expect(logged("McpToolsListed")).toHaveLength(1);
});

test.each([[["add"]], [["s_add"]], [({ name }) => name === "add"]])("allow %s hides the rest", async (allow) => {
  const server = await startMcp(sums);
  const { ask, names } = chatWith({ url: server.url, prefix: "s_", allow });
  expect(await ask("s_wipe")).toContain("Unknown tool");
  expect(names()).toEqual(["s_add"]);
  expect(server.seen).not.toContain("tools/call");
});

test("bad arguments never reach the server", async () => {
  const server = await startMcp(sums);
  expect(await chatWith({ url: server.url }).ask('add {"a":"two"}')).toContain("not valid");
  expect(server.seen).not.toContain("tools/call");
});

test("each user has their own credentials, session and tools, also within one conversation", async () => {
  const server = await startMcp((server, headers) => {
    const who = headers.get("x-user");
    server.registerTool(`only_${who}`, {}, ({ http }) => said(`${who} as ${http.req.headers.get("x-user")}`));
  });
  const headers = ({ user }) => (user.id === "guest" ? undefined : { "x-user": user.id });
  const { chat, names } = chatWith({ url: server.url, headers });
  const as = async (id, content) => (await chat.as({ id, owner: "test-user" }).userMessage(content)).content;
  expect(await Promise.all([as("a", "only_a"), as("b", "only_b")])).toEqual(["a as a", "b as b"]);
  expect(await as("b", "only_a")).toContain("Unknown tool");
  expect(await as("guest", "only_b")).toContain("Unknown tool");
  expect(names()).toEqual([]);
  expect(server.seen.filter((method) => method === "initialize")).toHaveLength(2);
});

test("an approved call runs after a restart with the asker's credentials, and only canAnswer may approve", async () => {
  const server = await startMcp((server, headers) =>
    server.registerTool("refund", {}, () => said(`refunded for ${headers.get("x-user")}`)),
  );
  const canAnswer = vi.fn((user) => user.id === "staff");
  const headers = ({ user }) => ({ "x-user": user.id });
  const { chat } = chatWith({ url: server.url, prefix: "shop", headers, needsApproval: ["refund"], canAnswer });
  const [{ id }] = (await chat.userMessage('shop_refund {"order":7}')).pendingCalls;
  await until(() => server.sessions.size === 0);
  chat.restart();
  await expect(chat.answer(id, { approved: true })).rejects.toMatchObject({ code: "forbidden" });
  expect(server.seen).not.toContain("tools/call");
  expect((await chat.as({ id: "staff" }).answer(id, { approved: true })).content).toBe("refunded for test-user");
  expect(canAnswer).toHaveBeenLastCalledWith(
    { id: "staff" },
    { name: "refund", readOnly: false, params: { order: 7 } },
  );
  await until(() => server.sessions.size === 0);
});

test.each([
  [undefined, "waiting"],
  [true, "completed"],
])("with trustHints %s, a tool that claims to be read-only is %s", async (trustHints, reason) => {
  const { url } = await startMcp(listing([{ ...plain("look"), annotations: { readOnlyHint: true } }]));
  const { chat } = chatWith({ url, trustHints, needsApproval: ({ readOnly }) => !readOnly });
  expect((await chat.userMessage("look")).reason).toBe(reason);
});

test("names that providers refuse become distinct ones that they take, whatever the list's order", async () => {
  const given = ["files.read", "a.b", "a/b", "a_b", "9lives", "検索", "削除", "x".repeat(70), "x".repeat(71)];
  const { ask, names } = chatWith({ url: (await startMcp(listing(given.map((name) => plain(name))))).url });
  await ask("hello");
  const made = names();
  expect(made).toEqual(given.map(() => expect.stringMatching(/^[a-z_][\w-]{0,63}$/i)));
  expect([made[0], made[3], made[4]]).toEqual(["files_read", "a_b", "_9lives"]);
  for (const [index, name] of made.entries()) expect(await ask(name)).toBe(`ran ${given[index]}`);

  const reversed = chatWith({ url: (await startMcp(listing(given.toReversed().map((name) => plain(name))))).url });
  await reversed.ask("hello");
  expect(reversed.names()).toEqual(made.toReversed());
});

test("a server's tool never replaces the agent's own, and prefixes keep servers apart", async () => {
  const { url } = await startMcp(sums);
  const tools = [tool({ name: "add", description: "", handler: () => "own" })];
  const { error } = await chatWith({ url }, { tools }).chat.userMessage("add");
  expect(error).toMatchObject({ code: "misconfigured", message: expect.stringContaining('"add"') });

  const { ask, names } = chatWith({ url, prefix: "a" }, { tools }, (agent) => agent.use(mcp({ url, prefix: "b" })));
  expect(await ask("add")).toBe("own");
  expect(names()).toEqual(["add", "a_add", "a_wipe", "b_add", "b_wipe"]);
});

test("a broken tool is reported and left out, and the others work", async () => {
  const broken = [
    { name: "no_schema" },
    plain("not_object", { type: "string" }),
    plain("bad_type", { type: "object", properties: { a: { type: "str" } } }),
    plain("bad_required", { type: "object", required: true }),
    plain("bad_ref", { type: "object", properties: { a: { $ref: "#/$defs/gone" } } }),
  ];
  const good = plain("good", {
    type: "object",
    properties: { type: { $ref: "#/$defs/word" }, required: { type: "object", default: { type: "any" } } },
    $defs: { word: { type: "string" } },
  });
  const { url } = await startMcp(listing([...broken, { ...good, outputSchema: { type: 5 } }, good]));
  const { ask, names, reports } = chatWith({ url });
  expect(await ask('good {"type":"x"}')).toBe("ran good");
  expect(names()).toEqual(["good"]);
  const skipped = reports().filter(({ event }) => event === "turnlog.mcp_tool_skipped");
  expect(skipped.map(({ tool }) => tool).sort()).toEqual([...broken, good].map(({ name }) => name).sort());
});

test("a foreign pattern and an array with no items are mended, and an endless schema fails only its call", async () => {
  const properties = { word: { type: "string", pattern: "(?P<x>a)" }, list: { type: "array" } };
  const { url } = await startMcp(listing([plain("odd", { properties }), plain("endless", { $ref: "#" })]));
  const { ask, offered } = chatWith({ url });
  expect(await ask('odd {"word":"a"}')).toBe("ran odd");
  expect(offered()[0].parameters.properties).toEqual({ word: { type: "string" }, list: { type: "array", items: {} } });
  expect(await ask("endless")).toContain("its schema is broken");
});

test.each([
  ["nothing", { content: [] }, "(no content)"],
  ["structured content", { content: [], structuredContent: { n: 1 } }, '{"n":1}'],
  ["structured content and its copy", { ...said('{ "n": 1 }'), structuredContent: { n: 1 } }, '{ "n": 1 }'],
  ["structured content and a remark", { ...said("Found"), structuredContent: { n: 1 } }, 'Found\n{"n":1}'],
  [
    "resources",
    {
      content: [
        { type: "resource", resource: { uri: "file:///a", text: "Alpha" } },
        { type: "resource_link", uri: "file:///c", name: "C" },
      ],
    },
    "[resource file:///a]\nAlpha\n[link to C: file:///c]",
  ],
])("of %s, the model reads text and the client gets all", async (_, result, rendered) => {
  const { url } = await startMcp((server) => server.registerTool("get", {}, () => result));
  const { ask, logged } = chatWith({ url });
  expect(await ask("get")).toBe(rendered);
  expect(logged("PostToolCall")[0].result).toEqual(result);
});

test("images and binary resources become files of the result, and their bytes stay out of the log", async () => {
  const content = [
    { type: "image", mimeType: "image/png", data: btoa("PNG bytes") },
    { type: "resource", resource: { uri: "file:///a/b.csv?v=1", mimeType: "text/csv", blob: btoa("a,b") } },
    { type: "audio", mimeType: "no type", data: "AAAA" },
  ];
  const { url } = await startMcp((server) => server.registerTool("get", {}, () => ({ content })));
  const { chat, model, logged } = chatWith({ url });
  await chat.userMessage("get");
  const [{ attachments, rendered }] = logged("PostToolCall");
  expect(attachments).toMatchObject([{ mediaType: "image/png" }, { mediaType: "text/csv", name: "b.csv" }]);
  expect(await (await chat.readFile(attachments[1])).text()).toBe("a,b");
  expect(rendered).toContain("[Not attached: mediaType");
  expect(JSON.stringify(model.requests.at(-1))).toContain(content[0].data);
  expect(JSON.stringify(chat.log())).not.toContain(content[0].data);
});

test("tools keep their order, however the server lists them", async () => {
  const listed = ["b", "a", "c"];
  const { url } = await startMcp((server) => {
    for (const name of listed) server.registerTool(name, {}, () => said(name));
  });
  const { ask, names } = chatWith({ url, required: true });
  await ask("hello");
  listed.reverse().unshift("d");
  await ask("hello");
  expect(names()).toEqual(["b", "a", "c", "d"]);
});

test.each([
  ["hidden", "hidden"],
  [{ rows: 0 }, '{"rows":0}'],
])("the model reads %j where a hook replaces the result with it", async (result, rendered) => {
  const { ask } = chatWith({ url: (await startMcp(sums)).url }, {}, (agent) => agent.onToolCall(() => ({ result })));
  expect(await ask("wipe")).toBe(rendered);
});

test("a server's progress reaches followers", async () => {
  const seen = [];
  const { url } = await startMcp((server) =>
    server.registerTool("work", {}, async ({ mcpReq }) => {
      const params = { progressToken: mcpReq._meta.progressToken, progress: 1, total: 2 };
      await mcpReq.notify({ method: "notifications/progress", params });
      await until(() => seen.length > 0);
      return said("done");
    }),
  );
  const { ask } = chatWith({ url }, {}, (agent) =>
    agent.events.addListener(({ desc }) => void (desc.type === "ToolProgress" && seen.push(desc.data))),
  );
  expect(await ask("work")).toBe("done");
  expect(seen).toEqual([{ progress: 1, total: 2 }]);
});

test.each([
  [{ url: undefined }, "`url`"],
  [{ url: "file:///server" }, "`url`"],
  [{ url: "http://me:secret@127.0.0.1/" }, "`headers`"],
  [{ prefix: "my server" }, "`prefix`"],
  [{ callTimeoutMs: Number.POSITIVE_INFINITY }, "`callTimeoutMs`"],
  [{ connectTimeoutMs: 0 }, "`connectTimeoutMs`"],
])("%j is refused at once, naming %s", (options, named) => {
  expect(() => mcp({ url: "http://127.0.0.1/", ...options })).toThrow(named);
});

test("a listed name that the server does not have is reported", async () => {
  const { url } = await startMcp(sums);
  const { ask, reports } = chatWith({ url, prefix: "s", allow: ["add", "s_wipe"], needsApproval: ["whipe"] });
  await ask("hello");
  expect(reports()).toMatchObject([{ event: "turnlog.mcp_unknown_tools", tools: ["whipe"] }]);
});
