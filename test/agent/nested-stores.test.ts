import { store } from "turnlog";
import { describe, expect, test } from "vitest";
import { descsOf } from "../support/events.ts";
import { approving, nesting, tick } from "./nesting.ts";
import { simple } from "./support.ts";

const list = store({ name: "list", initial: [] });
const append = ({ getStore }, item) => getStore(list).update((items) => [...items, item]);
const note = simple("note", (context) => append(context, "nested"));

/** Approves everything, with a restart at each wait. The handler is told which run it is, from 1. */
async function finish(handler, options = {}) {
  const made = nesting((context) => handler(context, made.run.mock.calls.length), { stores: [list], ...options });
  let result = await made.go();
  while (result.reason === "waiting") {
    made.chat.restart();
    result = await made.chat.answerAll(approving(result.pendingCalls));
  }
  return { ...made, content: result.content, items: await made.chat.getStore("list") };
}

/** One branch writes after work of its own, which in some runs ends before the other branch's first call. */
const racing = (isEarly, calls) => async (context, run) => {
  const written = Promise.withResolvers();
  const writing = tick(isEarly(run) ? 0 : 40).then(() => written.resolve(append(context, "own")));
  const calling = (isEarly(run) ? written.promise : Promise.resolve()).then(() => calls(context));
  await Promise.all([writing, calling]);
};
const payTwice = async ({ call }) => [await call("pay", { amount: 10 }), await call("pay", { amount: 20 })];

describe("a write that follows the handler's own timer", () => {
  test.each([
    ["later", (run) => run === 1],
    ["sooner", (run) => run > 1],
    ["later, and then sooner again", (run) => run !== 2],
    ["sooner, and then later again", (run) => run === 2],
  ])("counts once if a rerun makes it %s", async (_, isEarly) => {
    const { items, paid } = await finish(racing(isEarly, payTwice));
    expect(items).toEqual(["own"]);
    expect(paid).toEqual([10, 20]);
  });

  test("counts once for each branch, in whichever order the branches come", async () => {
    const { items, paid } = await finish((context, run) =>
      Promise.all(
        [10, 20, 30].map(async (amount) => {
          await tick(amount === (run === 1 ? 30 : 10) ? 40 : 0);
          append(context, amount);
          await context.call("pay", { amount });
        }),
      ),
    );
    expect(items.toSorted()).toEqual([10, 20, 30]);
    expect(paid.toSorted()).toEqual([10, 20, 30]);
  });

  test("is seen while the handler waits, and is not stored again by a rerun that agrees", async () => {
    const handler = (context) => tick().then(() => append(context, "own") ?? context.call("pay", { amount: 10 }));
    const { chat, go } = nesting(handler, { stores: [list] });
    const { pendingCalls } = await go();
    expect(await chat.getStore("list")).toEqual(["own"]);
    await chat.answerAll(approving(pendingCalls));
    expect(descsOf(chat.log(), "StoreChanged")).toHaveLength(1);
  });

  test("shares a store with nested calls, if each run makes it at the same point", async () => {
    const { items } = await finish(async (context) => {
      for (const amount of [10, 20]) {
        await tick();
        append(context, amount);
        await context.call(note);
        await context.call("pay", { amount });
      }
    });
    expect(items).toEqual([10, "nested", 20, "nested"]);
  });

  test.each([
    ["later", (run) => run === 1, ["own", "nested"]],
    ["sooner", (run) => run > 1, ["nested"]],
  ])("fails the call if a rerun makes it %s, and another writer has built on the store", async (_, isEarly, kept) => {
    const calls = async ({ call }) => [await call(note), await call("pay", { amount: 10 })];
    const { content, items } = await finish(racing(isEarly, calls));
    expect(content).toMatch(/wrote store "list".*in a tool/);
    expect(items).toEqual(kept);
  });

  test("fails the call rather than overwrite what was written from outside during the wait", async () => {
    const handler = racing(
      (run) => run === 1,
      ({ call }) => call("pay", { amount: 10 }),
    );
    const { chat, go, run } = nesting((context) => handler(context, run.mock.calls.length), { stores: [list] });
    const { pendingCalls } = await go();
    await chat.setStore("list", ["own", "outside"]);
    expect((await chat.answerAll(approving(pendingCalls))).content).toContain('wrote store "list"');
    expect(await chat.getStore("list")).toEqual(["own", "outside"]);
  });
});

test("a rerun's writes replace those of the run before, as after a deploy", async () => {
  const { items } = await finish(async (context, run) => {
    for (const item of run === 1 ? ["old"] : ["new", "newer"]) append(context, item);
    await context.call("pay", { amount: 10 });
    append(context, "end");
  });
  expect(items).toEqual(["new", "newer", "end"]);
});

test("hooks may write other values in each run, into a store that they share with nested calls", async () => {
  let clock = 0;
  const { items, content } = await finish((context) => tick().then(() => payTwice(context)), {
    install(agent) {
      agent.onBeforeToolCall(({ context, tool }) => append(context, `${tool.name} ${clock++}`));
      agent.onToolCall(({ context, tool }) => (tool.name === "outer" ? append(context, "end") : undefined));
    },
  });
  expect(content).toBe('["paid 10","paid 20"]');
  expect(items.filter((item) => !item.startsWith("pay"))).toEqual(["outer 0", "end"]);
});

describe("a write whose value differs in each run", () => {
  test("keeps its first value, which the page has shown and nested calls have read", async () => {
    const seen = [];
    const read = simple("read", ({ getStore }) => seen.push(getStore(list).get()), { needsApproval: true });
    const { items } = await finish(async (context, run) => {
      for (const name of ["a", "b"]) append(context, `${name}${run}`);
      await context.call(read);
      await context.call(read);
    });
    expect([...seen, items]).toEqual(Array(3).fill(["a1", "b1"]));
  });

  test("does not fail a later write after a timer, although a nested call has written the store", async () => {
    const { items, content } = await finish(async (context, run) => {
      append(context, `run ${run}`);
      await context.call(note);
      await context.call("pay", { amount: 10 });
      await tick();
      append(context, "end");
      return "done";
    });
    expect([content, items]).toEqual(["done", ["run 1", "nested", "end"]]);
  });

  test.each([
    ["later", (run) => run === 1],
    ["sooner, and then later again", (run) => run === 2],
    ["later, and then sooner again", (run) => run !== 2],
  ])("counts once beside a write after a timer that a rerun makes %s", async (_, isEarly) => {
    const { items } = await finish((context, run) => {
      append(context, run);
      return racing(isEarly, payTwice)(context, run);
    });
    expect(items).toEqual([expect.any(Number), "own"]);
  });
});
