// What `useChat` shows of work that outlasts a request, of other people, and of a failure.
import { describe, expect, test } from "vitest";
import { approve, type Chat, chatsOf, shows, told, tools } from "./chat.ts";
import { call, say, until, useServer } from "./support.ts";

const server = useServer();
const { open, history, settles } = chatsOf(server);

const report = (chat: Chat, toolCallId: string, body: object) =>
  server.post(`/chat/${chat.id}/calls/${toolCallId}`, body);
const reload = async (chat: Chat, init = {}) =>
  open({ id: chat.id, messages: (await history(chat.id)).messages, ...init });
const suspended = (chat: Chat, index = 0) =>
  until(() => {
    expect(tools(chat)[index].toolMetadata).toMatchObject({ deadline: expect.any(Number) });
    return tools(chat)[index];
  });
const delegate = call(["delegate", { task: "Buy tea" }]);
const buy = call(["buy", { item: "tea" }]);

describe("a suspended call", () => {
  test("shows its progress, live and after a reload, while the object sleeps", async () => {
    const chat = open();
    server.script(call("render"), say("Rendered."));
    void chat.sendMessage({ text: "Render" });
    const { toolCallId } = await suspended(chat);
    await server.evict(chat.id);
    // Enough of them that a reload jumps over the run.
    for (let n = 0; n < 40; n++) await report(chat, toolCallId, { progress: n / 100 });
    expect((await report(chat, toolCallId, { progress: 0.5 })).status).toBe(202);
    const halfway = [{ output: 0.5, preliminary: true }];
    await until(() => expect(tools(chat)).toMatchObject(halfway));

    const other = await reload(chat);
    expect(tools(other)).toMatchObject(halfway);
    void other.resumeStream();
    await until(() => expect(other.status).toBe("streaming"));
    await server.evict(chat.id);
    await report(chat, toolCallId, { result: "film.mp4" });
    for (const one of [chat, other]) await settles(one, "tool-render output-available", "Rendered.");
  });

  test("holds back a later message, whose stream sleeps too", async () => {
    const chat = open();
    server.script(call("render"), say("Rendered."), say("Next."));
    void chat.sendMessage({ text: "Render" });
    const { toolCallId } = await suspended(chat);
    const other = await reload(chat);
    void other.sendMessage({ text: "And then?" });
    await until(() => expect(other.messages).toHaveLength(4));
    await server.evict(chat.id);
    await report(chat, toolCallId, { result: "film.mp4" });
    await shows(other, "Next.");
  });

  test("can follow an approval", async () => {
    const chat = open();
    server.script(call("publish"), say("Out."));
    await chat.sendMessage({ text: "Publish" });
    await approve(chat);
    await report(chat, (await suspended(chat)).toolCallId, { result: "ok" });
    await settles(chat, "tool-publish output-available", "Out.");
  });

  test("in the background has a receipt, and its outcome is never the user's", async () => {
    const chat = open();
    server.script(call("encode"), say("Started."), say("It is done."));
    await chat.sendMessage({ text: "Encode" });
    await settles(chat, "tool-encode output-available", "Started.");
    const { toolCallId } = tools(chat)[0];
    await report(chat, toolCallId, { progress: 1 });
    expect(tools(await reload(chat))).toMatchObject([{ output: { background: true }, toolMetadata: { progress: 1 } }]);
    await report(chat, toolCallId, { result: { size: 3 } });
    await until(async () => expect(told((await reload(chat)).lastMessage)).toEqual(["It is done."]));
    const { messages } = await reload(chat);
    expect(messages.map(({ role }) => role)).toEqual(["user", "assistant", "assistant", "assistant"]);
    expect(messages[2].parts).toEqual([
      { type: "data-job", data: { toolCallId, name: "encode", result: { size: 3 } } },
    ]);
    const loaded = await reload(chat);
    server.script(say("All done."));
    await loaded.regenerate();
    await settles(loaded, "All done.");
  });

  test("in the background that ends during a reply is a part of that reply", async () => {
    const chat = open();
    server.script(call("encode"));
    const held = server.hold();
    server.script(say("It failed."));
    void chat.sendMessage({ text: "Encode" });
    const reply = await held;
    await report(chat, (await suspended(chat)).toolCallId, { error: "No disk" });
    await until(async () => expect((await server.native(chat.id).state()).queued).toHaveLength(1));
    say("Started.")(reply);
    await settles(chat, "tool-encode output-available", "Started.", "data-job", "It failed.");
  });
});

