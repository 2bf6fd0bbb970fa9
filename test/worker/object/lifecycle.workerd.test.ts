// A conversation from its first commit to its erasure, with an index, a bucket and sub-agents.
import { describe, expect, test } from "vitest";
import { descsOf } from "../../support/events.ts";
import { AUTH, type Chat, say, until } from "./harness.ts";
import { obeys, useProduct } from "./product.ts";

const product = useProduct();
const { post, entry, isEmpty } = product;
const FILE = { mediaType: "text/plain", data: "The file." };

const childOf = (chat: Chat): Promise<string> =>
  until(async () => descsOf(await chat.log(), "ToolCallSuspended").find(({ child }) => child)?.child);
const told = (chat: Chat, hook: string) => chat.effects.filter(({ name }) => name === hook).map(({ params }) => params);

describe("the request to the model", () => {
  test("leaves before the turn's first commit is written", async () => {
    const chat = product.open();
    await chat.ask("Hello");
    for (const send of [chat.ask, async (text: string) => (await chat.stream(text)).all()]) {
      await chat.probe("reset");
      await post("/timeline");
      await send("Cold");
      await send("Warm");
      expect(await post("/timeline")).toEqual(["model", "write", "write", "model", "write", "write"]);
    }
  });

  test("leaves before the index answers, and nothing is stored until it has", async () => {
    const chat = product.open();
    await post("/faults", { index: "slow" });
    const result = chat.ask("Hello");
    await until(() => chat.requests[0]?.closed);
    expect(await chat.tables()).toEqual([]);
    await post("/faults", { index: "" });
    expect(await result).toMatchObject({ content: "Done." });
    expect(await entry(chat.id)).toMatchObject({ title: "Hello" });
  });

  test("leaves before each commit of five read-only steps, which write 10 rows", async () => {
    const chat = product.open("plain", {
      model({ index }, reply) {
        if (index === 0 || index === 6) return say(reply);
        reply.toolCall("look");
        reply.finish();
      },
    });
    await chat.ask("Hello");
    await Promise.all([chat.probe("used"), post("/timeline")]);
    await chat.ask("Look five times");
    const { written, rearmed } = await chat.probe("used");
    expect((await post("/timeline")).join(" ")).toBe(`${"model write ".repeat(6)}write`);
    expect(written - rearmed).toBe(10);
  });
});

describe("the index", () => {
  const index =
    (owner: string) =>
    (method: string, ...args: unknown[]) =>
      product.object("INDEX", owner, method, ...args);

  test("takes up the rows of the last release, and pages by activity with no entry twice", async () => {
    const old = index("old");
    await old(
      "sql",
      "CREATE TABLE conversations (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, title TEXT NOT NULL, created INTEGER NOT NULL)",
    );
    for (const id of "abcde")
      await old("sql", "INSERT INTO conversations (id, title, created) VALUES (?1, ?1, 1000)", id);
    expect(await old("get", "a")).toEqual({ id: "a", title: "a", created: 1_000, updated: 1_000 });
    await old("update", "b", { updated: 2_000 });
    await old("add", "f", "New");

    const idsOf = ({ conversations }) => conversations.map(({ id }) => id).join("");
    const first = await old("list", 3, null, "updated");
    await old("update", "e", { updated: 3_000 });
    const second = await old("list", 3, first.before, "updated");
    expect([idsOf(first), idsOf(second), second.before]).toEqual(["fbe", "dca", undefined]);
    expect(idsOf(await old("list", 9, 4))).toBe("cba");
    expect(await product.get(`/chat?before=${first.before}`)).toMatchObject({ error: { code: "invalid_request" } });
  });

  test("writes one row for activity, none for what it knows, and adds no entry for it", async () => {
    const own = index("busy");
    await own("add", "a", "Title");
    const updated = Date.now() + 60_000;
    const rows = [];
    for (const [id, change] of [
      ["a", { updated }],
      ["a", { updated, title: "Title" }],
      ["b", { updated, title: "B" }],
    ])
      rows.push(await own("rowsOfUpdate", id, change));
    expect(rows).toEqual([1, 0, 0]);
  });

  test("hears of a title and of activity in a later minute, and never of a sub-agent", async () => {
    const [chat, other] = [product.open("titled"), product.open()];
    await chat.ask("use ask:Hello");
    await other.ask("Hello");
    await until(async () => (await entry(chat.id)).title === "A fine title");
    await post("/clock", 60_000);
    await chat.ask("Again");
    await until(async () => (await product.get("/chat?order=updated")).conversations[0].id === chat.id);
    expect(await entry(await childOf(chat))).toBeUndefined();
  });
});

