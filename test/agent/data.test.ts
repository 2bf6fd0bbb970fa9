import { store, titleWith } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { Agent } from "../../src/index.ts";
import { Follower } from "../../src/kernel/log/follower.ts";
import { descsOf } from "../support/events.ts";
import { calling, converse, gate, never, simple } from "./support.ts";

const DAY = 24 * 3_600_000;
const count = store({ name: "count", initial: 0 });
const texts = async (chat) => (await chat.state()).messages.map(({ content }) => content);
const photo = { mediaType: "image/png", url: "data:image/png;base64,AAEC" };

describe("a fork", () => {
  const install = (agent) => agent.onTurnEnd(({ context }) => context.getStore(count).update((n) => n + 1));

  test("has the history, stores and files as they were after a turn, and outlives its source", async () => {
    const { chat } = converse(() => "ok", { stores: [count], install });
    await chat.send({ content: "later", at: Date.now() + DAY });
    await chat.userMessage({ id: "m1", content: "one", attachments: [photo] });
    await chat.userMessage("two");
    const asked = { id: "copy", messageId: "m1" };
    expect([await chat.fork(asked), await chat.fork(asked)]).toEqual([{ id: "copy" }, { id: "copy" }]);
    await expect(chat.as({ id: "member" }).fork(asked)).rejects.toMatchObject({ status: 409 });
    await expect(chat.fork({ id: "copy" })).rejects.toMatchObject({ status: 409 });
    await expect(chat.fork({ id: "test" })).rejects.toMatchObject({ status: 409 });
    await expect(chat.fork({ messageId: "none" })).rejects.toMatchObject({ status: 404 });
    const whole = chat.conversation((await chat.fork()).id);
    await chat.erase();
    const copy = chat.conversation("copy");
    await copy.advanceTime(2 * DAY);
    const { messages, queued } = await copy.state();
    expect([await texts(copy), queued, await copy.getStore(count), await whole.getStore(count)]).toEqual([
      ["one", "ok"],
      [],
      1,
      2,
    ]);
    expect([...(await (await copy.readFile(messages[0].attachments[0])).bytes())]).toEqual([0, 1, 2]);
    await copy.regenerate({ messageId: "m1" });
    expect(await texts(copy.conversation((await copy.fork()).id))).toEqual(["one", "ok"]);
    expect(copy.log().length).toBeGreaterThan(0);
  });

  test("leaves out a running turn, and takes over no job", async () => {
    const onCancel = vi.fn();
    const job = simple("job", (context) => context.suspend(), { background: true, onCancel });
    const { chat, model } = converse([calling("job"), "started", () => never], { tools: [job] });
    await chat.userMessage("go");
    await chat.send({ id: "m2", content: "running" });
    await vi.waitFor(() => expect(model.requests).toHaveLength(3));
    await expect(chat.fork({ messageId: "m2" })).rejects.toMatchObject({ status: 409 });
    const copy = chat.conversation((await chat.fork()).id);
    expect(await copy.state()).toMatchObject({ status: "idle", suspendedCalls: [], queued: [] });
    expect((await texts(copy)).at(-1)).toBe("started");
    expect(descsOf(copy.log(), "Diagnostics")).toMatchObject([{ content: expect.stringMatching(/^No outcome/) }]);
    await copy.erase();
    expect(onCancel).not.toHaveBeenCalled();
  });

  test("is absent if its maker dies at any command, and can then be made again", async () => {
    for (let commands = 1; ; commands++) {
      const places = ["source", "copy"].map((conversationId) => {
        const loadAgent = (conversation) => attach(new Agent({ model: scriptedModel(() => "ok") }), conversation);
        return new InMemory({ owner: "o", conversationId, loadAgent });
      });
      const [source, copy] = places.map((place) => localLink(() => place.conversation));
      let left = commands;
      const mortal =
        (work) =>
        (...args) =>
          left-- > 0 ? work(...args) : Promise.reject(new Error("Died"));
      const chat = new Verbs({
        ...source,
        family: { id: "source", linkTo: () => ({ run: mortal(copy.run), upload: mortal(copy.upload) }) },
      });
      await chat.userMessage({ content: "see", attachments: [photo] });
      await chat.append([1, 2, 3].map(() => ({ role: "user", content: "x".repeat(600_000) })));
      const isWhole = await chat.fork({ id: "copy" }).then(Boolean, () => false);
      places[1].restart();
      expect((await new Verbs(copy).readEvents()).events.length > 0).toBe(isWhole);
      left = Infinity;
      await chat.fork({ id: "copy" });
      expect(await texts(new Verbs(copy))).toEqual(await texts(chat));
      for (const { conversation } of places) conversation.close(new Error("Done"));
      if (isWhole) return expect(commands).toBeGreaterThan(3);
    }
  });
});