describe("a sub-agent's call", () => {
  test.each([false, true])("is approved through the stock flow (reloaded: %s)", async (isReloaded) => {
    let chat = open();
    server.script(delegate, buy, buy, say("Bought."), say("Done."));
    await chat.sendMessage({ text: "Tea" });
    await settles(chat, "tool-delegate input-available", "tool-buy approval-requested");
    if (isReloaded) chat = await reload(chat);
    const [parent, asked] = tools(chat);
    expect(asked.toolMetadata).toEqual({
      kind: "approval",
      parent: parent.toolCallId,
      child: parent.toolMetadata?.child,
      via: parent.toolCallId,
    });
    expect((await history(`${parent.toolMetadata?.child}`)).messages).toHaveLength(2);
    await approve(chat, 1);
    await until(() => expect(tools(chat)[1]?.toolCallId ?? asked.toolCallId).not.toBe(asked.toolCallId));
    await settles(chat, "tool-delegate input-available", "tool-buy approval-requested");
    await approve(chat, 1, false);
    await settles(chat, "tool-delegate output-available", "Done.");
  });

  test("runs in the page if it is a client tool", async () => {
    const chat: Chat = open({
      onToolCall: ({ toolCall: { toolCallId } }) =>
        void chat.addToolOutput({ tool: "locate", toolCallId, output: "Lisbon" }),
    });
    server.script(delegate, call("locate"), say("Lisbon."), say("Done."));
    await chat.sendMessage({ text: "Where?" });
    await settles(chat, "tool-delegate output-available", "Done.");
    expect(server.requests()[2].body.messages.at(-1)?.content).toBe("Lisbon");
  });

  test("comes before an approval of the same reply", async () => {
    const chat = open();
    server.script(call(["delegate", { task: "Buy tea" }], ["buy", { item: "jam" }]), buy, say("Bought."), say("Done."));
    await chat.sendMessage({ text: "Tea" });
    expect(tools(chat).map(({ input }) => input)).toEqual([{ task: "Buy tea" }, { item: "tea" }]);
    await approve(chat, 1);
    await until(() =>
      expect([chat.status, tools(chat)[1]]).toMatchObject([
        "ready",
        { input: { item: "jam" }, state: "approval-requested" },
      ]),
    );
    await approve(chat, 1);
    await shows(chat, "tool-delegate output-available", "tool-buy output-available", "Done.");
  });

  test("in the background is asked in the newest message, with no turn", async () => {
    const first = open();
    const byAgent = (reply) =>
      JSON.stringify(server.requests().at(-1)?.body.messages).includes("Order") ? say("Started.")(reply) : buy(reply);
    server.script(call(["commission", { task: "Buy tea" }]), byAgent, byAgent, say("Bought."), say("Done."));
    await first.sendMessage({ text: "Order" });
    await until(async () => expect((await history(first.id)).pendingCalls).toHaveLength(1));
    const chat = await reload(first);
    expect(told(chat.lastMessage)).toEqual([
      "tool-commission output-available",
      "Started.",
      "tool-buy approval-requested",
    ]);
    await approve(chat, 1);
    await shows(chat, "tool-commission output-available", "Started.");
    await until(async () => expect(told((await reload(chat)).lastMessage)).toEqual(["Done."]));
  });
});

test("a paused conversation keeps the user's message, and a person's reply has its author", async () => {
  const chat = open();
  await server.post(`/chat/${chat.id}/pause`, {});
  await chat.sendMessage({ text: "Hello?" });
  await settles(chat);
  expect(chat.lastMessage?.metadata).toMatchObject({ reason: "stopped", detail: "The conversation is paused." });
  const messages = [
    { id: "a", role: "assistant", author: "staff", content: "I am here." },
    { id: "b", role: "user", author: "guest", content: "So am I." },
  ];
  await server.post(`/chat/${chat.id}/messages`, { messages });
  const page = await history(chat.id);
  expect(page.paused).toBe(true);
  expect(page.messages.slice(2).map((one) => [one.id, one.role, one.metadata, told(one)])).toEqual(
    messages.map(({ id, role, author, content }) => [id, role, { author }, [content]]),
  );
});

test("extra fields of the body reach the turn, and no client", async () => {
  const chat = open();
  server.script(call("settings"), say("One."), call("settings"), say("Two."));
  await chat.sendMessage({ text: "Hi" }, { body: { model: "SECRET" } });
  expect(tools(chat)[0].output).toEqual(["model"]);
  await chat.regenerate({ body: { tone: "SECRET", requestId: "again" } });
  expect(tools(chat)[0].output).toEqual(["tone"]);
  expect(await (await server.get(`/chat/${chat.id}/export`)).text()).not.toContain("SECRET");
});

describe.each(["regenerate", "sendMessage"] as const)("trying again with %s()", (again) => {
  test("goes on from the tool's result, however often the next step fails", async () => {
    const chat = open();
    server.script(call(["add", { a: 1, b: 2 }]));
    await chat.sendMessage({ text: "Sum" });
    await chat[again]();
    expect([chat.status, told(chat.lastMessage)]).toEqual(["error", ["tool-add output-available"]]);
    server.script(say("Three."));
    await chat[again]();
    for (const one of [chat, await reload(chat)]) {
      expect(one.messages.map(told)).toEqual([["Sum"], ["tool-add output-available", "Three."]]);
      expect(one.lastMessage?.metadata).toMatchObject({ reason: "completed" });
      expect(JSON.stringify(one.lastMessage?.metadata)).not.toContain("message");
    }
    const log = await server.native(chat.id).log();
    expect(log.filter(({ desc }) => desc.type === "PreToolCall")).toHaveLength(1);
  });
});

test("regenerating an earlier reply starts afresh, though the newest has failed", async () => {
  const chat = open();
  server.script(say("One."), call(["add", { a: 1, b: 2 }]));
  await chat.sendMessage({ text: "First" });
  await chat.sendMessage({ text: "Second" });
  server.script(say("Again."));
  await chat.regenerate({ messageId: chat.messages[1].id });
  await settles(chat, "Again.");
  expect(server.read()).toEqual([["user", "First"]]);
});

test.each([0, 1])("a reply that step() made after %i turns is regenerated alone, again and again", async (turns) => {
  const first = open();
  server.script(...(turns ? [say("One.")] : []), say("More."), say("Again."), say("Once more."));
  if (turns) await first.sendMessage({ text: "Hi" });
  await server.native(first.id).json("POST", "/step");
  const chat = await reload(first);
  await chat.regenerate();
  await settles(chat, "Again.");
  await chat.regenerate({ messageId: chat.lastMessage?.id });
  await settles(chat, "Once more.");
  expect(chat.messages).toHaveLength(2 * turns + 1);
  expect(JSON.stringify(server.read())).not.toMatch(/More|Again/);
});
