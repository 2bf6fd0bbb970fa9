import { describe, expect, test } from "vitest";
import { longTest } from "../../support/long.ts";
import { ADMIN, as, eventually, expectRefusal, textsOf, useServer } from "./support.ts";

const server = useServer();

function newOwner() {
  const user = { id: crypto.randomUUID(), admin: true };
  const send = (method, query = "") => server.send(method, `/main/chat${query}`, as(user));
  const list = async (query?: string) => (await send("GET", query)).json();
  const titles = async () => (await list()).conversations.map(({ title }) => title);
  return { user, send, list, titles, chat: (id?: string) => server.chat({ user, id }) };
}

test("conversations are listed newest first, in pages that new ones do not shift", async () => {
  const owner = newOwner();
  expect(await owner.list()).toEqual({ conversations: [] });
  for (const id of ["a", "b", "c", "d"]) await owner.chat(id).post(`About ${id}`);
  await owner.chat("a").post("More");
  const first = await owner.list("?limit=2");
  expect(first.conversations).toEqual([
    { id: "d", title: "About d", created: expect.any(Number), updated: expect.any(Number) },
    { id: "c", title: "About c", created: expect.any(Number), updated: expect.any(Number) },
  ]);
  await owner.chat("e").post("About e");
  const second = await owner.list(`?limit=2&before=${first.before}`);
  expect([second.conversations.map(({ id }) => id), second.before]).toEqual([["b", "a"], undefined]);
  await expectRefusal(owner.send("GET", "?before=x"), 400, "before");
  await expectRefusal(owner.send("GET", "?limit=0"), 400, "limit");
});

test.each([
  ["is taken after onUserMessage", "Pay 1234567812345678", "Pay [card]"],
  ["is one line", "  Two\r\n\tlines\u0000 ", "Two lines"],
  ["is cut between characters", `x${"😀".repeat(60)}`, `x${"😀".repeat(39)}`],
])("a title %s", async (_, content, title) => {
  const owner = newOwner();
  await owner.chat().ask(content);
  expect(await owner.titles()).toEqual([title]);
});

test("a conversation that begins without a message is listed, and titled by its first one", async () => {
  const owner = newOwner();
  const chat = owner.chat();
  await chat.json("PUT", "/stores/cart", []);
  await chat.json("POST", "/events", { type: "Diagnostics", content: "A private notice" });
  expect(await owner.titles()).toEqual([""]);
  await chat.ask("At last");
  expect(await owner.titles()).toEqual(["At last"]);
});

test("a refused message and a read list nothing", async () => {
  const owner = newOwner();
  const chat = owner.chat();
  await expectRefusal(chat.post("forbidden"), 422);
  expect((await chat.post("throw")).ok).toBe(false);
  await Promise.all([chat.state(), chat.log(), chat.cancel(), chat.json("GET", "/stores/cart")]);
  expect(await owner.titles()).toEqual([]);
});

test("a new title stays, and renaming creates no conversation", async () => {
  const owner = newOwner();
  const chat = owner.chat();
  await expectRefusal(chat.request("PATCH", "", { title: "None" }), 404, "id");
  await chat.json("PUT", "/stores/cart", []);
  expect(await chat.json("PATCH", "", { title: " O'Brien; <b> " })).toMatchObject({
    id: chat.id,
    title: "O'Brien; <b>",
  });
  await chat.ask("Hi");
  for (const title of ["", "a\nb", "x".repeat(201), 1])
    await expectRefusal(chat.request("PATCH", "", { title }), 400, "title");
  expect(await owner.titles()).toEqual(["O'Brien; <b>"]);
});

test("only a conversation's first turn asks the index, also across a restart", async () => {
  const chat = newOwner().chat();
  for (const content of ["a", "b"]) await chat.ask(content);
  await chat.json("POST", "/regenerate", { content: "c" });
  expect((await chat.counts()).indexAdds).toBe(1);
  await server.worker.restart();
  await chat.ask("d");
  expect((await chat.counts()).indexAdds).toBe(0);
});

test("DELETE /chat erases all of one owner's conversations, running ones too, and nobody else's", async () => {
  const [owner, other] = [newOwner(), newOwner()];
  const chats = Array.from({ length: 22 }, () => owner.chat());
  await Promise.all([...chats, other.chat(chats[0].id)].map((chat) => chat.ask("Hi")));
  const running = server.scripted({ user: owner.user });
  await running.post("Hi");
  await running.model();

  expect(await (await owner.send("DELETE")).json()).toEqual({ erased: 23, more: false });
  await eventually(() => expect(running.modelRequests()).toMatchObject([{ aborted: true }]));
  for (const chat of [...chats, running]) expect(await chat.log()).toEqual([]);
  expect([await owner.titles(), await other.titles()]).toEqual([[], ["Hi"]]);
  await owner.chat().post("Again");
  expect(await owner.titles()).toEqual(["Again"]);
});

longTest("DELETE /chat says when there are more than one request erases", async () => {
  const owner = newOwner();
  await server.send("POST", `/list-empty/${owner.user.id}/501`);
  expect(await (await owner.send("DELETE")).json()).toEqual({ erased: 500, more: true });
  expect(await (await owner.send("DELETE")).json()).toEqual({ erased: 1, more: false });
});

test("without an index, its routes say what is missing", async () => {
  for (const method of ["GET", "DELETE"])
    await expectRefusal(server.send(method, "/small/chat", as(ADMIN)), 404, "index");
});

describe("mounted in a larger app", () => {
  test("two agents keep conversations of the same id apart", async () => {
    const main = server.chat();
    const small = server.chat({ app: "small", id: main.id });
    await main.ask("Main");
    await small.ask("Small");
    expect(main.modelRequests().map(({ body }) => textsOf(body))).toEqual([
      ["SECRET instructions", "Main"],
      ["The small agent", "Small"],
    ]);
  });

  test("the host's routes, errors and 404 get none of the agent's auth, origin check or limits", async () => {
    const text = async (...request) => (await server.send(...request)).text();
    const foreign = { origin: "https://other.example.com" };
    expect(await text("POST", "/main/other", foreign, "x".repeat(9_000_000))).toBe("The host read 9000002 characters.");
    expect(await text("GET", "/main/broken")).toBe("The host failed.");
    expect(await text("GET", "/main/chat/a/b/c")).toBe("The host has no such page.");
    await expectRefusal(server.send("GET", "/main/chat"), 401);
  });
});

test("a wrong path, a wrong method and a missing binding each say what to do", async () => {
  await expectRefusal(server.send("GET", "/alone/chats", as(ADMIN)), 404, "POST /chat/:id");
  const response = await server.send("GET", "/main/chat/a/cancel", as(ADMIN));
  expect(response.headers.get("allow")).toBe("POST");
  await expectRefusal(response, 405, "POST");
  await expectRefusal(server.send("GET", "/unbound/chat/a", as(ADMIN)), 500, "wrangler.toml");
});
