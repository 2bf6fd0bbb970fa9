import { TurnlogError } from "turnlog";
import { expect, test } from "vitest";
import { publicView } from "../../src/kernel/events/privacy.ts";
import { MemoryJournal } from "../../src/kernel/log/journal.ts";
import { Log } from "../../src/kernel/log/log.ts";
import { readEvents, readState } from "../../src/kernel/log/pages.ts";

test("a closed log says why in place of looking in a journal that may be erased", () => {
  const log = new Log(new MemoryJournal(), { committed() {}, broke() {} });
  log.close(new TurnlogError("gone", "Erased."));
  expect(() => log.find("t:one")).toThrow("Erased.");
});

function open(journal = new MemoryJournal()) {
  const log = new Log(journal, { committed() {}, broke: (error) => log.close(error) });
  return log;
}
const notice = { type: "Diagnostics", content: "kept" };

test("a batch that breaks a rule of the log, or that JSON cannot hold, stores no part of itself", async () => {
  const journal = new MemoryJournal();
  const log = open(journal);
  expect(() => log.append([notice, { type: "StoreChanged", name: "a", value: 1n }])).toThrow("BigInt");
  expect(log.state.seq).toBe(0);
  expect(() => log.append([notice, { type: "MessageUnqueued", messageId: "none" }])).toThrow("only a queued message");
  await expect(log.commit()).rejects.toThrow("only a queued message");
  expect(open(journal).state.seq).toBe(0);
});

test("reading sees what is appended, and writes nothing", () => {
  const journal = new MemoryJournal();
  const log = open(journal);
  log.append([notice]);
  expect([readEvents(log, { private: true }).events.map(({ desc }) => desc), journal.commitAt(1)]).toEqual([
    [notice],
    undefined,
  ]);
  log.close(new Error("Done"));
});

test("an event of a type from a later release is passed over, and is not public", async () => {
  const journal = new MemoryJournal();
  const log = open(journal);
  log.append([
    { type: "Later", secret: 1 },
    { type: "UserMessage", content: "Hi" },
  ]);
  await log.commit();
  expect(readState(open(journal), {}).messages).toMatchObject([{ content: "Hi" }]);
  expect(readEvents(open(journal), {}, publicView).events.map(({ seq }) => seq)).toEqual([2]);
});

test("live events that wait for a commit are bounded, and the latest are kept", async () => {
  const log = open();
  const told = [];
  log.feed.subscribers.add({ push: (events) => told.push(...events.map(({ desc }) => desc.data)), close() {} });
  log.append([{ type: "TitleSet", title: "Title" }]);
  for (let data = 1; data <= 100; data++)
    log.feed.publishTransient({ id: "", created: 0, desc: { type: "ToolProgress", toolCallId: "", data } }, 600_000, 1);
  await log.commit();
  expect(told).toEqual([undefined, 99, 100]);
});
