import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { FORMAT_VERSION, SNAPSHOT_VERSION } from "../../../src/kernel/log/journal.ts";
import { type Chat, type Harness, startHarness, until } from "./harness.ts";

/** Rows as format 1 wrote them, and the state that was read from them then. It must never be written again. */
const fixture = JSON.parse(readFileSync(new URL("../../fixtures/format-1.json", import.meta.url), "utf8"));

let harness: Harness;
beforeAll(async () => {
  harness = await startHarness();
});
afterAll(() => harness.close());

async function stored() {
  const chat = harness.open();
  for (const statement of fixture.schema) await chat.probe("sql", statement);
  for (const row of fixture.log) await chat.probe("sql", "INSERT INTO turnlog_log VALUES (?, ?, ?, ?)", ...row);
  for (const row of fixture.keys) await chat.probe("sql", "INSERT INTO turnlog_keys VALUES (?, ?)", ...row);
  return chat;
}

const stateOf = (chat: Chat) => chat.json("GET", "?private=1&limit=1000");

describe("a conversation stored in format 1", () => {
  test("reads as it did when it was written, from its snapshot or without it", async () => {
    const chat = await stored();
    expect(await stateOf(chat)).toMatchObject(fixture.state);
    expect(await chat.log()).toHaveLength(Number.parseInt(fixture.state.cursor, 10));

    expect(await chat.probe("sql", "DELETE FROM turnlog_log WHERE id < 1024 RETURNING id")).toHaveLength(1);
    await chat.probe("reset");
    expect(await stateOf(chat)).toMatchObject(fixture.state);
  });

  test.each([0, 2, 99])("opens with a snapshot of version %i, which a later commit replaces", async (version) => {
    const chat = await stored();
    await chat.probe("sql", "UPDATE turnlog_log SET version = ?, text = '{\"seq\":1}' WHERE id = 0", version);
    expect(await stateOf(chat)).toMatchObject(fixture.state);

    await chat.ask("Hello again");
    const before = await stateOf(chat);
    const [snapshot] = await chat.probe("sql", "SELECT version, text FROM turnlog_log WHERE id = 0");
    expect([snapshot.version, JSON.parse(snapshot.text).seq > fixture.log.length]).toEqual([SNAPSHOT_VERSION, true]);
    await chat.probe("reset");
    expect(await stateOf(chat)).toEqual(before);
  });

  test("still knows the ids of its messages", async () => {
    const chat = await stored();

    expect(await chat.ask({ id: "first", content: "Hello" })).toMatchObject({ turn: "first", content: "Done." });
    expect((await chat.post({ id: "first", content: "Another body" })).status).toBe(409);
    expect(chat.requests).toEqual([]);
  });

  test("goes on: its waiting call runs, the model reads its history, and its schedule gets the alarm", async () => {
    const chat = await stored();
    const { pendingCalls, queued, messages, stores } = fixture.state;

    expect(await chat.verb("answer", pendingCalls[0].id, { approved: true })).toMatchObject({ reason: "completed" });
    expect(chat.effects).toMatchObject([{ name: "refund", toolCallId: pendingCalls[0].id }]);
    const said = (all: { role: string; content: string }[] = []) =>
      all.flatMap(({ role, content }) => (role === "user" ? content : []));
    expect(said(chat.requests[0]?.body.messages)).toEqual(said(messages));

    await chat.ask("use note");
    expect(await chat.verb("getStore", "notes")).toEqual([...stores.notes, "ok"]);
    await until(async () => (await chat.probe("alarmAt")) === queued[0].at);
    await chat.log();
  });
});

describe("a conversation of a newer format", () => {
  const rows = (chat: Chat) => chat.probe("sql", "SELECT * FROM turnlog_log");

  test("is refused and left as it is", async () => {
    const chat = await stored();
    await chat.probe("sql", "UPDATE turnlog_log SET version = 99 WHERE id = (SELECT max(id) FROM turnlog_log)");
    const before = await rows(chat);

    for (const response of [await chat.request("GET"), await chat.post("Hello")]) {
      expect(response.status).toBe(503);
      expect(await response.text()).toContain(
        `format 99 and this code reads up to ${FORMAT_VERSION}: deploy a newer turnlog`,
      );
    }
    expect(await rows(chat)).toEqual(before);
  });

  test("keeps its alarm, so its turn goes on unattended once the code can read it", async () => {
    const chat = harness.open({ model() {} });
    await chat.post("Hello");
    await until(() => chat.requests.length === 1);
    await chat.probe("sql", "UPDATE turnlog_log SET version = 99");
    await chat.crash();

    await until(async () => (await chat.probe("alarmAt")) > Date.now() + 120_000);
    await until(() => harness.reports(chat.id).some(({ event }) => event === "turnlog.wake_failed"));
    await chat.probe("sql", "UPDATE turnlog_log SET version = ?", FORMAT_VERSION);
    await chat.probe("ring");
    await until(() => chat.requests.length === 2);
  });
});
