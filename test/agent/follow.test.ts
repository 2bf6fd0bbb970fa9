import { Agent, store, TurnlogError, tool } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { descsOf, streamedText, typesOf } from "../support/events.ts";

const never = new Promise<never>(() => {});
async function* halfThen(rest: Promise<string>) {
  yield "Half ";
  yield await rest;
}
function open(script, options = {}) {
  const model = scriptedModel(script);
  const chat = testConversation(() => new Agent({ model, instructions: "Be brief.", ...options }));
  onTestFinished(() => chat.close());
  return chat;
}
async function readUntil(events, type: string) {
  const seen = [];
  while (seen.at(-1)?.desc.type !== type) seen.push((await events.next()).value);
  return seen;
}

test("a turn is followed with its deltas to its end, and has the stored events that readEvents gives", async () => {
  const rest = Promise.withResolvers<string>();
  const chat = open(["Before.", { content: halfThen(rest.promise) }, "After."]);
  await chat.userMessage("First");
  const { turn } = await chat.send("Second");
  await chat.send("Third");
  const following = chat.follow({ turn });
  const events = await readUntil(following, "AssistantMessageDelta");
  rest.resolve("and whole.");
  events.push(...(await Array.fromAsync(following)));

  expect(streamedText(events)).toBe("Half and whole.");
  expect(events.filter(({ seq }) => seq)).toEqual((await chat.readEvents({ turn })).events);
  expect(events.at(-1).desc.type).toBe("PostConversation");
});

test("an ended turn is read from the log, from any `after`", async () => {
  const chat = open(["Hello."]);
  const { turn } = await chat.userMessage("Hi");
  const { events, cursor } = await chat.readEvents({ turn });
  for (const [index, { seq }] of events.entries())
    expect(await Array.fromAsync(chat.follow({ turn, after: seq }))).toEqual(events.slice(index + 1));
  expect(await Array.fromAsync(chat.follow({ turn, after: cursor }))).toEqual([]);
});

test("a notice, which has no turn, ends the loop too", async () => {
  const chat = open([]);
  await chat.notify("The disk is full.", "notice");
  expect(descsOf(await Array.fromAsync(chat.follow({ turn: "notice" })), "MessageQueued")).toMatchObject([
    { content: "" },
  ]);
});

test("after a restart nothing is lost or repeated, and StepRetried comes between the two replies", async () => {
  const chat = open([{ content: halfThen(never) }, { content: halfThen(never) }, "Whole."]);
  const { turn } = await chat.send("Hi");
  const following = chat.follow({ turn, private: true });
  const events = [];
  for (let restarts = 0; restarts < 2; restarts++) {
    events.push(...(await readUntil(following, "AssistantMessageDelta")));
    chat.restart();
  }
  events.push(...(await Array.fromAsync(following)));

  expect(events.filter(({ seq }) => seq)).toEqual(chat.log().filter((event) => event.turn === turn));
  expect(
    typesOf(events)
      .filter((type) => /Assistant|Retried/.test(type))
      .slice(0, 4),
  ).toEqual(["AssistantMessageDelta", "StepRetried", "AssistantMessageDelta", "StepRetried"]);
  expect(descsOf(events, "AssistantMessage")).toMatchObject([{ content: "Whole." }]);
});

test("without `turn` it goes on across turns and restarts, and throws when the conversation is erased", async () => {
  const chat = open(() => "Hello.");
  const following = chat.follow();
  const first = readUntil(following, "PostConversation");
  await chat.userMessage("One");
  const events = await first;
  chat.restart();
  await chat.userMessage("Two");
  events.push(...(await readUntil(following, "PostConversation")));
  expect(events.filter(({ seq }) => seq)).toEqual((await chat.readEvents()).events);

  const next = expect(following.next()).rejects.toMatchObject({ code: "gone" });
  await chat.erase();
  await next;
});

test("private events need `private`, which only an admin or the server's own code may ask for", async () => {
  const secret = store({ name: "secret", initial: "" });
  const hide = tool({ name: "hide", description: "Hide", handler: (_, context) => context.getStore(secret).set("7") });
  const chat = open([{ toolCalls: [{ name: "hide" }] }, "Done."], { tools: [hide], stores: [secret] });
  const { turn } = await chat.userMessage("Hi");
  const typesFor = async (handle, options = {}) => typesOf(await Array.fromAsync(handle.follow({ turn, ...options })));
  const hidden = ["SystemPromptSet", "StoreChanged"];

  for (const handle of [chat, chat.as({ id: "member" })])
    expect((await typesFor(handle)).filter((type) => hidden.includes(type))).toEqual([]);
  for (const handle of [chat, chat.as({ id: "staff", admin: true })])
    expect(await typesFor(handle, { private: true })).toEqual(expect.arrayContaining(hidden));
  await expect(typesFor(chat.as({ id: "member" }), { private: true })).rejects.toMatchObject({ code: "forbidden" });
});

