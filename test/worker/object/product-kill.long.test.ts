// Sub-agents, the ledger and forks, on a workerd that is killed.
import { expect, test } from "vitest";
import { MAX_RESTARTS } from "../../../src/common/limits.ts";
import { descsOf } from "../../support/events.ts";
import { AUTH, type Chat, say, until } from "./harness.ts";
import { startKillable } from "./killable.ts";
import { obeys, useProduct } from "./product.ts";

const product = useProduct(startKillable);
const { post } = product;

/** Kills the worker at a count of `tick`s. */
function killer() {
  let left = Infinity;
  let killed = Promise.withResolvers<void>();
  const killedAt: number[] = [];
  return {
    killedAt,
    tick() {
      if (--left === 0) killed.resolve(product.worker.kill());
    },
    async round(ticks: number, work: () => Promise<unknown>) {
      [left, killed] = [ticks, Promise.withResolvers()];
      await Promise.all([killed.promise, work()]);
      killedAt.push(Date.now());
      await product.worker.start();
    },
  };
}

/** Sends the messages that are not yet acknowledged, and no other. It stops at a kill. */
async function deliver(unsent: string[], send: (id: string) => Promise<unknown>) {
  while (unsent[0] !== undefined && (await send(unsent[0]).catch(() => false))) unsent.shift();
}

const idle = (chat: Chat) => until(async () => (await chat.state()).status === "idle");

test("twenty kills under twenty parents of three children lose nothing, and no finished child asks again", async () => {
  const { tick, round, killedAt } = killer();
  const ids = Array.from({ length: 20 }, (_, n) => `m${n}`);
  const parents = ids.map(() => {
    const askedAfter = new Map<string, number>();
    return {
      askedAfter,
      unsent: [] as string[],
      ...product.open("plain", {
        model(request, reply) {
          const said = `${request.body.messages.at(-1)?.content}`;
          askedAfter.set(said, killedAt.at(-1) ?? 0);
          tick();
          return /^m\d/.test(said) ? say(reply, `Found ${said}`) : obeys(request, reply);
        },
      }),
    };
  });
  const deliverAll = () =>
    Promise.all(
      parents.map(({ unsent, post }) =>
        deliver(unsent, async (id) => (await post({ id, content: `use ask:${id}a ask:${id}b ask:${id}c` })).ok),
      ),
    );
  for (const [at, id] of ids.entries()) {
    for (const { unsent } of parents) unsent.push(id);
    await round(30 + ((at * 37) % 65), deliverAll);
    // So many kills in a row would rightly fail a turn that is slow to get its reply.
    if ((at + 1) % (MAX_RESTARTS - 1) === 0) await Promise.all(parents.map(idle));
  }
  await deliverAll();

  let askedAgain = 0;
  for (const parent of parents) {
    await idle(parent);
    const log = await parent.log();
    const tasks = ids.flatMap((id) => [`${id}a`, `${id}b`, `${id}c`]);
    expect(descsOf(log, "PostConversation").map(({ reason }) => reason)).toEqual(ids.map(() => "completed"));
    expect(
      descsOf(log, "PostToolCall")
        .map(({ result }) => result)
        .sort(),
    ).toEqual(tasks.map((task) => `Found ${task}`).sort());
    const children = descsOf(log, "ToolCallSuspended");
    expect(children).toHaveLength(tasks.length);
    for (const { child } of children) {
      const own = await product.at(child).log();
      const [{ content: task }] = descsOf(own, "UserMessage");
      const asked = parent.requests.filter(({ body }) => body.messages.at(-1)?.content === task).length;
      expect(descsOf(own, "AssistantMessage")).toHaveLength(1);
      const finishedAt = own.find(({ desc }) => desc.type === "PostConversation")?.created ?? 0;
      // It had not finished by the kill that came before its last request.
      expect(finishedAt).toBeGreaterThan(parent.askedAfter.get(task) ?? Infinity);
      askedAgain += asked - 1;
    }
  }
  console.log({ askedAgain });
  expect(askedAgain).toBeGreaterThan(0);
}, 600_000);

test("fifty conversations of one user, with kills, stay under the cap, and the ledger is the sum of their logs", async () => {
  const { tick, round } = killer();
  const chats = Array.from({ length: 50 }, () => ({
    unsent: [] as string[],
    ...product.open("rich", {
      model(_, reply) {
        reply.text("An answer.");
        tick();
        reply.finish({ usage: { inputTokens: 100, outputTokens: 100 } });
      },
    }),
  }));
  const deliverAll = () =>
    Promise.all(chats.map((chat) => deliver(chat.unsent, (id) => post(`/as/ann/${chat.id}`, { id, content: id }))));
  for (const ticks of [25, 10, 35]) {
    for (const { unsent } of chats) unsent.push(`m${ticks}`);
    await round(ticks, deliverAll);
  }
  for (const { unsent } of chats) unsent.push("n1", "n2", "n3", "n4", "n5");
  await deliverAll();

  let [logged, stopped] = [0, 0];
  for (const chat of chats) {
    await idle(chat);
    await until(async () => (await chat.probe("alarmAt")) === null);
    logged += (await chat.state()).usage.cost ?? 0;
    stopped += descsOf(await chat.log(), "PostConversation").filter(({ reason }) => reason === "stopped").length;
  }
  const { usd, reservedUsd } = await post("/spend", { key: "owner", per: "month" });
  console.log({ usd, reservedUsd, stopped });
  expect(usd).toBeCloseTo(logged, 6);
  expect(usd).toBeLessThanOrEqual(20);
  expect(usd + reservedUsd).toBeGreaterThan(15);
  expect(stopped).toBeGreaterThan(0);
}, 300_000);

test.each(["sqlite", "bucket"])(
  "a fork with files in %s is whole or absent after a kill, and outlives its source",
  async (store) => {
    const source = product.open(store);
    const texts = Array.from({ length: 12 }, (_, n) => `File ${n}. ${"x".repeat(200_000)}`);
    for (const data of texts) {
      const file = await source.verb("upload", { mediaType: "text/plain", data });
      await source.verb("append", [{ role: "user", content: "Keep this", attachments: [file] }]);
    }
    const filesOf = async (id: string) => {
      const { messages } = await product.at(id).state();
      const read = async ({ attachments }) =>
        (await fetch(product.worker.url + attachments[0].url, { headers: AUTH })).text();
      return Promise.all(messages.map(read));
    };
    const [cut, whole] = [`cut-${store}`, `whole-${store}`];
    const inBucket = await post("/bucket");

    await post("/faults", { download: 5 });
    const forking = source.verb("fork", { id: cut }).catch(() => "killed");
    await until(async () => (await post("/faults", {})).download === 0);
    expect([await product.isEmpty(cut), await product.entry(cut)]).toEqual([false, undefined]);
    await product.worker.kill();
    await product.worker.start();
    expect(await forking).toBe("killed");
    await until(() => product.isEmpty(cut));
    expect([await product.entry(cut), await post("/bucket"), await filesOf(cut)]).toEqual([undefined, inBucket, []]);

    expect(await source.json("POST", "/fork", { id: whole })).toEqual({ id: whole });
    await product.worker.kill();
    await product.worker.start();
    await source.verb("erase");
    expect(await filesOf(whole)).toEqual(texts);
    expect(await product.entry(whole)).toMatchObject({ title: expect.stringContaining("Keep this") });
  },
  60_000,
);
