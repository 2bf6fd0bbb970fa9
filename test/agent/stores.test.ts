import * as fc from "fast-check";
import { Agent, store } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { descsOf } from "../support/events.ts";
import { sized } from "../support/long.ts";
import { calling, converse, gate, simple } from "./support.ts";

const stock = store({ name: "stock", initial: 10 });
const results = (chat) => descsOf(chat.log(), "PostToolCall").map(({ result, code }) => code ?? result);

describe("a write from outside, while a tool runs", () => {
  async function race(handler) {
    const slow = gate();
    const { chat } = converse([calling("sell"), "ok"], {
      stores: [stock],
      install: (agent) => agent.onUserMessage(({ context }) => void context.getStore(stock).get()),
      tools: [simple("sell", (context) => handler(context.getStore(stock), slow.pass, context).then(() => "sold"))],
    });
    const running = chat.userMessage("go");
    await slow.reached;
    const put = await chat.setStore(stock, 1_000).then(
      () => 200,
      ({ status }) => status,
    );
    slow.open();
    await running;
    return [put, ...results(chat), await chat.getStore(stock)];
  }

  test("gets 409 when the tool has set what it read", async () => {
    const sell = async (handle, wait) => [handle.set(handle.get() - 1), await wait()];
    expect(await race(sell)).toEqual([409, "sold", 9]);
  });

  test("comes before the tool's update", async () => {
    const sell = async (handle, wait) => [handle.update((n) => n - 1), await wait()];
    expect(await race(sell)).toEqual([200, "sold", 999]);
  });

  test("stands, and the tool is told, when the tool then sets what it read before", async () => {
    const sell = async (handle, wait, context) => {
      const before = handle.get();
      await wait();
      await context.schedule({ content: "later", at: Date.now() + 60_000 });
      handle.get();
      handle.set(before - 1);
    };
    expect(await race(sell)).toEqual([200, "failed", 1_000]);
  });
});

test("a hook that reads a store again after a write from outside loses nothing", async () => {
  const slow = gate();
  const { chat } = converse([() => slow.pass().then(() => "ok")], {
    stores: [stock],
    instructions: (context) => `${context.getStore(stock).get()} left`,
    install: (agent) =>
      agent.onAiMessage(({ context }) => context.getStore(stock).set(context.getStore(stock).get() - 1)),
  });
  const running = chat.userMessage("go");
  await slow.reached;
  await chat.setStore(stock, 1_000);
  slow.open();
  expect([(await running).reason, await chat.getStore(stock)]).toEqual(["completed", 999]);
});

test("a message whose hook would undo the running turn's write gets 409, and stores nothing", async () => {
  const slow = gate();
  const take = ({ context }) => context.getStore(stock).set(context.getStore(stock).get() - 1);
  const { chat } = converse([() => slow.pass().then(() => "ok")], {
    stores: [stock],
    install: (agent) => [agent.onUserMessage(take), agent.onBeforeStep(take)],
  });
  const running = chat.userMessage("first");
  await slow.reached;
  await expect(chat.send("second")).rejects.toMatchObject({ status: 409 });
  slow.open();
  await running;
  expect([await chat.getStore(stock), descsOf(chat.log(), "MessageQueued").length]).toEqual([8, 1]);
});

describe("calls that run together", () => {
  const ticks = async (count) => {
    for (let tick = 0; tick < count; tick++) await new Promise(setImmediate);
  };
  const ways = {
    "get and set": (handle, seen) => handle.set([...seen, 1]),
    update: (handle) => handle.update((all) => [...all, 1]),
  };
  const call = fc.record({
    way: fc.constantFrom(...Object.keys(ways)),
    waits: fc.tuple(fc.nat(2), fc.nat(2), fc.nat(2)),
  });

  test("save as many items as say so, within the schema's room or their own check, however they interleave", async () => {
    const property = fc.asyncProperty(
      fc.array(call, { minLength: 2, maxLength: 4 }),
      fc.integer({ min: 1, max: 4 }),
      fc.boolean(),
      async (calls, room, bySchema) => {
        const items = store({ name: "items", schema: z.array(z.number()).max(bySchema ? room : 99), initial: [] });
        const tools = calls.map(({ way, waits }, index) =>
          simple(
            `t${index}`,
            async (context) => {
              const handle = context.getStore(items);
              await ticks(waits[0]);
              const seen = handle.get();
              if (!bySchema && seen.length >= room) return "full";
              await ticks(waits[1]);
              ways[way](handle, seen);
              await ticks(waits[2]);
              return "saved";
            },
            { readOnly: true },
          ),
        );
        const { chat } = converse([calling(...tools.map(({ name }) => name)), "ok"], { stores: [items], tools });
        await chat.userMessage("go");
        const expected = Math.min(room, calls.length);
        expect([
          results(chat).filter((result) => result === "saved").length,
          (await chat.getStore(items)).length,
        ]).toEqual([expected, expected]);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: sized(60, 300) });
  });

  test("are all counted by hooks that get and set", async () => {
    const [before, after] = ["before", "after"].map((name) => store({ name, initial: 0 }));
    const count =
      (which) =>
      async ({ context }) => {
        const seen = context.getStore(which).get();
        await ticks(1);
        context.getStore(which).set(seen + 1);
      };
    const tools = [3, 0, 1].map((wait) => simple(`t${wait}`, () => ticks(wait), { readOnly: true }));
    const { chat } = converse([calling("t3", "t0", "t1"), "ok"], {
      stores: [before, after],
      tools,
      install: (agent) => [agent.onBeforeToolCall(count(before)), agent.onAfterToolCall(count(after))],
    });
    await chat.userMessage("go");
    expect((await chat.state({ private: true })).stores).toEqual({ before: 3, after: 3 });
  });
});

