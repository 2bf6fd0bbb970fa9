import * as fc from "fast-check";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { longTest, sized } from "../../support/long.ts";
import { startProvider } from "../../support/provider.ts";
import { startKillable } from "./killable.ts";

const CAP_USD = 2;
const PDF_TOKENS = 100_000;
/** How fast the provider reasons, unseen. */
const TOKENS_PER_MS = 0.4;
/** The whole context as input, written to the cache, and 16,000 tokens of output, or 1,600 costly ones. */
const WORST_USD = (128_000 * 5 * 1.25 + 16_000 * 30) / 1e6;
const pdf = { mediaType: "application/pdf", url: `data:application/pdf;base64,${btoa("%PDF-1.7".padEnd(200_000))}` };
const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** The provider's own bill for each owner. It charges for what it has read and written, whoever is still listening. */
const bills = new Map<string, number>();
const charge = (owner: string, input: number, output: number) =>
  bills.set(owner, (bills.get(owner) ?? 0) + (input * 5 + output * (owner.includes("costly") ? 300 : 30)) / 1e6);
/** While this is set, the provider goes on writing for a worker that has been killed, as if no packet had told it. */
let missesKill = false;
let provider: Awaited<ReturnType<typeof startProvider>>;
let worker: Awaited<ReturnType<typeof startKillable>>;

// "think 300" reasons for 300 ms, "write 4000" writes as many tokens at once, and "helper 8 think 300" makes eight calls.
// No model writes at once, so a test that cuts requests off has to use "think".
beforeAll(async () => {
  provider = await startProvider(async (request, reply) => {
    const { model: owner, messages, max_tokens: limit } = request.body;
    const pdfs = JSON.stringify(messages).split("file_data").length - 1;
    const inputTokens = Math.min(128_000, 50 * messages.length + pdfs * PDF_TOKENS);
    const { content } = messages.at(-1);
    const [verb, amount, ...task] = `${content[0]?.text ?? content}`.split(" ");
    charge(owner, inputTokens, 0);
    const started = Date.now();
    const isHeard = () => !request.closed || missesKill;
    while (verb === "think" && isHeard() && Date.now() - started < Number(amount)) await pause(5);
    const written = verb === "write" ? Number(amount) : (Date.now() - started) * TOKENS_PER_MS;
    const outputTokens = Math.min(limit ?? Infinity, Math.ceil(written) || 1);
    charge(owner, 0, outputTokens);
    if (verb !== "helper" && verb !== "lead") reply.text("Done.");
    else for (let call = 0; call < Number(amount); call++) reply.toolCall(verb, { task: task.join(" ") });
    reply.finish({ usage: owner.includes("unreported") ? null : { inputTokens, outputTokens } });
  });
  worker = await startKillable({
    entry: "test/worker/object/cap-worker.ts",
    vars: { PROVIDER: provider.baseURL },
    objects: { CONVERSATION: "Conversation", LEDGER: "SpendLedger" },
  });
});
afterAll(async () => {
  await worker.close();
  await provider.close();
});

const call = async (id: string, method: string, input?: unknown) =>
  (await fetch(worker.url, { method: "POST", body: JSON.stringify({ id, method, input }) })).json();
const requestsOf = (owner: string) => provider.requests.filter(({ body }) => body.model === owner);
const patiently = { timeout: 50_000, interval: 20 };
const settled = (owner: string) =>
  vi.waitFor(async () => {
    const { usd, reservedUsd } = await call(owner, "spend");
    expect(reservedUsd).toBe(0);
    return usd;
  }, patiently);

test("a user who cancels while the model reasons unseen is counted for at least what the provider bills", async () => {
  for (let count = 1; count <= 3; count++) {
    const { turn } = await call("stopper-1", "send", "think 60000");
    await vi.waitFor(() => expect(requestsOf("stopper")).toHaveLength(count), patiently);
    await pause(800);
    await call("stopper-1", "cancel");
    expect((await call("stopper-1", "result", turn)).usage).toMatchObject({ estimated: true });
  }
  await vi.waitFor(() => expect(bills.get("stopper")).toBeGreaterThan((3 * 800 * TOKENS_PER_MS * 30) / 1e6));
  expect(await settled("stopper")).toBeGreaterThan(0.9 * bills.get("stopper"));
});

test("50 tabs that each send a PDF stay within the cap, and are told why the rest are stopped", async () => {
  const tabs = Array.from({ length: 50 }, (_, tab) => `short-${tab}`);
  const results = await Promise.all(
    tabs.map((id) => call(id, "userMessage", { content: "think 50", attachments: [pdf] })),
  );
  const stopped = results.filter(({ reason }) => reason === "stopped");
  expect([stopped.length, stopped[0].detail]).toEqual([47, expect.stringContaining("PDF may cost up to $0.80")]);
  expect(bills.get("short")).toBeLessThanOrEqual(CAP_USD);
  expect(await call("short-text", "userMessage", "Hello")).toMatchObject({ reason: "completed" });
});