test("an export has every event, and private ones only if asked", async () => {
  const { chat } = converse(() => "ok", { instructions: "SECRET" });
  await chat.userMessage("go");
  await chat.append(Array.from({ length: 2_500 }, () => ({ role: "user", content: "x" })));
  expect(await Array.fromAsync(chat.export({ private: true }))).toEqual(chat.log());
  const shown = await Array.fromAsync(chat.export());
  expect([descsOf(shown, "UserMessage").length, JSON.stringify(shown).includes("SECRET")]).toEqual([2_501, false]);
});

describe("retention", () => {
  test("erases what has been idle, and onErase hears of it until it succeeds", async () => {
    const onErase = vi.fn(({ context }) => context.getStore(count).set(9)).mockRejectedValueOnce(new Error("Down"));
    const { chat } = converse(() => "ok", {
      retention: { idleDays: 2 },
      stores: [count],
      install: (agent) => agent.onErase(onErase),
    });
    await chat.userMessage("one");
    await chat.advanceTime(DAY);
    await chat.setStore(count, 3);
    await chat.advanceTime(1.5 * DAY);
    expect(await texts(chat)).toHaveLength(2);
    chat.restart();
    await chat.advanceTime(DAY);
    expect(onErase.mock.calls.map(([{ reason, stores }]) => [reason, stores])).toEqual(
      Array(2).fill(["retention", { count: 3 }]),
    );
    expect(chat.log()).toEqual([]);
  });

  test.each([
    ["a job", { background: true, timeout: 99 * DAY }, "go"],
    ["a schedule", {}, { content: "go", at: 4e12 }],
  ])("spares a conversation that waits for %s", async (_, options, message) => {
    const tools = [simple("it", (context) => context.suspend(), options)];
    const { chat } = converse([calling("it"), "ok"], { retention: { idleDays: 1 }, tools });
    await chat.send(message);
    await chat.advanceTime(9 * DAY);
    expect(chat.log()).not.toEqual([]);
  });

  test("is today's: a deploy that drops it erases nothing", async () => {
    const retention = { idleDays: 1 };
    const { chat } = converse(() => "ok", { retention });
    await chat.userMessage("one");
    retention.idleDays = Infinity;
    chat.restart();
    await chat.advanceTime(9 * DAY);
    expect(await texts(chat)).toHaveLength(2);
  });
});

test("a name can be used again while its erasure still owes something", async () => {
  const onErase = vi.fn().mockRejectedValueOnce(new Error("Down"));
  const { chat } = converse(() => "ok", { install: (agent) => agent.onErase(onErase) });
  await chat.userMessage("old");
  await chat.erase();
  await chat.userMessage("new");
  await chat.advanceTime(60_000);
  expect([await texts(chat), onErase.mock.calls.length]).toEqual([["new", "ok"], 2]);
});

