import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { descsOf } from "../../support/events.ts";
import { type Chat, type Harness, HOUR_MS, say, startHarness, until, usesTools } from "./harness.ts";

let harness: Harness;
beforeAll(async () => {
  harness = await startHarness();
});
afterAll(() => harness.close());

const alarmBecomes = (chat: Chat, at: number | null) => until(async () => (await chat.probe("alarmAt")) === at);

function refuse(): never {
  throw new Error("Refused");
}

// It comes first, because timers are counted for the whole worker.
test("a conversation that is idle or waiting holds no timer and no alarm, so its object can sleep", async () => {
  const chat: Chat = harness.open({ kind: "reporting", effect: () => chat.probe("timers") });
  const events = await (await chat.stream("use charge")).all();
  expect(descsOf(events, "PostToolCall")[0]?.result).toContain(600_000);
  await chat.ask("use refund");
  await until(async () => descsOf(await chat.log(), "DeliverySettled").length === 2);

  expect(await chat.probe("timers")).toEqual([]);
  expect(await chat.probe("alarmAt")).toBeNull();
});

describe("the watchdog", () => {
  test("is set while a turn runs, set again when it rings, and gone at the end", async () => {
    const gate = Promise.withResolvers<void>();
    const chat = harness.open({ effect: () => gate.promise });
    await chat.post({ id: "one", content: "use charge" });
    await until(() => chat.effects.length === 1);
    const first = await until(() => chat.probe("alarmAt"));
    expect(first).toBeLessThanOrEqual(Date.now() + 5_000);

    await chat.probe("ring");
    await until(async () => (await chat.probe("used")).rearmed > 0);
    expect(await until(() => chat.probe("alarmAt"))).toBeGreaterThan(first);
    gate.resolve();
    await chat.verb("result", "one");
    expect(await chat.probe("alarmAt")).toBeNull();
    expect(descsOf(await chat.log(), "StepRetried")).toEqual([]);
  });

  test("is not set while a call waits: a message that is due behind it only has the alarm a day later", async () => {
    const chat = harness.open({ effect: () => chat.post("queued").then(() => "ok") });
    expect(await chat.ask("use look refund")).toMatchObject({ reason: "waiting" });

    expect((await chat.state()).queued).toHaveLength(1);
    expect(await chat.probe("alarmAt")).toBeGreaterThan(Date.now() + 23 * HOUR_MS);
  });

  test("rings once more after a turn that wrote a snapshot, and writes nothing then", async () => {
    const chat = harness.open({ kind: "local" });
    await chat.probe("fill", "Hello", 31);
    await chat.ask("Hello");
    await chat.probe("used");
    expect(await chat.probe("sql", "SELECT id FROM turnlog_log WHERE id = 0")).toHaveLength(1);

    await chat.probe("ring");
    await alarmBecomes(chat, null);
    expect(await chat.probe("used")).toMatchObject({ written: 0 });
  });
});

