import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { descsOf } from "../../support/events.ts";
import { longTest, sized } from "../../support/long.ts";
import { type Chat, type Harness, say, startHarness, until, usesTools } from "./harness.ts";

let harness: Harness;
beforeAll(async () => {
  harness = await startHarness();
});
afterAll(() => harness.close());

/** What `work` uses. A slow machine may let the watchdog ring meanwhile, at a row each time, so that is taken off. */
async function cost(chat: Chat, work: () => Promise<unknown>) {
  await chat.probe("used");
  await work();
  const { written, rearmed, ...used } = await chat.probe("used");
  return { ...used, written: written - rearmed };
}

async function sizes(chat: Chat) {
  const bytes = "length(CAST(text AS BLOB))";
  return (await chat.probe("sql", `SELECT max(${bytes}) AS largest, sum(${bytes}) AS total FROM turnlog_log`))[0];
}

describe("rows written", () => {
  test.each(sized([20, 1_000], [20, 1_000, 2_000]))(
    "a turn of %i deltas writes 5 rows, and 14 at most if it is the first",
    async (count) => {
      const chat = harness.open({
        model(_, reply) {
          for (let index = 0; index < count; index++) reply.text("word ");
          reply.finish();
        },
      });
      const turn = async () => (await chat.stream("Hello")).all();

      expect((await cost(chat, turn)).written).toBeLessThanOrEqual(14);
      expect((await cost(chat, turn)).written).toBe(5);
      await chat.probe("reset");
      expect((await cost(chat, turn)).written).toBe(5);
      expect((await chat.state()).messages.at(-1).content).toBe("word ".repeat(count));
    },
  );

  longTest("no turn of a long conversation writes more than 5, not even one that writes a snapshot", async () => {
    const chat = harness.open();
    await chat.ask("Hello");
    const written = [];
    for (let turn = 0; turn < 70; turn++) {
      written.push((await cost(chat, () => chat.ask("Hello"))).written);
      // A snapshot falls on a turn's last commit at first, and after this odd commit on its first.
      if (turn === 40) await chat.verb("setStore", "notes", ["odd"]);
    }

    expect(Math.max(...written)).toBe(5);
    const [snapshot] = await chat.probe("sql", "SELECT text FROM turnlog_log WHERE id = 0");
    expect(JSON.parse(snapshot.text).stores).toHaveProperty("notes");
  });

  test("five steps with a side effect each write 15 at most", async () => {
    const chat = harness.open({
      model({ index }, reply) {
        if (index === 0 || index === 6) return say(reply);
        reply.toolCall("charge");
        reply.finish();
      },
    });
    await chat.ask("Hello");

    expect((await cost(chat, () => chat.ask("Charge five times"))).written).toBeLessThanOrEqual(15);
    expect(chat.effects).toHaveLength(5);
  });

  test("reading or cancelling an unknown conversation writes nothing", async () => {
    const chat = harness.open();
    const used = await cost(chat, async () => {
      expect(await chat.state()).toMatchObject({ status: "idle", messages: [] });
      expect(await chat.log()).toEqual([]);
      expect(await chat.cancel()).toEqual({ cancelled: [] });
      expect(await chat.verb("result", "unknown")).toMatchObject({ thrown: "not_found" });
      expect(await chat.json("GET", "/stores/notes")).toEqual([]);
      await (await chat.follow()).hangUp();
    });

    expect(used.written).toBe(0);
    expect(await chat.tables()).toEqual([]);
    expect(await chat.probe("alarmAt")).toBeNull();
  });

  test("waking an idle conversation, reading it and repeating a message write nothing", async () => {
    const chat = harness.open();
    await chat.ask({ id: "one", content: "Hello" });
    await chat.probe("reset");

    const used = await cost(chat, () => Promise.all([chat.state(), chat.ask({ id: "one", content: "Hello" })]));
    expect(used.written).toBe(0);
  });
});

