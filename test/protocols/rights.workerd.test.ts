// Who may do what: every route of every protocol, for each kind of user, and under `authorize`.
import { describe, expect, test } from "vitest";
import { PROTOCOLS } from "../../src/protocols/index.ts";
import { sized } from "../support/long.ts";
import { call, say, until, useServer } from "./support.ts";

const server = useServer();

const ROLES = ["owner", "member", "admin", "stranger"] as const;
type Role = (typeof ROLES)[number];

/** A team whose owner has a conversation "c", with a file and a call that waits. */
async function team() {
  const owner = crypto.randomUUID();
  const users = {
    owner: { id: owner },
    member: { id: "member", owner },
    admin: { id: "admin", owner, admin: true },
    stranger: { id: crypto.randomUUID() },
  };
  async function send(role: Role, route: string, body?: unknown, rules?: object) {
    const [method, path] = route.split(" ");
    const response = await fetch(`${server.origin()}/${rules ? "ruled" : "team"}${path}`, {
      method,
      headers: {
        "x-user": JSON.stringify(users[role]),
        "x-rules": JSON.stringify(rules ?? {}),
        accept: "application/json",
        "content-type": "application/json",
      },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
    const text = await response.text();
    return { status: response.status, text, json: () => JSON.parse(text) };
  }
  const file = (await send("owner", "POST /chat/c/files?name=a.json", "CONFIDENTIAL")).json();
  server.reset(call(["buy", { item: "tea" }]));
  const asked = await send("owner", "POST /chat/c", { content: "CONFIDENTIAL", id: "m", attachments: [file] });
  const log = () => send("admin", "GET /chat/c/export?private=1").then(({ text }) => text);
  const reply = (await send("owner", "GET /chat/c")).json().messages.at(-1);
  const values = {
    id: "c",
    name: "cart",
    toolCallId: asked.json().pendingCalls[0].id,
    fileId: file.url.split("/").at(-1),
    seq: reply.seq,
  };
  const fill = (text: string) => text.replace(/(?<=[/"]):(\w+)/g, (whole, name) => values[name] ?? whole);
  const attempt = (role: Role, [route, body]: Row, rules?: object) =>
    send(role, fill(route), body === undefined ? undefined : JSON.parse(fill(JSON.stringify(body))), rules);
  return { send, attempt, log };
}

const hi = { content: "Hi" };
const uiMessage = { id: "c", messages: [{ id: "u", role: "user", parts: [{ type: "text", text: "Hi" }] }] };
const uiApproval = {
  id: "c",
  messages: [
    {
      id: "reply:m",
      role: "assistant",
      parts: [
        { type: "tool-buy", toolCallId: ":toolCallId", state: "approval-responded", approval: { approved: true } },
      ],
    },
  ],
};
const run = { threadId: "c", runId: "r", messages: [] };
const resume = [{ interruptId: ":toolCallId", status: "resolved", payload: { approved: true } }];

/** The route, its body, what `authorize` is asked, and the status for each of `ROLES`. */
type Row = [route: string, body: unknown, actions: string, statuses: string];
const TABLE: Row[] = [
  ["POST /chat", hi, "write", "200 200 200 200"],
  ["POST /chat/:id", hi, "write", "200 200 200 200"],
  ["POST /chat/:id", { ...hi, cron: "0 0 1 1 *" }, "write", "403 403 202 403"],
  ["POST /chat/:id/step", {}, "write", "409 409 409 200"],
  ["POST /chat/:id/regenerate", {}, "write", "200 403 200 409"],
  ["POST /chat/:id/calls/:toolCallId", { approved: true }, "answer", "200 403 403 404"],
  ["POST /chat/:id/calls", { answers: { ":toolCallId": { approved: true } } }, "answer", "200 403 403 404"],
  ["POST /chat/:id/cancel", {}, "write", "200 200 200 200"],
  ["POST /chat/:id/events", { type: "UserMessage", ...hi }, "write", "202 202 202 202"],
  ["POST /chat/:id/events", { type: "Diagnostics", ...hi }, "write", "403 403 202 403"],
  ["GET /chat/:id", undefined, "read", "200 200 200 200"],
  ["GET /chat/:id?private=1", undefined, "read", "403 403 200 403"],
  ["GET /chat/:id/events", undefined, "read", "200 200 200 200"],
  ["GET /chat/:id/stores/:name", undefined, "read", "200 200 200 200"],
  ["PUT /chat/:id/stores/:name", ["pear"], "write", "403 403 200 403"],
  ["GET /chat/:id/requests/:seq?private=1", undefined, "read", "403 403 200 403"],
  ["POST /chat/:id/messages", { messages: [{ role: "user", ...hi }] }, "write", "403 403 200 403"],
  ["POST /chat/:id/pause", {}, "write", "403 403 200 403"],
  ["POST /chat/:id/resume", {}, "write", "403 403 200 403"],
  ["PUT /chat/:id/title", { title: "Tea" }, "write", "200 200 200 404"],
  ["PATCH /chat/:id", { title: "Tea" }, "write", "200 200 200 404"],
  ["POST /chat/:id/fork", {}, "read write", "200 200 200 404"],
  ["POST /chat/:id/redact", { messageId: "m" }, "write", "200 403 200 404"],
  ["POST /chat/:id/redact", { text: "CONFIDENTIAL" }, "write", "403 403 200 403"],
  ["DELETE /chat/:id", undefined, "erase", "200 403 200 200"],
  ["POST /chat/:id/files?name=b.json", "Text", "write", "200 200 200 200"],
  ["GET /chat/:id/files/:fileId", undefined, "read", "200 200 200 404"],
  ["GET /chat-user", undefined, "", "200 200 200 200"],
  ["GET /chat", undefined, "list", "200 200 200 200"],
  ["DELETE /chat", undefined, "list", "200 200 200 200"],
  ["GET /chat/:id/export", undefined, "read", "200 200 200 200"],
  ["GET /chat/:id/export?private=1", undefined, "read", "403 403 200 403"],
  ["GET /export", undefined, "list", "200 200 200 200"],
  ["GET /export?private=1", undefined, "list", "403 403 200 403"],
  ["POST /ai-sdk", uiMessage, "write", "200 200 200 200"],
  ["POST /ai-sdk", uiApproval, "answer", "200 403 403 400"],
  ["GET /ai-sdk/:id", undefined, "read", "200 200 200 200"],
  ["GET /ai-sdk/:id/stream?after=0", undefined, "read", "200 200 200 204"],
  ["POST /ai-sdk/:id/stop", { messageId: "m" }, "write", "200 200 200 200"],
  ["POST /ag-ui", run, "read", "200 200 200 200"],
  ["POST /ag-ui", { ...run, messages: [{ id: "u", role: "user", ...hi }] }, "read write", "200 200 200 200"],
  // A refused answer is an error inside the run.
  ["POST /ag-ui", { ...run, resume }, "read answer", "200 200 200 200"],
];

test("the table has every route", () => {
  const routes = PROTOCOLS.flatMap((protocol) => protocol.routes.map(({ method, path }) => `${method} ${path}`));
  expect(new Set(TABLE.map(([route]) => route.split("?")[0]))).toEqual(new Set(routes));
});

const kindOf = ([route, , actions]: Row) => `${/ai-sdk|ag-ui/.exec(route)} ${actions}`;
/** The first row for each protocol and set of actions. */
const SAMPLE = TABLE.filter((row) => row === TABLE.find((other) => kindOf(other) === kindOf(row)));

describe.each(sized(SAMPLE, TABLE))("%s %j", (...row) => {
  const [route, , actions, statuses] = row;

  test("gives each kind of user what is theirs, and a stranger nothing of the team's", async () => {
    const got = [];
    for (const role of ROLES) {
      const { attempt, log } = await team();
      const before = await log();
      server.script(say("Fine."));
      const { status, text } = await attempt(role, row);
      got.push(status);
      if (!route.includes("private=1")) expect(text).not.toContain("SECRET");
      if (role === "stranger") expect(text).not.toContain("CONFIDENTIAL");
      if (role === "stranger" || status >= 400 || text.includes('"forbidden"')) expect(await log()).toBe(before);
      else if (status === 202) await until(async () => expect(await log()).not.toBe(before));
    }
    expect(got.join(" ")).toBe(statuses);
  });

  test("is refused when `authorize` refuses one of its actions, and `true` makes nobody an admin", async () => {
    const { attempt, log } = await team();
    const before = await log();
    for (const action of actions.split(" ").filter(Boolean)) {
      for (const verdict of [false, null, "throw"]) {
        const { status, text } = await attempt("admin", row, { [action]: verdict });
        expect([status, text]).toEqual([403, expect.stringContaining(`authorize: ${action}`)]);
      }
    }
    expect(await log()).toBe(before);
    const only = { "*": false, ...Object.fromEntries(actions.split(" ").map((action) => [action, true])) };
    server.script(say("Fine."));
    const expected = actions === "erase" ? "200" : statuses.split(" ")[1];
    expect(`${(await attempt("member", row, only)).status}`).toBe(expected);
  });
});

describe("authorize", () => {
  test("sees the message on every protocol", async () => {
    const { attempt } = await team();
    const edit: Row = ["POST /chat/:id/regenerate", hi, "write", ""];
    const rows = TABLE.filter(
      ([route, body]) =>
        /"Hi"/.test(JSON.stringify(body)) && !/Diagnostics/.test(JSON.stringify(body)) && !route.endsWith("/messages"),
    );
    for (const row of [...rows, edit]) expect((await attempt("admin", row, { Hi: false })).status).toBe(403);
  });

  test("has a deadline", async () => {
    const { send } = await team();
    expect((await send("owner", "GET /chat/c", undefined, { read: "hang" })).status).toBe(503);
  });

  test("is asked about a fork's target by its id", async () => {
    const { send } = await team();
    const rules = { "write c": false, "write d": false };
    expect((await send("member", "POST /chat/c/fork", { id: "d" }, rules)).status).toBe(403);
    expect((await send("member", "POST /chat/c/fork", { id: "e" }, rules)).json()).toEqual({ id: "e" });
  });

  test("is asked about a client tool's result that comes with a message", async () => {
    const { send } = await team();
    server.script(call("locate"));
    const toolCallId = (await send("owner", "POST /chat/c", hi)).json().pendingCalls[0].id;
    const reply = {
      id: "r",
      role: "assistant",
      parts: [{ type: "tool-locate", toolCallId, state: "output-available", output: "Here" }],
    };
    const rules = { answer: false };
    expect(
      (await send("owner", "POST /ai-sdk", { id: "c", messages: [reply, ...uiMessage.messages] }, rules)).status,
    ).toBe(403);
    const result = { id: "t", role: "tool", toolCallId, content: "Here" };
    expect((await send("owner", "POST /ag-ui", { ...run, messages: [result] }, rules)).status).toBe(403);
    expect(
      (await send("owner", "POST /ag-ui", { ...run, messages: [{ ...result, toolCallId: "old" }] }, rules)).status,
    ).toBe(200);
  });

  test("hides a conversation from the list and the export, and keeps pages full", async () => {
    const { send } = await team();
    for (const id of ["d", "e"]) await send("owner", "POST /chat/c/fork", { id });
    const rules = { "read e": false, "read d": false };
    const ids = async (query: string) =>
      (await send("member", `GET /chat${query}`, undefined, rules)).json().conversations.map(({ id }) => id);
    expect([await ids("?limit=1"), await ids("?order=updated"), await ids("?id=d"), await ids("?id=c")]).toEqual([
      ["c"],
      ["c"],
      [],
      ["c"],
    ]);
    const lines = (await send("member", "GET /export", undefined, rules)).text
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
    expect(new Set(lines.map((line) => line.conversationId ?? line.conversation.id))).toEqual(new Set(["c"]));
  });

  test("decides about a sub-agent's conversation as about its root, and nobody writes to one", async () => {
    const { send } = await team();
    server.script(
      call(["delegate", { task: "Ask" }]),
      call(["delegate", { task: "Buy" }]),
      call(["buy", { item: "tea" }]),
    );
    await send("owner", "POST /chat/root", hi);
    const childOf = async (id: string) => (await send("owner", `GET /chat/${id}`)).json().suspendedCalls[0].child;
    const id = await childOf(await childOf("root"));
    expect((await send("member", `GET /chat/${id}`, undefined, { "read root": true, "*": false })).status).toBe(200);
    expect((await send("member", `GET /ai-sdk/${id}`, undefined, { "read root": false })).status).toBe(403);
    for (const [route, body] of [[`POST /chat/${id}`, hi], [`DELETE /chat/${id}`], ["POST /chat/c/fork", { id }]])
      expect((await send("admin", route, body, { "*": true })).status).toBe(403);
  });
});

test("erasing all takes only what the user could erase one by one", async () => {
  const { send } = await team();
  for (const id of ["mine", "kept"]) await send("member", "POST /chat/c/fork", { id });
  const left = async () => (await send("owner", "GET /chat")).json().conversations.map(({ id }) => id);
  expect((await send("member", "DELETE /chat", undefined, { "erase kept": false })).json()).toEqual({
    erased: 1,
    more: false,
  });
  expect(await left()).toEqual(["kept", "c"]);
  await send("member", "DELETE /chat", undefined, { "erase c": true });
  expect(await left()).toEqual([]);
});

test("no body can claim a right, choose an agent or name a command", async () => {
  const { send } = await team();
  for (const field of ["authorized", "agent", "verb", "op", "user"])
    expect((await send("member", "POST /chat/c", { ...hi, [field]: "helper" })).status).toBe(400);
  expect((await send("member", "DELETE /chat/c?authorized=true", { authorized: true })).status).toBe(403);
});