describe("a scheduled message", () => {
  test("runs after a restart with no client, and the alarm moves on to the next", async () => {
    const chat = harness.open();
    const [soon, later] = [Date.now() + 2_500, Date.now() + HOUR_MS];
    await chat.post({ id: "later", content: "later", at: later });
    await chat.post({ id: "soon", content: "soon", at: soon });
    await harness.worker.restart();

    await until(() => chat.requests.length === 1);
    await alarmBecomes(chat, later);
    const started = (await chat.log()).filter(({ desc }) => desc.type === "UserMessage");
    expect(started).toMatchObject([{ turn: "soon" }]);
    expect(started[0]?.created).toBeGreaterThanOrEqual(soon);
  });

  test("blocks nothing, is spared by a plain cancel, and is withdrawn by its id", async () => {
    const chat = harness.open({ model: ({ index }, reply) => index === 0 && say(reply) });
    const at = Date.now() + HOUR_MS;
    await chat.post({ id: "later", content: "later", at });
    expect(await chat.probe("alarmAt")).toBe(at);
    expect(await chat.ask("now")).toMatchObject({ reason: "completed" });
    expect(await chat.probe("alarmAt")).toBe(at);

    await chat.post({ id: "stuck", content: "Hello" });
    expect(await chat.probe("alarmAt")).toBeLessThanOrEqual(Date.now() + 5_000);
    expect(await chat.cancel()).toEqual({ cancelled: ["stuck"] });
    expect(await chat.probe("alarmAt")).toBe(at);

    await chat.probe("reset");
    expect(await chat.cancel({ turn: "later" })).toEqual({ cancelled: ["later"] });
    expect(await chat.probe("alarmAt")).toBeNull();
  });

  test("keeps its time when the alarm rings early", async () => {
    const chat = harness.open();
    const at = Date.now() + HOUR_MS;
    await chat.post({ content: "later", at });
    await chat.crash();

    await until(async () => (await chat.probe("used")).rearmed > 0);
    await alarmBecomes(chat, at);
    expect(chat.requests).toEqual([]);
  });

  test("from a tool starts a turn of its own", async () => {
    const chat = harness.open({
      model(request, reply) {
        if (request.index > 0) return usesTools(request, reply);
        reply.toolCall("remind", { at: Date.now() + 200 });
        reply.finish();
      },
    });
    await chat.ask("Remind me");

    await until(() => chat.requests.length === 3);
    expect(chat.requests[2]?.body.messages.at(-1)).toEqual({ role: "user", content: "reminder" });
    await alarmBecomes(chat, null);
  });

  test("is held for a day while a call waits, and has the alarm again once that is answered", async () => {
    const chat = harness.open();
    const at = Date.now() + HOUR_MS;
    await chat.post({ content: "later", at });
    const { pendingCalls } = await chat.ask("use refund");
    expect(await chat.probe("alarmAt")).toBe(at + 24 * HOUR_MS);

    await chat.verb("answer", pendingCalls[0].id, { approved: true });
    expect(await chat.probe("alarmAt")).toBe(at);
  });
});

describe("onTurnEnd", () => {
  test("is retried by the alarm until it returns", async () => {
    const chat = harness.open({ kind: "reporting", effect: (_, index) => index < 2 && refuse() });
    const result = await chat.ask("Hello");
    await until(() => chat.effects.length === 3);
    await until(async () => descsOf(await chat.log(), "DeliverySettled").length > 0);

    expect(result.reason).toBe("completed");
    expect(chat.effects.map(({ params }) => params)).toEqual([result, result, result]);
    expect(descsOf(await chat.log(), "DeliverySettled")).toMatchObject([{ delivered: true }]);
    await alarmBecomes(chat, null);
  });

  test("gives up after its last attempt, and says so", async () => {
    const chat = harness.open({ kind: "reporting", effect: refuse });
    await chat.ask({ id: "one", content: "Hello" });

    const line = await until(() => harness.reports(chat.id).find(({ event }) => event.endsWith("abandoned")));
    expect(line).toMatchObject({ turn: "one", cause: expect.stringContaining("turnEnd was refused") });
    expect(chat.effects).toHaveLength(3);
    await alarmBecomes(chat, null);
  });

  test("is called again, with no client, if a reset interrupts it", async () => {
    const chat = harness.open({ kind: "reporting", effect: (_, index) => index > 0 || chat.probe("reset") });
    await chat.post("Hello");

    await until(() => chat.effects.length === 2);
    expect(chat.effects[1]).toEqual(chat.effects[0]);
  });

  test("shares the alarm with schedules: the earlier of the two has it", async () => {
    const chat = harness.open({ kind: "patient", effect: refuse });
    const [sooner, later] = [Date.now() + HOUR_MS / 2, Date.now() + 2 * HOUR_MS];
    await chat.post({ content: "later", at: later });
    await chat.ask("Hello");
    await until(() => harness.reports(chat.id).length > 0);
    await alarmBecomes(chat, descsOf(await chat.log(), "DeliveryAttempted")[0]?.retryAt ?? 0);

    await chat.post({ content: "sooner", at: sooner });
    expect(await chat.probe("alarmAt")).toBe(sooner);
  });
});