test("a reply is never stored without its phase's writes, whenever a read and a crash land", async () => {
  for (let ticks = 0; ticks < 40; ticks++) {
    const replied = gate();
    const { chat } = converse(() => "ok", {
      stores: [stock],
      install: (agent) =>
        agent.onAfterModelInvocation(({ context }) => {
          context.getStore(stock).update((n) => n - 1);
          void replied.pass();
        }),
    });
    const { turn } = await chat.send("go");
    await replied.reached;
    for (let tick = 0; tick < ticks; tick++) await null;
    chat.state().catch(() => {});
    chat.restart();
    await chat.result(turn);
    expect([descsOf(chat.log(), "AssistantMessage").length, await chat.getStore(stock)]).toEqual([1, 9]);
  }
});

describe("after a deploy", () => {
  async function redeployed(before, value, after, options = {}) {
    let stores = [store({ name: "it", ...before })];
    const chat = testConversation(() => new Agent({ model: scriptedModel(() => "ok"), stores, ...options }));
    await chat.setStore("it", value);
    stores = after ? [store({ name: "it", ...after })] : [];
    chat.restart();
    return chat;
  }
  const seen = async (chat) => JSON.stringify([await chat.state(), await chat.readEvents()]);

  test.each([{ initial: "" }, undefined])("a store that is now %j shows nothing of its past", async (after) => {
    const chat = await redeployed({ initial: "", public: true }, "SECRET", after);
    expect(await seen(chat)).not.toContain("SECRET");
    expect(await chat.getStore("it")).toBe("SECRET");
  });

  test("a store that is now public shows its value, and none of its private writes", async () => {
    const chat = await redeployed({ initial: "" }, "value", { initial: "", public: true });
    expect([(await chat.state()).stores, (await chat.readEvents()).events]).toEqual([{ it: "value" }, []]);
  });

  test("a new field has its default and a dropped one is gone, for turns and for readers", async () => {
    const schema = z.object({ n: z.number(), tags: z.array(z.string()).default([]) });
    const instructions = vi.fn((context) => context.getStore("it").get().tags.join());
    const chat = await redeployed(
      { initial: {}, public: true },
      { n: 1, old: 2 },
      { schema, initial: { n: 0, tags: [] }, public: true },
      { instructions },
    );
    expect(await chat.userMessage("go")).toMatchObject({ reason: "completed" });
    expect(descsOf((await chat.readEvents()).events, "StoreChanged")[0].value).toEqual({ n: 1, tags: [] });
    expect([(await chat.state()).stores.it, await chat.getStore("it")]).toEqual([1, 2].map(() => ({ n: 1, tags: [] })));
  });

  test.each([
    ["refuses", z.number().max(3)],
    ["throws on", z.number().refine(() => JSON.parse("{"))],
    ["converts", z.number().transform((n) => n * 100)],
  ])("a value that the schema %s is read as it was stored", async (_, schema) => {
    expect(await (await redeployed({ initial: 0 }, 5, { schema, initial: 0 })).getStore("it")).toBe(5);
  });
});

describe("rewinding", () => {
  function noting() {
    const [notes, tally] = [true, false].map((rewind) => store({ name: `rewind-${rewind}`, initial: [], rewind }));
    const save = simple("save", (context) => {
      for (const which of [notes, tally])
        context.getStore(which).update((all) => [...all, context.turn.message.content]);
    });
    const { chat } = converse((_, { index }) => (index % 2 === 0 ? calling("save") : "ok"), {
      stores: [notes, tally],
      tools: [save],
    });
    return { chat, notes, tally };
  }

  test("takes a store with `rewind` back to the message, also to its initial value, and leaves others", async () => {
    const { chat, notes, tally } = noting();
    for (const id of "abc") await chat.userMessage({ id, content: id });
    const seen = [];
    for (const input of [{}, { messageId: "b", content: "B" }, {}, { messageId: "a", content: "A" }]) {
      chat.restart();
      await chat.regenerate(input);
      seen.push((await chat.getStore(notes)).join(""));
    }
    expect([seen, (await chat.getStore(tally)).join("")]).toEqual([["abc", "aB", "aB", "A"], "abccBBA"]);
  });

  test("undoes what onUserMessage wrote of the message that is edited", async () => {
    const said = store({ name: "said", initial: [], rewind: true });
    const { chat } = converse(() => "ok", {
      stores: [said],
      install: (agent) =>
        agent.onUserMessage(({ message, context }) =>
          context.getStore(said).update((all) => [...all, message.content]),
        ),
    });
    for (const content of ["kept", "old"]) await chat.userMessage(content);
    for (const input of [{ content: "new" }, {}, { content: "newer" }]) await chat.regenerate(input);
    expect(await chat.getStore(said)).toEqual(["kept", "newer"]);
  });

  test("does not undo a write from outside", async () => {
    const { chat, notes } = noting();
    await chat.userMessage("a");
    await chat.setStore(notes, ["set"]);
    await chat.regenerate();
    expect(await chat.getStore(notes)).toEqual(["set", "a"]);
  });
});