describe.each(["sqlite", "bucket"])("with files in %s", (store) => {
  test("an erasure in mid-reply reaches the hooks and the children, and leaves nothing", async () => {
    const chat = product.open(`billed-${store}`, {
      model: (request, reply) =>
        request.body.messages.at(-1)?.content === "hang" ? reply.text("Half") : obeys(request, reply),
    });
    await chat.post({ content: "use job ask:hang", attachments: [await chat.verb("upload", FILE)] });
    const child = await childOf(chat);
    await until(() => chat.requests.length === 2);

    expect(await chat.json("DELETE")).toEqual({ erased: true });
    await until(() => told(chat, "onUsage").some(({ child }) => child));
    await until(async () => (await isEmpty(chat.id)) && isEmpty(child));
    expect(new Set(told(chat, "onUsage").map(({ requestId }) => requestId)).size).toBe(2);
    expect([told(chat, "onCancel").length, told(chat, "onErase")]).toEqual([1, [{ reason: "request" }]]);
    expect([await entry(chat.id), await post("/bucket")]).toEqual([undefined, 0]);
  });

  test("retention reaches the index, the files and the children", async () => {
    const chat = product.open(`brief-billed-${store}`, {
      model({ index }, reply) {
        if (index > 0) return say(reply);
        reply.toolCall("ask", { task: "Look" });
        reply.finish();
      },
    });
    const stream = await chat.stream({
      content: "Hello",
      attachments: [{ mediaType: "image/png", url: "data:image/png;base64,AAAA" }],
    });
    const [{ child }] = descsOf(await stream.all(), "ToolCallSuspended");
    await until(async () => (await isEmpty(chat.id)) && isEmpty(child));
    expect(told(chat, "onErase")).toEqual([{ reason: "retention" }]);
    expect([await entry(chat.id), await post("/bucket")]).toEqual([undefined, 0]);
  });
});

test.each(["bucket", "index"])("an erasure that a crash cuts off at the %s still pays what it owes", async (part) => {
  const chat = product.open("billed-bucket", { model: (_, reply) => reply.text("Half") });
  const file = await chat.verb("upload", FILE);
  await (await chat.stream({ content: "Hello", attachments: [file] })).until("AssistantMessageDelta");
  await post("/faults", { [part]: "down" });
  expect((await chat.request("DELETE")).status).toBe(503);
  expect((await chat.request("GET")).status).toBe(503);
  await chat.probe("reset");
  await post("/faults", { [part]: "" });
  await chat.probe("ring");

  await until(() => isEmpty(chat.id));
  expect(chat.effects.map(({ name }) => name).sort()).toEqual(["onErase", "onUsage"]);
  expect([await entry(chat.id), await post("/bucket")]).toEqual([undefined, 0]);
});

test("a name is free while its erased conversation still delivers, and keeps its new entry", async () => {
  const delivered = Promise.withResolvers<void>();
  const chat = product.open("billed", { effect: ({ name }) => (name === "onErase" ? delivered.promise : "ok") });
  await chat.ask("Old");
  const erased = chat.json("DELETE");
  await until(() => told(chat, "onErase").length > 0);
  expect(await chat.ask("New")).toMatchObject({ reason: "completed" });
  delivered.resolve();
  await erased;
  await until(async () => (await chat.probe("alarmAt")) === null);
  expect(await entry(chat.id)).toMatchObject({ title: "New" });
  expect((await chat.state()).messages.map(({ content }) => content)).toEqual(["New", "Done."]);
});

test("an owner's export has each sub-agent's log once, after its parent's and not under a fork", async () => {
  const chat = product.open();
  await chat.ask({ content: "use ask:Hello" });
  const fork = await chat.verb("fork");
  const text = await (await fetch(`${product.worker.url}/export`, { headers: AUTH })).text();
  const lines = text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  const entries = lines.flatMap(({ conversation }) => conversation ?? []);
  const [child, ...others] = entries.filter(({ parent }) => parent === chat.id || parent === fork.id);
  expect([child.parent, others]).toEqual([chat.id, []]);
  expect(entries[entries.indexOf(child) - 1].id).toBe(chat.id);
  const events = lines.filter(({ conversationId }) => conversationId === child.id).map(({ desc }) => desc);
  expect(events).toContainEqual(expect.objectContaining({ type: "UserMessage", content: "Hello" }));
  expect(events.at(-1).type).toBe("PostConversation");
  expect(events.map(({ type }) => type)).not.toContain("ChildStarted");
});

test("what an erased conversation's hooks needed leaves the storage, though its id is in use again", async () => {
  const isUp = Promise.withResolvers<void>();
  const chat = product.open("plain", { effect: () => isUp.promise });
  await chat.verb("setStore", "rows", ["SECRET", "x".repeat(1_000_000)]);
  await chat.verb("send", "use job");
  await until(async () => (await chat.state()).suspendedCalls.length === 1);
  const erasing = chat.verb("erase");
  await until(() => told(chat, "onCancel").length === 1);
  await chat.ask("Hello again");
  const secrets = async () => (await chat.probe("sql", "SELECT id FROM turnlog_log WHERE text LIKE '%SECRET%'")).length;
  expect(await secrets()).toBeGreaterThan(0);

  isUp.resolve();
  await erasing;
  await until(async () => (await secrets()) === 0);
  await chat.probe("sql", "DELETE FROM turnlog_log WHERE id < 1024");
  await chat.probe("reset");
  expect((await chat.state()).messages.map(({ content }) => content)).toEqual(["Hello again", "Done."]);
});
