import { expect, test } from "vitest";
import { type Chat, HOUR_MS, say, until } from "./harness.ts";
import { obeys, useProduct } from "./product.ts";

const product = useProduct();
const { post } = product;
const DAY_MS = 24 * HOUR_MS;

const askAs = async (user: string, chat: Chat, content = "Hello") =>
  chat.verb("result", (await post(`/as/${user}/${chat.id}`, { content })).turn);
const limitOf = ({ body }) => body.max_completion_tokens ?? body.max_tokens;
const settled = (which: object) =>
  until(async () => {
    const { usd, reservedUsd } = await post("/spend", { per: "day", ...which });
    return reservedUsd === 0 && { usd };
  });

test("a cap spans a user's conversations, spares other users, and ends a turn as stopped", async () => {
  const open = () =>
    product.open("capped", {
      model(_, reply) {
        reply.text("Long");
        reply.finish({ usage: { inputTokens: 1, outputTokens: 950 } });
      },
    });
  expect(await askAs("heavy", open())).toMatchObject({ reason: "completed" });
  expect((await settled({ owner: "owner", user: "heavy" })).usd).toBeCloseTo(0.95);

  const refused = open();
  expect(await askAs("heavy", refused)).toMatchObject({
    reason: "stopped",
    detail: "Today's spending limit has been reached.",
  });
  expect(refused.requests).toEqual([]);
  expect(await askAs("light", open())).toMatchObject({ reason: "completed" });
  expect(await settled({ owner: "another", user: "heavy" })).toEqual({ usd: 0 });
});

test("a request counts once under each key, though parent and child both have the cap", async () => {
  const chat = product.open("capped-rich", { model: obeys });
  const { usage } = await askAs("parent", chat, "use ask:Hello");
  expect(chat.requests).toHaveLength(3);
  expect((await settled({ owner: "owner", user: "parent" })).usd).toBeCloseTo(usage.cost, 9);
  expect((await settled({ key: "owner", per: "month" })).usd).toBeCloseTo(usage.cost, 9);
});

test("a request with no output limit is given what the cap has left, and holds others back meanwhile", async () => {
  const answer = Promise.withResolvers<void>();
  const slow = product.open("capped-unbounded", { model: (_, reply) => answer.promise.then(() => say(reply)) });
  const first = askAs("open-ended", slow);
  await until(() => slow.requests.length === 1);
  const waiting = product.open("capped");
  const { turn } = await post(`/as/open-ended/${waiting.id}`, { content: "Hello" });
  expect([(await waiting.verb("state")).status, waiting.requests]).toEqual(["running", []]);
  answer.resolve();
  expect([await first, await waiting.verb("result", turn)]).toMatchObject(Array(2).fill({ reason: "completed" }));
  // A token of the reply costs a thousandth of the cap, and the input at most a few dozen of those.
  expect(limitOf(slow.requests[0])).toBeGreaterThan(950);
  expect(limitOf(slow.requests[0])).toBeLessThan(1_000);
});

test("a turn that has all the rest of a cap set aside is not stopped by its own step before", async () => {
  const chat = product.open("capped-unbounded");
  expect(await askAs("stepper", chat, "use look")).toMatchObject({ reason: "completed" });
  expect(chat.requests.map(limitOf).map((limit) => limit > 900)).toEqual([true, true]);
});

test("a model that refuses the limit which the cap gave it is asked with a lower one", async () => {
  const chat = product.open("rich-unbounded", {
    model: (request, reply) =>
      limitOf(request) > 8_192
        ? reply.fail(400, { error: { message: "That is more than the model can write." } })
        : say(reply),
  });
  expect(await askAs("modest", chat)).toMatchObject({ reason: "completed" });
  expect(chat.requests.map(limitOf)).toEqual([16_000, 4_096]);
});

test("replies that run to their limit never take a user past the cap, in a sub-agent either", async () => {
  const chat = product.open("capped-unbounded", {
    model(request, reply) {
      if (`${request.body.messages.at(-1).content}`.startsWith("use ")) return obeys(request, reply);
      reply.text("On and on");
      reply.finish({ usage: { inputTokens: 1, outputTokens: limitOf(request) ?? 50_000 } });
    },
  });
  for (const content of ["use ask:Hello", "More", "More"]) await askAs("wordy", chat, content);
  const { usd } = await settled({ owner: "owner", user: "wordy" });
  expect(usd).toBeGreaterThan(0.95);
  expect(usd).toBeLessThanOrEqual(1);
});

test.each([
  ["capped", "down", "could not be checked"],
  ["capped-unpriced", "", "has no `prices`"],
])("no request is made by a %s agent with the ledger '%s'", async (kind, ledger, words) => {
  const chat = product.open(kind);
  await post("/faults", { ledger });
  expect(await askAs("unlucky", chat)).toMatchObject({ reason: "stopped", detail: expect.stringContaining(words) });
  expect(chat.requests).toEqual([]);
});

test("the ledger counts once in either order, lets reservations expire, and ends up empty", async () => {
  const ledger = (method: string, ...args: unknown[]) => product.object("LEDGER", "by-hand", method, ...args);
  const reserve = (requestId: string, usd: number) =>
    ledger("reserve", { requestId, per: "month", capUsd: 10, neededUsd: usd, wantedUsd: usd });
  const now = new Date();
  const toMonth = Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1, 1, 12) - now.getTime();
  await post("/clock", toMonth);

  await ledger("settle", "early", 2);
  const verdicts = [];
  for (const [id, usd] of [
    ["early", 3],
    ["lost", 6],
    ["lost", 6],
    ["next", 3],
    ["next", 9],
  ] as const)
    verdicts.push(await reserve(id, usd));
  await ledger("settle", "early", 2);
  expect(verdicts).toEqual([3, 6, 6, "busy", "spent"]);
  expect(await ledger("read", "day")).toEqual({ usd: 2, reservedUsd: 6 });

  await post("/clock", toMonth + DAY_MS);
  expect(await ledger("sweep")).toEqual({ tables: 3, hasAlarm: true });
  expect([await ledger("read", "day"), await ledger("read", "month")]).toEqual(
    [0, 2].map((usd) => ({ usd, reservedUsd: 0 })),
  );
  await post("/clock", toMonth + 33 * DAY_MS);
  expect(await ledger("read", "month")).toMatchObject({ usd: 0 });
  expect(await ledger("sweep")).toEqual({ tables: 0, hasAlarm: false });
});
