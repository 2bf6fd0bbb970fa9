// The native routes for jobs, imports, forks and exports.

import { once } from "node:events";
import { get } from "node:http";
import { finished } from "node:stream/promises";
import { expect, test } from "vitest";
import { longTest } from "../support/long.ts";
import { call, headers, say, until, useServer } from "./support.ts";

const server = useServer();
const newChat = () => server.native(crypto.randomUUID());
const history = (count: number, chars: number) =>
  Array.from({ length: count }, (_, n) => ({
    role: n % 2 ? "assistant" : "user",
    content: `${n} `.padEnd(chars, "x"),
  }));

test("a report is answered once it is stored, also when it is repeated", async () => {
  const chat = newChat();
  server.script(call("publish"));
  const [{ id }] = (await chat.ask("Publish")).pendingCalls;
  await chat.request("POST", `/calls/${id}`, { approved: true }, { prefer: "respond-async" });
  await until(async () => expect((await chat.state()).suspendedCalls).toHaveLength(1));
  const held = server.hold();
  const statuses = [];
  for (const body of [{ progress: 1 }, { result: "a" }, { result: "a" }, { result: "b" }])
    statuses.push((await chat.request("POST", `/calls/${id}`, body)).status);
  expect(statuses).toEqual([202, 202, 202, 409]);
  say("Out.")(await held);
});

test("a background call is cancelled by its id", async () => {
  const chat = newChat();
  server.script(call("encode"), say("Started."));
  await chat.ask("Encode");
  const [{ id }] = (await chat.state()).suspendedCalls;
  expect([await chat.cancel(), await chat.cancel({ call: id })]).toEqual([{ cancelled: [] }, { cancelled: [id] }]);
});

test("a recurring message is answered at once", async () => {
  const chat = newChat();
  const response = await chat.request("POST", "", {
    id: "daily",
    content: "News",
    cron: "0 9 * * *",
    timeZone: "Asia/Tokyo",
  });
  expect([response.status, await response.json()]).toEqual([202, { turn: "daily" }]);
  expect(await chat.cancel({ turn: "daily" })).toEqual({ cancelled: ["daily"] });
});

test("10,000 messages are imported, forked and exported", async () => {
  const chat = newChat();
  const user = { "x-user": JSON.stringify({ id: "user", admin: true }) };
  const imported = await fetch(`${server.origin()}/team/chat/${chat.id}/messages`, {
    method: "POST",
    headers: { ...user, "content-type": "application/json" },
    body: JSON.stringify({ messages: history(10_000, 700) }),
  });
  expect((await imported.json()).ids).toHaveLength(10_000);
  const fork = server.native((await chat.json("POST", "/fork")).id);
  await chat.json("DELETE");
  const events = (await (await fork.request("GET", "/export?private=1")).text())
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(events.filter(({ desc }) => desc.appended)).toHaveLength(10_000);
  expect(events.every(({ seq }, index) => seq === index + 1)).toBe(true);
}, 120_000);

longTest(
  "an export goes at its reader's pace, and one that breaks off does not look whole",
  async () => {
    const chat = newChat();
    for (let n = 0; n < 8; n++) {
      await fetch(`${server.origin()}/team/chat/${chat.id}/messages`, {
        method: "POST",
        headers: { "x-user": JSON.stringify({ id: "user", admin: true }), "content-type": "application/json" },
        body: JSON.stringify({ messages: history(100, 60_000) }),
      });
    }
    const [response] = await once(get(server.url(`/chat/${chat.id}/export`), { headers }), "response");
    await chat.json("DELETE");
    let tail = "";
    response.on("data", (bytes) => {
      tail = (tail + bytes).slice(-200);
    });
    await expect(finished(response)).rejects.toThrow("aborted");
    expect(tail).toContain("ERROR: the export broke off");
    expect(server.logs().join()).toContain("turnlog.export_failed");
  },
  120_000,
);

test("a title is the same in the state and the list, whichever route set it", async () => {
  const chat = newChat();
  server.script(say("Hi."));
  await chat.ask("Hello");
  for (const [method, path, title] of [
    ["PUT", "/title", "One"],
    ["PATCH", "", "Two"],
  ]) {
    await chat.json(method, path, { title });
    expect((await chat.state()).title).toBe(title);
    await until(async () =>
      expect((await (await server.get(`/chat?id=${chat.id}`)).json()).conversations).toMatchObject([{ title }]),
    );
  }
});

test("a past request is what the model got", async () => {
  const chat = newChat();
  server.script(say("Hi."));
  await chat.ask("Hello");
  const { seq } = (await chat.state()).messages.at(-1);
  expect(await chat.json("GET", `/requests/${seq}?private=1`)).toMatchObject({
    exact: true,
    messages: server.requests()[0].body.messages,
  });
  for (const [path, status] of [
    [`${seq}`, 400],
    ["x?private=1", 400],
    ["1?private=1", 404],
    ["0?private=1", 404],
    ["9999?private=1", 404],
  ])
    expect([path, (await chat.request("GET", `/requests/${path}`)).status]).toEqual([path, status]);
});
