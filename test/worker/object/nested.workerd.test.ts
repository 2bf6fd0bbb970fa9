import { checkLog } from "turnlog/testing";
import { afterAll, beforeAll, expect, test } from "vitest";
import { AUTH, never, startOutside, until } from "./harness.ts";
import { startKillable } from "./killable.ts";

let outside: Awaited<ReturnType<typeof startOutside>>;
let worker: Awaited<ReturnType<typeof startKillable>>;
beforeAll(async () => {
  outside = await startOutside();
  worker = await startKillable(outside.workerOptions);
});
afterAll(async () => {
  await worker.close();
  await outside.close();
});

test.each(["sweep", "spread"])("200 read-only nested calls add at most 20 rows (%s)", async (name) => {
  const chat = outside.open(worker.url, { kind: "nesting" });
  const rowsOf = async (content: string) => {
    await chat.probe("used");
    expect(await chat.ask(content)).toMatchObject({ reason: "completed" });
    return (await chat.probe("used")).written;
  };
  await rowsOf("Hello");
  const one = await rowsOf("use look");
  const many = await rowsOf(`use ${name}`);
  expect(chat.effects).toHaveLength(201);
  expect(many - one).toBeLessThanOrEqual(20);
});

test("a handler waits with no timer or alarm, and a kill repeats no side effect and loses no answer", async () => {
  const chat = outside.open(worker.url, {
    kind: "nesting",
    effect: ({ name, params }) => (params?.item === 1 ? never() : name),
  });
  const { pendingCalls } = await chat.ask("use order");
  expect(pendingCalls).toHaveLength(2);
  await until(async () => (await chat.probe("timers")).length === 0 && (await chat.probe("alarmAt")) === null);

  const answers = Object.fromEntries(pendingCalls.map(({ id }) => [id, { approved: true }]));
  const response = await fetch(`${worker.url}/chat/${chat.id}/calls`, {
    method: "POST",
    headers: { ...AUTH, "content-type": "application/json", prefer: "respond-async" },
    body: JSON.stringify({ answers }),
  });
  const { turn } = await response.json();
  await until(async () => chat.effects.length === 4 && (await chat.verb("state")).runningCalls.length === 2);
  await worker.kill();
  await worker.start();

  expect(await chat.verb("result", turn)).toMatchObject({ reason: "completed" });
  expect(chat.requests.at(-1).body.messages.at(-1).content).toBe('["look","charge","outcome_unknown","refund"]');
  expect(chat.effects.map(({ name }) => name)).toEqual(["look", "charge", "refund", "refund"]);
  checkLog(await chat.log());
});