test("a title is asked for once, and no turn waits for it", async () => {
  const place = gate();
  const namer = scriptedModel([() => place.pass().then(() => '**Title: "Rain in Oslo."**\nBecause…')]);
  const { chat } = converse(() => "ok", { facts: "SECRET", install: (agent) => agent.use(titleWith(namer)) });
  await chat.userMessage("one");
  await place.reached;
  await chat.userMessage("two");
  place.open();
  await chat.advanceTime();
  await chat.userMessage("three");
  expect([(await chat.state()).title, namer.requests.length]).toEqual(["Rain in Oslo", 1]);
  expect(JSON.stringify(namer.requests)).not.toContain("SECRET");
});

test("a large store that changes a little writes little, and every value reads back", async () => {
  const rows = store({ name: "rows", initial: [], public: true });
  const loadAgent = (conversation) => attach(new Agent({ model: scriptedModel([]), stores: [rows] }), conversation);
  const place = new InMemory({ owner: "o", conversationId: "c", loadAgent });
  const chat = new Verbs(localLink(() => place.conversation));
  const values = [Array.from({ length: 3_000 }, (_, n) => `ré 😀 ${n * n}`)];
  while (values.length < 40) values.push([...values.at(-1).slice(1), "new"].with(values.length * 7, "è"));
  for (const value of values) await chat.setStore(rows, value);
  place.restart();
  const events = await Array.fromAsync(chat.export());
  expect(descsOf(events, "StoreChanged").map(({ value }) => value)).toEqual(values);
  const written = events.reduce((sum, { seq }) => sum + place.conversation.log.journal.commitAt(seq).text.length, 0);
  expect(written).toBeLessThan(JSON.stringify(values).length / 10);
});

test("what an erased conversation still owes is shown to nobody, and reaches its hook", async () => {
  const secret = store({ name: "secret", initial: "" });
  const onErase = vi.fn().mockRejectedValueOnce(new Error("Down"));
  const place = new InMemory({
    owner: "o",
    conversationId: "c",
    loadAgent(conversation) {
      const agent = new Agent({ model: scriptedModel(() => "ok"), stores: [secret] });
      agent.onErase(onErase);
      return attach(agent, conversation);
    },
  });
  const chat = new Verbs(localLink(() => place.conversation));
  await chat.setStore(secret, "SECRET");
  await chat.erase();
  await chat.userMessage("new");
  const { log } = place.conversation;
  const shown = [await Array.fromAsync(chat.export({ private: true })), new Follower(log, {}).take()];
  for (const events of shown) expect(JSON.stringify(events).match(/DeliveryOwed|SECRET/g)).toEqual(["DeliveryOwed"]);
  expect(log.state.outbox).toMatchObject([{ stores: { secret: "SECRET" } }]);
  place.conversation.close(new Error("Over"));
});

test("the usage of a first message that is refused is kept for as long as any other", async () => {
  const onErase = vi.fn();
  const { chat } = converse([], {
    retention: { idleDays: 2 },
    install(agent) {
      agent.onErase(onErase);
      agent.onUserMessage(async ({ context }) => {
        await context.complete(scriptedModel(["no"]), { messages: [{ role: "user", content: "May it?" }] });
        context.stopSync();
      });
    },
  });
  await expect(chat.send("bad")).rejects.toMatchObject({ code: "refused" });
  await chat.advanceTime(DAY);
  expect(onErase).not.toHaveBeenCalled();
  await chat.advanceTime(2 * DAY);
  expect(onErase).toHaveBeenCalledOnce();
});

test("a fork at a message has what onTurnEnd wrote beside a title and its bill", async () => {
  const { chat } = converse(() => "ok", {
    stores: [count],
    install(agent) {
      agent.use(titleWith(scriptedModel(["Title"])));
      agent.onUsage(() => {});
      agent.onTurnEnd(({ context }) => context.getStore(count).update((n) => n + 1));
    },
  });
  for (const id of ["m1", "m2"]) await chat.userMessage({ id, content: id });
  expect(await chat.conversation((await chat.fork({ messageId: "m1" })).id).getStore(count)).toBe(1);
});
