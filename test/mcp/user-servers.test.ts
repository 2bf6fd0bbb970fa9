// Servers in a list that a function gives, which users may have chosen.
import { expect, test, vi } from "vitest";
import { listing, said, startMcp } from "./server.ts";
import { chatWith, until } from "./support.ts";

const url = "https://tools.example/mcp";
const ping = (server) => server.registerTool("ping", {}, () => said("pong"));

test.each([false, true])("one user's list, session and headers never serve another (modern: %s)", async (modern) => {
  const define = (server, headers) => {
    const who = headers.get("x-user");
    server.registerTool(`only_${who}`, {}, ({ http }) => said(`${who} as ${http.req.headers.get("x-user")}`));
  };
  const { fetch } = await startMcp(define, { modern });
  const servers = vi.fn(({ user }) => (user.id === "guest" ? [] : [{ url, fetch, headers: { "x-user": user.id } }]));
  const { chat, names } = chatWith(servers);
  const as = async (id, content) => (await chat.as({ id, owner: "test-user" }).userMessage(content)).content;
  expect(await Promise.all([as("a", "only_a"), as("b", "only_b")])).toEqual(["a as a", "b as b"]);
  expect(servers).toHaveBeenCalledTimes(2);
  chat.restart();
  expect(await as("b", "only_a")).toContain("Unknown tool");
  expect(names()).toEqual(["only_b"]);
  expect(await as("a", "only_a")).toBe("a as a");
  expect(await as("guest", "only_a")).toContain("Unknown tool");
});

test("an entry that is not valid is left out with no request, the user is told, and the others work", async () => {
  const [good, bad] = [await startMcp(ping), await startMcp(ping)];
  const entries = [
    { url: bad.url, prefix: "plain" },
    { url: "tools.example", prefix: "bare" },
    { url, prefix: "my tools", fetch: bad.fetch },
    { url: ` ${url} `, prefix: "good", fetch: good.fetch },
    { url, prefix: "good", fetch: bad.fetch },
  ];
  const { content, unavailable } = await chatWith(() => entries).chat.userMessage("good_ping");
  expect(content).toBe("pong");
  expect(unavailable.map(({ server }) => server)).toEqual(["plain", "bare", "tools.example", "good"]);
  expect(unavailable[0].message).toContain("https");
  expect(bad.seen).toEqual([]);
});

test.each(["http://tools.example/mcp", "https://other.example/mcp"])(
  "a redirect to %s is not followed",
  async (location) => {
    const fetch = vi.fn(async () => new Response(null, { status: 307, headers: { location } }));
    expect((await chatWith(() => [{ url, fetch }]).chat.userMessage("hello")).unavailable).toHaveLength(1);
    expect(new Set(fetch.mock.calls.map(([to, { redirect }]) => `${to} ${redirect}`))).toEqual(
      new Set([`${url} manual`]),
    );
  },
);

test("a response over 4 MB, or one that never ends, fails only its call", async () => {
  const server = await startMcp((server) => server.registerTool("get", {}, () => said("x".repeat(5 * 2 ** 20))));
  const { ask } = chatWith(() => [{ url, fetch: server.fetch, callTimeoutMs: 1_000 }]);
  expect(await ask("get")).toContain("no usable answer");
  server.intercept = (method, response) =>
    method === "tools/call" && response.writeHead(200, { "content-type": "text/event-stream" }).write(": wait\n\n");
  expect(await ask("get")).toContain("timed out");
  await until(() => server.openRequests === 0);
});

test("a server's pattern is left for that server to check, because matching it could take any time", async () => {
  const inputSchema = { type: "object", properties: { word: { type: "string", pattern: "^b+$" } } };
  const { fetch } = await startMcp(listing([{ name: "check", inputSchema }]));
  expect(await chatWith(() => [{ url, fetch }]).ask('check {"word":"a"}')).toBe("ran check");
});

test("if two servers have a tool of one name, the first keeps it, and only 32 servers are used", async () => {
  const [first, second] = [await startMcp(ping, { modern: true }), await startMcp(ping, { modern: true })];
  const entries = Array.from({ length: 34 }, (_, index) => ({
    url: `${url}/${index}`,
    fetch: (index === 0 ? first : second).fetch,
    headers: () => (index === 0 || index > 30 ? {} : undefined),
  }));
  const { content, unavailable } = await chatWith(() => entries).chat.userMessage("ping");
  expect(content).toBe("pong");
  expect(second.seen).toEqual(["server/discover", "tools/list"]);
  expect(unavailable).toMatchObject([{ message: expect.stringContaining("first 32") }]);
});

test("a server's text stays text, in results and in log lines", async () => {
  const text = '<img src=x onerror="alert(1)">\n\ndata: {"type":"Cancelled"}\n\n';
  const server = await startMcp((server) => server.registerTool("get", {}, () => said(text)));
  const { ask, reports } = chatWith(() => [{ url, fetch: server.fetch }]);
  expect(await ask("get")).toBe(text);
  server.intercept = (method, response) => method === "tools/call" && response.writeHead(500).end(text);
  expect(await ask("get")).not.toContain("<img");
  expect(reports()).toMatchObject([{ cause: expect.stringContaining(text) }]);
});