test("a PDF that the provider has counted is not assumed to fill the context again", async () => {
  await call("shortreader-1", "userMessage", { content: "Read", attachments: [pdf] });
  await call("shortreader-2", "userMessage", { content: "Read", attachments: [pdf] });
  for (const id of "3456789abcd") await call(`shortreader-${id}`, "userMessage", "write 1000");
  expect(CAP_USD - (await settled("shortreader"))).toBeLessThan(0.8);
  expect(await call("shortreader-1", "userMessage", "More")).toMatchObject({ reason: "completed" });
});

test("regenerating and cancelling a reply to a PDF is counted with the PDF", async () => {
  await call("regenerator-1", "userMessage", { content: "think 700", attachments: [pdf] });
  const regenerated = call("regenerator-1", "regenerate", {});
  await vi.waitFor(() => expect(requestsOf("regenerator")).toHaveLength(2), patiently);
  await call("regenerator-1", "cancel");
  await regenerated;
  expect(await settled("regenerator")).toBeGreaterThan((2 * PDF_TOKENS * 5) / 1e6);
});

test("a provider that reports no usage does not make PDFs free", async () => {
  for (const tab of "123456") await call(`unreported-${tab}`, "userMessage", { content: "Read", attachments: [pdf] });
  expect(await settled("unreported")).toBeGreaterThan(bills.get("unreported"));
  expect(bills.get("unreported")).toBeLessThanOrEqual(CAP_USD);
});

test("a PDF that the cap cannot afford stops its own turn, and later turns are answered without it", async () => {
  expect((await call("wide-1", "userMessage", { id: "m", content: "Read", attachments: [pdf] })).reason).toBe(
    "stopped",
  );
  for (const _ of [1, 2]) {
    expect(await call("wide-1", "userMessage", "Never mind")).toMatchObject({
      reason: "completed",
      removed: [{ id: "m", part: "file", cause: "spend_limit" }],
    });
  }
  expect(await settled("wide")).toBeLessThan(0.01);
});

test("requests under a daily and a monthly cap do not wait for each other for ever", async () => {
  const tabs = [1, 2, 3].map((tab) => call(`monthly-${tab}`, "userMessage", "think 100"));
  expect((await Promise.all(tabs)).map(({ reason }) => reason)).toEqual(Array(3).fill("completed"));
  expect(await settled("monthly")).toBeCloseTo(bills.get("monthly"), 9);
});

test.each([
  ["two caps in opposite orders", "crossedtwo", { ab: "Hello", ba: "Hello" }],
  ["three caps in a circle", "crossedthree", { ab: "Hello", bc: "Hello", ca: "Hello" }],
  ["a key that comes again after another", "crossedagain", { "aba-1": "Hello", "aba-2": "Hello", bab: "Hello" }],
])(
  "requests do not wait for each other under %s",
  async (_, owner, tabs) => {
    const turns = Object.entries(tabs).map(([keys, content]) => call(`${owner}-${keys}`, "userMessage", content));
    for (const { reason } of await Promise.all(turns)) expect(reason).toBe("completed");
  },
  15_000,
);

test("a sub-agent that waits for its parent's cap holds nothing under its own", async () => {
  const parent = call("crossedchild-a", "userMessage", "helper 1 Hello");
  await vi.waitFor(() => expect(requestsOf("crossedchild")).toHaveLength(1), patiently);
  // This tab takes "a" and then needs "b". The sub-agent takes "b", and then needs its parent's "a".
  const tab = call("crossedchild-ab", "userMessage", "Hello");
  for (const { reason } of await Promise.all([parent, tab])) expect(reason).toBe("completed");
}, 15_000);

longTest("eight slow sub-agents all run, although only four can have a reservation at once", async () => {
  expect(await call("team-1", "userMessage", "helper 8 think 2500")).toMatchObject({ reason: "completed" });
  const { messages } = await call("team-1", "state");
  expect(messages.filter(({ role }) => role === "tool").map(({ content }) => content)).toEqual(Array(8).fill("Done."));
  expect(await settled("team")).toBeCloseTo(bills.get("team"), 9);
});

