// The fixture has a previewed result, and a script that has read it, has made two calls and waits for an approval. That
// call's arguments hold the clock and Math.random, so a later engine has to give the same values.
import { Agent } from "turnlog";
import { scripts } from "turnlog/scripts";
import { expect, onTestFinished, test } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { MemoryFiles } from "../../src/hosts/memory/memory-files.ts";
import { keyOf, MemoryJournal } from "../../src/kernel/log/journal.ts";
import fixture from "../fixtures/format-2-scripts.json" with { type: "json" };
import { approvals, scriptRunner, shopTools } from "./support.ts";

test("a script that was stored while it waited goes on, and repeats no call", async () => {
  const { events } = fixture;
  const journal = new MemoryJournal();
  const keys = new Map(events.flatMap((event) => (keyOf(event) ? [[keyOf(event), event.seq]] : [])));
  journal.append({ lastSeq: events.length, text: JSON.stringify(events), keys });
  const [ran, model] = [[], scriptRunner()];
  const loadAgent = (woken) => attach(new Agent({ model, tools: shopTools(ran) }).use(scripts()), woken);
  const host = new InMemory(
    { owner: "test-user", conversationId: "test", loadAgent },
    { journal, files: new MemoryFiles() },
  );
  onTestFinished(() => host.conversation.close(new Error("The test has ended.")));
  const chat = new Verbs(localLink(() => host.conversation));

  const { content, attachments } = await chat.answerAll(approvals((await chat.state()).pendingCalls));
  expect([ran, attachments.length]).toEqual([["refund 40"], 1]);
  expect(content).toContain('{"refunded":40}');
  expect(model.requests[0].messages.find(({ name }) => name === "list").content).toContain("only a preview");
});
