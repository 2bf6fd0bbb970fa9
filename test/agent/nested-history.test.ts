// Nested calls beside what reads, copies or rewrites a conversation, and what they cost.
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { checkLog } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { callsOf } from "../../src/client/calls.ts";
import { applyEvents, viewOf } from "../../src/client/fold.ts";
import { MemoryJournal } from "../../src/kernel/log/journal.ts";
import { descsOf } from "../support/events.ts";
import { sized } from "../support/long.ts";
import { approving, nesting, range, tick } from "./nesting.ts";
import { simple } from "./support.ts";

const look = simple("look", () => "card 4711", { readOnly: true });
const paying = async ({ call }) => [
  await call(look),
  await call("pay", { amount: 1 }),
  await call("pay", { amount: 10 }),
];
const exported = (chat) => Array.fromAsync(chat.export({ private: true }));

describe("while a nested call waits", () => {
  test("a fork closes the calls in the copy, and the source goes on", async () => {
    const { chat, go, paid } = nesting(paying);
    const { pendingCalls } = await go();
    await chat.fork({ id: "copy" });
    const copy = chat.conversation("copy");
    expect(await copy.state()).toMatchObject({ status: "idle", pendingCalls: [], runningCalls: [] });
    await expect(copy.answerAll(approving(pendingCalls))).rejects.toMatchObject({ code: "conflict" });
    expect((await copy.userMessage("hello")).reason).toBe("completed");
    copy.log();
    await chat.answerAll(approving(pendingCalls));
    expect(paid).toEqual([1, 10]);
  });

  test("regenerating and editing start afresh, with new calls", async () => {
    const { chat, go, model } = nesting(paying);
    const first = await go();
    const second = await chat.regenerate();
    expect(second.pendingCalls[0].id).not.toBe(first.pendingCalls[0].id);
    await chat.answerAll(approving(second.pendingCalls));
    await chat.regenerate({ messageId: first.turn, content: "hello" });
    expect(model.requests.at(-1).messages.map(({ content }) => content)).toEqual(["hello"]);
  });

  test("a redacted text is gone from the recorded results, and the handler goes on without it", async () => {
    const { chat, go } = nesting(paying);
    const { pendingCalls } = await go();
    await chat.redact({ text: "4711" });
    expect((await chat.answerAll(approving(pendingCalls))).content).toBe('["card [redacted]","paid 1","paid 10"]');
    expect(JSON.stringify(chat.log())).not.toContain("card 4711");
  });

  test("an erasure stops the work at every level", async () => {
    const stopped = [];
    const stopping = (name) => ({ onCancel: () => stopped.push(name) });
    const { chat, go } = nesting(({ call }) => Promise.all([call("job"), call("pay", { amount: 10 })]), {
      outer: { idempotent: true, ...stopping("outer") },
      tools: [simple("job", ({ suspend }) => suspend(), stopping("job"))],
    });
    await go();
    await chat.erase();
    await chat.advanceTime();
    expect([stopped.sort(), chat.log()]).toEqual([["job", "outer"], []]);
  });

  test("the handler's memory is freed", async () => {
    setFlagsFromString("--expose-gc");
    let held: WeakRef<object>;
    const { go, run } = nesting(async ({ call }) => {
      const data = { rows: await call(look) };
      held = new WeakRef(data);
      return [await call("pay", { amount: 10 }), data];
    });
    await go();
    run.mockClear();
    await tick();
    runInNewContext("gc")();
    expect(held.deref()).toBeUndefined();
  });
});

test("redacting the outer result takes the nested results and their files with it", async () => {
  const draw = simple("draw", ({ attach }) => attach({ data: "a,b", mediaType: "text/csv" }).then(() => "card 4711"));
  const { chat, go } = nesting(({ call }) => call(draw).then(() => "drawn"));
  const { attachments } = await go();
  await chat.redact({ messageId: (await chat.state()).messages[2].id });
  expect(JSON.stringify(chat.log())).not.toContain("card 4711");
  await expect(chat.readFile(attachments[0])).rejects.toMatchObject({ code: "not_found" });
});

test("an export keeps the rules, and pages of history hold only the outer calls", async () => {
  const { chat, go } = nesting(({ call }) => Promise.all(range(40).map(() => call(look))));
  await go();
  await go();
  checkLog(await exported(chat));
  const newer = await chat.state({ limit: 5 });
  const older = await chat.state({ before: newer.before });
  const names = [...older.messages, ...newer.messages].map(({ role, toolCall }) => toolCall?.name ?? role);
  expect(names).toEqual(range(2).flatMap(() => ["user", "assistant", "outer", "assistant"]));
});

test("a client has one entry for the outer call, with the open calls in it, live and after a reload", async () => {
  const { chat, go } = nesting(({ call }) => Promise.all([call(look), call("job"), call("pay", { amount: 10 })]), {
    tools: [simple("job", ({ suspend }) => suspend())],
  });
  const empty = viewOf(await chat.state());
  const shown = (view) =>
    callsOf(view).map(({ name, state, calls }) => [name, state, calls.map((c) => [c.name, c.state])]);
  const expectViews = async (entries) => {
    const events = await Array.fromAsync(chat.export());
    const live = events.reduce((view, event) => applyEvents(view, [event]), empty);
    const loaded = viewOf(await chat.state());
    expect([shown(live), shown(loaded)]).toEqual([entries, entries]);
    for (const field of ["status", "runningCalls", "pendingCalls", "suspendedCalls"])
      expect(live[field]).toEqual(loaded[field]);
  };
  await go();
  await expectViews([
    [
      "outer",
      "running",
      [
        ["job", "suspended"],
        ["pay", "waiting"],
      ],
    ],
  ]);
  await chat.cancel();
  await expectViews([["outer", "cancelled", []]]);
});

describe.each([
  [
    "one after another",
    async (call, count) => {
      for (const index of range(count)) await call("add", { a: index, b: 1 });
    },
  ],
  ["together", (call, count) => Promise.all(range(count).map((index) => call("add", { a: index, b: 1 })))],
])("many calls %s", (_, make) => {
  /** The characters that are written, read back and put in snapshots, with a wait and a restart at the end. */
  async function costOf(count: number) {
    const cost = { written: 0, read: 0, snapshot: 0 };
    const { append, commitAt } = MemoryJournal.prototype;
    const spies = [
      vi.spyOn(MemoryJournal.prototype, "append").mockImplementation(function (commit) {
        cost.written += commit.text.length;
        cost.snapshot = Math.max(cost.snapshot, commit.snapshot?.length ?? 0);
        append.call(this, commit);
      }),
      vi.spyOn(MemoryJournal.prototype, "commitAt").mockImplementation(function (seq) {
        const stored = commitAt.call(this, seq);
        cost.read += stored?.text.length ?? 0;
        return stored;
      }),
    ];
    onTestFinished(() => vi.restoreAllMocks());
    const { chat, go } = nesting(({ call }) => make(call, count).then(() => call("pay", { amount: 10 })));
    const { pendingCalls } = await go();
    chat.restart();
    expect((await chat.answerAll(approving(pendingCalls))).content).toBe("paid 10");
    for (const spy of spies) spy.mockRestore();
    expect(descsOf(chat.log(), "PreToolCall")).toHaveLength(count + 2);
    return cost;
  }

  test("are read back a fixed number of times, and stay out of snapshots", { timeout: 60_000 }, async () => {
    const { written, read, snapshot } = await costOf(sized(1_000, 10_000));
    expect(read).toBeLessThan(8 * written);
    expect(snapshot).toBeGreaterThan(0);
    expect(snapshot).toBeLessThan(30_000);
  });
});
