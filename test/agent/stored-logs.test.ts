// Each fixture ends with a turn, "owed", whose `onTurnEnd` has failed once. `requests` is what its model was sent.
// format-2-turn-end.json was written by 0.2.0, which had `Watched` and `TurnEnd*` events. format-2-0.3.0.json holds the
// events that 0.3.0 added. format-2-files.json is apart from these: one turn with a converted and an unreadable file.
// So is format-2-kept.json, whose kept results were repeated, replaced, removed and carried past their calls.
// So is format-2-nested.json, whose handler has had its question answered, and waits for a nested call's approval.
// format-2-search.json has a list of deferred tools, a notice of a change, and a signed reply with wrapped calls.
// format-3-rerun.json has a waiting handler whose second run has replaced the store writes of its first.
import { Agent, ModelError } from "turnlog";
import { documents } from "turnlog/documents";
import { toolSearch } from "turnlog/search";
import { replay, scriptedModel } from "turnlog/testing";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { MemoryFiles } from "../../src/hosts/memory/memory-files.ts";
import { keyOf, MemoryJournal } from "../../src/kernel/log/journal.ts";
import current from "../fixtures/format-2-0.3.0.json" with { type: "json" };
import withFiles from "../fixtures/format-2-files.json" with { type: "json" };
import withKept from "../fixtures/format-2-kept.json" with { type: "json" };
import withNested from "../fixtures/format-2-nested.json" with { type: "json" };
import withSearch from "../fixtures/format-2-search.json" with { type: "json" };
import earlier from "../fixtures/format-2-turn-end.json" with { type: "json" };
import withRerun from "../fixtures/format-3-rerun.json" with { type: "json" };
import { weather } from "../search/support.ts";
import { descsOf } from "../support/events.ts";
import { bookingTools, notes, notingTools } from "./booking.ts";

const SECRET = "4711-secret";

afterEach(() => vi.useRealTimers());

/** Opens a fixture at the time of its last event. `retry` moves the clock past the next attempt at `onTurnEnd`. */
function opened({ events }, files = new MemoryFiles(), tools = []) {
  vi.useFakeTimers({ toFake: ["Date"], now: events.at(-1).created });
  const journal = new MemoryJournal();
  const keys = new Map(events.flatMap((event) => (keyOf(event) ? [[keyOf(event), event.seq]] : [])));
  journal.append({ lastSeq: events.length, text: JSON.stringify(events), keys });
  const refusal = new ModelError("provider_rejected", "No.", { refused: true, reported: true });
  const model = scriptedModel(({ messages }) => (JSON.stringify(messages).includes("Rude.") ? refusal : "Fine."));
  const ended = [];
  const open = (conversationId, storage?) => {
    const loadAgent = (woken) => {
      const agent = new Agent({ model, tools, stores: [notes] });
      agent.use(documents());
      if (tools.some(({ deferred }) => deferred)) agent.use(toolSearch());
      agent.onTurnEnd(({ result }) => void ended.push(`${conversationId} ${result.turn} ${result.reason}`));
      return attach(agent, woken);
    };
    const host = new InMemory({ owner: "test-user", conversationId, loadAgent }, storage);
    onTestFinished(() => host.conversation.close(new Error("The test has ended.")));
    return host;
  };
  const hosts = { stored: open("stored", { journal, files }), copy: open("copy") };
  const linkTo = (id) => localLink(() => hosts[id].conversation, { id, linkTo });
  const retry = async () => {
    vi.setSystemTime(Date.now() + 3_600_000);
    for (const host of Object.values(hosts)) host.restart();
    for (const { conversation } of Object.values(hosts)) {
      await expect.poll(() => conversation.log.state.outbox).toEqual([]);
      await conversation.log.durable();
    }
  };
  return { chat: new Verbs(linkTo("stored")), model, ended, retry };
}

const exported = (chat) => Array.fromAsync(chat.export({ private: true }));

describe.each([
  ["0.2.0", earlier],
  ["0.3.0", current],
])("a log that %s wrote", (_, fixture) => {
  test("gives its requests as they were sent", async () => {
    const { chat } = opened(fixture);
    for (const [seq, messages] of Object.entries(fixture.requests))
      expect((await chat.readRequest(Number(seq))).messages).toEqual(messages);
  });

  test("has its owed onTurnEnd delivered once, as the second attempt and not before its time", async () => {
    const { chat, ended, retry } = opened(fixture);
    await chat.state();
    expect(await exported(chat)).toHaveLength(fixture.events.length);
    await retry();
    await retry();
    expect(ended).toEqual(["stored owed completed"]);
    const attempts = descsOf(await exported(chat), "DeliveryAttempted").filter(({ id }) => id === "t:owed");
    expect(attempts.map(({ attempt }) => attempt)).toEqual([1, 2]);
  });

  test("leaves the owed onTurnEnd to the source of a fork", async () => {
    const { chat, ended, retry } = opened(fixture);
    await chat.fork({ id: "copy" });
    await retry();
    expect(ended).toEqual(["stored owed completed"]);
  });

  test("still owes onTurnEnd after a redaction", async () => {
    const { chat, ended, retry } = opened(fixture);
    expect(await chat.redact({ text: "My code" })).toEqual({ found: true });
    await retry();
    expect(ended).toEqual(["stored owed completed"]);
    expect(JSON.stringify(await exported(chat))).not.toContain("My code");
  });
});