test.each([
  ["onUsage and onAfterRequest hang", "hanging", "Hello"],
  ["they hang in a sub-agent too", "hangingteam", "helper 1 Hello"],
  ["onAiMessage asks a model itself", "reviewed", "write 12000"],
  ["only a sub-agent in the middle has the cap", "middle", "lead 1 helper 1 Hello"],
])("reservations are released when %s", async (_, owner, content) => {
  for (let turn = 0; turn < 5; turn++)
    expect(await call(`${owner}-1`, "userMessage", content)).toMatchObject({ reason: "completed" });
  const counted = await settled(owner);
  // In each turn, the capped sub-agent reads 200 tokens, and the one under it 50.
  if (owner === "middle") expect(counted).toBeGreaterThan((5 * 250 * 5) / 1e6);
  else expect(counted).toBeCloseTo(bills.get(owner), 9);
});

test("a message that cannot be checked because the cap is spent gets 429, and is not stored", async () => {
  for (let turn = 0; turn < 5; turn++) await call("checked-1", "userMessage", "write 16000");
  let tab = 1;
  while (tab < 200 && (await call(`checked-${++tab}`, "userMessage", "write 50")).status === undefined);
  expect(await call(`checked-${tab}`, "send", "Hello")).toMatchObject({ status: 429 });
  expect((await call(`checked-${tab}`, "state")).messages).toEqual([]);
});

longTest("a request that a kill finds waiting for room costs nothing, and is made afterwards", async () => {
  const slow = [1, 2, 3, 4].map((tab) => `waiter-${tab}`);
  for (const id of slow) await call(id, "send", "think 1500");
  await vi.waitFor(() => expect(requestsOf("waiter")).toHaveLength(4), patiently);
  const { turn } = await call("waiter-5", "send", "Hello");
  await worker.kill();
  await worker.start();
  const { reason, usage } = await call("waiter-5", "result", turn);
  expect([reason, usage.estimated]).toEqual(["completed", undefined]);
  expect(await settled("waiter")).toBeGreaterThan(0.9 * bills.get("waiter"));
});

longTest(
  "under random cancels, kills, tabs, PDFs and sub-agents the bill keeps to the cap, and nobody is refused early",
  async () => {
    const action = fc.record({
      content: fc.constantFrom(
        "think 400",
        "think 60000",
        "think 750",
        "think 4000",
        "helper 3 think 500",
        "helper 2 think 300",
      ),
      hasPdf: fc.nat(5).map((roll) => roll === 0),
      cancelAfterMs: fc.option(fc.nat(600), { freq: 2 }),
      pauseMs: fc.nat(120),
    });
    const seed = Number(process.env.SEED ?? 26);
    const users = await fc.sample(fc.array(action, { minLength: 24, maxLength: 24 }), {
      seed,
      numRuns: sized(1, 6),
      unbiased: true,
    });
    const again = (...args: Parameters<typeof call>) =>
      vi.waitFor(async () => {
        const answer = await call(...args);
        expect(answer.status).not.toBe(503);
        return answer;
      }, patiently);
    const firstReply = Promise.withResolvers<void>();
    const runs = users.map(async (actions, user) => {
      const owner = `costly${user}`;
      const results = [];
      for (const [tab, { content, hasPdf, cancelAfterMs, pauseMs }] of actions.entries()) {
        await pause(pauseMs);
        const id = `${owner}-${tab}`;
        await again(id, "send", { id: "m", content, attachments: hasPdf ? [pdf] : [] });
        const waitMs = cancelAfterMs ?? (content === "think 60000" ? 1_000 : undefined);
        const cancelled =
          waitMs === undefined ? undefined : pause(waitMs).then(() => again(id, "cancel", { turn: "m" }));
        results.push(
          Promise.resolve(cancelled).then(async () => {
            const { reason } = await again(id, "result", "m");
            if (reason === "completed") firstReply.resolve();
            const leftUsd = reason === "stopped" ? CAP_USD - (await again(owner, "spend")).usd : 0;
            expect(leftUsd).toBeLessThanOrEqual(WORST_USD);
            return reason;
          }),
        );
      }
      return { owner, reasons: await Promise.all(results) };
    });
    const all = Promise.all(runs);
    // On a slow machine, the requests that a kill cuts off could otherwise spend the cap before any turn has completed.
    await Promise.race([firstReply.promise, all]);
    for (const waitMs of [100, 1_000]) {
      await pause(waitMs);
      missesKill = true;
      await worker.kill();
      await worker.start();
      missesKill = false;
    }
    for (const { owner, reasons } of await all) {
      const counted = await settled(owner);
      expect(reasons).not.toContain("failed");
      expect(bills.get(owner)).toBeLessThanOrEqual(CAP_USD * 1.1);
      expect(counted).toBeGreaterThan(0.9 * bills.get(owner));
    }
    expect((await all).flatMap(({ reasons }) => reasons)).toEqual(
      expect.arrayContaining(["completed", "cancelled", "stopped"]),
    );
  },
  180_000,
);
