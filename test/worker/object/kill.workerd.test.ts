import { isStopping } from "turnlog";
import { afterAll, beforeAll, expect, test } from "vitest";
import { MAX_RESTARTS } from "../../../src/common/limits.ts";
import { descsOf } from "../../support/events.ts";
import { longTest } from "../../support/long.ts";
import { say, startOutside, until } from "./harness.ts";
import { startKillable } from "./killable.ts";

const ROUNDS = 20;
const CONVERSATIONS = 50;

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

test("with no client, the watchdog that was stored before a kill takes the turn up again", async () => {
  const chat = outside.open(worker.url, {
    model: ({ index }, reply) => (index === 0 ? reply.text("Half") : say(reply, "Whole.")),
  });
  await chat.post({ id: "one", content: "Hello" });
  await until(() => chat.requests.length === 1);
  expect(await until(() => chat.probe("alarmAt"))).toBeLessThanOrEqual(Date.now() + 5_000);
  const killedAt = Date.now();
  await worker.kill();
  await worker.start();
  const startedAt = Date.now();

  await until(() => chat.requests.length === 2);
  console.log(`went on ${Date.now() - killedAt} ms after the kill, ${Date.now() - startedAt} ms after the restart`);
  expect(await chat.verb("result", "one")).toMatchObject({ reason: "completed", content: "Whole." });
});

longTest(
  "twenty kills under fifty busy conversations lose no acknowledged message and repeat no side effect",
  async () => {
    // Each kill comes after another number of requests and side effects, and before the last of them is answered.
    let untilKill = Infinity;
    let killed = Promise.withResolvers<void>();
    const tick = () => {
      if (--untilKill === 0) killed.resolve(worker.kill());
    };
    const chats = Array.from({ length: CONVERSATIONS }, () => ({
      unacknowledged: new Set<string>(),
      ...outside.open(worker.url, {
        effect: tick,
        model({ body }, reply) {
          const last = body.messages.at(-1);
          reply.text("Working. ");
          tick();
          if (last?.role === "user") reply.toolCall("charge", { message: last.content });
          reply.finish();
        },
      }),
    }));
    // An acknowledged message is never sent again, so only the log can bring it back.
    const deliver = async (chat: (typeof chats)[number]) => {
      while (untilKill > 0 && chat.unacknowledged.size > 0) {
        const [id = ""] = chat.unacknowledged;
        const response = await chat.post({ id, content: id }).catch(() => undefined);
        if (!response) continue;
        expect(response.status).toBe(202);
        chat.unacknowledged.delete(id);
        await response.text().catch(() => {});
      }
    };

    const ids = Array.from({ length: ROUNDS }, (_, round) => `message-${round}`);
    for (const [round, id] of ids.entries()) {
      killed = Promise.withResolvers();
      untilKill = 20 + ((round * 53) % 120);
      for (const chat of chats) chat.unacknowledged.add(id);
      await Promise.all([killed.promise, ...chats.map(deliver)]);
      await worker.start();
      // So many kills in a row would rightly fail a turn that is slow to get its reply.
      if ((round + 1) % (MAX_RESTARTS - 1) > 0) continue;
      for (const chat of chats) await until(async () => (await chat.state()).status === "idle");
    }
    untilKill = Infinity;
    await Promise.all(chats.map(deliver));

    const totals = { restarts: 0, unknown: 0, effects: 0 };
    for (const chat of chats) {
      await until(async () => (await chat.state()).status === "idle");
      const log = await chat.log();
      expect(descsOf(log, "UserMessage").map(({ content }) => content)).toEqual(ids);
      expect(log.filter(isStopping).map(({ turn }) => turn)).toEqual(ids);
      expect(log.filter(isStopping).map(({ desc }) => desc.reason ?? desc.error.code)).toEqual(
        ids.map(() => "completed"),
      );

      const charged = chat.effects.map(({ params }) => params?.message);
      expect(charged).toEqual([...new Set(charged)]);
      const results = descsOf(log, "PostToolCall");
      const ran = chat.effects.map(({ toolCallId }) => toolCallId);
      expect(results.map(({ toolCall }) => toolCall.id)).toEqual(expect.arrayContaining(ran));
      expect(ran).toEqual(expect.arrayContaining(results.flatMap(({ code, toolCall }) => (code ? [] : toolCall.id))));

      totals.restarts += descsOf(log, "StepRetried").filter(({ cause }) => cause === "restart").length;
      totals.unknown += results.filter(({ code }) => code === "outcome_unknown").length;
      totals.effects += ran.length;
    }
    console.log(totals);
    expect(totals.restarts).toBeGreaterThanOrEqual(ROUNDS);
    expect(outside.provider.requests.filter(({ rejected }) => rejected)).toEqual([]);
  },
  300_000,
);