describe("a write that fails", () => {
  const refuseWrites = (chat: Chat, table: string) =>
    chat.probe("sql", `CREATE TRIGGER refuse BEFORE INSERT ON ${table} BEGIN SELECT RAISE(FAIL, 'disk full'); END`);

  test("acknowledges nothing and leaves no part of its commit, so the message can be sent again", async () => {
    const chat = harness.open();
    await chat.ask("Hello");
    const before = await chat.log();
    // A commit's keys are written after its events.
    await refuseWrites(chat, "turnlog_keys");

    expect((await chat.post({ id: "two", content: "Again" })).status).toBe(503);
    expect(await chat.log()).toEqual(before);
    await chat.probe("sql", "DROP TRIGGER refuse");
    expect(await chat.ask({ id: "two", content: "Again" })).toMatchObject({ reason: "completed" });
  });

  test("in mid-turn counts as a restart: the watchdog goes on, and the side effect is not repeated", async () => {
    const chat: Chat = harness.open({ effect: () => refuseWrites(chat, "turnlog_log").then(() => "Charged") });
    await chat.post({ id: "one", content: "use charge" });
    await until(() => harness.reports(chat.id).some(({ event }) => event === "turnlog.storage_failed"));
    await chat.probe("sql", "DROP TRIGGER refuse");
    await chat.probe("ring");

    // A request with the tool's own result may have left before the write failed.
    const isAfterRestart = ({ role, content }) => role === "tool" && !content.includes("Charged");
    await until(() => chat.requests.some(({ body }) => body.messages.some(isAfterRestart)));
    expect(descsOf(await chat.log(), "PostToolCall")).toMatchObject([{ code: "outcome_unknown" }]);
    expect(chat.effects).toHaveLength(1);
  });
});

describe("large and odd values", () => {
  test("3 MB of emoji from a tool is whole after a restart, while the model reads a marked start", async () => {
    const emoji = "😀".repeat(750_000);
    const chat = harness.open({ effect: () => emoji });
    await chat.ask("use look");
    await harness.worker.restart();

    expect(descsOf(await chat.log(), "PostToolCall")[0]?.result === emoji).toBe(true);
    expect((await sizes(chat)).largest).toBeLessThanOrEqual(1e6);
    expect(await chat.ask("Hello")).toMatchObject({ reason: "completed" });
    const read = chat.requests.at(-1)?.body.messages.find(({ role }) => role === "tool")?.content ?? "";
    expect(read.length).toBeLessThanOrEqual(100_000);
    expect(read).toMatch(/😀\n\[cut: 1500000 characters in all\]$/);
  });

  test("a store refuses 3 MB and keeps its value, and the next turn works", async () => {
    const chat = harness.open({ effect: (_, index) => (index === 0 ? "small" : "😀".repeat(750_000)) });
    await chat.ask("use hide hide");

    expect(descsOf(await chat.log(), "PostToolCall")[1]).toMatchObject({
      code: "failed",
      cause: expect.stringContaining("maxStoreBytes"),
    });
    expect(await chat.verb("getStore", "secret")).toBe("small");
    expect(await chat.ask("Hello")).toMatchObject({ reason: "completed" });
  });

  test.each([
    ["NULs", "a\0b\0"],
    ["lone surrogates", "\ud83d x \ude00"],
    ["byte order marks", "\ufeff"],
    ["characters of every width", "aé€😀"],
  ])("%s come back as they were, across the edges of rows too", async (_, piece) => {
    const long = piece.repeat(Math.ceil(700_000 / piece.length));
    const short = `text ${piece}`;
    const chat = harness.open({
      effect: ({ name }) => (name === "look" ? long : short),
      model: (request, reply) => (request.index === 0 ? usesTools(request, reply) : say(reply, short)),
    });
    await chat.ask({ content: "use look hide", meta: { short } });
    await chat.ask(short);
    await chat.probe("reset");

    const log = await chat.log();
    expect(descsOf(log, "PostToolCall")[0]?.result === long).toBe(true);
    expect(descsOf(log, "UserMessage")).toMatchObject([{ meta: { short } }, { content: short }]);
    expect(descsOf(log, "AssistantMessage").at(-1)?.content).toBe(short);
    expect(await chat.verb("getStore", "secret")).toBe(short);
    expect((await sizes(chat)).largest).toBeLessThanOrEqual(1e6);
  });

  test.each(["at once", "after waiting in the queue"])(
    "a large message that starts %s is stored once",
    async (when) => {
      const gate = Promise.withResolvers<void>();
      const chat = harness.open({ effect: () => gate.promise });
      const meta = { pad: "A".repeat(5e5) };
      if (when !== "at once") await chat.post("use look");
      await chat.post({ id: "large", content: "Look", meta });
      gate.resolve();
      await chat.verb("result", "large");
      await chat.probe("reset");

      expect((await sizes(chat)).total).toBeLessThan(6e5);
      expect((await chat.state()).messages.at(-2).meta.pad === meta.pad).toBe(true);
    },
  );

  test("a snapshot that spans rows is read whole, and leaves none behind when it shrinks", async () => {
    const chat = harness.open({ kind: "local" });
    const snapshotRows = async () => (await chat.probe("sql", "SELECT id FROM turnlog_log WHERE id < 1024")).length;
    const meta = { pad: "é".repeat(5e5) };
    for (const id of ["a", "b", "c"]) await chat.post({ id, content: "Hello", meta, at: Date.UTC(2100, 0) });
    await until(async () => (await chat.ask("dump")) && (await snapshotRows()) > 1);
    await chat.probe("reset");

    expect((await chat.state()).queued.map((queued) => queued.meta.pad === meta.pad)).toEqual([true, true, true]);
    for (const turn of ["a", "b", "c"]) await chat.cancel({ turn });
    await chat.ask("dump");
    await chat.ask("dump");
    expect(await snapshotRows()).toBe(1);
  });
});

