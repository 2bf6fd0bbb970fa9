import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { startHarness } from "./harness.ts";

/** Rows as format 3 wrote them, and the state that was read from them then. It must never be written again. */
const fixture = JSON.parse(readFileSync(new URL("../../fixtures/format-3.json", import.meta.url), "utf8"));

test("a conversation stored in format 3 reads as it did, and its nested calls go on", async ({ onTestFinished }) => {
  const harness = await startHarness();
  onTestFinished(() => harness.close());
  const chat = harness.open({ id: fixture.id, effect: ({ name }) => name });
  for (const statement of fixture.schema) await chat.probe("sql", statement);
  for (const row of fixture.log) await chat.probe("sql", "INSERT INTO turnlog_log VALUES (?, ?, ?, ?)", ...row);
  for (const row of fixture.keys) await chat.probe("sql", "INSERT INTO turnlog_keys VALUES (?, ?)", ...row);

  expect(await chat.json("GET", "?private=1&limit=1000")).toMatchObject(fixture.state);
  const answers = Object.fromEntries(fixture.state.pendingCalls.map(({ id }) => [id, { approved: true }]));
  expect(await chat.verb("answerAll", answers)).toMatchObject({ reason: "completed" });
  expect(chat.requests[0].body.messages.at(-1).content).toBe('["look","charge","refund","refund"]');
  expect(chat.effects.map(({ name }) => name)).toEqual(["refund", "refund"]);
});