test.each([
  [{ turn: "unknown" }, "not_found"],
  [{ after: "yesterday" }, "invalid_request"],
  [{ after: -1 }, "invalid_request"],
  [{ after: 999 }, "gone"],
  [{ limit: 1 }, "invalid_request"],
])("%j is refused as %s", async (options, code) => {
  await expect(open([]).follow(options).next()).rejects.toMatchObject({ code });
});

test("an agent by itself can be followed, and changing an event changes nothing in the conversation", async () => {
  const agent = new Agent({ model: scriptedModel([{ content: halfThen(never) }]) });
  const { turn } = await agent.send({ content: "Hi", meta: { tags: ["mine"] } });
  for await (const { desc } of agent.follow({ turn, private: true })) {
    if (desc.type === "UserMessage") desc.meta.tags.push("changed");
    if (desc.type !== "AssistantMessageDelta") continue;
    desc.content = "Changed";
    break;
  }
  expect(streamedText(await readUntil(agent.follow({ turn }), "AssistantMessageDelta"))).toBe("Half ");
  expect((await agent.state()).messages[0].meta).toEqual({ tags: ["mine"] });
  await agent.cancel();
});

test("a break, a throw and an abort each leave no follower behind", async () => {
  const loadAgent = (loaded) => attach(new Agent({ model: scriptedModel([]) }), loaded);
  const { conversation } = new InMemory({ owner: "owner", conversationId: "id", loadAgent });
  const chat = new Verbs(localLink(() => conversation));
  await chat.notify("The disk is full.");
  const { subscribers } = conversation.log.feed;
  const before = subscribers.size;
  for await (const _ of chat.follow()) {
    expect(subscribers.size).toBe(before + 1);
    break;
  }
  expect(subscribers.size).toBe(before);

  const thrown = chat.follow();
  await thrown.next();
  await expect(thrown.throw(new Error("Mine"))).rejects.toThrow("Mine");
  expect(subscribers.size).toBe(before);

  const controller = new AbortController();
  const waiting = Array.fromAsync(chat.follow({ signal: controller.signal }));
  await vi.waitUntil(() => subscribers.size > before);
  controller.abort(new Error("Enough"));
  await expect(waiting).rejects.toThrow("Enough");
  expect(subscribers.size).toBe(before);
});

test("a conversation that stays unreachable is tried for about a minute, and then the loop throws", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const chat = new Verbs({ follow: () => Promise.reject(new TurnlogError("unavailable", "Down.")) });
  const startedAt = Date.now();
  const next = expect(chat.follow().next()).rejects.toMatchObject({ code: "unavailable" });
  await vi.runAllTimersAsync();
  await next;
  expect(Date.now() - startedAt).toBeGreaterThan(45_000);
  expect(Date.now() - startedAt).toBeLessThan(75_000);
});

test("events that are followed, read or exported have no key of a private field, and none without a value", async () => {
  const chat = open(["Hello."]);
  const { turn } = await chat.send("Hi");
  const followed = await Array.fromAsync(chat.follow({ turn }));
  const { events } = await chat.readEvents({ turn });
  expect(followed.filter(({ seq }) => seq)).toStrictEqual(events);
  for (const given of [events, await Array.fromAsync(chat.export())])
    expect(given).toStrictEqual(JSON.parse(JSON.stringify(given)));
});

test("what onTurnEnd does to its result does not reach a later reader", async () => {
  const changed = Promise.withResolvers<void>();
  const chat = testConversation(() => {
    const agent = new Agent({ model: scriptedModel([]), output: z.object({ items: z.array(z.number()) }) });
    agent.onBeforeModelInvocation(() => ({ injectMessage: '{"items":[2,1]}' }));
    agent.onTurnEnd(({ result }) => {
      if (result.turn === "first") return undefined;
      result.output.items.sort();
      changed.resolve();
      return never;
    });
    return agent;
  });
  onTestFinished(() => chat.close());
  await chat.userMessage({ id: "first", content: "Hi" });
  const { turn } = await chat.send("Hi");
  await changed.promise;
  const ended = chat.log().findLast(({ desc }) => desc.type === "PostConversation");
  expect(await Array.fromAsync(chat.follow({ turn, after: ended.seq - 1 }))).toEqual([ended]);
  expect((await chat.result(turn)).output).toEqual({ items: [2, 1] });
});