describe("long logs", () => {
  async function readsAt(turns: number) {
    const chat = harness.open({ kind: "local" });
    await chat.probe("fill", "Hello", turns);
    await chat.probe("reset");
    const read = async (work: () => Promise<unknown>) => (await cost(chat, work)).read;
    const reads = {
      wake: await read(() => chat.cancel()),
      turn: await read(() => chat.ask("Hello")),
      page: await read(() => chat.state()),
      oldPage: await read(() => chat.json("GET", "?before=300")),
      oldTurn: await read(() => chat.ask({ id: "turn-3", content: "Hello" })),
    };
    console.log(`rows read at ${turns} turns`, reads);
    return reads;
  }

  longTest(
    "waking, a turn and a history page read as few rows at 10,000 turns as at 100",
    async () => {
      const { wake: shortWake, ...short } = await readsAt(100);
      const { wake: longWake, ...long } = await readsAt(10_000);

      // A wake reads the snapshot and the commits since, of which there are fewer than 64.
      expect(Math.max(shortWake, longWake)).toBeLessThanOrEqual(70);
      expect(long).toEqual(short);
      expect(long.page).toBeGreaterThan(0);
    },
    180_000,
  );

  longTest(
    "a log of 150 MB is woken, read, continued, cancelled and erased",
    async () => {
      const chat = harness.open({ kind: "local" });
      await chat.probe("fill", "dump", 30);
      const { total, largest } = await sizes(chat);
      expect(total).toBeGreaterThan(150e6);
      expect(largest).toBeLessThanOrEqual(1e6);
      await harness.worker.restart();

      const { read } = await cost(chat, async () => {
        expect(await chat.state()).toMatchObject({ status: "idle", before: expect.any(String) });
        expect(await chat.json("GET", "/events")).toMatchObject({ more: true });
        expect(await chat.ask("Hello")).toMatchObject({ reason: "completed", content: "Noted." });
      });
      // Reading it all would take more than 150.
      expect(read).toBeLessThan(40);

      let results = 0;
      for (let page = { cursor: "0", more: true, events: [] }; page.more; ) {
        page = await chat.json("GET", `/events?after=${page.cursor}`);
        const lengths = descsOf(page.events, "PostToolCall").map(({ result }) => `${result}`.length);
        expect([[], [5e6]]).toContainEqual(lengths);
        results += lengths.length;
      }
      expect(results).toBe(30);

      await chat.post({ id: "stuck", content: "hang" });
      expect(await chat.cancel()).toEqual({ cancelled: ["stuck"] });
      expect(await chat.json("DELETE")).toEqual({ erased: true });
      expect(await chat.tables()).toEqual([]);
      expect(await chat.probe("alarmAt")).toBeNull();
    },
    180_000,
  );
});
