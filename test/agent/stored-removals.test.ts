// The fixture was written by 0.2.0, which removed what a provider refused for good. `requests` is what its model was sent.
import { Agent } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { expect, test } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { MemoryFiles } from "../../src/hosts/memory/memory-files.ts";
import { MemoryJournal } from "../../src/kernel/log/journal.ts";
import fixture from "../fixtures/format-2-removed.json" with { type: "json" };

function opened() {
  const journal = new MemoryJournal();
  journal.append({ lastSeq: fixture.events.length, text: JSON.stringify(fixture.events), keys: new Map() });
  const model = scriptedModel(() => "Fine.", { opensFiles: true });
  const loadAgent = (woken) => attach(new Agent({ model }), woken);
  const { conversation } = new InMemory(
    { owner: "test-user", conversationId: "removed", loadAgent },
    { journal, files: new MemoryFiles() },
  );
  return { chat: new Verbs(localLink(() => conversation)), model };
}

test.each(Object.entries(fixture.requests))(
  "the request for the reply at %s is given as it was sent",
  async (seq, messages) => {
    expect((await opened().chat.readRequest(Number(seq))).messages).toEqual(messages);
  },
);

test("the conversation goes on, with what an unfinished search had left out", async () => {
  const { chat, model } = opened();
  expect(await chat.userMessage("Still there?")).toMatchObject({ reason: "completed" });
  const lines = (messages) => JSON.stringify(messages).match(/Line \d+/g)?.length ?? 0;
  expect(lines(model.requests[0].messages)).toBeGreaterThan(lines(Object.values(fixture.requests).at(-1)));
  expect(JSON.stringify(model.requests[0].messages)).not.toContain("Rude.");
});
