import { describe, expect, test } from "vitest";
import { sized } from "../../support/long.ts";
import { ADMIN, as, eventually, expectRefusal, JSON_TYPE, say, useServer } from "./support.ts";

const server = useServer();
const MiB = 1024 * 1024;
const nested = (depth: number) => JSON.parse(`${"[".repeat(depth)}${"]".repeat(depth)}`);

/** Posts a message of exactly this many bytes, with its length declared or in chunks. */
function postBytes(chat, bytes: number, how: string, user: object = as(ADMIN)) {
  const text = '{"content":"signed"}'.padEnd(bytes);
  const body = how === "chunks" ? new Blob([text]).stream() : text;
  const headers = { ...user, ...JSON_TYPE, prefer: "respond-async" };
  return fetch(chat.url, { method: "POST", headers, body, duplex: "half" });
}

describe.each(["one piece", "chunks"])("a body in %s", (how) => {
  test.each([
    ["main", 8 * MiB],
    ["small", 1_000],
  ])("of the %s app may have %i bytes and no more", async (app, bytes) => {
    const chat = server.chat({ app });
    await expectRefusal(postBytes(chat, bytes + 1, how), 413, "(maxBodyBytes)");
    expect(await chat.log()).toEqual([]);
    expect((await postBytes(chat, bytes, how)).status).toBe(202);
  });

  test("that is far too large gets its 413 every time, not a reset", async () => {
    for (let round = 0; round < sized(2, 10); round++)
      await expectRefusal(postBytes(server.chat(), 20 * MiB, how), 413);
  });

  test("that auth has read is served, and limited, all the same", async () => {
    const post = (bytes) => postBytes(server.chat({ app: "signed" }), bytes, how);
    expect((await post(100)).status).toBe(202);
    await expectRefusal(post(101), 413, "100 bytes (maxBodyBytes)");
  });

  test("that is refused unread gets its answer too", async () => {
    for (let round = 0; round < sized(2, 10); round++)
      await expectRefusal(postBytes(server.chat(), 7 * MiB, how, {}), 401);
  });
});

test.each([
  ["main", 64],
  ["small", 4],
])("JSON for the %s app may nest %i deep", async (app, depth) => {
  const chat = server.chat({ app });
  await expectRefusal(chat.post({ content: "Hi", meta: { a: nested(depth - 1) } }), 400, "maxJsonDepth");
  await expectRefusal(chat.request("PUT", "/stores/ledger", nested(depth + 1)), 400, "maxJsonDepth");
  expect((await chat.post({ content: "Hi", meta: { a: nested(depth - 2) } })).status).toBe(202);
});

test("JSON a million deep is refused like any other", async () => {
  const body = `{"content":"Hi","meta":{"a":${"[".repeat(1e6)}${"]".repeat(1e6)}}}`;
  const response = fetch(server.chat().url, { method: "POST", headers: { ...as(ADMIN), ...JSON_TYPE }, body });
  await expectRefusal(response, 400, "maxJsonDepth");
});

test.each([
  ["main", 128],
  ["small", 40],
])("ids in the %s app may have %i characters", async (app, chars) => {
  const [fits, long] = ["語".repeat(chars), "x".repeat(chars + 1)];
  const chat = server.chat({ app, id: fits, user: { id: "u".repeat(200) } });
  expect(await chat.ask({ content: "Hi", id: fits })).toMatchObject({ turn: fits, reason: "completed" });
  await expectRefusal(server.chat({ app, id: long }).post("Hi"), 400, "maxIdChars");
  await expectRefusal(chat.post({ content: "Hi", id: long }), 400, "maxIdChars");
  await expectRefusal(chat.request("GET", `/events?turn=${long}`), 400, "turn");
  await expectRefusal(chat.request("POST", `/calls/${long}`, { approved: true }), 400, "toolCallId");
  await expectRefusal(server.chat({ app, user: { id: "u".repeat(201) } }).post("Hi"), 400, "user's id");
});

test.each(["auth", "limit"])("an `%s` that never answers is named in a 503", (option) =>
  expectRefusal(
    server.chat({ app: `${option}-hangs` }).post("Hi"),
    503,
    `\`${option}\` did not answer within accessTimeoutMs`,
  ),
);

test("a message that cannot fit the context is refused before it is stored", async () => {
  const chat = server.chat();
  await expectRefusal(chat.post("word ".repeat(100_000)), 413, "content");
  expect(await chat.log()).toEqual([]);
});

test("a full queue refuses new messages, but not repeats or a cancel", async () => {
  const chat = server.scripted({ app: "small" });
  await chat.post("Running");
  await expectRefusal(chat.post("x".repeat(400)), 429, "maxQueuedBytes");
  for (const id of ["a", "b", "b"]) expect((await chat.post({ content: id, id })).status).toBe(202);
  await expectRefusal(chat.post("c"), 429, "maxQueuedMessages");
  await expectRefusal(chat.request("POST", "/events", { type: "UserMessage", content: "c" }), 429, "maxQueuedMessages");
  await chat.cancel({ turn: "a" });
  expect((await chat.post("c")).status).toBe(202);
});

test("a store's value is limited in bytes", async () => {
  const chat = server.chat({ app: "small" });
  await expectRefusal(chat.request("PUT", "/stores/ledger", "語".repeat(33)), 413, "maxStoreBytes");
  expect(await chat.json("PUT", "/stores/ledger", "語".repeat(32))).toHaveLength(32);
});

test("followers past maxFollowers are refused, while senders and pages are still served", async () => {
  const chat = server.scripted({ app: "small" });
  await chat.post({ content: "Go", id: "go" });
  const followers = [await chat.follow(), await chat.follow("?turn=go"), await chat.follow()];
  for (const query of ["", "?turn=go"])
    await expectRefusal(chat.request("GET", `/events${query}`), 429, "maxFollowers");
  expect((await chat.json("GET", "/events")).events).not.toEqual([]);
  const sender = await chat.stream({ content: "Go", id: "go" });

  await followers.pop().hangUp();
  followers.push(await eventually(() => chat.follow()));
  say(await chat.model(), "Done");
  for (const stream of [...followers, sender]) await stream.until("PostConversation");
});

test("followers that arrive together cannot exceed maxFollowers", async () => {
  const chat = server.scripted({ app: "small" });
  await chat.post({ content: "Go", id: "go" });
  const open = (_, index) => chat.request("GET", index % 2 ? "/events" : "/events?turn=go");
  const responses = await Promise.all(Array.from({ length: 10 }, open));
  expect(responses.filter(({ ok }) => ok)).toHaveLength(3);
});

test("a request that is refused for its cursor takes no follower's place", async () => {
  const chat = server.chat({ app: "small" });
  for (let round = 0; round < 10; round++) await expectRefusal(chat.request("GET", "/events?after=5"), 410);
});

test("twice maxFollowers senders may wait, and respond-async needs no place", async () => {
  const chat = server.scripted({ app: "small" });
  const message = { content: "Go", id: "go" };
  const senders = await Promise.all(Array.from({ length: 6 }, () => chat.stream(message)));
  await expectRefusal(chat.request("POST", "", { content: "More" }), 429, "maxFollowers");
  expect((await chat.state()).queued).toEqual([]);
  expect((await chat.post(message)).status).toBe(202);
  say(await chat.model(), "Done");
  for (const sender of senders) await sender.all();
  expect(await chat.ask(message)).toMatchObject({ content: "Done" });
});