test("the events of 0.2.0 are exported as today's, and both forms replay", async () => {
  const events = await exported(opened(earlier).chat);
  expect(events.filter(({ desc }) => /^TurnEnd|^Watched$/.test(desc.type))).toEqual([]);
  expect(descsOf(events, "AgentConfigured")).toHaveLength(2);
  vi.useRealTimers();
  for (const log of [earlier.events, events]) {
    const { turns, divergences } = await replay(log, (model) => new Agent({ model }));
    expect([turns.length, divergences]).toEqual([2, []]);
  }
});

test("the conversation of 0.3.0 goes on with its summary, and without what was redacted or refused", async () => {
  const { chat, model } = opened(current);
  for (const type of ["AgentConfigured", "PruningPlanned", "OmissionsChanged", "RequestClosed", "Redacted"])
    expect(descsOf(await exported(chat), type), type).not.toEqual([]);
  expect(await chat.userMessage("Still there?")).toMatchObject({ reason: "completed" });
  // The refused message is tried once more, and is then left out without a new search.
  expect(model.requests).toHaveLength(2);
  const sent = JSON.stringify(model.requests[1].messages);
  expect(sent).toContain("They talked about the weather.");
  expect(sent).toContain("My code is [redacted].");
  expect(sent).not.toContain(SECRET);
  expect(sent).not.toContain("Rude.");
});

test("a log with a converted file gives its request as it was sent, and goes on with the stored conversion", async () => {
  const files = new MemoryFiles();
  for (const [id, data] of Object.entries(withFiles.files)) await files.write(id, [Buffer.from(data, "base64")]);
  const { chat, model } = opened(withFiles, files);
  for (const [seq, messages] of Object.entries(withFiles.requests))
    expect((await chat.readRequest(Number(seq))).messages).toEqual(messages);
  const { removed } = await chat.userMessage("Again.");
  expect(removed).toMatchObject([{ name: "photo.heic", cause: "file_unreadable" }]);
  const sent = model.requests[0].messages.flatMap(({ attachments = [] }) => attachments);
  const texts = await Promise.all(sent.map(async ({ url }) => (await fetch(url)).text()));
  expect(texts).toEqual(
    ["The code is tangerine.", "image/heic", "not shown"].map((part) => expect.stringContaining(part)),
  );
  expect(descsOf(await exported(chat), "FileConverted")).toHaveLength(1);
});

test("a log with kept results gives its requests as they were sent, and goes on with those results", async () => {
  const { chat, model } = opened(withKept);
  for (const [seq, messages] of Object.entries(withKept.requests))
    expect((await chat.readRequest(Number(seq))).messages).toEqual(messages);
  await chat.userMessage("Again.");
  expect(JSON.stringify(model.requests[0].messages).match(/Guide \w+|Plan \d|was removed/g)).toEqual([
    "was removed",
    "Guide short",
    "Plan 2",
  ]);
});

test("a log whose handler waits for a nested call goes on with the recorded results", async () => {
  const ran = [];
  const { chat, model } = opened(withNested, undefined, bookingTools(ran));
  const [pending] = (await chat.state()).pendingCalls;
  expect(await chat.answer(pending.id, { approved: true })).toMatchObject({ reason: "completed" });
  expect(model.requests[0].messages.at(-1).content).toBe(pending.arguments);
  expect(ran).toEqual(["pay"]);
});

test("a log with deferred tools gives its requests as they were sent, and the next request extends them", async () => {
  const { chat, model } = opened(withSearch, undefined, [weather]);
  for (const [seq, messages] of Object.entries(withSearch.requests))
    expect((await chat.readRequest(Number(seq))).messages).toEqual(messages);
  await chat.userMessage("Again.");
  const latest = Object.values(withSearch.requests).at(-1);
  expect(model.requests[0].messages).toMatchObject([...latest, { content: "Fine." }, { content: "Again." }]);
});

test("a log in which a rerun has replaced store writes keeps their values when the handler runs again", async () => {
  const { chat } = opened(withRerun, undefined, notingTools(3));
  const writes = descsOf(withRerun.events, "StoreChanged");
  expect(writes.map(({ value }) => value.length)).toEqual([2, 3]);
  const [pending] = (await chat.state()).pendingCalls;
  expect(await chat.answer(pending.id, { approved: true })).toMatchObject({ reason: "completed" });
  expect(await chat.getStore("notes")).toEqual(writes[1].value);
});
